"""The saddle point with its first correction (Naveh & Ringel, A.34)."""

import warnings
from typing import Any

import numpy as np

from ..._base.errors import ApproximationWarning
from ..._posterior.posterior import ratio
from .result import Regression

# Against sampling of linear CNNs, the one-loop test mean is off by under 5% (in norm) below this
# strain, and by over 3% above it.
_MAX_STRAIN = 0.4
# A first correction of over half of what it corrects leaves the next one too large to ignore.
_MAX_CORRECTION = 0.5


class OneLoopPosterior(Regression):
    """A posterior whose means carry the correction of A.34."""

    _name, _method = "OneLoopPosterior", "one-loop"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        loop = self._fluctuations.one_loop
        self._T, self._slope = self._T + loop.T, self._slope + loop.slope
        self.discrepancy = self.discrepancy + self.noise * loop.u.reshape(self.discrepancy.shape)

        # Off the training points, the correction is the difference of two terms of the tadpole's
        # size. The next order changes each by about the relative size of the correction itself.
        scales = np.linalg.norm(self._design.table, axis=0)
        mean = scales * (self._saddle_slope - self._model.at(np.zeros_like(self._T)).gradient)
        strain = ratio(scales * loop.slope, mean) * ratio(scales * loop.tadpole, mean)
        self.info["strain"] = strain
        if (change := self.validity().correction_to_discrepancy) > _MAX_CORRECTION:
            doubt = (
                f"One loop breaks down: it changes the discrepancy by {change:.2g} times its size "
                f"(limit {_MAX_CORRECTION})."
            )
        elif strain > _MAX_STRAIN:
            doubt = (
                f"One loop breaks down away from the training points (strain {strain:.2g}, limit "
                f"{_MAX_STRAIN}): trust the discrepancy, but not predict or weight_covariance."
            )
        else:
            return
        self.info["test_mean_warning"] = f"{doubt} Widen the network, or use method='auto'."

    def _doubt(self, error: dict[str, float], where: str = "") -> str | None:
        fine = self._harmless and self.validity().correction_to_discrepancy <= _MAX_CORRECTION
        own = None if fine else self.info.get("test_mean_warning")
        doubts = [own, super()._doubt(error, where)]
        return " ".join(filter(None, doubts)) or None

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
        if doubt := self.info.get("test_mean_warning"):
            warnings.warn(doubt, ApproximationWarning, stacklevel=4)
        elif change > _MAX_CORRECTION:
            warnings.warn(
                f"One loop changes a variance of the weights by {change:.0%}, so the next order "
                "matters too; widen the network, or use fc.sample.",
                ApproximationWarning,
                stacklevel=4,
            )
        return covariance
