"""The operator-valued fixed point of a pencil (Far, Oraby, Bryc and Speicher 2006).

With ``G[i, j]`` the normalised trace of block (i, j) of the pencil's inverse,

    G = E[(Z - H(G))^-1]

where Z is the pencil's part that is not random, E takes the normalised trace of each block, and the
self-energy H pairs each Gaussian matrix with its transpose.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from .linearize import Entry, Letter, Output, Pencil
from .matrices import CovarianceMatrix

SOURCE = "Far, Oraby, Bryc and Speicher"

Link = tuple[int, int, int, int]  # (i, l, j, k): H[i, l] has a term in G[j, k]


@dataclass(frozen=True)
class Dyson:
    """The fixed point, with ``self_energy`` and ``outputs`` cut down to the ``support`` of G."""

    order: int
    constant: dict[Entry, sp.Expr]
    fixed: dict[tuple[Letter, int, int], sp.Expr]
    self_energy: dict[Link, sp.Expr]
    support: frozenset[Entry]
    inverted: tuple[int, ...]
    covariances: tuple[CovarianceMatrix, ...]
    outputs: tuple[Output, ...]

    def matrix(self, G: Callable[[Entry], sp.Expr]) -> sp.Matrix:
        """``Z - H(G)`` at one eigenvalue of the covariances."""
        M = sp.Matrix(self.order, self.order, lambda i, j: self.constant.get((i, j), 0))
        for (i, l, j, k), value in self.self_energy.items():
            M[i, l] -= value * G((j, k))
        return M

    def diff(self, parameter: sp.Symbol) -> "Dyson":
        """The fixed point of ``[[G, dG], [0, G]]``, whose outputs are the derivatives."""
        n = self.order

        def doubled(entries: dict[Any, sp.Expr]) -> Iterator[tuple[Any, sp.Expr]]:
            for (*letter, i, j), value in entries.items():
                yield from (((*letter, i, j), value), ((*letter, i + n, j + n), value))
                yield (*letter, i, j + n), value.diff(parameter)

        links = {}
        for (i, l, j, k), value in self.self_energy.items():
            links[i, l, j, k] = links[i + n, l + n, j + n, k + n] = value
            links[i, l + n, j, k + n] = value
            links[i, l + n, j, k] = value.diff(parameter)
        outputs = [
            Output(
                output.offset.diff(parameter),
                {(i, j + n): c for (i, j), c in output.coefficients.items()}
                | {entry: c.diff(parameter) for entry, c in output.coefficients.items()},
            )
            for output in self.outputs
        ]
        inverted = self.inverted + tuple(i + n for i in self.inverted)
        constant, fixed = dict(doubled(self.constant)), dict(doubled(self.fixed))
        return _pruned(2 * n, constant, fixed, links, inverted, self.covariances, outputs)


def pairings(letters: Iterable[tuple[Letter, int, int]]) -> Iterator[tuple[Any, Any, Link]]:
    """Each way to pair a matrix at (i, j) with its transpose at (k, l), and the link it makes."""
    places = defaultdict(list)
    for place in letters:
        places[place[0]].append(place)
    for letter, firsts in places.items():
        for first in firsts:
            for second in places.get(Letter(letter.matrix, not letter.transposed), ()):
                yield first, second, (first[1], second[2], first[2], second[1])


def support(order: int, entries: Iterable[Entry], links: Iterable[Link]) -> np.ndarray:
    """Where G can differ from zero: the smallest pattern that the fixed point maps into itself."""
    pattern = np.eye(order, dtype=bool)
    for entry in entries:
        pattern[entry] = True
    i, l, j, k = np.array(list(links), dtype=int).reshape(-1, 4).T
    while True:
        grown = pattern @ pattern
        grown[i[pattern[j, k]], l[pattern[j, k]]] = True
        if (grown == pattern).all():
            return pattern
        pattern = grown


def dyson(pencil: Pencil) -> Dyson:
    """Derive the fixed point of a pencil."""
    links: dict[Link, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for first, second, link in pairings(pencil.random):
        summed = first[0].matrix.variance * pencil.sizes[first[2]]
        links[link] += summed * pencil.random[first] * pencil.random[second]
    order, constant = len(pencil.sizes), pencil.constant
    return _pruned(
        order, constant, pencil.fixed, links, pencil.inverted, pencil.covariances, pencil.outputs
    )


def _pruned(
    order: int,
    constant: dict[Entry, sp.Expr],
    fixed: dict[tuple[Letter, int, int], sp.Expr],
    links: dict[Link, sp.Expr],
    inverted: tuple[int, ...],
    covariances: tuple[CovarianceMatrix, ...],
    outputs: Iterable[Output],
) -> Dyson:
    constant = {entry: value for entry, value in constant.items() if value != 0}
    links = {link: value for link, value in links.items() if value != 0}
    fixed = {place: value for place, value in fixed.items() if value != 0}
    entries = [*constant, *(place[1:] for place in fixed)]
    alive = frozenset((i, j) for i, j in np.argwhere(support(order, entries, links)).tolist())
    links = {link: value for link, value in links.items() if link[2:] in alive}
    outputs = tuple(
        Output(o.offset, {e: c for e, c in o.coefficients.items() if e in alive and c != 0})
        for o in outputs
    )
    return Dyson(order, constant, fixed, links, alive, inverted, covariances, outputs)
