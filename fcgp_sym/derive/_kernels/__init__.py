"""The kernels of wide networks, and their first correction."""
