"""The saddle point of the target shift (Naveh & Ringel, Eqs. 5, 7, 8, 10 and 11)."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from ..._base.checks import positive
from ..._posterior.posterior import Posterior, Validity, ratio
from ..._posterior.task import Task
from ..width_error import on_stand_ins
from . import activation, mse
from .activation_refine import refine
from .fluctuations import Fluctuations
from .model import Model, polynomial_model
from .mse import Design
from .newton import Solution
from .next_order import NextOrder, estimate

_BLOCK_ENTRIES = 2**24
# Past this ratio, the tail of a geometric series is larger than the last term kept.
_SHRINKING = 0.5
_NEGLIGIBLE_TAIL = 1e-3
_GROWING = "The series is not shrinking"
_HARMLESS = 0.03
_WEAK = 1e-4  # a nonlinearity below this is integrated along the path from 0 to T, by this rule:
_PATH = [(0.5 + node / 2, weight / 2) for node, weight in zip(*leggauss(3), strict=True)]


class Saddle(Posterior):
    """The mean is ``table(X) @ slope``, and f fluctuates as a GP with the kernel ``Hess F``."""

    _name, _method = "Posterior", "saddle"

    def __init__(
        self, task: Task, model: Model, design: Design, solution: Solution, discrepancy: np.ndarray
    ) -> None:
        super().__init__(task, self._method)
        self.discrepancy = discrepancy.reshape(-1, *task.net.output_shape)
        self.info |= {"converged": True, "residual": solution.residual, "steps": solution.steps}
        self.info |= {"order": task.order, "one_loop": self._method == "one-loop"}
        self._model, self._design, self._saddle_discrepancy = model, design, discrepancy
        self._saddle_T = self._T = solution.T
        self._saddle_slope = self._slope = solution.slope

    def __repr__(self) -> str:
        details = ", ".join(f"{key}={self.info[key]!r}" for key in ("loss", "order", "one_loop"))
        return f"{self._name}(n={len(self.discrepancy)}, noise={self.noise:g}, {details})"

    @cached_property
    def _fluctuations(self) -> Fluctuations:
        return Fluctuations(self._design, self._model.at(self._saddle_T), self.noise)

    def _on_training_points(self, slope: np.ndarray) -> np.ndarray:
        return self._design.up(self._design.table @ slope).reshape(self.discrepancy.shape)

    def _tables(self, points: np.ndarray) -> Iterator[np.ndarray]:
        block = max(1, _BLOCK_ENTRIES // (len(self._slope) * self.discrepancy[0].size))
        for start in range(0, len(points), block):
            yield self._model.table(points[start : start + block], "X_test")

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
                covariance += unseen(points, "X_test")
            return table @ self._slope, covariance

    def _training_covariance(self) -> np.ndarray:
        return self._fluctuations.covariance()

    def _shift(self) -> np.ndarray:
        T, origin = self._saddle_T, self._model.at(np.zeros_like(self._T))
        linear = origin.hessian(T[None])[0]
        rest = self._saddle_slope - origin.gradient - linear
        if ratio(rest, linear) < _WEAK:  # the difference has lost its digits: Taylor's remainder
            rest = sum(p * (1 - s) * self._model.at(s * T).third(T[None]) for s, p in _PATH)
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

    def _judge(self) -> None:
        """Set ``info["error"]``."""


class Regression(Saddle):
    """The saddle point of the squared loss, with its evidence and its error.

    ``u`` is the discrepancy over the noise, and stays finite without noise.
    """

    _advice = "Use method='auto', or a wider network."

    def __init__(self, task: Task, model: Model, table: np.ndarray) -> None:
        targets = task.targets.ravel()
        design, solution = mse.saddle(model, table, targets, task.noise)
        self._u = design.up(solution.z)
        if design.basis is not None and len(design.table) < len(table):
            unfitted = targets - table @ solution.slope
            self._u = self._u + (unfitted - design.up(design.down(unfitted))) / task.noise
        super().__init__(task, model, design, solution, task.noise * self._u)

    @property
    def _broken(self) -> bool:
        """Whether the expansion fails outright, and is not merely inexact."""
        inexact = self._doubt(self.info["error"])
        return "test_mean_warning" in self.info or bool(set(self.info["warnings"]) - {inexact})

    def _validity(self) -> Validity:
        change, fitted = self._fluctuations.one_loop.u, self._task.targets
        return Validity(
            ratio(self.noise * change, fitted), ratio(change, self._u), float(self._u @ self._u)
        )

    def _log_evidence(self) -> float:
        """``min Phi - log det(2 pi H) / 2``, the Gaussian integral about the saddle point."""
        T, rows = self._saddle_T, len(self._u)
        origin, point = self._model.at(np.zeros_like(T)), self._fluctuations.point
        linear, value = origin.hessian(T[None])[0], point.value
        if ratio(point.gradient - origin.gradient - linear, linear) < _WEAK:
            value = sum(p * T @ self._model.at(s * T).gradient for s, p in _PATH)
        minimum = value + self._u @ (self.noise * self._u / 2 - self._task.targets.ravel())
        return minimum - (self._fluctuations.log_det(rows) + rows * math.log(2 * math.pi)) / 2

    @cached_property
    def _next(self) -> NextOrder:
        exact = None if self._design.iterative and not self.info["one_loop"] else self._fluctuations
        return NextOrder(self._model, self._saddle_T, self._design.table, self.noise, exact)

    @cached_property
    def _changes(self) -> np.ndarray:
        """Slopes: the mean's, its one-loop change, the tadpole, and what the last order adds."""
        terms = self._model.term_gradients(self._saddle_T)
        last = terms[max(terms)] if len(terms) > 1 else np.zeros_like(self._slope)
        last = self._next.response(last) if last.any() else last
        return np.array([self._saddle_slope, self._next.slope, self._next.tadpole, last])

    def _judge(self) -> None:
        """Estimate the error on stand-ins for new points."""
        if self._is_gp:
            return
        table_of = getattr(self._model, "rough_table", self._model.table)
        table = on_stand_ins(self._task, table_of)[1]
        self._variance_change = self._next.variance_change(table)
        self.info["error"] = self._errors(self._changes @ table.T, self._variance_change)
        if self._harmless:
            self.info["warnings"] = [w for w in self.info["warnings"] if _GROWING not in w]

    @property
    def _harmless(self) -> bool:
        """Whether predictions are so firmly set by the data that a poor series cannot move them."""
        return max(self.info["error"].values()) < _HARMLESS

    def _predicted(self, points: np.ndarray, with_std: bool) -> tuple[Any, Any, dict[str, float]]:
        if self._is_gp:
            return super()._predicted(points, with_std)
        moments, changes, variance_change = [], [], self._variance_change
        for number, table in enumerate(self._tables(points)):
            mean, *variance = self._moments_on(table, with_std)
            moments.append(self._shaped(mean, variance[0] if variance else None))
            changes.append(self._changes @ table.T)
            if with_std and not number:
                variance_change = self._next.variance_change(table)
        means, stds = zip(*moments, strict=True)
        error = self._errors(np.hstack(changes), variance_change)
        return np.concatenate(means), np.concatenate(stds) if with_std else None, error

    def _error_at(self, points: np.ndarray, *moments: Any) -> dict[str, float]:
        return self.info["error"] if self._is_gp else self._predicted(points, True)[2]

    def _errors(self, changes: np.ndarray, variance_change: np.ndarray) -> dict[str, float]:
        mean, loop, tadpole, last = changes
        prior = self._model.at(0 * self._saddle_T).gradient
        signal = abs(self._saddle_T @ (self._saddle_slope - prior))
        return estimate(
            correction=ratio(loop, mean),
            tadpole=ratio(tadpole, mean),
            signal=signal / (abs(self._next.fitted) or 1),
            sources=ratio(self._next.u, self._u),
            variance=np.sqrt(np.mean(variance_change**2, axis=1)),
            last=(ratio(last, mean), self.info["last_term"] if last.any() else 0),
            one_loop=self.info["one_loop"],
        )


def on_model(
    task: Task,
    solve: Callable[[Task, Model, np.ndarray], Saddle],
    nodes: int | None,
    max_work: float,
) -> Posterior:
    """Build the network's generating function, and ``solve`` on its table of features."""

    def fit(model: Model) -> Saddle:
        table = model.table(task.points)
        post = solve(task, model, table)
        terms = model.term_gradients(post._saddle_T)
        _report_truncation(post.info, {r: table @ slope for r, slope in terms.items()})
        return post

    if task.net.layers.degree == math.inf:
        post = refine(
            fit(activation.activation_model(task.net, task.order, task.points)), fit, nodes
        )
    elif nodes is None:
        post = fit(polynomial_model(task.net, task.order, float(positive("max_work", max_work))))
    else:
        raise ValueError("nodes is for activations that are not polynomial; leave it out.")
    post._judge()
    return post


def _report_truncation(info: dict[str, Any], terms: dict[int, np.ndarray]) -> None:
    """Record each order's part of the training mean, relative to the kernel's part."""
    if 2 not in terms:
        return
    sizes = info["terms"] = {order: ratio(term, terms[2]) for order, term in terms.items()}
    last = max(sizes)
    info["last_term"] = sizes[last]
    before = max(sizes.get(last - 1, 0), sizes.get(last - 2, 0))
    tail = sizes[last] ** 2 / (before - sizes[last]) if before > sizes[last] else math.inf
    if last > 2 and sizes[last] > _SHRINKING * before and tail > _NEGLIGIBLE_TAIL:
        info["warnings"].append(
            f"{_GROWING}: its term of order {last} is {sizes[last]:.2g} times the "
            f"kernel's, and the one before {before:.2g} times. Widen the network or use fc.sample."
        )
