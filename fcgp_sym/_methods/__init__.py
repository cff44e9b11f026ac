"""The saddle-point solver and the fluctuations around its solution."""

from .api import solve
from .posterior import Classifier, Posterior, Validity

__all__ = ["Classifier", "Posterior", "Validity", "solve"]
