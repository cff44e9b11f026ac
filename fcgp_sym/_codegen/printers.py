"""SymPy's code printers, mended where they fail on arrays or lose digits."""

from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.pycode import MpmathPrinter
from sympy.utilities.lambdify import MPMATH_TRANSLATIONS

from .._base.precision import mp

_SETTINGS = {"inline": True, "allow_unknown_functions": True, "strict": False}
_LOOPS = (sp.Sum, sp.Product, sp.Integral)


def _refusal(expr: Any) -> ValueError:
    return ValueError(
        f"{type(expr).__name__} cannot be evaluated numerically, in {expr}; write the formula "
        "without it."
    )


class _Mpmath(MpmathPrinter):
    """Prints calls on ``mpmath``, which is the name of the package's own context there."""

    def _print_Function(self, expr: Any) -> str:
        name = type(expr).__name__
        if name in self.known_functions or hasattr(expr, "_imp_"):
            return super()._print_Function(expr)
        name = MPMATH_TRANSLATIONS.get(name, name)
        if isinstance(expr, AppliedUndef) or not hasattr(mpmath, name):
            raise _refusal(expr)
        return f"mpmath.{name}({', '.join(map(self._print, expr.args))})"

    def _print_not_supported(self, expr: Any) -> str:
        raise _refusal(expr)

    def _print_Sum(self, expr: Any) -> str:
        loops = (
            f"for {self._print(i)} in mpmath.arange({self._print(first)}, {self._print(last + 1)})"
            for i, first, last in reversed(expr.limits)
        )
        total = "fsum" if isinstance(expr, sp.Sum) else "fprod"
        return f"mpmath.{total}({self._print(expr.function)} {' '.join(loops)})"

    _print_Product = _print_Sum


def compiled(arguments: Sequence[Any], entries: list[Any], backend: str) -> Callable[..., Any]:
    """The bare function, which returns a list and takes floating-point arrays or ``mp`` numbers."""
    options = {"cse": not any(entry.has(*_LOOPS) for entry in entries), "docstring_limit": 0}
    if backend == "numpy":
        return sp.lambdify(list(arguments), entries, ["scipy", "numpy"], dummify=True, **options)
    function = sp.lambdify(
        list(arguments), entries, "mpmath", _Mpmath(_SETTINGS), dummify=True, **options
    )
    function.__globals__["mpmath"] = mp
    return function
