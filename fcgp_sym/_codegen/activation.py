"""An activation, from a name, a SymPy expression or a callable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import choice, rationalise
from .._networks.activations import NAMED, z
from .scalar import lambdify

_STEP = 1e-6  # of the central difference that stands in for a callable's derivative

Piece = tuple[sp.Expr, sp.Expr, sp.Expr]  # a smooth formula, and the ends of its interval


@dataclass(frozen=True)
class Activation:
    """A function on arrays with its derivative, and its ``pieces`` if it has a formula.

    ``name`` is the argument that it came from, for messages.
    """

    name: str
    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    pieces: tuple[Piece, ...] | None


def activation(name: str, given: Any) -> Activation:
    """Read the argument called ``name``."""
    if isinstance(given, str):
        return _from_formula(name, NAMED[choice(name, given, NAMED)])
    if isinstance(given, sp.FunctionClass | sp.Lambda):
        given = given(z)
    if isinstance(given, sp.Expr):
        if len(given.free_symbols) != 1 or given.is_Matrix:
            raise ValueError(
                f"{name} must have exactly one symbol, its argument, but it is {given}; put "
                "numbers in place of any others."
            )
        return _from_formula(name, rationalise(given).subs(*given.free_symbols, z))
    if not callable(given):
        raise ValueError(f"{name} must be a name, a SymPy expression or a callable, not {given!r}.")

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


@lru_cache(maxsize=64)
def _from_formula(name: str, formula: sp.Expr) -> Activation:
    pieces = _pieces(name, formula)
    slopes = tuple((f.diff(z), low, high) for f, low, high in pieces)
    return Activation(name, _compile(pieces), _compile(slopes), pieces)


def _pieces(name: str, formula: sp.Expr) -> tuple[Piece, ...]:
    """Cut the real line wherever the formula changes branch."""
    kinked = sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside
    formula = formula.replace(lambda f: isinstance(f, kinked), lambda f: f.rewrite(sp.Piecewise))
    formula = sp.piecewise_fold(formula)
    conditions = formula.atoms(sp.core.relational.Relational)
    cuts = sp.Union(*(sp.solveset(c.lhs - c.rhs, z, sp.Reals) for c in conditions))
    if not (cuts.is_empty or cuts.is_FiniteSet) or formula.has(*kinked, sp.floor, sp.ceiling):
        raise ValueError(f"The kinks of {name} have no finite list; pass it as a NumPy callable.")
    pieces = []
    for low, high in pairwise([-sp.oo, *sorted(cuts), sp.oo]):
        ends = [end for end in (low, high) if end.is_finite]
        inside = sp.Add(*ends) / max(len(ends), 1) + int(high == sp.oo) - int(low == -sp.oo)
        pieces.append((formula.xreplace({c: c.subs(z, inside) for c in conditions}), low, high))
    return tuple(pieces)


def _compile(pieces: tuple[Piece, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """NumPy's ``where`` joins the pieces: it is several times as fast as a compiled Piecewise."""
    *others, (last, _) = ((lambdify([z], f), float(high)) for f, _, high in pieces)

    @np.errstate(all="ignore")  # a branch may overflow where it is not in force
    def function(x: np.ndarray) -> np.ndarray:
        values = last(x)
        for branch, high in reversed(others):
            values = np.where(x <= high, branch(x), values)
        return values

    return function
