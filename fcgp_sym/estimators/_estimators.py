"""The regressor and the classifier."""

# ruff: noqa: E402
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.extras import require

require("sklearn", "estimators")

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base.blocks import blocks
from .._base.checks import choice, exact, plain, positive
from .._base.frames import columns_of
from .._fitting.copies import wide_limit
from .._fitting.measured import with_error
from .._fitting.real import AIM
from .._fitting.solve import by_name
from .._fitting.table import METHODS
from .._networks.deep import MLP
from .._networks.network import Network, require_network
from .._posterior.labels import checked_labels
from .._posterior.posterior import SECONDS, Posterior
from .._posterior.task import CROSS_ENTROPY, MSE, Task
from .._sampling.enough import Aim
from ._noise import best_noise

_WIDTH = 10**6
_SEARCHING = 0.1  # the share of the time left for each fit, and each annealing, that tries a noise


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
    net: Network | None
    noise: float | str
    method: str
    order: int | None
    seconds: float
    seed: int
    posterior_: Any

    def __getattr__(self, name: str) -> float:
        """``log_evidence_`` may be costly, and ``dir`` and notebooks read every property."""
        if name != "log_evidence_":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        check_is_fitted(self, "posterior_")
        return self._log_evidence()

    def _log_evidence(self) -> float:
        return self.posterior_.log_evidence

    def _prepare(self, X: np.ndarray, outputs: int | None, var_a: int) -> np.ndarray:
        """Start the clock, set ``net_`` and ``scaler_``, and return the network's inputs."""
        choice("method", self.method, (*METHODS, "auto"))
        self._deadline = time.monotonic() + float(positive("seconds", self.seconds))
        if self.net is not None:
            self.net_, self.scaler_ = require_network(self.net), None
            return X
        self.net_, self.scaler_ = _default_net(X.shape[1], outputs, var_a), StandardScaler()
        self.scaler_.set_output(transform="default")
        return self.scaler_.fit_transform(X)

    @property
    def _at_infinite_width(self) -> bool:
        return self.net is None and self.method == "auto"

    def _chooses_noise(self) -> bool:
        return isinstance(self.noise, str) and bool(choice("noise", self.noise, ["evidence"]))

    def _task(self, X: np.ndarray, y: np.ndarray, loss: str) -> Task:
        task = Task.checked(self.net_, X, y, noise=1, loss=loss, order=self.order, seed=self.seed)
        names = getattr(self, "feature_names_in_", None)
        return replace(task, columns=None if names is None else tuple(names))

    def _fitted(self, task: Task, method: str, share: float = 1) -> Posterior:
        """With that share of the time that is left."""
        left = max(self._deadline - time.monotonic(), 1e-3)
        return by_name(method, task, **{"seconds": share * left} if method == "auto" else {})

    def _best_noise(self, task_at: Callable[[float], Task], tried: np.ndarray) -> float:
        method = "gp" if self._at_infinite_width else self.method
        return best_noise(task_at, partial(self._fitted, share=_SEARCHING), method, tried)

    def _solved(self, task: Task) -> Posterior:
        if self._at_infinite_width:
            aim = Aim(probability=AIM.probability)
            post = with_error(wide_limit(replace(task, order=None), aim, self._deadline))
        else:
            post = self._fitted(task, self.method)
        if "seconds" in post._options:  # the evidence has a limit of its own
            post._options["seconds"] = float(self.seconds)
        post._announce(stacklevel=4)
        return post

    def _checked(self, X: ArrayLike, *y: ArrayLike, **settings: bool) -> Any:
        data = map(plain, (X, *y))
        return validate_data(self, *data, dtype=float, allow_nd=self.net is not None, **settings)

    def _inputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "posterior_")
        names = list(getattr(self, "feature_names_in_", ()))
        if names and sorted(columns_of(X) or ()) == sorted(names):
            X = X[names]
        X = self._checked(X, reset=False)
        return X if self.scaler_ is None else self.scaler_.transform(X)


class NetworkRegressor(MultiOutputMixin, RegressorMixin, _NetworkEstimator):
    """A scikit-learn regressor: the posterior of a network under squared loss, by ``fc.solve``.

    - ``net``: a network, which sees the data as they are. None standardises X and each target, and
      takes an erf network with biases, of infinite width.
    - ``noise``: the variance of the noise, in the units of y. "evidence" takes the value with the
      highest evidence, from 1e-8 to 10 times the targets' mean square.
    - ``method``, ``order``, ``seed``: as in ``fc.solve``, whose warnings come through.
    - ``seconds``: the limit on the time of the whole fit, with the search for the noise.

    After ``fit`` it has ``net_``, ``noise_``, ``log_evidence_`` and ``posterior_``. The last is
    what ``fc.solve`` returned, for the data as the network sees them. The evidence is computed when
    it is read, so ``dir`` does not list it. Without ``net``, several targets are fitted one by one,
    and ``noise_`` and ``posterior_`` have an entry for each.

    >>> X = np.linspace(-2, 2, 20)[:, None]
    >>> model = fc.estimators.NetworkRegressor(noise=1e-4).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.0]]).round(2)
    array([0.84])
    """

    def __init__(
        self,
        net: Network | None = None,
        noise: float | str = "evidence",
        method: str = "auto",
        *,
        order: int | None = None,
        seconds: float = SECONDS,
        seed: int = 0,
    ) -> None:
        self.net, self.noise, self.method = net, noise, method
        self.order, self.seconds, self.seed = order, seconds, seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Solve on the points X and the targets y, which have one column for each output."""
        X, y = self._checked(X, y, multi_output=True, y_numeric=True)
        points, targets = self._prepare(X, None, var_a=2), np.asarray(y, dtype=float)
        self._shape, columns = targets.shape[1:], targets.reshape(len(targets), -1)
        self._centres, self._units, parts = np.zeros(1), np.ones(1), [targets]
        if self.net is None:
            self._centres = columns.mean(axis=0)
            self._units = np.where(np.ptp(columns, axis=0), columns.std(axis=0), 1)
            parts = list(((columns - self._centres) / self._units).T)
        tasks = [self._with_noise(points, *each) for each in zip(parts, self._units, strict=True)]
        self._posteriors = [self._solved(task) for task in tasks]
        noises = np.array([task.noise for task in tasks]) * self._units**2
        self.noise_ = noises if len(tasks) > 1 else float(noises[0])
        self.posterior_ = self._posteriors if len(tasks) > 1 else self._posteriors[0]
        return self

    def _with_noise(self, X: np.ndarray, y: np.ndarray, unit: float) -> Task:
        task = self._task(X, y, MSE)
        if not self._chooses_noise():
            return replace(task, noise=float(positive("noise", self.noise, or_zero=True)) / unit**2)
        tried = (np.mean(y**2) or 1) * 10.0 ** np.arange(-8, 2)
        return replace(task, noise=self._best_noise(lambda v: replace(task, noise=v), tried))

    def _log_evidence(self) -> float:
        """The log of the density of the training targets, in their own units."""
        volume = len(self._posteriors[0].discrepancy) * np.log(self._units).sum()
        return float(sum(post.log_evidence for post in self._posteriors) - volume)

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The mean, and on request the standard deviation or covariance of f, without the noise.

        For several targets, each has a covariance of its own along a last axis.
        """
        points = self._inputs(X)
        n, asked = len(points), {"return_std": return_std, "return_cov": return_cov}
        found = [post.predict(points, **asked) for post in self._posteriors]
        means, spreads = zip(*found, strict=True) if return_std or return_cov else (found, ())
        mean = (self._centres + self._units * np.column_stack(means)).reshape(n, *self._shape)
        if return_cov:
            own = [np.einsum("pkqk->pqk", c.reshape(2 * (n, len(c) // n))) for c in spreads]
            return mean, (self._units**2 * np.dstack(own)).reshape(n, n, *self._shape)
        if return_std:
            return mean, (self._units * np.column_stack(spreads)).reshape(mean.shape)
        return mean


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """A scikit-learn classifier: the posterior of a network under cross-entropy, by ``fc.solve``.

    - ``net``: has an output for each class, or one output for two, and sees the data as they are.
      None standardises X, and takes an erf network of infinite width. "auto" then samples until the
      probabilities are precise; ``method="gp"`` is quicker, and its logits are too small.
    - ``noise``: divides the loss. The evidence of that would always favour more noise. So
      "evidence" instead divides the outputs by ``sqrt(noise_)``, which keeps the likelihood
      normalised, and maximises the evidence of that. ``net_`` is then the rescaled network.
    - ``method``, ``order``, ``seed``: as in ``fc.solve``, whose warnings come through.
    - ``seconds``: the limit on the time of the whole fit, with the search for the noise.

    After ``fit`` it has ``classes_``, ``net_``, ``noise_``, ``log_evidence_`` and ``posterior_``.
    The mean logits are in ``posterior_.decision_function``.

    >>> model = fc.estimators.NetworkClassifier().fit([[-2], [-1], [1], [2]], list("aabb"))
    >>> print(model.predict([[-3], [3]]))
    ['a' 'b']
    """

    def __init__(
        self,
        net: Network | None = None,
        noise: float | str = 1.0,
        method: str = "auto",
        *,
        order: int | None = None,
        seconds: float = SECONDS,
        seed: int = 0,
    ) -> None:
        self.net, self.noise, self.method = net, noise, method
        self.order, self.seconds, self.seed = order, seconds, seed

    def fit(self, X: Any, y: Any) -> Self:
        """Solve on the points X and the class labels y."""
        X, y = self._checked(X, y)
        checked_labels(y, len(y))
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError("y holds only one class; pass points of at least two.")
        X = self._prepare(X, count if count > 2 else None, var_a=16)
        if (outputs := math.prod(self.net_.output_shape)) not in (count, count == 2):
            raise ValueError(
                f"y has {count} classes but net has {outputs} output(s); use one such as "
                f"fc.MLP(..., outputs={count})."
            )
        task = self._task(X, numbers, CROSS_ENTROPY)
        if self._chooses_noise():
            tried = 10.0 ** np.arange(-4, 4)
            self.noise_ = self._best_noise(lambda v: replace(task, net=_cooled(task.net, v)), tried)
            self.net_ = _cooled(task.net, self.noise_)
            task = replace(task, net=self.net_)
        else:
            self.noise_ = float(positive("noise", self.noise))
            task = replace(task, noise=self.noise_)
        self.posterior_ = self._solved(task)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``, averaged over the posterior."""
        X = self._inputs(X)
        return self.posterior_.predict_proba(X)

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
        parts = (latent(X[some], return_cov=True)[1] for some in blocks(len(X), 4 * len(X)))
        own = np.vstack([np.einsum("papb->pab", c.reshape(2 * (len(c) // 2, 2))) for c in parts])
        return scores, np.sqrt(np.maximum(own @ [-1, 1] @ [-1, 1], 0))
