"""An activation as a function on arrays of any shape.

A ``Program`` is written for one shape, and quadrature meets a new one at nearly every call. So this
takes each smooth piece through ``lambdify``.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.utilities.lambdify import implemented_function

from .._formulas.activations import Piece, find_formula, formula, pieces, slope, z
from .._formulas.formula import Formula
from .scalar import lambdify
from .singular import patches, require_moment

_STEP = 1e-6  # of the central difference that stands in for a callable's derivative

_POWER = implemented_function("whole_power", lambda x, k: math.prod([x] * int(k)))

OnArrays = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Activation:
    """A function on arrays with its derivative, and its ``formula`` if it has one.

    ``name`` is the argument that it came from, for messages.
    """

    name: str
    value: OnArrays
    slope: OnArrays
    formula: sp.Expr | None


def activation(name: str, given: Any) -> Activation:
    """Read the argument called ``name``: what ``formula`` reads, or any function of arrays."""
    on_arrays = callable(given) and not isinstance(given, sp.Basic | Formula)
    if not on_arrays or find_formula(given) is not None:
        f = formula(given, name)
        require_moment(f, 2, f"{name}, {f},")
        return Activation(name, compiled(f), lambda x: compiled(slope(f))(x), f)

    def value(x: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(given(x.copy())).astype(float, casting="same_kind").reshape(x.shape)
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must act on each entry of a NumPy array and give real numbers ({error}); "
                "wrap a scalar function in numpy.vectorize, or pass a SymPy expression."
            ) from error

    return Activation(
        name, value, lambda x: (value(x + _STEP) - value(x - _STEP)) / 2 / _STEP, None
    )


@lru_cache(maxsize=256)
def compiled(f: sp.Expr) -> OnArrays:
    """A formula in z on arrays. It overflows only where its value does, as far as exp goes.

    At a removable point it has its limit.
    """
    parts = pieces(f) or ((f, -sp.oo, sp.oo),)
    plain = _joined(parts)

    @cache
    def guarded() -> OnArrays:
        left = [(_tamed(g, -1), low, min(high, 0)) for g, low, high in parts if low < 0]
        return _joined(left + [(_tamed(g, 1), low, high) for g, low, high in parts if high > 0])

    def function(x: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore", over="raise"):
                return plain(x)
        except FloatingPointError:
            with np.errstate(all="ignore"):
                return guarded()(x)

    def patched(x: np.ndarray) -> np.ndarray:
        values, x = np.array(function(x)), np.asarray(x)
        for place, radius, coefficients in patches(f):
            near = abs(x - place) <= radius
            values[near] = np.polynomial.polynomial.polyval(x[near] - place, coefficients)
        return values

    return patched if patches(f) else function


def _products(f: sp.Expr) -> sp.Expr:
    """Write small powers of z out: NumPy takes twenty times as long for ``z**3``."""
    return f.replace(
        lambda g: g.is_Pow and g.base == z and g.exp in range(3, 9),
        lambda g: _POWER(*g.args),
    )


def _joined(parts: Sequence[Piece]) -> OnArrays:
    """NumPy's ``where`` joins the pieces: it is several times as fast as a compiled Piecewise."""
    *others, (last, _) = ((lambdify([z], _products(f)), float(high)) for f, _, high in parts)

    def function(x: np.ndarray) -> np.ndarray:
        values = last(x)
        for branch, high in reversed(others):
            values = np.where(x <= high, branch(x), values)
        return values

    return function


def _tamed(f: sp.Expr, side: int) -> sp.Expr:
    """Take out of each sum the exponential that grows fastest on one side of zero.

    Then it cancels in a quotient or a logarithm: ``log(1 + e^z)`` becomes ``z + log(e^-z + 1)``.
    """

    def rate(term: sp.Expr) -> sp.Expr:
        rates = (g.exp.diff(z) for g in sp.Mul.make_args(term) if isinstance(g, sp.exp))
        return side * sp.Add(*(r for r in rates if r.is_number))

    def pulled(total: sp.Expr) -> sp.Expr:
        largest = sp.exp(side * max(0, *map(rate, total.args)) * z)
        return largest * sp.Add(*(sp.powsimp(term / largest) for term in total.args))

    f = f.rewrite([sp.sinh, sp.cosh], sp.exp).replace(lambda g: g.is_Add, pulled)
    return sp.powsimp(sp.expand_log(f))
