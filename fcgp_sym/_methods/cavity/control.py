"""A control variate for the mean of a wide network, from its prior's kernel.

Weighted by ``exp(-L)``, the particles are draws of the prior, under which the mean of ``H' H b`` is
known. Their error in that is nearly their error in the mean of ``H' a``, if the data move a channel
little. This matters most where a channel has many weights, so that a result holds few particles.
"""

from typing import NamedTuple

import numpy as np

from ..._kernels.kernel import source_of
from .plan import Plan

_WORTH = 0.75  # the share of the error that may be left


def has_kernel(plan: Plan) -> bool:
    """Whether a recursion gives the prior's covariance at the network's own width."""
    graph = plan.net.layers.wide()
    return not isinstance(graph, str) and graph.exact


class Control(NamedTuple):
    """The mean gains ``c K b``, and each site's weighted readout loses its row of ``readouts``."""

    c: float
    readouts: np.ndarray

    @classmethod
    def best(
        cls, shares: np.ndarray, L: np.ndarray, a: np.ndarray, Hb: np.ndarray
    ) -> "Control | None":
        """With the c of least variance; None if that gains too little. Arrays are by site."""
        prior = shares * np.exp(L.min() - L)
        ours, known = shares[:, None, None] * a, (prior / prior.sum())[:, None, None] * Hb
        if not (overlap := np.vdot(ours, known)):
            return None
        c = float(overlap / np.vdot(known, known))
        control = cls(c, c * known)
        return control if control.left(ours) < _WORTH else None

    def left(self, readouts: np.ndarray) -> float:
        """The share that stays of the Monte Carlo error of a mean with these weighted readouts."""
        return float(np.linalg.norm(readouts - self.readouts) / np.linalg.norm(readouts))

    def known(self, plan: Plan, points: np.ndarray, b: np.ndarray) -> np.ndarray:
        """``c K b`` on some points, where K is one channel's prior covariance."""
        source = source_of(plan.net)
        K = source.matrix(source.blocks(points), source.blocks(plan.points))
        whole = (K @ b.reshape(K.shape[1], -1)).reshape(-1, 1)
        beside = plan.channel.beside(points)[1] @ (plan.F.T @ b)
        return self.c * (whole - beside) / plan.channel.count
