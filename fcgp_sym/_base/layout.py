"""Fit a formula to a width, for a terminal or a page alike.

A long sum breaks between its terms. A term that is still too wide has its widest part replaced by
a name, Xi_1, Xi_2, ..., which is defined below it. Nothing ever breaks inside a symbol.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

import sympy as sp
from sympy.concrete.expr_with_limits import ExprWithLimits

from .display import InOrder, signed_terms

# A sign, which is "", "+", "-" or a relation such as "==", and what stands after it.
Piece = tuple[str, sp.Basic]
Row = list[Piece]
_MOST_REPEATS = 12


def _grid(node: sp.Basic) -> sp.Basic:
    return node.blocks if isinstance(node, sp.BlockMatrix) else node


def _is_grid(node: sp.Basic) -> bool:
    return isinstance(_grid(node), sp.MatrixBase)


def _children(node: sp.Basic) -> Iterator[sp.Basic]:
    """The parts that a name could stand for."""
    for part in node.args[:1] if isinstance(node, InOrder | ExprWithLimits) else node.args:
        if not isinstance(part, sp.Expr) or isinstance(node, InOrder):
            yield from _children(part)
        elif part.args and not isinstance(part, sp.Indexed | sp.IndexedBase | sp.MatrixSymbol):
            yield part


def _descendants(node: sp.Basic) -> Iterator[sp.Basic]:
    for part in () if _is_grid(node) else _children(node):
        yield part
        yield from _descendants(part)


def _replaced(formula: sp.Basic, rule: dict[sp.Basic, sp.Basic]) -> sp.Basic:
    if formula in rule:
        return rule[formula]
    if isinstance(formula, sp.Rel):
        return formula.func(*(_replaced(side, rule) for side in formula.args), evaluate=False)
    if isinstance(formula, InOrder):
        inner = formula.args[0]
        return InOrder(inner.func(*(_replaced(part, rule) for part in inner.args), evaluate=False))
    return formula.xreplace(rule)


class _Layout:
    def __init__(
        self, formula: sp.Basic, measure: Callable[[str, sp.Basic], float], width: float
    ) -> None:
        self._measure, self._width = cache(measure), width
        taken = {symbol.name for symbol in formula.atoms(sp.Symbol, sp.MatrixSymbol)}
        self._names = (name for k in itertools.count(1) if (name := f"Xi_{k}") not in taken)
        self._bound = {index for loop in formula.atoms(ExprWithLimits) for index in loop.variables}
        self.definitions: dict[sp.Basic, sp.Basic] = {}

    def _size(self, node: sp.Basic) -> float:
        return self._measure("", node)

    def _name(self, part: sp.Basic) -> sp.Basic:
        """It carries the summed indices that the part depends on."""
        if part not in self.definitions:
            name, indices = next(self._names), sorted(part.free_symbols & self._bound, key=str)
            scalar = sp.IndexedBase(name)[indices] if indices else sp.Symbol(name)
            self.definitions[part] = (
                sp.MatrixSymbol(name, *part.shape) if part.is_Matrix else scalar
            )
        return self.definitions[part]

    def without_repeats(self, formula: sp.Basic) -> sp.Basic:
        """Name the large parts that occur more than once, the largest first."""
        for _ in range(_MOST_REPEATS if self._size(formula) > self._width else 0):
            counts = Counter(part for part in _descendants(formula) if not part.is_Mul)
            repeated = [part for part, count in counts.items() if count > 1]
            bases = [p.base if p.is_Pow and p.base in counts else p for p in repeated]
            part = max(bases, key=self._size, default=None)
            if part is None or self._size(part) < self._width / 5:
                break
            formula = _replaced(formula, {part: self._name(part)})
        return formula

    def _rule(self, node: sp.Basic) -> dict[sp.Basic, sp.Basic]:
        """A replacement that makes a term narrower; none if it is all one symbol."""
        widest = max(_children(node), key=self._size, default=None)
        small = widest is None or self._size(widest) < self._width / 4
        if small and len(node.args) > 3 and isinstance(node, sp.Mul | sp.Max | sp.Min):
            half = len(node.args) // 2
            return {node: node.func(*node.args[:half], self._name(node.func(*node.args[half:])))}
        if widest is None:
            return {}
        breaks = len(signed_terms(widest)) > 1 or _is_grid(widest)
        inner = {} if breaks or self._size(widest) < 0.7 * self._width else self._rule(widest)
        return inner or {widest: self._name(widest)}

    def _narrowed(self, sign: str, term: sp.Basic) -> sp.Basic:
        while self._measure(sign, term) > self._width:
            rule = {term: self._name(term)} if _is_grid(term) else self._rule(term)
            if (shorter := _replaced(term, rule)) == term:
                break
            term = shorter
        return term

    def rows(self, formula: sp.Basic) -> list[Row]:
        if self._size(formula) <= self._width:
            return [[("", formula)]]
        sides = [("", formula)]
        if isinstance(formula, sp.Rel):
            sides = [("", formula.lhs), (formula.rel_op, formula.rhs)]
        rows: list[Row] = [[]]
        for place, (relation, side) in enumerate(sides):
            whole = place < len(sides) - 1 and self._size(side) <= self._width
            for sign, term in [("", side)] if whole else signed_terms(side):
                piece = sign or relation, self._narrowed(sign or relation, term)
                if rows[-1] and sum(self._measure(*p) for p in [*rows[-1], piece]) > self._width:
                    rows.append([])
                rows[-1].append(piece)
        return rows

    def defined(self, name: sp.Basic, part: sp.Basic) -> Iterator[list[Row]]:
        """A matrix that is too wide is given by its entries that are not zero."""
        definition = sp.Eq(name, part, evaluate=False)
        if not _is_grid(part) or self._size(definition) <= self._width:
            yield self.rows(definition)
            return
        grid = _grid(part)
        row: Row = []
        for i, j in itertools.product(*map(range, grid.shape)):
            if grid[i, j] != 0 and not isinstance(grid[i, j], sp.ZeroMatrix):
                entry = sp.IndexedBase(name.name)[i + 1, j + 1]
                rows = self.rows(sp.Basic.__new__(sp.Eq, entry, grid[i, j]))
                pieces = [(",", rows[0][0][1])]
                if len(rows[0]) > 1 or len(rows) > 1:
                    yield rows
                elif row and sum(self._measure(*p) for p in row + pieces) <= self._width:
                    row += pieces
                else:
                    yield from [[row]] if row else []
                    row = rows[0]
        yield from [[row]] if row else []


def fitted(
    formula: sp.Basic,
    measure: Callable[[str, sp.Basic], float],
    width: float,
    *,
    name_repeats: bool = False,
) -> tuple[list[Row], str, list[list[Row]]]:
    """The formula's rows, the words that lead to any definitions, and the rows of each of those.

    ``measure(sign, part)`` is the width of one piece.
    """
    layout = _Layout(formula, measure, width)
    rows = layout.rows(layout.without_repeats(formula) if name_repeats else formula)
    below: list[list[Row]] = []
    done, words = 0, "where"
    while done < len(layout.definitions):  # a definition may bring more
        part, name = list(layout.definitions.items())[done]
        words = "where, leaving out the entries that are zero," if _is_grid(part) else words
        below += layout.defined(name, part)
        done += 1
    return rows, words, below
