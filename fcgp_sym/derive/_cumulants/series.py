"""The three scalar series that sum the cumulants of every network of degree two."""

from dataclasses import dataclass
from functools import cache

import sympy as sp
from sympy.concrete.guess import guess_generating_function_rational

from ..._formulas.symbols import inputs, weights
from ..._networks.network import Network
from .._core.derivation import Step, equation
from .cumulant import cumulant_polynomial

z = sp.Symbol("z")
_FITTED, _CONFIRMED = 5, 8


@dataclass(frozen=True)
class Series:
    """A power series in z, known by its first ``coefficients``, and its ``sum``."""

    name: str
    coefficients: tuple[sp.Rational, ...]
    sum: sp.Expr

    def step(self, text: str) -> Step:
        start = sp.Add(*(c * z**m for m, c in enumerate(self.coefficients[:5]))) + sp.O(z**5)
        name = sp.Function(self.name)(z)
        return Step(text, (equation(name, start), equation(name, self.sum)))

    def coefficient(self, power: int) -> sp.Rational:
        """A Taylor coefficient of the closed form."""
        return _derivative(self.sum, power).subs(z, 0) / sp.factorial(power)


@cache
def _derivative(function: sp.Expr, order: int) -> sp.Expr:
    return _derivative(function, order - 1).diff(z) if order else function


def _fraction(function: sp.Expr, variable: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    top, bottom = sp.fraction(sp.cancel(function))
    constant = bottom.subs(variable, 0)
    return sp.factor(top / constant), sp.expand(bottom / constant)


def unit_denominator(function: sp.Expr, variable: sp.Symbol) -> sp.Expr:
    """A rational function with its denominator written as ``1 - ...``."""
    top, bottom = _fraction(function, variable)
    return top / bottom


def only_root(function: sp.Expr, variable: sp.Symbol) -> sp.Expr:
    """The root of a rational function with a linear numerator, without ``sp.solve``'s cost."""
    slope, offset = sp.Poly(function.as_numer_denom()[0], variable).all_coeffs()
    return -offset / slope


def _summed(name: str, coefficients: list[sp.Rational]) -> Series:
    """Fit a rational function, or the integral of one, to the first terms; check it on the rest."""
    if coefficients[0] == 0:
        slopes = [m * c for m, c in enumerate(coefficients)][1:]
        top, bottom = sp.fraction(guess_generating_function_rational(slopes[:_FITTED], X=z))
        residue = top / bottom.diff(z)
        total = sp.Add(*(residue.subs(z, p) * sp.log(1 - z / p) for p in sp.roots(bottom, z)))
    else:
        total = unit_denominator(guess_generating_function_rational(coefficients[:_FITTED], X=z), z)
    series = Series(name, tuple(coefficients), total)
    if [series.coefficient(m) for m in range(len(coefficients))] != coefficients:
        raise RuntimeError(f"The series {coefficients} is not summed by {total}.")
    return series


def _coefficient(net: Network, order: int, vectors: int) -> sp.Rational:
    """The coefficient in the generating function of the one diagram with this many vectors."""
    (coefficient,) = (
        c
        for (factors, _), c in cumulant_polynomial(net, order).terms.items()
        if sum(len(legs) == 1 for _, legs in factors) == vectors
    )
    return coefficient / sp.factorial(order)


_i, _j, _D = sp.symbols("i j D", integer=True)
_p, _q, _x = weights("p", (_D,)), weights("q", (_D,)), inputs("x", (_D, _D))
_I, _J = (_i, 0, _D - 1), (_j, 0, _D - 1)


@cache
def bilinear_rings() -> Series:
    """``h`` in ``F = tr h(A'A)``, for ``f = p' A q``."""
    net = Network(sp.Sum(_p[_i] * _x[_i, _j] * _q[_j], _I, _J))
    return _summed("h", [sp.S.Zero, *(_coefficient(net, 2 * m, 0) for m in range(1, _CONFIRMED))])


@cache
def _quadratic_form() -> Network:
    return Network(sp.Sum(_p[_i] * _x[0, _i], _I) ** 2 + sp.Sum(_p[_i] * _x[1, _i], _I))


@cache
def quadratic_rings() -> Series:
    """``h`` in ``F = tr h(A) + b' g(A) b``, for ``f = theta' A theta + b' theta``."""
    rings = (_coefficient(_quadratic_form(), m, 0) for m in range(1, _CONFIRMED))
    return _summed("h", [sp.S.Zero, *rings])


@cache
def chains() -> Series:
    """``g`` in the same formula."""
    return _summed("g", [_coefficient(_quadratic_form(), m + 2, 2) for m in range(_CONFIRMED)])


def of_matrix(function: sp.Expr, matrix: sp.MatrixExpr) -> sp.MatrixExpr:
    """A polynomial in z, or a constant over one, with a matrix for z."""
    top, bottom = _fraction(function, z)
    if bottom.has(z):
        return top * sp.Inverse(of_matrix(bottom, matrix))
    terms = sp.Poly(function, z).terms()
    return sp.MatAdd(*(c * matrix**power for (power,), c in terms)).doit(deep=False)


def trace_of(function: sp.Expr, matrix: sp.MatrixExpr) -> sp.Expr:
    """The trace of a sum of logarithms, with a matrix for z."""
    return function.replace(sp.log, lambda inner: sp.log(sp.Determinant(of_matrix(inner, matrix))))
