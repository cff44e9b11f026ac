"""Regression with the neural tangent kernel in high dimensions (Adlam and Pennington 2020)."""

from ._constants import Constants, constants
from ._simulation import Simulation, simulate
from ._theory import Errors, errors

__all__ = ["Constants", "Errors", "Simulation", "constants", "errors", "simulate"]
