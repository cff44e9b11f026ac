"""The training and test errors of NTK regression."""

from collections.abc import Iterable, Sequence
from functools import cache

import sympy as sp
from sympy.polys.fields import FracElement

from ..._algebra.pencil import solve_linear, substitute
from .._core.derivation import Derivation, Step, equation
from .kernel import (
    EQUIVALENCE,
    F,
    K_inverse,
    Values,
    W,
    X,
    chart,
    delta,
    delta_T,
    fixed_point,
    gamma,
    in_constants,
    lam,
    n0,
    n1,
    noise,
    nu,
    parametrisation,
    phi,
    psi,
    readable,
    s,
    stated,
    tau1,
    tau2,
    u,
    v,
    zeta,
    zeta_T,
)

E_train, E_test = sp.symbols("E_train E_test")
p, q = sp.symbols("p q", positive=True)

# The labels, less the network's initial output, have three independent sources: the teacher's
# linear part, noise (with the teacher's nonlinear part), and the initial output. Each has a power,
# and costs a multiple of that power in the test error.
signal, variance, initial = COSTS = sp.symbols("C_signal C_noise C_init")
POWERS = zeta_T, noise + delta_T, nu * s
TEST_ERROR = delta_T + sum(power * cost for power, cost in zip(POWERS, COSTS, strict=True))
# The generalised cross-validation score, by its definition. gcv_identity derives the test error
# from its own definition and finds the two equal; the rest uses the score, which is far quicker.
GCV = E_train / (gamma * tau1) ** 2 - noise

ODDS = {u: 1 / (1 + p), v: 1 / (1 + zeta * q)}
ORTHANT = sp.field([p, q, lam, delta, zeta, s], sp.ZZ)[0]
_LAURENT = sp.field([u, v, tau1, phi, psi, zeta], sp.ZZ)[0]


@cache
def _laurent_chart() -> Values:
    """With the ratios free, every denominator is a monomial and the algebra stays small."""
    return chart(_LAURENT, {u: u, v: v, tau1: tau1}, [lam, s, delta])


def _overlaps() -> tuple[sp.Expr, ...]:
    """``tr(M K^-1)/m`` for the covariance M of each source: X'X, 1, and F'F = K - the rest."""
    return tau2, tau1, 1 - lam * tau1 - s * zeta * tau2


@cache
def _slopes() -> tuple[FracElement, ...]:
    """The derivatives of the overlaps in gamma, along the curve on which s and delta stay fixed."""
    at, moving = _laurent_chart(), _LAURENT.gens[:3]
    a, b = ([at[fixed].diff(x) for x in moving] for fixed in (s, delta))
    tangent = [a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)]

    def along(f: FracElement) -> FracElement:
        return sum(f.diff(x) * component for x, component in zip(moving, tangent, strict=True))

    speed = along(at[lam])
    return tuple(along(substitute(overlap, at, _LAURENT)) / speed for overlap in _overlaps())


def _residual(slopes: Sequence[sp.Expr]) -> sp.Expr:
    """The training error, given the derivatives of the overlaps."""
    return gamma**2 * sum(-slope * power for slope, power in zip(slopes, POWERS, strict=True))


def train_from_costs() -> sp.Expr:
    """The training error at which the GCV score is the test error."""
    return sp.factor((TEST_ERROR - GCV.subs(E_train, 0)) / GCV.diff(E_train))


@cache
def training_error() -> Derivation:
    """Derive the training error from tau1, tau2 and their derivatives in gamma."""
    primes = {tau1: sp.Symbol("tau_prime_1"), tau2: sp.Symbol("tau_prime_2")}
    slopes = [f.diff(lam) + sum(f.diff(t) * primes[t] for t in primes) for f in _overlaps()]
    result = _residual(slopes)
    steps = [
        Step(
            "Let nu = 0 if the network is centred, and 1 if not. The residual on the training set "
            "is gamma K^-1 (y - nu N0), where N0 is the initial output. The covariance of "
            "y - nu N0 is zeta_T X'X + (noise + delta_T) I + nu s F'F. Against K^-1, these three "
            "matrices have the normalised traces",
            _overlaps(),
            assumed=EQUIVALENCE,
        ),
        parametrisation()[0],
        Step(
            "The derivative of K^-1 in gamma is -K^-2. Differentiating the fixed point gives",
            _over_one_denominator(primes.values(), _slopes()[1::-1]),
        ),
        Step("and the mean squared residual is", stated(E_train, result)),
    ]
    return in_constants("The NTK's training error", result, steps)


def _over_one_denominator(
    names: Iterable[sp.Symbol], fractions: Iterable[FracElement]
) -> tuple[sp.Eq, ...]:
    """State fractions whose denominators share one long factor, by giving it the name D."""
    at = parametrisation()[1]
    half = dict.fromkeys(at[phi].field.symbols, sp.S.Half)
    point = {name: value.as_expr().xreplace(half) for name, value in at.items()}
    forms = [readable(fraction.as_expr(), point, tau1, psi) for fraction in fractions]
    D, w = sp.symbols("D w")
    (long,) = {f for form in forms for f in sp.Mul.make_args(sp.denom(form)) if f.is_Add}
    equations = (stated(n, form.xreplace({long: D})) for n, form in zip(names, forms, strict=True))
    product = tau1 * u * v * zeta
    short = sp.collect(sp.expand(long.subs(tau1, tau1 * w / product)), [w, psi], evaluate=False)
    terms = (power * readable(coefficient, {}, phi) for power, coefficient in short.items())
    return *equations, equation(D, sp.Add(*terms)), equation(w, product)


def _gcv_costs() -> list[FracElement]:
    """What each source costs in the GCV score: the score's derivative in its power."""
    slopes = dict(zip(sp.symbols("slope:3"), _slopes(), strict=True))
    score = GCV.subs(E_train, _residual(list(slopes)))
    costs = (
        score.diff(x) / power.diff(x) for x, power in zip((zeta_T, noise, nu), POWERS, strict=True)
    )
    return [substitute(cost, slopes, _LAURENT) for cost in costs]


@cache
def gcv_identity() -> Derivation:
    """Derive the test error from its definition, and show that it is the training set's GCV."""
    A = s * zeta * X + W.T * F
    misses = [
        (X * K_inverse * A.T - sp.Identity(n0), X * K_inverse * F.T),
        (K_inverse * A.T, K_inverse * F.T),
        (F * K_inverse * A.T - W, F * K_inverse * F.T - sp.Identity(n1)),
    ]
    at = _laurent_chart()
    costs = [_mean_square(on_x) + at[delta] * _mean_square(on_theta) for on_x, on_theta in misses]
    gaps = [cost - gcv for cost, gcv in zip(costs, _gcv_costs(), strict=True)]
    difference = sum(power * gap.as_expr() for power, gap in zip(POWERS, gaps, strict=True))
    result = equation(E_test, GCV + difference)

    kernel, a, f = (sp.MatrixSymbol(n, *M.shape) for n, M in (("K", K_inverse), ("A", A), ("F", F)))
    short = {K_inverse: kernel**-1, A.T: a.T, F.T: f.T, F: f}
    steps = [
        Step(
            "A test point x has the features W x + theta, with a fresh theta. Its kernel with the "
            "training set is A'x + F'theta, where A = s zeta X + W'F. The prediction misses by a "
            "sum over the three sources (signal, noise, initial output). Each acts on x through "
            "one matrix B and on theta through another, T:",
            tuple(
                equation(sp.MatrixSymbol(f"{letter}_{source}", *B.shape), B.xreplace(short))
                for source, pair in zip(("signal", "noise", "init"), misses, strict=True)
                for letter, B in zip("BT", pair, strict=True)
            ),
            assumed=EQUIVALENCE,
        ),
        Step(
            "Each B'B and T'T goes through a pencil of its own, whose new unknowns are linear. A "
            "source costs tr(B'B)/n0 on x and delta tr(T'T)/n1 on theta, in all",
            _over_one_denominator(COSTS, costs),
        ),
        Step("The teacher's nonlinear part is never learnt, so", equation(E_test, TEST_ERROR)),
        Step(
            "Compare this with the training error, source by source. The test error is the "
            "generalised cross-validation score, centred or not:",
            result,
        ),
    ]
    return Derivation("The NTK's test error", result, steps, conditions=[gamma > 0])


def _mean_square(B: sp.MatrixExpr) -> FracElement:
    """The normalised trace of B'B."""
    system = fixed_point(B.T * B)
    G = solve_linear(system.residuals, list(system.unknowns), _laurent_chart(), _LAURENT)
    return substitute(system.values[-1], G, _LAURENT)


@cache
def on_orthant() -> Values:
    """The traces, the ratios and the costs as functions of the odds p and q of u and v.

    All positive p and q are physical. No coefficient of these functions is negative, so they lose
    no digits in floating point, and every limit of the theory is a face of the orthant.
    """
    odds = {name: ORTHANT(value) for name, value in ODDS.items()}
    at = parametrisation()[1]
    costs = {k: substitute(f, at, at[phi].field) for k, f in zip(COSTS, _gcv_costs(), strict=True)}
    return {name: substitute(f, odds, ORTHANT) for name, f in (at | costs).items()}
