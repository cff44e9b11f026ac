"""``Network``, a formula that can be evaluated, and the built-in networks."""
