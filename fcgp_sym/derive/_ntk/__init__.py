"""Regression with the tangent kernel in high dimensions."""
