"""The terms that follow the saddle point, on new points. Their sizes estimate its error.

With ``H = noise I + Hess F``, the one-loop free energy is the saddle's less ``log det H / 2``. Its
first derivative in a source on new points corrects their mean, and its second their variance.
A few random mixtures stand for all of the fluctuations and all of the points, to save time.
So the estimate can miss a change of the variance in directions that carry little of it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._posterior.posterior import ratio
from .coarse import Coarse
from .fluctuations import Fluctuations, one_loop
from .model import Model
from .mse import Noise

_SKETCH, _PROBES = 8, 2
_LARGEST = 10.0  # past this a relative size says no more
_STEP = 0.02  # of a finite difference, in standard deviations
_KRYLOV_STEPS, _KRYLOV_TOLERANCE = 40, 0.05


class NextOrder:
    """``loop`` has the one-loop changes of the mean.

    Where only the coarse table is ``known``, H is never formed, as it was not in the solve.
    """

    def __init__(
        self,
        model: Model,
        T: np.ndarray,
        table: np.ndarray,
        noise: Noise,
        known: Fluctuations | Coarse,
    ) -> None:
        self._model, self._saddle, self._noise = model, T, noise
        self._solve: Callable[[np.ndarray], np.ndarray]  # H^-1 times each row
        if isinstance(known, Coarse):
            self._table, point = table, model.at(T)
            power = partial(_power, lambda V: noise * V + known.kernel_times(point, V))
            self._point, self._solve, self._sketched = point, partial(power, power=-1), True
            self._modes = known.sources(power(_mixing(len(table)), -0.5))
            self.loop = one_loop(point, table, self._modes, lambda v: self._solve(v[None])[0])
            self._closed = -2 * self.loop.tadpole
        else:
            self._table, self._point = known.table, known.point
            self._solve = lambda V: known.solve(V.T).T
            self._sketched = len(known.table) > _SKETCH
            self._modes = _mixing(len(known.table)) @ known.modes if self._sketched else known.modes
            self.loop, self._closed = known.one_loop, self._point.third(self._modes)
        self._rows = np.vstack([self._modes, self.loop.T])
        self._responses = self._point.hessian(self._rows)

    def slopes(self) -> np.ndarray:
        """The slopes of the rows that ``estimate`` takes as ``changes``."""
        terms = self._model.term_gradients(self._saddle)
        last = self._response(terms[max(terms)] if len(terms) > 1 else 0 * self._saddle)
        incomplete = self._response(self._model.incomplete_gradient(self._saddle))
        sources = self._model.at(0 * self._saddle).hessian(np.array([self._saddle, self.loop.T]))
        return np.array([self.loop.slope, last, incomplete, *sources])

    def _response(self, force: np.ndarray) -> np.ndarray:
        """What a small term, whose gradient is ``force``, adds to the slope."""
        if not force.any():
            return force
        T = self._solve((self._table @ force)[None]) @ self._table
        return force - self._point.hessian(T)[0]

    def variance_change(self, table: np.ndarray) -> np.ndarray:
        """Two rows, with an entry for each of a few mixtures of the table's rows.

        The first is the variance's relative change at one loop. The second is the part of the
        variance that the cumulants beyond the kernel have already given.
        """
        probes = mixtures(len(table)) @ table
        best = self._solve(self._point.hessian(probes) @ self._table.T)
        missed = probes - best @ self._table
        own = np.sum(self._point.hessian(missed) * missed, axis=1)
        noise = self._noise
        passed = best**2 @ noise if np.ndim(noise) else noise * np.sum(best**2, axis=1)
        variances = np.abs(own + passed)
        variances[variances == 0] = np.inf
        changes = [self._curvature(m) for m in missed / variances[:, None] ** 0.5]
        if self._model.convex:  # nothing is cut off
            return np.array([changes, np.zeros(len(changes))])
        kernel = np.sum(self._model.at(0 * self._saddle).hessian(missed) * missed, axis=1)
        return np.array([changes, (own - kernel) / variances])

    def _curvature(self, direction: np.ndarray) -> float:
        """The one-loop term's second derivative, as a source moves T in this direction."""
        moved = self._model.at(self._saddle + _STEP * direction)
        change = (moved.hessian(self._rows) - self._responses) / _STEP
        H = change[:-1] @ self._modes.T
        square = np.sum(H**2)
        if self._sketched:  # only the entries between two different mixtures are unbiased
            square = (square - np.sum(H.diagonal() ** 2)) * _SKETCH / (_SKETCH - 1)
        second = (np.trace(H) - self._closed @ direction) / _STEP
        return float(square / 2 - second + change[-1] @ direction)


def mixtures(size: int, count: int = _PROBES) -> np.ndarray:
    """At most ``count`` rows M that stand for all of ``size`` directions: M'M is I on average."""
    return np.eye(size) if size <= count else _signs(count, size) / count**0.5


def estimate(
    mean: np.ndarray, changes: np.ndarray, variance: np.ndarray, decay: float, info: dict[str, Any]
) -> dict[str, float]:
    """The relative errors of the mean and of the standard deviation on some points.

    ``changes`` has five rows there: the mean's change at one loop, what the last cumulant of a
    truncated series adds, what the terms add that are derived only in part, ``K u``, and the change
    of that at one loop. ``variance`` is from ``variance_change``, and ``decay`` is the last
    cumulant's term over the one before. ``info`` is the result's.

    An error is the sum of the terms that were left out. Beyond those that are derived, they are
    continued as a geometric series. Its ratio is the largest relative change that this order makes
    in what the next is built of: the sources, the mean, the variance and the cumulants.
    """
    loop, last, incomplete = (ratio(change, mean) for change in changes[:3])
    sources = ratio(changes[4], changes[3])
    spread, beyond = np.sqrt(np.mean(variance**2, axis=1))
    step = max(loop, sources, spread, decay)
    tail = min(step / (1 - step), _LARGEST) if step < 1 else _LARGEST
    known = (0 if info["one_loop"] else loop) + incomplete + info.get("integration_error", 0) * last
    errors = {
        "mean": known + tail * (loop + last),
        "std": (spread + tail * (spread + beyond)) / 2,
    }
    return {name: float(np.fmin(size, _LARGEST)) for name, size in errors.items()}


def _mixing(size: int) -> np.ndarray:
    return _signs(_SKETCH, size) / _SKETCH**0.5


def _signs(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], (rows, columns))


def _power(times: Callable[[np.ndarray], np.ndarray], V: np.ndarray, power: float) -> np.ndarray:
    """A power of a positive matrix times each row of V, roughly, by block Lanczos."""
    basis, images = np.empty((2, 0, V.shape[1]))
    block, found = V, np.zeros_like(V)
    for _ in range(_KRYLOV_STEPS):
        fresh = np.linalg.qr(np.vstack([basis, block]).T)[0].T[len(basis) :]
        block = times(fresh)
        basis, images = np.vstack([basis, fresh]), np.vstack([images, block])
        values, vectors = np.linalg.eigh(images @ basis.T)
        last, found = found, ((V @ basis.T @ vectors) * abs(values) ** power) @ vectors.T @ basis
        if np.linalg.norm(found - last) <= _KRYLOV_TOLERANCE * np.linalg.norm(found):
            break
    return found
