"""Elimination of unknowns from polynomial equations."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.polys.rings import PolyElement


def eliminate(
    residuals: Iterable[sp.Expr],
    drop: Sequence[sp.Symbol],
    keep: Sequence[sp.Symbol],
    vanishes: Callable[[sp.Expr], bool] = lambda factor: True,
) -> list[sp.Expr]:
    """Return polynomials in ``keep`` that are zero wherever the residuals are.

    Unknowns go one at a time, by resultants. Each new polynomial is factored, and loses the factors
    that have no unknown or that ``vanishes`` rejects as belonging to another solution. An unknown
    that is a factor by itself goes too, unless nothing else is left.
    """
    residuals, roots = _without_radicals(list(residuals))
    unknowns = [*drop, *keep]
    _, fractions = sp.sfield([*residuals, *unknowns], domain=sp.QQ)
    ring = fractions[0].field.ring
    index = {symbol: ring.symbols.index(symbol) for symbol in unknowns}

    def as_expr(polynomial: PolyElement) -> sp.Expr:
        return polynomial.as_expr().xreplace(roots)

    def essential(polynomial: PolyElement) -> PolyElement:
        factors = [
            factor
            for factor in irreducible_factors(polynomial)
            if any(factor.degree(k) > 0 for k in index.values())
        ]
        factors = [factor for factor in factors if len(factor) > 1] or factors
        if len(factors) > 1:
            factors = [factor for factor in factors if vanishes(as_expr(factor))] or factors
        return ring.mul(factors)

    polynomials = [essential(f.numer) for f in fractions[: len(residuals)] if f]
    remaining = [index[symbol] for symbol in drop]
    while choices := [(k, f) for k in remaining for f in polynomials if f.degree(k) > 0]:
        k, pivot = min(choices, key=lambda choice: _cost(choice[0], choice[1], polynomials))
        remaining.remove(k)
        polynomials.remove(pivot)
        polynomials = [
            essential(_resultant(pivot, f, k)) if f.degree(k) > 0 else f for f in polynomials
        ]
        polynomials = list(dict.fromkeys(f for f in polynomials if not f.is_ground))
    return [as_expr(polynomial) for polynomial in sorted(polynomials, key=len)]


def _without_radicals(exprs: list[sp.Expr]) -> tuple[list[sp.Expr], dict[sp.Symbol, sp.Expr]]:
    """Give a name to the square root of each symbol that appears under one."""
    powers = set().union(*(expr.atoms(sp.Pow) for expr in exprs))
    bases = {p.base for p in powers if p.base.is_Symbol and p.exp.is_Rational and p.exp.q == 2}
    names = {base: sp.Dummy(base.name, positive=True) for base in sorted(bases, key=str)}
    squares = {base: name**2 for base, name in names.items()}
    return [e.xreplace(squares) for e in exprs], {n: sp.sqrt(base) for base, n in names.items()}


def _cost(k: int, pivot: PolyElement, polynomials: list[PolyElement]) -> tuple[int, int]:
    """The pivot's degree, then a bound on the number of terms that it creates."""
    others = [f for f in polynomials if f is not pivot and f.degree(k) > 0]
    return pivot.degree(k) * bool(others), sum(len(f) * len(pivot) ** f.degree(k) for f in others)


def _in_own_ring(polynomials: Sequence[PolyElement], first: Sequence[int] = ()) -> list[Any]:
    """Move to a ring of just the variables in use: SymPy's dense algorithms pay for each one."""
    ring = polynomials[0].ring
    used = [k for k in range(ring.ngens) if any(f.degree(k) > 0 for f in polynomials)]
    small = ring.clone(symbols=tuple(ring.symbols[k] for k in dict.fromkeys([*first, *used])))
    return [f.set_ring(small) for f in polynomials]


@lru_cache(maxsize=256)
def irreducible_factors(polynomial: PolyElement) -> list[PolyElement]:
    """The distinct irreducible factors."""
    ring = polynomial.ring
    if polynomial.is_ground:
        return []
    common = polynomial.tail_degrees()
    factors = [x for x, power in zip(ring.gens, common, strict=True) if power]
    rest = polynomial.quo_term((common, ring.domain.one)).primitive()[1]
    if rest.is_ground:
        return factors
    # Linear in a variable, with one term for a coefficient, is irreducible: the usual case.
    for k in range(ring.ngens):
        if rest.degree(k) == 1 and sum(powers[k] for powers in rest) in (1, len(rest) - 1):
            return [*factors, rest if rest.LC > 0 else -rest]
    return factors + [f.set_ring(ring) for f, _ in _in_own_ring([rest])[0].factor_list()[1]]


def _resultant(pivot: PolyElement, other: PolyElement, k: int) -> PolyElement:
    ring = pivot.ring
    if pivot.degree(k) == 1:
        slope, offset, degree = pivot.coeff_wrt(k, 1), pivot.coeff_wrt(k, 0), other.degree(k)
        total = ring.zero
        for power in range(degree, -1, -1):
            total = other.coeff_wrt(k, power) * slope ** (degree - power) - total * offset
        return total
    first, second = _in_own_ring([pivot, other], [k])
    result = first.resultant(second)
    return result.set_ring(ring) if isinstance(result, PolyElement) else ring(result)
