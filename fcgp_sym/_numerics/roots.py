"""Bracketed roots at any precision, and the rule for returning numbers."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import sympy as sp

from .._base.checks import integer
from .._base.errors import ConvergenceError

_DOUBLE_DIGITS = 17
_GUARD_DIGITS = 15
_RETRIES = 6


def bracketed_root(function: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """Find the root between two points of opposite sign, to mpmath's working precision.

    Ridders' method never leaves the bracket and at least halves it at each step. The end points
    are kept as a proof: what comes back has a sign change within a few units in the last place.
    """
    low, high = mpmath.mpf(low), mpmath.mpf(high)
    at_low, at_high = function(low), function(high)
    if at_low * at_high > 0:
        raise ConvergenceError(
            f"No root between {mpmath.nstr(low, 8)} and {mpmath.nstr(high, 8)}: the function has "
            "one sign at both ends."
        )
    for _ in range(20 * mpmath.mp.prec):
        tolerance = 16 * mpmath.eps * max(abs(low), abs(high))
        if at_low == 0 or at_high == 0 or high - low <= tolerance:
            return low if abs(at_low) < abs(at_high) else high
        middle = (low + high) / 2
        at_middle = function(middle)
        step = (middle - low) * at_middle / mpmath.sqrt(at_middle**2 - at_low * at_high)
        guess = middle + mpmath.sign(at_low) * step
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
        while high - low > (tolerance := max(abs(low), abs(high)) / 2**mpmath.mp.prec):
            low, high = polynomial.refine_root(low, high, eps=tolerance / 2, fast=True)
        roots.append(mpmath.mpf(low.p) / low.q)
    return roots


def to_digits(compute: Callable[[], Sequence[Any]], dps: int | None) -> list[Any]:
    """Return the numbers from ``compute`` as floats, or as mpmath numbers right to ``dps`` digits.

    ``compute`` runs at rising precision until two runs agree, so cancellation cannot cost digits.
    It can also cause an error, which therefore counts only at the highest precision.
    ``mpmath.mp`` is left as it was.
    """
    digits = _DOUBLE_DIGITS if dps is None else integer("dps", dps)
    previous = None
    for attempt in range(_RETRIES):
        excused = (
            (ValueError, ConvergenceError, ZeroDivisionError) if attempt < _RETRIES - 1 else ()
        )
        with mpmath.workdps(digits + _GUARD_DIGITS * 2**attempt), contextlib.suppress(*excused):
            values = [mpmath.mpf(value) for value in compute()]
            tolerance = mpmath.mpf(10) ** -(digits + 1)
            if previous is not None and all(
                abs(new - old) <= tolerance * abs(new)
                for new, old in zip(values, previous, strict=True)
            ):
                with mpmath.workdps(digits + 2):
                    return [float(value) if dps is None else +value for value in values]
            previous = values
    raise ConvergenceError(f"The result did not settle to {digits} digits as precision was raised.")
