"""Diagrams as SymPy expressions: traces where they are matrix products, else indexed sums."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping

import sympy as sp

from ..._formulas.formula import Formula
from .canonical import merged
from .tensors import Factors, Letter, Polynomial
from .terms import expand, summed_over


def index_symbols(net: Formula) -> Iterator[sp.Symbol]:
    """Names for summed indices, avoiding the network's parameters."""
    taken = {symbol.name for symbol in net.free_symbols}
    taken |= {net.input.name, *(() if net.output is None else (net.output[0].name,))}
    numbered = (f"i{number}" for number in itertools.count(1))
    names = itertools.chain("ijklpqrs", numbered)
    return (sp.Symbol(name, integer=True) for name in names if name not in taken)


def as_matrix(letter: Letter) -> sp.MatrixExpr:
    """A letter of rank one or two as a column or a matrix."""
    return sp.MatrixSymbol(letter.name, *(*letter.shape, 1)[:2])


def entry(letter: Letter, indices: list[sp.Symbol]) -> sp.Expr:
    if not letter.shape:
        return sp.Symbol(letter.name)
    return sp.IndexedBase(letter.name, letter.shape)[tuple(indices)]


def components(factors: Factors) -> list[Factors]:
    """Split a product into the parts that share no index."""
    root = merged([(legs[0], leg) for _, legs in factors for leg in legs])
    parts: dict[int, Factors] = {}
    for place, factor in enumerate(factors):
        key = root[factor[1][0]] if factor[1] else -1 - place
        parts[key] = (*parts.get(key, ()), factor)
    return list(parts.values())


def _word(factors: Factors, start: int, flipped: bool) -> list[tuple[Letter, bool]]:
    """Read a ring or a chain from one factor on; each letter says whether it is transposed."""
    left, word = list(factors), []
    while True:
        letter, legs = left.pop(start)
        word.append((letter, flipped and (letter.symmetry is None)))
        if not left:
            return word
        index = legs[0] if flipped else legs[-1]
        start = next(place for place, (_, other) in enumerate(left) if index in other)
        flipped = left[start][1][0] != index


def _trace(factors: Factors, matrices: Mapping[Letter, sp.MatrixExpr]) -> sp.Expr:
    ends = [(place, True) for place, (_, legs) in enumerate(factors) if len(legs) == 1]
    starts = ends or itertools.product(range(len(factors)), (True, False))
    word = min(
        (_word(factors, *start) for start in starts),
        key=lambda word: [
            (a in matrices, not flipped, a.name[0] != "X", a.name) for a, flipped in word
        ],
    )
    period = next(p for p in range(1, len(word) + 1) if word == word[:p] * (len(word) // p))
    terms = [
        (matrices.get(letter) or as_matrix(letter), flipped) for letter, flipped in word[:period]
    ]
    product = [matrix.T if flipped else matrix for matrix, flipped in terms]
    unit = sp.MatMul(*product) if period > 1 else product[0]
    return sp.Trace(unit if period == len(word) else sp.MatPow(unit, len(word) // period))


def _indexed_sum(factors: Factors, net: Formula) -> sp.Expr:
    sizes = {
        a: size for letter, legs in factors for a, size in zip(legs, letter.shape, strict=True)
    }
    names = dict(zip(sizes, index_symbols(net), strict=False))
    body = sp.Mul(*(entry(letter, [names[a] for a in legs]) for letter, legs in factors))
    return summed_over(body, {names[a]: size for a, size in sizes.items()})


def to_sympy(
    scalar: Polynomial, net: Formula, matrices: Mapping[Letter, sp.MatrixExpr] | None = None
) -> sp.Expr:
    """Write a polynomial without open legs; ``matrices`` spells out some of its letters."""
    if aliases := expand(net).aliases:
        scalar = scalar.substitute({old: Polynomial.of(new) for old, new in aliases.items()})
    traces = all(
        max((len(legs) for _, legs in factors), default=0) <= 2
        and set(Counter(a for _, legs in factors for a in legs).values()) <= {2}
        for factors, _ in scalar.terms
    )

    def written(part: Factors) -> sp.Expr:
        return _trace(part, matrices or {}) if traces and part[0][1] else _indexed_sum(part, net)

    return sp.Add(
        *(
            sp.Mul(sp.factor(coefficient), *map(written, components(factors)))
            for (factors, _), coefficient in scalar.terms.items()
        )
    )
