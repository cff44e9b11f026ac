"""Observations that are linear in some unknowns, reduced to independent ones with unit noise."""

import math

import numpy as np

from .task import Task


class Whitened:
    """``y = table x + b eta + noise`` as independent ``y_i = s_i (v_i . x) + N(0, 1)``.

    The weights eta are standard normal, so they count as noise. The v_i are the orthonormal rows
    of ``directions``. Each column of y is a problem of its own. ``log_density`` is what the
    evidence has beside the factors ``exp(-(y_i - s_i v_i . x)^2 / 2)``.

    ``Ridge`` solves for x under one prior. Here x has none yet, so the modes serve a prior of any
    scale, and one that is not Gaussian.
    """

    def __init__(self, table: np.ndarray, b: np.ndarray, y: np.ndarray, task: Task) -> None:
        table, b, y = map(task.whitened, (table, b, y))
        noise = task.noise
        (rows, width), sigma = table.shape, math.sqrt(noise)
        U, s, self._seen = np.linalg.svd(b, full_matrices=False)
        data, total = np.hstack([table, y]), np.hypot(s, sigma)
        along, self._kept = U.T @ data, sigma / total
        self._slope, self._fitted = np.hsplit((s / total**2)[:, None] * along, [width])
        with np.errstate(over="ignore"):
            data = (data - U @ along + U @ (self._kept[:, None] * along)) / sigma
        if not np.abs(data).max() < 1e100:
            raise ValueError("X or y is too large beside noise for double precision; rescale them.")

        if rows > data.shape[1]:  # unlike the SVD, this keeps the digits of a small column
            data = np.asarray(np.linalg.qr(data, mode="r"))
        U, s, Vt = np.linalg.svd(data[:, :width], full_matrices=False)
        s[s < s[0] * max(rows, width) * np.finfo(float).eps] = 0
        rank = max(1, np.count_nonzero(s))
        self.s, self.directions = s[:rank], Vt[:rank]
        self.y = U[:, :rank].T @ data[:, width:] * (self.s[:, None] > 0)
        unfitted = data[:, width:] - U[:, :rank] @ self.y if np.count_nonzero(s) < rows else s[:0]
        volume = rows * math.log(2 * math.pi * noise) / 2 - np.log(self._kept).sum()
        self.log_density = (
            -volume * y.shape[1] - np.vdot(unfitted, unfitted) / 2 + task.log_jacobian
        )

    def elsewhere(self, table: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        """Other rows, with eta integrated out, as ``table x + mean + spread N(0, I)``."""
        along = b @ self._seen.T
        spread = np.hstack([b - along @ self._seen, along * self._kept])
        return table - along @ self._slope if b.size else table, along @ self._fitted, spread
