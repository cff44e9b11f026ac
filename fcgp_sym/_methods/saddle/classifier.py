"""The saddle point of cross-entropy, and the fluctuations around it."""

from functools import cached_property

import numpy as np

from ..._base.errors import ConvergenceError
from ..._posterior.laplace import Laplace, errors
from ..._posterior.posterior import Posterior, ratio
from ..._posterior.softmax import Softmax
from ..._posterior.task import Task
from ..width_error import on_stand_ins, width_error
from . import cross_entropy
from .fluctuations import Fluctuations
from .model import Model
from .mse import Design
from .next_order import NextOrder, estimate
from .result import Saddle


class SaddleClassifier(Laplace, Saddle):
    """About the saddle point the loss is quadratic, as if ``L f`` were observed with unit noise."""

    _name = "Classifier"
    _training_covariance = Posterior._training_covariance

    def __init__(self, task: Task, model: Model, table: np.ndarray) -> None:
        discrepancy, solution = cross_entropy.saddle(model, table, task.targets, task.noise)
        super().__init__(task, model, Design(table), solution, discrepancy)
        assert task.classes is not None
        self.classes, self._outputs = task.classes, len(table) // len(task.points)

    @cached_property
    def _softmax(self) -> Softmax:
        f = self._design.table @ self._slope
        return Softmax(f.reshape(-1, self._outputs), self._task.targets)

    @cached_property
    def _fluctuations(self) -> Fluctuations:
        table, root = self._design.table, self._softmax.root / self.noise**0.5
        seen = (root @ table.reshape(*root.shape[:2], -1)).reshape(table.shape)
        if len(seen) > seen.shape[1]:
            seen = np.asarray(np.linalg.qr(seen, mode="r"))
        return Fluctuations(Design(seen), self._model.at(self._saddle_T), 1.0)

    @cached_property
    def _explained(self) -> np.ndarray:
        return self._fluctuations.point.hessian(self._fluctuations.modes)

    def _response(self, table: np.ndarray) -> np.ndarray:
        """The covariance of the slope with f on each row."""
        return self._fluctuations.point.hessian(table) - table @ self._explained.T @ self._explained

    def _blocks_of(self, table: np.ndarray) -> np.ndarray:
        shape = (-1, self._outputs, table.shape[1])
        return self._response(table).reshape(shape) @ table.reshape(shape).mT

    def _at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [(t @ self._slope, self._blocks_of(t)) for t in self._tables(points)]
        means, blocks = map(np.concatenate, zip(*parts, strict=True))
        return means.reshape(len(points), -1), blocks

    def _log_evidence(self) -> float:
        """Laplace's estimate of the prior's mean of ``exp(-loss / noise)``."""
        fluctuations = self._fluctuations
        prior = self._saddle_T @ self._slope - fluctuations.point.value
        log_det = fluctuations.log_det(len(fluctuations.table))
        return -prior - self._softmax.loss / self.noise - log_det / 2

    def _judge(self) -> None:
        """Estimate the error from the first corrections, on stand-ins for new points."""
        table_of, known = getattr(self._model, "rough_table", self._model.table), self._design.table
        table = on_stand_ins(self._task, table_of)[1]
        try:
            force = self._softmax.skew(self._blocks_of(known)).ravel() / self.noise
            fluctuations = self._fluctuations
            loop = NextOrder(self._model, self._saddle_T, fluctuations.table, 1.0, fluctuations)
            variance = np.sqrt(np.mean(loop.variance_change(table) ** 2, axis=1))
        except ConvergenceError:  # the fluctuations of a truncated series can be unstable
            self.info["error"] = {"mean": 1.0, "std": 1.0}
            return
        mean, skew = table @ self._slope, table @ self._response((force @ known)[None])[0]
        load = abs(self._saddle_T @ (self._slope - self._model.at(0 * self._saddle_T).gradient))
        if self.info["order"] == 2:
            width = width_error(self.net, load, loop.fitted)
        else:
            terms = self._model.term_gradients(self._saddle_T)
            last = loop.response(terms[max(terms)]) if len(terms) > 1 else 0 * self._slope
            width = estimate(
                correction=ratio(table @ loop.slope, mean),
                tadpole=ratio(table @ loop.tadpole, mean),
                signal=load / (abs(loop.fitted) or 1),
                sources=0,  # the skew stands for their change
                variance=variance,
                last=(ratio(table @ last, mean), self.info["last_term"] if last.any() else 0),
                one_loop=False,
            )
        self.info["error"] = errors(mean, skew, width)
