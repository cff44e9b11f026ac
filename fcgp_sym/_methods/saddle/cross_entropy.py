"""Cross-entropy: ``noise u = onehot - softmax(f)`` at ``f = grad F(u)`` (Naveh & Ringel, App. C).

The solution minimises ``F*(f) + loss(f) / noise``, where ``F*(f) = u.f - F(u)`` is convex in f.
"""

import numpy as np
from numpy.linalg import norm
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from ..._base.checks import fits_in_memory
from ..._numerics.newton import UnstableError
from ..._posterior.gain import Gain, times
from ..._posterior.softmax import Softmax
from ..._posterior.task import Task
from ...derive._shift.losses import class_pull
from .model import Prior
from .mse import kernel
from .newton import Newton, Solution, State

_CG_FROM_ROWS = 300


class CrossEntropy:
    """The equations in u, or in T where that has fewer entries.

    A Gaussian process passes its ``kernel``, and has no table: then T is u.
    """

    def __init__(
        self, task: Task, table: np.ndarray | None = None, kernel: np.ndarray | None = None
    ) -> None:
        self._numbers, self._noise, self._kernel = task.targets, task.noise, kernel
        self._outputs = task.rows // len(task.points)
        # The table is left @ right, with the unknowns in between.
        self._among_points = table is None or len(table) <= table.shape[1]
        if table is None:
            self._left = self._right = sparse.eye_array(task.rows, format="csr")
        else:
            fits_in_memory("The Newton system", 3 * table.size, "use fewer points or outputs")
            unit = np.eye(min(table.shape))
            self._left, self._right = (unit, table) if self._among_points else (table, unit)

    def saddle(self, model: Prior) -> tuple[np.ndarray, Solution]:
        """The discrepancy, and the solution."""
        solution = Newton(model, self, self._right.shape[0]).solve()
        return self.discrepancy(solution.slope), solution

    def _softmax(self, slope: np.ndarray) -> Softmax:
        f = self._left @ (self._right @ slope)
        return Softmax(f.reshape(-1, self._outputs), self._numbers)

    def discrepancy(self, slope: np.ndarray) -> np.ndarray:
        """The right side of the derived equation for the source."""
        p = self._softmax(slope).p
        codes = np.eye(p.shape[1])[:, -self._outputs :]
        return class_pull()(p[:, :, None], codes[self._numbers, None], codes).sum(axis=1).ravel()

    def sources(self, z: np.ndarray) -> np.ndarray:
        return z @ self._right

    def residual(self, z: np.ndarray, slope: np.ndarray, t: float) -> tuple[np.ndarray, float]:
        u = t * self.discrepancy(slope) / self._noise
        residual = u @ self._left - z
        scale = norm(np.abs(u) @ abs(self._left))
        return residual, float(norm(residual) / (scale or 1.0))

    def step(self, state: State, t: float, residual: np.ndarray, rtol: float) -> np.ndarray:
        softmax, noise = self._softmax(state.slope), self._noise / t
        K = kernel(self._right, state.point) if self._kernel is None else self._kernel
        if self._among_points:
            pull = times(K, residual)
            found = None
            if self._kernel is not None and len(K) > _CG_FROM_ROWS:
                found = _iterated(K, softmax.root / noise**0.5, pull, rtol * norm(residual))
            return residual - (Gain(K, softmax, noise).times(pull) if found is None else found)
        root = softmax.root
        weighted = (root @ self._left.reshape(*root.shape[:2], -1)).reshape(-1, len(K))
        jacobian = np.eye(len(K)) + weighted.T @ weighted / noise @ K
        if not np.linalg.slogdet(jacobian).sign > 0:
            raise UnstableError("The Newton system is singular; rescale X or raise noise.")
        return np.linalg.solve(jacobian, residual)

    def merit(self, state: State, t: float) -> list[float]:
        loss = self._softmax(state.slope).loss
        return [state.T @ state.point.gradient, -state.point.value, t * loss / self._noise]

    def incline(self, state: State, t: float, dz: np.ndarray, dT: np.ndarray) -> float:
        u = t * self.discrepancy(state.point.gradient) / self._noise
        return (state.T - self.sources(u @ self._left)) @ state.point.hessian(dT[None])[0]


def _iterated(K: np.ndarray, root: np.ndarray, f: np.ndarray, error: float) -> np.ndarray | None:
    """The gain times f by conjugate gradients; None if they cost more than a factorisation."""

    def up(v: np.ndarray) -> np.ndarray:
        return np.einsum("nab,na->nb", root, v.reshape(len(root), -1)).ravel()

    def down(f: np.ndarray) -> np.ndarray:
        return np.einsum("nab,nb->na", root, f.reshape(len(root), -1)).ravel()

    B = LinearOperator(2 * f.shape, lambda v: v + down(times(K, up(v))), dtype=float)
    atol = error / (20 * abs(root).max() or 1)
    v, unfinished = cg(B, down(f), rtol=1e-13, atol=atol, maxiter=len(K) // 4)
    return None if unfinished else up(v)
