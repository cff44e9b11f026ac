"""Formulas drawn for a terminal, and set in LaTeX."""

import re
from typing import Any

import sympy as sp
from sympy.core.alphabets import greeks
from sympy.printing.pretty.pretty import PrettyPrinter
from sympy.printing.pretty.pretty_symbology import pretty_symbol
from sympy.printing.pretty.stringpict import prettyForm, stringPict

from .checks import symbolic

_LATEX_ESCAPES = {"\\": r"\backslash", "^": r"\wedge", "~": r"\sim"} | {
    c: "\\" + c for c in "_%&#${}"
}


class Verbatim(sp.Expr):
    """A term in a notation of its own, given as text and as LaTeX."""

    def __new__(cls, text: Any, latex: Any) -> "Verbatim":
        return super().__new__(cls, *(sp.core.symbol.Str(str(part)) for part in (text, latex)))

    def _sympystr(self, printer: Any) -> str:
        return self.args[0].name

    def _pretty(self, printer: Any) -> Any:
        return prettyForm(self.args[0].name)

    def _latex(self, printer: Any) -> str:
        return self.args[1].name


def _is_word(symbol: sp.Symbol) -> bool:
    """Whether a name such as teacher_norm is to be printed as it is typed."""
    head = symbol.name.partition("_")[0]
    return len(head) > 3 and head.isalpha() and head.lower().removesuffix("prm") not in greeks


def _inline(expr: Any) -> str:
    return pretty_symbol(str(expr)) if str(expr) in greeks else str(expr)


class _Printer(PrettyPrinter):
    def _print_Symbol(self, e: sp.Symbol, bold_name: bool = False) -> Any:
        head, _, subscript = e.name.partition("_")
        if _is_word(e):
            return prettyForm(e.name)
        if subscript in greeks:  # Unicode has few Greek subscripts
            return prettyForm(f"{pretty_symbol(head)}_{pretty_symbol(subscript)}")
        return super()._print_Symbol(e, bold_name)

    def _print_Indexed(self, e: sp.Indexed) -> Any:
        return prettyForm(f"{pretty_symbol(e.base.name)}[{', '.join(map(_inline, e.indices))}]")

    def _print_Sum(self, expr: sp.Sum) -> Any:
        """One sign for all the indices; ``i<N`` runs from 0 to N - 1."""
        ranges = (
            f"{_inline(index)}<{last + 1}" if first == 0 else f"{_inline(index)}={first}..{last}"
            for index, first, last in expr.limits
        )
        body = self._print(expr.function)
        body = prettyForm(*body.parens()) if expr.function.is_Add else body
        sign = f"{pretty_symbol('Sigma')}({', '.join(ranges)}) "
        return prettyForm(*body.left(sign), binding=prettyForm.MUL)

    def _print_MatAdd(self, expr: sp.MatAdd) -> Any:
        """The identity first and signs between the terms, as in ``I - M``."""
        parts: list[Any] = []
        for term in sorted(expr.args, key=lambda term: not term.is_Identity):
            minus = bool(parts) and term.as_coeff_mmul()[0].could_extract_minus_sign()
            parts += [" - " if minus else " + ", self._print(-term if minus else term)]
        return prettyForm(*stringPict.next(*parts[1:]))


def drawn(formula: Any, width: int) -> str:
    """A formula in two dimensions. A sum that is too wide breaks between its terms."""
    printer = _Printer({"num_columns": width})
    rows = [printer._print(formula)]
    total = formula.rhs if isinstance(formula, sp.Eq) else formula
    if rows[0].width() > width and type(total) is sp.Add:
        rows = [prettyForm("") if total is formula else printer._print(formula.lhs)]
        for number, term in enumerate(total.as_ordered_terms()):
            minus = number > 0 and term.could_extract_minus_sign()
            sign = " - " if minus else " + " if number else " = " * (total is not formula)
            part = prettyForm(*printer._print(-term if minus else term).left(sign))
            if number and rows[-1].width() + part.width() > width:
                rows.append(part)
            else:
                rows[-1] = prettyForm(*rows[-1].right(part))
    return "\n\n".join(row.render(**printer._settings) for row in rows)


def latex(formula: Any) -> str:
    words = filter(_is_word, symbolic("each formula", formula).atoms(sp.Symbol))
    names = {word: r"\mathrm{" + word.name.replace("_", r"\_") + "}" for word in words}
    return sp.latex(formula, symbol_names=names)


def latex_text(text: str) -> str:
    """Set prose in math mode, in a way that LaTeX, MathJax and KaTeX all accept."""
    pieces = re.split(r"([\\^~_%&#${}])", text)
    return " ".join(_LATEX_ESCAPES.get(piece, rf"\text{{{piece}}}") for piece in pieces if piece)


def bold(row: str) -> str:
    return row.replace(r"\text{", r"\textbf{")


def aligned(rows: list[str]) -> str:
    """Rows of LaTeX as one block for math mode, flush left."""
    body = " \\\\\n".join(f"& {row}" for row in rows)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"
