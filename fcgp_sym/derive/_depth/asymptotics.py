"""The kernel's cumulants at large depth, where the kernel falls to zero as a power."""

from dataclasses import replace

import sympy as sp

from ..._base.rounding import inline
from ..._formulas.activations import pieces, z
from ..._numerics.gaussian_table import closed_form
from .._core.derivation import Derivation, Step, equation
from .._cumulants.moments import cumulants_from_moments
from .cumulants import cumulant, next_cumulants, of_unit, unit_symbols
from .sphere import on_sphere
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


def _of_unit(sides: list[sp.Expr], order: int) -> list[sp.Expr]:
    """The cumulants of one unit at criticality, for a polynomial on each side of zero."""
    gain = _mean([(f.coeff(z) * z) ** 2 for f in sides]) / K
    moments = sp.symbols(f"m:{order}", cls=sp.Dummy)
    values = {m: _mean([f ** (2 * r) for f in sides]) / gain**r for r, m in enumerate(moments, 1)}
    return [sp.expand(c.xreplace(values)) for c in cumulants_from_moments(moments)]


def large_depth(unit: Unit, order: int) -> Derivation:
    if unit.var_b.is_number and unit.var_b != 0:
        raise _no_law("with var_b > 0 the kernel does not fall to zero")
    sides, whole = _sides(unit)
    first, law, p = _kernel_law(unit, sides, whole)

    # A small K leaves only the slopes at zero. But where they are equal, a sphere cancels what they
    # give, and the next terms lead: those that make K fall.
    cancels = unit.orthogonal and p != sp.oo and len({f.coeff(z) ** 2 for f in sides}) == 1
    powers = range(1, 2 * p + 2 if cancels else 2)
    own = _of_unit([sum(f.coeff(z, k) * z**k for k in powers) for f in sides], order)
    shown = tuple(equation(of_unit(r), sp.factor(c)) for r, c in enumerate(own[1:], start=2))

    # Everything is in units of K, and in powers of a small number: the root of K, or else 1 / L.
    small = sp.Dummy(positive=True)
    at, step = ({K: small**2}, 2 * p) if cancels else ({K: 1}, 1)
    depth = (law.subs(L, 1) ** p if cancels else 1) / small**step
    if p != sp.oo and not cancels:  # the drift of K is a K^p = -1 / (p L)
        own[0] -= K ** (1 + p) / (p * depth)
    values = {K: sp.S.One}
    for name, (r, j) in unit_symbols(order).items():
        values[name] = sp.expand(own[r - 1].diff(K, j) / K ** (r - j)).subs(at)

    ratios, rules = [], on_sphere(next_cumulants(order), replace(unit, var_b=sp.S.Zero), order)
    for r, formula in enumerate(rules[1:], start=2):
        source = sp.expand(formula.xreplace(values | {cumulant(r): 0}))
        factor, power = source.leadterm(small) if source != 0 else (0, 0)
        # The ratio is a power of L. Its slope is the source, less r / L times itself if K falls.
        exponent = 1 - sp.S(power) / step
        value = factor * small**power * depth / (exponent + r * int(p != sp.oo))
        values[cumulant(r)] = value
        in_depth = sp.factor(value / depth**exponent) * L**exponent
        ratios.append(equation(cumulant(r) / K**r, in_depth))
    expr = sp.Tuple(equation(K, law), *ratios)
    steps = [
        first,
        Step("With var_b = 0, the leading terms of the activation give a critical unit", shown),
        Step(
            "Let the r-th cumulant over K^r be a power of L, and match the leading power of L in "
            "its recursion:",
            expr,
            assumed="a power-law ansatz",
        ),
    ]
    return Derivation("The kernel's cumulants at large depth", expr, steps)
