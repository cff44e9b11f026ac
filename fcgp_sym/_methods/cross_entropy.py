"""Cross-entropy: ``noise u = onehot - softmax(f)`` at ``f = grad F(u)`` (Naveh & Ringel, App. C).

The solution minimises ``F*(f) + loss(f) / noise``, where ``F*(f) = u.f - F(u)`` is convex in f.
"""

import numpy as np
import scipy.special

from .._base.checks import fits_in_memory
from .._numerics.newton import UnstableError
from .model import Model
from .mse import kernel
from .newton import Newton, Solution, State


def logits(f: np.ndarray) -> np.ndarray:
    """One column for each class. A single output is the second class's logit against zero."""
    f = f.reshape(len(f), -1)
    return np.hstack([np.zeros_like(f), f]) if f.shape[1] == 1 else f


class Softmax:
    """The loss and its derivatives at the outputs f, which have the axes (point, output)."""

    def __init__(self, f: np.ndarray, numbers: np.ndarray) -> None:
        self._log_p = scipy.special.log_softmax(logits(f), axis=1)
        self._right, self._own = (np.arange(len(f)), numbers), slice(-f.shape[1], None)
        self.p = np.exp(self._log_p)  # one column for each class

    @property
    def loss(self) -> float:
        return -self._log_p[self._right].sum()

    @property
    def discrepancy(self) -> np.ndarray:
        """``onehot - softmax(f)``: minus the loss's gradient."""
        discrepancy = -self.p
        discrepancy[self._right] = 0
        discrepancy[self._right] = -discrepancy.sum(axis=1)  # 1 - p, without its cancellation
        return discrepancy[:, self._own]

    @property
    def _deviations(self) -> np.ndarray:
        """Each class's one-hot vector less its mean. The loss's derivatives are their cumulants."""
        return (np.eye(self.p.shape[1]) - self.p[:, None])[:, :, self._own]

    @property
    def root(self) -> np.ndarray:
        """For each point, a square matrix L such that the loss's Hessian is ``L'L``."""
        root = np.sqrt(self.p)[:, :, None] * self._deviations
        return root if root.shape[2] > 1 else np.sqrt(self.p.prod(axis=1))[:, None, None]

    def skew(self, covariances: np.ndarray) -> np.ndarray:
        """What fluctuations with these covariances add to the mean discrepancy, to first order."""
        squares = np.vecdot(self._deviations @ covariances, self._deviations)
        return -np.einsum("nc,nck->nk", self.p * squares, self._deviations) / 2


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
        return self._softmax(slope).discrepancy.ravel()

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
