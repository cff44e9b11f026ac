"""Headings, prose and formulas in LaTeX: as one block for math mode, paragraphs, or a file."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import sympy as sp
from sympy.core.alphabets import greeks
from sympy.printing.latex import LatexPrinter, translate

from .checks import symbolic
from .latex_width import points
from .layout import Row, fitted
from .rounding import Rounding

Item = tuple[Literal["heading", "text", "formula"], Any]
PACKAGES = r"\usepackage{amsmath,amssymb}"
_POINTS, _CHARACTERS = 320, 68  # what fits in the 345 pt of LaTeX's article class
_SOURCE_WIDTH, _ROWS = 160, 4
_SIGNS = {"==": "=", "!=": r"\neq", "<=": r"\leq", ">=": r"\geq", ",": r",\quad"}
# In text, LaTeX's default fonts have other signs in the places of < > |. So all go in math mode.
_IN_MATH = {"\\": r"\backslash", "^": r"{}^\wedge", "~": r"\sim", "<": "<", ">": ">", "|": "|"}
_IN_MATH |= {c: "\\" + c for c in "_%&#${}"}
_NAMED = {"PLUS-MINUS SIGN": r"\pm", "MULTIPLICATION SIGN": r"\times", "MINUS SIGN": "-"}
_NAMED |= {"LESS-THAN OR EQUAL TO": r"\leq", "GREATER-THAN OR EQUAL TO": r"\geq"}
_NAMED |= {"EN DASH": "-", "EM DASH": "-", "RIGHT SINGLE QUOTATION MARK": "{}'"}
_PREAMBLE = rf"""\documentclass[fleqn]{{article}}
{PACKAGES}
\usepackage{{graphicx}}
\raggedright
\raggedbottom
\setlength{{\parskip}}{{1ex}}
\setlength{{\mathindent}}{{10pt}}
% A formula is shrunk if, broken as it is, it is still wider than the line.
\newsavebox{{\formula}}
\newcommand{{\fit}}[1]{{\sbox{{\formula}}{{$\displaystyle #1$}}%
  \ifdim\wd\formula>\dimexpr\linewidth-\mathindent\relax\typeout{{Shrunk from \the\wd\formula}}%
  \resizebox{{\dimexpr\linewidth-\mathindent}}{{!}}{{\usebox{{\formula}}}}%
  \else\usebox{{\formula}}\fi}}
"""


def _sign(character: str) -> str | None:
    """The character in math mode, unless pdflatex can set it as text."""
    if character in _IN_MATH:
        return _IN_MATH[character]
    if re.fullmatch("[ -~][\u0300-\u0303\u0308\u030c]?", unicodedata.normalize("NFD", character)):
        return None
    name = unicodedata.name(character, "")
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", name):
        letter = greek[2].lower().replace("lamda", "lambda")
        return translate(letter if greek[1] == "SMALL" else letter.title())
    return _NAMED.get(name, rf"\mathrm{{[U{ord(character):04X}]}}")


def _runs(text: str) -> Iterator[tuple[str, bool]]:
    """Stretches of plain text, and between them single signs for math mode."""
    plain = ""
    for character in re.sub(r"\s", " ", unicodedata.normalize("NFC", text)):
        if (sign := _sign(character)) is None:
            plain += character
        else:
            yield from [(plain, False)] * bool(plain) + [(sign, True)]
            plain = ""
    yield from [(plain, False)] * bool(plain)


def in_math(text: str, command: str = "text") -> str:
    """Set prose in math mode, in a way that LaTeX, MathJax and KaTeX all accept."""
    return " ".join(f"{{{run}}}" if sign else rf"\{command}{{{run}}}" for run, sign in _runs(text))


def _in_text(text: str) -> str:
    lines = textwrap.wrap(text, _CHARACTERS, break_on_hyphens=False)  # a longer word is cut
    return "\n".join(
        "".join(f"${{{run}}}$" if sign else run for run, sign in _runs(line)) for line in lines
    ).replace(f"${{{_IN_MATH['^']}}}$", r"\textasciicircum{}")


def _is_letter(piece: str) -> bool:
    core = re.sub("(prm|prime)+$", "", piece)
    return core.lower().removeprefix("var") in greeks or bool(re.fullmatch(r"[A-Za-z]|\d+", core))


def _name(name: str) -> str | None:
    """None for a name such as sigma_w, which SymPy sets as mathematics; else the name as text."""
    head, *scripts = re.split(r"[_^]+", name)
    if re.fullmatch(r"\([A-Za-z]+\)_[a-z]+|\d+!", name):  # such as (Ku)_nu
        return None
    if not re.fullmatch(r"[A-Za-z\d,]+([_^]+[A-Za-z\d,]+)*", name, re.ASCII):
        return f"{{{in_math(name)}}}"
    if not _is_letter(head.rstrip("0123456789") or head):
        return r"\mathrm{" + name.replace("_", r"\_").replace("^", r"{\wedge}") + "}"
    words = {
        s for s in scripts if len(s) > 1 and s.isalpha() and not _is_letter(s) and s != "prime"
    }
    if not words:
        return None
    shown = [rf"\mathrm{{{s}}}" if s in words else translate(s) for s in scripts]
    return f"{translate(head)}_{{{','.join(shown)}}}"


def _plain(name: str) -> str:
    r"""Write a name such as ``\sigma_{w}`` in SymPy's own way."""
    bare = re.sub(r"\\([A-Za-z]+)", lambda m: m[1] if m[1].lower() in greeks else m[0], name)
    return re.sub(r"([_^])\{([A-Za-z\d,]+)\}", r"\1\2", bare)


class _Printer(Rounding, LatexPrinter):
    """A name never reaches LaTeX as a command."""

    def _deal_with_super_sub(self, string: str, style: str = "plain") -> str:
        return _name(name := _plain(string)) or super()._deal_with_super_sub(name, style)

    def _enclosed(self, expr: sp.Expr) -> str:
        return self._add_parens(self._print(expr)) if expr.is_Add else self._print(expr)

    def _print_Sum(self, expr: sp.Sum) -> str:
        """Indices that run over one range share a sign; ``i < N`` runs from 0 to N - 1."""
        if len(expr.limits) == 1:
            return super()._print_Sum(expr)
        signs = []
        for (first, last), group in itertools.groupby(reversed(expr.limits), lambda l: l[1:]):
            indices = ",".join(self._print(limits[0]) for limits in reversed([*group]))
            below = f"<{self._print(last + 1)}" if first == 0 else f"={self._print(first)}"
            signs.append(rf"\sum_{{{indices}{below}}}" + f"^{{{self._print(last)}}}" * (first != 0))
        return " ".join([*signs, self._enclosed(expr.function)])

    def _print_Mul(self, expr: sp.Mul) -> str:
        """A coefficient stands before a sum, and not around it as a fraction."""
        sums = [factor for factor in expr.args if isinstance(factor, sp.Sum)]
        rest = sp.Mul(*(factor for factor in expr.args if factor not in sums))
        if not sums or sp.denom(rest) == 1:
            return super()._print_Mul(expr)
        enclosed = (self._add_parens(self._print(total)) for total in sums[:-1])
        return " ".join([self._enclosed(rest), *enclosed, self._print(sums[-1])])

    def _hprint_Function(self, func: str) -> str:
        """SymPy uses the result as a format."""
        plain = func.isascii() and func.isalnum()
        return (
            super()._hprint_Function(func)
            if plain
            else self._deal_with_super_sub(func).replace("%", "%%")
        )


def latex(formula: Any) -> str:
    return _Printer().doprint(symbolic("each formula", formula))


def _piece(sign: str, part: sp.Basic) -> str:
    return f"{_SIGNS.get(sign, sign)} {latex(part)}".strip()


def _set(rows: list[Row]) -> list[str]:
    texts = (" ".join(_piece(*piece) for piece in row) for row in rows)
    texts = (r"\quad {}" * bool(number) + text for number, text in enumerate(texts))
    return [
        textwrap.fill(t, _SOURCE_WIDTH, break_long_words=False, break_on_hyphens=False)
        for t in texts
    ]


def _displayed(formula: Any) -> Iterator[tuple[str, Any]]:
    """A formula as lists of rows, with words between them if some of its parts got names."""
    formula = symbolic("each formula", formula)
    for part in formula if isinstance(formula, sp.Tuple) else [formula]:
        rows, words, below = fitted(
            part, lambda *piece: points(_piece(*piece)), _POINTS, name_repeats=True
        )
        yield "rows", _set(rows)
        if below:
            yield "text", words
            yield "rows", [row for definition in below for row in _set(definition)]


def _laid_out(items: Iterable[Item]) -> Iterator[tuple[str, Any]]:
    for kind, content in items:
        yield from _displayed(content) if kind == "formula" else [(kind, content)]


def math_rows(items: Iterable[Item]) -> list[str]:
    rows = []
    for kind, content in _laid_out(items):
        if kind == "rows":
            rows += [rf"\qquad {row}" for row in content]
        else:
            command = "textbf" if kind == "heading" else "text"
            rows += [in_math(line, command) for line in textwrap.wrap(content, _CHARACTERS)]
    return rows


def aligned(rows: list[str]) -> str:
    """Rows of LaTeX as one block for math mode, flush left."""
    body = " \\\\\n".join(f"& {row}" for row in rows)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


def paragraphs(items: Iterable[Item], display: str = "{}") -> str:
    """Prose with displays of a few rows each, so that a page can end anywhere."""
    blocks = []
    for kind, content in _laid_out(items):
        if kind == "rows":
            chunks = (content[start : start + _ROWS] for start in range(0, len(content), _ROWS))
            blocks += [f"\\[{display.format(aligned(chunk))}\\]" for chunk in chunks]
        elif text := _in_text(content):
            blocks.append(
                f"\n\\subsection*{{{text}}}" if kind == "heading" else f"\n\\noindent {text}"
            )
    return "\n".join(blocks).strip()


def typeset(items: Iterable[Item], document: bool) -> str:
    """One ``aligned`` block, or a whole file for pdflatex."""
    if not document:
        return aligned(math_rows(items))
    body = paragraphs(items, r"\fit{{{}}}")
    return f"{_PREAMBLE}\n\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"
