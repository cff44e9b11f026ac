"""Combinatorics and algebra that know no particular model."""
