"""The pencil engine: from a matrix expression to polynomial equations for its trace.

Algebra only. It knows no model and evaluates nothing.
"""

from .dyson import SOURCE, Dyson, dyson, pairings, support
from .eliminate import eliminate
from .expressions import Grid, cut, flat, is_leaf, leaves, like, prepared
from .linear import solve_linear, substitute
from .linearize import Letter, Pencil, diagonal, linearize, under_roots
from .matrices import (
    ComplexGaussian,
    CovarianceMatrix,
    Gaussian,
    Ginibre,
    Haar,
    Orthogonal,
    RandomMatrix,
    Unitary,
    joint_spectrum,
)
from .scalarize import Average, System, scalarize
from .schur import in_traces
from .words import Speller

__all__ = [
    "SOURCE",
    "Average",
    "ComplexGaussian",
    "CovarianceMatrix",
    "Dyson",
    "Gaussian",
    "Ginibre",
    "Grid",
    "Haar",
    "Letter",
    "Orthogonal",
    "Pencil",
    "RandomMatrix",
    "Speller",
    "System",
    "Unitary",
    "cut",
    "diagonal",
    "dyson",
    "eliminate",
    "flat",
    "in_traces",
    "is_leaf",
    "joint_spectrum",
    "leaves",
    "like",
    "linearize",
    "pairings",
    "prepared",
    "scalarize",
    "solve_linear",
    "substitute",
    "support",
    "under_roots",
]
