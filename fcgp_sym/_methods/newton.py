"""Newton's method on the saddle-point equations, for any loss.

A loss is scaled by a strength t. At t = 0 the solution is u = 0, for small t it is the Gaussian
process's, and t = 1 is the problem. A convex problem is solved by damped steps, and goes through
smaller t only if its solution lies very close to a pole. Any other is followed along t, so that it
stays on the branch of the Gaussian process.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._base.errors import ConvergenceError
from .._base.progress import progress
from .._codegen.tensors import OutsideDomainError
from .model import Model, Point

TOLERANCE = 1e-10
_WAYPOINT_TOLERANCE = 1e-2
_LINEAR_REGIME = 1e-5  # a relative change whose square is within the tolerance
_MAX_STEPS = 200
_REACH = 32


@dataclass(frozen=True)
class State:
    """The unknowns z, the source tensors ``T = table' z``, and the potential there."""

    z: np.ndarray
    T: np.ndarray
    point: Point


@dataclass(frozen=True)
class Solution:
    """The mean output on any points is ``table(X) @ slope``."""

    z: np.ndarray
    T: np.ndarray
    slope: np.ndarray
    residual: float
    steps: int


class UnstableError(ConvergenceError):
    """The Hessian is not positive definite."""


class Problem(Protocol):
    """The equations for one loss."""

    def sources(self, z: np.ndarray) -> np.ndarray:
        """T, which is linear in z."""

    def residual(self, z: np.ndarray, slope: np.ndarray, t: float) -> tuple[np.ndarray, float]:
        """The equations' residual, and its relative size."""

    def step(self, state: State, t: float, residual: np.ndarray, rtol: float) -> np.ndarray:
        """Newton's step, to a relative accuracy."""

    def merit(self, state: State, t: float) -> list[float]:
        """The terms of the convex function whose minimum is the solution."""

    def incline(self, state: State, t: float, dz: np.ndarray, dT: np.ndarray) -> float:
        """The merit's derivative along a step."""


class Newton:
    def __init__(self, model: Model, problem: Problem, size: int) -> None:
        self._model, self._problem, self._steps = model, problem, 0
        T = problem.sources(np.zeros(size))
        self._origin = State(np.zeros(size), T, model.at(T))

    def solve(self) -> Solution:
        with progress(desc="Newton", unit=" steps") as self._bar, np.errstate(all="ignore"):
            return self._descend() if self._model.convex else self._follow_branch()

    def _descend(self) -> Solution:
        state, t = self._origin, 1.0
        while True:
            state, t, solution = self._converge(state, t)
            if t == 1:
                return solution
            t = min(1.0, _REACH * t)

    def _follow_branch(self) -> Solution:
        state, t, stride = self._origin, 0.0, 1.0
        while stride > max(1e-4 * t, 1e-100):
            try:
                state, t, solution = self._converge(state, min(1.0, t + stride))
            except UnstableError:
                stride = min(stride, 1 - t) / 4
                continue
            if t == 1:
                return solution
            stride *= 2
        raise ConvergenceError(
            f"The truncated series has no solution that continues the Gaussian process's: that "
            f"branch ends when the data have {t:.3g} of their strength. Widen the network, raise "
            "noise, or use fc.sample."
        )

    def _converge(self, state: State, t: float) -> tuple[State, float, Solution]:
        """Solve at strength t, or at a lower one if the very first step overshoots by far."""
        problem, last_size, last_decrement = self._problem, math.inf, math.inf
        for _ in range(_MAX_STEPS):
            tolerance = TOLERANCE if t == 1 else _WAYPOINT_TOLERANCE
            residual, size = problem.residual(state.z, state.point.gradient, t)
            if size <= tolerance and (t == 1 or last_size < math.inf):
                return state, t, Solution(state.z, state.T, state.point.gradient, size, self._steps)
            if not math.isfinite(size):
                raise UnstableError("The equations overflow; rescale X, y and noise.")
            rtol = max(min(0.1, math.sqrt(size) / 2, size * 10), tolerance / size / 2)
            dz = problem.step(state, t, residual, min(rtol, 0.1))
            dT = problem.sources(dz)
            self._steps += 1
            self._bar.update()
            stalled = last_size / 2 < size < 10 * _WAYPOINT_TOLERANCE
            if stalled and (solution := self._at_rounding_floor(state, t, dz, dT)):
                return state, t, solution
            decrement = abs(problem.incline(state, t, dz, dT))
            if self._model.convex:
                moved, fraction = self._line_search(state, t, dz, dT, decrement)
                if state is self._origin and fraction * _REACH < 1:
                    t *= fraction * _REACH
                state = moved
            elif decrement <= last_decrement / 4 and np.isfinite(dT).all():
                state = self._moved(state, dz, dT, 1.0)
            else:
                raise UnstableError("Newton's steps do not contract.")
            last_size, last_decrement = size, decrement
        raise ConvergenceError(
            f"Newton's method stopped at a relative residual of {size:.1e}. The targets are too "
            "large for this prior in double precision: rescale y, or raise the weights' variances."
        )

    def _at_rounding_floor(
        self, state: State, t: float, dz: np.ndarray, dT: np.ndarray
    ) -> Solution | None:
        """Near a pole T cannot hold the last step's digits; the gradient can, to first order."""
        change = state.point.hessian(dT[None])[0]
        if np.linalg.norm(change) <= _LINEAR_REGIME * np.linalg.norm(state.point.gradient):
            z, slope = state.z + dz, state.point.gradient + change
            size = self._problem.residual(z, slope, t)[1]
            if size <= (100 * TOLERANCE if t == 1 else _WAYPOINT_TOLERANCE):
                return Solution(z, state.T, slope, size, self._steps)
        return None

    def _moved(self, state: State, dz: np.ndarray, dT: np.ndarray, fraction: float) -> State:
        T = state.T + fraction * dT
        return State(state.z + fraction * dz, T, self._model.at(T))

    def _line_search(
        self, state: State, t: float, dz: np.ndarray, dT: np.ndarray, decrement: float
    ) -> tuple[State, float]:
        """Shorten the step until it is in the domain, goes down, and stops short of the wall."""
        terms, fraction = self._problem.merit(state, t), 1.0
        ceiling = sum(terms) + 1e-9 * sum(map(abs, terms))
        while fraction > 1e-100:
            try:
                moved = self._moved(state, dz, dT, fraction)
            except (OutsideDomainError, np.linalg.LinAlgError):
                fraction /= 2
                continue
            incline = self._problem.incline(moved, t, dz, dT)
            if incline <= 0 or (
                incline <= decrement and sum(self._problem.merit(moved, t)) <= ceiling
            ):
                return moved, fraction
            fraction *= 0.7
        raise ConvergenceError("No step lowers the objective; rescale X, y and noise.")
