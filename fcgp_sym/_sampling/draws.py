"""The result of sampling."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.checks import fits_in_memory
from .._base.errors import ApproximationWarning
from .._base.progress import progress
from .._networks.hidden import hidden_layer
from .._networks.network import Network
from .chain import Chain, HiddenLayer
from .diagnostics import complaints, standard_error
from .model import batches, require_finite


class Draws:
    """Networks drawn from the posterior by ``sample``.

    ``info`` is a dict. ``rhat``, ``ess`` and ``standard_error`` are the worst values among some
    outputs and the sizes of the weight tensors, and ``mixed`` is the verdict on them.
    """

    def __init__(self, net: Network, chains: list[Chain], info: dict[str, Any]) -> None:
        self.net, self.info, self._chains = net, info, chains
        self._warned = False

    def predict(self, X_test: Any, *, return_std: bool = False) -> Any:
        """The posterior mean of f, and on request its standard deviation, without noise."""
        X = self._points(X_test)
        mean = np.concatenate([f.mean(axis=(0, 1)) for _, f in self._batches(X, averaged=True)])
        if not return_std:
            return mean
        spreads = [f.std(axis=(0, 1), ddof=1) for _, f in self._batches(X, averaged=False)]
        return mean, np.concatenate(spreads)

    def standard_error(self, X_test: Any, *, coefficients: Any = None) -> Any:
        """The Monte Carlo error of each predicted mean, or of ``sum(coefficients * means)``.

        For ``alpha = 1 - y @ predict(X) / (y @ y)``, pass ``coefficients=y / (y @ y)``.
        """
        X = self._points(X_test)
        parts = self._batches(X, averaged=True)
        if coefficients is None:
            return np.concatenate([standard_error(f) for _, f in parts])
        c = self.net.targets(coefficients, len(X), "coefficients")
        series = sum(np.tensordot(f, c[points], c.ndim) for points, f in parts)
        return float(standard_error(np.asarray(series)))

    def outputs(self, X_test: Any) -> np.ndarray:
        """The f of every draw, with shape ``(chains, draws, n)`` and then any outputs."""
        X = self._points(X_test)
        fits_in_memory("The result", 2 * len(X) * self._per_point, "pass fewer points in X_test")
        return np.concatenate([f for _, f in self._batches(X, averaged=False)], axis=2)

    @property
    def weight_covariance(self) -> np.ndarray:
        """The mean of ``Sigma_W = (S / C) W W'``, for the hidden layer's S x C matrix ``W``."""
        return np.mean([layer.covariance() for layer in self._hidden()], axis=0)

    @property
    def weight_spectra(self) -> np.ndarray:
        """The S eigenvalues of ``Sigma_W``, ascending, for up to 250 draws of each chain."""
        layers = self._hidden()
        spectra = np.array([spectrum for layer in layers for spectrum in layer.spectra])
        return np.pad(spectra, [(0, 0), (layers[0].S - spectra.shape[1], 0)])

    @property
    def _per_point(self) -> int:
        return self.info["chains"] * self.info["draws"] * math.prod(self.net.output_shape)

    def _points(self, X: Any) -> np.ndarray:
        self._warn(stacklevel=4)
        return self.net.points(X, "X_test")

    def _hidden(self) -> list[HiddenLayer]:
        self._warn(stacklevel=4)
        hidden_layer(self.net)  # says why, if there is none
        return [chain.hidden for chain in self._chains if chain.hidden is not None]

    def _batches(self, X: np.ndarray, *, averaged: bool) -> Iterator[tuple[slice, np.ndarray]]:
        for points in progress(list(batches(len(X), self._per_point)), desc="predict"):
            f = np.stack([chain.outputs(X[points], averaged=averaged) for chain in self._chains])
            yield points, require_finite(f, "X_test")

    def _warn(self, stacklevel: int) -> None:
        if not self._warned:
            self._warned = True
            if found := complaints(self.info):
                warnings.warn(" ".join(found), ApproximationWarning, stacklevel=stacklevel)

    def __getstate__(self) -> dict[str, Any]:
        """A warning on a worker goes unseen, so a copy warns again when it is first used."""
        return self.__dict__ | {"_warned": False}

    def __repr__(self) -> str:
        info = self.info
        return (
            f"Draws({info['method']}: {info['chains']} x {info['draws']} draws, "
            f"R-hat {info['rhat']:.3f}, effective sample size {info['ess']:.0f}"
            f"{'' if info['mixed'] else ', NOT MIXED'})"
        )
