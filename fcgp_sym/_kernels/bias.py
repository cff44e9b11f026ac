"""The term of order 1/width in the kernel of a deep network.

An average over a layer's channels fluctuates, and the layers above are curved in it, so the mean
kernel is not the wide one. The recursion runs again with small fluctuations that have a channel's
covariance and sum to zero. Their linear effects cancel, and the curvature remains.

With skip connections a channel also meets the fluctuation that it has caused itself. That term is
of the same order, and is left out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._codegen.paths import Inner, Transfer
from .._formulas.structure.wide import Field, Node
from .recursion import Block, Recursion

Values = Callable[[Field], np.ndarray]  # by (position, point, node)

_SIZE = 0.01  # of the fluctuations, in the narrowest layer, as a share of a single channel's


class _Disturbed(Block):
    """A copy of some points for each row of ``weights``, which sums a group of nodes.

    A copy is paired only with the same copy of another block.
    """

    def __init__(
        self, recursion: Recursion, plain: Block, value: Values, p: np.ndarray, weights: np.ndarray
    ) -> None:
        self.plain, self.value, self._p, self._weights = plain, value, p, weights
        super().__init__(recursion, np.concatenate([plain.X] * len(weights)))

    def partners(self, right: Any) -> np.ndarray:
        if right is None:
            return super().partners(None)
        return np.arange(len(right.X)).reshape(len(self._weights), -1).repeat(len(self.plain.X), 0)

    def inner(self, step: Inner, right: Any) -> np.ndarray:
        found = self.plain.inner(step, right and right.plain)
        return found if found.shape[1] == 1 else np.tile(found, (1, len(self._weights), 1))

    def averages(
        self, step: Transfer, node: Node, pairs: np.ndarray, values: np.ndarray, right: Any
    ) -> np.ndarray:
        path, last = step.grids[0].path, self._recursion.graph.paths[-1]
        if path.weights is None or path.count is None or path in last:
            return values
        first, second = self.value(node.left), (right or self).value(node.right)
        found, groups = [], self._weights.shape
        for p, q in zip(*np.divmod(pairs, len(second)), strict=True):
            a, b = (x.reshape(len(x), *groups).swapaxes(0, 1) for x in (first[p], second[q]))
            if right is None:
                change = (a * b) @ self._weights[..., None]
                mean = (first[p] * second[q] @ self._p)[:, None]
            else:
                change = (a * self._weights[:, None]) @ b.mT
                mean = (first[p] * self._p) @ second[q].T
            change -= self._weights.sum(axis=1)[:, None, None] * mean
            found.append((change - change.mean(axis=0)).reshape(values.shape[1:]))
        return values + np.array(found) / math.sqrt(path.count)


def bias(
    recursion: Recursion,
    X: np.ndarray,
    value: Values,
    p: np.ndarray,
    groups: int,
    rows: slice,
    columns: slice | None,
) -> np.ndarray:
    """Between two parts of X, or for each of the ``rows`` alone, from nodes in so many groups."""
    counts = [path.count for paths in recursion.graph.paths[:-1] for path in paths if path.count]
    size, target = _SIZE * math.sqrt(min(counts, default=1)), recursion.graph.target
    signs = np.random.default_rng(len(p) + int(p.argmax())).choice([-1, 1], len(p))
    weights = (size * signs * np.sqrt(groups * p)).reshape(groups, -1)

    def disturbed(part: slice) -> _Disturbed:
        return _Disturbed(
            recursion, Block(recursion, X[part]), lambda f: value(f)[:, part], p, weights
        )

    assert target is not None
    left = disturbed(rows)
    right = None if columns is None else disturbed(columns)
    wide = recursion.run(recursion.plan, left.plain, right and right.plain)[target][0]
    found = recursion.run(recursion.plan, left, right)[target].reshape(groups, *wide.shape)
    return (found - wide).sum(axis=0) / (groups - 1) / size**2
