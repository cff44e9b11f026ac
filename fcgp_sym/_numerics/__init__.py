"""Newton's method, roots and Gaussian expectations; they know no model."""
