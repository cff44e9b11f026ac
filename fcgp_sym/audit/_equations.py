"""Whether two equations say the same."""

import contextlib
from dataclasses import replace
from itertools import islice
from typing import Any

import sympy as sp

from .._base.checks import rationalise, symbolic
from ._identity import PROVED, Verdict, at_points, by_shapes, compare, evaluated, worked_out
from ._points import Points, solutions
from ._values import DIGITS, Ball, Point, UndefinedError, Values

_OPAQUE = (sp.Sum, sp.Product, sp.Indexed, sp.Trace, sp.Determinant, sp.Integral, sp.Derivative)
_ROUNDS = 8


def _core(residual: sp.Expr) -> sp.Expr:
    """A residual without the factors that plainly cannot vanish."""
    if residual.is_Matrix:
        return residual
    factors = sp.Mul.make_args(sp.factor_terms(sp.together(residual)))
    return sp.Mul(*(f for f in factors if f.is_zero is not False and not _divides(f)))


def _divides(factor: sp.Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_negative)


def _same_factors(first: sp.Expr, second: sp.Expr) -> bool:
    """Whether two residuals differ only by factors that cannot vanish."""
    names = {node: sp.Dummy() for node in sp.Tuple(first, second).atoms(*_OPAQUE)}
    found = []
    for residual in (first, second):
        factors = sp.Mul.make_args(sp.factor(sp.together(rationalise(residual.xreplace(names)))))
        bases = (
            f.base if f.is_Pow and f.exp.is_positive else f for f in factors if not _divides(f)
        )
        found.append({frozenset({b, -b}) for b in bases if b.is_zero is not False})
    return found[0] == found[1] and bool(found[0])


def _proportional(
    first: sp.Expr, second: sp.Expr, rtol: sp.Expr, symmetric: bool
) -> Verdict | None:
    """Test that one residual is a number times the other."""
    size = second
    if not second.is_Matrix:
        size = sp.Add(*(sp.Abs(term, evaluate=False) for term in sp.Add.make_args(second)))
    best: tuple[Any, Any] = (0, None)
    points = Points(sp.Tuple(first, second), symmetric)
    for _, columns in islice(evaluated(points, first, second, size), 2 * _ROUNDS):
        for a, b, whole in zip(*columns, strict=True):
            if all(abs(side.number) > 1e6 * side.error for side in (a, b)):
                quality = abs(b.number / whole.number) / (1 + 1e9 * a.error / abs(a.number))
                best = max(best, (quality, a.number / b.number), key=lambda pair: pair[0])
    if best[1] is None:
        return None
    ratio = symbolic("ratio", best[1])
    inexact = sp.Tuple(first, second).has(sp.Float)
    slack = max(rtol, sp.Rational(1, 10**11 if inexact else 10 ** (DIGITS // 2)))
    found = at_points(first / ratio, second, slack, symmetric, size)
    return found if rtol else replace(found, method=found.method.partition(",")[0])


def _vanishes(ball: Ball) -> bool:
    return bool(abs(ball.number) <= ball.error)


def _by_solutions(first: sp.Expr, second: sp.Expr, symmetric: bool) -> tuple[Point | None, int]:
    """A point that solves one equation alone; else how many solve both, if none was missed."""
    points = Points(sp.Tuple(first, second), symmetric)
    counts, complete = [0, 0], True
    for kind in ("edge", "ordinary") * _ROUNDS:
        start = points.of(kind)
        for side, (one, other) in enumerate([(first, second), (second, first)]):
            for symbol in (s for s in points.symbols if one.has(s)):
                roots = solutions(one, symbol, start)
                complete &= roots is not None or kind == "edge"
                for root in (r for r in roots or () if points.allows(symbol, r)):
                    values = Values(start | {symbol: root}, points.draw)
                    with contextlib.suppress(UndefinedError):
                        if _vanishes(values(one)[0]):
                            if not _vanishes(values(other)[0]):
                                return values.point, 0
                            counts[side] += 1
    return None, sum(counts) if complete and min(counts) >= _ROUNDS // 2 else 0


def same_equation(printed: sp.Eq, derived: sp.Eq, rtol: sp.Expr, symmetric: bool) -> Verdict:
    """Two equations are the same if they have the same solutions."""
    first, second = (equation.lhs - equation.rhs for equation in (printed, derived))
    if first.is_Matrix and first.shape != second.shape:
        return by_shapes(first.shape, second.shape)
    scalar = not first.is_Matrix
    if scalar and _same_factors(first, second):
        return Verdict(True, sp.S.Zero, PROVED)
    pairs = [(a, b) for a in (printed, printed.reversed) for b in (derived, derived.reversed)]
    shared = next(((a.rhs, b.rhs) for a, b in pairs if a.lhs == b.lhs), None)
    direct = compare(*(shared or (first, second)), rtol if shared else sp.S.Zero, symmetric)
    if direct.holds:
        return direct
    first, second = worked_out(first), worked_out(second)
    for pair in dict.fromkeys([(first, second), (_core(first), _core(second))]):
        if (found := _proportional(*pair, rtol, symmetric)) and found.holds:
            return replace(found, difference=sp.S.Zero)
    point, count = _by_solutions(first, second, symmetric) if scalar else (None, 0)
    if point is not None:
        return Verdict(False, direct.difference, "by a solution of one that fails the other", point)
    if count:
        return Verdict(True, sp.S.Zero, f"only tested at {count} solutions")
    return direct if shared else replace(direct, method="no rearrangement turns one into the other")
