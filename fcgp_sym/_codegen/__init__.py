"""Code generation: the one place where SymPy becomes NumPy or mpmath."""
