"""Formulas in scalars and matrices as NumPy or mpmath functions."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.checks import choice, plain, rationalise, symbolic
from .._base.precision import handed_back, mp, to_mpf, working
from .printers import compiled

BACKENDS = ("numpy", "mpmath")


def _to_array(value: ArrayLike) -> np.ndarray:
    """Convert to floating point, because integer arrays fail on negative powers."""
    return np.asarray(value, dtype=complex if np.iscomplexobj(value) else float)


def by_name(names: Sequence[str], first: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """The values of a call's arguments in order, whether they came by position or by name."""
    if sorted(named) != sorted(names[len(first) :]) or len(first) > len(names):
        raise TypeError(f"This function takes exactly the arguments ({', '.join(names)}).")
    return [*first, *(named[name] for name in names[len(first) :])]


def lambdify(
    arguments: Sequence[sp.Symbol],
    expr: Any,
    backend: str = "numpy",
    *,
    conditions: Iterable[sp.Basic] = (),
    checked: bool = False,
) -> Callable[..., Any]:
    """Compile an expression, or a list, tuple or explicit matrix of them, to a function.

    The function takes ``arguments`` by position or by name. With NumPy they broadcast, and the
    result has their shape (after the matrix's own) even where the expression is constant. With
    mpmath it works at the caller's precision. A list or tuple gives a tuple.

    It refuses values that break one of the ``conditions``. With ``checked``, which is for a user's
    values, it also refuses a negative value for a symbol that cannot be negative, and a NaN.
    """
    choice("backend", backend, BACKENDS)
    shape = expr.shape if isinstance(expr, sp.MatrixBase) else None
    several = shape is not None or isinstance(expr, list | tuple | sp.Tuple)
    # Floats become exact first: SymPy's printer would cut them to doubles.
    entries = [rationalise(symbolic("expr", entry)) for entry in (expr if several else [expr])]
    raw = compiled(arguments, entries, backend)
    conditions = [rationalise(symbolic("conditions", condition)) for condition in conditions]
    hold = compiled(arguments, conditions, backend) if conditions else lambda *values: ()
    names = [symbol.name for symbol in arguments]
    scalars = [place for place, symbol in enumerate(arguments) if not symbol.is_Matrix]

    def admitted(values: list[Any]) -> list[Any]:
        for symbol, value in zip(arguments, values, strict=True) if checked else ():
            if symbol.is_nonnegative and np.any(value.real < 0):
                raise ValueError(f"{symbol} must not be negative: the derivation assumes that.")
        for condition, holds in zip(conditions, hold(*values), strict=True):
            if not np.all(holds):
                raise ValueError(
                    f"This result holds only for {condition}; these values break that."
                )
        return values

    def in_numpy(values: list[ArrayLike]) -> Any:
        arrays = [_to_array(plain(value)) for value in values]
        for place, symbol in enumerate(arguments):
            if symbol.is_Matrix and arrays[place].ndim < 2:
                arrays[place] = arrays[place].reshape((1, -1) if symbol.rows == 1 else (-1, 1))
        zero = np.zeros(np.broadcast_shapes(*(arrays[place].shape for place in scalars)))
        # NumPy evaluates every branch of a Piecewise, so its warnings say nothing of the result.
        with np.errstate(all="ignore") if checked else nullcontext():
            results = [_to_array(result) + zero for result in raw(*admitted(arrays))]
        if checked and np.isnan(results).any():
            raise ValueError(f"The result is not a real number at these values of {names}.")
        return results if shape is None else np.reshape(results, shape + zero.shape)

    def in_mpmath(values: list[Any]) -> Any:
        with working():
            results = [mp.convert(result) for result in raw(*admitted([*map(to_mpf, values)]))]
            if shape is not None:
                results = mp.matrix(np.reshape(np.array(results, dtype=object), shape).tolist())
        return handed_back(results)

    def function(*first: Any, **named: Any) -> Any:
        results = (in_numpy if backend == "numpy" else in_mpmath)(by_name(names, first, named))
        return results if shape is not None else tuple(results) if several else results[0]

    function.__doc__ = f"Arguments: ({', '.join(names)})."
    return function


def matrix_function(expr: sp.Basic) -> Callable[..., np.ndarray]:
    """For inner loops: a function of floats and stacks of matrices, with no checks.

    It takes each symbol by name, and ignores other names. Shapes are read from the arrays.
    """
    symbols = sorted(expr.free_symbols, key=str)
    names, raw = [symbol.name for symbol in symbols], compiled(symbols, [expr], "numpy")
    return lambda **values: raw(*map(values.get, names))[0]
