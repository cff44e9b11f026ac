"""Traces, spectra and exact moments of expressions in Gaussian, Haar and fixed matrices.

An expression becomes a linear pencil, and that a fixed point, in ``_algebra.pencil``. ``_physical``
finds its physical root, ``_evaluation`` the trace there, and ``_finite`` the next order. For a
spectrum, ``_support`` finds the bands, ``_singular`` their ends, and ``_outliers`` what lies
between them. Exact moments come from ``_algebra.moments``.
"""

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
