"""The solved theory on one data set."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from .._base.errors import ApproximationWarning
from .._networks.network import Network
from .cross_entropy import logits
from .fluctuations import Fluctuations
from .model import Model
from .mse import Design
from .newton import Solution

_BLOCK_ENTRIES = 2**24
# Against sampling of linear CNNs, the one-loop test mean is off by under 5% (in norm) below this
# strain, and by over 3% above it.
_MAX_STRAIN = 0.4
# A first correction of over half of what it corrects leaves the next one too large to ignore.
_MAX_CORRECTION = 0.5


@dataclass(frozen=True)
class Validity:
    """The criteria for the saddle point (Naveh & Ringel, App. A.4).

    ``correction`` is A.30: the one-loop change of the training mean, relative to the targets. It
    should be far below 1. ``correction_to_discrepancy`` is the same change relative to the
    discrepancy, which is the relative error to expect in that. ``collectivity`` is A.31,
    ``n mean(u^2)``, a heuristic that should be far above 1 for targets of order 1.
    """

    correction: float
    correction_to_discrepancy: float
    collectivity: float


def ratio(top: np.ndarray, bottom: np.ndarray) -> float:
    """The ratio of two norms; zero if the first is zero."""
    above, below = scipy.linalg.norm(top.ravel()), scipy.linalg.norm(bottom.ravel())
    return float(above / below) if below else (np.inf if above else 0.0)


class Posterior:
    """What ``fc.solve`` returns.

    ``discrepancy`` is the targets less the mean output on the training points. ``info`` says how
    the solution was reached.
    """

    def __init__(
        self,
        net: Network,
        model: Model,
        design: Design,
        solution: Solution,
        discrepancy: np.ndarray,
        noise: float,
    ) -> None:
        self.net, self.noise = net, noise
        self.discrepancy = discrepancy.reshape(-1, *net.output_shape)
        self.info: dict[str, Any] = {
            "converged": True,
            "residual": solution.residual,
            "steps": solution.steps,
            "warnings": [],
        }
        self._model, self._design = model, design
        self._saddle, self._saddle_discrepancy = solution, discrepancy
        self._T, self._slope = solution.T, solution.slope

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fluctuations"}

    def __repr__(self) -> str:
        details = ", ".join(f"{key}={self.info[key]!r}" for key in ("loss", "order", "one_loop"))
        return f"{type(self).__name__}(n={len(self.discrepancy)}, noise={self.noise:g}, {details})"

    @cached_property
    def _fluctuations(self) -> Fluctuations:
        return Fluctuations(self._design, self._model.at(self._saddle.T), self.noise)

    def _on_training_points(self, slope: np.ndarray) -> np.ndarray:
        return self._design.up(self._design.table @ slope).reshape(self.discrepancy.shape)

    def _evaluate(self, X: Any, with_std: bool) -> np.ndarray:
        """The mean, and the standard deviation if wanted, a block of points at a time."""
        points, rows = self.net.points(X, "X_test"), []
        block = max(1, _BLOCK_ENTRIES // (len(self._slope) * self.discrepancy[0].size))
        for start in range(0, len(points), block):
            table = self._model.table(points[start : start + block], "X_test")
            with np.errstate(over="ignore", invalid="ignore"):
                results = [table @ self._slope]
                if with_std:
                    results.append(np.sqrt(self._fluctuations.variance(table)))
            rows.append(results)
        values = np.hstack(rows)
        if not np.isfinite(values).all():
            raise ValueError("The prediction overflows on X_test; rescale it.")
        return values.reshape(len(values), len(points), *self.net.output_shape)

    def _warn_off_training_points(self) -> None:
        if doubt := self.info.get("test_mean_warning"):
            warnings.warn(doubt, ApproximationWarning, stacklevel=3)

    def predict(self, X_test: Any, *, return_std: bool = False) -> Any:
        """The posterior mean of f (Eq. 8), and on request its standard deviation (Eq. 11).

        The variance keeps every term of Eq. 11, with the shift linearised about the saddle point.
        It is that of f, without the noise, and has no one-loop correction.
        """
        values = self._evaluate(X_test, return_std)
        self._warn_off_training_points()
        return tuple(values) if return_std else values[0]

    @cached_property
    def shift(self) -> np.ndarray:
        """``Delta g = f - K u`` on the training points (Eq. 7); it includes any prior mean."""
        linear = self._model.at(np.zeros_like(self._T)).hessian(self._T[None])[0]
        return self._on_training_points(self._slope - linear)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of f on the training points (Eq. 10); outputs vary fastest."""
        return self._fluctuations.covariance()

    @cached_property
    def weight_covariance(self) -> np.ndarray:
        """The mean of ``Sigma_W = (S/C) W W'`` for the hidden layer, which has fan-in S."""
        return self._weight_covariance(self._T[None], self._slope[None])

    def _weight_covariance(self, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        covariance = self._model.weight_covariance(T, slopes)
        values = np.linalg.eigvalsh(covariance)
        if values[0] < -1e-9 * values[-1]:
            raise ValueError(
                "At this order the weight covariance has a negative variance, so the expansion in "
                "1/width is outside its range; drop one_loop or order, or use fc.sample."
            )
        return covariance

    def validity(self) -> Validity:
        """Evaluate the criteria A.30 and A.31 at the saddle point."""
        change, discrepancy = self.noise * self._fluctuations.one_loop.u, self._saddle_discrepancy
        targets = discrepancy + self._on_training_points(self._saddle.slope).ravel()
        collectivity = float(np.sum((discrepancy / self.noise) ** 2))
        return Validity(ratio(change, targets), ratio(change, discrepancy), collectivity)


class OneLoopPosterior(Posterior):
    """A posterior whose means carry the correction of A.34."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        loop = self._fluctuations.one_loop
        self._T, self._slope = self._T + loop.T, self._slope + loop.slope
        self.discrepancy = self.discrepancy + self.noise * loop.u.reshape(self.discrepancy.shape)

        # Off the training points, the correction is the difference of two terms of the tadpole's
        # size. The next order changes each by about the relative size of the correction itself.
        scales = np.linalg.norm(self._design.table, axis=0)
        mean = scales * (self._saddle.slope - self._model.at(np.zeros_like(self._T)).gradient)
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
        doubt += " Widen the network, or use fc.self_consistent or fc.sample."
        self.info["test_mean_warning"] = doubt
        self.info["warnings"].append(doubt)

    @cached_property
    def weight_covariance(self) -> np.ndarray:
        """The saddle point's, moved by the correction to T and by T's fluctuations."""
        saddle, modes = self._saddle, self._fluctuations.modes
        T = np.vstack([saddle.T, self._T - saddle.T, modes])
        slopes = np.vstack([self._slope, saddle.slope, -self._model.at(saddle.T).hessian(modes)])
        covariance = self._weight_covariance(T, slopes)
        before = self._model.weight_covariance(saddle.T[None], saddle.slope[None])
        self._warn_off_training_points()
        change = np.abs(np.linalg.eigvals(np.linalg.lstsq(before, covariance - before)[0])).max()
        if change > _MAX_CORRECTION and not self.info.get("test_mean_warning"):
            warnings.warn(
                f"One loop changes a variance of the weights by {change:.0%}, so the next order "
                "matters too; widen the network, or use fc.sample.",
                ApproximationWarning,
                stacklevel=3,
            )
        return covariance


class Classifier(Posterior):
    """What ``fc.solve`` returns for cross-entropy. ``discrepancy`` is ``onehot - softmax(f)``."""

    classes: np.ndarray

    @cached_property
    def _fluctuations(self) -> Fluctuations:
        raise ValueError("Fluctuations are derived for loss='mse' only; use predict_proba.")

    def decision_function(self, X_test: Any) -> np.ndarray:
        """The posterior mean of the network's outputs."""
        return self._evaluate(X_test, False)[0]

    def predict_proba(self, X_test: Any) -> np.ndarray:
        """The softmax of the mean outputs, one column for each of ``classes``."""
        return scipy.special.softmax(logits(self.decision_function(X_test)), axis=1)

    def predict(self, X_test: Any, *, return_std: bool = False) -> Any:
        """The most probable class of each point."""
        return self.classes[logits(self._evaluate(X_test, return_std)[0]).argmax(axis=1)]
