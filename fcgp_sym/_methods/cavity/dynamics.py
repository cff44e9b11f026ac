"""Particles under Langevin dynamics with momentum, which set their own step.

The sampler's leapfrog cannot serve here. It needs one potential for a whole trajectory, and a
Metropolis test at its end, but the fields on a particle change at every step. Without that test
only a scheme that is exact in a quadratic well, as this one is, can take long steps.
"""

import copy
import math

import numpy as np

COURANT = 0.6  # the step times the stiff modes' frequency; 2 is the limit of stability
FRICTION = 0.7
FULL = 256  # up to this many coordinates, the metric is a full matrix


class Metric:
    """Coordinates in which the mean curvature is one, for weights of prior variance one.

    At equilibrium the mean curvature is the covariance of the force.
    """

    def __init__(self, size: int) -> None:
        self._curvature = self._root = np.eye(size) if size <= FULL else np.ones(size)
        self._least = 1.0

    def learned(self, force: np.ndarray, rate: float) -> "Metric":
        """The metric with a share ``rate`` of what these forces say."""
        new, full = copy.copy(self), self._root.ndim == 2
        now = force.T @ force if full else (force**2).sum(0)
        new._curvature = (1 - rate) * self._curvature + rate * now / len(force)
        values, vectors = np.linalg.eigh(new._curvature) if full else (new._curvature, None)
        values = np.maximum(values, 1)
        new._root = values**-0.5 if vectors is None else vectors * values**-0.5 @ vectors.T
        new._least = values.min()
        return new

    @property
    def longest_step(self) -> float:
        """The step at which the prior alone is half way to instability."""
        return math.sqrt(self._least)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """A force in these coordinates, or a move in them as a move of the weights."""
        return rows @ self._root if self._root.ndim == 2 else rows * self._root


class Particles:
    """Rows x of weights, which start from the prior.

    The scheme is BAOAB (Leimkuhler and Matthews, 2013). It is exact for the positions in a
    quadratic well at any stable step. The step follows the curvature that the last moves met.
    """

    def __init__(self, count: int, size: int, rng: np.random.Generator) -> None:
        self.x, self._momentum = rng.standard_normal((2, count, size))
        self.step, self._metric, self._rng = 0.05, Metric(size), rng
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._stiffness, self._moves = np.zeros(2), 0

    def move(self, pull: np.ndarray) -> None:
        """One step under the prior and ``pull``, the gradient of the log weight."""
        raw, moves = pull - self.x, self._moves
        force = self._metric(raw)
        if self._last is not None:
            change = force - self._last[0]
            met = np.vdot(change, change), abs(np.vdot(change, self._last[1]))
            self._stiffness = 0.8 * self._stiffness + met
            wanted = COURANT * math.sqrt(self._stiffness[1] / self._stiffness[0])
            rate = 1 if wanted < self.step / 1.5 else max(0.05, 1 - moves / 100)
            self.step = min(self.step + rate * (wanted - self.step), 1.2 * self.step)
        if moves % (10 if moves < 100 else 40) == 0:
            self._metric = self._metric.learned(raw, max(4 / (4 + moves / 5), 0.2))
            force = self._metric(raw)
        self.step = min(self.step, self._metric.longest_step)
        # A rare particle in a steep place would be thrown far out.
        limit = 6 * math.sqrt(raw.shape[1]) + 10
        kicks = self.step * limit / np.maximum(np.sqrt(np.vecdot(force, force)), limit)
        kicked, kept = self._momentum + kicks[:, None] * force, math.exp(-FRICTION * self.step)
        self._momentum = self._rng.normal(0, math.sqrt(1 - kept**2), raw.shape) + kept * kicked
        drift = self.step / 2 * (kicked + self._momentum)
        self.x = self.x + self._metric(drift)
        self._last, self._moves = (force, drift), moves + 1
