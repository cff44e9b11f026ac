"""The cavity method: the largest channels exactly, and each of the others among Gaussian ones."""

from ..method import Method
from .run import fit, restore

METHOD = Method("cavity", fit, options=("populations",), restore=restore)
