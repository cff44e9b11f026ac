"""The error of a named theory that has no next term: its gap to the real network."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace

from .._base.errors import ApproximationWarning
from .._posterior.posterior import Posterior
from .auto import auto
from .real import gaps


class MeasuredError(Mapping[str, float]):
    """``info["error"]``. The plain call runs when it is first read, and sets its resolution.

    If that call runs out of time, its own error may be infinite, and then so is this one.
    """

    def __init__(self, post: Posterior) -> None:
        self._post = post

    def _measured(self) -> dict[str, float]:
        post = self._post
        if post.info["error"] is self:
            reference = auto(replace(post._task, order=None))
            found, own = gaps(post, reference), reference.info["error"]
            post.info["error"] = {name: max(found[name], own[name]) for name in own}
            if doubts := reference.info["warnings"]:
                message = (
                    f"The error of method {post.info['method']!r} is its gap to the plain call, "
                    f"and that call warned: {' '.join(doubts)} For a longer run, call fc.solve "
                    "with seconds and no method, and compare the predictions."
                )
                post.info["warnings"].append(message)
                warnings.warn(message, ApproximationWarning, stacklevel=3)
        return post.info["error"]

    def __getitem__(self, name: str) -> float:
        return self._measured()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(("mean", "std"))

    def __len__(self) -> int:
        return 2

    def __repr__(self) -> str:
        return repr(self._measured())


def with_error(post: Posterior) -> Posterior:
    """Give a result that has no error of its own this one; or no bound, if no sampler applies."""
    if not post.info.get("error"):
        unbounded = {"mean": math.inf, "std": math.inf}
        post.info["error"] = unbounded if post.net.layers.orthogonal else MeasuredError(post)
    return post
