"""The equivalent-kernel (EK) limit: learning curves for many data, without any data."""

from ._solve import LinearSolution, QuadraticSolution, solve
from ._spectrum import LearningCurve, learning_curve

__all__ = ["LearningCurve", "LinearSolution", "QuadraticSolution", "learning_curve", "solve"]
