"""The saddle point of the squared loss: its evidence, and its error."""

import math
from functools import cached_property

import numpy as np

from ..._posterior.posterior import Validity, ratio
from ..._posterior.task import Task
from . import mse
from .model import Model
from .next_order import NextOrder, estimate
from .result import PATH, SHRINKING, WEAK, Saddle, whitened_noise


class Regression(Saddle):
    """The saddle point of the squared loss, with its evidence and its error."""

    _advice = "Use method='auto', or a wider network."

    def __init__(self, task: Task, model: Model, table: np.ndarray) -> None:
        table, targets = task.whitened(table), task.whitened(task.targets.ravel())
        noise = whitened_noise(task)
        design, solution = mse.saddle(model, table, targets, noise, task.relative is not None)
        self._u = design.up(solution.z)
        if design.basis is not None and len(design.table) < len(table):
            unfitted = targets - table @ solution.slope
            self._u = self._u + (unfitted - design.up(design.down(unfitted))) / task.noise
        super().__init__(task, model, design, solution, task.whitened(noise * self._u, power=-1))

    def _discrepancy_of(self, u: np.ndarray) -> np.ndarray:
        return self._task.whitened(whitened_noise(self._task) * u, power=-1)

    @property
    def _broken(self) -> bool:
        """Whether the expansion fails outright, and is not merely inexact."""
        inexact = self._doubt(self.info["error"])
        return bool(set(self.info["warnings"]) - {inexact})

    def _validity(self) -> Validity:
        change, fitted = self._fluctuations.one_loop.u, self._task.targets
        u = self._task.whitened(self._u)
        return Validity(
            ratio(self._discrepancy_of(change), fitted), ratio(change, self._u), float(u @ u)
        )

    def _log_evidence(self) -> float:
        """``min Phi - log det(2 pi H) / 2``, the Gaussian integral about the saddle point."""
        T, rows = self._saddle_T, len(self._u)
        origin, point = self._model.at(np.zeros_like(T)), self._fluctuations.point
        linear, value = origin.hessian(T[None])[0], point.value
        if ratio(point.gradient - origin.gradient - linear, linear) < WEAK:
            value = sum(p * T @ self._model.at(s * T).gradient for s, p in PATH)
        task = self._task
        misfit = whitened_noise(task) * self._u / 2 - task.whitened(task.targets.ravel())
        minimum = value - self._surplus + self._u @ misfit + task.log_jacobian
        return minimum - (self._fluctuations.log_det(rows) + rows * math.log(2 * math.pi)) / 2

    @cached_property
    def _next(self) -> NextOrder:
        coarse = None if self.info["one_loop"] else self._design.coarse
        noise, table = whitened_noise(self._task), self._design.table
        return NextOrder(self._model, self._saddle_T, table, noise, coarse or self._fluctuations)

    @cached_property
    def _slopes(self) -> np.ndarray:
        """Those of the mean, and of the terms that follow it."""
        return np.vstack([self._saddle_slope, self._next.slopes()])

    def _judge(self) -> None:
        if self._is_gp:
            return
        table = self._stand_ins()
        self._variance_change = self._next.variance_change(table)
        self.info["error"] = self._errors(self._slopes @ table.T, self._variance_change)
        # What is left out of the discrepancy then passes what is kept: all of it, or its one loop.
        change = ratio(self._next.loop.u, self._u)
        if change > (SHRINKING if self.info["one_loop"] else 1):
            self.info["warnings"].append(
                f"The expansion breaks down: one loop changes the discrepancy by {change:.2g} "
                f"times its size. {self._advice}"
            )

    def _predicted(
        self, points: np.ndarray, with_std: bool
    ) -> tuple[np.ndarray, np.ndarray | None, dict[str, float]]:
        if self._is_gp:
            return super()._predicted(points, with_std)
        moments, changes, variance_change = [], [], self._variance_change
        for number, table in enumerate(self._tables(points)):
            mean, *variance = self._moments_on(table, with_std)
            moments.append(self._shaped(mean, variance[0] if variance else None))
            changes.append(self._slopes @ table.T)
            if with_std and not number:
                variance_change = self._next.variance_change(table)
        means, stds = zip(*moments, strict=True)
        error = self._errors(np.hstack(changes), variance_change)
        return np.concatenate(means), np.concatenate(stds) if with_std else None, error

    def _error_at(self, points: np.ndarray, *moments: np.ndarray | None) -> dict[str, float]:
        return self.info["error"] if self._is_gp else self._predicted(points, True)[2]

    def _errors(self, means: np.ndarray, variance_change: np.ndarray) -> dict[str, float]:
        return estimate(means[0], means[1:], variance_change, self._decay, self.info)
