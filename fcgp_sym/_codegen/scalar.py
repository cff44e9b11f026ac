"""Scalar formulas as NumPy or mpmath functions."""

from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from .._base.checks import choice, exact, rationalise

BACKENDS = ("numpy", "mpmath")


def to_mpf(value: Any) -> Any:
    """Convert a number to mpmath at the working precision; a float is read as its decimal."""
    if isinstance(value, mpmath.mpf | mpmath.mpc | complex):
        return mpmath.mpmathify(value)
    return exact("each argument", value)._to_mpmath(mpmath.mp.prec, allow_ints=False)


def _to_array(value: Any) -> np.ndarray:
    """Convert to floating point, because integer arrays fail on negative powers."""
    return np.asarray(value, dtype=complex if np.iscomplexobj(value) else float)


def lambdify(
    arguments: Sequence[sp.Symbol], expr: Any, backend: str = "numpy", *, check_signs: bool = False
) -> Callable[..., Any]:
    """Compile an expression, or a list, tuple or explicit matrix of them, to a function.

    The function takes ``arguments`` by position or by name. With NumPy they broadcast, and the
    result has their shape (after the matrix's own) even where the expression is constant. With
    mpmath it works at the caller's precision. A list or tuple gives a tuple. ``check_signs``
    refuses a negative value for a symbol that cannot be negative.
    """
    choice("backend", backend, BACKENDS)
    shape = expr.shape if isinstance(expr, sp.MatrixBase) else None
    several = shape is not None or isinstance(expr, list | tuple | sp.Tuple)
    # Floats become exact first: SymPy's printer would cut them to doubles.
    entries = [rationalise(sp.sympify(entry)) for entry in (expr if several else [expr])]
    raw = sp.lambdify(
        list(arguments),
        entries,
        modules=["scipy", "numpy"] if backend == "numpy" else "mpmath",
        cse=not any(entry.has(sp.Sum, sp.Product, sp.Integral) for entry in entries),
        dummify=True,
        docstring_limit=0,
    )
    names = [symbol.name for symbol in arguments]

    def function(*by_position: Any, **by_name: Any) -> Any:
        if sorted(by_name) != sorted(names[len(by_position) :]) or len(by_position) > len(names):
            raise TypeError(f"This function takes exactly the arguments ({', '.join(names)}).")
        values = [*by_position, *(by_name[name] for name in names[len(by_position) :])]
        for symbol, value in zip(arguments, values, strict=True) if check_signs else ():
            if symbol.is_nonnegative and np.any(_to_array(value).real < 0):
                raise ValueError(f"{symbol} must not be negative: the derivation assumes that.")
        if backend == "numpy":
            arrays = [_to_array(value) for value in values]
            zero = np.zeros(np.broadcast_shapes(*(array.shape for array in arrays)))
            results = [_to_array(result) + zero for result in raw(*arrays)]
            if shape is not None:
                return np.reshape(results, shape + zero.shape)
        else:
            results = [mpmath.mpmathify(result) for result in raw(*map(to_mpf, values))]
            if shape is not None:
                return mpmath.matrix(np.reshape(np.array(results, dtype=object), shape).tolist())
        return tuple(results) if several else results[0]

    function.__doc__ = f"Arguments: ({', '.join(names)})."
    return function
