"""The saddle point with its first correction (Naveh & Ringel, A.34).

On new points the correction is the difference of two larger terms, so it fails there first.
``info["strain"]`` is the size of the correction times the size of those terms, both relative to the
mean.
"""

import warnings

import numpy as np

from ..._base.errors import ApproximationWarning
from ..._posterior.posterior import LIMIT, ratio
from ..._posterior.task import Task
from .evidence import next_term
from .model import Model
from .regression import Regression
from .result import SHRINKING


class OneLoopPosterior(Regression):
    """A posterior whose means carry the correction of A.34, and whose evidence its next term."""

    _name, _method = "OneLoopPosterior", "one-loop"

    def __init__(self, task: Task, model: Model, table: np.ndarray) -> None:
        super().__init__(task, model, table)
        loop = self._fluctuations.one_loop
        self._T, self._slope = self._T + loop.T, self._slope + loop.slope
        change = self._discrepancy_of(loop.u).reshape(self.discrepancy.shape)
        self.discrepancy = self.discrepancy + change

        scales = np.linalg.norm(self._design.table, axis=0)
        mean = scales * (self._saddle_slope - self._model.at(np.zeros_like(self._T)).gradient)
        self.info["strain"] = ratio(scales * loop.slope, mean) * ratio(scales * loop.tadpole, mean)

    @property
    def _broken(self) -> bool:
        return super()._broken or self.info["error"]["mean"] > LIMIT

    def _log_evidence(self) -> float:
        term = next_term(self._model, self._saddle_T, self._fluctuations.modes)
        return super()._log_evidence() + term

    def _shift(self) -> np.ndarray:
        loop, origin = self._fluctuations.one_loop, self._model.at(np.zeros_like(self._T))
        change = loop.slope - origin.hessian(loop.T[None])[0]
        return super()._shift() + self._on_training_points(change)

    def _weight_covariance(self) -> np.ndarray:
        """The saddle point's, moved by the correction to T and by T's fluctuations."""
        modes = self._fluctuations.modes
        T = np.vstack([self._saddle_T, self._T - self._saddle_T, modes])
        slopes = np.vstack(
            [self._slope, self._saddle_slope, -self._model.at(self._saddle_T).hessian(modes)]
        )
        covariance = self._checked_weight_covariance(T, slopes)
        before = self._model.weight_covariance(self._saddle_T[None], self._saddle_slope[None])
        change = np.abs(np.linalg.eigvals(np.linalg.lstsq(before, covariance - before)[0])).max()
        if change > SHRINKING:
            warnings.warn(
                f"One loop changes a variance of the weights by {change:.0%}, so the next order "
                "matters too; widen the network, or use fc.sample.",
                ApproximationWarning,
                stacklevel=4,
            )
        return covariance
