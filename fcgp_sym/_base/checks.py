"""Checks on what users pass in. Each failure names the argument and the way out."""

import math
import numbers
import sys
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from .errors import TooLargeError
from .floats import meant
from .resources import MEMORY_LIMIT, free_memory


def plain(value: Any) -> Any:
    """PyTorch's tensors as arrays, also inside lists; anything else as it is."""
    if (torch := sys.modules.get("torch")) is None:
        return value
    if isinstance(value, torch.Tensor):
        dense = value.detach().to_dense()
        return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy(force=True)[()]
    nested = torch.Tensor, list
    if isinstance(value, list | tuple) and any(isinstance(x, nested) for x in value):
        return list(map(plain, value))
    return value


def symbolic(name: str, value: Any) -> Any:
    """Return a number or a SymPy object as SymPy, with all its digits; a sequence as a Tuple.

    This stands in for ``sympify``, which runs a string as code: inside a tuple, even when strict.
    """
    if isinstance(value := plain(value), sp.Basic):
        return value
    if isinstance(value, sp.MatrixBase | sp.NDimArray):
        return value.as_immutable()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "f":
        value = value.tolist()
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return sp.Tuple(*(symbolic(name, part) for part in value))
    if isinstance(value, np.ndarray):
        value = value[()]
    if hasattr(value, "_mpc_"):
        return symbolic(name, value.real) + sp.I * symbolic(name, value.imag)
    if hasattr(value, "_mpf_") and mpmath.isfinite(value):
        return sp.Rational(*mpmath.libmp.to_rational(value._mpf_))
    if isinstance(value, Decimal) and value.is_finite():
        return sp.Rational(*value.as_integer_ratio())
    if isinstance(value, numbers.Number):
        return sp.sympify(float(value) if isinstance(value, Decimal) else value, strict=True)
    advice = "; text is never evaluated, so build it from symbols" if isinstance(value, str) else ""
    raise ValueError(f"{name} must be a number or a SymPy object, not {value!r}{advice}.")


def exact(name: str, value: Any) -> sp.Expr:
    """Return a finite real number as an exact SymPy number.

    A float stands for the simple fraction or the decimal that was meant, so ``1 / 12`` and ``0.1``
    are exact at any precision.
    """
    if isinstance(value := plain(value), np.ndarray) and value.ndim == 0:
        value = value[()]
    try:
        if isinstance(value, float | np.floating) and np.isfinite(value):
            return meant(value)
        number = sp.Rational(value) if isinstance(value, str) else symbolic(name, value)
    except (TypeError, ValueError, ZeroDivisionError):
        number = None
    if not (isinstance(number, sp.Expr) and number.is_number and number.is_real):
        raise ValueError(f"{name} must be a finite real number, not {value!r}.")
    return rationalise(number)


def rationalise(expr: sp.Basic) -> sp.Basic:
    """Replace each Float in a SymPy object by a Rational. One beyond a double keeps its digits."""

    def rational(number: sp.Float) -> sp.Rational:
        digits, double = sp.Rational(number), float(number)
        fits = number._prec <= 53 and math.isfinite(double) and sp.Rational(double) == digits
        return exact("each float", double) if fits else digits

    return expr.xreplace({number: rational(number) for number in expr.atoms(sp.Float)})


def positive(name: str, value: Any, *, or_zero: bool = False) -> sp.Expr:
    """Return a positive number as an exact SymPy number."""
    number = exact(name, value)
    if number < 0 or (number == 0 and not or_zero):
        wanted = "zero or positive" if or_zero else "positive"
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    return number


def integer(name: str, value: Any, *, minimum: int = 1) -> int:
    """Return a whole number that is at least ``minimum``."""
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return one of the named options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def real_array(name: str, value: Any) -> np.ndarray:
    """Return a finite C-ordered float64 array. It may share memory with ``value``: never write."""
    try:
        array = np.asarray(value := plain(value))
        if array.dtype.kind not in "biufO" or np.ma.is_masked(value):
            raise TypeError(
                f"it holds {'masked' if np.ma.is_masked(value) else array.dtype} values"
            )
        array = np.asarray(array, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}.") from None
    # The squared norm is one fast pass with no temporary; it settles all but the rare overflow.
    if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity; drop or fill those entries.")
    return array


def fits_in_memory(what: str, floats: float, way_out: str) -> None:
    """Refuse work that needs more float64 numbers than the free memory holds."""
    needed = 8 * floats / 1e9
    # Asking the system takes longer than most small jobs.
    if needed > 0.01 and needed > (free := free_memory() / 1e9):
        raise TooLargeError(
            f"{what} would need about {needed:,.1f} GB of memory, and {free:,.1f} GB is free; "
            f"{way_out}. The variable {MEMORY_LIMIT} sets another limit."
        )


def flag(name: str, value: object) -> bool:
    """Return True or False."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)
