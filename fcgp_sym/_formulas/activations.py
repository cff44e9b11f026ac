"""Activations as formulas in ``z``: the one parser, and a formula's smooth pieces."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from .._base.checks import rationalise
from .functions import derivative

z = sp.Symbol("z", real=True)

NAMED = {
    "linear": z,
    "quadratic": z**2,
    "relu": sp.Max(z, 0),
    "tanh": sp.tanh(z),
    "erf": sp.erf(z),
    "sigmoid": 1 / (1 + sp.exp(-z)),
    "softplus": sp.log(1 + sp.exp(z)),
    "gelu": z * (1 + sp.erf(z / sp.sqrt(2))) / 2,
    "silu": z / (1 + sp.exp(-z)),
    "elu": sp.Piecewise((z, z > 0), (sp.exp(z) - 1, True)),
}

# The ufuncs of NumPy and SciPy that SymPy knows by another name, or by none.
_UFUNCS = {
    "absolute": sp.Abs(z),
    "fabs": sp.Abs(z),
    "positive": z,
    "negative": -z,
    "square": z**2,
    "cbrt": sp.sign(z) * sp.cbrt(sp.Abs(z)),
    "ceil": sp.ceiling(z),
    "rint": sp.floor(z + sp.S.Half),
    "trunc": sp.sign(z) * sp.floor(sp.Abs(z)),
    "exp2": 2**z,
    "expm1": sp.exp(z) - 1,
    "arctan": sp.atan(z),
    "arcsinh": sp.asinh(z),
    "expit": NAMED["sigmoid"],
    "log_expit": -sp.log(1 + sp.exp(-z)),
    "ndtr": (1 + sp.erf(z / sp.sqrt(2))) / 2,
}

ActivationLike: TypeAlias = str | sp.Expr | Callable[..., Any]
Piece = tuple[sp.Expr, sp.Expr, sp.Expr]  # a smooth formula, and the ends of its interval


def find_formula(given: Any) -> sp.Expr | None:
    """What ``formula`` returns, or None where it would raise."""
    if isinstance(given, str):
        return NAMED.get(given)
    if isinstance(given, np.ufunc):
        given = _UFUNCS.get(given.__name__, getattr(sp.functions, given.__name__, None))
    if isinstance(given, sp.Lambda) or (callable(given) and not isinstance(given, sp.Expr)):
        try:
            given = given(z)
        except Exception:  # a function of arrays can fail on a symbol in any way
            return None
    if not isinstance(given, sp.Expr) or given.is_Matrix or len(given.free_symbols) != 1:
        return None
    return rationalise(given).xreplace(dict.fromkeys(given.free_symbols, z))


def formula(given: ActivationLike, name: str = "activation") -> sp.Expr:
    """Read a name, an expression in one symbol, a SymPy callable or a NumPy ufunc."""
    if (found := find_formula(given)) is None:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, NAMED))}, a SymPy expression in one "
            f"symbol, a function that returns one, or a ufunc such as numpy.tanh, not {given!r}."
        )
    return found


@lru_cache(maxsize=256)
def pieces(f: sp.Expr) -> tuple[Piece, ...] | None:
    """Cut the real line wherever f changes branch; None if the cuts have no finite list."""
    kinked = sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside
    f = f.replace(lambda g: isinstance(g, kinked), lambda g: g.rewrite(sp.Piecewise))
    f = sp.piecewise_fold(f)
    if f.has(*kinked, sp.floor, sp.ceiling, sp.Mod, sp.frac):
        return None
    conditions = f.atoms(sp.core.relational.Relational)
    cuts = sp.Union(*(sp.solveset(c.lhs - c.rhs, z, sp.Reals) for c in conditions))
    if not (cuts.is_empty or cuts.is_FiniteSet):
        return None
    found = []
    for low, high in pairwise([-sp.oo, *sorted(cuts), sp.oo]):
        ends = [end for end in (low, high) if end.is_finite]
        inside = sp.Add(*ends) / max(len(ends), 1) + int(high == sp.oo) - int(low == -sp.oo)
        found.append((f.xreplace({c: c.subs(z, inside) for c in conditions}), low, high))
    return tuple(found)


def jumps(f: sp.Expr) -> bool:
    """Whether f is discontinuous."""
    if (parts := pieces(f)) is None:
        return f.has(sp.floor, sp.ceiling, sp.Mod, sp.frac, sp.sign, sp.Heaviside, sp.Piecewise)
    gaps = ((left - right).subs(z, end) for (left, _, end), (right, _, _) in pairwise(parts))
    return not all(gap.equals(0) for gap in gaps)


@lru_cache(maxsize=256)
def slope(f: sp.Expr) -> sp.Expr:
    """The derivative of f between its kinks. A jump's delta function is left out."""
    if (parts := pieces(f)) is not None:
        return sp.Piecewise(*((derivative(g, z), z <= high) for g, _, high in parts))
    return derivative(f, z)
