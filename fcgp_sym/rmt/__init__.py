"""Traces and spectra of rational expressions in large random matrices, by linear pencils."""

from ._density import density
from ._elimination import eliminate
from ._matrices import covariance, gaussian
from ._trace import Trace, trace

__all__ = ["Trace", "covariance", "density", "eliminate", "gaussian", "trace"]
