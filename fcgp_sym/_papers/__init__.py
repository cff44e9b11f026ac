"""What belongs to the two papers alone: their printed claims, and their figures."""
