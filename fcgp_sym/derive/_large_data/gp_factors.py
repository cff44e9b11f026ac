"""The discrepancies of Gaussian-process regression on a linear teacher, by the pencil engine."""

from functools import cache

import sympy as sp

from ..._algebra.pencil import Gaussian, System, dyson, eliminate, linearize, scalarize
from .._core.derivation import Derivation, Step, equation

rho, r, noise = sp.symbols("rho r noise", positive=True)


@cache
def gp_discrepancies() -> Derivation:
    """Derive ``alpha_GP`` on training and on test points, for many points and many features.

    The GP has the kernel ``lam x.x'`` on ``d = N S`` standard normal features; ``rho = lam d`` and
    ``r = n / d``. A discrepancy is ``1 - <y, f> / <y, y>``, with f the posterior mean.
    """
    d = sp.Symbol("d", positive=True)
    X = Gaussian("X", r * d, d, 1 / d)
    resolvent = sp.Inverse(rho * X * X.T + noise * sp.Identity(r * d))
    train = noise / r * X.T * resolvent * X
    test = sp.Identity(d) - rho * X.T * resolvent * X
    system = scalarize(dyson(linearize(train, test)))

    names = sp.symbols("alpha_train alpha_test")
    quadratics, roots = zip(
        *(_solve(system, *pair) for pair in zip(names, system.values, strict=True)), strict=True
    )
    steps = [
        Step(
            "Let the n = r d inputs be the rows of sqrt(d) X, with d = N S and rho = lam d. "
            "Averaged over the direction of a linear teacher, the GP's discrepancies on training "
            "and on test points are the normalised traces of",
            (train, test),
        ),
        Step("The fixed point of their linear pencil is", system.equations),
        Step("in which the traces are", tuple(map(equation, names, system.values))),
        Step("Eliminating G leaves a quadratic for each:", quadratics),
        Step(
            "With no prior variance, rho = 0, the equation is linear. The root that continues its "
            "solution is the physical one (Marchenko-Pastur):",
            tuple(map(equation, names, roots)),
        ),
    ]
    return Derivation("Discrepancies of the Gaussian process", sp.Tuple(*roots), steps)


def _solve(system: System, alpha: sp.Symbol, value: sp.Expr) -> tuple[sp.Eq, sp.Expr]:
    """The quadratic that one trace obeys, and its root that is regular at ``rho = 0``."""
    (quadratic,) = eliminate([*system.residuals, alpha - value], list(system.unknowns), [alpha])
    a, b, c = sp.Poly(quadratic, alpha).all_coeffs()
    radical = sp.sqrt(sp.factor_terms(sp.expand(b**2 - 4 * a * c)))
    (denominator,) = (d for d in (radical - b, -radical - b) if d.subs(rho, 0) != 0)
    return equation(a * alpha**2 + b * alpha + c, 0), sp.factor_terms(2 * c / denominator)
