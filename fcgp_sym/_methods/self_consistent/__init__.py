"""Self-consistent channels, for narrow networks of degree two."""
