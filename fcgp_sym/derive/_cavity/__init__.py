"""The cavity method: a few channels exactly, and the rest as Gaussian."""
