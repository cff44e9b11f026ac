"""Methods side by side: the result, which draws itself, and ``fc.compare``."""
