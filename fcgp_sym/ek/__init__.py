"""The equivalent-kernel (EK) limit: learning curves for many data, without any data."""

from ._solve import LinearSolution, QuadraticSolution, solve

__all__ = ["LinearSolution", "QuadraticSolution", "solve"]
