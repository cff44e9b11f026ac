"""The Wick engine: combinatorics and tensor algebra that know no particular model."""
