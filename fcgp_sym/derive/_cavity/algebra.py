"""The little matrix calculus that Gaussian integrals need.

SymPy's ``expand`` does not collect like terms of matrices, so polynomials are multiplied out here.
"""

from collections.abc import Iterable, Iterator, Mapping

import sympy as sp

Word = tuple[sp.MatrixExpr, ...]
Term = tuple[sp.Expr, Word]


class Symmetric(sp.MatrixSymbol):
    """A matrix that is its own transpose."""

    def _eval_transpose(self) -> "Symmetric":
        return self


def _terms(expr: sp.Basic) -> list[Term]:
    """A polynomial in matrices and their inverses, as numbers times words."""
    if not expr.is_Matrix:
        return [(expr, ())]
    if expr.is_Identity or expr.is_ZeroMatrix:
        return [(sp.Integer(bool(expr.is_Identity)), ())]
    if isinstance(expr, sp.MatAdd):
        return [term for part in expr.args for term in _terms(part)]
    if isinstance(expr, sp.Transpose):
        return [(c, tuple(X.T for X in reversed(word))) for c, word in _terms(expr.arg)]
    if not isinstance(expr, sp.MatMul):
        return [(sp.S.One, (expr,))]
    terms: list[Term] = [(sp.S.One, ())]
    for part in expr.args:
        terms = [(c * e, _joined(left, right)) for c, left in terms for e, right in _terms(part)]
    return terms


def _joined(left: Word, right: Word) -> Word:
    while left and right and left[-1].is_square and right[0] == left[-1].I:
        left, right = left[:-1], right[1:]
    return left + right


def _total(terms: Iterable[Term], rows: sp.Expr, columns: sp.Expr) -> sp.MatrixExpr:
    numbers: dict[Word, sp.Expr] = {}
    for number, word in terms:
        numbers[word] = sp.expand(numbers.get(word, 0) + number)
    parts = []
    for word, number in numbers.items():
        factors = (*([number] if number != 1 else []), *(word or [sp.Identity(rows)]))
        parts += [factors[0] if len(factors) == 1 else sp.MatMul(*factors)] if number != 0 else []
    if len(parts) > 1:
        return sp.MatAdd(*parts)
    return parts[0] if parts else sp.ZeroMatrix(rows, columns)


def _places(expr: sp.MatrixExpr, part: Word) -> Iterator[tuple[sp.Expr, Word, Word]]:
    """Each occurrence of a product: its term's number, and the factors before and after it."""
    for number, word in _terms(expr):
        for start in range(len(word)):
            if word[start : start + len(part)] == part:
                yield number, word[:start], word[start + len(part) :]


def expanded(expr: sp.MatrixExpr, rule: Mapping | None = None) -> sp.MatrixExpr:
    """Multiply out. ``rule`` replaces matrices or products, which occur at most once in a term."""
    for old, new in (rule or {}).items():
        ((_, part),) = _terms(old)
        terms = _terms(expr)
        for number, before, after in _places(expr, part):
            terms.append((-number, before + part + after))
            terms += [(number * c, before + word + after) for c, word in _terms(new)]
        expr = _total(terms, *expr.shape)
    return _total(_terms(expr), *expr.shape)


def gradient(square: sp.MatrixExpr, X: sp.MatrixSymbol) -> sp.MatrixExpr:
    """The derivative in X of a polynomial's trace."""
    terms = [(c, after + before) for c, before, after in _places(square, (X.T,))]
    for number, before, after in _places(square, (X,)):
        terms.append((number, tuple(factor.T for factor in reversed(after + before))))
    return _total(terms, *X.shape)


def linear(expr: sp.MatrixExpr, x: sp.MatrixSymbol) -> tuple[sp.MatrixExpr, sp.MatrixExpr]:
    """M and r such that ``expr = r - M x``."""
    slope = _total(((-c, before) for c, before, _ in _places(expr, (x,))), expr.rows, x.rows)
    return slope, expanded(expr + slope * x)


def solved(expr: sp.MatrixExpr, x: sp.MatrixSymbol) -> sp.MatrixExpr:
    """The x at which a linear expression vanishes."""
    slope, rest = linear(expr, x)
    if _terms(slope)[0][0].could_extract_minus_sign():
        slope, rest = expanded(-slope), expanded(-rest)
    return rest if slope.is_Identity else sp.MatMul(sp.Inverse(slope), rest)


def gaussian(exponent: sp.MatrixExpr, x: sp.MatrixSymbol) -> tuple[sp.MatrixExpr, sp.MatrixExpr]:
    """The precision P and the field h of a quadratic exponent ``h' x - x' P x / 2 + constant``."""
    return linear(gradient(exponent, x), x)


def change(expr: sp.MatrixExpr, of: Mapping[sp.MatrixExpr, sp.MatrixExpr]) -> sp.MatrixExpr:
    """A polynomial's change, to first order, when some of its matrices change."""
    of = {**of, **{X.T: dX.T for X, dX in of.items()}}
    terms = [
        (number * c, before + word + after)
        for X, dX in of.items()
        for number, before, after in _places(expr, (X,))
        for c, word in _terms(dX)
    ]
    return _total(terms, *expr.shape)
