"""The results of an audit, and how they print."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.claim import Measurement
from .._base.latex import Item, typeset
from .._base.rounding import inline
from ..derive._core.derivation import WIDTH

_MOST_SHOWN = 6
_SUPPORTS = {
    "derived": "the derived form",
    "printed": "the printed form",
    "both": "both forms",
    "neither": "neither form",
}


@dataclass(frozen=True)
class Ruling:
    """A measurement beside the numbers that the two forms give for it, one entry for each part.

    ``supports`` is "derived", "printed", "both" or "neither".
    """

    measurement: Measurement
    supports: str
    measured: tuple[float, ...]
    error: tuple[float, ...]
    printed: tuple[float, ...]
    derived: tuple[float, ...]

    def _sentences(self, labels: Sequence[str]) -> Iterator[str]:
        source = self.measurement
        at = ", ".join(f"{name} = {_short(value)}" for name, value in source.at.items())
        yield f"{source.method}{', at ' if at else ''}{at}"
        columns = (labels, self.measured, self.error, self.printed, self.derived)
        for label, value, error, printed, derived in zip(*columns, strict=True):
            spread = f" +- {error:.1g}" if error else ""
            forms = f"printed {printed:.5g}; derived {derived:.5g}"
            yield f"{label}measured {value:.5g}{spread}; {forms}"
        allowance = f", allowing {100 * source.rtol:g}%" if source.rtol >= 1e-4 else ""
        yield f"This fits {_SUPPORTS[self.supports]}{allowance}."


def _short(value: ArrayLike) -> str:
    array = np.asarray(value, dtype=float)
    return f"[{', '.join(map(_short, array))}]" if array.ndim else f"{array:.5g}"


def _cut(expr: sp.Basic) -> tuple[sp.Basic, str]:
    """The start of a long sum, and a remark on the rest."""
    factor, terms = sp.S.One, expr
    if expr.is_Mul and expr.args[-1].is_Add:
        factor, terms = sp.Mul(*expr.args[:-1]), expr.args[-1]
    if not terms.is_Add or len(terms.args) <= 4 * _MOST_SHOWN:
        return expr, ""
    start = sp.Add(*terms.as_ordered_terms()[:3])
    return factor * start, f"the first 3 of {len(terms.args):,} terms"


@dataclass(frozen=True, repr=False)
class Finding:
    """One claim beside its derivation. It is true if the claim ``holds``.

    ``printed``, ``derived`` and their ``difference`` are SymPy objects, or Tuples of them for a
    claim with several parts. ``method`` says how they were compared, and ``arbiter`` is the
    ``Ruling`` of an independent measurement, if one was given. A claim that holds was either
    ``proved`` or only tested. One that fails has a ``counterexample``, from symbols to values.
    """

    equation: str
    holds: bool
    about: str
    printed: sp.Basic
    derived: sp.Basic
    difference: sp.Basic
    method: str
    names: tuple[str, ...]
    arbiter: Ruling | None
    note: str
    proved: bool = False
    counterexample: Mapping[sp.Expr, sp.Expr] | None = field(default=None, hash=False)

    def __bool__(self) -> bool:
        return self.holds

    @property
    def _verdict(self) -> str:
        return "agrees" if self.holds else "differs"

    @property
    def _heading(self) -> str:
        about = f": {self.about}" if self.about else ""
        return f"{self.equation} {self._verdict}{about} ({self.method})"

    def _rows(self) -> Iterator[tuple[str, str, sp.Basic | None]]:
        """Each line of the evidence, as its heading, its words and its formula."""
        sides = {"printed": self.printed, "derived": self.derived, "difference": self.difference}
        parts = {k: side if isinstance(side, sp.Tuple) else (side,) for k, side in sides.items()}
        labels = [f"{name}: " for name in self.names] or [""] * len(parts["derived"])
        if not any(difference not in (0, sp.nan) for difference in parts["difference"]):
            del parts["difference"]
        shown = range(len(labels))
        if len(labels) > _MOST_SHOWN and self.holds:
            shown = range(0, len(labels), len(labels) - 1)
        for heading, formulas in parts.items():
            for k in shown:
                formula, remark = _cut(formulas[k])
                yield heading * (k == 0), labels[k] + (remark and f"{remark}: "), formula
        if self.counterexample and self.arbiter is None:  # an arbiter shows a point of its own
            for k, (symbol, value) in enumerate(self.counterexample.items()):
                if k < 2 * _MOST_SHOWN:
                    yield "fails at" * (k == 0), "", sp.Eq(symbol, value, evaluate=False)
        if self.arbiter is not None:
            for k, sentence in enumerate(self.arbiter._sentences(labels)):
                yield "arbiter" * (k == 0), sentence, None
        if self.note and not self.holds:
            yield "note", self.note, None

    def __repr__(self) -> str:
        lines = [textwrap.fill(self._heading, WIDTH, subsequent_indent="  ")]
        for heading, words, formula in self._rows():
            text = words + ("" if formula is None else _linear(formula))
            wrapper = _Wrapper(WIDTH, f"  {heading:<12}", " " * 16, break_long_words=False)
            lines.append(wrapper.fill(text))
        return "\n".join(lines)

    def _items(self) -> Iterator[Item]:
        yield "heading", self._heading
        for heading, words, formula in self._rows():
            yield "text", f"{heading}: {words}" if heading else words
            if formula is not None:
                yield "formula", formula

    def latex(self, *, document: bool = False) -> str:
        """The finding as one ``aligned`` block for math mode, or as a whole ``document``."""
        return typeset(self._items(), document)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


class _Wrapper(textwrap.TextWrapper):
    """Breaks at spaces, and a stretch that is longer than a line after its operators."""

    def _split(self, text: str) -> list[str]:
        return [
            part
            for chunk in filter(None, re.split("( +)", text))
            for part in (
                re.split(r"(?<=[*/(,])(?=.)", chunk) if len(chunk) > WIDTH - 16 else [chunk]
            )
        ]


def _linear(formula: sp.Basic) -> str:
    sides = formula.args if isinstance(formula, sp.Eq) else (formula,)
    return " = ".join(map(inline, sides)).replace("**", "^")


class Report(Sequence[Finding]):
    """A sequence of findings. ``report["F.29"]`` is the one on that equation."""

    def __init__(self, findings: Iterable[Finding], preface: str = "") -> None:
        self._findings, self._preface = tuple(findings), preface

    def __len__(self) -> int:
        return len(self._findings)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._findings[key]
        by_equation = {finding.equation: finding for finding in self._findings}
        if key not in by_equation:
            raise KeyError(f"No finding on {key!r}; there are {', '.join(by_equation)}.")
        return by_equation[key]

    @property
    def _summary(self) -> str:
        agreeing = sum(finding.holds for finding in self)
        return f"{self._preface} {agreeing} of {len(self)} agree with the derivation.".strip()

    def _table(self) -> list[tuple[str, str, str, str]]:
        return [("equation", "verdict", "arbiter", "about")] + [
            (f.equation, f._verdict, f.arbiter.supports if f.arbiter else "", f.about) for f in self
        ]

    def __repr__(self) -> str:
        table = self._table()
        width = max(len(row[0]) for row in table) + 2
        rows = [
            textwrap.fill(
                f"{a:<{width}}{b:<9}{c:<9}{d}", WIDTH, subsequent_indent=" " * (width + 20)
            )
            for a, b, c, d in table
        ]
        return "\n\n".join([textwrap.fill(self._summary, WIDTH), "\n".join(rows), *map(repr, self)])

    def _items(self) -> list[Item]:
        return [("text", self._summary), *(item for finding in self for item in finding._items())]

    def latex(self, *, document: bool = False) -> str:
        """The summary and the findings as one ``aligned`` block, or as a whole ``document``."""
        return typeset(self._items(), document)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def _repr_markdown_(self) -> str:
        """One formula for each finding, because MathJax limits the size of a block."""
        head, *rows = (
            " | ".join(cell.replace("|", r"\|") for cell in row) for row in self._table()
        )
        table = "\n".join(f"| {row} |" for row in (head, " | ".join(["---"] * 4), *rows))
        return "\n\n".join([self._summary, table, *(finding._repr_latex_() for finding in self)])
