"""The posterior of linear models: ``y = J v + e``, ``v ~ N(0, I)``, ``e ~ N(0, ridge)``."""

import math

import numpy as np
from scipy.linalg import blas, lapack

# A pivot this far below the sum of the diagonal has lost too many digits to the normal equations.
_SMALLEST_PIVOT = 1e-10
_ROUTINES = {
    "d": (lapack.dpotrf, lapack.dpotrs, blas.dtrsm),
    "f": (lapack.spotrf, lapack.spotrs, blas.strsm),
}


class Ridge:
    """A stack of models, with J of shape (models, rows, weights).

    Each factors ``J'J + ridge`` among the rows or among the weights: the fewer. The matrices are
    often tiny and this is the samplers' inner loop, so LAPACK is called directly. A model whose J
    is not finite gets results that are not finite, and leaves the others alone. J may be in single
    precision, if the caller knows that the ridge is large enough for that.
    """

    def __init__(self, J: np.ndarray, ridge: float) -> None:
        self.J, self.ridge, self._wide = J, float(ridge), J.shape[2] >= J.shape[1]
        self._potrf, self._potrs, self._trsm = _ROUTINES[J.dtype.char]
        self._factors = J @ J.mT if self._wide else J.mT @ J
        self._pivots = self._factors.reshape(len(J), -1)[:, :: self._factors.shape[1] + 1]
        self._pivots += ridge
        # No pivot is below the ridge, so mostly none needs a look.
        doubtful = not _SMALLEST_PIVOT * self._pivots.shape[1] * self._pivots.max() < ridge
        sums = self._pivots.sum(axis=1) if doubtful else None
        for factor in self._factors.mT:  # the upper factor of the transpose is the lower one
            if self._potrf(factor, False, True, True)[1]:  # upper, cleaned, in place
                factor[0, 0] = 0 if doubtful else np.nan
        self._inverses: np.ndarray | None = None
        self._svd = None if sums is None else self._svd_if_needed(sums)

    def _svd_if_needed(self, sums: np.ndarray) -> tuple[np.ndarray, ...] | None:
        finite = np.isfinite(sums)
        if not np.any(finite & (self._pivots.min(axis=1) ** 2 < _SMALLEST_PIVOT * sums)):
            return None
        U, s, Vt = np.linalg.svd(np.where(finite[:, None, None], self.J, 0), full_matrices=False)
        s[s < s[:, :1] * max(self.J.shape[1:]) * np.finfo(float).eps] = 0
        s[~finite] = np.nan
        return U, s[:, :, None], Vt

    @property
    def _whitening(self) -> np.ndarray:
        """The inverse of each lower factor. On small ones, trsm is far quicker than trtri."""
        if self._inverses is None:
            self._inverses = np.zeros_like(self._factors)
            self._inverses.reshape(len(self.J), -1)[:, :: self._factors.shape[1] + 1] = 1
            for factor, inverse in zip(self._factors.mT, self._inverses.mT, strict=True):
                self._trsm(1.0, factor, inverse, overwrite_b=True)
        return self._inverses

    def _divided(self, b: np.ndarray) -> np.ndarray:
        if len(self._factors) == 1:
            return self._potrs(self._factors[0].T, b[0])[0][None]
        return self._whitening.mT @ (self._whitening @ b)

    def solve(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each column of ``y``, the mean of v, and ``(J J' + ridge)^-1 y``."""
        if self._svd is not None:
            U, s, Vt = self._svd
            seen = U.mT @ y
            inside = seen / (s**2 + self.ridge)
            outside = 0 if self._wide else (y - U @ seen) / self.ridge
            return Vt.mT @ (s * inside), U @ inside + outside
        if self._wide:
            dual = self._divided(y)
            return self.J.mT @ dual, dual
        mean = self._divided(self.J.mT @ y)
        return mean, (y - self.J @ mean) / self.ridge

    def half_log_determinant(self) -> np.ndarray:
        """Half of ``log det(I + J'J / ridge)``."""
        if self._svd is not None:
            return np.log1p(self._svd[1] ** 2 / self.ridge).sum(axis=(1, 2)) / 2
        return np.log(self._pivots / math.sqrt(self.ridge)).sum(axis=1)

    def gain(self) -> np.ndarray:
        """``J (J'J + ridge)^-1``, which is that term's derivative in J."""
        if self._svd is not None:
            U, s, Vt = self._svd
            return U @ (s / (s**2 + self.ridge) * Vt)
        if len(self._factors) == 1:
            return self._divided(self.J) if self._wide else self._divided(self.J.mT).mT
        inverse = self._whitening.mT @ self._whitening
        left, right = (inverse, self.J) if self._wide else (self.J, inverse)
        # A pullback is quickest in the layout of J.
        return np.matmul(left, right, out=np.empty_like(self.J))

    def root(self, rows: np.ndarray) -> np.ndarray:
        """Matrices F such that ``F F'`` is the posterior covariance of ``rows @ v``."""
        if self._svd is None and not self._wide:
            return rows @ (math.sqrt(self.ridge) * self._whitening.mT)
        weights = self._divided(self.J @ rows.mT).mT if self._svd is None else rows @ self.gain().mT
        return np.concatenate([rows - weights @ self.J, math.sqrt(self.ridge) * weights], axis=2)
