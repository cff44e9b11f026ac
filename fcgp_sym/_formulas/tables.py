"""Fixed tables of numbers, which a formula reads at its indices.

SymPy walks through every entry of an ``Array`` or a ``Matrix`` whenever it looks at a formula. So
a table becomes one atom, and an entry a function of the indices, as a mask is.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, SupportsInt

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from sympy.core.expr import AtomicExpr
from sympy.logic.boolalg import BooleanAtom
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.printing.printer import Printer

from .._base.checks import rationalise

_MOST_SHOWN = 16


class Table(AtomicExpr):
    """Real numbers in row-major order. It prints as its ``name``."""

    is_commutative = True
    name: str
    shape: tuple[int, ...]
    numbers: tuple[sp.Expr, ...]

    def __new__(cls, name: str, shape: Sequence[int], numbers: Sequence[sp.Expr]) -> "Table":
        table = super().__new__(cls)
        table.name, table.shape, table.numbers = name, tuple(map(int, shape)), tuple(numbers)
        if len(table.numbers) != math.prod(table.shape):
            raise ValueError(f"the table {name} does not have the shape {table.shape}")
        return table

    def __getnewargs__(self) -> tuple:
        return self.name, self.shape, self.numbers

    def __getstate__(self) -> None:
        return None

    @cached_property
    def digest(self) -> str:
        """The same for equal contents, in every process."""
        parts = [
            tuple(map(int, x._mpf_)) if x.is_Float else (x.p, x.q) if x.is_Rational else sp.srepr(x)
            for x in self.numbers
        ]
        return hashlib.blake2b(repr((self.shape, parts)).encode(), digest_size=16).hexdigest()

    def _hashable_content(self) -> tuple:
        return self.name, self.digest

    @cached_property
    def floats(self) -> np.ndarray:
        return np.array([float(x) for x in self.numbers]).reshape(self.shape)

    @cached_property
    def whole(self) -> bool:
        """Whether the entries can serve as indices."""
        return not (self.floats % 1).any()

    def exact(self, *indices: SupportsInt) -> sp.Expr:
        """One entry. A float stands for the number that was meant."""
        return rationalise(self.numbers[np.ravel_multi_index([*map(int, indices)], self.shape)])

    def read(self, *indices: ArrayLike) -> np.ndarray:
        """The entries at arrays of indices, which may be floats."""
        return self.floats[tuple(np.rint(np.asarray(i, float)).astype(int) for i in indices)]

    def shown(self) -> sp.Basic | str:
        """The entries if they are few, and else their count in words."""
        if len(self.numbers) > _MOST_SHOWN:
            return f"a table of {' x '.join(map(str, self.shape))} numbers"
        numbers = [sp.Float(f"{x:.6g}", "") if x.is_Float else x for x in self.numbers]
        return sp.ImmutableDenseNDimArray(numbers, self.shape)

    def _sympystr(self, printer: Printer) -> str:
        return self.name

    def _latex(self, printer: Printer) -> str:
        return printer._print(sp.Symbol(self.name))

    _pretty = _latex


class TableEntry(sp.Function):
    """``TableEntry(table, i, j)``, which prints as ``T[i, j]``."""

    is_real = True

    @classmethod
    def eval(cls, table: Table, *indices: sp.Expr) -> sp.Expr | None:
        pairs = zip(indices, table.shape, strict=True)
        return table.exact(*indices) if all(i.is_Integer and 0 <= i < n for i, n in pairs) else None

    @property
    def table(self) -> Table:
        return self.args[0]

    @property
    def indices(self) -> tuple[sp.Expr, ...]:
        return self.args[1:]

    def _eval_is_integer(self) -> bool | None:
        return self.table.whole or None

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero

    def _eval_evalf(self, precision: int) -> None:
        return None

    def _sympystr(self, printer: Printer) -> str:
        return f"{self.table.name}[{', '.join(map(printer._print, self.indices))}]"

    def _pretty(self, printer: Printer) -> Any:
        return printer._print(sp.Indexed(sp.IndexedBase(self.table.name), *self.indices))

    def _latex(self, printer: Printer, exp: str | None = None) -> str:
        return self._pretty(printer) if exp is None else f"{{{self._pretty(printer)}}}^{{{exp}}}"


def _is_array(node: sp.Basic) -> bool:
    return isinstance(node, sp.NDimArray | sp.MatrixBase | sp.MatrixExpr)


def _reads_array(node: sp.Basic) -> bool:
    return isinstance(node, sp.Indexed | MatrixElement) and _is_array(node.args[0])


def _split(array: sp.Basic) -> tuple[Table, dict[tuple[int, ...], sp.Expr]]:
    """An array's numbers, with zeros in place of its other entries; and those by their place."""
    if isinstance(array, Table):
        return array, {}
    if not isinstance(array, sp.NDimArray | sp.MatrixBase):
        raise ValueError(
            f"expr reads the symbolic matrix {array}. Declare weights with fc.weights, or give "
            "its entries as a sympy.Matrix."
        )
    numbers, others = sp.flatten(array.tolist(), cls=list), {}
    numbers = [sp.Integer(bool(x)) if isinstance(x, BooleanAtom) else x for x in numbers]
    for at, entry in enumerate(numbers):
        if not isinstance(entry, sp.Expr) or (entry.is_number and not _is_real(entry)):
            raise ValueError(f"expr holds a table with the entry {entry}; use finite real numbers.")
        if not entry.is_number:
            others[tuple(map(int, np.unravel_index(at, array.shape)))] = entry
            numbers[at] = sp.S.Zero
    return Table("", array.shape, numbers), others


def _is_real(number: sp.Expr) -> bool:
    return bool(number.is_Float or number.is_Rational or number.is_real)


def with_tables(formulas: Iterable[sp.Expr]) -> list[sp.Expr]:
    """The formulas with each entry of an array as a ``TableEntry``. Tables get unused names."""
    formulas = list(formulas)
    arrays: dict[sp.Basic, tuple[Table, dict[tuple[int, ...], sp.Expr]]] = {}
    taken, seen, waiting = set(), set(), list(formulas)
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if _reads_array(node) or isinstance(node, TableEntry):
            if (array := node.args[0]) not in arrays:
                arrays[array] = _split(array)
            waiting += [*node.args[1:], *arrays[array][1].values()]
        elif _is_array(node):
            raise ValueError("expr holds a whole table; read it at indices, as in table[i, j].")
        else:
            taken |= {node.name} if node.is_Symbol else set()
            waiting += node.args
    if not arrays:
        return formulas
    distinct = {table.digest: table for table, _ in arrays.values()}
    names = ["T"] * (len(distinct) == 1) + [f"T{k + 1}" for k in range(len(taken) + len(distinct))]
    free = (name for name in names if name not in taken)
    named = {key: Table(next(free), t.shape, t.numbers) for key, t in sorted(distinct.items())}

    def converted(node: sp.Basic) -> sp.Basic:
        if not (_reads_array(node) or isinstance(node, TableEntry)):
            parts = tuple(map(converted, node.args))
            return node if parts == node.args else node.func(*parts)
        (table, others), indices = arrays[node.args[0]], [*map(converted, node.args[1:])]
        if len(indices) != len(table.shape):
            raise ValueError(
                f"expr reads a table of shape {table.shape} at {len(indices)} indices; give it "
                f"{len(table.shape)}."
            )
        terms = (
            converted(entry) * sp.Mul(*map(sp.KroneckerDelta, indices, at))
            for at, entry in others.items()
        )
        return sp.Add(TableEntry(named[table.digest], *indices), *terms)

    return [converted(formula) for formula in formulas]
