"""Whether two formulas are the same: proved where algebra decides, and else tested at points."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import sympy as sp
from sympy.core.function import AppliedUndef

from .._base.checks import rationalise
from .._base.precision import mp, to_mpf
from ._points import CASES, Points
from ._values import Ball, Point, UndefinedError, Values, apart

PROVED, BY_ALGEBRA = "proved by exact algebra", "by exact algebra"
_NOT_SCALAR = (sp.MatrixExpr, sp.Sum, sp.Product, sp.Indexed)
_SIMPLE = 40


@dataclass(frozen=True)
class Verdict:
    holds: bool
    difference: sp.Expr
    method: str
    counterexample: Point | None = None


def _is_rational(expr: sp.Expr) -> bool:
    return all(
        node.is_Atom or node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer)
        for node in sp.preorder_traversal(expr)
    )


def _is_zero(expr: sp.Expr) -> bool:
    if isinstance(expr, sp.MatrixBase):
        return all(entry == 0 for entry in expr)
    return bool(expr.is_ZeroMatrix if expr.is_Matrix else expr == 0)


def _difference(printed: sp.Expr, derived: sp.Expr) -> sp.Expr:
    if printed.is_Matrix:
        return (printed - derived).doit().expand()
    terms = (*sp.Add.make_args(printed), *sp.Add.make_args(-derived))
    difference = sp.Add(*(sp.expand_mul(term, deep=False) for term in terms))
    if not difference.is_commutative and not difference.has(sp.MatrixExpr):
        if sp.expand(difference) != 0:
            raise ValueError("No number can stand for a noncommuting symbol; use a MatrixSymbol.")
        return sp.S.Zero
    return sp.factor(sp.together(difference)) if _is_rational(difference) else difference


def worked_out(expr: sp.Expr) -> sp.Expr:
    """Do the derivatives and limits, and the integrals and series that SymPy can."""

    def wanted(node: sp.Basic) -> bool:
        endless = isinstance(node, sp.Sum | sp.Product) and sp.Tuple(*node.limits).has(sp.oo)
        return endless or isinstance(node, sp.Derivative | sp.Limit | sp.Integral | sp.Subs)

    return expr.replace(wanted, lambda node: node.doit(deep=False))


def _require_values(difference: sp.Expr) -> None:
    if any(node.has(AppliedUndef) for node in difference.atoms(sp.Integral, sp.Derivative)):
        raise ValueError(
            "printed and derived differ in an integral or a derivative of an undefined function, "
            "which no number can stand for; substitute a function."
        )


def evaluated(points: Points, *formulas: sp.Expr) -> Iterator[tuple[Point, list[list[Ball]]]]:
    """Each point at which all the formulas have values, with those values."""
    for point in points:
        values = Values(point, points.draw)
        with contextlib.suppress(UndefinedError):
            found = [values(formula) for formula in formulas]
            yield values.point, found


def _is_real(ball: Ball) -> bool:
    return bool(abs(mp.im(ball.number)) <= ball.error)


def at_points(
    printed: sp.Expr, derived: sp.Expr, rtol: sp.Expr, symmetric: bool, scale: sp.Expr | None = None
) -> Verdict:
    """Look for a point where the two differ by over ``rtol`` times ``scale``, or ``derived``."""
    pair = sp.Tuple(printed, derived)
    points, agreed, excused = Points(pair, symmetric), set(), None
    # Smooth formulas that agree wherever they are real differ elsewhere only in their branches.
    branches = not points.complex and not pair.has(*CASES)
    formulas = printed, derived, derived if scale is None else scale
    for point, columns in evaluated(points, *formulas):
        rows = list(zip(*columns, strict=True))
        unlike = [(a, b) for a, b, size in rows if apart(a, b, to_mpf(rtol) * abs(size.number))]
        if not all(branches and not _is_real(a) and not _is_real(b) for a, b in unlike):
            return Verdict(False, None, "by a counterexample", point)
        if unlike:
            excused = excused or point
        elif all(a.error + b.error <= 1e-6 * max(abs(b.number), 1) for a, b, _ in rows):
            real = all(_is_real(b) for _, b, _ in rows)
            agreed.add((frozenset(point.items()), real))
    if excused and not any(real for _, real in agreed):
        return Verdict(False, None, "by a counterexample", excused)
    if not agreed:
        raise ValueError(
            "printed and derived have no finite values at the points tried; give their symbols "
            "assumptions, such as positive=True, or substitute numbers."
        )
    where = f"at {len(agreed)} points" if len(agreed) > 1 else "numerically"
    return Verdict(
        True, None, f"only tested {where}{f', to within {float(rtol):g}' if rtol else ''}"
    )


def compare(printed: sp.Expr, derived: sp.Expr, rtol: sp.Expr, symmetric: bool) -> Verdict:
    """Two scalars, or two matrices."""
    if printed.is_Matrix and printed.shape != derived.shape:
        return by_shapes(printed.shape, derived.shape)
    inexact = sp.Tuple(printed, derived).has(sp.Float)
    if _is_zero(difference := _difference(rationalise(printed), rationalise(derived))):
        return Verdict(True, sp.S.Zero, PROVED)
    printed, derived = worked_out(printed), worked_out(derived)
    rest = _difference(rationalise(printed), rationalise(derived))
    _require_values(rest)
    proved = _is_zero(rest)
    found = Verdict(True, None, PROVED) if proved else at_points(printed, derived, rtol, symmetric)
    method = found.method
    if not (rtol or inexact or proved):
        if not found.holds:
            method = BY_ALGEBRA if _is_rational(difference) else method
        elif not rest.has(*_NOT_SCALAR, sp.Integral) and sp.count_ops(rest) <= _SIMPLE:
            method = PROVED if sp.simplify(rest) == 0 else method
    if found.holds and not rtol:
        difference = sp.S.Zero
    elif inexact and not difference.is_Matrix:
        difference = sp.nfloat(difference, 6)
    return Verdict(found.holds, difference, method, found.counterexample)


def by_shapes(printed: tuple[int, ...], derived: tuple[int, ...]) -> Verdict:
    return Verdict(False, sp.nan, f"by their shapes, {printed} and {derived}", {})
