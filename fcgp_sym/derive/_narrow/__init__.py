"""Narrow networks: self-consistent channels, and the mixture over the kernel's scale."""
