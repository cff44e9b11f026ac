"""One layer's effect on the cumulants of the kernel, at leading order in 1/n and for any unit."""

from functools import cache
from math import factorial

import sympy as sp
from sympy.polys.ring_series import rs_mul
from sympy.polys.rings import PolyElement

from .unit import K, primed


def cumulant(order: int) -> sp.Symbol:
    """``n^(order - 1)`` times the kernel's cumulant: K, V, T, kappa_4, ..."""
    names = {1: K, 2: sp.Symbol("V", nonnegative=True), 3: sp.Symbol("T", real=True)}
    return names.get(order) or sp.Symbol(f"kappa_{order}", real=True)


def of_unit(order: int, derivatives: int = 0) -> sp.Symbol:
    """A derivative in K of one unit's cumulant: g, c_2, c_3, ..."""
    return primed("g", derivatives) if order == 1 else primed("c", derivatives, order)


def unit_symbols(order: int) -> dict[sp.Symbol, tuple[int, int]]:
    """Those that the recursion through ``order`` needs, each with its order and derivatives."""
    return {of_unit(r, j): (r, j) for r in range(1, order + 1) for j in range(order - r + 1)}


@cache
def next_cumulants(order: int) -> tuple[sp.Expr, ...]:
    """Solve the saddle point of ``psi(t, K + shift) - mu shift + Lambda(mu)`` as series in t.

    ``psi`` generates one unit's cumulants, and ``Lambda`` those of K from the second on.
    """
    own, given = unit_symbols(order), [cumulant(r) for r in range(2, order + 1)]
    ring, t, *_ = sp.ring([sp.Dummy("t"), *own, *given], sp.QQ)

    def taylor(coefficients: list, x: PolyElement, terms: int) -> PolyElement:
        total, power = ring.zero, ring.one
        for k, coefficient in enumerate(coefficients[:terms]):
            total += rs_mul(coefficient, power, t, terms) / factorial(k)
            power = rs_mul(power, x, t, terms)
        return total

    def psi(in_t: int, in_K: int, shift: PolyElement, terms: int) -> PolyElement:
        """A derivative of psi at K + shift, as that many terms in t."""
        rows = [
            taylor([ring(of_unit(r, j)) for j in range(in_K, order - r + 1)], shift, terms - k)
            if r
            else ring.zero
            for k, r in enumerate(range(in_t, in_t + terms))
        ]
        return taylor(rows, t, terms)

    shift = ring.zero
    for terms in range(2, order + 1):
        shift = taylor([ring.zero, *map(ring, given)], psi(0, 1, shift, terms), terms)
    slope = psi(1, 0, shift, order)
    return tuple((slope.coeff_wrt(t, r) * factorial(r)).as_expr() for r in range(order))
