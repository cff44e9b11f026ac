"""The equivalent-kernel (EK) limit: learning curves for many data, without any data."""

from ._linear import LinearSolution
from ._quadratic import QuadraticSolution
from ._solve import solve
from ._spectrum import LearningCurve, learning_curve

__all__ = ["LearningCurve", "LinearSolution", "QuadraticSolution", "learning_curve", "solve"]
