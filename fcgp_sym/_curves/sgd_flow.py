"""The equations of ``derive.sgd_equations``, followed from one start.

A batch of one follows them as a flow in time. A larger batch allows long steps, so its first ones
are taken one by one.
"""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import scipy.integrate
import sympy as sp

from .._base.errors import ConvergenceError, TooLargeError
from .._base.progress import progress
from .._codegen.printers import compiled
from ..derive._dynamics.model import Model
from ..derive._dynamics.sgd import Symbols
from . import overlaps
from .overlaps import Run, Start
from .question import Training

_MOST_STEPS = 100_000  # of the solver, and of a batch's steps that are taken one by one
_ONE_BY_ONE = 500  # a batch's first steps; the flow takes over once they have become smooth
_SMOOTH = 1e-3  # the relative difference between two steps that counts as smooth
_REUSE = 5  # the solver's own work between two Jacobians, in units of the cost of one
_ROUGH = 30  # times the tolerances, for the solution whose gap measures the error
# Once the error has fallen to this share of its terms, it is lost in the solver's own, and the
# state is held. With kinks that comes sooner, since the means go as the root of the error.
_RESOLVED, _AT_KINKS = 1e-9, 3e-7
Pieces = Iterator[tuple[float, Callable[[float], np.ndarray]]]  # a last step, and the path to it


def _constant(state: np.ndarray) -> Callable[[float], np.ndarray]:
    return lambda step: state


@cache
def _change(square: bool, decays: bool) -> Callable[..., list[np.ndarray]]:
    """It takes the symbols of a step in their order, then d, the batch and the weight decay."""
    symbols = Symbols.of(*sp.symbols("K k scalars", integer=True, positive=True))
    numbers = d, batch, decay = sp.symbols("d batch decay", positive=True)
    M, Q, a, rest = symbols.change(d, batch, decay if decays else 0)
    return compiled([*symbols, *numbers], [M, Q + rest if square else Q, a], "numpy")


class Flow:
    """The equations for one start. A state holds M, the upper triangle of Q, and the scalars."""

    def __init__(
        self, model: Model, question: Training, start: Start, points: int, fine: bool = True
    ) -> None:
        self.model, self.question, self.start = model, question, start
        self._quadrature, self._size = (fine, points), start.size
        self._rates, self._windows = overlaps.rates(model, question), model.student.N
        self.d, self.batch = int(model.student.fields.S), question.batch or 1
        self._upper = np.triu_indices(len(start.Q))
        self._square = np.zeros(start.Q.shape, int)  # each entry's place in the triangle
        self._square[self._upper] = self._square.T[self._upper] = range(len(self._upper[0]))
        self._slopes, self._calls = np.zeros(0), 0
        groups = model.drift, model.diffusion
        tolerance = 1e-8  # and no tighter than a quasi-Monte Carlo rule is smooth
        if any(means.terms is None for means in groups):
            tolerance = 1e-5 if model.kinked else 1e-6
        self._tolerance = tolerance * (1 if fine else _ROUGH)

    def packed(self, M: np.ndarray, Q: np.ndarray, a: np.ndarray) -> np.ndarray:
        return np.concatenate([M.ravel(), Q[self._upper], a.ravel()])

    def unpacked(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = self.start.M.size
        M, rest = state[:size].reshape(self.start.M.shape), state[size:]
        return M, rest[self._square], rest[len(self._upper[0]) :]

    def law(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool, int]:
        """The arguments of the model's means."""
        M, Q, a = self.unpacked(state)
        covariance = self.model.covariance(self.start.T, M, Q)
        return covariance, np.concatenate([a, self.start.a_star]), *self._quadrature

    def change(self, step: float, state: np.ndarray, square: bool = False) -> np.ndarray:
        """In one step; with the ``square`` of the mean step, or in the flow without it."""
        self._calls += 1
        (M, Q, a), law, (K, k) = self.unpacked(state), self.law(state), self.start.M.shape
        drift, D = self.model.drift(*law), self.model.diffusion(*law)[self._square]
        AB, g = drift[: K * (k + K)].reshape(K, -1), drift[K * (k + K) :]
        P = None
        if square:
            one_window = law[0][:: self._windows, :: self._windows]
            P = AB @ np.linalg.pinv(one_window, 1e-11, hermitian=True) @ AB.T
        symbols = Symbols(M, Q, a[:, None], *self._rates, AB[:, :k], AB[:, k:], D, P, g[:, None])
        numbers = self.d, self.batch, self.question.weight_decay
        change = self.packed(*_change(square, numbers[2] > 0)(*symbols, *numbers))
        overlaps.require_bounded(state + change, self._size, self.question, step)
        return change

    def _jacobian(self, step: float, state: np.ndarray) -> np.ndarray:
        """It only steers the implicit steps, so an old one serves until a new one is cheap."""
        if self._calls > _REUSE * len(state) or not self._slopes.size:
            # At a kink the means bend on the scale of the fields' smallest variance.
            variances = np.linalg.eigvalsh(self.law(state)[0])
            shift = np.clip(variances[0] / 100, 1e-10 * variances[-1], 1e-7 * variances[-1])
            shifted = [self.change(step, row) for row in state + shift * np.eye(len(state))]
            self._slopes, self._calls = (shifted - self.change(step, state)).T / shift, 0
        return self._slopes

    def _pieces(self, last: int) -> Pieces:
        """A batch's first steps one by one, until they have become smooth; and then the flow."""
        state, step = self.packed(*self.start[1:4]), 0
        before = np.zeros(state.shape)
        yield 0, _constant(state)
        while self.batch > 1 and step < _MOST_STEPS:
            change = self.change(step, state, square=True)
            bend = abs(change - before).max() - self._tolerance * abs(state).max()
            if step >= _ONE_BY_ONE and bend <= _SMOOTH * abs(change).max():
                break
            state, step, before = state + change, step + 1, change
            yield step, _constant(state)
        if step < _MOST_STEPS:
            yield from self._flow(step, state, last)
        raise ConvergenceError(
            f"The equations of online SGD could not be followed to step {last:,}; lower rate, ask "
            "for fewer steps, or use method='simulation'."
        )

    def _flow(self, step: int, state: np.ndarray, last: int) -> Pieces:
        floor = self._tolerance * max(abs(state).max(), 1e-6) / 100
        solver = scipy.integrate.LSODA(
            self.change, step, state, last, rtol=self._tolerance, atol=floor, jac=self._jacobian
        )
        resolved = _AT_KINKS if self.model.kinked else _RESOLVED
        resolved *= 1 if self._quadrature[0] else _ROUGH
        highest = 0.0
        for count in range(_MOST_STEPS):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                if solver.step():  # a message of failure
                    return
            yield solver.t, lambda at: solver.dense_output()(at)
            if count % 50 == 0:
                test = self.model.errors(*self.law(solver.y))[0]
                highest = max(highest, test)
                if test < resolved * highest and test < resolved * self._ignorant(solver.y):
                    yield last, _constant(solver.y)

    def _ignorant(self, state: np.ndarray) -> float:
        """The test error of the same student without overlaps: the size of the error's terms."""
        M, Q, a = self.unpacked(state)
        return self.model.errors(*self.law(self.packed(0 * M, Q, a)))[0]

    def states(self, steps: np.ndarray, deadline: float = math.inf) -> list[np.ndarray]:
        """At sorted steps."""
        found: list[np.ndarray] = []
        with progress(total=int(steps[-1]), desc="online SGD") as bar:
            for reached, state in self._pieces(int(steps[-1])):
                while len(found) < len(steps) and steps[len(found)] <= reached:
                    found.append(state(steps[len(found)]))
                bar.update(int(reached) - bar.n)
                if len(found) == len(steps):
                    break
                if time.monotonic() > deadline:
                    raise TooLargeError(
                        "The equations of online SGD ran out of time; raise seconds, or lower "
                        "draws or points."
                    )
        return found

    def run(self, states: list[np.ndarray]) -> Run:
        fine, points = self._quadrature  # the errors are taken at few steps, and may jump
        errors = [self.model.errors(*self.law(state)[:2], fine, 8 * points) for state in states]
        return Run(np.array(errors), *map(np.array, zip(*map(self.unpacked, states), strict=True)))

    def left_to_noise(self, step: int, state: np.ndarray) -> bool:
        """Whether an overlap is near zero, and no larger than SGD's noise has made it by now."""
        M, Q, _ = self.unpacked(state)
        if not overlaps.near_zero(self.model, self.start.T, M, Q):
            return False
        D = self.model.diffusion(*self.law(state))[self._square]
        kicks = np.diag(self._rates[0]) ** 2 * np.diag(D) / np.maximum(np.diag(Q), 1e-300)
        return overlaps.cosines(self.start.T, M, Q)[-1] ** 2 < 9 * step * kicks.max() / self.batch
