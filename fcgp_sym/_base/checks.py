"""Checks on what users pass in. Each failure names the argument and the way out."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import mpmath
import numpy as np
import psutil
import sympy as sp


def exact(name: str, value: Any) -> sp.Expr:
    """Return a finite real number as an exact SymPy number.

    A float stands for the decimal that it prints as, so ``0.1`` is 1/10 at any precision.
    """
    problem = ValueError(f"{name} must be a finite real number, not {value!r}.")
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, float | np.floating):
        value = str(value)
    try:
        number = sp.Rational(value) if isinstance(value, str) else sp.sympify(value, strict=True)
    except (TypeError, ValueError, ZeroDivisionError):
        raise problem from None
    if not (isinstance(number, sp.Expr) and number.is_number and number.is_real):
        raise problem
    return rationalise(number)


def rationalise(expr: Any) -> Any:
    """Replace each Float in a SymPy object by a Rational, keeping all of its digits."""
    double = mpmath.libmp.dps_to_prec(15)
    return expr.xreplace(
        {
            number: sp.Rational(repr(float(number)) if number._prec <= double else number)
            for number in expr.atoms(sp.Float)
        }
    )


def positive(name: str, value: Any, *, or_zero: bool = False) -> sp.Expr:
    """Return a positive number as an exact SymPy number."""
    number = exact(name, value)
    if number < 0 or (number == 0 and not or_zero):
        wanted = "zero or positive" if or_zero else "positive"
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    return number


def integer(name: str, value: Any, *, minimum: int = 1) -> int:
    """Return a whole number that is at least ``minimum``."""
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
        array = np.asarray(value)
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
    if needed > 0.01 and needed > (free := psutil.virtual_memory().available / 1e9):
        raise ValueError(
            f"{what} would need about {needed:,.1f} GB of memory, and {free:,.1f} GB is free; "
            f"{way_out}."
        )
