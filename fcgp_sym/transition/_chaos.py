"""Order and chaos in deep, infinitely wide fully connected networks."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import positive
from .._base.errors import ApproximationWarning, NoRootError
from .._base.precision import mp, to_mpf, working
from .._codegen.scalar import lambdify
from .._formulas.activations import pieces, slope, z
from .._numerics.gaussian_pair import Family, Pair
from .._numerics.roots import bracketed_root, to_digits
from ..derive._depth import chaos
from ..derive._depth.unit import K, Unit

_TINY, _HUGE = 1e-12, 1e12  # the kernels between which a fixed point is looked for
_STRIDE = 2**0.5
_ROUNDING = 1e-13


@dataclass(frozen=True)
class FixedPoint:
    """Where the kernel of a deep MLP settles, and how fast.

    ``K`` is the variance of a preactivation, and ``correlation`` that of two inputs that start
    close. Each layer multiplies a change in K by ``chi_parallel``, and the squared distance of two
    nearby inputs by ``chi_perp``. ``phase`` is "ordered", "critical" or "chaotic" as that is below,
    at or above one. K and the correlation settle over ``depth_K`` and ``depth_correlation`` layers.
    """

    K: float
    correlation: float
    chi_parallel: float
    chi_perp: float
    depth_K: float
    depth_correlation: float
    phase: str


@lru_cache(maxsize=64)
def critical_curve(phi: sp.Expr, backend: str = "numpy") -> Callable[[Any], Any]:
    """``K -> (var_w, var_b, chi_parallel)`` along the edge of chaos."""
    unit = Unit(phi, sp.S.One, sp.S.Zero)
    curve = dict(e.args for e in chaos.edge_of_chaos(phi).expr)
    formulas = [*curve.values(), chaos.CHI_PARALLEL.xreplace(curve)]
    return unit.compiled([K], [chaos.in_averages(unit, f) for f in formulas], backend)


def _at_zero(unit: Unit) -> sp.Expr:
    """The limit of the mean squared slope as K goes to zero."""
    sides = [
        f for f, a, b in pieces(slope(unit.phi)) or () for on in (a < 0 <= b, a <= 0 < b) if on
    ]
    return sp.Add(*(sp.limit(f, z, 0) ** 2 for f in sides)) / 2


def _crossing(
    gap: Callable[[float], float], start: float, stride: float
) -> tuple[float, float] | None:
    """Walk from ``start`` by a factor at a time, until the sign changes."""
    here, sign = start, gap(start) > 0
    while min(_TINY, start) <= here <= max(_HUGE, start):
        if (gap(here * stride) > 0) != sign:
            return min(here, here * stride), max(here, here * stride)
        here *= stride
    return None


def _on_curve(unit: Unit, dps: int | None) -> tuple[Any, float]:
    """The first ``var_w`` along the critical curve that has this ``var_b``, and about its K."""
    curve, bias = critical_curve(unit.phi), float(unit.var_b)
    # Floats lose var_b in rounding where K is much larger, so the walk keeps clear of that.
    ends = _crossing(lambda k: curve(k)[1] - bias - _ROUNDING * k, bias or _TINY, _STRIDE)
    if ends is None:
        raise NoRootError(
            f"With var_b={bias:g} the kernel of {unit.phi} has no finite fixed point at which it "
            "is critical. A scale-invariant activation is critical only at var_b=0."
        )
    low, high = bias, ends[1]
    if not 0 < bias < 1e-4 * high:
        root = _root(lambda k: curve(k)[1] - bias, ends[0] / _STRIDE, high)
        if dps is None:
            return float(curve(root)[0]), root
        low, high = root * (1 - 1e-9), root * (1 + 1e-9)
    precise = critical_curve(unit.phi, "mpmath")

    def solve() -> list[Any]:
        root = bracketed_root(lambda k: precise(k)[1] - to_mpf(unit.var_b), low, high)
        return [precise(root)[0]]

    return to_digits(solve, dps)[0], high


def critical_variance(activation: Any, *, var_b: Any = 0, dps: int | None = None) -> Any:
    """The ``var_w`` at the edge of chaos: ``var_w E phi'(z)^2 = 1`` at the kernel's fixed point.

    - ``activation``: phi, by its name or as a function or formula.
    - ``var_b``: the biases' variance.
    - ``dps``: give so many digits, as an mpmath number; by default a float.

    With ``var_b = 0`` and ``phi(0) = 0`` that fixed point is K = 0. If there is none, as for ReLU
    with a bias, this raises ``NoRootError``. It warns if the fixed point repels the kernel.

    >>> fc.transition.critical_variance("relu")
    2.0
    """
    bias = positive("var_b", 0 if var_b is None else var_b, or_zero=True)
    unit = Unit.of(activation, 1, bias)
    curve = critical_curve(unit.phi)
    if bias == 0 and unit.at_zero == 0:
        if not (gain := _at_zero(unit)).is_positive or not gain.is_finite:
            raise NoRootError(f"{unit.phi} has no finite slope at zero, so it is never critical.")
        (found,) = to_digits(lambda: [to_mpf(1 / gain)], dps)
        small = 1e-3
        repels = float(1 / gain) * curve(small)[2] / curve(small)[0] > 1 + 1e-9
    else:
        found, k = _on_curve(unit, dps)
        repels = curve(k)[2] > 1 + 1e-9
    if repels:
        warnings.warn(
            f"At this var_w the fixed point of {unit.phi} repels a kernel above it, so a deep "
            "network does not stay critical; transition.fixed_point says where it goes.",
            ApproximationWarning,
            stacklevel=2,
        )
    return found


def _root(gap: Callable[[float], float], low: float, high: float) -> float:
    with working(15):
        return float(bracketed_root(lambda x: mp.mpf(float(gap(float(x)))), low, high))


def _correlation(unit: Unit, k: float) -> tuple[float, float]:
    """The largest fixed point below one of the correlation, and the slope of its map there."""
    first = np.zeros(1, int)
    pairs = [Pair(*2 * [Family(f, np.array([k]))]) for f in (unit.phi, slope(unit.phi))]
    values = {chaos.var_w: unit.var_w, chaos.var_b: unit.var_b}
    following = lambdify([chaos.m], chaos.NEXT_KERNEL.xreplace(values))

    def gap(c: float) -> float:
        return float(following(pairs[0](np.array([c * k]), first, first))[0]) / k - c

    high = next((c for c in 1 - 0.5 ** np.arange(1, 24) if gap(c) < 0), None)
    if high is None:
        raise NoRootError("var_w is too near the edge of chaos to find the correlation in floats.")
    c = 0.0 if gap(0.0) <= _ROUNDING else _root(gap, 0.0, high)
    rate = lambdify([chaos.m_slope], chaos.CHI_PERP.xreplace(values))
    return c, float(rate(pairs[1](np.array([c * k]), first, first))[0])


def fixed_point(activation: Any, *, var_w: Any = 1, var_b: Any = 0, K0: Any = 1) -> FixedPoint:
    """The fixed point that the kernel of a deep MLP reaches from ``K0``, with its depth scales.

    - ``activation``: by its name, or as a function or formula.
    - ``var_w``, ``var_b``: the weights' variance times the fan-in, and the biases' variance.
    - ``K0``: the variance of a preactivation in the first layer.

    Returns a ``FixedPoint``, or raises ``NoRootError`` if the kernel grows without bound.

    >>> point = fc.transition.fixed_point("relu", var_w=1, var_b=0.5)
    >>> round(point.K, 6), point.phase
    (1.0, 'ordered')
    """
    unit, start = Unit.of(activation, var_w, var_b), float(positive("K0", K0))
    values = {chaos.var_w: unit.var_w, chaos.var_b: unit.var_b}
    formulas = chaos.NEXT_KERNEL / K - 1, chaos.CHI_PARALLEL, chaos.CHI_PERP
    at = unit.compiled(
        [K], [chaos.in_averages(unit, f.xreplace(values)) for f in formulas], "numpy"
    )
    k, growth = start, at(start)[0]
    if abs(growth) > _ROUNDING:
        sign = math.copysign(_ROUNDING, growth)
        ends = _crossing(lambda k: at(k)[0] + sign, start, _STRIDE ** math.copysign(1, growth))
        if ends is None and growth > 0:
            raise NoRootError("The kernel grows without bound; lower var_w.")
        if ends is None and (floor := unit.var_b + unit.var_w * unit.at_zero**2) != 0:
            ends = float(floor) / 2, _TINY
        if ends is None:
            k = 0.0
        else:
            k = _root(lambda k: at(k)[0], min(start, ends[0]), max(start, ends[1]))
    parallel, perp = map(float, at(k)[1:] if k else 2 * [unit.var_w * _at_zero(unit)])

    phase = "critical" if abs(perp - 1) < 1e-9 else "ordered" if perp < 1 else "chaotic"
    correlation, rate = _correlation(unit, k) if phase == "chaotic" else (1.0, perp)
    scale = lambdify([chaos.chi], chaos.DEPTH_SCALE)
    with np.errstate(divide="ignore"):
        depths = [math.inf if abs(x) > 1 - 1e-9 else float(scale(abs(x))) for x in (parallel, rate)]
    return FixedPoint(k, correlation, parallel, perp, depths[0], depths[1], phase)
