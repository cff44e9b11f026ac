"""The points at which a formula in z has no value: its poles, and its removable points.

They can only lie where some part of the formula vanishes, such as a denominator. Those zeros are
found numerically, since SymPy solves few such equations, and then the formula's values just beside
each, at many digits, tell how fast it grows there.

The search covers the twelve zeros of each part that are nearest to zero, out to 1e30.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from mpmath.libmp import NoConvergence

from .._base.precision import mp, working
from .._formulas.activations import z
from .._formulas.functions import FUNCTIONS, row_of
from .printers import compiled

_GRID = 0.01 * np.sinh(np.arange(-7400.5, 7401) / 100)  # out to 1e30, in steps of 1%
_MOST_BRACKETS, _MOST_ZEROS = 48, 12  # of one part; those nearest to zero count
_NEAR, _NEARER, _HALVINGS = 20, 35, 140  # the first two are distances, in decimal digits
_DIGITS = 400  # enough for a quotient in which ten orders cancel at those distances
_SLACK = 1e-3  # in an order; a logarithm has the order 0.016 at those distances
_DEGREE = 14
_FAR_IN_FLOATS, _FAR = 50, 1e4  # the distances at which growth is read
_RAYS = 16  # the random directions in which it is, beside the axes


class Singular(NamedTuple):
    """At ``place`` the formula grows as ``1 / distance^order``. It may have a ``limit`` there."""

    place: Any
    order: float
    limit: Any

    def spoils(self, power: int) -> bool:
        """Whether this power of the formula has no integral around it."""
        return self.order * power > 1 - _SLACK


class Patch(NamedTuple):
    """Within ``radius`` of a removable point, a Taylor polynomial keeps the formula's digits."""

    place: float
    radius: float
    coefficients: tuple[float, ...]


def _whole_below(u: sp.Expr) -> sp.Expr:
    """Zero where u is 0, -1, -2, ..."""
    return sp.sin(sp.pi * sp.Min(u, sp.S.Half, evaluate=False))


def _first(*args: sp.Expr) -> list[sp.Expr]:
    return [args[0]]


def _last(*args: sp.Expr) -> list[sp.Expr]:
    return [args[-1]]


# For each function that is infinite somewhere: formulas that vanish there.
_VANISHING: dict[type, Callable[..., list[sp.Expr]]] = {
    **dict.fromkeys([sp.log, sp.coth, sp.csch, sp.acsch, sp.asech, sp.Ei, sp.Ci, sp.Chi], _first),
    **dict.fromkeys([sp.besselj, sp.bessely, sp.besseli, sp.besselk, sp.jn, sp.yn], _last),
    **dict.fromkeys([sp.lowergamma, sp.uppergamma, sp.expint], _last),
    **dict.fromkeys([sp.tan, sp.sec], lambda u: [sp.cos(u)]),
    **dict.fromkeys([sp.cot, sp.csc], lambda u: [sp.sin(u)]),
    **dict.fromkeys([sp.atanh, sp.acoth, sp.li, sp.elliptic_k], lambda u: [u - 1, u + 1]),
    **dict.fromkeys(
        [sp.gamma, sp.loggamma, sp.polygamma, sp.beta], lambda *us: [*map(_whole_below, us)]
    ),
    **dict.fromkeys(
        [sp.factorial, sp.harmonic, sp.binomial, sp.FallingFactorial],
        lambda u, *_: [_whole_below(u + 1)],
    ),
    sp.RisingFactorial: lambda u, k: [_whole_below(u + k)],
    sp.zeta: lambda s, *a: [s - 1, *map(_whole_below, a)],
}


def may_be_singular(node: sp.Basic) -> bool:
    """Whether a function or a power is infinite at some arguments."""
    return type(node) in _VANISHING or (node.is_Pow and not node.exp.is_nonnegative)


def _parts(f: sp.Expr) -> Iterator[sp.Expr]:
    """Formulas that vanish wherever f has no value."""
    for node in filter(may_be_singular, sp.preorder_traversal(f)):
        for part in [node.base] if node.is_Pow else _VANISHING[type(node)](*node.args):
            if part.has(z) and not (part.is_positive or part.is_negative):
                yield from (factor for factor in sp.Mul.make_args(part) if factor.has(z))


def _bounded_exp(x: Any) -> Any:
    """mpmath would take for ever over ``exp(exp(1e20))``."""
    return mp.exp(x if abs(x) < 1e100 else mp.sign(mp.re(x)) * mp.inf)


_EXP = FUNCTIONS[sp.exp].precise


def _precise(f: sp.Expr, symbols: Sequence[sp.Symbol] = (z,)) -> Callable[..., Any]:
    """f on numbers of ``mp``; NaN where it has no value."""
    raw = compiled(list(symbols), [f], "mpmath")
    raw.__globals__.update({k: _bounded_exp for k, g in raw.__globals__.items() if g is _EXP})

    def function(*x: Any) -> Any:
        try:
            value = raw(*x)[0]
        except (OverflowError, MemoryError):
            return mp.inf
        except (ValueError, TypeError, ZeroDivisionError, NoConvergence):
            return mp.nan
        return mp.nan if value is None else mp.convert(value)

    return function


def _narrowed(g: Callable[[Any], Any], low: Any, high: Any, halvings: int) -> tuple[Any, Any]:
    """Close in on a change of sign, or else on the least ``|g|``: the place, and ``|g|`` there."""
    xs = [low, (low + high) / 2, high]
    values = [*map(g, xs)]
    for _ in range(halvings):
        if 0 in values:
            break
        for at in 1, 3:
            xs.insert(at, (xs[at - 1] + xs[at]) / 2)
            values.insert(at, g(xs[at]))
        turns = (at for at in range(4) if mp.re(values[at] * values[at + 1]) < 0)
        middle = min(max(next(turns, _least(values)), 1), 3)
        xs, values = xs[middle - 1 : middle + 2], values[middle - 1 : middle + 2]
    return xs[at := _least(values)], abs(values[at])


def _least(values: list[Any]) -> int:
    return min(
        range(len(values)), key=lambda at: mp.inf if mp.isnan(values[at]) else abs(values[at])
    )


@lru_cache(maxsize=1024)
def _zeros(part: sp.Expr) -> tuple[Any, ...]:
    """Some of a formula's real zeros, nearest to zero first. It may touch zero without crossing."""
    if part.is_polynomial(z) and sp.degree(part, z) == 1:
        with working(_DIGITS):
            return (_precise(-part.subs(z, 0) / part.diff(z))(0),)
    with np.errstate(all="ignore"):
        values = np.real(compiled([z], [part], "numpy")(_GRID)[0]) + 0 * _GRID
        before, here, after = np.abs([values[:-2], values[1:-1], values[2:]])
        # Around a zero, one of the neighbours is well above the least of three values.
        dips = (here <= np.fmin(before, after)) & (1.1 * here < np.fmax(before, after))
        found = np.flatnonzero(dips | (np.sign(values[1:-1]) * np.sign(values[2:]) < 0))
    g, zeros = _precise(part), list[Any]()
    for at in sorted(found, key=lambda at: abs(_GRID[at + 1]))[:_MOST_BRACKETS]:
        low, high = map(mp.mpf, _GRID[[at, at + 2]])
        if any(low <= zero <= high for zero in zeros):
            continue
        with working(60):
            least = _narrowed(g, low, high, 12)[1]
        if least < 0.1 * np.fmax(before[at], after[at]):
            with working(200):
                halvings = _HALVINGS + max(0, mp.mag(high - low))
                zeros.append(_narrowed(g, low, high, halvings)[0])
        if len(zeros) == _MOST_ZEROS:
            break
    return tuple(zeros)


def _is_numerical(f: sp.Expr) -> bool:
    calls = (g for g in f.atoms(sp.Function) if not isinstance(g, sp.Piecewise))
    return f.free_symbols == {z} and all(map(row_of, calls)) and not f.has(sp.Derivative)


@lru_cache(maxsize=1024)
def singular_points(f: sp.Expr) -> tuple[Singular, ...]:
    """Nearest to zero first. A formula with other symbols has none that can be known."""
    parts = dict.fromkeys(_parts(f))
    if not parts or not _is_numerical(f):
        return ()
    function, found = _precise(f), list[Singular]()
    for place in sorted((zero for part in parts for zero in _zeros(part)), key=abs):
        with working(_DIGITS):
            steps = [mp.mpf(10) ** -digits for digits in (_NEAR, _NEARER)]
            place = mp.chop(place, steps[1] / 1000)
            if any(abs(place - other.place) < steps[0] for other in found):
                continue
            sides = [[function(place + side * step) for step in steps] for side in (-1, 1)]
            orders = [
                math.inf if mp.isinf(nearer) else float(mp.log10(abs(nearer / near)))
                for near, nearer in sides
                if near and nearer and not mp.isnan(near * nearer)
            ]
            values = [value for side in sides for value in side]
            agree = all(abs(v - values[1]) < 1e-9 * max(1, abs(v)) for v in values)
            limit = mp.chop(values[1], 1e-15) if agree and not mp.im(values[1]) else None
            found.append(Singular(place, max(orders, default=0) / (_NEARER - _NEAR), limit))
    return tuple(found)


def peaks(f: sp.Expr) -> list[float]:
    """The places at which f is infinite, even if only as a logarithm."""
    return [float(point.place) for point in singular_points(f) if point.order > _SLACK]


def has_moment(f: sp.Expr, power: int) -> bool:
    """Whether no pole makes the Gaussian mean of ``|f|^power`` infinite."""
    return not any(point.spoils(power) for point in singular_points(f))


def require_moment(f: sp.Expr, power: int, what: str = "") -> None:
    """Raise if a pole makes the Gaussian mean of ``|f|^power`` infinite. ``what`` describes f."""
    for point in singular_points(f):
        if point.spoils(power):
            moment = {1: "mean", 2: "mean square", 4: "fourth moment"}[power]
            raise ValueError(
                f"{what or f} has a pole at z = {float(point.place):.8g}, so its {moment} over a "
                "Gaussian z does not exist, however far out that lies. Use a function that stays "
                "finite there, such as u / (u**2 + 0.01) for 1 / u."
            )


def outgrows_gaussian(f: sp.Expr, symbols: Sequence[sp.Symbol], power: int) -> bool:
    """Whether ``|f|^power`` times the standard normal density fails to fall off along some line.

    Floats pick the lines on which f is huge, since mpmath can take for ever far out. It follows
    only those, where floats may have overflowed on the way to a modest value.
    """
    rng, axes = np.random.default_rng(0), np.eye(len(symbols))
    rays = np.vstack([axes, -axes, rng.standard_normal((_RAYS, len(symbols)))])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    offsets = rng.random(rays.shape)  # or a factor such as z2 would vanish along the first axis
    near, far = (distance * rays + offsets for distance in (_FAR_IN_FLOATS, _FAR))

    def holds_up(log_f: Any, x: np.ndarray) -> Any:
        return power * log_f - np.sum(x**2, axis=-1) / 2 > -math.log(_FAR)

    with np.errstate(all="ignore"):
        huge = holds_up(np.log(np.abs(compiled(list(symbols), [f], "numpy")(*near.T)[0])), near)
    if not huge.any():
        return False
    function = _precise(f, symbols)
    with working(30):
        return any(holds_up(mp.log(abs(function(*map(mp.mpf, x)))), x) for x in far[huge])


@lru_cache(maxsize=1024)
def patches(f: sp.Expr) -> tuple[Patch, ...]:
    """One for each removable point. Where f is not smooth, it covers the point alone."""
    found = []
    for place, _, limit in singular_points(f):
        if limit is not None:
            with working(_DIGITS):
                smooth = _taylor(_precise(f), place)
            found.append(smooth or Patch(float(place), 0.0, (float(limit),)))
    return tuple(found)


def corners(f: sp.Expr) -> set[float]:
    """The singular points around which f has no Taylor series."""
    smooth = {patch.place for patch in patches(f) if patch.radius}
    return {float(point.place) for point in singular_points(f)} - smooth


def _taylor(function: Callable[[Any], Any], place: Any) -> Patch | None:
    """The polynomial through values close to the place, as far out as it is right in floats."""
    nodes = [mp.mpf(2 * k - _DEGREE - 0.5) / 10**8 for k in range(_DEGREE + 1)]
    differences = [function(place + node) for node in nodes]
    for order in range(1, _DEGREE + 1):
        for k in range(_DEGREE, order - 1, -1):
            differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - order])
    series = np.zeros(0, object)  # Newton's form, multiplied out from the inside
    for node, difference in zip(nodes[::-1], differences[::-1], strict=True):
        series = np.append(difference, series) - np.append(series * node, 0)
    for radius in (mp.mpf(2) ** -k for k in range(1, 18)):
        ends = [(function(place + x), mp.polyval([*series[::-1]], x)) for x in (-radius, radius)]
        if all(abs(exact - value) <= 1e-16 * abs(exact) for exact, value in ends):
            noise = 1e-25 * abs(ends[0][0])
            kept = (mp.re(c) * (abs(c) * radius**k > noise) for k, c in enumerate(series))
            return Patch(float(place), float(radius), tuple(map(float, kept)))
    return None


def value_at_zero(f: sp.Expr) -> sp.Expr:
    """The value, or else the limit; zero if there is neither."""
    if (value := f.subs(z, 0)).is_real is not False and not value.has(sp.nan, sp.AccumBounds):
        return value
    limits = (p.limit for p in singular_points(f) if p.place == 0 and p.limit is not None)
    return sp.nsimplify(float(next(limits, 0)), rational=True)
