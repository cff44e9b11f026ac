"""The self-energy H: what the random matrices of a pencil add to its fixed point.

A random matrix at block (i, j) pairs with its adjoint at (k, l), and adds to ``H[i, l]``. For a
Gaussian matrix that term is linear, a multiple of ``G[j, k]``. For a Haar matrix it is a multiple
of an entry of the cavity K, which is G without the walks that step straight back:

    K = A - A S K

Here A holds the entries of G between the matrix and its adjoint, and S is the self-energy that the
adjoint makes in turn. The series of K has the free cumulants of a Haar matrix, the Catalan numbers
with alternating signs (Nica and Speicher 2006, Proposition 15.1).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .letters import Part, RandomLetter

Entry = tuple[int, int]
Link = tuple[int, int, int, int]  # (i, l, j, k): entry (i, l) has a term in entry (j, k)
Place = tuple[RandomLetter, int, int]
Table = dict[Link, Any]  # of factors, which are all formulas or all numbers
Weight = Callable[[RandomLetter], Any]


class Port(NamedTuple):
    """A row and column of K: where some columns of a Haar matrix meet a block of the pencil."""

    matrix: tuple[Any, ...]
    cols: Part | None
    block: int


class _End(NamedTuple):
    """One of a pair, turned so that its columns face the other. They meet the block ``inner``."""

    letter: RandomLetter
    outer: int
    inner: int
    coefficient: Any

    @property
    def ports(self) -> tuple[Port, Port]:
        """The outer one and the inner one."""
        letter, back = self.letter, self.letter.adjoint()
        return Port(back.whole, back.cols, self.outer), Port(letter.whole, letter.cols, self.inner)


def _ends(random: Mapping[Place, Any]) -> list[_End]:
    return [_End(*place, coefficient) for place, coefficient in random.items()]


def _indices(table: Iterable[Link]) -> np.ndarray:
    return np.array(list(table), dtype=int).reshape(-1, 4).T


@dataclass(frozen=True)
class SelfEnergy:
    """H as three linear maps. G and K share one array: the ``order`` blocks, then the ``ports``.

    ``links`` gives H from G and K, ``reads`` gives A from G, and ``returns`` gives S from K.
    """

    order: int
    ports: tuple[Port, ...]
    links: Table
    reads: Table
    returns: Table

    @classmethod
    def of(
        cls, order: int, random: Mapping[Place, Any], weight: Weight = attrgetter("weight")
    ) -> "SelfEnergy":
        """Pair each random matrix with its adjoint. ``random`` has each place's coefficient."""
        adjoints = [_End(letter.adjoint(), l, k, c) for (letter, k, l), c in random.items()]
        return cls._paired(order, _ends(random), adjoints, weight, twisted=False)

    @classmethod
    def ladder(
        cls, order: int, random: Mapping[Place, Any], weight: Weight, twisted: bool
    ) -> "SelfEnergy":
        """Pair the matrices of a pencil with those of its adjoint, or if twisted its transpose."""
        ends = _ends(random)
        others = [end._replace(coefficient=end.coefficient.conjugate()) for end in ends]
        return cls._paired(order, ends, ends if twisted else others, weight, twisted)

    @classmethod
    def _paired(
        cls, order: int, left: list[_End], right: list[_End], weight: Weight, twisted: bool
    ) -> "SelfEnergy":
        ports = dict.fromkeys(port for end in left if end.letter.cols for port in end.ports)
        index = {port: order + k for k, port in enumerate(ports)}
        partners = defaultdict(list)
        for end in right:
            partners[(end.letter.conjugate() if twisted else end.letter).whole].append(end)
        links: Table = defaultdict(int)
        reads: Table = {}
        returns: Table = defaultdict(int)
        for a in left:
            scale = weight(a.letter)
            for b in partners[a.letter.whole]:
                product = a.coefficient * b.coefficient
                if not a.letter.cols:
                    links[a.outer, b.outer, a.inner, b.inner] += scale * product
                    continue
                i, j, l, k = (index[port] for port in a.ports + b.ports)
                returns[i, l, j, k] += product
                # Different parts of a Haar matrix's rows or columns are orthogonal.
                if a.letter.rows == b.letter.rows:
                    links[a.outer, b.outer, j, k] += product
                if a.letter.cols == b.letter.cols:
                    reads[j, k, a.inner, b.inner] = scale
        return cls(order, tuple(ports), dict(links), reads, dict(returns))

    @property
    def size(self) -> int:
        return self.order + len(self.ports)

    @property
    def tables(self) -> tuple[Table, Table, Table]:
        return self.links, self.reads, self.returns

    @property
    def factors(self) -> list[Any]:
        return [factor for table in self.tables for factor in table.values()]

    def with_factors(self, factors: Iterable[Any]) -> "SelfEnergy":
        """The same maps with other ``factors``, such as their values."""
        each = iter(factors)
        tables = (dict(zip(table, each, strict=False)) for table in self.tables)
        return SelfEnergy(self.order, self.ports, *tables)

    def pruned(self, entries: Iterable[Entry]) -> tuple["SelfEnergy", np.ndarray]:
        """Without the terms that vanish if Z has these entries, and where G and K need not.

        That is the smallest pattern which the fixed point maps into itself.
        """
        tables = [{link: c for link, c in table.items() if c != 0} for table in self.tables]
        indices = [_indices(table) for table in tables]
        pattern = np.diag(np.arange(self.size) < self.order)
        for entry in entries:
            pattern[entry] = True
        n = self.order
        while True:  # the pattern grows, or this ends
            H, A, S = terms = np.zeros((3, *pattern.shape), dtype=bool)
            for term, (i, l, j, k) in zip(terms, indices, strict=True):
                term[i[pattern[j, k]], l[pattern[j, k]]] = True
            grown = pattern | H | A
            grown[:n, :n] |= pattern[:n, :n] @ pattern[:n, :n]
            grown[n:, n:] |= A[n:, n:] @ S[n:, n:] @ pattern[n:, n:]
            if (grown == pattern).all():
                break
            pattern = grown
        live = ({link: c for link, c in table.items() if pattern[link[2:]]} for table in tables)
        return SelfEnergy(n, self.ports, *live), pattern

    def diff(self, parameter: sp.Symbol) -> "SelfEnergy":
        """For ``[[G, dG], [0, G]]``, and likewise K."""
        n, m = self.order, len(self.ports)
        first = [*range(n), *range(2 * n, 2 * n + m)]
        second = [*range(n, 2 * n), *range(2 * n + m, 2 * n + 2 * m)]

        def doubled(table: Table) -> Iterator[tuple[Link, sp.Expr]]:
            for (i, l, j, k), value in table.items():
                yield (first[i], first[l], first[j], first[k]), value
                yield (second[i], second[l], second[j], second[k]), value
                yield (first[i], second[l], first[j], second[k]), value
                yield (first[i], second[l], first[j], first[k]), value.diff(parameter)

        ports = self.ports + tuple(port._replace(block=port.block + n) for port in self.ports)
        return SelfEnergy(2 * n, ports, *(dict(doubled(table)) for table in self.tables))

    def cavity_terms(self, entry: Entry) -> Iterator[tuple[sp.Expr, tuple[Entry, ...]]]:
        """An entry of ``A - A S K``, as factors times products of entries of G and K."""
        p, q = entry
        for (row, col, j, k), factor in self.reads.items():
            if row == p:
                if col == q:
                    yield factor, ((j, k),)
                for (left, right, r, s), other in self.returns.items():
                    if left == col:
                        yield -factor * other, ((j, k), (r, s), (right, q))
