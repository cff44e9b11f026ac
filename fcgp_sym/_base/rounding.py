"""Numbers that are too long to read print rounded. The formula itself keeps all their digits."""

from typing import Any

import sympy as sp
from sympy.printing.printer import Printer
from sympy.printing.str import StrPrinter

_LONG = 10**12
_DIGITS = 10


def _is_long(node: sp.Basic) -> bool:
    """A Float beyond a double's precision is not: its digits were asked for."""
    if isinstance(node, sp.Float):
        return node._prec == 53
    return isinstance(node, sp.Rational) and max(abs(node.p), node.q) >= _LONG


def _rounded(node: sp.Basic) -> sp.Basic:
    return node.evalf(_DIGITS) if _is_long(node) else node


class Rounding(Printer):
    """A base for any of SymPy's printers, to stand before it."""

    def _print(self, expr: Any, **options: Any) -> Any:
        # The printers of sums, products and powers take their fractions apart themselves.
        if isinstance(expr, sp.Add | sp.Mul | sp.Pow) and any(map(_is_long, expr.args)):
            parts = [_rounded(part) for part in expr.args]
            expr = expr.func(*parts, evaluate=False)
        return super()._print(_rounded(expr), **options)


class _Inline(Rounding, StrPrinter):
    pass


def inline(formula: Any) -> str:
    """A formula on one line, as ``str`` writes it but for its long numbers."""
    return _Inline({"full_prec": False}).doprint(formula)
