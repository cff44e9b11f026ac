"""``E f(z1) g(z2)`` for nearly parallel variables: over z2 given z1, and then over z1."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
import sympy as sp
from numpy.polynomial import chebyshev
from scipy.special import ndtr

from .._base.blocks import blocks
from .._base.progress import progress
from .._formulas.activations import slope
from .gaussian import REACH, integrand, panels, profile, rule

_NODES, _PANEL_NODES = 20, 16
_AROUND_KINK = np.array([-8, -4, -2, 2, 4, 8])
_FLATTEST = 2.0**-42

_points = chebyshev.chebpts1(_NODES)
_fit = np.linalg.inv(chebyshev.chebvander(_points, _NODES - 1))
OCTAVE = 2 ** ((_points - 1) / 2)  # Chebyshev's nodes in the logarithm, between 1/2 and 1


def in_octaves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each x, its octave e, and the weights that interpolate from ``OCTAVE * 2^e``."""
    mantissa, octave = np.frexp(x)
    return octave, chebyshev.chebvander(2 * np.log2(mantissa) + 1, _NODES - 1) @ _fit


def _smoothed(g: sp.Expr, cuts: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """``E g(centre + spread x)`` for a standard normal x."""
    centre, spread = centre[..., None], spread[..., None]
    x, p = rule((cuts - centre) / spread)
    return np.sum(p * integrand(g)(centre + spread * x), axis=-1)


def _staircase(g: sp.Expr, cuts: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The same for a g that is constant between its cuts: each step nearby adds its probability."""
    levels = integrand(g)(np.hstack([cuts[0] - 1e-9, (cuts[1:] + cuts[:-1]) / 2, cuts[-1] + 1e-9]))
    places, steps = np.append(cuts, np.inf), np.append(np.diff(levels), 0)
    first, last = (cuts.searchsorted(centre + side * REACH * spread) for side in (-1, 1))
    total = levels[first]
    for k in range((last - first).max()):
        at = np.minimum(first + k, len(cuts))
        total = total + steps[at] * ndtr((centre - places[at]) / spread)
    return total


def integrated(
    f: sp.Expr, g: sp.Expr, laws: np.ndarray, closed: Callable[..., np.ndarray] | None = None
) -> np.ndarray:
    """One pair at a time. The rows of ``laws`` are m1, s1, m2, s2 and the correlation.

    ``closed(centre, spread)`` is the inner integral, if it has a closed form.
    """
    first, second = (
        profile(h, np.max(abs(m) + REACH * s)) for h, (m, s) in [(f, laws[:2]), (g, laws[2:4])]
    )
    if closed is None and len(second.kinks) and slope(g) == 0:
        closed = partial(_staircase, g, second.cuts)
    smoothed = closed or partial(_smoothed, g, second.cuts)
    around = np.tile(_AROUND_KINK, len(second.kinks))
    kinks, found = np.repeat(second.kinks, len(_AROUND_KINK)), np.empty(laws.shape[1])
    for parallel in True, False:
        pairs = np.flatnonzero((abs(laws[-1]) == 1) == parallel)
        each = 12 * (REACH + len(first.cuts) + len(second.cuts) + len(kinks))
        each *= 16 if parallel or closed else 24 * REACH
        for part in progress(list(blocks(len(pairs), each)), desc="kernel, near pairs"):
            m1, s1, m2, s2, rho = laws[:, pairs[part], None]
            spread = s2 * np.sqrt((1 - rho) * (1 + rho))
            cuts = [(first.cuts - m1) / s1, (second.cuts - m2) / (s2 * rho)]
            cuts += [] if parallel else [(kinks + spread * around - m2) / (s2 * rho)]
            x, p = rule(np.hstack(cuts))
            centre = m2 + s2 * rho * x
            inner = integrand(g)(centre) if parallel else smoothed(centre, spread)
            found[pairs[part]] = np.sum(p * integrand(f)(m1 + s1 * x) * inner, 1)
    return found


def interpolated(
    f: sp.Expr, g: sp.Expr, s1: np.ndarray, s2: np.ndarray, rho: np.ndarray
) -> np.ndarray:
    """For graded functions of centred variables, from tables that all pairs share.

    Let m be the mean of z2 given z1. Then ``z1 = kappa m``, and z2 is m plus noise. The integrand
    is a product of three factors, each smooth in the logarithm of one number: the standard
    deviation of m, kappa, and that of the noise.
    """
    tau, sine = abs(rho) * s2, np.maximum(np.sqrt((1 - rho) * (1 + rho)), _FLATTEST)
    octaves, (a, b, c) = zip(*map(in_octaves, (tau, s1 / tau, s2 * sine)), strict=True)
    cells = np.array([*octaves, np.sign(rho)], dtype=int)
    order, found = np.lexsort(cells), np.empty(len(rho))
    for at in np.split(order, 1 + np.flatnonzero(np.diff(cells[:, order]).any(axis=0))):
        part = (a[at] @ _cell(f, g, *cells[:, at[0]].tolist())).reshape(-1, _NODES, _NODES)
        found[at] = np.vecdot(np.vecdot(part, c[at, None]), b[at])
    return found


@lru_cache(maxsize=1024)
def _cell(f: sp.Expr, g: sp.Expr, tau: int, kappa: int, noise: int, sign: int) -> np.ndarray:
    """The integral at each triple of nodes in three octaves."""
    bends = [math.frexp(min([1, *abs(c[c != 0])]))[1] for c in (profile(h, 1).cuts for h in (f, g))]
    lowest = min(tau, noise, bends[0] - kappa, bends[1]) - 1
    powers = 2.0 ** np.arange(lowest, tau + 5)
    ends = np.concatenate([-powers[::-1], [0], powers])
    m, weights = panels(ends, _PANEL_NODES)
    taus = np.ldexp(OCTAVE, tau)[:, None]
    density = weights * np.exp(-0.5 * (m / taus) ** 2) / (taus * math.sqrt(2 * math.pi))
    first = integrand(f)(sign * np.ldexp(OCTAVE, kappa)[:, None] * m)
    second = np.hstack([_on_panel(g, noise, *panel) for panel in pairwise(ends)])
    return density @ (first[:, None] * second).reshape(_NODES**2, -1).T


@lru_cache(maxsize=8192)
def _on_panel(g: sp.Expr, noise: int, low: float, high: float) -> np.ndarray:
    cuts = profile(g, max(-low, high) + REACH * 2.0**noise).cuts
    m = panels(np.array([low, high]), _PANEL_NODES)[0]
    return _smoothed(g, cuts, m, np.ldexp(OCTAVE, noise)[:, None])
