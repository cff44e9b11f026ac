"""Edges and atoms, found from above: near one, ``s' / s''`` is a multiple of the distance to it."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._base.precision import mp
from ._path import PathPoints, Stieltjes, imag, lost, to_mpmath

# An atom, a soft and a hard edge, a cusp, and the hard edges of products.
EXPONENTS = [Fraction(1), Fraction(-1, 2), Fraction(-1, 3), Fraction(1, 3)]
EXPONENTS += [Fraction(k - 1, k) for k in range(2, 9)]


class Singular(NamedTuple):
    """Near x, which has this ``error``, s goes as ``(z - x)^-alpha``."""

    x: float
    error: float
    alpha: Fraction
    near: PathPoints


def position(end: Any) -> float:
    return end.x if isinstance(end, Singular) else end


def _exponent(before: PathPoints, now: PathPoints, entry: int) -> float:
    """The alpha of an entry, from how its ratio of derivatives changed."""
    first, second = (p.dv[0, entry] / p.ddv[0, entry] for p in (before, now))
    return float(np.real((before.z[0] - now.z[0]) / (second - first))) - 1


def _centre(here: PathPoints, alpha: Any, entry: int = -1) -> Any:
    return here.z[0] + here.dv[0, entry] / here.ddv[0, entry] * (alpha + 1)


@np.errstate(all="ignore")
def hunt(path: Stieltjes, here: PathPoints, low: Any, high: Any) -> Any:
    """The singularity below a point: a new one, an end of the interval, or None."""
    lo, hi, found = position(low), position(high), None
    a, moved = _centre(here, 0.5), here.z[0].imag
    for _ in range(200):
        z = here.z[0]
        y = np.clip(3 * (moved + abs(a.imag)), z.imag / 300, z.imag / 3)
        x = z.real + np.clip(a.real - z.real, -2 * z.imag, 2 * z.imag)
        if (new := path.walk(here, x + 1j * y, x)) is None:
            break
        measured, previous = _exponent(here, new, -1), a
        alpha = min(EXPONENTS, key=lambda simple: abs(simple - measured))
        if lawful := abs(alpha - measured) < 0.03:
            a = _centre(new, float(alpha))
        else:  # s has a smooth part that hides the law; steer by the entry that shows it best
            entry = int(np.nanargmin(abs(new.dv[0] / new.ddv[0])))
            a = _centre(new, np.clip(np.nan_to_num(_exponent(here, new, entry)), -0.5, 1), entry)
        here, moved = new, abs(a - previous)
        if not (abs(a - new.z[0]) < 20 * y and lo - 3 * y < x < hi + 3 * y):
            return None
        for end in (low, high):
            if isinstance(end, Singular) and y < (hi - lo) / 30 and abs(a - end.x) < y / 4:
                return end
        blur = here.noise[0] / abs(here.dv[0, -1])
        error = moved * y / z.imag + blur
        found = (
            Singular(float(a.real), error, alpha, here) if lawful and abs(a.imag) < y / 20 else None
        )
        if y < 1e-24 * (hi - lo) or blur > 1e-6 * y or y < 1e-11 * abs(x):
            break
    if found is None:
        return None
    found = _rounded(found)
    for end in (low, high):
        if isinstance(end, Singular) and abs(found.x - end.x) <= found.near.z[0].imag:
            return end
    return found if lo < found.x < hi else None


def _rounded(found: Singular) -> Singular:
    """Settle the last digits on a short decimal, if one is within the error."""
    for digits, error in ((12, 4e-15 * abs(found.x)), (6, 10 * found.error)):
        short = float(f"{found.x:.{digits}g}") if abs(found.x) > found.near.z[0].imag else 0.0
        if not short or abs(short - found.x) <= error:
            return found._replace(x=short, error=0.0)
    return found


def refined(path: Stieltjes, singular: Singular, length: float, digits: int) -> tuple[Any, Any]:
    """The position to many digits, and the mass there. It needs thrice the digits to work in."""
    near, order = singular.near, max(2, singular.alpha.denominator)
    small = mp.mpf(10) ** -digits
    here = path.solve(to_mpmath(near.z), to_mpmath(near.v[:, :-1]))
    alpha, before = mp.mpf(singular.alpha.numerator) / singular.alpha.denominator, None
    for _ in range(200):
        if here is None:
            break
        y, a = imag(here.z)[0], _centre(here, alpha).real
        now = a if abs(a) > y else mp.zero, (here.s**2 / here.dv[:, -1])[0].real * (alpha == 1)
        pairs = zip(now, before or (mp.inf,) * 2, strict=True)
        if y < length * small ** (2 / 3) and all(abs(p - q) <= abs(p) * small for p, q in pairs):
            return now
        lower = max(y * (y / length) ** (0.6 / order), length * small**2)
        here, before = path.walk(here, a + 1j * min(lower, y / 100), a), now
    raise lost()
