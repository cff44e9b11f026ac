"""Cross-entropy: ``noise u = onehot - softmax(f)`` at ``f = grad F(u)`` (Naveh & Ringel, App. C).

The solution minimises ``F*(f) + loss(f) / noise``, where ``F*(f) = u.f - F(u)`` is convex in f.
"""

import numpy as np

from ..._base.checks import fits_in_memory
from ..._numerics.newton import UnstableError
from ..._posterior.softmax import Softmax
from ...derive._shift.losses import class_pull
from .model import Model
from .mse import kernel
from .newton import Newton, Solution, State


class CrossEntropy:
    """The equations in u, or in T where that has fewer entries."""

    def __init__(self, table: np.ndarray, numbers: np.ndarray, noise: float) -> None:
        rows, width = table.shape
        fits_in_memory("The Newton system", 3 * table.size, "use fewer points or outputs")
        # The table is left @ right, with the unknowns in between.
        self._left = table if rows > width else np.eye(rows)
        self._right = np.eye(width) if rows > width else table
        self._numbers, self._noise, self._outputs = numbers, noise, rows // len(numbers)
        self.size = len(self._right)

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
        scale = np.linalg.norm(np.abs(u) @ np.abs(self._left))
        return residual, float(np.linalg.norm(residual) / (scale or 1.0))

    def step(self, state: State, t: float, residual: np.ndarray, rtol: float) -> np.ndarray:
        root = self._softmax(state.slope).root
        weighted = (root @ self._left.reshape(*root.shape[:2], -1)).reshape(-1, self.size)
        curvature = weighted.T @ weighted * (t / self._noise)
        jacobian = np.eye(self.size) + curvature @ kernel(self._right, state.point)
        if not np.linalg.slogdet(jacobian).sign > 0:
            raise UnstableError("The Newton system is singular; rescale X or raise noise.")
        return np.linalg.solve(jacobian, residual)

    def merit(self, state: State, t: float) -> list[float]:
        loss = self._softmax(state.slope).loss
        return [state.T @ state.point.gradient, -state.point.value, t * loss / self._noise]

    def incline(self, state: State, t: float, dz: np.ndarray, dT: np.ndarray) -> float:
        u = t * self.discrepancy(state.point.gradient) / self._noise
        return (state.T - self.sources(u @ self._left)) @ state.point.hessian(dT[None])[0]


def saddle(
    model: Model, table: np.ndarray, numbers: np.ndarray, noise: float
) -> tuple[np.ndarray, Solution]:
    """The discrepancy, and the solution."""
    problem = CrossEntropy(table, numbers, noise)
    solution = Newton(model, problem, problem.size).solve()
    return problem.discrepancy(solution.slope), solution
