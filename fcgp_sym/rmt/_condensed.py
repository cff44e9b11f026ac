"""A dense pencil without the blocks that only carry a vector through a fixed matrix.

Their elimination does not involve H, so it is done once for a whole spectrum. Block (j, k) of the
full resolvent is then ``Q_j g P_k``, with g the resolvent of what is left. For ``C + B X X' B'``
that has a third of the rows.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ._layout import Cells
from ._newton import FixedPoint


class _Word(NamedTuple):
    """A matrix that is zero outside some rows and columns; a diagonal one keeps its diagonal."""

    rows: slice
    cols: slice
    values: np.ndarray

    @classmethod
    def of(cls, A: np.ndarray) -> "_Word":
        rows, cols = (slice(at.min(initial=len(A)), at.max(initial=-1) + 1) for at in A.nonzero())
        part = A[rows, cols]
        diagonal = part.shape == part.T.shape and not np.any(part - np.diag(part.diagonal()))
        return cls(rows, cols, part.diagonal() if diagonal else part)

    @property
    def matrix(self) -> np.ndarray:
        return np.diag(self.values) if self.values.ndim == 1 else self.values

    def __matmul__(self, g: np.ndarray) -> np.ndarray:
        if self.values.ndim == 1:
            return self.values[:, None] * g
        # As a product of real matrices, which takes half the time.
        return (self.values @ np.ascontiguousarray(g).view(float)).view(g.dtype)


@dataclass(frozen=True)
class _Condensed(Cells):
    """The layout: ``H[i, l]`` multiplies a word, and ``G[j, k]`` is the trace of g with another."""

    written: dict[Any, _Word]
    read: dict[Any, _Word]
    size: int

    def inverse(self, M: np.ndarray) -> np.ndarray:
        return np.linalg.inv(M)

    def expand(self, H: np.ndarray) -> np.ndarray:
        full = np.zeros((*H.shape[:-2], 1, self.size, self.size), dtype=np.result_type(H, float))
        for (i, l), word in self.written.items():
            full[..., word.rows, word.cols] += H[..., i, l, None, None, None] * word.matrix
        return full

    def mean(self, g: np.ndarray, sign: Any = np.positive) -> np.ndarray:
        G = np.zeros((*g.shape[:-3], len(self.dims), len(self.dims)), dtype=g.dtype)
        for (j, k), word in self.read.items():
            G[..., j, k] = (sign(word.matrix.T) * g[..., 0, word.cols, word.rows]).sum(
                axis=(-2, -1)
            )
        return G

    def bound(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.mean(a @ b, abs)

    def products(self, a: np.ndarray, b: np.ndarray, j: Any, i: Any, l: Any, k: Any) -> np.ndarray:
        table = np.zeros((*a.shape[:-3], len(j), len(i)), dtype=a.dtype)
        for row, col in np.ndindex(table.shape[-2:]):
            outer, inner = self.read[j[row], k[row]], self.written[i[col], l[col]]
            left = outer @ a[..., 0, outer.cols, inner.rows]
            right = inner @ b[..., 0, inner.cols, outer.rows]
            table[..., row, col] = (left * right.mT).sum(axis=(-2, -1))
        return table


def condensed(point: FixedPoint, top: Iterable[int]) -> FixedPoint:
    """The same equation for u, with a shift and a trace in each of the blocks ``top``."""
    layout: Any = point.layout
    written = {*zip(point.i, point.l, strict=True), *((t, t) for t in top)}
    read = {*zip(point.j, point.k, strict=True), *((t, t) for t in top)}
    Z, kept = point.Z[0].copy(), layout.present[0].diagonal().copy()
    Z *= layout.present[0]
    P = np.diag(kept * np.isin(layout.owner, [i for i, _ in written] + [k for _, k in read]) * 1.0)
    Q = np.diag(kept * np.isin(layout.owner, [l for _, l in written] + [j for j, _ in read]) * 1.0)
    for at in layout.slices:
        if (Z[at, at] == np.eye(at.stop - at.start)).all() and not (P[at].any() and Q[:, at].any()):
            P, Q, Z = P - Z[:, at] @ P[at], Q - Q[:, at] @ Z[at], Z - Z[:, at] @ Z[at]
            kept[at] = False
    P, Q, at = P[kept], Q[:, kept], layout.slices
    result = copy.copy(point)
    result.Z, result.mask = Z[None, kept][..., kept], np.True_
    result.layout = _Condensed(
        layout.weights,
        {(i, l): _Word.of(P[:, at[i]] @ Q[at[l]]) for i, l in written},
        {(j, k): _Word.of(P[:, at[k]] * layout.shares[j] @ Q[at[j]]) for j, k in read},
        kept.sum(),
    )
    return result
