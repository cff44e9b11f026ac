"""The pencil engine: from a matrix expression to polynomial equations for its trace.

Algebra only. It knows no model and evaluates nothing.
"""

from .charts import places_at, rewritten
from .dyson import SOURCE, Dyson, dyson
from .eliminate import eliminate
from .expressions import Grid, cut, flat, is_leaf, leaves, like, prepared
from .letters import Letter, RandomLetter
from .linear import solve_linear, substitute
from .linearize import Pencil, diagonal, linearize, under_roots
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
from .self_energy import Place, Port, SelfEnergy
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
    "Place",
    "Port",
    "RandomLetter",
    "RandomMatrix",
    "SelfEnergy",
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
    "places_at",
    "prepared",
    "rewritten",
    "scalarize",
    "solve_linear",
    "substitute",
    "under_roots",
]
