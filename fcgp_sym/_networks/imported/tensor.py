"""A tensor whose entry is a formula in its indices, with the arithmetic of an array."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._base.floats import meant
from ..._formulas.structure import Activity, entries, renamed
from ..._formulas.structure.fields import Refused
from ..._formulas.structure.layer import UnfoldedSum
from ..._formulas.symbols import Weights
from ..._formulas.tables import Table, TableEntry
from .indices import BATCH, Axis, Index, axis, digits, fresh, length, place, regrouped

Operand: TypeAlias = "Tensor | float | sp.Expr"
_MIXES = "it mixes the points of a batch, and a network is a function of one point"


class Step(Activity):
    """A named tensor, which is ``formula`` at its ``own`` indices."""

    own: Axis
    formula: sp.Expr


@dataclass(frozen=True, eq=False)
class Tensor:
    """``expr`` for all values of the indices in ``axes``. It holds ``BATCH`` if it reads data."""

    axes: tuple[Axis, ...]
    expr: sp.Expr
    values: np.ndarray | None = None  # of a constant that has not been computed with yet

    def __post_init__(self) -> None:
        if self.indices.count(BATCH) > 1:
            raise Refused(_MIXES)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(length, self.axes))

    @property
    def indices(self) -> Axis:
        return sum(self.axes, ())

    @property
    def is_constant(self) -> bool:
        return not self.expr.has(sp.Indexed)

    def at(self, axes: Sequence[Axis]) -> sp.Expr:
        """The entry in the indices of other axes. Along one of length one, all are the same."""
        return self.entry(list(map(place, axes)))

    def entry(self, positions: Sequence[sp.Expr]) -> sp.Expr:
        """The entry at a position along each axis."""
        values: dict[Index, sp.Expr] = {}
        for position, own in zip(positions, self.axes, strict=True):
            values |= digits(position, own)
        expr = renamed(self.expr, values)
        if values.get(BATCH, BATCH) != BATCH or expr.has(BATCH):
            raise Refused(_MIXES)
        return expr

    def along(self, dim: int, new: Axis, position: sp.Expr) -> "Tensor":
        """With a ``new`` axis in place of one, which it reads at a ``position``."""
        axes, positions = list(self.axes), list(map(place, self.axes))
        axes[dim], positions[dim] = new, position
        return Tensor(tuple(axes), self.entry(positions))

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        axes = regrouped(self.indices, shape)
        return Tensor(axes, Tensor((self.indices,), self.expr).at([sum(axes, ())]))

    def permuted(self, order: Sequence[int]) -> "Tensor":
        return Tensor(tuple(self.axes[dim] for dim in order), self.expr)

    def named(self) -> "Tensor":
        """The same values, as a step of the network."""
        if BATCH not in self.indices or self.expr.is_Indexed:
            return self
        own = tuple(index for index in self.indices if self.expr.has(index))
        step = Step(sp.Dummy("z"), [index.size for index in own] or [1])
        step.own, step.formula = own or (Index("c", 1),), self.expr
        return Tensor(self.axes, step[own or 0])

    def closed(self) -> "Tensor":
        """Named, if it applies weights to data. A layer stays open while terms are added to it."""
        return self.named() if self.expr.has(Weights) else self

    def map(self, f: Callable[[sp.Expr], sp.Expr]) -> "Tensor":
        """A function of each entry."""
        closed = self.closed()
        return Tensor(closed.axes, f(closed.expr))

    def sum(self, dims: Sequence[int]) -> "Tensor":
        """Over some axes, which stay with length one."""
        dims = [dim % len(self.axes) for dim in dims]
        over = [index for dim in dims for index in self.axes[dim]]
        # A sum over a layer's channels is not part of that layer. One over a[c] h[c] is.
        inner = (f for f in sp.Mul.make_args(self.expr) if not f.is_Indexed)
        apart = any(w.has(*over) for factor in inner for w in entries(factor, Weights))
        axes = tuple(() if dim in dims else own for dim, own in enumerate(self.axes))
        return Tensor(axes, total((self.named() if apart else self).expr, over))

    def mean(self, dims: Sequence[int]) -> "Tensor":
        return self.sum(dims) / math.prod(self.shape[dim] for dim in dims)

    def __add__(self, other: Operand) -> "Tensor":
        return entrywise(operator.add, self, other)

    def __sub__(self, other: Operand) -> "Tensor":
        return entrywise(operator.sub, self, other)

    def __mul__(self, other: Operand) -> "Tensor":
        other = lifted(other)
        if self.is_constant or other.is_constant:  # a constant factor leaves a layer open
            return entrywise(operator.mul, self, other)
        return entrywise(operator.mul, self.closed(), other.closed())

    def __truediv__(self, other: Operand) -> "Tensor":
        return self * lifted(other).map(lambda value: 1 / value)


def number(value: float | sp.Expr) -> sp.Expr:
    """The number that was meant: ``1 / math.sqrt(32)`` is the root of a simple fraction."""
    if isinstance(value, sp.Expr | int):
        return sp.Integer(int(value)) if isinstance(value, int) else value
    if isinstance(value, Tensor):
        raise Refused("it has a tensor where only a number has a formula here")
    if not (isinstance(value, float) and math.isfinite(value)):
        raise Refused(f"it holds the number {value}, which is not finite and real")
    plain = meant(value)
    if abs(value) < 1e100 and 0 < (square := meant(value * value)).p * square.q < plain.q**0.5:
        return sp.sign(plain) * sp.sqrt(square)
    return plain


def lifted(value: Operand) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor((), number(value))


def variable(base: sp.IndexedBase, shape: Sequence[int]) -> Tensor:
    """The entries of the input or of some weights."""
    axes = tuple(axis("c" if isinstance(base, Weights) else "i", size) for size in shape)
    return Tensor(axes, base[tuple(map(place, axes)) or 0])


def mask(kept: Tensor) -> Tensor:
    """Zero where ``kept`` is one, and else minus infinity. A softmax makes it a factor."""
    return kept.map(lambda value: sp.log(sp.Heaviside(value, 0)))


def is_mask(term: sp.Expr) -> bool:
    _, rest = term.as_independent(sp.Heaviside, as_Add=False)
    return isinstance(rest, sp.log) and isinstance(rest.args[0], sp.Heaviside)


def constant(values: ArrayLike) -> Tensor:
    """Fixed numbers, as a table over the axes along which they vary."""
    array = np.asarray(values, float)
    if (masked := np.isneginf(array)).any():
        return constant(np.where(masked, 0, array)) + mask(constant(~masked))
    if not np.isfinite(array).all():
        raise Refused("it reads a constant that holds NaN or infinity")
    axes = tuple(axis("i", size) for size in array.shape)
    varies = [bool(np.ptp(array, axis=dim).any()) for dim in range(array.ndim)]
    table = array[tuple(slice(None) if own else 0 for own in varies)]
    if table.ndim == 0:
        return Tensor(axes, number(float(table)), array)
    numbers = [sp.Integer(int(x)) if x.is_integer() else sp.Float(x) for x in table.ravel()]
    places = (place(own) for own, read in zip(axes, varies, strict=True) if read)
    return Tensor(axes, TableEntry(Table("", table.shape, numbers), *places), array)


def total(body: sp.Expr, over: Sequence[Index]) -> sp.Expr:
    """A sum, in indices that nothing else has."""
    if BATCH in over:
        raise Refused(_MIXES)
    own = {index: Index("j" if index.name == "c" else index.name, index.size) for index in over}
    limits = [sp.Tuple(index, 0, index.size - 1) for index in own.values()]
    return UnfoldedSum(renamed(body, own), *limits) if limits else body


def _aligned(
    tensors: Sequence[Tensor], labels: Sequence[Sequence[Hashable]]
) -> tuple[dict[Hashable, Axis], list[sp.Expr]]:
    """One axis for each label, cut as finely as any tensor has it; and each tensor's entry."""
    offered: dict[Hashable, list[Axis]] = {}
    for tensor, own in zip(tensors, labels, strict=True):
        for label, indices in zip(own, tensor.axes, strict=True):
            offered.setdefault(label, []).append(indices)
    axes: dict[Hashable, Axis] = {}
    for label, found in offered.items():
        finest = max(found, key=lambda indices: (BATCH in indices, len(indices)))
        # Renaming is the main cost of an import, so only two axes with one index get it.
        axes[label] = fresh(finest) if {*finest} & {*sum(axes.values(), ())} else finest
    pairs = zip(tensors, labels, strict=True)
    return axes, [tensor.at([axes[label] for label in own]) for tensor, own in pairs]


def entrywise(f: Callable[..., sp.Expr], *operands: Operand) -> Tensor:
    """A function of several tensors' entries, with broadcasting."""
    tensors = list(map(lifted, operands))
    axes, values = _aligned(tensors, [range(-len(tensor.axes), 0) for tensor in tensors])
    return Tensor(tuple(axes[label] for label in range(-len(axes), 0)), f(*values))


def contracted(
    tensors: Sequence[Tensor], labels: Sequence[Sequence[Hashable]], kept: Sequence[Hashable]
) -> Tensor:
    """The product, summed over the labels that are not ``kept``, as in ``einsum``."""
    axes, values = _aligned([tensor.closed() for tensor in tensors], labels)
    over = [index for label, own in axes.items() if label not in kept for index in own]
    return Tensor(tuple(axes[label] for label in kept), total(sp.Mul(*values), over))
