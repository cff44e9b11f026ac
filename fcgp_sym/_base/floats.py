"""The exact number that a float stands for."""

from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import sympy as sp

_ROUNDINGS = 2  # in units of the float's epsilon: enough for a few operations, as in 0.1 / 3
# A fraction p/q is simple if p q < epsilon ** -_SIMPLE, which is 2.5e9 for a double. The exponent
# is a choice. With it, about one random double in a million lies that near to a simple fraction.
_SIMPLE = 0.6


def meant(value: float | np.floating) -> sp.Rational:
    """The simple fraction within rounding of a finite float, or else the decimal that it prints as.

    A power of ten costs no simplicity, as in ``1e-20 / 3``. The fraction must have fewer digits
    than the decimal, so one that was typed stays as it is.
    """
    decimal = Decimal(str(value))
    digits = int(str(value).partition("e")[0].replace(".", "").strip("-0") or 0)
    epsilon = float(np.finfo(type(value) if isinstance(value, np.floating) else float).eps)
    limit = min(digits, epsilon**-_SIMPLE)
    numerator, denominator = map(abs, value.as_integer_ratio())
    for power in (0, decimal.adjusted()):
        up, down = 10 ** max(power, 0), 10 ** max(-power, 0)
        top, bottom = numerator * down, denominator * up
        for p, q in _convergents(top, bottom):
            if p * q >= limit:
                break
            if abs(p * bottom - q * top) / (q * top) <= _ROUNDINGS * epsilon:
                return sp.Rational(up * (p if value > 0 else -p), down * q)
    return sp.Rational(*decimal.as_integer_ratio())


def _convergents(top: int, bottom: int) -> Iterator[tuple[int, int]]:
    """The continued fraction of top/bottom, cut after each term. No simpler fraction is as near."""
    before, last = (0, 1), (1, 0)
    while bottom:
        whole, rest = divmod(top, bottom)
        before, last = last, (whole * last[0] + before[0], whole * last[1] + before[1])
        top, bottom = bottom, rest
        yield last
