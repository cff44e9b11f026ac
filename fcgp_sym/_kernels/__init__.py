"""Kernels on data."""
