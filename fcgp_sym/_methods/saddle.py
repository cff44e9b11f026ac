"""The saddle point of the target shift (Naveh & Ringel, Eqs. 5, 7, 8, 10 and 11)."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._algebra.wick.monomials import NotPolynomialError
from .._networks.network import Network
from . import cross_entropy, mse
from .activation import activation_model
from .activation_refine import refine
from .classifier import Classifier
from .fluctuations import Fluctuations
from .method import CROSS_ENTROPY, MSE, Method, Task
from .model import Model, polynomial_model
from .mse import Design
from .newton import Solution
from .posterior import Posterior, Validity, ratio

_BLOCK_ENTRIES = 2**24
# Past this ratio, the tail of a geometric series is larger than the last term kept.
_SHRINKING = 0.5
_NEGLIGIBLE_TAIL = 1e-3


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

    @property
    def _saddle(self) -> Solution:
        return Solution(self._T[:0], self._saddle_T, self._saddle_slope, 0, 0)

    def _on_training_points(self, slope: np.ndarray) -> np.ndarray:
        return self._design.up(self._design.table @ slope).reshape(self.discrepancy.shape)

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        means, variances = [], []
        block = max(1, _BLOCK_ENTRIES // (len(self._slope) * self.discrepancy[0].size))
        for start in range(0, len(points), block):
            table = self._model.table(points[start : start + block], "X_test")
            with np.errstate(over="ignore", invalid="ignore"):
                means.append(table @ self._slope)
                if with_variance:
                    variances.append(self._fluctuations.variance(table))
        return np.concatenate(means), np.concatenate(variances) if with_variance else None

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
        linear = self._model.at(np.zeros_like(self._T)).hessian(self._T[None])[0]
        return self._on_training_points(self._slope - linear)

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

    def _validity(self) -> Validity:
        change, discrepancy = self.noise * self._fluctuations.one_loop.u, self._saddle_discrepancy
        targets = discrepancy + self._on_training_points(self._saddle_slope).ravel()
        collectivity = float(np.sum((discrepancy / self.noise) ** 2))
        return Validity(ratio(change, targets), ratio(change, discrepancy), collectivity)


class SaddleClassifier(Classifier, Saddle):
    _name = "Classifier"

    @cached_property
    def _fluctuations(self) -> Fluctuations:
        raise ValueError("Fluctuations are derived for loss='mse' only; use predict_proba.")


def _classify(task: Task, model: Model, table: np.ndarray) -> Saddle:
    discrepancy, solution = cross_entropy.saddle(model, table, task.targets, task.noise)
    post = SaddleClassifier(task, model, Design(table), solution, discrepancy)
    assert task.classes is not None
    post.classes = task.classes
    return post


def regress(task: Task, model: Model, table: np.ndarray, kind: type[Saddle] = Saddle) -> Saddle:
    targets = task.targets.ravel()
    design, solution = mse.saddle(model, table, targets, task.noise)
    discrepancy = task.noise * design.up(solution.z)
    if design.basis is not None and len(design.table) < len(table):
        unfitted = targets - table @ solution.slope
        discrepancy += unfitted - design.up(design.down(unfitted))
    return kind(task, model, design, solution, discrepancy)


def on_model(
    task: Task, solve: Callable[[Task, Model, np.ndarray], Saddle], nodes: int | None
) -> Posterior:
    """Build the network's generating function, and ``solve`` on its table of features."""

    def fit(model: Model) -> Saddle:
        table = model.table(task.points)
        post = solve(task, model, table)
        terms = model.term_gradients(post._saddle_T)
        _report_truncation(post.info, {r: table @ slope for r, slope in terms.items()})
        return post

    try:
        model = polynomial_model(task.net, task.order)
    except NotPolynomialError:
        model = None
    if model is None:
        return refine(fit(activation_model(task.net, task.order, task.points)), fit, nodes)
    if nodes is not None:
        raise ValueError("nodes is for activations that are not polynomial; leave it out.")
    return fit(model)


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
            f"The series is not shrinking: its term of order {last} is {sizes[last]:.2g} times the "
            f"kernel's, and the one before {before:.2g} times. Widen the network or use fc.sample."
        )


def why_not(net: Network, order: int | None) -> str | None:
    return None


def seconds(task: Task) -> float:
    return 0.01 + 1e-9 * task.rows**3


def fit(task: Task, *, nodes: int | None = None) -> Posterior:
    return on_model(task, regress if task.loss == MSE else _classify, nodes)


METHOD = Method(
    "saddle",
    why_not,
    seconds,
    fit,
    serves="degree two in the weights; with `order`, polynomial and two-layer networks",
    cost="a few GP fits",
    error="of order 1/width",
    options=("nodes",),
    losses=(MSE, CROSS_ENTROPY),
)
