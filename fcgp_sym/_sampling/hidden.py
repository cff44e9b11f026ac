"""What is kept of the weights, where a draw is stored as its map from input to output."""

import numpy as np

from .._codegen.network import Tensors
from .._posterior.sigma_w import SigmaW

_SPECTRA = 250  # the most that a chain keeps
WHOLE = "hidden/weights"
_FLOATS, _FEWEST = 2**20, 4  # a chain's whole draws hold so many numbers, if that is a few draws


class SomeDraws:
    """Evenly spaced draws of one chain's weights, within a bound on their number and size."""

    def __init__(self, size: int) -> None:
        self._most = int(np.clip(_FLOATS // size, _FEWEST, _SPECTRA))
        self._count, self._stride = 0, 1
        self._draws: list[Tensors] = []

    def add(self, weights: Tensors) -> None:
        for at in range(len(next(iter(weights.values())))):
            if self._count % self._stride == 0:
                self._draws.append({name: w[at].copy() for name, w in weights.items()})
            if len(self._draws) > self._most:
                self._draws, self._stride = self._draws[::2], 2 * self._stride
            self._count += 1

    def kept(self) -> Tensors:
        names = self._draws[0]
        return {f"weights/{name}": np.array([w[name] for w in self._draws]) for name in names}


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
