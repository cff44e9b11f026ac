"""Gaussian expectations in closed form.

They cover polynomials times exponentials, sines and cosines, piece by piece, and up to two error
functions on the whole line. SymPy's own integrator misses the last kind, and can run for minutes.
"""

from collections.abc import Iterable

import sympy as sp

from .._codegen.activation import Piece
from .._networks.activations import z


class NoClosedForm(Exception):
    """The integrand is outside the class that is integrated here."""


def expectation(pieces: Iterable[Piece]) -> sp.Expr:
    """``E f(z)`` for a standard normal z."""
    total = sp.Add(*(_integral(f * sp.exp(-(z**2) / 2), low, high) for f, low, high in pieces))
    total = sp.expand(total / sp.sqrt(2 * sp.pi))
    if total.has(sp.I):
        total = sp.expand(sp.expand_complex(total))
    if total.has(sp.I, sp.re, sp.im):
        raise NoClosedForm
    return total


def _integral(f: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    terms = sp.Add.make_args(sp.expand(f.rewrite([sp.sin, sp.cos, sp.sinh, sp.cosh], sp.exp)))
    return sp.Add(*(_term(term, low, high) for term in terms if term != 0))


def _term(term: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """Integrate ``constant * z^n * exp(-a z^2 + b z) * erf(k z) * ...``."""
    constant, rest = term.as_independent(z, as_Add=False)
    n, exponent, slopes = 0, sp.S.Zero, []
    for factor in sp.Mul.make_args(rest):
        base, power = factor.as_base_exp()
        if base == sp.E:
            exponent += power
        elif not (power.is_Integer and power > 0):
            raise NoClosedForm
        elif base == z:
            n = int(power)
        elif isinstance(base, sp.erf) and (base.args[0] / z).is_number:
            slopes += [base.args[0] / z] * int(power)
        else:
            raise NoClosedForm
    a, b = -exponent.coeff(z, 2), exponent.coeff(z, 1)
    if not (
        a.is_number
        and a.is_positive
        and b.is_number
        and sp.expand(exponent + a * z**2 - b * z) == 0
    ):
        raise NoClosedForm

    if n:  # by parts, since z exp(...) = (b exp(...) - exp(...)') / (2 a)
        lower = rest / z
        ends = [lower.subs(z, end) if end.is_finite else 0 for end in (low, high)]
        inside = _integral(lower.diff(z) + 2 * a * rest, low, high)
        return constant * (inside - ends[1] + ends[0]) / (2 * a)
    mass = constant * sp.sqrt(sp.pi / a) * sp.exp(b**2 / (4 * a))
    if not slopes:
        ends = [
            sp.erf(sp.sqrt(a) * (end - b / (2 * a))) if end.is_finite else sp.sign(end)
            for end in (low, high)
        ]
        return mass * (ends[1] - ends[0]) / 2
    if b != 0 or low.is_finite or high.is_finite or len(slopes) > 2:
        raise NoClosedForm
    if len(slopes) == 1:
        return sp.S.Zero
    # erf(k z) is the mean of a sign, and two signs have Sheppard's arcsine correlation.
    return mass * 2 / sp.pi * sp.asin(sp.Mul(*(k / sp.sqrt(a + k**2) for k in slopes)))
