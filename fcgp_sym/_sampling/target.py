"""What is sampled: a loss on standard normal coordinates, and the outputs that its draws give."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.blocks import FLOATS, blocks
from .._codegen.network import Tensors
from .._posterior.state import Stateful
from .._posterior.task import Task

_MOST_CLIMBERS = 256


class Given(NamedTuple):
    """What each draw says of f, by (draw, point, *outputs).

    The posterior mean is the average of ``means``. The variance is the average of ``variances``
    plus the variance of ``centres``. What a sampler can average out exactly is in ``variances``.
    """

    means: np.ndarray
    centres: np.ndarray
    variances: np.ndarray | float


class Target(Stateful):
    """The density ``N(z; 0, I) exp(-loss(z) / temperature)`` of ``size`` coordinates.

    ``loss + constant`` is minus the log likelihood, and one evaluation handles about ``work``
    numbers. A draw is kept as arrays under the keys of a saved file, such as "draws/w"; they have
    the ``shapes`` below, after a leading axis of draws.
    """

    size: int
    work: float
    shapes: dict[str, tuple[int, ...]]
    constant = 0.0
    temperature = 1.0
    convex = False  # whether the loss is, so that there is one mode

    def __init__(self, task: Task) -> None:
        self.task = replace(task, executor=None)

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss and its gradient, for each row of z."""
        if len(z) * self.work <= FLOATS:
            return self._evaluated(z)
        parts = [self._evaluated(z[rows]) for rows in blocks(len(z), self.work)]
        loss, gradient = map(np.concatenate, zip(*parts, strict=True))
        return loss, gradient

    @property
    def climbers(self) -> int:
        """The population that builds a ladder of temperatures: as large as one block allows."""
        return min(int(FLOATS / self.work), _MOST_CLIMBERS)

    def in_single_precision(self) -> "Target":
        """The same target, evaluated in single precision where it can be."""
        return self

    def _evaluated(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def kept(self, z: np.ndarray, rng: np.random.Generator) -> Tensors:
        """The draws that these rows stand for."""
        raise NotImplementedError

    def watched(
        self, z: np.ndarray, rng: np.random.Generator, points: np.ndarray
    ) -> tuple[Tensors, Given]:
        """Those draws, and what they say of f on a few points."""
        kept = self.kept(z, rng)
        return kept, self.given(kept, points)

    def tensors(self, kept: Tensors) -> Tensors:
        """The weights of some draws, or what stands for them."""
        return part(kept, "draws")

    def outputs(self, kept: Tensors, points: np.ndarray, *, jointly: bool = True) -> np.ndarray:
        """f for each draw. If not ``jointly``, only each point's own distribution need be right."""
        raise NotImplementedError

    def means(self, kept: Tensors, points: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def given(self, kept: Tensors, points: np.ndarray) -> Given:
        raise NotImplementedError

    def covariance(self, kept: Tensors, points: np.ndarray) -> np.ndarray | float:
        """The average over the draws of the matrix whose diagonal is ``Given.variances``."""
        return 0.0


def batches(count: int, each: float) -> Iterator[np.ndarray]:
    """The places of ``count`` draws of ``each`` numbers, some at a time.

    Code is generated for each size of batch, so the batches are filled up to a power of two.
    """
    size = 2 ** min((count - 1).bit_length(), max(int(FLOATS // each), 1).bit_length() - 1)
    return (np.arange(at, at + size) % count for at in range(0, count, size))


def in_batches(function: Callable[[np.ndarray], np.ndarray], count: int, each: float) -> np.ndarray:
    """``function`` of the places of some draws, for all ``count`` of them."""
    return np.concatenate([function(rows) for rows in batches(count, each)])[:count]


def part(kept: Tensors, kind: str) -> Tensors:
    """The arrays of one kind, such as "draws", by the tensors' names."""
    prefix = f"{kind}/"
    return {key.removeprefix(prefix): kept[key] for key in kept if key.startswith(prefix)}


def without(kept: Tensors, kind: str) -> Tensors:
    """All the other arrays, under their own keys."""
    return {key: array for key, array in kept.items() if not key.startswith(f"{kind}/")}
