"""Cross-entropy on a Gaussian process with the network's kernel, by Laplace's method."""

from functools import cached_property

import numpy as np

from ..._base.blocks import blocks
from ..._base.checks import fits_in_memory
from ..._posterior.gain import Gain, times
from ..._posterior.laplace import Laplace
from ..._posterior.on_kernel import OnKernel
from ..._posterior.softmax import Softmax
from ..._posterior.task import Task
from ..saddle.cross_entropy import CrossEntropy

_POINTS = 256  # at a time, since their kernel with each other is formed whole


class _Quadratic:
    """The generating function ``F(u) = mean.u + u'Ku / 2``, and its derivatives at one u."""

    convex = True

    def __init__(self, K: np.ndarray, mean: np.ndarray, u: np.ndarray) -> None:
        self._K, self._mean = K, mean
        self.gradient = mean + times(K, u)
        self.value = float(u @ (mean + self.gradient)) / 2

    def at(self, T: np.ndarray) -> "_Quadratic":
        return _Quadratic(self._K, self._mean, T)

    def hessian(self, V: np.ndarray) -> np.ndarray:
        return np.array([times(self._K, v) for v in V])

    def third(self, V: np.ndarray) -> np.ndarray:
        return np.zeros(V.shape[1])


class GPClassifier(Laplace, OnKernel):
    """The saddle point of a Gaussian prior; ``noise u`` is the discrepancy."""

    def __init__(self, task: Task, draws: int | None) -> None:
        super().__init__(task, "gp")
        self._draws, n = draws, len(task.points)
        self._outputs, size = task.rows // n, n * self._source.outputs
        floats = size * (4 * size + 3 * task.rows)
        fits_in_memory(
            f"The {size:,} x {size:,} kernel and its factors", floats, "use fewer points"
        )
        mean = np.broadcast_to(self._source.mean(self._blocks), (n, self._outputs)).ravel()
        prior = _Quadratic(self._matrix, mean, 0 * mean)
        discrepancy, solution = CrossEntropy(task, kernel=self._matrix).saddle(prior)
        self._u, self._softmax = solution.T, Softmax(solution.slope.reshape(n, -1), task.targets)
        self._energy = self._u @ (solution.slope - mean) / 2
        self.discrepancy = discrepancy.reshape(-1, *task.net.output_shape)
        self.info |= {"converged": True, "residual": solution.residual, "steps": solution.steps}

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self._source.matrix(self._blocks)

    @cached_property
    def _gain(self) -> Gain:
        return Gain(self._matrix, self._softmax, self._task.noise)

    def _at_mode(self) -> tuple[float, float]:
        return self._energy, self._gain.log_det

    def _with_spread(self, points: np.ndarray, whole: bool) -> tuple[np.ndarray, np.ndarray]:
        new, cross, mean = self._at(points)
        return mean, self._gain.covariance(self._source.matrix(new), cross, self._outputs, whole)

    def _at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [self._with_spread(points[some], False) for some in blocks(len(points), 1, _POINTS)]
        means, covariances = map(np.concatenate, zip(*parts, strict=True))
        return means, covariances

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if not with_variance:
            parts = blocks(len(points), len(self._u))
            return np.vstack([self._at(points[some])[2] for some in parts]), None
        mean, covariances = self._at_each(points)
        return mean, covariances.diagonal(axis1=1, axis2=2)

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._with_spread(points, True)
