"""Classification with Gaussian fluctuations about the most probable outputs."""

from functools import cache

import numpy as np
import scipy.special
import scipy.stats.qmc
import sympy as sp

from .._formulas.activations import z
from .._numerics.gaussian import expectation
from .classifier import Classifier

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

    def _averaged(self, points: np.ndarray) -> np.ndarray:
        mean, covariances = self._at_each(points)
        self._shaped(mean, covariances.diagonal(axis1=1, axis2=2))  # refuses an overflow
        p = averaged_softmax(mean, covariances)
        return p / p.sum(axis=1, keepdims=True)

    def _at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, by (point, output), and the covariance of each point's outputs."""
        raise NotImplementedError
