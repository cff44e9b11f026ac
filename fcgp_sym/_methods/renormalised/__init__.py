"""The mixture of Gaussian processes over the kernel's scale."""

from ..method import Method
from .result import Renormalised

METHOD = Method("renormalised", Renormalised)
