"""The kernel's cumulants at large depth, where the kernel falls to zero as a power."""

import sympy as sp

from ..._base.rounding import inline
from ..._formulas.activations import pieces, z
from ..._numerics.gaussian_table import closed_form
from .._core.derivation import Derivation, Step, equation
from .._cumulants.moments import cumulants_from_moments
from .cumulants import cumulant, next_cumulants, of_unit, unit_symbols
from .unit import K, Unit

L, K0 = sp.symbols("L K0", positive=True)
_TAYLOR_TERMS = 8


def _sides(unit: Unit) -> tuple[list[sp.Expr], bool]:
    """Taylor's polynomials left and right of zero, and whether they are the whole activation."""
    if unit.is_generic:
        slopes = sp.symbols("phi_1:4", real=True, nonzero=True)
        return 2 * [sum(c * z**k / sp.factorial(k) for k, c in enumerate(slopes, start=1))], False
    parts = pieces(unit.phi) or ()
    near = [f for f, a, b in parts if a < 0 <= b] + [f for f, a, b in parts if a <= 0 < b]
    series = [f.series(z, 0, _TAYLOR_TERMS).removeO() for f in near]
    if len(series) != 2 or any(not f.is_polynomial(z) or f.subs(z, 0) != 0 for f in series):
        raise _no_law("its activation must vanish at zero, and be smooth on each side")
    return series, near == series and all(end in (0, sp.oo) for _, _, end in parts)


def _mean(sides: list[sp.Expr]) -> sp.Expr:
    """The Gaussian mean of a polynomial on each side of zero."""
    total = sp.S.Zero
    for sign, side in zip((-1, 1), sides, strict=True):
        for (power,), coefficient in sp.Poly(side, z).terms():
            total += coefficient * closed_form(z**power * sp.Heaviside(sign * z), K)
    return sp.expand(total)


def _no_law(reason: str) -> ValueError:
    return ValueError(
        f"This network has no large-depth law in depth/width: {reason}. Use .evaluate, and "
        "transition.critical_variance for the edge of chaos."
    )


def _kernel_law(unit: Unit, sides: list[sp.Expr], whole: bool) -> tuple[Step, sp.Expr, sp.Expr]:
    """The step that gives K at depth L; and the power p in ``g = K + a K^(1 + p)``, or infinity."""
    gain = _mean([(f.coeff(z) * z) ** 2 for f in sides]) / K
    if gain == 0:
        raise _no_law("its activation must have a slope at zero")
    if whole and all(f == f.coeff(z) * z for f in sides):
        law = K0 * (unit.var_w * gain) ** L
        text = f"The activation is scale-invariant, and critical at var_w = {1 / gain}:"
        return Step(text, equation(K, law)), law, sp.oo
    off = unit.var_w * gain - 1
    if off.is_number and abs(off) > 1e-12:
        raise _no_law(f"it is critical at var_w = {1 / gain}, not at {unit.var_w}")
    excess = sp.expand(_mean([f**2 for f in sides]) / gain - K)
    terms = sp.collect(excess, K, evaluate=False)
    power = min((monomial.as_coeff_exponent(K)[1] for monomial in terms if excess != 0), default=0)
    a, p = terms.get(K**power), power - 1
    if not 1 < power <= _TAYLOR_TERMS / 2 or a.is_positive:
        raise _no_law("its kernel does not fall to zero as a power of the depth")
    law = (-sp.factor(a) * p * L) ** (-1 / p)
    text = (
        f"At the critical var_w = {inline(1 / gain)}, the activation's Taylor series gives the "
        "map of a "
        "small K. Where the second term is negative, K falls as a power of the depth L:"
    )
    return Step(text, (equation("K_next", K + a * K**power), equation(K, law))), law, p


def large_depth(unit: Unit, order: int) -> Derivation:
    if unit.var_b.is_number and unit.var_b != 0:
        raise _no_law("with var_b > 0 the kernel does not fall to zero")
    sides, whole = _sides(unit)
    first, law, p = _kernel_law(unit, sides, whole)

    # In units of K, a small K leaves only the slopes at zero, and the drift a K^p = -1 / (p L).
    squares = [(f.coeff(z) * z) ** 2 for f in sides]
    moments = [_mean([f**r for f in squares]) / _mean(squares) ** r for r in range(1, order + 1)]
    own = [sp.simplify(c) * K**r for r, c in enumerate(cumulants_from_moments(moments), start=1)]
    shown = tuple(equation(of_unit(r), c) for r, c in enumerate(own[1:], start=2))
    own[0] -= 0 if p == sp.oo else K ** (1 + p) / (p * L)
    values = {s: own[r - 1].diff(K, j).subs(K, 1) for s, (r, j) in unit_symbols(order).items()}

    ratios = []
    for r, formula in enumerate(next_cumulants(order)[1:], start=2):
        A = sp.Dummy()
        values[cumulant(r)] = A * L ** (r - 1)
        gap = sp.expand(formula.xreplace(values) - A * (L + 1) ** (r - 1) * values[of_unit(1)] ** r)
        (solution,) = sp.solve(gap.coeff(L, r - 2), A)
        values[cumulant(r)] = solution * L ** (r - 1)
        ratios.append(equation(cumulant(r) / K**r, values[cumulant(r)]))
    expr = sp.Tuple(equation(K, law), *ratios)
    steps = [
        first,
        Step("With var_b = 0, one unit's cumulants at criticality are led by", shown),
        Step(
            "Let the r-th cumulant over K^r grow as L^(r - 1), and match the leading power of L in "
            "its recursion:",
            expr,
            assumed="a power-law ansatz",
        ),
    ]
    return Derivation("The kernel's cumulants at large depth", expr, steps)
