"""Orthogonal layers, from Gaussian ones.

A Gaussian vector is a point on a sphere, times an independent scale. So a sphere acts as a Gaussian
whose variance has the effective cumulants that this scale would turn into the true ones.
"""

from collections.abc import Sequence
from functools import cache

import sympy as sp

from ..._base.checks import positive
from ..._formulas.activations import z
from ..._formulas.symbols import Scalar
from ..._numerics.gaussian_table import closed_form
from .._core.derivation import Step, equation
from .._cumulants.moments import cumulants_from_moments
from .cumulants import cumulant, next_cumulants, unit_symbols
from .unit import K, Unit

q = sp.Symbol("q", positive=True)  # the part of K that comes through the weights


@cache
def _rescaled(order: int) -> dict[sp.Symbol, sp.Expr]:
    """V, T, ... of q times ``chi^2_n / n``, from those of q: a linear layer's recursion."""
    own = cumulants_from_moments([closed_form(z ** (2 * r), q) for r in range(1, order + 1)])
    values = {name: own[r - 1].diff(q, j) for name, (r, j) in unit_symbols(order).items()}
    formulas = enumerate(next_cumulants(order)[1:], start=2)
    return {cumulant(r): formula.xreplace(values) for r, formula in formulas}


@cache
def effective(order: int) -> tuple[sp.Expr, ...]:
    """The inverse of that. Each cumulant enters its own formula with the factor one."""
    found: dict[sp.Symbol, sp.Expr] = {}
    for name, formula in _rescaled(order).items():
        found[name] = sp.expand(name - (formula - name).xreplace(found))
    return tuple(found.values())


def _effective_in_K(unit: Unit, order: int) -> dict[sp.Symbol, sp.Expr]:
    formulas = enumerate(effective(order), start=2)
    return {cumulant(r): formula.xreplace({q: K - unit.var_b}) for r, formula in formulas}


def on_sphere(gaussian: Sequence[sp.Expr], unit: Unit, order: int) -> list[sp.Expr]:
    """The formulas for Gaussian weights, as they are for the unit's own."""
    values = _effective_in_K(unit, order) if unit.orthogonal else {}
    return [formula.xreplace(values) for formula in gaussian]


def sphere_step(unit: Unit, order: int) -> Step:
    return Step(
        "A Gaussian vector is a point on a sphere, times an independent scale. That multiplies its "
        "variance K - var_b by chi^2_n / n, as a linear layer does in the recursion above. So a "
        "sphere acts as a Gaussian with the cumulants that undo a linear layer:",
        tuple(equation(f"{name}_eff", f) for name, f in _effective_in_K(unit, order).items()),
    )


def first_layer(unit: Unit, K0: Scalar, aspect: Scalar, order: int) -> list[sp.Expr]:
    """K, V, T, ... of the first hidden layer, whose fan-in is ``aspect`` times its width.

    With more inputs than units, the layer is part of a larger sphere, whose effective cumulants are
    smaller. So the norm that it keeps of the input is random.
    """
    first, ratio = positive("K0", K0), max(positive("aspect", aspect), sp.S.One)
    if not unit.orthogonal:
        return [first, *[sp.S.Zero] * (order - 1)]
    unit.require_numbers()
    if first < unit.var_b:
        raise ValueError(
            "K0 is the first layer's variance with its biases, so it must be at least "
            f"var_b={float(unit.var_b):g}, not {K0}."
        )
    fixed = dict.fromkeys(_rescaled(order), sp.S.Zero)
    larger = {
        cumulant(r): formula.xreplace(fixed) / ratio ** (r - 1)
        for r, formula in enumerate(effective(order), start=2)
    }
    spreads = (formula.xreplace(larger) for formula in _rescaled(order).values())
    return [first, *(spread.subs(q, first - unit.var_b) for spread in spreads)]
