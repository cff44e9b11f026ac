"""Ground truth: draws of the finite network from its prior and from its posterior."""

from .draws import Draws
from .posterior import sample
from .prior import sample_prior

__all__ = ["Draws", "sample", "sample_prior"]
