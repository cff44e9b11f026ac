"""The saddle point of cross-entropy, and the fluctuations around it."""

from functools import cached_property

import numpy as np

from ..._base.errors import ConvergenceError
from ..._posterior.laplace import Laplace
from ..._posterior.posterior import Posterior
from ..._posterior.softmax import Softmax
from ..._posterior.task import Task
from .cross_entropy import CrossEntropy
from .fluctuations import Fluctuations
from .model import Model
from .mse import Design
from .next_order import NextOrder, estimate, mixtures
from .result import Saddle

_TRIALS = 32
_STEP = 1e-3  # of a finite difference, in the logits


class SaddleClassifier(Laplace, Saddle):
    """About the saddle point the loss is quadratic, as if ``L f`` were observed with unit noise."""

    _name = "Classifier"
    _training_covariance = Posterior._training_covariance

    def __init__(self, task: Task, model: Model, table: np.ndarray) -> None:
        discrepancy, solution = CrossEntropy(task, table).saddle(model)
        super().__init__(task, model, Design(table), solution, discrepancy)
        self._u = discrepancy / task.noise
        f = (table @ solution.slope).reshape(len(task.points), -1)
        self._softmax, self._outputs = Softmax(f, task.targets), f.shape[1]

    @cached_property
    def _fluctuations(self) -> Fluctuations:
        table, root = self._design.table, self._softmax.root / self._task.noise**0.5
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

    def _at_mode(self) -> tuple[float, float]:
        fluctuations = self._fluctuations
        energy = self._saddle_T @ self._slope - fluctuations.point.value + self._surplus
        return energy, fluctuations.log_det(len(fluctuations.table))

    def _judge(self) -> None:
        """The network's terms at one loop, and the loss's, on stand-ins for new points."""
        if self.info["order"] == 2:
            return
        table, known = self._stand_ins(), self._design.table
        try:
            fluctuations, covariances = self._fluctuations, self._blocks_of(known)
        except ConvergenceError:  # about such a point there is no expansion, and no error is small
            self.info["error"] = {"mean": 1.0, "std": 1.0}
            return
        terms = NextOrder(self._model, self._saddle_T, fluctuations.table, 1.0, fluctuations)
        slopes, variance = terms.slopes(), terms.variance_change(table)
        force = self._softmax.skew(covariances).ravel() @ known / self._task.noise
        slopes[0] += self._response(force[None])[0]
        variance[0] += self._loss_variance_change(
            mixtures(len(table)) @ table, covariances, known @ slopes[0]
        )
        self.info["error"] = estimate(
            table @ self._slope, slopes @ table.T, variance, self._decay, self.info
        )

    def _loss_variance_change(
        self, probes: np.ndarray, covariances: np.ndarray, drift: np.ndarray
    ) -> np.ndarray:
        """The relative change of each probe's variance by the loss's higher derivatives.

        A source on a probe moves f, and with it the loss's curvature. This is the second derivative
        of the log determinant along that path. ``drift`` is the one-loop change of f.
        """
        known, root = self._design.table, self._softmax.root
        f, responses = known @ self._slope, self._response(probes)
        spreads = np.sqrt(np.abs(np.vecdot(responses, probes)))
        trials = mixtures(len(known), _TRIALS)  # for the trace of the diagram with two lines

        def covary(rows: np.ndarray) -> np.ndarray:
            return self._response(rows @ known) @ known.T

        def times(blocks: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return (
                (rows.reshape(len(rows), len(root), -1).swapaxes(0, 1) @ blocks)
                .swapaxes(0, 1)
                .reshape(rows.shape)
            )

        def curvature(f: np.ndarray) -> np.ndarray:
            root = Softmax(f.reshape(-1, self._outputs), self._task.targets).root
            return root.mT @ root / self._task.noise

        changes = np.zeros(len(probes))
        for k in np.flatnonzero(spreads):
            path = known @ responses[k] / spreads[k]
            step = _STEP / max(np.abs(path).max(), 1)
            below, here, above = (curvature(f + sign * step * path) for sign in (-1, 0, 1))
            third, fourth = (above - below) / (2 * step), (above + below - 2 * here) / step**2
            bubble = np.vdot(times(third, covary(trials)), covary(times(third, trials)))
            pull = times(third, path[None])[0] @ drift
            changes[k] = (bubble - np.vdot(fourth, covariances)) / 2 - pull
        return changes
