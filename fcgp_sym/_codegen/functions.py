"""The functions in a graph: those of the table, and a few that only generated code holds."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from scipy import special
from sympy.functions.special.polynomials import OrthogonalPolynomial

from .._base.precision import mp, to_mpf
from .._formulas.functions import Slopes, row_for
from .._formulas.tables import Table

select, above, reaches, equal, finite, shift, expit, softplus = sp.symbols(
    "select above reaches equal finite shift expit softplus", cls=sp.Function
)


# erf(x) = tanh(x P(x^2)) to 1e-7 of itself: the minimax P on [0, 4], from the highest power down.
_ERF = [1.41893869e-7, -5.66903109e-6, 8.76398905e-5, -6.19789643e-4, -1.91826827e-4]
_ERF += [0.102769055, 1.12837927]


def _is_single(x: object) -> bool:
    return getattr(x, "dtype", float) == np.float32


def _erf(x: np.ndarray) -> np.ndarray:
    """SciPy's is not vectorised, and in single precision would take most of a gradient's time."""
    if not (_is_single(x) and x.ndim):
        return special.erf(x)
    square = x * x
    total = _ERF[0] * square
    for coefficient in _ERF[1:-1]:
        total += coefficient
        total *= square
    total += _ERF[-1]
    total *= x
    return np.tanh(total, out=total)


def _mask(compare: np.ufunc) -> Callable[..., np.ndarray]:
    """Ones and zeros, in single precision if the first argument is."""
    return lambda a, b: compare(a, b).astype(np.float32 if _is_single(a) else float)


_INTERNAL: dict[type, Callable[..., np.ndarray]] = {
    select: np.where,
    above: _mask(np.greater),
    reaches: _mask(np.greater_equal),
    equal: _mask(np.equal),
    finite: lambda a: np.where(np.isfinite(a), a, 0.0),
    shift: np.maximum,
    expit: special.expit,
    softplus: lambda a: np.maximum(a, 0) + np.log1p(np.exp(-np.abs(a))),
}
# The slopes of those, and of SymPy's functions where generated code has a quicker or safer form.
_SLOPES: dict[type, Slopes] = {
    sp.Pow: lambda a, b: (b * a ** (b - 1), finite(sp.log(a)) * a**b),
    sp.Max: lambda a, b: (above(a, b), reaches(b, a)),
    sp.Min: lambda a, b: (above(b, a), reaches(a, b)),
    select: lambda c, a, b: (0, select(c, 1, 0), select(c, 0, 1)),
    expit: lambda a: (expit(a) * (1 - expit(a)),),
    softplus: lambda a: (expit(a),),
    finite: lambda a: (1,),
    **dict.fromkeys([above, reaches, equal, shift], lambda a, b: (0, 0)),
}
_QUICKER: dict[type, Callable[..., np.ndarray]] = {
    sp.Pow: np.power,
    sp.Max: np.maximum,
    sp.Min: np.minimum,
    sp.erf: _erf,
}


def is_internal(function: type) -> bool:
    """Whether SymPy does not know the function."""
    return function in _INTERNAL


def numeric(function: Any) -> Callable[..., np.ndarray]:
    """A function of the grammar, or one of those above, for NumPy."""
    if isinstance(function, Table):
        return function.read
    found = _INTERNAL.get(function) or _QUICKER.get(function) or row_for(function).floats
    assert found is not None
    return found


def precise(function: Any) -> Callable[..., Any]:
    """A function of the grammar for mpmath. Indices and masks reach it as floats."""
    if isinstance(function, Table):
        return lambda *indices: to_mpf(function.exact(*indices))
    found = mp.power if function is sp.Pow else row_for(function).precise
    return lambda *numbers: found(*map(mp.convert, numbers))


@lru_cache(maxsize=1024)
def slope(
    function: Any, numbers: tuple[sp.Expr | None, ...], position: int
) -> tuple[sp.Expr, list[sp.Expr]]:
    """A partial derivative and its arguments: ``numbers``, with a symbol in place of each None."""
    args = [sp.Symbol(f"a{at}", real=True) if n is None else n for at, n in enumerate(numbers)]
    if (slopes := _SLOPES.get(function) or row_for(function).slopes) is None:
        found = function(*args).diff(args[position])
        # SymPy's rule for a family of polynomials lowers the degree, even that of the constant.
        lowers = issubclass(function, OrthogonalPolynomial)
        return select(args[0], found, 0) if lowers else found, args
    found = sp.sympify(slopes(*args)[position], strict=True)
    # The norm of a vector that is zero whatever the weights are has the slope zero, not 0 / 0.
    root = function is sp.Pow and position == 0 and args[1].is_number and 0 < args[1] < 1
    return finite(found) if root else found, args
