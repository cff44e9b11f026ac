"""The spectral density at given points, by Stieltjes inversion."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._algebra.pencil import RandomMatrix
from .._base.blocks import blocks
from .._base.checks import real_array
from .._base.errors import ConvergenceError
from .._base.precision import working
from .._base.progress import progress
from ._law import Law
from ._path import ACCURACY, PathPoints, Stieltjes, lost
from ._singular import Singular, hunt, refined
from ._spectrum import spectrum
from ._support import Support, density_of
from ._trace import matrix_expression

_LEAST_ACCURACY = 1e-6
_DIGITS = 28  # of an edge, for the density at the floats next to it


def density(
    expr: sp.MatrixExpr, x: ArrayLike, values: Mapping[Any, Any] | None = None
) -> np.ndarray:
    """The limiting density of the eigenvalues of an expression, at the points x.

    It is ``Im tr (expr - z)^-1 / (pi size)`` as z falls to x. It is infinite at an atom, and its
    integral elsewhere is one minus the mass of the atoms. The spectrum must be real, as in
    ``spectrum``, which is quicker for many points. It keeps its relative accuracy up to the edges
    and at any scale, or raises.

    >>> X = fc.rmt.gaussian("X", 500, 1000)
    >>> fc.rmt.density(X * X.T / 1000, [1, 3]).round(4)
    array([0.4211, 0.    ])
    """
    points = real_array("x", x)
    if not matrix_expression(expr).has(RandomMatrix):
        atoms = [atom.position for atom in spectrum(expr, values).atoms]
        return np.where(np.isclose(points[..., None], atoms, 1e-14, 0).any(axis=-1), np.inf, 0)[()]
    law = Law(expr, values)
    support = None if law.symmetric else Support(law)  # refuses a spectrum that is not real
    try:
        return _solved(law, points.ravel()).reshape(points.shape)[()]
    except ConvergenceError:
        if not law.stieltjes.has_cavity:
            raise
    # A cavity may have a pole, or two roots that cross, where s is smooth. Panels pass over those.
    support, x = support or Support(law), points.ravel() - law.shift
    result, near = density_of(support.panels, x), np.zeros(len(x), dtype=bool)
    for point in support.singular.values():
        near |= (abs(x - point.x) < point.radius / 10) & (point.leading() is not None)
    result[near] = _solved(law, points.ravel()[near])
    return result.reshape(points.shape)[()]


def _solved(law: Law, points: np.ndarray) -> np.ndarray:
    # Newton's method holds several complex copies of the pencil for each point.
    parts = list(blocks(points.size, 5 * law.stieltjes.pencil.Z.size))
    return np.concatenate([[], *(_invert(law, points[part]) for part in progress(parts))])


def _invert(law: Law, given: np.ndarray) -> np.ndarray:
    """Follow the physical root from high above the spectrum down to each x.

    Where floats do not get there, the series around a singular point serves, or else mpmath.
    """
    path, far = copy.copy(law.stieltjes), 1e20 * law.width  # a band beyond has a mass under 1e-40
    path.of_density = True
    x = np.clip(given - law.shift, -far, far)
    top = x + 1j * (abs(x - law.mean) + law.width)
    if (high := path.walk(law.above.take([0] * len(x)), top, law.mean)) is None:
        raise lost()
    lowest = np.where(x == 0, 1e-24 * law.width, 1e-21 * abs(x))
    here = path.suited(high).land(high, lowest)
    density, left = np.zeros(len(x)), ~_reached(here, ACCURACY)
    solved = ~left
    for k in np.argsort(-here.noise / abs(here.s).clip(np.finfo(float).tiny)):
        if left[k]:
            point = _singular_near(path, high.take([k]), lowest[k])
            if point is None or abs(x[k] - point.x) >= point.radius:
                break
            near = left & (abs(x - point.x) < point.radius)
            density[near] = _by_series(law, point, x[near])
            left &= ~near
    if left.any():
        here.put(left, path.land(high.take(left), lowest[left]))
    here = here.take(solved := solved | left)
    if not (_reached(here, _LEAST_ACCURACY).all() and path.physical(here)):
        raise lost()
    density[solved] = np.where(here.in_band, here.s.imag / np.pi, 0)
    return density


def _reached(here: PathPoints, accuracy: float) -> np.ndarray:
    """Whether each point is on the real axis, with a density of this relative accuracy."""
    in_gap = abs(here.s) + here.reach * abs(here.dv[:, -1])
    size = np.where(here.in_band, here.s.imag, in_gap)
    return (here.z.imag == 0) & (here.noise <= accuracy * size)


def _singular_near(path: Stieltjes, high: PathPoints, lowest: float) -> Singular | None:
    """Hunt from somewhat above the height at which floats start to fail."""
    x, above = high.z[0].real, [high]
    while (y := above[-1].z[0].imag / 16) > max(lowest, 1e-7 * abs(x)) and not above[-1].delicate:
        if (lower := path.in_floats.walk(above[-1], x + 1j * y, x)) is None:
            break
        above.append(lower)
    hover = above[-3:][0]
    return hunt(path, hover, x - hover.z[0].imag, x + hover.z[0].imag, ())


def _by_series(law: Law, point: Singular, x: np.ndarray) -> np.ndarray:
    """The density near a singular point. It is infinite at one that is as close as floats tell."""
    offsets, error = x - point.x, point.error + np.spacing(abs(point.x))
    infinite = abs(offsets) <= error + 4 * np.spacing(abs(x + law.shift)).clip(0, 1e-3 * law.width)
    infinite &= (point.leading() or 0) < 0
    blurred = ~infinite & (ACCURACY * abs(offsets) < error)
    if blurred.any() and law.stieltjes.sharper and point.leading():
        position, _ = refined(law.stieltjes, law.precise, point, _DIGITS)
        with working(_DIGITS):
            offsets = np.array([float(each - position) for each in x])
        offsets[abs(offsets) < 10.0**-_DIGITS * max(abs(point.x), point.radius)] = 0
    elif (blurred & (error < abs(offsets)) & (_LEAST_ACCURACY * abs(offsets) < error)).any():
        raise lost()
    density = np.where(infinite, np.inf, 0)
    for side in (offsets < 0, offsets >= 0):
        if (side := side & ~infinite).any():
            density[side] = point.at(offsets[side])[0].imag / np.pi
    return density
