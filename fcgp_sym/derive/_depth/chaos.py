"""The fixed point of an infinitely wide MLP's kernel, and the edge of chaos."""

import sympy as sp

from ..._base.rounding import inline
from ..._formulas.activations import ActivationLike
from .._core.derivation import Derivation, Step, equation, recorded
from .unit import K, Unit, along_K, mean, primed, square, steepness

var_w, var_b = sp.symbols("var_w var_b", nonnegative=True)
m, m_slope = sp.symbols("m s", nonnegative=True)
chi = sp.Symbol("chi", nonnegative=True)

NEXT_KERNEL = var_b + var_w * m
CHI_PARALLEL, CHI_PERP = var_w * primed("m", 1), var_w * m_slope
(DEPTH_SCALE,) = sp.solve(sp.log(chi) + 1 / sp.Symbol("xi"), sp.Symbol("xi"))


def in_averages(unit: Unit, formula: sp.Expr) -> sp.Expr:
    """A formula in m, m' and s, for ``Unit.compiled``."""
    squared = mean(square) + unit.at_zero**2
    return formula.xreplace(
        {m: squared, primed("m", 1): along_K(squared), m_slope: mean(steepness)}
    )


@recorded("derive.edge_of_chaos")
def edge_of_chaos(activation: ActivationLike | None = None) -> Derivation:
    """Derive the critical ``(var_w, var_b)`` of an MLP as a curve along its fixed point K.

    m and s are the means of ``phi(z)^2`` and ``phi'(z)^2`` for ``z ~ N(0, K)``.
    ``transition.critical_variance`` solves it for a given ``var_b``.

    >>> fc.derive.edge_of_chaos().expr
    (Eq(var_w, 1/s), Eq(var_b, K - m/s))
    """
    unit = Unit.of(activation, var_w, var_b)
    (curve,) = sp.solve([NEXT_KERNEL - K, CHI_PERP - 1], [var_w, var_b], dict=True)
    expr = sp.Tuple(*(equation(name, sp.expand(curve[name])) for name in (var_w, var_b)))
    steps = [
        unit.step(),
        Step(
            f"Let m and s be the means of phi(z)^2 and phi'(z)^2 for phi = {inline(unit.phi)} and "
            "z ~ N(0, "
            "K). At infinite width the kernel settles where",
            equation(K, NEXT_KERNEL),
        ),
        Step(
            "There each layer multiplies a change in K, and the squared distance between two "
            "nearby inputs, by",
            (equation("chi_parallel", CHI_PARALLEL), equation("chi_perp", CHI_PERP)),
            assumed="Price's theorem, for the second",
        ),
        Step("A factor chi in each layer gives a factor 1/e after", equation("xi", DEPTH_SCALE)),
        Step("Nearby inputs neither meet nor part if chi_perp = 1. That is the curve", expr),
    ]
    return Derivation("The edge of chaos", expr, steps)
