"""What the results that rest on a network's kernel share."""

from functools import cached_property
from typing import Any

import numpy as np

from .._kernels.kernel import source_of
from .posterior import Posterior


class OnKernel(Posterior):
    """The kernel's source and its blocks on the training points; a copy makes them again."""

    _draws: int | None
    _u: np.ndarray  # the mean is the prior's plus K u

    @cached_property
    def _source(self) -> Any:
        return source_of(self.net, "nngp", self._draws, self._task.seed)

    @cached_property
    def _blocks(self) -> Any:
        return self._source.blocks(self._train)

    def _at(self, points: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """Some points' blocks, their kernel with the training points, and their mean."""
        new = self._source.blocks(points)
        cross = self._source.matrix(self._blocks, new)
        shift = cross.T @ self._u.reshape(len(cross), -1)
        return new, cross, self._source.mean(new) + shift.reshape(len(points), -1)
