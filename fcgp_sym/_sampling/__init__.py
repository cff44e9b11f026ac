"""Ground truth: draws of the finite network from its prior and from its posterior."""
