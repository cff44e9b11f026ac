"""The saddle point of the target shift (Naveh & Ringel, Eqs. 5, 7, 8, 10 and 11).

The variances are those of a GP whose kernel is the Hessian of F at the saddle point. That keeps
every term of Eq. 11, with the shift linearised there.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import leggauss

from ..._base.blocks import LARGE, blocks
from ..._posterior.posterior import Posterior, ratio
from ..._posterior.task import Task
from .fluctuations import Fluctuations
from .model import Model
from .mse import Design, Noise
from .newton import Solution

SHRINKING = 0.5  # past this ratio, a geometric series' tail is larger than its last term kept
WEAK = 1e-4  # a nonlinearity below this is integrated along the path from 0 to T, by this rule:
PATH = [(0.5 + node / 2, weight / 2) for node, weight in zip(*leggauss(3), strict=True)]


def whitened_noise(task: Task) -> Noise:
    """That of the whitened rows: one number, unless only some of them are exact."""
    if task.relative is None or task.relative.all():
        return task.noise
    return task.noise * (task.variances(task.rows) > 0)


class Saddle(Posterior):
    """The mean is ``table(X) @ slope``, and f fluctuates as a GP with the kernel ``Hess F``."""

    _name, _method = "Posterior", "saddle"
    _u: np.ndarray  # the discrepancy over the noise, on whitened rows; finite without noise
    _surplus = 0.0  # by which the model's value at the saddle point exceeds F; see ``refine``

    def __init__(
        self, task: Task, model: Model, design: Design, solution: Solution, discrepancy: np.ndarray
    ) -> None:
        super().__init__(task, self._method)
        self.discrepancy = discrepancy.reshape(-1, *task.net.output_shape)
        self.info |= {"converged": True, "residual": solution.residual, "steps": solution.steps}
        self.info |= {"order": task.order, "one_loop": self._method == "one-loop"}
        self._model, self._design = model, design
        self._saddle_T = self._T = solution.T
        self._saddle_slope = self._slope = solution.slope

    def __repr__(self) -> str:
        details = ", ".join(f"{key}={self.info[key]!r}" for key in ("loss", "order", "one_loop"))
        return f"{self._name}(n={len(self.discrepancy)}, noise={self._noise_text}, {details})"

    @cached_property
    def _fluctuations(self) -> Fluctuations:
        return Fluctuations(
            self._design, self._model.at(self._saddle_T), whitened_noise(self._task)
        )

    def _on_training_points(self, slope: np.ndarray) -> np.ndarray:
        whitened = self._design.up(self._design.table @ slope)
        return self._task.whitened(whitened, power=-1).reshape(self.discrepancy.shape)

    def _tables(self, points: np.ndarray) -> Iterator[np.ndarray]:
        for rows in blocks(len(points), len(self._slope) * self.discrepancy[0].size, LARGE):
            yield self._model.table(points[rows], "X_test")

    def _moments_on(self, table: np.ndarray, with_variance: bool) -> list[np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            mean = table @ self._slope
            return [mean, self._fluctuations.variance(table)] if with_variance else [mean]

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        moments = np.hstack([self._moments_on(t, with_variance) for t in self._tables(points)])
        return moments[0], moments[1] if with_variance else None

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = self._model.table(points, "X_test")
        with np.errstate(over="ignore", invalid="ignore"):
            covariance = self._fluctuations.covariance_at(table)
            if unseen := getattr(self._model, "unseen_covariance", None):
                covariance += unseen(points)
            return table @ self._slope, covariance

    def _training_covariance(self) -> np.ndarray:
        rows = self._task.whitened(self._fluctuations.covariance(), power=-1)
        return self._task.whitened(rows, axis=1, power=-1)

    def _shift(self) -> np.ndarray:
        T, origin = self._saddle_T, self._model.at(np.zeros_like(self._T))
        linear = origin.hessian(T[None])[0]
        rest = self._saddle_slope - origin.gradient - linear
        if ratio(rest, linear) < WEAK:  # the difference has lost its digits: Taylor's remainder
            rest = sum(p * (1 - s) * self._model.at(s * T).third(T[None]) for s, p in PATH)
        return self._on_training_points(origin.gradient + rest)

    def _weight_covariance(self) -> np.ndarray:
        return self._checked_weight_covariance(self._T[None], self._slope[None])

    def _checked_weight_covariance(self, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        covariance = self._model.weight_covariance(T, slopes)
        values = np.linalg.eigvalsh(covariance)
        if values[0] < -1e-9 * values[-1]:
            raise ValueError(
                "At this order the weight covariance has a negative variance, so the expansion in "
                "1/width is outside its range; drop one_loop or order, or use fc.sample."
            )
        return covariance

    def _stand_ins(self) -> np.ndarray:
        """The table on points that stand for new ones."""
        return self._task.on_stand_ins(getattr(self._model, "rough_table", self._model.table))[1]

    @property
    def _decay(self) -> float:
        """A truncated series' last term, over the larger of the two orders before it."""
        sizes = self.info.get("terms", {})
        last = max(sizes, default=2)
        if last == 2 or not sizes[last]:
            return 0.0
        before = max(sizes.get(last - 1, 0), sizes.get(last - 2, 0))
        return sizes[last] / before if before else math.inf

    def _judge(self) -> None:
        """Set ``info["error"]``."""
        raise NotImplementedError
