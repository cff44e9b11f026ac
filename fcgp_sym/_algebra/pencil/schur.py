"""The fixed point of a pencil with fixed matrices, as equations in their traces.

The matrices do not commute, so ``Z - H(G)`` is inverted by block elimination. Scalar pivots go
first, and the inverse of each other pivot gets a name.
"""

from collections import defaultdict
from typing import Any

import sympy as sp

from .dyson import Dyson
from .scalarize import System, cavity, entry_name
from .words import Speller

Words = dict[tuple[sp.MatrixExpr, ...], sp.Expr]  # a sum of products of matrices
_SHORT = 60  # operations in a coefficient that is worth factoring


def _tidy(coefficient: sp.Expr) -> sp.Expr:
    return sp.factor(coefficient) if sp.count_ops(coefficient) < _SHORT else coefficient


def _add(total: Words, word: tuple[sp.MatrixExpr, ...], coefficient: sp.Expr) -> None:
    total[word] = total.get(word, 0) + coefficient
    if total[word] == 0:
        del total[word]


def in_traces(system: Dyson, sizes: tuple[sp.Expr, ...]) -> System:
    """An equation for each named inverse, then one for each entry of G and K that is needed."""
    n, sizes = system.order, sizes * (system.order // len(sizes))
    energy = system.self_energy
    needed = {link[2:] for table in energy.tables for link in table}.union(
        *(o.coefficients for o in system.outputs)
    )
    G = {entry: entry_name("G", entry, n) for entry in sorted(needed)}

    speller = Speller(letter.matrix for letter, _, _ in system.fixed)
    M: dict[tuple[int, int], Words] = defaultdict(dict)
    for entry, value in system.constant.items():
        _add(M[entry], (), value)
    for (letter, i, j), value in system.fixed.items():
        _add(M[i, j], (letter.as_matrix(),), value)
    for (i, l, j, k), value in energy.links.items():
        _add(M[i, l], (), -value * G[j, k])
    # A border, whose Schur complement is the inverse.
    for j, k in (entry for entry in G if entry[0] < n):
        M[n + j, j], M[k, n + k] = {(): sp.S.NegativeOne}, {(): sp.S.One}

    named: list[sp.Eq] = []

    def cost(entry: tuple[int, int]) -> Any:
        return set(M[entry]) != {()}, entry[0] != entry[1], -entry[0]

    while pivots := [
        (i, l) for (i, l), x in M.items() if x and max(i, l) < n and sizes[i] == sizes[l]
    ]:
        i, l = min(pivots, key=cost)
        pivot = M.pop((i, l))
        middle: tuple[sp.MatrixExpr, ...] = ()
        if set(pivot) != {()}:
            middle = (sp.MatrixSymbol(f"R_{len(named) + 1}", sizes[i], sizes[i]),)
            alike: Words = {}
            for word, c in pivot.items():
                _add(alike, (speller.product(word, sizes[i]),), c)
            terms = [speller.product([_tidy(c), *word], sizes[i]) for word, c in alike.items()]
            total = sp.MatAdd(*terms) if len(terms) > 1 else terms[0]
            named.append(sp.Eq(middle[0], sp.Inverse(total), evaluate=False))
        scale = -1 if middle else -1 / pivot[()]
        column = {row: M.pop((row, col)) for row, col in list(M) if col == l}
        line = {col: M.pop((row, col)) for row, col in list(M) if row == i}
        for row, left in column.items():
            for col, right in line.items():
                for a, x in left.items():
                    for b, y in right.items():
                        _add(M[row, col], a + middle + b, scale * x * y)

    def traced(j: int, k: int) -> sp.Expr:
        if j >= n:
            return cavity(system, (j, k), G)
        alike: Words = {}
        for word, c in M[n + j, n + k].items():
            scalar, matrix = speller.trace(word or [sp.Identity(sizes[j])], flip=False)
            if matrix.is_Identity:
                _add(alike, (), c * scalar * matrix.rows / sizes[j])
            else:
                _add(alike, (matrix,), c * scalar / sizes[j])
        return sp.Add(*(_tidy(c) * sp.Mul(*map(sp.Trace, word)) for word, c in alike.items()))

    equations = (*named, *(sp.Eq(x, traced(*entry), evaluate=False) for entry, x in G.items()))
    values = tuple(
        output.offset + sp.Add(*(c * G[entry] for entry, c in output.coefficients.items()))
        for output in system.outputs
    )
    return System({symbol: entry for entry, symbol in G.items()}, {}, equations, values)
