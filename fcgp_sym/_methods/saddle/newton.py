"""The saddle-point equations of any loss, as a problem for Newton's method.

The loss is scaled by the strength t. At t = 0 the solution is u = 0, and for small t it is the
Gaussian process's.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..._base.errors import ConvergenceError
from ..._codegen.tensors import OutsideDomainError
from ..._numerics.newton import BranchEndsError, NewtonProblem, newton
from .model import Derivatives, Prior

_LINEAR_REGIME = 1e-5  # a relative change whose square is within the tolerance
Step = tuple[np.ndarray, np.ndarray]  # in z, and in T


@dataclass(frozen=True)
class State:
    """The unknowns z, the source tensors ``T = table' z``, the potential there, and its slope."""

    z: np.ndarray
    T: np.ndarray
    point: Derivatives
    slope: np.ndarray


@dataclass(frozen=True)
class Solution:
    """The mean output on any points is ``table(X) @ slope``."""

    z: np.ndarray
    T: np.ndarray
    slope: np.ndarray
    residual: float
    steps: int


class Loss(Protocol):
    """The equations for one loss, with the meanings that ``NewtonProblem`` gives to these names."""

    def sources(self, z: np.ndarray) -> np.ndarray:
        """T, which is linear in z."""

    def residual(self, z: np.ndarray, slope: np.ndarray, t: float) -> tuple[np.ndarray, float]: ...

    def step(self, state: State, t: float, residual: np.ndarray, rtol: float) -> np.ndarray: ...

    def merit(self, state: State, t: float) -> list[float]: ...

    def incline(self, state: State, t: float, dz: np.ndarray, dT: np.ndarray) -> float: ...


class Newton(NewtonProblem):
    """A loss on a model's potential, with ``size`` unknowns."""

    has_strength = True
    advice = (
        "The targets are too large for this prior in double precision: rescale X, y and noise, or "
        "raise the weights' variances."
    )

    def __init__(self, model: Prior, loss: Loss, size: int) -> None:
        self._model, self._loss, self._size, self.convex = model, loss, size, model.convex

    def solve(self) -> Solution:
        z = np.zeros(self._size)
        try:
            state, residual, steps = newton(self, self._state(z, self._loss.sources(z)))
        except BranchEndsError as end:
            raise ConvergenceError(
                "The truncated series has no solution that continues the Gaussian process's: that "
                f"branch ends when the data have {end.strength:.3g} of their strength. Widen the "
                "network, raise noise, or use fc.sample."
            ) from None
        return Solution(state.z, state.T, state.slope, residual, steps)

    def _state(self, z: np.ndarray, T: np.ndarray) -> State:
        point = self._model.at(T)
        return State(z, T, point, point.gradient)

    def residual(self, point: State, t: float) -> tuple[np.ndarray, float]:
        return self._loss.residual(point.z, point.slope, t)

    def step(self, point: State, t: float, residual: np.ndarray, rtol: float) -> Step:
        dz = self._loss.step(point, t, residual, rtol)
        return dz, self._loss.sources(dz)

    def moved(self, point: State, step: Step, fraction: float) -> State | None:
        z, T = point.z + fraction * step[0], point.T + fraction * step[1]
        try:
            return self._state(z, T) if np.isfinite(T).all() else None
        except (OutsideDomainError, np.linalg.LinAlgError):
            return None

    def merit(self, point: State, t: float) -> list[float]:
        return self._loss.merit(point, t)

    def incline(self, point: State, t: float, step: Step) -> float:
        return self._loss.incline(point, t, *step)

    def extrapolated(self, point: State, step: Step) -> State | None:
        """Near a pole T cannot hold the last step's digits; the slope can, to first order."""
        change = point.point.hessian(step[1][None])[0]
        if np.linalg.norm(change) <= _LINEAR_REGIME * np.linalg.norm(point.slope):
            return State(point.z + step[0], point.T, point.point, point.slope + change)
        return None
