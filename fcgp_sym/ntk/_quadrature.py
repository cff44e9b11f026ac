"""A function and its derivative at the nodes of a Gaussian-weighted rule, from values alone.

A callable comes with no derivative and no list of kinks. So the line is cut into panels, which are
halved until a polynomial matches the function on each; the polynomials give the derivative.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from .._codegen.activation import Activation

_REACH = 32
_DEGREE = 16
_TOLERANCE = 1e-14
_HALVINGS = 47
_MOST_PANELS = 20_000


class Samples(NamedTuple):
    """``weight @ f(z)`` is ``E f(z)``. If the function ``jumps``, its slope is not to be used."""

    z: np.ndarray
    weight: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    jumps: bool


def sample(sigma: Activation) -> Samples:
    unusable = ValueError(
        f"{sigma.name} must be finite, piecewise smooth in double precision, and have a finite "
        "Gaussian variance."
    )
    points = chebyshev.chebpts2(_DEGREE + 1)  # they include the ends, so no kink can hide there
    fit = np.linalg.inv(chebyshev.chebvander(points, _DEGREE))
    nodes, weights = legendre.leggauss(_DEGREE + 8)
    centres, half, scale, parts = np.arange(-_REACH, _REACH) + 0.5, 0.5, 0.0, []
    for halving in range(_HALVINGS):
        grid = centres[:, None] + half * points
        values = sigma.value(grid)
        if not np.isrealobj(values) or not np.isfinite(values).all() or len(centres) > _MOST_PANELS:
            raise unusable
        damping = np.exp(-(grid**2) / 4).max(axis=1)
        sizes = abs(values).max(axis=1) * damping
        if halving == 0:
            scale = sizes.max()
            if max(sizes[0], sizes[-1]) > 1e-9 * scale:
                raise unusable
        series = fit @ (values - values[:, :1]).T
        rough = abs(series[-3:]).max(axis=0) * damping > _TOLERANCE * scale
        series[0] += values[:, 0]
        done = ~rough | (halving == _HALVINGS - 1)
        z = centres[done, None] + half * nodes
        weight = half * weights * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        slope = chebyshev.chebval(nodes, chebyshev.chebder(series[:, done])) / half
        parts.append([z, weight, chebyshev.chebval(nodes, series[:, done]), slope])
        if done.all():
            break
        half /= 2
        centres = np.concatenate([centres[rough] - half, centres[rough] + half])
    if (sizes > 1e3 * scale).any():
        raise unusable
    jumps = bool((np.ptp(values, axis=1) * damping > 1e-9 * scale)[rough].any())
    z, weight, value, slope = np.concatenate(parts, axis=1).reshape(4, -1)
    return Samples(z, weight, value, slope, jumps)
