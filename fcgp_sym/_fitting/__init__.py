"""The choice among methods, and their comparison."""
