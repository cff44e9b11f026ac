"""Bracketed roots, for use inside ``working``, and the rule for returning numbers."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import sympy as sp

from .._base.checks import integer
from .._base.errors import ConvergenceError
from .._base.precision import handed_back, mp, working

_DOUBLE_DIGITS = 17
_GUARD_DIGITS = 15
_RETRIES = 6


def bracketed_root(function: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """Find the root between two points of opposite sign, to the working precision.

    Ridders' method never leaves the bracket and at least halves it at each step. The end points
    are kept as a proof: what comes back has a sign change within a few units in the last place.
    """
    low, high = mp.mpf(low), mp.mpf(high)
    at_low, at_high = function(low), function(high)
    if at_low * at_high > 0:
        raise ConvergenceError(
            f"No root between {mp.nstr(low, 8)} and {mp.nstr(high, 8)}: the function has "
            "one sign at both ends."
        )
    for _ in range(20 * mp.prec):
        tolerance = 16 * mp.eps * max(abs(low), abs(high))
        if at_low == 0 or at_high == 0 or high - low <= tolerance:
            return low if abs(at_low) < abs(at_high) else high
        middle = (low + high) / 2
        at_middle = function(middle)
        step = (middle - low) * at_middle / mp.sqrt(at_middle**2 - at_low * at_high)
        guess = middle + mp.sign(at_low) * step
        guess = min(max(guess, low + tolerance / 2), high - tolerance / 2)
        for point, value in ((middle, at_middle), (guess, function(guess))):
            if low < point < high and value * at_low > 0:
                low, at_low = point, value
            elif low < point < high:
                high, at_high = point, value
    raise ConvergenceError("The bracket did not close on a root.")


def real_roots(coefficients: Sequence[Any]) -> list[Any]:
    """All the distinct real roots of a polynomial, given from its highest power down.

    The roots are bracketed in exact arithmetic, so none is missed however close two are.
    """
    exact = [sp.Rational(*mpmath.libmp.to_rational(value._mpf_)) for value in coefficients]
    polynomial = sp.Poly(exact, sp.Dummy()).sqf_part().clear_denoms(convert=True)[1]
    roots = []
    for low, high in polynomial.intervals(sqf=True, fast=True):
        while high - low > (tolerance := max(abs(low), abs(high)) / 2**mp.prec):
            low, high = polynomial.refine_root(low, high, eps=tolerance / 2, fast=True)
        roots.append(mp.mpf(low.p) / low.q)
    return roots


def _in_floats(value: Any) -> float | complex:
    return complex(value) if isinstance(value, mp.mpc) else float(value)


def to_digits(compute: Callable[[], Sequence[Any]], dps: int | None) -> list[Any]:
    """Return the numbers from ``compute`` as floats, or as mpmath numbers right to ``dps`` digits.

    ``compute`` runs at rising precision until two runs agree, so cancellation cannot cost digits.
    It can also cause an error, which therefore counts only at the highest precision.
    It runs inside ``working``, and must compute in ``mp``.
    """
    digits = _DOUBLE_DIGITS if dps is None else integer("dps", dps)
    previous = None
    for attempt in range(_RETRIES):
        excused = (
            (ValueError, ConvergenceError, ZeroDivisionError) if attempt < _RETRIES - 1 else ()
        )
        with working(digits + _GUARD_DIGITS * 2**attempt), contextlib.suppress(*excused):
            values = [+mp.convert(value) for value in compute()]
            tolerance = mp.mpf(10) ** -(digits + 1)
            if previous is not None and all(
                new == old or abs(new - old) <= tolerance * abs(new) < mp.inf
                for new, old in zip(values, previous, strict=True)
            ):
                with working(digits + 2):
                    results = [+value if dps else _in_floats(value) for value in values]
                break
            previous = values
    else:
        raise ConvergenceError(f"The result did not settle to {digits} digits as precision rose.")
    return handed_back(results)
