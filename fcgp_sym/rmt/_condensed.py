"""A pencil without the blocks that only carry a vector through a fixed matrix.

Their elimination does not involve H, so it is done once for a whole spectrum. Block (j, k) of the
full resolvent is then ``Q_j g P_k``, with g the resolvent of what is left. For ``C + B X X' B'``
that has a third of the rows. For a sample covariance it has one number for each eigenvalue.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ._layout import Cells, Dense
from ._newton import FixedPoint

_FEW_CELLS = 16  # with no more than these, condensing saves nothing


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
        if np.iscomplexobj(self.values):
            return self.values @ g
        # As a product of real matrices, which takes half the time.
        return (self.values @ np.ascontiguousarray(g).view(float)).view(g.dtype)


@dataclass(frozen=True)
class _Condensed(Cells):
    """The layout: ``H[i, l]`` multiplies a word, and ``G[j, k]`` is the trace of g with another."""

    written: dict[tuple[int, int], _Word]
    read: dict[tuple[int, int], _Word]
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

    def products(
        self,
        a: np.ndarray,
        b: np.ndarray,
        j: np.ndarray,
        i: np.ndarray,
        l: np.ndarray,
        k: np.ndarray,
    ) -> np.ndarray:
        table = np.zeros((*a.shape[:-3], len(j), len(i)), dtype=a.dtype)
        for row, col in np.ndindex(table.shape[-2:]):
            outer, inner = self.read[j[row], k[row]], self.written[i[col], l[col]]
            left = outer @ a[..., 0, outer.cols, inner.rows]
            right = inner @ b[..., 0, inner.cols, outer.rows]
            table[..., row, col] = (left * right.mT).sum(axis=(-2, -1))
        return table


@dataclass(frozen=True)
class _Diagonal(Cells):
    """The same where all words are diagonal. Each is a row of a table, and each cell one number."""

    written: np.ndarray  # by i and l
    read: np.ndarray  # by j and k

    def inverse(self, M: np.ndarray) -> np.ndarray:
        return 1 / M

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b

    def expand(self, H: np.ndarray) -> np.ndarray:
        used, words = self._written
        return (H[..., *used] @ words)[..., None, None]

    def mean(self, g: np.ndarray, sign: Any = np.asarray) -> np.ndarray:
        (used, words), G = self._read, np.zeros((*g.shape[:-3], *self.read.shape[:2]), g.dtype)
        G[..., *used] = g[..., 0, 0] @ sign(words).T
        return G

    def bound(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.mean(a * b, abs)

    def products(
        self,
        a: np.ndarray,
        b: np.ndarray,
        j: np.ndarray,
        i: np.ndarray,
        l: np.ndarray,
        k: np.ndarray,
    ) -> np.ndarray:
        return ((a * b)[..., None, :, 0, 0] * self.read[j, k]) @ self.written[i, l].T

    @cached_property
    def _written(self) -> tuple[Any, np.ndarray]:
        return (used := np.nonzero(self.written.any(axis=-1))), self.written[used]

    @cached_property
    def _read(self) -> tuple[Any, np.ndarray]:
        return (used := np.nonzero(self.read.any(axis=-1))), self.read[used]


def condensed(point: FixedPoint, top: Iterable[int]) -> FixedPoint:
    """The same equation for u, with a shift and a trace in each of the blocks ``top``."""
    layout: Any = point.layout
    if not (dense := isinstance(layout, Dense)) and len(layout.weights) <= _FEW_CELLS:
        return point
    written = {*zip(point.energy.H.i, point.energy.H.l, strict=True), *((t, t) for t in top)}
    read = {*zip(*point.energy.read, strict=True), *((t, t) for t in top)}
    Z, kept, at = point.Z * layout.present, np.linalg.diagonal(layout.present).copy(), layout.slices
    present = kept[..., None] * np.eye(len(layout.owner))
    P = present * np.isin(layout.owner, [i for i, _ in written] + [k for _, k in read])
    Q = present * np.isin(layout.owner, [l for _, l in written] + [j for j, _ in read])
    for b in at:
        if (Z[:, b, b] == present[:, b, b]).all() and not (P[:, b].any() and Q[..., b].any()):
            P, Q, Z = P - Z[..., b] @ P[:, b], Q - Q[..., b] @ Z[:, b], Z - Z[..., b] @ Z[:, b]
            kept[:, b] = False
    result = copy.copy(point)
    result.mask = np.True_
    if dense:
        P, Q = P[0, kept[0]], Q[0][:, kept[0]]
        result.Z = Z[:, kept[0]][..., kept[0]]
        result.layout = _Condensed(
            layout.weights,
            {(i, l): _Word.of(P[:, at[i]] @ Q[at[l]]) for i, l in written},
            {(j, k): _Word.of(P[:, at[k]] * layout.shares[j] @ Q[at[j]]) for j, k in read},
            kept.sum(),
        )
        return result
    across = kept[:, None] & kept[..., None] & ~np.eye(len(at), dtype=bool)
    words = (P[:, :, i, None] * Q[:, None, l] for i, l in written)
    if any(word[across].any() for word in (Z, *words)):
        return point
    tables = np.zeros((2, len(at), len(at), kept.sum()), dtype=Z.dtype)
    for i, l in written:
        tables[0, i, l] = (P[:, :, i] * Q[:, l])[kept]
    for j, k in read:
        tables[1, j, k] = (P[:, :, k] * Q[:, j] * layout.weights[:, j, None])[kept]
    result.Z = np.linalg.diagonal(Z)[kept][:, None, None]
    result.layout = _Diagonal(layout.weights, *tables)
    return result
