"""Particles under Langevin dynamics with momentum, which set their own step.

The sampler's leapfrog cannot serve here. It needs one potential for a whole trajectory, and a
Metropolis test at its end, but the fields on a particle change at every step. Without that test
only a scheme that is exact in a quadratic well, as this one is, can take long steps.
"""

import math

import numpy as np

COURANT = 0.6  # the step times the stiff modes' frequency; 2 is the limit of stability
FRICTION = 0.3  # low, since the readouts that grow large are the slow modes
FULL = 256  # up to this many coordinates, the metric is a full matrix
RANK = 32  # past that, it has this many directions beside its diagonal


class Metric:
    """Coordinates in which the mean curvature is one, for weights of prior variance one.

    At equilibrium the mean curvature is the covariance of the force.
    """

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self._curvature, self._root, self.least = np.eye(size), np.eye(size, dtype=dtype), 1.0

    def learn(self, force: np.ndarray, pull: np.ndarray, rate: float) -> None:
        """Take in a share ``rate`` of what these forces say. ``pull`` is the data's part."""
        self._curvature += rate * (force.T @ force / len(force) - self._curvature)
        values, vectors = np.linalg.eigh(self._curvature)
        values = np.maximum(values, 1)
        self._root = (vectors * values**-0.5 @ vectors.T).astype(force.dtype)
        self.least = values.min()

    def force(self, rows: np.ndarray) -> np.ndarray:
        """A force on the weights, in these coordinates."""
        return rows @ self._root

    def move(self, rows: np.ndarray) -> np.ndarray:
        """A move in these coordinates, as one of the weights."""
        return rows @ self._root


class LowRankMetric:
    """The same for many weights: the stiffest directions are eased, and then each weight scaled.

    Those directions are the data's, which orthogonal iteration follows.
    """

    def __init__(self, size: int, dtype: np.dtype, rng: np.random.Generator) -> None:
        self._axes = np.linalg.qr(rng.standard_normal((size, RANK)))[0].astype(dtype)
        self._pulls, self._easing = np.zeros((2, RANK), dtype)
        self._curvature, self._scales = np.ones((2, size), dtype)
        self.least = 1.0

    def learn(self, force: np.ndarray, pull: np.ndarray, rate: float) -> None:
        now = pull.T @ (pull @ self._axes) / len(pull)
        self._axes, upper = np.linalg.qr((1 - rate) * self._axes * self._pulls + rate * now)
        self._pulls = abs(upper.diagonal())
        along = np.maximum(np.mean((force @ self._axes) ** 2, axis=0), 1)
        self._easing = np.sqrt(along.min() / along) - 1
        self._curvature += rate * (np.mean(self._eased(force) ** 2, axis=0) - self._curvature)
        values = np.maximum(self._curvature, 1)
        self._scales, self.least = values**-0.5, float(values.min())

    def _eased(self, rows: np.ndarray) -> np.ndarray:
        return rows + (rows @ self._axes * self._easing) @ self._axes.T

    def force(self, rows: np.ndarray) -> np.ndarray:
        return self._eased(rows) * self._scales

    def move(self, rows: np.ndarray) -> np.ndarray:
        return self._eased(rows * self._scales)


class Particles:
    """Rows x of weights.

    The scheme is BAOAB (Leimkuhler and Matthews, 2013). It is exact for the positions in a
    quadratic well at any stable step. The step follows the curvature that the last moves met.
    """

    def __init__(self, x: np.ndarray, rng: np.random.Generator, courant: float = COURANT) -> None:
        self.x, self._momentum = x, rng.standard_normal(x.shape, x.dtype)
        size, dtype = x.shape[1], x.dtype
        self._metric = Metric(size, dtype) if size <= FULL else LowRankMetric(size, dtype, rng)
        self.step, self._rng, self._courant = 0.05, rng, courant
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._stiffness, self._moves = np.zeros(2), 0

    def move(self, pull: np.ndarray, most_kept: float = 1) -> None:
        """One step under the prior and ``pull``, the gradient of the log weight.

        It keeps at most the share ``most_kept`` of the momentum, however short it is.
        """
        pull, moves = pull.astype(self.x.dtype, copy=False), self._moves
        raw = pull - self.x
        force = self._metric.force(raw)
        if self._last is not None:
            change = force - self._last[0]
            met = np.vdot(change, change), abs(np.vdot(change, self._last[1]))
            self._stiffness = 0.8 * self._stiffness + met
            wanted = self._courant * math.sqrt(self._stiffness[1] / self._stiffness[0])
            rate = 1 if wanted < self.step / 1.5 else max(0.05, 1 - moves / 100)
            self.step = min(self.step + rate * (wanted - self.step), 1.2 * self.step)
        if moves % (10 if moves < 100 else 40) == 0:
            self._metric.learn(raw, pull, max(4 / (4 + moves / 5), 0.2))
            force = self._metric.force(raw)
        # At this step, the prior alone is half way to instability.
        self.step = min(self.step, math.sqrt(self._metric.least))
        # A rare particle in a steep place would be thrown far out.
        limit = 6 * math.sqrt(raw.shape[1]) + 10
        kicks = self.step * limit / np.maximum(np.sqrt(np.vecdot(force, force)), limit)
        kicked = self._momentum + kicks[:, None] * force
        kept = min(math.exp(-FRICTION * self.step), most_kept)
        noise = self._rng.standard_normal(raw.shape, raw.dtype)
        self._momentum = math.sqrt(1 - kept**2) * noise + kept * kicked
        drift = self.step / 2 * (kicked + self._momentum)
        self.x = self.x + self._metric.move(drift)
        self._last, self._moves = (force, drift), moves + 1
