"""``Sigma_W = (S/C) W W'``, the covariance of the hidden weights, for every method and sampler."""

import math
from collections.abc import Collection

import numpy as np

from .._codegen.features import Features
from .._codegen.tensors import Evaluator
from .._networks.network import Network
from ..derive._shift.weights import SLOPE, stein_identity


class SigmaW:
    """The hidden tensor ``name``, read as a matrix with ``size`` rows: one for each fan-in entry.

    A method knows either the weights' distribution, and calls ``mean``, or only the generating
    function, and calls ``from_sources``. ``prior`` is the value without data, over the identity.
    """

    def __init__(self, net: Network) -> None:
        hidden = net.layers.require_hidden()
        self._net, self._axes = net, hidden.axes
        self.name, self.size = hidden.weights.name, int(hidden.fan_in)
        self.prior = self.size * float(hidden.weights.variance)

    def filters(self, W: np.ndarray, without: Collection[int] = ()) -> np.ndarray:
        """For each draw along W's first axis, the matrix F with ``Sigma_W = F F'``.

        Draws of a single channel lack the tensor's channel axes, which ``without`` lists.
        """
        axes = [1 + axis - sum(lost < axis for lost in without) for axis in self._axes]
        F = np.moveaxis(W, axes, range(1, 1 + len(axes))).reshape(len(W), self.size, -1)
        return F * math.sqrt(self.size / F.shape[2])

    def mean(
        self, W: np.ndarray, p: np.ndarray | None = None, without: Collection[int] = ()
    ) -> np.ndarray:
        """The average over draws, or their sum with the weights ``p``, which may be negative."""
        F = self.filters(W, without)
        weighted = F / len(F) if p is None else F * p[:, None, None]
        total = np.tensordot(weighted, F, ((0, 2), (0, 2)))
        return (total + total.T) / 2

    def from_sources(self, features: Features, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """By Stein's identity; ``sum_b outer(T[b], slopes[b])`` is the mean of ``T dF/dT``."""
        change = stein_identity(self._net)[1]
        arrays = features.split(T)
        arrays |= {SLOPE + name: array for name, array in features.split(slopes).items()}
        total = Evaluator(change, change.letters, summed=True)(arrays).reshape(self.size, -1)
        return self.prior * np.eye(self.size) + (total + total.T) / 2
