"""Traces and spectra of expressions in Gaussian, Haar and fixed matrices."""

from ._average import average
from ._cumulant import Cumulant, cumulant
from ._density import density
from ._elimination import eliminate
from ._matrices import covariance, gaussian, haar
from ._spectrum import Spectrum, spectrum
from ._trace import Trace, trace

__all__ = [
    "Cumulant",
    "Spectrum",
    "Trace",
    "average",
    "covariance",
    "cumulant",
    "density",
    "eliminate",
    "gaussian",
    "haar",
    "spectrum",
    "trace",
]
