"""Classification with Gaussian fluctuations about the most probable outputs."""

import math
from functools import cache
from typing import Any

import numpy as np
import scipy.special
import scipy.stats.qmc
import sympy as sp

from .._formulas.activations import z
from .._numerics.gaussian import expectation
from .classifier import Classifier
from .posterior import ratio
from .softmax import logits

_DRAWS, _POINTS_AT_ONCE = 2**11, 64
_SIGMOID = 1 / (1 + sp.exp(-z))


@cache
def _normal_draws(size: int) -> np.ndarray:
    half = scipy.stats.qmc.MultivariateNormalQMC(np.zeros(size), rng=0).random(_DRAWS)
    return np.vstack([half, -half]).T


def averaged_softmax(mean: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Over Gaussian outputs: by quadrature for two classes, and else by quasi-Monte Carlo."""
    if mean.shape[1] <= 2:
        contrast = np.array([-1, 1])[-mean.shape[1] :]
        variance = np.maximum(covariances @ contrast @ contrast, 0)[:, None]
        return expectation(_SIGMOID, variance, np.outer(mean @ contrast, [-1, 1]))
    values, vectors = np.linalg.eigh(covariances)
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.mT
    parts, draws = [], _normal_draws(mean.shape[1])
    for start in range(0, len(mean), _POINTS_AT_ONCE):
        rows = slice(start, start + _POINTS_AT_ONCE)
        parts.append(scipy.special.softmax(mean[rows, :, None] + roots[rows] @ draws, 1).mean(2))
    return np.vstack(parts)


class Laplace(Classifier):
    """The outputs are Gaussian, with the loss's curvature at their mode as a precision."""

    _advice = "Use fc.sample."

    def predict_proba(self, X_test: Any, *, averaged: bool | None = None) -> np.ndarray:
        """The probability of each of ``classes``.

        If ``averaged``, it is the softmax averaged over the outputs' posterior; if not, the softmax
        of their mean. The default is to average, except for the method "saddle".
        """
        if averaged not in (None, True, False):
            raise ValueError(f"averaged must be True, False or None, not {averaged!r}.")
        points = self._points(X_test)
        if not (self.info["method"] != "saddle" if averaged is None else averaged):
            mean = self._shaped(*self._moments_at(points, False))[0]
            return scipy.special.softmax(logits(mean), axis=1)
        mean, covariances = self._at_each(points)
        self._shaped(mean, covariances.diagonal(axis1=1, axis2=2))  # refuses an overflow
        p = averaged_softmax(mean, covariances)
        return p / p.sum(axis=1, keepdims=True)

    def predict(self, X_test: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The most probable class of each point."""
        if return_std or return_cov:
            return super().predict(X_test, return_std=return_std, return_cov=return_cov)
        return self.classes[self.predict_proba(X_test).argmax(axis=1)]

    def _doubt(self, error: dict[str, float], where: str = "") -> str | None:
        asked_for_gp = self.info["order"] == 2 and "why" not in self.info
        return None if asked_for_gp else super()._doubt(error, where)

    def _at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, by (point, output), and the covariance of each point's outputs."""
        raise NotImplementedError


def errors(mean: np.ndarray, skew: np.ndarray, width: dict[str, float]) -> dict[str, float]:
    """From the loss's first correction to the mean, and the errors of the network's own theory."""
    own = 2 - 4 / (2 + ratio(skew, mean))  # the first correction overshoots once it is large
    return {
        "mean": min(math.hypot(own, width["mean"]), 10),
        "std": min(math.hypot(own / 3, width["std"]), 10),
    }
