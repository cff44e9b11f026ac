"""The mixture of Gaussian processes over the kernel's scale."""
