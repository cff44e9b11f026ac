"""One channel's filter under a source: the parts that no activation or teacher changes.

A filter has the norm r and the cosine t with the teacher's; ``sine`` is ``sqrt(1 - t^2)``. A mode
of the input has the Hermite degree j along the teacher's filter and the degree p across it.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from ..._formulas.activations import z
from ..._numerics.gaussian_table import closed_form, normal_mean

N, S, C = sp.symbols("N S C", integer=True, positive=True)
var_a, var_w, r, sine = sp.symbols("var_a var_w r sine", positive=True)
t, J, dJ, h_along, h_across = sp.symbols("t J dJ h_along h_across", real=True)
j, p, l = sp.symbols("j p l", integer=True, nonnegative=True)
_CHECKED_DEGREE = 3

# The prior's density in (r, t), up to a constant: a Gaussian times the area of a sphere.
LOG_PRIOR = (S - 1) * sp.log(r) + (S - 3) * sp.log(sine) - S * r**2 / (2 * var_w)

# A Hermite function of degree p along a random direction across the teacher's has this share in
# each of the COUNT harmonics of degree l, where p - l is even (the Funk-Hecke formula).
SHARE = sp.factorial(p) / (2**p * sp.factorial((p - l) / 2) * sp.rf((S - 1) / 2, (p + l) / 2))
_MONOMIALS = sp.rf(S - 1, l) / sp.factorial(l)
COUNT = _MONOMIALS - sp.Piecewise((0, l < 2), (_MONOMIALS.subs(l, l - 2), True))


def hermite(degree: int, at: sp.Expr) -> sp.Expr:
    """The Hermite polynomial of unit norm under a standard normal."""
    return sp.hermite_prob(degree, at) / sp.sqrt(sp.factorial(degree))


def coefficient(f: sp.Expr, degree: int, scale: sp.Expr = sp.S.One) -> sp.Expr:
    """``E f(scale z) h(z)`` for a Hermite polynomial h: in closed form, or else as an integral."""
    if (closed := closed_form(f * hermite(degree, z / r), r**2)) is not None:
        return sp.factor(closed).subs(r, scale)
    density = sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi)
    return sp.Integral(f.subs(z, scale * z) * hermite(degree, z) * density, (z, -sp.oo, sp.oo))


class Tilt(NamedTuple):
    """A source with the field J on a filter adds ``exponent`` to that filter's log density.

    Over the tilted filters, a mode's mean output is the mean of ``mean`` times the mode's feature.
    The kernel weighs products of features by ``along`` in the teacher's combination of the windows,
    less the means' product over C, and by ``across`` in the N - 1 others. A feature is the
    activation's Hermite coefficient of degree j + p, times ``angular``.

    At the next order in 1/C the field itself varies, with the variance ``h_along`` in the teacher's
    combination and ``h_across`` in each other. ``changes`` is what that, and a move dJ, add to the
    first four.
    """

    exponent: sp.Expr
    mean: sp.Expr
    along: sp.Expr
    across: sp.Expr
    angular: sp.Expr
    changes: sp.Tuple


@cache
def tilt() -> Tilt:
    # Each of the N windows has the field J / sqrt(N) on a readout weight a of its own. The integral
    # over a is Gaussian, so it is the integrand's largest value times a constant.
    a = sp.Symbol("a", real=True)
    log_weight = a * J / sp.sqrt(N) - a**2 * C * N / (2 * var_a)
    (best,) = sp.solve(log_weight.diff(a), a)
    exponent = N * log_weight.subs(a, best)
    slope, curvature = exponent.diff(J), exponent.diff(J, 2)

    angular, other = sp.sqrt(sp.binomial(j + p, j)) * t**j * sine**p, sp.Dummy()
    whole = hermite(_CHECKED_DEGREE, t * z + sine * other)
    for degree in range(_CHECKED_DEGREE + 1):
        at = {j: degree, p: _CHECKED_DEGREE - degree}
        overlap = normal_mean(whole * hermite(at[j], z) * hermite(at[p], other), z, other)
        if sp.expand(overlap - angular.subs(at)) != 0:
            raise RuntimeError("A Hermite polynomial does not split by the binomial rule.")
    parts = exponent, C * slope, C * (curvature + slope**2), C * curvature

    # The mean of exp(a J) over a field of variance h has h a^2 / 2 more in its exponent.
    own, other = (1 / (1 / curvature - h) for h in (h_along, h_across))
    varied = sp.Tuple(
        (own * J**2 + sp.log(own) + (N - 1) * sp.log(other)) / 2,
        C * own * J,
        C * (own + (own * J) ** 2),
        C * other,
    )
    moves = {J: dJ, h_along: h_along, h_across: h_across}
    changes = (
        sum(part.diff(name).subs({h_along: 0, h_across: 0}) * by for name, by in moves.items())
        for part in varied
    )
    return Tilt(*parts, angular, sp.Tuple(*changes))
