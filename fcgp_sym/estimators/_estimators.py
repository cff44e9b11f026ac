"""The regressor and the classifier."""

# ruff: noqa: E402
import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import sympy as sp

from .._base.extras import require

require("sklearn", "estimators")

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base.checks import choice, exact, positive
from .._fitting.solve import solve
from .._fitting.table import METHODS
from .._networks.deep import MLP
from .._networks.network import Network, require_network
from .._posterior.task import CROSS_ENTROPY, MSE, Task
from ._noise import best_noise

_WIDTH = 10**6


@lru_cache(maxsize=32)
def _default_net(d: int, outputs: int | None, var_a: int) -> Network:
    return MLP(d, (_WIDTH,), activation="erf", var_a=var_a, var_b=1, outputs=outputs)


def _cooled(net: Network, noise: float) -> Network:
    """The network with its outputs divided by the square root of the noise."""
    formula = net.formula * exact("noise", noise**-0.5)
    return Network(
        sp.expand_mul(formula, deep=False), output=net.output, hidden=net.hidden, where=net.where
    )


class _NetworkEstimator(BaseEstimator):
    def __init__(
        self,
        net: Network | None = None,
        noise: float | str = 1.0,
        method: str = "auto",
        *,
        order: int | None = None,
        seed: int = 0,
    ) -> None:
        self.net, self.noise, self.method, self.order, self.seed = net, noise, method, order, seed

    def _prepare(self, X: np.ndarray, outputs: int | None, var_a: int) -> tuple[np.ndarray, str]:
        """Set ``net_`` and ``scaler_``. Returns the network's inputs, and the method."""
        method = choice("method", self.method, (*METHODS, "auto"))
        if self.net is not None:
            self.net_, self.scaler_ = require_network(self.net), None
            return X, method
        self.net_, self.scaler_ = _default_net(X.shape[1], outputs, var_a), StandardScaler()
        self.scaler_.set_output(transform="default")
        return self.scaler_.fit_transform(X), "gp" if method == "auto" else method

    def _chooses_noise(self) -> bool:
        return isinstance(self.noise, str) and bool(choice("noise", self.noise, ["evidence"]))

    def _task(self, X: np.ndarray, y: np.ndarray, loss: str) -> Task:
        return Task.checked(self.net_, X, y, noise=1, loss=loss, order=self.order, seed=self.seed)

    def _solve(self, X: np.ndarray, y: np.ndarray, **settings: Any) -> None:
        self.posterior_: Any = solve(self.net_, X, y, order=self.order, seed=self.seed, **settings)

    def _checked(self, X: Any, *y: Any, **settings: Any) -> Any:
        return validate_data(self, X, *y, dtype=float, allow_nd=self.net is not None, **settings)

    def _inputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "posterior_")
        X = self._checked(X, reset=False)
        return X if self.scaler_ is None else self.scaler_.transform(X)


class NetworkRegressor(MultiOutputMixin, RegressorMixin, _NetworkEstimator):
    """The posterior of a network under squared loss, by ``fc.solve``.

    - ``net``: None standardises X and y, and takes a wide erf network; for that, "auto" is "gp".
    - ``noise``: the variance of the noise, in the units of y; or "evidence", to maximise that.
    - ``method``, ``order``, ``seed``: as in ``fc.solve``.

    After ``fit`` it has ``net_``, ``noise_``, ``log_evidence_`` and ``posterior_``. The last is
    what ``fc.solve`` returned, for the data as the network sees them.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Solve on the points X and the targets y, which have one column for each output."""
        X, y = self._checked(X, y, multi_output=True, y_numeric=True)
        y = np.asarray(y, dtype=float)
        X, method = self._prepare(X, y.shape[1] if y.ndim > 1 else None, var_a=2)
        self._shape, self._centre, self._unit = y.shape[1:], 0.0, 1.0
        if self.net is None:
            self._centre = y.mean(axis=0)
            self._unit = float(np.sqrt(np.mean(y.var(axis=0)))) if np.ptp(y, axis=0).any() else 1.0
        y = (y - self._centre) / self._unit
        if self._chooses_noise():
            task, tried = self._task(X, y, MSE), (np.mean(y**2) or 1) * 10.0 ** np.arange(-8, 2)
            noise = best_noise(lambda noise: replace(task, noise=noise), method, tried)
        else:
            noise = float(positive("noise", self.noise, or_zero=True)) / self._unit**2
        self._solve(X, y, noise=noise, method=method)
        self.noise_ = noise * self._unit**2
        return self

    @property
    def log_evidence_(self) -> float:
        """The log of the density of the training targets, in their own units."""
        check_is_fitted(self, "posterior_")
        volume = self.posterior_.discrepancy.size * math.log(self._unit)
        return self.posterior_.log_evidence - volume

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """The mean, and on request the standard deviation or covariance of f, without the noise."""
        X = self._inputs(X)
        found = self.posterior_.predict(X, return_std=return_std, return_cov=return_cov)
        mean, spread = found if return_std or return_cov else (found, None)
        mean = self._centre + self._unit * mean.reshape(len(X), *self._shape)
        if spread is None:
            return mean
        return mean, self._unit**2 * spread if return_cov else self._unit * spread.reshape(
            mean.shape
        )


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """The posterior of a network under cross-entropy, by ``fc.solve``.

    - ``net``: has an output for each class, or one output for two. None standardises X, and takes
      a wide erf network; for that, "auto" is "gp".
    - ``noise``: divides the loss. "evidence" instead divides the outputs by ``sqrt(noise_)``, which
      keeps the likelihood normalised, and maximises the evidence of that.
    - ``method``, ``order``, ``seed``: as in ``fc.solve``.

    After ``fit`` it has ``classes_``, ``net_``, ``noise_``, ``log_evidence_`` and ``posterior_``.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Solve on the points X and the class labels y."""
        X, y = self._checked(X, y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError("y holds only one class; pass points of at least two.")
        X, method = self._prepare(X, count if count > 2 else None, var_a=16)
        if (outputs := math.prod(self.net_.output_shape)) not in (count, count == 2):
            raise ValueError(
                f"y has {count} classes but net has {outputs} output(s); build it with "
                f"outputs={count}."
            )
        if self._chooses_noise():
            task, tried = self._task(X, numbers, CROSS_ENTROPY), 10.0 ** np.arange(-4, 4)
            self.noise_ = best_noise(
                lambda v: replace(task, net=_cooled(task.net, v)), method, tried
            )
            self.net_, noise = _cooled(task.net, self.noise_), 1.0
        else:
            self.noise_ = noise = float(positive("noise", self.noise))
        self._solve(X, numbers, noise=noise, method=method, loss=CROSS_ENTROPY)
        return self

    @property
    def log_evidence_(self) -> float:
        """The log of the prior's mean of the training labels' likelihood."""
        check_is_fitted(self, "posterior_")
        return self.posterior_.log_evidence

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``, averaged over the posterior."""
        X = self._inputs(X)
        settings = {"averaged": True} if self.posterior_.info["method"] == "saddle" else {}
        return self.posterior_.predict_proba(X, **settings)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each point."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: Any, return_std: bool = False) -> Any:
        """The log of ``predict_proba``, or for two classes the log odds of the second.

        ``return_std`` adds the standard deviation of the network's outputs, or for two classes that
        of their difference.
        """
        scores = np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))
        scores = scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores
        if not return_std:
            return scores
        X, latent = self._inputs(X), self.posterior_.decision_function
        if scores.ndim == 2 or self.net_.output_shape != (2,):
            return scores, latent(X, return_std=True)[1].reshape(scores.shape)
        parts = (latent(part, return_cov=True)[1] for part in np.array_split(X, 1 + len(X) // 256))
        blocks = np.vstack([np.einsum("papb->pab", c.reshape(2 * (len(c) // 2, 2))) for c in parts])
        return scores, np.sqrt(np.maximum(blocks @ [-1, 1] @ [-1, 1], 0))
