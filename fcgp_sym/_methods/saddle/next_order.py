"""The terms that follow the saddle point, on new points. Their sizes estimate its error.

With ``H = noise I + Hess F``, the one-loop free energy is the saddle's less ``log det H / 2``. Its
first derivative in a source on new points corrects their mean, and its second their variance.
A few random mixtures stand for all of the fluctuations and all of the points, to save time.
"""

import math
from collections.abc import Callable

import numpy as np

from .fluctuations import Fluctuations
from .model import Model

_SKETCH, _PROBES = 8, 2
_LARGEST = 10.0  # past this a relative size says no more
_STEP = 0.02  # of a finite difference, in standard deviations
_KRYLOV_STEPS, _KRYLOV_TOLERANCE = 40, 0.05


class NextOrder:
    """``slope``, ``T`` and ``u`` are one-loop changes, and ``tadpole`` is as in ``OneLoop``.

    ``fitted`` is ``tr(H^-1 Hess F)``, the number of directions that the data pin down.
    Without ``exact``, H is never formed, as it was not in the solve.
    """

    def __init__(
        self,
        model: Model,
        T: np.ndarray,
        table: np.ndarray,
        noise: float,
        exact: Fluctuations | None,
    ) -> None:
        self._model, self._saddle, self._noise, self._exact = model, T, noise, exact
        self._table, self._point = (
            (table, model.at(T)) if exact is None else (exact.table, exact.point)
        )
        mixing = _signs(_SKETCH, len(self._table)) / _SKETCH**0.5
        self._sketched = exact is None or len(self._table) > _SKETCH
        if exact is None:
            self._modes = _power(self._times, mixing, -0.5) @ table
        else:
            self._modes = mixing @ exact.modes if self._sketched else exact.modes
        self._own_tadpole = self._point.third(self._modes) / 2
        if exact is None:
            self.tadpole = self._own_tadpole
            self.u = self._solve((table @ self.tadpole)[None])[0]
            self.T = self.u @ table
        else:
            loop = exact.one_loop
            self.tadpole, self.T, self.u = loop.tadpole, loop.T, loop.u
        self._rows = np.vstack([self._modes, self.T])
        self._responses = self._point.hessian(self._rows)
        self.slope = self._responses[-1] - self.tadpole
        self.fitted = float(np.vdot(self._modes, self._responses[:-1]))

    def _times(self, V: np.ndarray) -> np.ndarray:
        return self._noise * V + self._point.hessian(V @ self._table) @ self._table.T

    def _solve(self, V: np.ndarray) -> np.ndarray:
        return _power(self._times, V, -1) if self._exact is None else self._exact.solve(V.T).T

    def response(self, force: np.ndarray) -> np.ndarray:
        """What a small term, whose gradient is ``force``, adds to the slope."""
        T = self._solve((self._table @ force)[None]) @ self._table
        return force - self._point.hessian(T)[0]

    def variance_change(self, table: np.ndarray) -> np.ndarray:
        """Two rows, with an entry for each of a few mixtures of the table's rows.

        The first is the variance's relative change at one loop. The second is the part of the
        variance that the cumulants beyond the kernel have already given.
        """
        probes = table if len(table) <= _PROBES else _signs(_PROBES, len(table)) @ table
        best = self._solve(self._point.hessian(probes) @ self._table.T)
        missed = probes - best @ self._table
        own = np.sum(self._point.hessian(missed) * missed, axis=1)
        variances = np.abs(own + self._noise * np.sum(best**2, axis=1))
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
        second = (np.trace(H) / 2 - self._own_tadpole @ direction) * 2 / _STEP
        return float(square / 2 - second + change[-1] @ direction)


def estimate(
    *,
    correction: float,
    tadpole: float,
    signal: float,
    sources: float,
    variance: np.ndarray,
    last: tuple[float, float],
    one_loop: bool,
) -> dict[str, float]:
    """The relative errors of the mean and the standard deviation, from the terms' relative sizes.

    ``signal`` is ``u . f`` for each direction that the data pin down, and ``variance`` holds the
    sizes of the rows of ``variance_change``. ``sources`` is the one-loop change of u.
    ``last`` is what the last cumulant of a truncated series adds to the mean, on the new points
    and on the training points.

    On a wide network the saddle's errors are the one-loop terms. The factors that stand for
    higher orders are assumed, and set against sampling by benchmarks/calibration.py.
    """
    correction, t, change, beyond, added = np.minimum(
        [correction, tadpole, *variance, last[0]], _LARGEST
    )
    gain, decay = min(_gain(t, t * signal), _LARGEST), min(last[1], 2)
    mean = correction * (gain - 1 + 0.3 * min(t, 1) if one_loop else gain)
    mean += (0.6 * added + 0.15 * beyond) * decay + 0.6 * beyond**2
    std = change / 2 * gain * (1 + 0.5 * min(t, 2.5) ** 2)
    std += 0.5 * beyond * min(decay, 1) + 0.7 * beyond**2
    std += 0.06 * min(sources, _LARGEST) ** 2
    return {"mean": float(min(mean, _LARGEST)), "std": float(min(std, _LARGEST))}


def _gain(t: float, b: float) -> float:
    """How far one loop understates the fall of the kernel's scale s, in a linear FCN.

    There the tadpole t is the number of pinned directions over the width, and s solves
    ``(1 + b) s - 1 + t - b / s = 0``. Past t = 1 a weak signal b lets the scale collapse.
    """
    if t < 1e-6:
        return 1.0
    root = math.sqrt((1 - t) ** 2 + 4 * b * (1 + b))
    s = (1 - t + root) / (2 + 2 * b) if t < 1 else 2 * b / (root + t - 1 or 1)
    return max(1.0, (1 / s - 1) * (1 + 2 * b) / t) if s else math.inf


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
        last, found = found, ((V @ basis.T @ vectors) * values**power) @ vectors.T @ basis
        if np.linalg.norm(found - last) <= _KRYLOV_TOLERANCE * np.linalg.norm(found):
            break
    return found
