"""A self-energy in numbers: H from the unknowns u, and the unknowns again from G.

u holds the entries of G and of the cavity K that the self-energy reads. Those of G are their own
image. Those of K have the image ``(1 + A S)^-1 A``, with A from G and S from u, which like G keeps
a positive real part.
"""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from .._algebra.pencil import Port, SelfEnergy
from ._layout import solve


class _Map:
    """A linear map to a matrix: term t adds ``factors[t]`` times entry (j, k) to entry (i, l)."""

    def __init__(self, table: dict[Any, Any], start: int, size: int) -> None:
        links = np.array(list(table), dtype=int).reshape(-1, 4)
        order = np.lexsort(links.T[[1, 0, 3, 2]])  # by the entry that they read
        i, l, self.j, self.k = links[order].T
        self.i, self.l, self.shape = i - start, l - start, (size, size)
        self.factors = np.array([*table.values()], dtype=int)[order]

    def with_factors(self, factors: np.ndarray) -> "_Map":
        """From a map whose factors are their own places in a list."""
        other = copy.copy(self)
        other.factors = factors[self.factors]
        return other

    def __call__(self, read: np.ndarray, sign: Callable[..., Any] = np.asarray) -> np.ndarray:
        terms = sign(read * self.factors)
        matrix = np.zeros((*read.shape[:-1], *self.shape), dtype=terms.dtype)
        np.add.at(matrix.T, (self.l, self.i), terms.T)
        return matrix


class Energy:
    """The self-energy, without the terms that vanish. Make it with ``Energy.of``.

    Unknown t is entry ``(j[t], k[t])``; the first ``linear`` are of G. ``read`` has the entries of
    G that the image depends on.
    """

    @staticmethod
    def of(energy: SelfEnergy, entries: np.ndarray) -> "Energy":
        """``entries`` marks the blocks that Z has, and any further entries of G and K to keep."""
        links = tuple(tuple(table) for table in energy.tables)
        factors = np.array([0, *energy.factors])
        places = tuple((np.arange(len(factors)) * (factors != 0))[1:].tolist())
        other = copy.copy(_wired(energy.order, energy.ports, links, places, entries.tobytes()))
        other.H, other.A, other.S = (x.with_factors(factors) for x in (other.H, other.A, other.S))
        return other

    def __init__(self, energy: SelfEnergy, entries: Iterable[tuple[int, int]]) -> None:
        energy, pattern = energy.pruned(entries)
        n, size = self.order, self.size = energy.order, energy.size
        self.pattern, self.ports = pattern[:n, :n], energy.ports
        H = self.H = _Map(energy.links, 0, n)
        A = self.A = _Map(energy.reads, n, size - n)
        S = self.S = _Map(energy.returns, n, size - n)
        keys = np.concatenate([H.j * size + H.k, S.j * size + S.k])
        unknowns, which = np.unique(keys, return_inverse=True)
        self.j, self.k = np.divmod(unknowns, size)
        self.of_link, self.of_return = which[: len(H.j)], which[len(H.j) :]
        self.linked, self.firsts = np.unique(self.of_link, return_index=True)
        self.linear = np.count_nonzero(self.j < n)
        self.read = np.append(self.j[: self.linear], A.j), np.append(self.k[: self.linear], A.k)
        self.cavity = self.j[self.linear :] - n, self.k[self.linear :] - n

    def scalars(self, u: np.ndarray, sign: Callable[..., Any] = np.asarray) -> np.ndarray:
        """H, with a number for each block."""
        return self.H(u[..., self.of_link], sign)

    def by_unknown(self, by_link: np.ndarray) -> np.ndarray:
        """Slopes in the unknowns, from those in the entry of H that each link adds to."""
        slopes = by_link * self.H.factors
        if len(self.linked) < len(self.of_link):
            slopes = np.add.reduceat(slopes, self.firsts, axis=-1)
        if len(self.linked) == len(self.j):
            return slopes
        padded = np.zeros((*slopes.shape[:-1], len(self.j)), dtype=slopes.dtype)
        padded[..., self.linked] = slopes
        return padded

    def at(self, u: np.ndarray, G: np.ndarray) -> "Image":
        return HaarImage(self, u, G) if self.ports else Image(self, G)


@lru_cache(maxsize=32)
def _wired(
    order: int, ports: tuple[Port, ...], links: Any, places: tuple[int, ...], entries: bytes
) -> Energy:
    """With each factor's place in its stead: all values of the parameters share this work."""
    energy = SelfEnergy(order, ports, *map(dict.fromkeys, links)).with_factors(places)
    marked = np.frombuffer(entries, dtype=bool).reshape(energy.size, -1)
    return Energy(energy, map(tuple, np.argwhere(marked)))


class Image:
    """The unknowns that follow from G, and how they change with it, for Gaussian matrices."""

    def __init__(self, energy: Energy, G: np.ndarray) -> None:
        self.energy, self.G = energy, G

    @property
    def value(self) -> np.ndarray:
        return self.G[..., *self.energy.read]

    @property
    def state(self) -> np.ndarray:
        """G, followed on the diagonal by K."""
        return self.G

    @property
    def gain(self) -> float:
        """By how much K may exceed G."""
        return 1.0

    def change(self, dG: np.ndarray) -> np.ndarray:
        return dG[..., *self.energy.read]

    def error(self, errors: np.ndarray) -> np.ndarray:
        """A bound from those on G."""
        return errors[..., *self.energy.read]

    def slope(self, slopes: np.ndarray) -> np.ndarray:
        """The slope in u, from that of the entries that are read."""
        return slopes

    def bend(self, dG: Callable[[], np.ndarray], du: np.ndarray) -> np.ndarray | int:
        """The second derivative along a straight line in G and u."""
        return 0

    def carried(self, ladder: Energy, slopes: np.ndarray, twisted: bool) -> np.ndarray:
        """``slope`` for a ladder, whose other side is the adjoint or the transpose of this one."""
        return slopes

    def carried_change(
        self,
        ladder: Energy,
        slopes: np.ndarray,
        changed: np.ndarray,
        dG: np.ndarray,
        du: np.ndarray,
    ) -> np.ndarray:
        """The change in that of a twisted ladder, whose ``slopes`` change by ``changed``."""
        return changed


def _sandwich(
    energy: Energy, slopes: np.ndarray, left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...]
) -> np.ndarray:
    """The rows of K in a slope: ``M dA N - K dS K'``, for ``left = M, K`` and ``right = N, K'``."""
    p, q = (index[:, None] for index in energy.cavity)
    through_A, through_S = (
        a[..., p, term.i] * b[..., term.l, q] * term.factors
        for a, b, term in zip(left, right, (energy.A, energy.S), strict=True)
    )
    rows = through_A @ slopes[..., energy.linear :, :]
    np.subtract.at(rows.T, energy.of_return, through_S.T)
    return rows


class HaarImage(Image):
    """With ``M = (1 + A S)^-1`` and ``N = 1 - S K``, the cavity changes by ``M dA N - K dS K``."""

    def __init__(self, energy: Energy, u: np.ndarray, G: np.ndarray) -> None:
        super().__init__(energy, G)
        self.A, self.S = self._A(G), energy.S(u[..., energy.of_return])
        self.identity = np.eye(len(energy.ports), dtype=int)
        matrix = self.identity + self.A @ self.S
        self.M = solve(matrix, np.broadcast_to(self.identity, matrix.shape))
        self.K = self.M @ self.A

    @cached_property
    def N(self) -> np.ndarray:
        return self.identity - self.S @ self.K

    def _A(self, G: np.ndarray, sign: Callable[..., Any] = np.asarray) -> np.ndarray:
        return self.energy.A(G[..., self.energy.A.j, self.energy.A.k], sign)

    def _unknowns(self, G: np.ndarray, K: np.ndarray) -> np.ndarray:
        energy = self.energy
        linear = G[..., energy.j[: energy.linear], energy.k[: energy.linear]]
        return np.concatenate([linear, K[..., *energy.cavity]], axis=-1)

    @property
    def value(self) -> np.ndarray:
        return self._unknowns(self.G, self.K)

    @property
    def state(self) -> np.ndarray:
        n, size = self.energy.order, self.energy.size
        state = np.zeros((*self.G.shape[:-2], size, size), dtype=self.K.dtype)
        state[..., :n, :n], state[..., n:, n:] = self.G, self.K
        return state

    @property
    def gain(self) -> float:
        return abs(self.M).max()

    def change(self, dG: np.ndarray) -> np.ndarray:
        return self._unknowns(dG, self.M @ self._A(dG) @ self.N)

    def error(self, errors: np.ndarray) -> np.ndarray:
        K = abs(self.K)
        own = K + K @ abs(self.S) @ K
        return self._unknowns(errors, abs(self.M) @ self._A(errors, abs) @ abs(self.N) + own)

    def slope(self, slopes: np.ndarray) -> np.ndarray:
        rows = _sandwich(self.energy, slopes, (self.M, self.K), (self.N, self.K))
        return np.concatenate([slopes[..., : self.energy.linear, :], rows], axis=-2)

    def _changes(self, dG: np.ndarray, du: np.ndarray) -> tuple[np.ndarray, ...]:
        """Those of A, S, ``A S`` and K."""
        dA, dS = self._A(dG), self.energy.S(du[..., self.energy.of_return])
        return dA, dS, dA @ self.S + self.A @ dS, self.M @ dA @ self.N - self.K @ dS @ self.K

    def bend(self, dG: Callable[[], np.ndarray], du: np.ndarray) -> np.ndarray:
        dA, dS, dAS, dK = self._changes(dG(), du)
        return self._unknowns(0 * self.G, -2 * self.M @ (dA @ dS @ self.K + dAS @ dK))

    def carried(self, ladder: Energy, slopes: np.ndarray, twisted: bool) -> np.ndarray:
        left = self.M, self.K
        right = tuple(x.mT if twisted else x.conj().mT for x in left)
        rows = _sandwich(ladder, slopes, left, right)
        return np.concatenate([slopes[..., : ladder.linear, :], rows], axis=-2)

    def carried_change(
        self,
        ladder: Energy,
        slopes: np.ndarray,
        changed: np.ndarray,
        dG: np.ndarray,
        du: np.ndarray,
    ) -> np.ndarray:
        *_, dAS, dK = self._changes(dG, du)
        M, K, dM = self.M, self.K, -self.M @ dAS @ self.M
        rows = _sandwich(ladder, changed, (M, 0 * K), (M.mT, K.mT))
        rows += _sandwich(ladder, slopes, (dM, dK), (M.mT, K.mT))
        rows += _sandwich(ladder, slopes, (M, K), (dM.mT, dK.mT))
        return np.concatenate([changed[..., : ladder.linear, :], rows], axis=-2)
