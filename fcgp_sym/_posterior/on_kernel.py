"""What the results that rest on a network's kernel share."""

from functools import cached_property
from typing import Any

from .._kernels.kernel import source_of
from .posterior import Posterior


class OnKernel(Posterior):
    """The kernel's source and its blocks on the training points; a copy makes them again."""

    _draws: int | None

    @cached_property
    def _source(self) -> Any:
        return source_of(self.net, "nngp", self._draws, self._task.seed)

    @cached_property
    def _blocks(self) -> Any:
        return self._source.blocks(self._train)
