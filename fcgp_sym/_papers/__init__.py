"""What belongs to the papers alone: the printed claims of the first, and the figures of both."""
