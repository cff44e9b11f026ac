"""Rough products with the table of features, for the iterative solvers."""

import numpy as np
import scipy.linalg

from .model import Derivatives

_FEW = 4  # up to this many rows, BLAS is quicker on one at a time


class Coarse:
    """The table in single precision.

    Reading the table is most of an iterative step's cost. Newton's step need only be rough, since
    the residual that it lowers is in double precision, and so need an estimate of the error.
    """

    def __init__(self, table: np.ndarray) -> None:
        self._unit = scipy.linalg.norm(table.ravel(), check_finite=False) or 1.0
        self._table = np.divide(table, self._unit, out=np.empty(table.shape, np.float32))

    def _product(self, V: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        size = abs(V).max(initial=0) or 1.0
        rows = (V / size).astype(np.float32)
        found = (rows[:, None] @ matrix)[:, 0] if len(V) <= _FEW else rows @ matrix
        return found.astype(float) * (size * self._unit)

    def sources(self, V: np.ndarray) -> np.ndarray:
        """``V @ table``."""
        return self._product(V, self._table)

    def kernel_times(self, point: Derivatives, V: np.ndarray) -> np.ndarray:
        """``Hess F`` times each row of V."""
        return self._product(point.hessian(self.sources(V)), self._table.T)
