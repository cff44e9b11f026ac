"""The pencil engine: from a matrix expression to polynomial equations for its trace.

Algebra only. It knows no model and evaluates nothing.
"""

from .dyson import Dyson, dyson
from .eliminate import eliminate
from .linearize import Pencil, linearize
from .matrices import CovarianceMatrix, Gaussian
from .scalarize import Average, System, scalarize

__all__ = [
    "Average",
    "CovarianceMatrix",
    "Dyson",
    "Gaussian",
    "Pencil",
    "System",
    "dyson",
    "eliminate",
    "linearize",
    "scalarize",
]
