"""The linear-Gaussian solver in the space of points: a kernel plus noise, factored."""

import math

import numpy as np
from scipy.linalg import lapack, solve_triangular

from .._numerics.covariance import modes
from .._numerics.gaussian_pair import TOLERANCE
from .._numerics.newton import UnstableError


class Factor:
    """``kernel + noise``, with ``whiten(a)' whiten(b) = a' solve(b)``, and its ``log_det``.

    Cholesky's factor does it. If the matrix is not positive definite, that raises an UnstableError
    with the ``failure`` message. Without a message, the kernel is known to be a covariance: where
    rounding would spoil the factor it is ``singular``, and acts only on its ``range``. The noise
    may have an entry for each row; that range is then the sum's, and else the kernel's.
    """

    def __init__(
        self, kernel: np.ndarray, noise: float | np.ndarray = 0.0, failure: str | None = None
    ) -> None:
        n, matrix = len(kernel), np.array(kernel, order="C")
        matrix.flat[:: n + 1] += noise
        self._upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        pivots = self._upper.diagonal() ** 2
        if failed and failure:
            raise UnstableError(failure)
        self.singular = not failure and bool(
            failed or np.any(pivots < 100 * TOLERANCE * kernel.diagonal())
        )
        if self.singular and isinstance(noise, np.ndarray):
            # With a unit diagonal, a large noise on one row hides none of the others' modes.
            matrix = kernel + np.diag(noise)
            sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
            values, vectors = modes(matrix / sizes / sizes[:, None])
            self.range = np.linalg.qr(sizes[:, None] * vectors)[0]
            self._whitening = (vectors / np.sqrt(values)).T / sizes
            pivots = np.pad(values, (0, n - len(values))) * sizes**2
        elif self.singular:
            values, self.range = modes(kernel)
            self._whitening = (self.range / np.sqrt(values + noise)).T
            pivots = np.pad(values, (0, n - len(values))) + noise
        self.log_det = float(np.log(pivots).sum()) if pivots.all() else -math.inf

    def whiten(self, array: np.ndarray) -> np.ndarray:
        if self.singular:
            return self._whitening @ array
        return solve_triangular(self._upper, array, trans=1, check_finite=False)

    def whitening(self) -> np.ndarray:
        """The matrix that ``whiten`` multiplies by."""
        return self._whitening if self.singular else lapack.dtrtri(self._upper)[0].T

    def solve(self, array: np.ndarray) -> np.ndarray:
        """``(kernel + noise)^-1 array``."""
        if self.singular:
            return self._whitening.T @ (self._whitening @ array)
        return lapack.dpotrs(self._upper, array)[0]
