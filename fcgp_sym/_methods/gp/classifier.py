"""Cross-entropy on a Gaussian process with the network's kernel, by Laplace's method."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg

from ..._base.checks import fits_in_memory
from ..._numerics.newton import NewtonProblem, UnstableError, newton
from ..._posterior.laplace import Laplace
from ..._posterior.on_kernel import OnKernel
from ..._posterior.softmax import Softmax
from ..._posterior.task import Task

_ADVICE = "The kernel is too large beside noise for double precision; rescale X, or raise noise."
_CG_FROM_ROWS, _POINTS_AT_ONCE = 300, 256
Pair = tuple[np.ndarray, np.ndarray]  # the sources u, and K u, by (point, output)


def _times(K: np.ndarray, u: np.ndarray) -> np.ndarray:
    """The kernel times sources. Outputs that are uncorrelated copies share a smaller kernel."""
    return (K @ u.reshape(K.shape[1], -1)).reshape(-1, u.shape[1])


def _whitening(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse of Cholesky's lower factor, and the matrix's log determinant."""
    factor, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True)
    if failed:
        raise UnstableError(_ADVICE)
    return scipy.linalg.lapack.dtrtri(factor, lower=True)[0], 2 * np.log(factor.diagonal()).sum()


class _Gain:
    """``(K + W^-1)^-1`` for the loss's Hessian W, and ``log_det``, that of ``I + K W``.

    It is ``Y'Y`` for one whitening Y. Where several outputs share a kernel, each has a whitening of
    its own, and a term of rank n couples them (Rasmussen and Williams, section 3.5).
    """

    def __init__(self, K: np.ndarray, softmax: Softmax, noise: float) -> None:
        root = softmax.root / math.sqrt(noise)
        n, outputs = root.shape[:2]
        self._coupling = None
        if len(K) == n * outputs:
            seen = np.einsum("nab,nbmc,mdc->namd", root, K.reshape(2 * (n, outputs)), root)
            Y, self.log_det = _whitening(np.eye(len(K)) + seen.reshape(K.shape))
            self._Y = [np.einsum("rna,nab->rnb", Y.reshape(-1, n, outputs), root).reshape(K.shape)]
            return
        self._Y, self.log_det = [], n * math.log(noise)
        for scale in np.sqrt(softmax.p.T / noise):
            Y, log_det = _whitening(np.eye(n) + scale[:, None] * K * scale)
            self._Y.append(Y * scale)
            self.log_det += log_det
        self._coupling, log_det = _whitening(sum((Y.T @ Y for Y in self._Y), np.zeros(())))
        self.log_det += log_det

    def times(self, f: np.ndarray) -> np.ndarray:
        columns = f.reshape(-1, len(self._Y)).T
        own = np.array([Y @ column @ Y for Y, column in zip(self._Y, columns, strict=True)])
        if self._coupling is not None:
            common = self._coupling @ own.sum(axis=0) @ self._coupling
            own -= [Y @ common @ Y for Y in self._Y]
        return own.T.reshape(f.shape)

    def covariance(self, prior: np.ndarray, cross: np.ndarray, outputs: int, whole: bool) -> Any:
        """Of new points, by (point, output) twice; or if not ``whole``, each point's own block."""

        def gram(rows: np.ndarray, size: int) -> np.ndarray:
            by_point = rows.reshape(len(rows), -1, size).transpose(1, 0, 2)
            return rows.T @ rows if whole else by_point.mT @ by_point

        whites = [Y @ cross for Y in self._Y]
        if self._coupling is None:
            own = np.einsum("papb->pab", prior.reshape(2 * (len(prior) // outputs, outputs)))
            return (prior if whole else own) - gram(whites[0], outputs)
        coupled = [self._coupling @ (Y.T @ white) for Y, white in zip(self._Y, whites, strict=True)]
        total = gram(np.stack(coupled, axis=2).reshape(len(cross), -1), outputs)
        for k, white in enumerate(whites):
            if whole:
                total[k::outputs, k::outputs] += prior - white.T @ white
            else:
                total[:, k, k] += prior.diagonal() - np.vecdot(white.T, white.T)
        return total


class _Mode(NewtonProblem):
    """The minimum of ``u'Ku / 2 + loss(mean + K u) / noise``."""

    tolerance, advice = 1e-9, _ADVICE

    def __init__(self, K: np.ndarray, mean: np.ndarray, task: Task) -> None:
        self._K, self._mean, self._task, self._noise = K, mean, task, task.noise

    def softmax(self, point: Pair) -> Softmax:
        return Softmax(self._mean + point[1], self._task.targets)

    def residual(self, point: Pair, t: float) -> tuple[np.ndarray, float]:
        u = self.softmax(point).discrepancy / self._noise
        return u - point[0], float(np.linalg.norm(u - point[0]) / (np.linalg.norm(u) or 1))

    def step(self, point: Pair, t: float, residual: np.ndarray, rtol: float) -> Pair:
        K, softmax = self._K, self.softmax(point)
        root, pull = softmax.root / math.sqrt(self._noise), _times(K, residual)

        def up(v: np.ndarray) -> np.ndarray:
            return np.einsum("nab,na->nb", root, v.reshape(residual.shape))

        def down(f: np.ndarray) -> np.ndarray:
            return np.einsum("nab,nb->na", root, f).ravel()

        unfinished = True
        if len(K) > _CG_FROM_ROWS:  # the iterations may cost what a factorisation would
            size, atol = residual.size, rtol * np.linalg.norm(residual) / (2 * abs(root).max() or 1)
            B = LinearOperator((size, size), lambda v: v + down(_times(K, up(v))), dtype=float)
            v, unfinished = cg(B, down(pull), rtol=1e-13, atol=atol / 10, maxiter=len(K) // 4)
        step = residual - (_Gain(K, softmax, self._noise).times(pull) if unfinished else up(v))
        return step, _times(K, step)

    def moved(self, point: Pair, step: Pair, fraction: float) -> Pair:
        return point[0] + fraction * step[0], point[1] + fraction * step[1]

    def merit(self, point: Pair, t: float) -> list[float]:
        return [np.vdot(*point) / 2, self.softmax(point).loss / self._noise]

    def incline(self, point: Pair, t: float, step: Pair) -> float:
        return -np.vdot(self.residual(point, t)[0], step[1])


class GPClassifier(Laplace, OnKernel):
    """The mean is the prior's plus ``K u``, where ``noise u`` is the discrepancy."""

    def __init__(self, task: Task, draws: int | None) -> None:
        super().__init__(task, "gp")
        self._draws = draws
        self._outputs, size = task.rows // len(task.points), len(task.points) * self._source.outputs
        floats = size * (4 * size + 3 * task.rows)
        fits_in_memory(
            f"The {size:,} x {size:,} kernel and its factors", floats, "use fewer points"
        )
        zero = np.zeros((len(task.points), self._outputs))
        problem = _Mode(self._kernel, self._source.mean(self._blocks), task)
        point, residual, steps = newton(problem, (zero, zero))
        self._u, self._softmax = point[0], problem.softmax(point)
        self._minimum = sum(problem.merit(point, 1))
        self.discrepancy = self._softmax.discrepancy.reshape(-1, *task.net.output_shape)
        self.info |= {"converged": True, "residual": residual, "steps": steps}

    @cached_property
    def _kernel(self) -> np.ndarray:
        return self._source.matrix(self._blocks)

    @cached_property
    def _gain(self) -> _Gain:
        return _Gain(self._kernel, self._softmax, self.noise)

    def _chunks(self, points: np.ndarray, size: int) -> Iterator[tuple[Any, np.ndarray, Any]]:
        """Some points' blocks, their kernel with the training points, and their mean."""
        for start in range(0, len(points), size):
            blocks = self._source.blocks(points[start : start + size])
            cross = self._source.matrix(self._blocks, blocks)
            yield blocks, cross, self._source.mean(blocks) + _times(cross.T, self._u)

    def _spread(self, blocks: Any, cross: np.ndarray, whole: bool) -> np.ndarray:
        return self._gain.covariance(self._source.matrix(blocks), cross, self._outputs, whole)

    def _at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chunks = self._chunks(points, _POINTS_AT_ONCE)
        parts = [(mean, self._spread(blocks, cross, False)) for blocks, cross, mean in chunks]
        means, covariances = map(np.concatenate, zip(*parts, strict=True))
        return means, covariances

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if not with_variance:
            return np.vstack([mean for *_, mean in self._chunks(points, _POINTS_AT_ONCE)]), None
        mean, covariances = self._at_each(points)
        return mean, covariances.diagonal(axis1=1, axis2=2)

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ((blocks, cross, mean),) = self._chunks(points, len(points))
        return mean, self._spread(blocks, cross, True)

    def _log_evidence(self) -> float:
        """Laplace's estimate of the prior's mean of ``exp(-loss / noise)``."""
        return -self._minimum - self._gain.log_det / 2
