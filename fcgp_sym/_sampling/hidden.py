"""What is kept of the hidden layer's weights, where the draws themselves are not."""

import numpy as np

from .._codegen.network import Tensors
from .._posterior.sigma_w import SigmaW

_SPECTRA = 250  # the most that a chain keeps


class HiddenTotal:
    """One chain's total of ``Sigma_W``, as ``sum + filters filters'``, and some of its spectra."""

    def __init__(self, sigma: SigmaW) -> None:
        self.sigma, self._count, self._stride = sigma, 0, 1
        self._spectra: list[np.ndarray] = []
        self._sum, self._filters = np.zeros(()), np.zeros((sigma.size, 0))

    def add(self, W: np.ndarray) -> None:
        F = self.sigma.filters(W)
        while self._count + len(F) > _SPECTRA * self._stride:
            self._spectra, self._stride = self._spectra[::2], 2 * self._stride
        self._spectra += list(np.linalg.svdvals(F[-self._count % self._stride :: self._stride]))
        self._count += len(F)
        self._filters = np.hstack([self._filters, *F])
        # The S x S sum is formed only once it is smaller than the draws that it replaces.
        if self._sum.ndim or self._count * F.shape[2] >= self.sigma.size:
            self._sum = self._sum + self._filters @ self._filters.T
            self._filters = np.zeros((self.sigma.size, 0))

    def kept(self, draws: int) -> Tensors:
        """With the total scaled to that of so many draws."""
        share, spectra = draws / self._count, np.array(self._spectra)[:, ::-1] ** 2
        return {"sum": share * self._sum, "filters": share**0.5 * self._filters, "spectra": spectra}
