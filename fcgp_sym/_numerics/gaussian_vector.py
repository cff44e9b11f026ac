"""Rules for the mean over a standard normal vector: nodes in rows, and their probabilities."""

import math
from functools import lru_cache

import numpy as np
import scipy.special  # scipy.stats is slow to load, and loads when it is first used

Rule = tuple[np.ndarray, np.ndarray]
_BITS = 30


@lru_cache(maxsize=64)
def lattice(dimensions: int, step: float, rare: float = 1e-10) -> Rule:
    """The trapezoid rule, on the ball outside which the probability is ``rare``.

    For a smooth function, halving the step about squares the error; at a kink it quarters it. The
    gap between two steps therefore measures the error. The arrays are shared: never write to them.
    """
    radius = math.sqrt(2 * scipy.special.gammainccinv(max(dimensions, 1) / 2, rare))
    half = math.ceil(radius / step)
    line = step * (np.arange(-half, half) + 0.5)  # off zero, where functions have their kinks
    nodes = np.zeros((1, 0))
    for _ in range(dimensions):
        rows, new = np.nonzero(np.add.outer(np.sum(nodes**2, axis=1), line**2) <= radius**2)
        nodes = np.column_stack([nodes[rows], line[new]])
    return nodes, scipy.special.softmax(-np.sum(nodes**2, axis=1) / 2)


def uniform_points(dimensions: int, count: int, replica: int) -> np.ndarray:
    """Sobol's sequence in the open unit cube, scrambled. ``count`` is a power of two."""
    sobol = scipy.stats.qmc.Sobol(dimensions, bits=_BITS, rng=np.random.default_rng(replica))
    return sobol.random(count) + 0.5 ** (_BITS + 1)


def scrambled(dimensions: int, count: int, replica: int) -> Rule:
    """Quasi-Monte Carlo, for many dimensions. The spread between replicas measures the error."""
    nodes = scipy.special.ndtri(uniform_points(dimensions, count, replica))
    return nodes, np.full(count, 1 / count)


def root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root of each matrix, which may be singular. It is continuous in the matrix."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.swapaxes(-1, -2)


def triangular_root(covariance: np.ndarray) -> np.ndarray:
    """Cholesky's factor of each matrix, which may be singular: variable j needs j + 1 normals."""
    left, factor = np.array(covariance, float), np.zeros(covariance.shape)
    for j in range(covariance.shape[-1]):
        stds = np.sqrt(np.maximum(np.einsum("...ii->...i", left)[..., j:], 0))
        column = np.clip(left[..., j:, j] / np.maximum(stds[..., :1], 1e-150), -stds, stds)
        factor[..., j:, j] = column
        left[..., j:, j:] -= column[..., :, None] * column[..., None, :]
    return factor
