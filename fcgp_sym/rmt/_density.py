"""The spectral density at given points, by Stieltjes inversion."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from .._base.blocks import blocks
from .._base.checks import real_array
from .._base.progress import progress
from ._law import Law
from ._path import lost
from ._singular import EXPONENTS
from ._support import Support

_LEAST_ACCURACY = 1e-6


def density(expr: sp.MatrixExpr, x: Any, values: Mapping[Any, Any] | None = None) -> Any:
    """The limiting density of the eigenvalues of an expression, at the points x.

    It is ``Im tr (expr - z)^-1 / (pi size)`` as z falls to x. It is infinite at an atom, and its
    integral elsewhere is one minus the mass of the atoms. The spectrum must be real, as in
    ``spectrum``, which is quicker for many points.
    """
    points = real_array("x", x)
    law = Law(expr, values)
    if not law.symmetric:
        Support(law)  # refuses a spectrum that is not real
    law.stieltjes.of_density = True
    # Newton's method holds several complex copies of the pencil for each point.
    parts = list(blocks(points.size, 5 * law.stieltjes.pencil.Z.size))
    results = [_invert(law, points.ravel()[part]) for part in progress(parts)]
    return np.reshape(np.concatenate([[], *results]), points.shape)[()]


def _invert(law: Law, given: np.ndarray) -> np.ndarray:
    """Follow the physical root from high above the spectrum down to each x."""
    path, far = law.stieltjes, 1e20 * law.width  # a band beyond has a mass under 1e-40
    x = np.clip(given - law.shift, -far, far)
    high = x + 1j * (abs(x - law.mean) + law.width)
    if (here := path.walk(law.above.take([0] * len(x)), high, law.mean)) is None:
        raise lost()
    here = path.land(here, np.where(x == 0, 1e-24 * law.width, 1e-21 * abs(x)))
    y, s, slope, bend = here.z.imag, here.s, here.dv[:, -1], here.ddv[:, -1]

    # At an atom or a hard edge s is a negative power of the distance to x, or to a float beside x.
    with np.errstate(all="ignore"):
        exponent = 1 / (s / slope * bend / slope - 1)
        miss = abs(exponent * s / slope + 1j * y)
        off = np.min([abs(exponent - float(alpha)) for alpha in EXPONENTS if alpha > 0], axis=0)
        lawful = off < np.where(y > 0, 0.02, 1e-3)
        beside = np.minimum(4 * np.spacing(abs(given)), 1e-3 * law.width)
        infinite = lawful & (miss < beside + 1e-3 * y)
        infinite &= (given == 0) | (y < 1e-6 * abs(given))
    # At a soft edge it is a constant and a square root.
    value = (s - 2j * y * slope).imag
    noise = here.noise + y * abs(slope) * np.minimum(1, abs(2j * y * bend / slope + 1) + 1e-6)
    zero = abs(value) <= 100 * noise + 1e-40 * abs(s)
    accurate = noise <= _LEAST_ACCURACY * np.where(zero, abs(s), value)
    if not ((infinite | accurate).all() and path.physical(here.take(y == 0))):
        raise lost()
    return np.select([infinite, zero], [np.inf, 0], value / np.pi)
