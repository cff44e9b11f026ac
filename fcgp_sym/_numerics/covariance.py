"""Square roots of covariance matrices that may be singular."""

import numpy as np


def modes(K: np.ndarray, tolerance: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues above ``tolerance`` times the largest, and their vectors as columns.

    The default keeps those that rounding has not lost.
    """
    values, vectors = np.linalg.eigh(K)
    kept = values > max(values[-1], 0) * (tolerance or len(K) * np.finfo(float).eps)
    return values[kept], vectors[:, kept]


def principal(K: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """F and W with ``F F' = K`` and ``W' F = I``, on the numerical range of K."""
    values, vectors = modes(K)
    return vectors * np.sqrt(values), vectors / np.sqrt(values)


def symmetric_root(K: np.ndarray) -> np.ndarray:
    """That of each matrix in a stack. An eigenvalue below zero counts as zero."""
    values, vectors = np.linalg.eigh(K)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT
