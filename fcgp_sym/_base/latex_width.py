"""An estimate of how wide TeX sets a formula, in points at a size of 10 pt."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"\\(?:begin|end)\{\w+\}(?:\{[clr]+\})?|\\[A-Za-z]+|\\.|\S")
_WIDTHS = {"+": 12.2, "-": 12.2, ",": 4.5, "(": 4, ")": 4, "[": 3, "]": 3, "|": 3, "!": 3, "'": 3}
_WIDTHS |= dict.fromkeys(["=", "<", ">", r"\leq", r"\geq", r"\neq", r"\wedge", r"\vee"], 13.4)
_WIDTHS |= {r"\left": 3, r"\right": 2, r"\quad": 10, r"\,": 1.7, r"\cdot": 7.3, r"\sum": 16}
_WIDTHS |= dict.fromkeys([r"\log", r"\exp", r"\sin", r"\cos", r"\max", r"\min", r"\tan"], 17)
_WIDTHS |= {r"\tanh": 22, r"\cosh": 21, r"\sinh": 20, r"\sqrt": 10, r"\int": 12, r"\prod": 15}
_WIDTHS |= dict.fromkeys([r"\mathrm", r"\text", r"\mathbb", r"\mathcal", r"\limits"], 0)
_WIDTHS |= {r"\operatorname": 2, r"\substack": 0, r"\begin": 4}
_SCRIPT, _COLUMN_GAP = 0.8, 10


def _unit(token: str, tokens: Iterator[str]) -> float:
    if token == "{":
        return _group(tokens)
    if token.startswith(r"\begin"):
        return _group(tokens) + 8 * ("cases" in token)
    if token == r"\frac":
        return 2.4 + max(_unit(next(tokens), tokens), _unit(next(tokens), tokens))
    if token in _WIDTHS:
        return _WIDTHS[token]
    return 8.3 if token.isupper() else 5 if token.isdigit() else 6.2 if token[0] == "\\" else 5.2


def _group(tokens: Iterator[str]) -> float:
    """Up to a closing brace or an environment's end, which may hold rows and columns."""
    columns: dict[int, float] = {}
    column, cell, scripts, last = 0, 0.0, 0.0, ""
    for token in tokens:
        if token == "}" or token.startswith(r"\end"):
            break
        if token in ("_", "^"):  # the two stand above each other, and limits below their sign
            width = _SCRIPT * _unit(next(tokens), tokens)
            scripts = max(scripts, width - (14 if last in (r"\sum", r"\prod") else 0))
            continue
        cell, scripts, last = cell + scripts, 0, token
        if token in ("&", r"\\"):
            columns[column] = max(columns.get(column, 0), cell)
            column, cell = (column + 1) * (token == "&"), 0
        else:
            cell += _unit(token, tokens)
    columns[column] = max(columns.get(column, 0), cell + scripts)
    return sum(columns.values()) + _COLUMN_GAP * (len(columns) - 1)


def points(latex: str) -> float:
    return _group(iter([*_TOKEN.findall(latex), "}", "}"]))
