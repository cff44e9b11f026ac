"""SymPy objects that are there to be shown."""

import io
import pickle
from functools import partial
from typing import Any

import sympy as sp
from sympy.core.symbol import Str
from sympy.printing.pretty.stringpict import prettyForm, stringPict
from sympy.printing.printer import Printer


class _Pickler(pickle.Pickler):
    def reducer_override(self, node: Any) -> Any:
        if type(node) in (sp.Add, sp.Mul, sp.Pow) or isinstance(node, sp.Rel):
            return partial(node.func, evaluate=False), node.args
        return NotImplemented


class KeptAsWritten:
    """Pickles its ``expr`` unchanged. SymPy would simplify it, and an equation even to True."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "expr" in state:
            _Pickler(file := io.BytesIO()).dump(state["expr"])
            state["expr"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, **{"expr": pickle.loads(state["expr"])} if "expr" in state else {})


class Verbatim(sp.Expr):
    """A term in a notation of its own, given as text and as LaTeX."""

    def __new__(cls, text: Any, latex: Any) -> "Verbatim":
        return super().__new__(cls, *(Str(str(part)) for part in (text, latex)))

    def _sympystr(self, printer: Printer) -> str:
        return self.args[0].name

    def _pretty(self, printer: Printer) -> prettyForm:
        return prettyForm(self.args[0].name)

    def _latex(self, printer: Printer) -> str:
        return self.args[1].name


class InOrder(sp.UnevaluatedExpr):
    """A sum or a product that prints in the order given. ``doit()`` makes it an ordinary one."""

    def doit(self, **hints: Any) -> sp.Expr:
        return self.args[0].func(*(part.doit(**hints) for part in self.args[0].args))

    def _parts(self) -> list[tuple[str, sp.Expr, bool]]:
        """Each with the sign before it, and whether it needs brackets."""
        if self.args[0].is_Add:
            return [(sign, term, False) for sign, term in signed_terms(self)]
        factors = sp.Mul.make_args(self.args[0])
        return [("*" * (k > 0), f, len(signed_terms(f)) > 1) for k, f in enumerate(factors)]

    def _sympystr(self, printer: Printer) -> str:
        return f"({printer._print(self.args[0])})"

    def _pretty(self, printer: Printer) -> prettyForm:
        drawn = []
        for sign, part, brackets in self._parts():
            form = printer._print(part)
            times = "\N{DOT OPERATOR}" if printer._use_unicode else "*"
            drawn += [times if sign == "*" else sign and f" {sign} "]
            drawn += [prettyForm(*form.parens()) if brackets else form]
        return prettyForm(*stringPict.next(*drawn), binding=prettyForm.ADD)

    def _latex(self, printer: Printer) -> str:
        return " ".join(
            f"{sign.strip('*')} {printer._print(part).join(_BRACKETS[brackets])}".strip()
            for sign, part, brackets in self._parts()
        )


_BRACKETS = ("", ""), (r"\left(", r"\right)")


def terms(*parts: sp.Expr) -> InOrder:
    """A sum as a paper writes it. Nest it only in ``terms`` and ``factors``."""
    return InOrder(sp.Add(*parts, evaluate=False))


def factors(*parts: sp.Expr) -> InOrder:
    """A product whose factors stand side by side. A first factor of -1 is its sign in a sum."""
    return InOrder(sp.Mul(*parts, evaluate=False))


def signed_terms(expr: sp.Expr) -> list[tuple[str, sp.Expr]]:
    """The terms in the order that they print in. The first keeps its own sign."""
    if isinstance(expr, InOrder) and expr.args[0].is_Add:
        parts = expr.args[0].args
    elif isinstance(expr, sp.MatAdd):
        parts = sorted(expr.args, key=lambda term: not term.is_Identity)
    else:
        parts = expr.as_ordered_terms() if type(expr) is sp.Add else [expr]
    found = [("", parts[0])]
    for term in parts[1:]:
        if isinstance(term, InOrder):
            first, *rest = sp.Mul.make_args(term.args[0])
            found.append(("-", factors(*rest)) if first == -1 else ("+", term))
        else:
            number = term.as_coeff_mmul()[0] if isinstance(term, sp.MatrixExpr) else term
            found.append(("-", -term) if number.could_extract_minus_sign() else ("+", term))
    return found
