"""Squared loss: ``y - noise u = grad F(u)`` (Naveh & Ringel, Eqs. 5, 7 and 8 together).

This is the minimum of ``F(u) + noise |u|^2 / 2 - y.u``, whose Hessian is ``noise I + Hess F``.
Rows are whitened to one noise. Only where some of them are exact is it an array, zero on those.
"""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from ..._base.checks import fits_in_memory
from ..._base.errors import ConvergenceError, NoRootError
from ..._numerics.newton import TOLERANCE
from ..._posterior.factor import Factor
from .coarse import Coarse
from .model import Derivatives, Model
from .newton import Newton, Solution, State

Noise = float | np.ndarray
_EPS = np.finfo(float).eps
_NARROW_TABLE = 512
_MIN_CG_ITERATIONS = 8
_MOST_BEND = 0.5
INDEFINITE = (
    "noise I + Hess F is not positive definite in double precision; raise noise, or rescale y to "
    "the size of the network's prior."
)


@dataclass(frozen=True)
class Design:
    """The table of features, as ``basis @ table`` with orthonormal columns in ``basis``.

    Outside the basis the network cannot fit the targets, so there u is just y over the noise.
    Leaving that part out makes the cost linear in n, and avoids its cancellation at tiny noise.
    It solves nothing: the features' prior changes at each of Newton's steps, unlike a ``Ridge``'s.
    """

    table: np.ndarray
    basis: np.ndarray | None = None
    coarse: Coarse | None = None  # if the solve got by on this, without forming the Hessian

    def down(self, vector: np.ndarray) -> np.ndarray:
        return vector if self.basis is None else self.basis.T @ vector

    def up(self, array: np.ndarray) -> np.ndarray:
        return array if self.basis is None else self.basis @ array

    def reduced(self) -> "Design":
        """The same design on the table's numerical range."""
        fits_in_memory("Factoring the features", 5 * self.table.size, "use fewer points")
        peaks = np.abs(self.table).max(axis=0)
        U, values, _ = np.linalg.svd(self.table / np.where(peaks, peaks, 1), full_matrices=False)
        U = U[:, : max(1, np.sum(values > values[0] * _EPS * 10 * np.sqrt(max(U.shape))))]
        # Rows in order of size keep Cholesky accurate when features differ in scale.
        Q, R, order = scipy.linalg.qr(U.T @ self.table, mode="economic", pivoting=True)
        return Design(R[:, np.argsort(order)], U @ Q)


def kernel(table: np.ndarray, point: Derivatives) -> np.ndarray:
    """``Hess F`` on the table's rows: the paper's ``K + Delta K``."""
    floats = 3 * len(table) ** 2 + 2 * table.size
    fits_in_memory(f"The {len(table):,} x {len(table):,} kernel", floats, "use fewer points")
    return point.hessian(table) @ table.T


class SquaredLoss:
    """The equations in ``z``, which is u in the design's basis.

    The rows of a ``graded`` table differ in scale, so a rough step would neglect the small ones.
    """

    def __init__(
        self, model: Model, table: np.ndarray, y: np.ndarray, noise: Noise, graded: bool
    ) -> None:
        rows, width = table.shape
        self._table, self._noise, self._convex = table, noise, model.convex
        self._prior_slope = model.at(np.zeros(width)).gradient
        self._target, rounding = y, 0.0
        if self._prior_slope.any():
            self._target = y - table @ self._prior_slope
            rounding = 16 * _EPS * np.linalg.norm(np.abs(table) @ np.abs(self._prior_slope))
        self._scale = float(scipy.linalg.norm(self._target) + rounding / TOLERANCE) or 1.0
        # Conjugate gradients may spend what a factorisation would cost. Their matrix-vector
        # products run about ten times slower per flop, and each has a fixed overhead.
        factoring = rows * model.hessian_flops + 2 * rows**2 * width + rows**3 / 3
        self._budget = int(factoring / (3 * model.hessian_flops + 40 * table.size + 5e6))
        if graded:
            self._budget = 0
        self._factor: Factor | None = None

    @property
    def iterative(self) -> bool:
        return self._budget >= _MIN_CG_ITERATIONS and self._convex and self._factor is None

    @cached_property
    def coarse(self) -> Coarse:
        return Coarse(self._table)

    def sources(self, z: np.ndarray) -> np.ndarray:
        return z @ self._table if z.any() else np.zeros(self._table.shape[1])

    def residual(self, z: np.ndarray, slope: np.ndarray, t: float) -> tuple[np.ndarray, float]:
        residual = t * self._target - self._noise * z - self._table @ (slope - self._prior_slope)
        return residual, float(np.linalg.norm(residual / (t * self._scale)))

    def merit(self, state: State, t: float) -> list[float]:
        ridge, fit = self._noise * state.z @ state.z / 2, t * self._target @ state.z
        return [state.point.value, -self._prior_slope @ state.T, ridge, -fit]

    def incline(self, state: State, t: float, dz: np.ndarray, dT: np.ndarray) -> float:
        excess = state.point.gradient - self._prior_slope
        return excess @ dT + (self._noise * state.z - t * self._target) @ dz

    def step(self, state: State, t: float, residual: np.ndarray, rtol: float) -> np.ndarray:
        rows, width = self._table.shape
        # Only a factorisation shows every direction in which a branch can turn unstable.
        if self._budget >= _MIN_CG_ITERATIONS and self._convex:
            step, unfinished = self._conjugate_gradients(state.point, residual / self._scale, rtol)
            if not unfinished:
                return step * self._scale
        if rows > width and not np.ndim(self._noise):
            raise ConvergenceError("The table must be reduced before it is factored.")
        self._factor = Factor(kernel(self._table, state.point), self._noise, INDEFINITE)
        step = self._back_substitute(residual)
        return self._bent(state.point, step, residual) if self._convex else step

    def _bent(self, point: Derivatives, step: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Chebyshev's correction from the third derivative, which reuses the factorisation.

        It is capped in the Hessian's norm, so the step still goes downhill.
        """
        force = self._table @ point.third((step @ self._table)[None]) / 2
        bend = self._back_substitute(force)
        size = np.sqrt((bend @ force) / (step @ residual))
        return step - bend * min(1, _MOST_BEND / size) if 0 < size < np.inf else step

    def _back_substitute(self, vector: np.ndarray) -> np.ndarray:
        assert self._factor is not None
        return self._factor.solve(vector)

    def _conjugate_gradients(
        self, point: Derivatives, residual: np.ndarray, rtol: float
    ) -> tuple[np.ndarray, int]:
        def times(v: np.ndarray) -> np.ndarray:
            return self._noise * v + self.coarse.kernel_times(point, v[None])[0]

        rows, width = self._table.shape
        H, earlier = (
            scipy.sparse.linalg.LinearOperator((rows, rows), product, dtype=float)
            for product in (times, self._back_substitute)
        )
        return scipy.sparse.linalg.cg(
            H,
            residual,
            rtol=rtol,
            maxiter=min(self._budget, width),
            M=None if self._factor is None else earlier,
        )


def saddle(
    model: Model, table: np.ndarray, y: np.ndarray, noise: Noise, graded: bool
) -> tuple[Design, Solution]:
    """Solve on the table as it stands where that is quicker and accurate, else on its range."""

    def solve_on(design: Design) -> tuple[Design, Solution]:
        problem = SquaredLoss(model, design.table, design.down(y), noise, graded)
        solution = Newton(model, problem, len(design.table)).solve()
        return replace(design, coarse=problem.coarse if problem.iterative else None), solution

    rows, width = table.shape
    if not np.ndim(noise) and noise and (rows <= width or width > _NARROW_TABLE):
        with contextlib.suppress(ConvergenceError):
            design, solution = solve_on(Design(table))
            typical = (
                scipy.linalg.norm(solution.z)
                * scipy.linalg.norm(table.ravel(), check_finite=False)
                / rows**0.5
            )
            if _EPS * typical <= TOLERANCE * scipy.linalg.norm(solution.T):
                return design, solution
    design = Design(table)
    if isinstance(noise, np.ndarray):  # it is not diagonal in another basis
        exact = table[noise == 0]
        if (rank := len(Design(exact).reduced().table) * bool(exact.any())) < len(exact):
            raise ValueError(
                f"noise must be positive on more points: the kernel has rank {rank} on the "
                f"{len(exact)} observations where it is zero, so the network cannot pass through "
                "any targets at them."
            )
    else:
        design = design.reduced()
    if not np.any(noise) and len(design.table) < rows:
        raise ValueError(
            f"noise must be positive here: the kernel has rank {len(design.table)} on these {rows} "
            "observations, so the network cannot pass through any targets at them."
        )
    try:
        return solve_on(design)
    except ConvergenceError as error:
        raise NoRootError(str(error)) from None
