"""Formulas drawn for a terminal."""

import re
from typing import Any

import sympy as sp
from sympy.core.alphabets import greeks
from sympy.printing.pretty.pretty import PrettyPrinter
from sympy.printing.pretty.pretty_symbology import pretty_symbol
from sympy.printing.pretty.stringpict import prettyForm, stringPict

from .checks import symbolic
from .display import signed_terms
from .layout import Row, fitted
from .rounding import Rounding, inline

_SIGNS = {"": "", "==": " = ", ",": ",   "}


def _is_word(symbol: sp.Symbol) -> bool:
    """Whether a name such as teacher_norm is to be printed as it is typed."""
    head = re.sub("(prm)+$", "", symbol.name.partition("_")[0])  # SymPy's spelling of a prime
    return len(head) > 3 and head.isalpha() and head.lower() not in greeks


def _inline(expr: sp.Expr) -> str:
    text = inline(expr)
    return pretty_symbol(text) if text in greeks else text


class _Printer(Rounding, PrettyPrinter):
    def _print_Symbol(self, e: sp.Symbol, bold_name: bool = False) -> prettyForm:
        head, _, subscript = e.name.partition("_")
        if _is_word(e):
            return prettyForm(e.name)
        if subscript in greeks:  # Unicode has few Greek subscripts
            return prettyForm(f"{pretty_symbol(head)}_{pretty_symbol(subscript)}")
        return super()._print_Symbol(e, bold_name)

    def emptyPrinter(self, expr: Any) -> prettyForm:
        return prettyForm(inline(expr))

    def _print_Indexed(self, e: sp.Indexed) -> prettyForm:
        return prettyForm(f"{pretty_symbol(e.base.name)}[{', '.join(map(_inline, e.indices))}]")

    def _print_Sum(self, expr: sp.Sum) -> prettyForm:
        """One sign for all the indices; ``i<N`` runs from 0 to N - 1."""
        ranges = (
            _inline(index) + (f"<{inline(last + 1)}" if first == 0 else f"={first}..{inline(last)}")
            for index, first, last in expr.limits
        )
        body = self._print(expr.function)
        body = prettyForm(*body.parens()) if expr.function.is_Add else body
        sign = f"{pretty_symbol('Sigma')}({', '.join(ranges)}) "
        return prettyForm(*body.left(sign), binding=prettyForm.MUL)

    def _print_MatAdd(self, expr: sp.MatAdd) -> prettyForm:
        """The identity first and signs between the terms, as in ``I - M``."""
        return self.row(signed_terms(expr))

    def row(self, pieces: Row) -> prettyForm:
        parts = [(_SIGNS.get(sign, f" {sign} "), self._print(part)) for sign, part in pieces]
        return prettyForm(*stringPict.next(*(form for pair in parts for form in pair)))


def drawn(formula: Any, width: int) -> str:
    """A formula in two dimensions, in as many rows as ``width`` calls for."""
    printer = _Printer({"full_prec": False})
    formula = symbolic("each formula", formula)
    rows, words, below = fitted(formula, lambda *piece: printer.row([piece]).width(), width)

    def draw(rows: list[Row]) -> list[str]:
        return [printer.row(row).render(wrap_line=False) for row in rows]

    return "\n\n".join(sum(map(draw, below), [*draw(rows), *[words] * bool(below)]))
