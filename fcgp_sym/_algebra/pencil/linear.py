"""Solving for the unknowns that follow linearly from known ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy as sp
from sympy.polys.fields import FracElement, FracField

from .eliminate import irreducible_factors


def substitute(expr: Any, values: Mapping[sp.Symbol, FracElement], field: FracField) -> FracElement:
    """Evaluate a rational expression in ``field``; a symbol not in ``values`` is its generator.

    The terms go over one denominator. What then cancels comes from the values' own numerators and
    denominators, so trial division by their factors takes the place of a far slower gcd.
    """
    if not isinstance(expr, FracElement):
        expr = sp.sfield(expr, domain=field.domain)[1]
    parts = expr.numer, expr.denom
    powers, factors = [], set()
    for k, symbol in enumerate(expr.field.symbols):
        degree = max(part.degree(k) for part in parts)
        value = field(values.get(symbol, symbol) if degree else 1)
        top, bottom = value.numer, value.denom
        powers.append([(top**n if n else 1) * bottom ** (degree - n) for n in range(degree + 1)])
        factors |= {*irreducible_factors(top), *irreducible_factors(bottom)}
    numer, denom = (_compose(part, powers, field.ring) for part in parts)
    if len(denom) == 1 or not numer:
        return field.new(numer, denom)
    for factor in factors:
        while not (bottom := denom.div(factor))[1] and not (top := numer.div(factor))[1]:
            numer, denom = top[0], bottom[0]
    return field.raw_new(numer, denom) if denom.LC > 0 else field.raw_new(-numer, -denom)


def _compose(terms: Mapping[tuple[int, ...], Any], powers: list[list[Any]], ring: Any) -> Any:
    """Horner's rule, with ``powers[k][n]`` for the nth power of the kth variable."""
    if not powers:
        return ring(terms.get((), 0))
    groups: dict[int, dict[tuple[int, ...], Any]] = defaultdict(dict)
    for exponents, coefficient in terms.items():
        groups[exponents[0]][exponents[1:]] = coefficient
    inner = (powers[0][n] * _compose(group, powers[1:], ring) for n, group in groups.items())
    return sum(inner, ring.zero)


def solve_linear(
    residuals: Iterable[sp.Expr],
    unknowns: Sequence[sp.Symbol],
    known: Mapping[sp.Symbol, FracElement],
    field: FracField,
) -> dict[sp.Symbol, FracElement]:
    """Extend ``known`` to the unknowns, by rounds of the equations that have become linear."""
    values, waiting = dict(known), [residual.as_numer_denom()[0] for residual in residuals]
    while left := [unknown for unknown in unknowns if unknown not in values]:
        rows = []
        for residual in waiting:
            terms = sp.expand(residual).as_coefficients_dict(*left)
            if terms.keys() <= {1, *left} and terms.keys() != {1}:
                row = {x: substitute(c, values, field) for x, c in terms.items()}
                rows.append({sp.S.One: field.zero} | {x: c for x, c in row.items() if c})
        if not (solved := _determined(rows)):
            raise ValueError(f"The equations for {left} are not linear in them.")
        values |= solved
    return values


def _determined(rows: list[dict[Any, FracElement]]) -> dict[sp.Symbol, FracElement]:
    """The unknowns that linear equations fix. A row maps each unknown, and 1, to its coefficient.

    Rational functions swell fast, so each pivot is the one that fills in least (Markowitz's rule).
    """

    def cost(choice: tuple[int, Any]) -> tuple[int, int]:
        row, x = rows[choice[0]], choice[1]
        others = sum(x in other for other in rows) - 1
        return (len(row) - 2) * others, len(row[x].numer) * len(row[x].denom)

    pivots = []
    while choices := [(k, x) for k, row in enumerate(rows) for x in row if x != 1]:
        k, x = min(choices, key=cost)
        pivot = rows.pop(k)
        scale = -pivot.pop(x)
        pivots.append((x, {y: c / scale for y, c in pivot.items()}))
        for row in rows:
            if factor := row.pop(x, None):
                for y, c in pivots[-1][1].items():
                    row[y] = row.get(y, 0) + factor * c
                    if y != 1 and not row[y]:
                        del row[y]
    solved: dict[Any, Any] = {sp.S.One: 1}
    for x, row in reversed(pivots):
        if row.keys() <= solved.keys():
            solved[x] = sum(c * solved[y] for y, c in row.items())
    del solved[sp.S.One]
    return solved
