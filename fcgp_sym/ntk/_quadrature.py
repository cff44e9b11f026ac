"""A function and its derivative at the nodes of the Gaussian rule, from values alone.

A callable comes with no derivative and no list of kinks. The polynomials that match it on the
rule's panels give the derivative, and show whether it jumps.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from .._codegen.activation import Activation
from .._numerics.gaussian import panels, resolve

_REACH = 32
_NODES = 24
_TOLERANCE = 1e-14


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

    def damping(z: np.ndarray) -> np.ndarray:
        return np.exp(-(z**2) / 4).max(axis=1)

    ends = np.arange(-_REACH, _REACH + 1.0)
    grid = panels(ends)[0].reshape(2 * _REACH, -1)
    sizes = abs(sigma.value(grid)).max(axis=1) * damping(grid)
    scale = sizes.max()
    if not max(sizes[0], sizes[-1]) <= 1e-9 * scale < np.inf:
        raise unusable
    try:
        ends, series = resolve(
            sigma.value, ends, lambda z, _: _TOLERANCE * scale / damping(z), closed=True
        )
    except ValueError:
        raise unusable from None
    x, half = panels(np.array([-1, 1]), _NODES)[0], np.diff(ends)[:, None] / 2
    z, weight = panels(ends, _NODES)
    value, share = chebyshev.chebval(x, series.T), damping(z.reshape(-1, _NODES)) / (scale or 1)
    if (abs(value).max(axis=1) * share > 1e3).any():
        raise unusable
    jumps = bool((np.ptp(value, axis=1) * share > 1e-9)[half[:, 0] < 1e-12].any())
    slope = chebyshev.chebval(x, chebyshev.chebder(series.T)) / half
    weight *= np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return Samples(z, weight, value.ravel(), slope.ravel(), jumps)
