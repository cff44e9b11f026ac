"""Laws of random matrices."""
