"""Classification with Gaussian fluctuations about the most probable outputs."""

from functools import cache

import numpy as np
import scipy.special  # scipy.stats is slow to load, and loads when it is first used
import sympy as sp

from .._base.blocks import blocks
from .._formulas.activations import z
from .._numerics.covariance import symmetric_root
from .._numerics.gaussian import expectation
from .classifier import Classifier
from .softmax import Softmax

_DRAWS = 2**11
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
    roots, draws = symmetric_root(covariances), _normal_draws(mean.shape[1])
    logits = (mean[rows, :, None] + roots[rows] @ draws for rows in blocks(len(mean), draws.size))
    return np.vstack([scipy.special.softmax(f, axis=1).mean(axis=2) for f in logits])


class Laplace(Classifier):
    """The outputs are Gaussian, with the loss's curvature at their mode as a precision.

    One search finds the mode. The curvature is then inverted among the points, for a kernel, or
    among the features, where the cost must stay linear in the number of points.
    """

    _softmax: Softmax  # at the mode

    def _log_evidence(self) -> float:
        """Laplace's estimate of the prior's mean of ``exp(-loss / noise)``."""
        energy, log_det = self._at_mode()
        return -energy - self._softmax.loss / self._task.noise - log_det / 2

    def _at_mode(self) -> tuple[float, float]:
        """The prior's energy ``u.f - F(u)``, and ``log det(I + K W)`` for the curvature W."""
        raise NotImplementedError

    def _averaged(self, points: np.ndarray) -> np.ndarray:
        mean, covariances = self._at_each(points)
        self._shaped(mean, covariances.diagonal(axis1=1, axis2=2))  # refuses an overflow
        p = averaged_softmax(mean, covariances)
        return p / p.sum(axis=1, keepdims=True)

    def _at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, by (point, output), and the covariance of each point's outputs."""
        raise NotImplementedError
