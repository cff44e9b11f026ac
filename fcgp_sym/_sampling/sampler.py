"""What a sampler provides."""

import numpy as np

from .._codegen.network import Tensors
from .target import Target

OVERHEAD = 30_000  # Python's part in one evaluation, counted as that many numbers


class Sampler:
    """``count`` chains that move together. It pickles between any two moves.

    ``work`` counts the numbers that it has handled so far. ``name`` is what ``method=`` calls it.
    """

    name: str
    count = 1
    work = 0.0

    def __init__(self, target: Target, rng: np.random.Generator, warmup: int) -> None:
        self.target, self.rng = target, rng
        self._warmup, self._warmed, self._cools = warmup, 0, True

    @property
    def ready(self) -> bool:
        return self._warmed >= self._warmup

    def warm(self, deadline: float) -> None:
        """One move of the warm-up. ``deadline`` is on the monotonic clock."""
        raise NotImplementedError

    def hurry(self) -> None:
        """End the warm-up here."""
        self._warmed = self._warmup

    def warm_again(self, warmup: int) -> None:
        """Start another warm-up, from where the chains are."""
        self._warmup, self._warmed, self._cools = warmup, 0, False

    def lengthen(self) -> bool:
        """Make each move go twice as far, if the sampler can; returns whether it did."""
        return False

    def draw(self, thin: int | None, deadline: float) -> Tensors:
        """Move on to the next draw, and return the state, with a leading axis of chains."""
        raise NotImplementedError

    def kept(self, states: Tensors, probes: np.ndarray) -> Tensors:
        """Some states, under the keys of ``Target.shapes``.

        Under "watch/" may come series by which to judge the run, and ``Given`` on the probes.
        """
        return states

    def report(self) -> dict:
        """The sampler's own entries of ``info``, for the draws since the warm-up."""
        return {}
