"""Joint cumulants of traces of polynomials in Gaussian and fixed matrices.

A trace of a product is a ring of matrices, and so a term for the engine in ``diagrams``. Pairing
the Gaussian matrices glues the rings into a surface. Each of its faces is a closed index, which
gives a size, or the trace of a product of fixed matrices.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy as sp

from ..._base.checks import rationalise
from ..._formulas.symbols import Scalar
from ..pencil import Gaussian, Grid, Letter, cut, flat, is_leaf, leaves, like, prepared
from .canonical import Graph
from .diagrams import Skeleton, TooMuchWorkError, exponents, grow
from .tensors import SYMMETRIC_MATRIX

Word = tuple[Letter, ...]
Words = dict[Word, sp.Expr]  # a sum of products

_WORK_PER_WORD = 20
_GROWTH = 2.1  # of the work with each further pair of one matrix, at the least


class TraceProduct(NamedTuple):
    """A coefficient times a product of traces, in one of the cumulant's arguments."""

    argument: int
    coefficient: sp.Expr
    rings: tuple[Word, ...]


def _sum(parts: Sequence[Any], factor: Scalar = 1) -> Any:
    if isinstance(parts[0], list):
        return [_sum(row, factor) for row in zip(*parts, strict=True)]
    total: dict[Word, list[sp.Expr]] = defaultdict(list)
    for part in parts:
        for word, coefficient in part.items():
            total[word].append(coefficient)
    return {word: c for word, terms in total.items() if (c := factor * sp.Add(*terms)) != 0}


def _times(node: sp.MatrixExpr, transposed: bool, right: Any, most: float) -> Any:
    """Multiply out ``node`` times a block column of polynomials."""
    if sum(map(len, flat(right))) > most:
        raise TooMuchWorkError
    if isinstance(node, Grid):
        rows = node.blocks(transposed)
        parts = right if len(rows[0]) > 1 else [right]
        column = [
            _sum([_times(x, transposed, part, most) for x, part in zip(row, parts, strict=True)])
            for row in rows
        ]
        return column if len(rows) > 1 else column[0]
    if isinstance(node, sp.Identity | sp.ZeroMatrix):
        return right if node.is_Identity else {}
    inverse = isinstance(node, sp.MatPow) and node.exp.is_negative
    if inverse and node.has(Gaussian, Grid):
        raise ValueError(
            "traces must be polynomial in the Gaussian and the block matrices, but one is "
            "inverted. rmt.trace gives the leading order of an inverse."
        )
    if inverse or is_leaf(node):
        return {(Letter.of(node, transposed), *word): c for word, c in right.items()}
    if isinstance(node, sp.Transpose):
        return _times(node.arg, not transposed, right, most)
    if isinstance(node, sp.MatAdd):
        return _sum([_times(term, transposed, right, most) for term in node.args])
    power = isinstance(node, sp.MatPow)
    factors = [node.base] * int(node.exp) if power else [x for x in node.args if x.is_Matrix]
    for factor in factors if transposed else reversed(factors):
        right = _times(factor, transposed, right, most)
    scalars = () if power else (x for x in node.args if not x.is_Matrix)
    return _sum([right], rationalise(sp.Mul(*scalars)))


def _least(word: Word, order: dict[sp.MatrixExpr, int]) -> Word:
    """One spelling of a trace, among its rotations and those of its transpose."""
    back = tuple(Letter.of(matrix, not transposed) for matrix, transposed in reversed(word))
    turns = (way[k:] + way[:k] for way in (word, back) for k in range(len(word)))
    return min(turns, key=lambda turn: [2 * order.setdefault(x, len(order)) + t for x, t in turn])


def _rings(matrix: sp.MatrixExpr, order: dict[sp.MatrixExpr, int], most: float) -> Words:
    """The trace of a prepared expression. The empty word stands for 1, not for the size."""
    parts, found = cut(matrix), []
    for k, size in enumerate(sizes := flat(parts)):
        column = like(parts, ({(): sp.S.One} if j == k else {} for j in range(len(sizes))))
        for word, c in flat(_times(matrix, False, column, most))[k].items():
            found.append({_least(word, order): c} if word else {(): c * size})
    return _sum([{}, *found])


def terms_of(arguments: Sequence[sp.Expr], max_work: float) -> list[TraceProduct]:
    """Multiply out polynomials in traces."""
    traces = sorted(sp.Tuple(*arguments).atoms(sp.Trace), key=sp.default_sort_key)
    matrices = prepared(*(trace.arg for trace in traces))
    order = {leaf: 0 for matrix in matrices for leaf in leaves(matrix)}
    order = {leaf: k for k, leaf in enumerate(sorted(order, key=str))}
    names: dict[Word, sp.Expr] = defaultdict(sp.Dummy, {(): sp.S.One})
    sums = {
        trace: sp.Add(
            *(c * names[w] for w, c in _rings(x, order, max_work / _WORK_PER_WORD).items())
        )
        for trace, x in zip(traces, matrices, strict=True)
    }
    words, terms = {name: word for word, name in names.items() if word}, []
    for number, argument in enumerate(arguments):
        expanded = sp.expand(rationalise(argument.xreplace(sums)), power_exp=False, log=False)
        for product, coefficient in expanded.as_coefficients_dict(*words, sp.Dummy()).items():
            powers = product.as_powers_dict() if product != 1 else {}
            if coefficient.has(sp.MatrixSymbol) or not all(
                x in words and power.is_Integer and power > 0 for x, power in powers.items()
            ):
                raise ValueError(
                    "traces must be traces, such as sympy.Trace(X * X.T), or sums and products of "
                    f"them, not {argument}."
                )
            rings = tuple(words[x] for x, power in powers.items() for _ in range(power))
            terms.append(TraceProduct(number, coefficient, rings))
    return terms


def _faces(graph: Graph, fixed: list[sp.MatrixExpr]) -> Iterator[Word]:
    """The rings of fixed matrices that are left when all others are paired."""
    left = [(fixed[-1 - label], legs) for label, legs in graph if label < 0]
    order = {matrix: k for k, matrix in enumerate(fixed)}
    while left:
        word, at = [], left[0][1][0]
        while found := next((factor for factor in left if at in factor[1]), None):
            left.remove(found)
            matrix, (row, column) = found
            word.append(Letter.of(matrix, row != at))
            at = row + column - at
        yield _least(tuple(word), order)


def _graph(term: TraceProduct, label: dict[sp.MatrixExpr, int]) -> Graph:
    graph: list[tuple[int, tuple[int, ...]]] = [(term.argument, ())]
    start = 0
    for ring in term.rings:
        for k, (matrix, transposed) in enumerate(ring):
            legs = start + k, start + (k + 1) % len(ring)
            graph.append((label[matrix], legs[::-1] if transposed else legs))
        start += len(ring)
    return tuple(graph)


def surfaces(
    terms: list[TraceProduct], order: int, max_work: float
) -> Iterator[tuple[sp.Rational, int, sp.Expr, list[Word]]]:
    """The connected pairings, in groups: their genus, number, coefficient and fixed traces.

    A surface that cannot be oriented has half its number of cross-caps for a genus.
    """
    counts = [Counter(matrix for ring in term.rings for matrix, _ in ring) for term in terms]
    matrices = sorted(set().union(*counts), key=str)
    random = [x for x in matrices if isinstance(x, Gaussian)]
    fixed = [x for x in matrices if x not in random]
    for matrix in random:
        degrees: Counter[int] = Counter()
        for term, count in zip(terms, counts, strict=True):
            degrees |= Counter({term.argument: count[matrix]})
        if degrees.total() / 2 * math.log(_GROWTH) > math.log(max_work / 10):
            raise TooMuchWorkError
    label = {x: order + k for k, x in enumerate(random)} | {x: -1 - k for k, x in enumerate(fixed)}
    symmetric = tuple(label[x] for x in fixed if not Letter.of(x, True).transposed)
    sizes = list(dict.fromkeys(sp.expand(size) for x in random for size in x.shape))
    skeleton = Skeleton(
        order,
        tuple(_graph(term, label) for term in terms),
        tuple(tuple(sizes.index(sp.expand(size)) for size in x.shape) for x in random),
        tuple((k, SYMMETRIC_MATRIX) for k in symmetric),
        joint=True,
    )
    for graph, tally in grow(skeleton, order, max_work)[0].items():
        faces = list(_faces(graph, fixed))
        for packed, pairings in tally.items():
            copies, closed = exponents(skeleton, packed)
            letters = sum((counts[k] for k in copies), Counter())
            coefficient = sp.Mul(
                *(terms[k].coefficient for k in copies),
                *(x.variance ** (letters[x] // 2) for x in random),
                *(sizes[k] for k in closed),
            )
            # Euler's formula. The traces in one product count as joined, as if by a thin tube.
            vertices = sum(2 - len(terms[k].rings) for k in copies)
            edges = sum(letters[x] for x in random) // 2
            euler = vertices - edges + len(closed) + len(faces)
            yield 1 - sp.Rational(euler, 2), pairings, coefficient, faces
