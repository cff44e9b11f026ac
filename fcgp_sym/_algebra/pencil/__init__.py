"""The pencil engine: from a matrix expression to polynomial equations for its trace.

Algebra only. It knows no model and evaluates nothing.
"""

from .dyson import SOURCE, Dyson, dyson, pairings, support
from .eliminate import eliminate
from .linear import solve_linear, substitute
from .linearize import Letter, Pencil, linearize
from .matrices import CovarianceMatrix, Gaussian, joint_spectrum
from .scalarize import Average, System, scalarize

__all__ = [
    "SOURCE",
    "Average",
    "CovarianceMatrix",
    "Dyson",
    "Gaussian",
    "Letter",
    "Pencil",
    "System",
    "dyson",
    "eliminate",
    "joint_spectrum",
    "linearize",
    "pairings",
    "scalarize",
    "solve_linear",
    "substitute",
    "support",
]
