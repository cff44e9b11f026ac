"""Gaussian fluctuations around the saddle point, and their first correction to the mean.

With ``H = noise I + Hess F``, u fluctuates with covariance ``-H^-1`` (Naveh & Ringel, Eq. 9).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._base.errors import ConvergenceError
from ..._posterior.factor import Factor
from ...derive._shift.loops import RESPONSE, TADPOLE, mean_diagrams
from .model import Derivatives
from .mse import INDEFINITE, Design, Noise, kernel

_ROUNDING = 1e-9


@dataclass(frozen=True)
class OneLoop:
    """The corrections of A.34: to u on the training points, to T, and to the mean's slope.

    ``tadpole`` is the part of the last that comes from the third derivative directly.
    """

    u: np.ndarray
    T: np.ndarray
    slope: np.ndarray
    tadpole: np.ndarray


def one_loop(
    point: Derivatives,
    table: np.ndarray,
    modes: np.ndarray,
    solve: Callable[[np.ndarray], np.ndarray],
) -> OneLoop:
    """The derived diagrams of the mean. ``solve`` multiplies a vector by ``H^-1``."""
    coefficients, closed = mean_diagrams(), point.third(modes)
    tadpole = float(coefficients[TADPOLE]) * closed
    u = float(coefficients[RESPONSE]) * solve(table @ closed)
    T = u @ table
    return OneLoop(u, T, point.hessian(T[None])[0] + tadpole, tadpole)


class Fluctuations:
    def __init__(self, design: Design, point: Derivatives, noise: Noise) -> None:
        rows, width = design.table.shape
        self._design = design.reduced() if rows > width and not np.ndim(noise) else design
        self.point, self._noise = point, noise
        self.table = self._design.table
        self._kernel = kernel(self.table, point)
        self._factor = Factor(self._kernel, noise, INDEFINITE)

    def solve(self, array: np.ndarray) -> np.ndarray:
        """``H^-1 array``."""
        return self._factor.solve(array)

    def log_det(self, rows: int) -> float:
        """Of H on all of the rows; outside the design's range it is the noise."""
        outside = rows - len(self.table)
        return self._factor.log_det + (outside and outside * np.log(self._noise))

    @cached_property
    def modes(self) -> np.ndarray:
        """Rows Y such that T fluctuates with covariance ``-Y'Y``."""
        return np.ascontiguousarray(self._factor.whiten(self.table))

    def covariance(self) -> np.ndarray:
        """Eq. 10, as ``noise H^-1 Hess F``: this form does not cancel when the noise is large."""
        inner = np.reshape(self._noise, (-1, 1)) * self.solve(self._kernel)
        covariance = self._design.up(self._design.up(inner).T)
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, _non_negative(covariance.diagonal(), self._noise))
        return covariance

    def variance(self, table: np.ndarray) -> np.ndarray:
        """Eq. 11 at the Gaussian level: that of a Gaussian process with the kernel ``Hess F``.

        It is written as the error of the best linear predictor: what that misses of the features,
        plus the noise that it passes on. The prior less the explained part would cancel.
        """
        best, missed, prior = self._predictor(table)
        variance = np.einsum("ap,ap->a", self.point.hessian(missed), missed)
        if np.ndim(self._noise):
            variance += best**2 @ self._noise
        else:
            variance += self._noise * np.einsum("ab,ab->a", best, best)
        return _non_negative(variance, prior)

    def covariance_at(self, table: np.ndarray) -> np.ndarray:
        """The matrix whose diagonal is ``variance``."""
        best, missed, prior = self._predictor(table)
        covariance = self.point.hessian(missed) @ missed.T + self._noise * best @ best.T
        np.fill_diagonal(covariance, _non_negative(covariance.diagonal(), prior))
        return covariance

    def _predictor(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best linear predictor, the features that it misses, and the variance before it."""
        known, response = self.table, self.point.hessian(table)
        best = self.solve(known @ response.T).T
        return best, table - best @ known, np.abs(np.einsum("ap,ap->a", response, table))

    @cached_property
    def one_loop(self) -> OneLoop:
        """A.34. The third derivative meets ``H^-1`` through ``modes``, so it is never stored."""
        loop = one_loop(self.point, self.table, self.modes, self.solve)
        return replace(loop, u=self._design.up(loop.u))


def _non_negative(variance: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    if not np.all(variance >= -_ROUNDING * scale):
        raise ConvergenceError(
            "The Gaussian approximation gives a negative variance here, so the truncated series is "
            "outside its range; widen the network or use fc.sample."
        )
    return np.maximum(variance, 0)
