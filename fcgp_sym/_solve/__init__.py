"""The saddle-point solver and the fluctuations around its solution."""

from .api import solve
from .posterior import Posterior

__all__ = ["Posterior", "solve"]
