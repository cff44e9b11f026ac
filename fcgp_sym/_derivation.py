"""A derived result together with the steps that led to it."""

import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.core.alphabets import greeks
from sympy.printing.pretty.pretty import PrettyPrinter
from sympy.printing.pretty.pretty_symbology import pretty_symbol
from sympy.printing.pretty.stringpict import prettyForm, stringPict

from ._codegen.scalar import lambdify

WIDTH = 100
_LATEX_ESCAPES = {"\\": r"\backslash", "^": r"\wedge", "~": r"\sim"} | {
    c: "\\" + c for c in "_%&#${}"
}


def _latex_text(text: str) -> str:
    """Set prose in math mode, in a way that LaTeX, MathJax and KaTeX all accept."""
    pieces = re.split(r"([\\^~_%&#${}])", text)
    return " ".join(_LATEX_ESCAPES.get(piece, rf"\text{{{piece}}}") for piece in pieces if piece)


def _is_word(symbol: sp.Symbol) -> bool:
    """Whether a name such as teacher_norm is to be printed as it is typed."""
    head = symbol.name.partition("_")[0]
    return len(head) > 3 and head.isalpha() and head.lower().removesuffix("prm") not in greeks


class _Printer(PrettyPrinter):
    def _print_Symbol(self, e: sp.Symbol, bold_name: bool = False) -> Any:
        head, _, subscript = e.name.partition("_")
        if _is_word(e):
            return prettyForm(e.name)
        if subscript in greeks:  # Unicode has few Greek subscripts
            return prettyForm(f"{pretty_symbol(head)}_{pretty_symbol(subscript)}")
        return super()._print_Symbol(e, bold_name)

    def _print_Indexed(self, e: sp.Indexed) -> Any:
        indices = (pretty_symbol(str(a)) if str(a) in greeks else str(a) for a in e.indices)
        return prettyForm(f"{pretty_symbol(e.base.name)}[{', '.join(indices)}]")

    def _print_MatAdd(self, expr: sp.MatAdd) -> Any:
        """The identity first and signs between the terms, as in ``I - M``."""
        parts: list[Any] = []
        for term in sorted(expr.args, key=lambda term: not term.is_Identity):
            minus = bool(parts) and term.as_coeff_mmul()[0].could_extract_minus_sign()
            parts += [" - " if minus else " + ", self._print(-term if minus else term)]
        return prettyForm(*stringPict.next(*parts[1:]))


def _latex(formula: Any) -> str:
    words = filter(_is_word, sp.sympify(formula).atoms(sp.Symbol))
    names = {word: r"\mathrm{" + word.name.replace("_", r"\_") + "}" for word in words}
    return sp.latex(formula, symbol_names=names)


@dataclass(frozen=True)
class Step:
    """One sentence of a derivation, with the SymPy object or tuple of objects that it states."""

    text: str
    expr: Any = None

    @property
    def formulas(self) -> tuple[Any, ...]:
        if self.expr is None:
            return ()
        return tuple(self.expr) if isinstance(self.expr, tuple | list | sp.Tuple) else (self.expr,)

    def __str__(self) -> str:
        blocks = [textwrap.fill(self.text, WIDTH)]
        for formula in self.formulas:
            drawn = _Printer({"num_columns": WIDTH - 4}).doprint(formula)
            blocks.append("\n".join(f"    {line}".rstrip() for line in drawn.splitlines()))
        return "\n\n".join(blocks)

    def latex_rows(self) -> list[str]:
        prose = [_latex_text(line) for line in textwrap.wrap(self.text, WIDTH - 10)]
        return prose + [r"\qquad " + _latex(formula) for formula in self.formulas]


def equation(lhs: Any, rhs: Any) -> sp.Eq:
    """Return ``lhs = rhs`` for display; a string on the left is a symbol's name."""
    return sp.Eq(sp.Symbol(lhs) if isinstance(lhs, str) else lhs, rhs, evaluate=False)


class Derivation:
    """A result in plain SymPy (``expr``) and the ``steps`` that derive it.

    ``expr`` is an expression, an equation, or a ``sympy.Tuple`` of either. The last step states it.
    """

    def __init__(self, title: str, expr: Any, steps: Iterable[Step]) -> None:
        self.title = title
        self.expr = expr
        self.steps = tuple(steps)

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """The free symbols in order of name: what the lambdified function takes."""
        return tuple(sorted(self.expr.free_symbols, key=str))

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """Compile ``expr`` for "numpy" or "mpmath"; an equation gives its residual, left - right.

        The function takes ``arguments`` by position or by name.
        """
        residual = self.expr.replace(sp.Eq, lambda lhs, rhs: lhs - rhs)
        return lambdify(self.arguments, residual, backend)

    def latex(self) -> str:
        """The title and the steps as one LaTeX ``aligned`` block, for use in math mode."""
        rows = [_latex_text(self.title).replace(r"\text{", r"\textbf{")]
        rows += [row for step in self.steps for row in step.latex_rows()]
        body = " \\\\\n".join(f"& {row}" for row in rows)
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"

    def __repr__(self) -> str:
        return "\n\n".join([f"{self.title}\n{'=' * len(self.title)}", *map(str, self.steps)])

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"
