"""The equivalent-kernel (EK) limit: learning curves for many data, without any data."""

from ._covariance import CovarianceSolution
from ._linear import LinearSolution
from ._quadratic import QuadraticSolution
from ._solve import solve
from ._spectrum import LearningCurve, learning_curve
from ._teacher import Curve, TeacherSolution

__all__ = [
    "CovarianceSolution",
    "Curve",
    "LearningCurve",
    "LinearSolution",
    "QuadraticSolution",
    "TeacherSolution",
    "learning_curve",
    "solve",
]
