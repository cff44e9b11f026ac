"""The linear-Gaussian solver among points, with the cross-entropy's curvature for the noise."""

import math
from typing import Any

import numpy as np

from .factor import Factor
from .softmax import Softmax

_ADVICE = "The kernel is too large beside noise for double precision; rescale X, or raise noise."


def times(K: np.ndarray, u: np.ndarray) -> np.ndarray:
    """The kernel times sources. Outputs that are uncorrelated copies share a smaller kernel."""
    return (K @ u.reshape(len(K), -1)).reshape(u.shape)


class Gain:
    """``(K + W^-1)^-1`` for the loss's Hessian W, and ``log_det``, that of ``I + K W``.

    It is ``Y'Y`` for one whitening Y. Where several outputs share a kernel, each has a whitening of
    its own, and a term of rank n couples them (Rasmussen and Williams, section 3.5).
    """

    def __init__(self, K: np.ndarray, softmax: Softmax, noise: float) -> None:
        root = softmax.root / math.sqrt(noise)
        n, outputs = root.shape[:2]
        self._coupling = None
        if len(K) == n * outputs:
            seen = np.einsum("nab,nbmc,mdc->namd", root, K.reshape(2 * (n, outputs)), root)
            factor = Factor(seen.reshape(K.shape), 1, _ADVICE)
            Y, self.log_det = factor.whitening(), factor.log_det
            self._Y = [np.einsum("rna,nab->rnb", Y.reshape(-1, n, outputs), root).reshape(K.shape)]
            return
        self._Y, self.log_det = [], n * math.log(noise)
        for scale in np.sqrt(softmax.p.T / noise):
            factor = Factor(scale[:, None] * K * scale, 1, _ADVICE)
            self._Y.append(factor.whitening() * scale)
            self.log_det += factor.log_det
        factor = Factor(sum((Y.T @ Y for Y in self._Y), np.zeros(())), 0, _ADVICE)
        self._coupling, self.log_det = factor.whitening(), self.log_det + factor.log_det

    def times(self, f: np.ndarray) -> np.ndarray:
        columns = f.reshape(-1, len(self._Y)).T
        own = np.array([Y @ column @ Y for Y, column in zip(self._Y, columns, strict=True)])
        if self._coupling is not None:
            common = self._coupling @ own.sum(axis=0) @ self._coupling
            own -= [Y @ common @ Y for Y in self._Y]
        return own.T.reshape(f.shape)

    def covariance(self, prior: np.ndarray, cross: np.ndarray, outputs: int, whole: bool) -> Any:
        """Of new points, by (point, output) twice; or if not ``whole``, each point's own block."""

        def gram(rows: np.ndarray, size: int) -> np.ndarray:
            by_point = rows.reshape(len(rows), -1, size).transpose(1, 0, 2)
            return rows.T @ rows if whole else by_point.mT @ by_point

        whites = [Y @ cross for Y in self._Y]
        if self._coupling is None:
            own = np.einsum("papb->pab", prior.reshape(2 * (len(prior) // outputs, outputs)))
            return (prior if whole else own) - gram(whites[0], outputs)
        coupled = [self._coupling @ (Y.T @ white) for Y, white in zip(self._Y, whites, strict=True)]
        total = gram(np.stack(coupled, axis=2).reshape(len(cross), -1), outputs)
        for k, white in enumerate(whites):
            if whole:
                total[k::outputs, k::outputs] += prior - white.T @ white
            else:
                total[:, k, k] += prior.diagonal() - np.vecdot(white.T, white.T)
        return total
