"""How the blocks of a pencil are laid out in an array, with the axes (..., cell, row, column).

Where the fixed matrices share a basis, each cell is one of their eigenvalues and a block is one
number. Otherwise there is one cell, with every block at its full size.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.precision import mp


@dataclass(frozen=True)
class Cells:
    """``weights[cell, block]`` is the cell's share of the block; with none, it is absent there."""

    weights: np.ndarray

    @cached_property
    def dims(self) -> np.ndarray:
        return np.ones(self.weights.shape[1], dtype=int)

    @cached_property
    def owner(self) -> np.ndarray:
        """The block of each row."""
        return np.repeat(np.arange(len(self.dims)), self.dims)

    @cached_property
    def slices(self) -> list[slice]:
        return [
            slice(end - dim, end) for dim, end in zip(self.dims, self.dims.cumsum(), strict=True)
        ]

    @cached_property
    def present(self) -> np.ndarray:
        rows = (self.weights != 0)[:, self.owner]
        return rows[:, :, None] & rows[:, None, :]

    def rows(self, blocks: np.ndarray) -> np.ndarray:
        return np.r_[tuple(self.slices[block] for block in blocks)]

    def take(self, blocks: np.ndarray) -> "Cells":
        return Cells(self.weights[:, blocks])

    def expand(self, H: np.ndarray) -> np.ndarray:
        """Each entry of H times an identity block."""
        return H[..., None, :, :]

    def mean(self, g: np.ndarray) -> np.ndarray:
        """The normalised trace of each block."""
        return (g * self.weights[:, :, None]).sum(axis=-3)

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def times(self, g: np.ndarray, H: np.ndarray) -> np.ndarray:
        return self.product(g, self.expand(H))

    def mean_of_product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.mean(self.product(a, b))

    def bound(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The same for positive matrices, with no cancellation."""
        return self.mean_of_product(a, b)

    def products(
        self,
        a: np.ndarray,
        b: np.ndarray,
        j: np.ndarray,
        i: np.ndarray,
        l: np.ndarray,
        k: np.ndarray,
    ) -> np.ndarray:
        """The normalised traces of ``a[j, i] b[l, k]``, with a row for each (j, k)."""
        left = (a.take(i, axis=-1) * self.weights[:, :, None]).take(j, axis=-2)
        right = b.mT.take(l, axis=-1).take(k, axis=-2)
        return np.einsum("...cab,...cab->...ab", left, right)

    def norms(self, Z: np.ndarray) -> np.ndarray:
        """The largest entry of each block."""
        largest = np.where(self.present, abs(Z), 0).reshape(-1, *Z.shape[-2:]).max(axis=0)
        starts = self.dims.cumsum() - self.dims
        return np.maximum.reduceat(np.maximum.reduceat(largest, starts, axis=0), starts, axis=1)

    def inverse(self, M: np.ndarray) -> np.ndarray:
        identity = np.broadcast_to(np.eye(M.shape[-1], dtype=int), M.shape)
        if self.present.all():
            return solve(M, identity)
        return np.where(self.present, solve(np.where(self.present, M, identity), identity), 0)


@dataclass(frozen=True)
class Dense(Cells):
    """One cell, with each row's share of its block: a row may stand for many directions."""

    shares: tuple[np.ndarray, ...]

    @cached_property
    def dims(self) -> np.ndarray:
        return np.array([len(share) for share in self.shares])

    @cached_property
    def _square(self) -> list[tuple[int, int]]:
        return [(i, j) for i, j in np.argwhere(self.dims[:, None] == self.dims)]

    def take(self, blocks: np.ndarray) -> "Dense":
        return Dense(self.weights[:, blocks], tuple(self.shares[block] for block in blocks))

    def expand(self, H: np.ndarray) -> np.ndarray:
        full = np.zeros((*H.shape[:-2], 1, len(self.owner), len(self.owner)), dtype=H.dtype)
        for i, j in self._square:
            np.einsum("...aa->...a", self._block(full, i, j))[...] = H[..., i, j, None]
        return full

    def mean(self, g: np.ndarray) -> np.ndarray:
        G = np.zeros((*g.shape[:-3], len(self.dims), len(self.dims)), dtype=g.dtype)
        for i, j in self._square:
            G[..., i, j] = np.linalg.diagonal(self._block(g, i, j)) @ self.shares[i]
        return G * self.weights.T

    def times(self, g: np.ndarray, H: np.ndarray) -> np.ndarray:
        product = np.zeros(g.shape, dtype=np.result_type(g, H))
        for i, j in self._square:
            if H[..., i, j].any():
                product[..., self.slices[j]] += (
                    g[..., self.slices[i]] * H[..., i, j, None, None, None]
                )
        return product

    def mean_of_product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        G = np.zeros((*a.shape[:-3], len(self.dims), len(self.dims)), dtype=np.result_type(a, b))
        for i, j in self._square:
            rows, cols = a[..., 0, self.slices[i], :], b[..., 0, :, self.slices[j]]
            G[..., i, j] = np.einsum("...ab,...ba->...a", rows, cols) @ self.shares[i]
        return G * self.weights.T

    def products(
        self,
        a: np.ndarray,
        b: np.ndarray,
        j: np.ndarray,
        i: np.ndarray,
        l: np.ndarray,
        k: np.ndarray,
    ) -> np.ndarray:
        table = np.zeros((*a.shape[:-3], len(j), len(i)), dtype=np.result_type(a, b))
        for row, col in np.ndindex(table.shape[-2:]):
            left, right = self._block(a, j[row], i[col]), self._block(b, l[col], k[row])
            table[..., row, col] = (left * right.mT).sum(axis=-1) @ self.shares[j[row]]
        return table * self.weights[0, j, None]

    def _block(self, g: np.ndarray, i: int, j: int) -> np.ndarray:
        return g[..., 0, self.slices[i], self.slices[j]]


def solve(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Solve ``A X = B`` along the last two axes."""
    if A.dtype != object:
        return np.linalg.solve(A, B)
    # mpmath's own solver calls a badly scaled matrix singular, and takes no advantage of zeros.
    X, n = np.empty(B.shape, dtype=object), A.shape[-1]
    for index in np.ndindex(A.shape[:-2]):
        rows = np.concatenate([A[index], B[index]], axis=1)
        for k in range(n):
            pivot = k + int(np.argmax(abs(rows[k:, k])))
            rows[[k, pivot]] = rows[[pivot, k]]
            used = np.flatnonzero(rows[k])
            rows[k, used] *= 1 / mp.convert(rows[k, k])
            for other in np.flatnonzero(rows[:, k]):
                if other != k:
                    rows[other, used] -= rows[k, used] * rows[other, k]
                    rows[other, k] = 0
        X[index] = rows[:, n:]
    return X
