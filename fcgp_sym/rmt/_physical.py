"""The physical root of the fixed point.

For any pencil Q, the matrix ``[[t, Q], [-Q*, t]]`` has a positive real part, and its fixed point
has exactly one root that does too (Helton, Rashidi Far and Speicher 2007). That root is followed as
t falls. It reaches a root G of Q's own fixed point if and only if the map that carries
fluctuations, ``a -> E[g* H(a) g]``, contracts at G. So the contraction proves that G is physical.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._algebra.pencil import Letter, pairings
from ._layout import Cells, Dense
from ._newton import FixedPoint, extrapolate

_MARGIN = 1e-10
_SMALLEST_T = 1e-80


@dataclass(frozen=True)
class NumericPencil:
    """A pencil in numbers. ``summed`` is a letter's variance times its number of columns."""

    Z: np.ndarray
    layout: Cells
    random: dict[tuple[Letter, int, int], complex]
    summed: dict[Letter, float]

    @property
    def order(self) -> int:
        return len(self.layout.dims)

    def fixed_point(self, entries: np.ndarray | bool = False) -> FixedPoint:
        pairs = list(pairings(self.random))
        factors = [self.summed[a[0]] * self.random[a] * self.random[b] for a, b, _ in pairs]
        links = [link for *_, link in pairs]
        return FixedPoint(self.Z, self.layout, links, np.array(factors), entries)

    def ladder(self, other: Any = np.conj) -> FixedPoint:
        """The links of Q with its transpose, whose coefficients have gone through ``other``."""
        pairs = [(a, b) for a in self.random for b in self.random if a[0] == b[0]]
        factors = [self.summed[a[0]] * self.random[a] * other(self.random[b]) for a, b in pairs]
        links = [(a[1], b[1], a[2], b[2]) for a, b in pairs]
        return FixedPoint(self.Z, self.layout, links, np.array(factors), True)

    def contraction(self, g: np.ndarray) -> np.ndarray:
        """The spectral radius of the map that carries fluctuations, at the resolvent g."""
        T = self.ladder().jacobian(g, g.conj().mT)
        if not np.isfinite(T).all():  # fluctuations grow past the range of floats
            return np.full(T.shape[:-2], np.inf)
        return abs(np.linalg.eigvals(T)).max(axis=-1, initial=0)

    def doubled(self) -> FixedPoint:
        """The fixed point of ``[[0, Q], [-Q*, 0]]``."""
        n, random, zero = self.order, {}, np.zeros_like(self.Z)
        for (letter, i, j), c in self.random.items():
            random[letter, i, n + j] = c
            random[Letter(letter.matrix, not letter.transposed), n + j, i] = -np.conj(c)
        Z = np.block([[zero, self.Z], [-self.Z.conj().mT, zero]])
        layout = self.layout.take(np.arange(2 * n) % n)
        return NumericPencil(Z, layout, random, self.summed).fixed_point()

    def magnitudes(self) -> np.ndarray:
        """The rough norm of each block."""
        norms = self.layout.norms(self.Z)
        for (letter, i, j), c in self.random.items():
            longer = max(self.summed[Letter(letter.matrix, side)] for side in (False, True))
            norms[i, j] += abs(c) * longer**0.5
        return norms

    def part(self, blocks: np.ndarray, left: np.ndarray, right: np.ndarray) -> "NumericPencil":
        """The rows and columns ``blocks``, scaled from the left and the right."""
        at = {block: k for k, block in enumerate(blocks)}
        random = {
            (letter, at[i], at[j]): left[at[i]] * c * right[at[j]]
            for (letter, i, j), c in self.random.items()
            if i in at and j in at
        }
        rows, layout = self.layout.rows(blocks), self.layout.take(blocks)
        Z = left[layout.owner, None] * self.Z[:, rows[:, None], rows] * right[layout.owner]
        return NumericPencil(Z, layout, random, self.summed)


def physical_start(pencil: NumericPencil) -> np.ndarray:
    """The physical G on the diagonal of the pencil's block triangular form, and zero off it.

    The equations for the rest are linear, so Newton's method has no other root to go to.
    """
    present = np.count_nonzero(pencil.layout.weights, axis=0) > 0
    norms = pencil.magnitudes() * present * present[:, None]
    labels = connected_components(norms > 0, connection="strong")[1]
    G = np.zeros(norms.shape, dtype=pencil.Z.dtype)
    roots = {}
    for label in np.unique(labels[present]):
        blocks = np.flatnonzero(labels == label)
        left, right = _balance(norms[np.ix_(blocks, blocks)])
        part = pencil.part(blocks, left, right)
        # An inverse often appears twice.
        key = part.Z.tobytes(), part.layout.weights.tobytes(), tuple(part.random.items())
        if key not in roots:
            roots[key] = _follow(part)
        G[np.ix_(blocks, blocks)] = right[:, None] * roots[key] * left
    return G


def _singular() -> ValueError:
    return ValueError(
        "expr is singular at these values, or too nearly so to resolve: it inverts a matrix whose "
        "singular values reach zero. Add a ridge, such as gamma * Identity(size), or change the "
        "sizes."
    )


def _balance(norms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales for rows and columns that bring each to unit sum, whatever the user's units."""
    n, (i, j) = len(norms), norms.nonzero()
    if not (norms.any(axis=0).all() and norms.any(axis=1).all()):
        raise _singular()
    incidence = np.eye(2 * n)[i] + np.eye(2 * n)[n + j]
    left, right = np.exp(np.linalg.lstsq(incidence, -np.log(norms[i, j]))[0]).reshape(2, n)
    for _ in range(30):
        left = 1 / (norms @ right)
        right = 1 / (left @ norms)
    return left, right


def _is_positive(G: np.ndarray) -> bool:
    real_part = G + G.conj().T
    diagonal = real_part.diagonal().real
    if not (diagonal > 0).all():
        return False
    return np.linalg.eigvalsh(real_part / diagonal**0.5 / diagonal[:, None] ** 0.5)[0] > -1e-6


def _guess(pencil: NumericPencil, plain: FixedPoint) -> np.ndarray | None:
    """The root that plain iteration nears, if it contracts: large blocks are dear to double."""
    u = np.zeros(len(plain.j), dtype=pencil.Z.dtype)
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        for _ in range(4):
            u = (u + plain.unknowns(plain.mean(plain.resolvent(u)))) / 2
        root = plain.search(u, 1e-9)
        if root is not None and pencil.contraction(g := plain.resolvent(root)) < 1 - _MARGIN:
            return plain.mean(g)
    return None


def _follow(pencil: NumericPencil) -> np.ndarray:
    """Lower t until Newton's method, run from there at t = 0, finds a root that contracts."""
    n, plain = pencil.order, pencil.fixed_point()
    if not pencil.random:
        if plain.newton(np.zeros(0), 1) is None:
            raise _singular()
        return plain.mean(plain.resolvent(np.zeros(0)))
    if isinstance(pencil.layout, Dense) and (guess := _guess(pencil, plain)) is not None:
        return guess
    doubled = pencil.doubled()
    Z, identity = doubled.Z, np.eye(doubled.Z.shape[-1])
    t, step = 4.0, 1.0  # each stage divides t by exp(step)
    now, last_step = doubled.unknowns(np.eye(2 * n, dtype=Z.dtype) / t), np.inf
    before = now
    while t > _SMALLEST_T and step > 0.01:
        doubled.Z = Z + t * np.exp(-step) * identity
        u = doubled.search(extrapolate(before, now, step / last_step), min(t, 1e-3))
        if u is None or not _is_positive(G := doubled.mean(doubled.resolvent(u))):
            step /= 2
            continue
        t, before, now, last_step, step = t * np.exp(-step), now, u, step, min(1.5 * step, 10)
        # t G on the diagonal is the share of singular values below t.
        if t * G.diagonal().real.max() < 0.5:
            u = plain.search(plain.unknowns(G[n:, :n]), 1e-9)
            if u is not None and pencil.contraction(g := plain.resolvent(u)) < 1 - _MARGIN:
                return plain.mean(g)
    raise _singular()
