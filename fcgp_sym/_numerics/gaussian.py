"""The mean of a function of one Gaussian variable, in floats or at any precision.

Floats use Gauss-Legendre panels that end at the function's kinks and shrink where it bends, in the
variable's own units. ``gaussian_pair`` builds on the same panels, and ``gaussian_table`` has the
closed forms. Two other rules exist, because these cannot serve:

- At high precision, panels would need new nodes for each number of digits. ``precise`` takes the
  trapezoid rule in a mapped variable, which doubles its digits each time its step is halved.
- Over the many weights of a channel, a product of panels is too large. ``sobol`` takes
  quasi-Monte Carlo nodes there.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.polynomial import chebyshev, legendre
from numpy.typing import ArrayLike

from .._base.blocks import blocks
from .._base.errors import ConvergenceError
from .._base.precision import mp, to_mpf
from .._codegen.activation import OnArrays, compiled
from .._codegen.scalar import lambdify
from .._codegen.singular import corners, peaks, require_moment, singular_points
from .._formulas.activations import pieces, z

REACH, _FAR = 12, 37  # in standard deviations; past the second, the density underflows
DEGREE = 18
_BENDING = 1e-9  # a panel's last Chebyshev coefficients; Gauss's rule about squares this error
_HALVINGS, _MOST_PANELS, _MOST_CUTS = 47, 20_000, 2000

_legendre = cache(legendre.leggauss)


def panels(ends: np.ndarray, nodes: int = 12) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights between sorted ``ends``, along the last axis."""
    x, weights = _legendre(nodes)
    half, shape = np.diff(ends)[..., None] / 2, (*ends.shape[:-1], -1)
    return (ends[..., :-1, None] + half * (1 + x)).reshape(shape), (half * weights).reshape(shape)


def rule(
    cuts: ArrayLike = (), *, reach: float = REACH, step: float = 2, nodes: int = 12
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and probabilities for a standard normal, on panels ``step`` wide out to ``reach``.

    The panels are cut further at ``cuts``; each row of those gives a rule of its own.
    """
    inside = np.abs(cuts) < reach
    cuts = np.sort(np.where(inside, cuts, reach))[..., : inside.sum(axis=-1).max(initial=0)]
    even = np.linspace(-reach, reach, 2 * math.ceil(reach / step) + 1)
    even = np.broadcast_to(even, (*cuts.shape[:-1], len(even)))
    x, weights = panels(np.sort(np.concatenate([even, cuts], axis=-1)), nodes)
    return x, weights * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def resolve(
    function: OnArrays,
    ends: np.ndarray,
    allowed: Callable[[np.ndarray, np.ndarray], np.ndarray],
    *,
    closed: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Halve panels until a polynomial matches the function on each: the ends, and the polynomials.

    ``allowed(z, values)`` bounds each panel's last Chebyshev coefficients. ``closed`` samples the
    ends too, so that no kink can hide there; the panels then close in on every kink.
    """
    points = (chebyshev.chebpts2 if closed else chebyshev.chebpts1)(DEGREE + 1)
    fit = np.linalg.inv(chebyshev.chebvander(points, DEGREE))
    low, half, found = ends[:-1], np.diff(ends) / 2, []
    for halving in range(_HALVINGS):
        grid = low[:, None] + half[:, None] * (1 + points)
        values = function(grid)
        if not np.isrealobj(values) or not np.isfinite(values).all():
            raise ValueError("is not finite and real on inputs of this size")
        if len(low) > _MOST_PANELS:
            raise ValueError("varies too fast for inputs of this size")
        series = (values - values[:, :1]) @ fit.T
        series[:, 0] += values[:, 0]
        rough = abs(series[:, -3:]).max(axis=1) > allowed(grid, values)
        rough &= (half > 16 * np.spacing(abs(low))) & (halving < _HALVINGS - 1)
        found.append(np.column_stack([low, series])[~rough])
        if not rough.any():
            break
        low, half = np.append(low[rough], (low + half)[rough]), np.tile(half[rough] / 2, 2)
    table = np.concatenate(found)
    table = table[table[:, 0].argsort()]
    return np.append(table[:, 0], ends[-1]), table[:, 1:]


@lru_cache(maxsize=256)
def integrand(f: sp.Expr) -> OnArrays:
    """``compiled(f)`` for a rule's nodes. One that falls on a singular point is moved off it."""
    function = compiled(f)

    def beside(x: np.ndarray) -> np.ndarray:
        values = function(x)
        if (on := ~np.isfinite(values)).any():
            values[on] = function(x[on] + np.spacing(np.maximum(abs(x[on]), 1e-15)))
        return values

    return beside if singular_points(f) else function


class Profile(NamedTuple):
    """Between its ``cuts`` a function is as good as a polynomial. ``kinks`` are among them.

    It is ``graded`` if they are only zero and powers of two, so that it looks simple at any scale.
    """

    cuts: np.ndarray
    kinks: np.ndarray
    graded: bool


def require_integrable(f: sp.Expr, power: int) -> None:
    """Raise unless ``|f|^power`` has a mean, of which the panels miss under a millionth."""
    require_moment(f, power)
    for place, order, _ in singular_points(f):
        if 2 ** (_HALVINGS * (order * power - 1)) > 1e-6:
            raise ValueError(
                f"{f} is so nearly a pole at z = {float(place):.8g} that floats cannot integrate "
                "it; use a function that stays finite there."
            )


def profile(f: sp.Expr, reach: float) -> Profile:
    """The profile of a formula in z, at least as far as ``reach`` from zero."""
    require_integrable(f, 1)
    if not math.isfinite(reach):
        raise ValueError(f"The argument of {f} overflows; rescale the inputs or the variances.")
    try:
        return _profile(f, math.frexp(reach)[1])
    except ValueError as error:
        raise ValueError(f"The activation {f} {error}; rescale them.") from None


@lru_cache(maxsize=1024)
def _profile(f: sp.Expr, octave: int) -> Profile:
    # Far from its bend a saturating function looks flat, so panels start out graded around zero.
    function, powers = integrand(f), 2.0 ** np.arange(min(octave, 0), octave + 1)
    ends = np.concatenate([-powers[::-1], [0], powers])
    typical = np.nan_to_num(abs(function(powers[0] * np.linspace(-1, 1, 8)))).max()

    def allowed(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
        bound = np.maximum(_BENDING * np.maximum(abs(values).max(axis=1), typical), 4e-15)
        if not peaks(f):
            return bound
        # Beside a peak, the rounding of the nodes themselves shows in the values.
        rounding = np.spacing(abs(grid).max(axis=1)) / np.ptp(grid, axis=1)
        return bound + 8 * rounding * np.ptp(values, axis=1)

    if (parts := pieces(f)) is not None:
        kinks = np.array([float(end) for _, _, end in parts[:-1]])
        if all(piece.is_polynomial(z) for piece, _, _ in parts):
            ends = ends[[0, -1]]
    else:
        fine = resolve(function, ends, lambda *at: allowed(*at) / 100, closed=True)[0]
        middle, width = (fine[1:] + fine[:-1]) / 2, np.diff(fine)
        tiny = np.flatnonzero(width < 1e-6 * powers[0])
        runs = np.split(tiny, 1 + np.flatnonzero(np.diff(middle[tiny]) > 1e-4 * powers[0]))
        kinks = np.array([middle[run[width[run].argmin()]] for run in runs if len(run)])
    kinks = np.union1d(kinks, peaks(f))
    kinks = kinks[abs(kinks) < powers[-1]]
    ends = np.union1d(ends, kinks)
    cuts = resolve(function, ends, allowed, closed=False)[0]
    if len(cuts) > _MOST_CUTS:
        raise ValueError("varies too fast for inputs of this size")
    graded = not kinks.any() and np.isin(abs(np.frexp(cuts)[0]), (0, 0.5)).all()
    return Profile(cuts[1:-1], kinks, bool(graded))


def expectation(f: sp.Expr, variance: ArrayLike = 1.0, mean: ArrayLike = 0.0) -> Any:
    """``E f(z)`` in floats, for a formula in z and ``z ~ N(mean, variance)``, which broadcast.

    The error is about 1e-14 of ``E |f|``.
    """
    std, centre = np.broadcast_arrays(np.sqrt(np.asarray(variance, float)), np.asarray(mean, float))
    laws = np.reshape([centre, std], (2, -1, 1))
    for reach, step in (REACH, 2), (_FAR, 1):
        cuts, found = profile(f, np.max(abs(centre) + reach * std)).cuts, []
        for part in blocks(std.size, 32 * (len(cuts) + reach)):
            m, s = laws[:, part]
            with np.errstate(all="ignore"):
                x, p = rule((cuts - m) / s, reach=reach, step=step, nodes=16)
            terms = p * integrand(f)(m + s * x)
            if not within_reach(x, abs(terms), reach):
                break
            found.append(terms.sum(axis=1))
        else:
            return np.concatenate(found).reshape(std.shape)[()]
    raise ValueError(f"The activation {f} grows too fast for inputs of this size; rescale them.")


def hermite_coefficients(x: np.ndarray, weighted: np.ndarray) -> Iterator[np.ndarray]:
    """In orthonormal Hermite polynomials, from degree zero on without end.

    ``weighted`` is a function at a rule's nodes x times their probabilities, along the last axis.
    """
    term, before = weighted, np.zeros_like(weighted)
    for k in count():
        yield term.sum(axis=-1)
        before, term = term, (x * term - math.sqrt(k) * before) / math.sqrt(k + 1)


def within_reach(x: np.ndarray, sizes: np.ndarray, reach: float = REACH) -> bool:
    """Whether a rule's last standard deviation adds nothing to each row's sum."""
    return bool(np.all(np.sum(sizes * (abs(x) > reach - 1), -1) <= 1e-14 * sizes.sum(-1)))


def precise(fs: Sequence[sp.Expr], variance: Any = 1, mean: Any = 0) -> list[Any]:
    """``E f(z)`` for each formula, on shared nodes. Call it inside ``working(dps)``.

    The error is that precision's share of ``E |f|``.
    """
    for f in fs:
        require_moment(f, 1)
    std, centre = mp.sqrt(to_mpf(variance)), to_mpf(mean)
    if not std:
        return list(lambdify([z], list(fs), "mpmath")(centre))
    totals, parts = np.zeros(len(fs), object), _compiled_pieces(tuple(fs))
    for function, first, last in parts:
        low, high = (to_mpf(end) if end.is_finite else float(end) for end in (first, last))
        inside = [centre] if len(parts) > 1 and low < centre < high else []
        for ends in pairwise([low, *inside, high]):
            totals += _trapezoid(function, *ends, centre, std)
    return list(totals)


@lru_cache(maxsize=256)
def _compiled_pieces(fs: tuple[sp.Expr, ...]) -> list[tuple[Callable[..., Any], sp.Expr, sp.Expr]]:
    each = []
    for f in fs:
        if (parts := pieces(f)) is None:
            raise ValueError(f"dps needs a finite list of the kinks of {f}; leave dps out.")
        each.append(parts)
    rough = (sp.Rational(place) for f in fs for place in corners(f))
    ends = sorted({*rough, *(end for parts in each for _, *both in parts for end in both)})
    return [
        (lambdify([z], [next(g for g, _, e in p if e >= high) for p in each], "mpmath"), low, high)
        for low, high in pairwise(ends)
    ]


def _trapezoid(
    function: Callable[..., Any], low: Any, high: Any, mean: Any, std: Any
) -> np.ndarray:
    """Integrate against the density, in a variable t in which both tails fall off at once."""
    unit = min(std, 1)

    def term(t: Any) -> np.ndarray:
        if mp.isinf(low) and mp.isinf(high):
            # The shift keeps the nodes off any removable point at a simple place.
            at, dz = mean + unit * (4 * mp.sinh(t) + mp.euler / 8), 4 * unit * mp.cosh(t)
        elif mp.isinf(high - low):
            away = unit * mp.exp(t - mp.exp(-t))
            at, dz = high - away if mp.isinf(low) else low + away, away * (1 + mp.exp(-t))
        else:
            share = 1 / (1 + mp.exp(3 * mp.sinh(abs(t))))
            at = low + (high - low) * share if t < 0 else high - (high - low) * share
            dz = 3 * (high - low) * share * (1 - share) * mp.cosh(t)
        density = dz * mp.npdf(at, mean, std)
        return np.array([density, *(density * value for value in function(at))])

    total = term(mp.mpf(0))
    size, ends = abs(total), []
    for side in -1, 1:
        for k in count(1):
            total, size = total + (new := term(mp.mpf(side * k) / 2)), size + abs(new)
            if k > 4 and all(abs(new) <= mp.eps * size):
                break
            if k > 16 + 2 * mp.log(mp.prec * std / unit):
                raise ValueError("The activation grows too fast to have a Gaussian mean.")
        ends.append(side * k)
    for level in range(1, 13):
        step, before = mp.mpf(2) ** -(level + 1), 2 * total
        for k in range(ends[0] * 2**level + 1, ends[1] * 2**level, 2):
            total, size = total + (new := term(k * step)), size + abs(new)
        if level > 1 and all(abs(total - before) <= mp.eps**0.75 * size):
            return total[1:] * step
    raise ConvergenceError(f"The activation's integrals did not reach {mp.dps} digits.")
