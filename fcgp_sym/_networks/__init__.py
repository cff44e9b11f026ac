"""Networks: formulas, and nothing else."""
