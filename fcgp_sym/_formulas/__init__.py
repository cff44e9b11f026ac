"""Formulas in weights and an input: their rules, and the one reading of their structure."""
