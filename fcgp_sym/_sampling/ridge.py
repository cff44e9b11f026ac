"""The posterior of a linear model: ``y = J v + e``, ``v ~ N(0, I)``, ``e ~ N(0, ridge)``."""

import math

import numpy as np
from scipy.linalg import lapack

# Past this ratio of signal to noise, the normal equations lose too many digits.
_WELL_CONDITIONED = 1e10


class Ridge:
    """Factors ``J'J + ridge`` among the points or among the weights: the fewer.

    The matrices are often tiny and this is the samplers' inner loop, so LAPACK is called directly.
    """

    def __init__(self, J: np.ndarray, ridge: float) -> None:
        self.J, self.ridge, self._wide = J, ridge, J.shape[1] > J.shape[0]
        gram = J.dot(J.T) if self._wide else J.T.dot(J)
        diagonal = gram.ravel()[:: len(gram) + 1]
        self._svd = None
        if _WELL_CONDITIONED * ridge < sum(diagonal.tolist()) < math.inf:
            U, s, Vt = np.linalg.svd(J, full_matrices=False)
            s[s < s[0] * max(J.shape) * np.finfo(float).eps] = 0
            self._svd = U, s, Vt
        else:
            diagonal += ridge
            self._factor = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)[0]

    def solve(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each column of ``y``, the mean of v, and ``(J J' + ridge)^-1 y``."""
        if self._svd is not None:
            U, s, Vt = self._svd
            seen = U.T @ y
            inside = seen / (s**2 + self.ridge)[:, None]
            outside = 0 if len(s) == len(y) else (y - U @ seen) / self.ridge
            return Vt.T @ (s[:, None] * inside), U @ inside + outside
        if self._wide:
            dual = lapack.dpotrs(self._factor, y, lower=True)[0]
            return self.J.T.dot(dual), dual
        mean = lapack.dpotrs(self._factor, self.J.T.dot(y), lower=True)[0]
        return mean, (y - self.J.dot(mean)) / self.ridge

    def half_log_determinant(self) -> float:
        """Half of ``log det(I + J'J / ridge)``."""
        if self._svd is not None:
            return float(np.log1p(self._svd[1] ** 2 / self.ridge).sum()) / 2
        return sum(np.log(self._factor.diagonal() / math.sqrt(self.ridge)).tolist())

    def gain(self) -> np.ndarray:
        """``J (J'J + ridge)^-1``, which is that term's derivative in J."""
        if self._svd is not None:
            U, s, Vt = self._svd
            return (U * (s / (s**2 + self.ridge))) @ Vt
        root = lapack.dtrtri(self._factor, lower=True)[0]
        inverse = root.T.dot(root)
        return inverse.dot(self.J) if self._wide else self.J.dot(inverse)

    def root(self, rows: np.ndarray) -> np.ndarray:
        """A matrix F such that ``F F'`` is the posterior covariance of ``rows @ v``."""
        if self._svd is None and not self._wide:
            return rows @ (math.sqrt(self.ridge) * lapack.dtrtri(self._factor, lower=True)[0].T)
        weights = rows @ self.gain().T
        return np.hstack([rows - weights @ self.J, math.sqrt(self.ridge) * weights])
