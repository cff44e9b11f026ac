"""SymPy's code printers, mended where they fail on arrays, lose digits or trust a name.

No name of a user's reaches the generated code: a symbol's name could be any text.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.printing.numpy import NumPyPrinter
from sympy.printing.pycode import MpmathPrinter

from .._base.precision import mp, to_mpf, working
from .._formulas.functions import Numeric, Special, entry_by_entry, row_of
from .._formulas.tables import TableEntry
from . import functions, matrices

_LOOPS = (sp.Sum, sp.Product, sp.Integral)


def _refusal(expr: sp.Basic) -> ValueError:
    return ValueError(
        f"{type(expr).__name__} cannot be evaluated numerically, in {expr}; write the formula "
        "without it."
    )


class _Shared:
    """What both printers do alike. ``names`` maps each symbol to its name in the code."""

    _implementation: Callable[[Special], Numeric]
    _other_function: Callable[[sp.Basic], str]

    def __init__(self, arguments: Sequence[sp.Basic]) -> None:
        settings = {"inline": True, "fully_qualified_modules": isinstance(self, MpmathPrinter)}
        super().__init__(settings)  # type: ignore[call-arg]
        self.names = {symbol: f"v{place}" for place, symbol in enumerate(arguments)}
        self.helpers: dict[str, Numeric] = {}

    def _print_Symbol(self, symbol: sp.Basic) -> str:
        return self.names.setdefault(symbol, f"local{len(self.names)}")

    _print_Dummy = _print_MatrixSymbol = _print_Symbol

    def _print_Indexed(self, entry: sp.Basic) -> str:
        return self.names.get(entry) or self._print_not_supported(entry)

    def _print_not_supported(self, expr: sp.Basic) -> str:
        raise _refusal(expr)

    emptyPrinter = _print_Basic = _print_not_supported

    def _call(self, function: Callable[..., Any], arguments: Sequence[sp.Basic | str]) -> str:
        self.helpers[name := f"helper{len(self.helpers)}"] = function
        return f"{name}({', '.join(map(self._print, arguments))})"

    def _print(self, expr: sp.Basic, **options: Any) -> str:
        """Every function comes from the one table, and never from SymPy's printers."""
        if isinstance(expr, str):  # code that is printed already
            return expr
        if hasattr(expr, "_imp_"):
            return self._call(expr._imp_, expr.args)
        if isinstance(expr, TableEntry):
            read = functions.precise if isinstance(self, MpmathPrinter) else functions.numeric
            return self._call(read(expr.table), expr.indices)
        if row := row_of(expr):
            return self._call(self._implementation(row), expr.args)
        if isinstance(expr, sp.Function) and not isinstance(expr, sp.Piecewise):
            return self._other_function(expr)
        return super()._print(expr, **options)  # type: ignore[misc]


class _Mpmath(_Shared, MpmathPrinter):
    """Prints calls on ``mpmath``, which in the generated code is the package's own context."""

    def _implementation(self, row: Special) -> Numeric:
        return row.precise

    def _other_function(self, expr: sp.Basic) -> str:
        """SymPy defines these two by mpmath's."""
        if not isinstance(expr, sp.hyper | sp.meijerg):
            raise _refusal(expr)
        return MpmathPrinter._print(self, expr)

    def _print_Integer(self, number: sp.Basic) -> str:
        """Python's own integers would divide to a double."""
        return f"mpmath.mpf({number.p})"

    def _print_ComplexRootOf(self, root: sp.Basic) -> str:
        return self._call(partial(to_mpf, root), [])

    def _print_Sum(self, expr: sp.Basic) -> str:
        text = self._print(expr.function)
        for index, *ends in expr.limits:
            name, (first, last) = self._print(index), map(self._print, ends)
            if sp.Tuple(*ends).has(sp.oo, -sp.oo):
                total = "nsum" if isinstance(expr, sp.Sum) else "nprod"
                text = f"mpmath.{total}(lambda {name}: {text}, [{first}, {last}])"
            else:
                total = "fsum" if isinstance(expr, sp.Sum) else "fprod"
                text = f"mpmath.{total}({text} for {name} in mpmath.arange({first}, {last} + 1))"
        return text

    _print_Product = _print_Sum


def _is_scalar(term: sp.MatrixExpr) -> bool:
    return all(isinstance(factor, sp.Identity) for factor in term.as_coeff_mmul()[1].args)


class _NumPy(_Shared, NumPyPrinter):
    """What has no form for arrays goes to mpmath, one entry at a time."""

    def _in_mpmath(self, expr: sp.Basic) -> str:
        if expr.is_number:
            with working(20):
                return repr(float(to_mpf(compiled([], [expr], "mpmath")()[0])))
        symbols = sorted(expr.free_symbols, key=str)
        precise = compiled(symbols, [expr], "mpmath")
        return self._call(partial(entry_by_entry, lambda *at: precise(*at)[0]), symbols)

    def _implementation(self, row: Special) -> Numeric:
        def function(*arrays: np.ndarray) -> np.ndarray:
            if row.floats is None or any(map(np.iscomplexobj, arrays)):
                return entry_by_entry(row.precise, *arrays)
            return row.floats(*arrays)

        return row.floats if row.floats and row.analytic else function

    def _print_Sum(self, expr: sp.Basic) -> str:
        fixed = all(end.is_Integer for limits in expr.limits for end in limits[1:])
        return self._print(expr.doit(deep=False)) if fixed else self._in_mpmath(expr)

    def _print_MatMul(self, expr: sp.Basic) -> str:
        number, factors = expr.as_coeff_matrices()
        if number != 1:  # It scales the first factor, which is the small one in a stack.
            first = f"(({self._print(number)}) * {self._print(factors[0])})"
            rest = [sp.MatMul(*factors[1:])]
            return self._call(matrices.times, [first, *rest]) if factors[1:] else first
        if len(factors) == 1:
            return self._print(factors[0])
        if len(factors) == 2 and isinstance(factors[0], sp.Inverse):
            return self._call(np.linalg.solve, [factors[0].arg, factors[1]])
        if len(factors) == 2 and isinstance(factors[1], sp.Inverse):
            return self._call(matrices.over, [factors[0], factors[1].arg])
        cut = 1 if expr.cols == 1 else -1  # A column is multiplied from the right.
        return self._call(matrices.times, [sp.MatMul(*factors[:cut]), sp.MatMul(*factors[cut:])])

    def _print_MatAdd(self, expr: sp.Basic) -> str:
        """An identity takes its size from the other terms."""
        ones, others = sp.sift(expr.args, _is_scalar, binary=True)
        total = f"({' + '.join(map(self._print, others or ones))})"
        diagonal = sp.Add(*(term.as_coeff_mmul()[0] for term in ones))
        return self._call(matrices.shifted, [total, diagonal]) if ones and others else total

    def _print_Transpose(self, expr: sp.Basic) -> str:
        return f"{self._print(expr.arg)}.mT"

    def _print_Inverse(self, expr: sp.Basic) -> str:
        return self._call(matrices.inverse, [expr.arg])

    def _print_Trace(self, expr: sp.Basic) -> str:
        return self._call(np.linalg.trace, expr.args)

    def _print_Determinant(self, expr: sp.Basic) -> str:
        return self._call(np.linalg.det, expr.args)

    def _print(self, expr: sp.Basic, **options: Any) -> str:
        if isinstance(expr, sp.log) and isinstance(expr.args[0], sp.Determinant):
            return self._call(matrices.log_determinant, expr.args[0].args)
        return super()._print(expr, **options)

    _print_Product = _print_Integral = _print_ComplexRootOf = _other_function = _in_mpmath


def compiled(
    arguments: Sequence[sp.Basic], entries: list[sp.Basic], backend: str
) -> Callable[..., Any]:
    """The bare function, which returns a list and takes floating-point arrays or ``mp`` numbers."""
    printer = (_NumPy if backend == "numpy" else _Mpmath)(arguments)
    # Common subexpressions would be hoisted out of their loop, or out of a branch not taken.
    scopes = (*_LOOPS, sp.MatrixExpr, *([sp.Piecewise] if backend == "mpmath" else []))
    looped = any(entry.has(*scopes) for entry in entries)
    function = sp.lambdify(
        sp.symbols(f"v:{len(arguments)}"),
        entries,
        backend,
        printer,
        use_imps=False,
        cse=not looped and partial(sp.cse, symbols=sp.numbered_symbols(cls=sp.Dummy), list=False),
        docstring_limit=0,
    )
    function.__globals__.update(printer.helpers, mpmath=mp)
    return function
