"""Ground truth: draws of the finite network from its prior and from its posterior."""

from .automatic import fit, seconds
from .draws import Draws
from .prior import sample_prior
from .run import restore, sample

__all__ = ["Draws", "fit", "restore", "sample", "sample_prior", "seconds"]
