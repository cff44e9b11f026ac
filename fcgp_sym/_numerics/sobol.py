"""Quasi-Monte Carlo means over a standard normal vector, where a product of panels is too large."""

import itertools
import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import scipy.special  # scipy.stats is slow to load, and loads when it is first used

from .._base.blocks import FLOATS

REPLICAS = 8
MANY_AXES = 12  # from here on, Sobol's sequence gains little over random nodes
_BITS = 30
_WIDENING = 3


class Integrand(Protocol):
    """A function of points and of ``size`` normal numbers."""

    size: int

    @property
    def held(self) -> int:
        """How many numbers it holds for each point and node."""

    def directions(self, X: np.ndarray) -> np.ndarray:
        """Orthonormal rows along which the values on X vary, the strongest first."""


class Nodes:
    """Independent, seeded scramblings of Sobol's sequence, as a rule for a standard normal vector.

    The sequence runs along the ``directions`` that matter on X, and pseudo-random numbers fill any
    others. It is spread a little wider than the prior, because fourth moments live in the tails.
    """

    def __init__(self, formula: Integrand, X: np.ndarray) -> None:
        self._axes = formula.directions(X)
        each = max(len(X) * formula.held, formula.size)
        self.rank = len(self._axes)
        self.block = 2 ** int(np.clip(np.log2(2 * FLOATS / each), 10, 12))

    def blocks(
        self, replica: int, plain: float = math.inf
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """``block`` nodes at a time, without end, and their probabilities, which sum to one.

        In many dimensions, each block after the first ``plain`` serves several times, turned at
        random. That is nearly as good as new nodes, and costs far less.
        """
        (rank, size), rng = self._axes.shape, np.random.default_rng(replica)
        sobol, excess = scipy.stats.qmc.Sobol(rank, bits=_BITS, rng=rng), _WIDENING / (rank + 2)
        turn = np.linalg.qr(np.random.default_rng(0).standard_normal((rank, rank)))[0]
        axes, others = math.sqrt(1 + excess) * self._axes, None
        for number in itertools.count():
            along = scipy.special.ndtri(sobol.random(self.block) + 0.5 ** (_BITS + 1))
            p = np.exp(np.einsum("mr,mr->m", along, along) * (-excess / 2))
            if rank < size:
                others = rng.standard_normal((self.block, size))
                others -= (others @ self._axes.T) @ self._axes
            for again in range(rank // 2 if number >= plain and rank >= MANY_AXES else 1):
                turned = axes
                if again:
                    signs = rng.choice([-1, 1], (2, rank, 1))
                    turned = signs[0] * rng.permutation(turn) @ (signs[1] * axes)
                yield along @ turned if others is None else along @ turned + others, p / p.sum()


def standard_error(replicas: np.ndarray) -> np.ndarray:
    """That of the mean over the first axis."""
    return replicas.std(axis=0, ddof=1) / math.sqrt(len(replicas))
