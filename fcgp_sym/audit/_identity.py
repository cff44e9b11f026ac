"""Whether two formulas are the same: exactly where algebra decides, else at random points."""

import random
from collections.abc import Mapping
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from .._base.checks import rationalise

EXACT = "by exact algebra"
_FLOAT_RTOL = sp.Rational(1, 10**12)
_DIGITS, _AGREEING_DIGITS = 80, 60
_POINTS, _POINTS_WITH_CASES = 12, 120
_CASES = (sp.KroneckerDelta, sp.Min, sp.Max, sp.Piecewise, sp.Heaviside, sp.Abs, sp.sign, sp.Mod)
_NOT_SCALAR = (sp.MatrixExpr, sp.Sum, sp.Product, sp.Indexed)


def named(expr: Any) -> set[Any]:
    """The free scalar and matrix symbols, with the sizes of the matrices."""
    matrices = expr.atoms(sp.MatrixSymbol)
    sizes = sp.Tuple(*(m.shape for m in expr.atoms(sp.MatrixSymbol, sp.Identity))).free_symbols
    labels = {base.label for base in expr.atoms(sp.IndexedBase)}
    return {s for s in expr.free_symbols if isinstance(s, sp.Symbol)} - labels | sizes | matrices


def substitute(expr: sp.Expr, point: Mapping[Any, Any]) -> sp.Expr:
    """Put in the values, and write out the matrices and the sums."""
    return expr.xreplace(point).replace(sp.Identity, sp.ImmutableMatrix.eye).doit()


def same_roots(first: sp.Expr, second: sp.Expr) -> bool:
    """Whether two residuals differ only by factors that cannot vanish."""
    if sp.Tuple(first, second).has(*_NOT_SCALAR):
        return False
    factors = [
        [f.as_base_exp()[0] for f in sp.Mul.make_args(sp.numer(sp.factor(sp.together(e))))]
        for e in (first, second)
    ]
    one, other = ({f for f in found if not f.is_nonzero} for found in factors)
    return one == other


def compare(
    printed: sp.Expr, derived: sp.Expr, rtol: sp.Expr, symmetric: bool
) -> tuple[bool, sp.Expr, str]:
    """The verdict, the difference, and how the verdict was reached."""
    if sp.Tuple(printed, derived).has(sp.Float):
        printed, derived = rationalise(sp.Tuple(printed, derived))
        holds, difference, method = compare(printed, derived, max(rtol, _FLOAT_RTOL), symmetric)
        return holds, sp.nfloat(difference, 6) if rtol or not holds else sp.S.Zero, method
    difference = sp.Add(
        *(
            sp.expand_mul(term, deep=False)
            for term in (*sp.Add.make_args(printed), *sp.Add.make_args(-derived))
        )
    )
    scalar = not difference.has(*_NOT_SCALAR)
    rational = scalar and all(
        node.is_Atom or node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer)
        for node in sp.preorder_traversal(difference)
    )
    if rational:
        difference = sp.factor(sp.together(printed - derived))
    if difference == 0 or (rational and not rtol):
        return difference == 0, difference, EXACT

    if any(node.has(AppliedUndef) for node in difference.atoms(sp.Integral, sp.Derivative)):
        raise ValueError(
            "printed and derived differ in an integral or a derivative of an undefined function, "
            "which no number can stand for; substitute a function."
        )
    rng, agreed = random.Random(0), 0
    points = _POINTS_WITH_CASES if difference.has(*_CASES) else _POINTS
    for _ in range(5 * points):
        values = _at_random(sp.Tuple(printed, derived), rng, symmetric)
        (a, a_error), (b, b_error) = map(_with_error, values)
        if not (a.is_finite and b.is_finite):
            continue
        slack = (rtol + sp.Rational(1, 10**_AGREEING_DIGITS)) * abs(b) + a_error + b_error
        if abs(a - b) <= slack:
            agreed += 1
        elif a.is_real or b.is_real:  # two complex values may only be on different branches
            return False, difference, "by a counterexample"
        if agreed == points:
            where = f"at {points} random points" if difference.free_symbols else "numerically"
            if rtol:
                return True, difference, f"{where}, to within {float(rtol):g}"
            return True, sp.S.Zero, f"{where}, to {_AGREEING_DIGITS} digits"
    raise ValueError(
        "printed and derived have no finite real values at random points; give their symbols "
        "assumptions, such as positive=True, or substitute numbers."
    )


def _at_random(pair: sp.Tuple, rng: random.Random, symmetric: bool) -> list[sp.Expr]:
    def number(scale: Any = 1) -> sp.Rational:
        return scale * sp.Rational(rng.randrange(1, 10**6), 10**5 + 3)

    def signed(scale: Any = 1) -> sp.Rational:
        return rng.choice((-1, 1)) * number(scale)

    def magnitude() -> sp.Rational:
        return sp.Integer(10) ** rng.randint(-3, 2)

    def whole() -> sp.Integer:
        """Often tiny, so that indices coincide, and past any likely kink if there are cases."""
        return sp.Integer(rng.randint(1, rng.choice((2, 40, 2, 3000) if cases else (3, 40))))

    cases, tensors = pair.has(*_CASES), pair.has(sp.MatrixExpr, sp.Indexed)
    matrices = sorted(pair.atoms(sp.MatrixSymbol), key=str)
    ranges = [m.shape for m in pair.atoms(sp.MatrixSymbol, sp.Identity)]
    ranges += [s.limits for s in pair.atoms(sp.Sum, sp.Product)]
    sizes, point = sp.Tuple(*ranges).free_symbols, {}
    for symbol in sorted(named(pair) - set(matrices), key=str):
        if symbol in sizes:
            size = sp.Integer(rng.randint(2, 4) if tensors else rng.randint(1, 12))
        elif symbol.is_integer:
            size = whole()
        else:
            size = number(magnitude() * (rng.choice((1, 1000)) if cases else 1))
        if symbol in sizes or symbol.is_nonnegative:
            point[symbol] = size
        else:
            point[symbol] = -size if symbol.is_nonpositive or rng.random() < 0.5 else size
    scale = magnitude() / 100
    for matrix in matrices:
        rows, columns = (size.xreplace(point) for size in map(sp.sympify, matrix.shape))
        value = sp.ImmutableMatrix(rows, columns, lambda *_: signed(scale))
        point[matrix] = value + value.T if symmetric and rows == columns else value
    written = sp.Tuple(*(substitute(expr, point) for expr in pair))
    entries = {
        entry: signed() for entry in sorted(written.atoms(sp.Indexed, AppliedUndef), key=str)
    }
    return [sp.N(expr, _DIGITS) for expr in written.xreplace(entries)]


def _with_error(value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Where terms cancel, SymPy returns fewer digits than were asked for, and says how many."""
    floats = value.atoms(sp.Float)
    error = sp.Add(*(abs(sp.Float(f, _DIGITS)) * sp.Rational(16, 2**f._prec) for f in floats))
    return value.xreplace({f: sp.Float(f, _DIGITS) for f in floats}), error
