"""Cumulants of a network's prior, and their generating function."""
