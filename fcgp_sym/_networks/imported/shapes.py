"""The operators that only move entries: slices, joins and padding."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import sympy as sp

from ..._formulas.structure.fields import Refused
from .indices import axis, place
from .tensor import Tensor, entrywise


def _name(x: Tensor, dim: int) -> str:
    return next((index.name for index in x.axes[dim]), "i")


def transposed(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(len(x.axes)))
    order[first], order[second] = order[second], order[first]
    return x.permuted(order)


def moved(x: Tensor, source: int | list[int], destination: int | list[int]) -> Tensor:
    dims = list(range(len(x.axes)))
    pairs = zip(np.ravel(destination), np.ravel(source), strict=True)
    fixed = {dims[to]: dims[origin] for to, origin in pairs}
    others = (dim for dim in dims if dim not in fixed.values())
    return x.permuted([fixed[dim] if dim in fixed else next(others) for dim in dims])


def expanded(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x + Tensor(tuple(axis("i", size) for size in shape), sp.S.Zero)


def sliced(
    x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    chosen = range(x.shape[dim])[start:end:step]
    if chosen == range(x.shape[dim]):
        return x
    new = axis(_name(x, dim), len(chosen))
    return x.along(dim, new, chosen.start + step * place(new))


def selected(x: Tensor, dim: int, index: int) -> Tensor:
    one = x.along(dim, (), sp.Integer(index % x.shape[dim]))
    return one.permuted([other for other in range(len(x.axes)) if other != dim % len(x.axes)])


def split(x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    if isinstance(sizes, int):
        sizes = [sizes] * len(range(0, x.shape[dim], sizes))
    ends, x = itertools.accumulate(sizes, initial=0), x.closed()
    return [sliced(x, dim, start, end) for start, end in itertools.pairwise(ends)]


def unbound(x: Tensor, dim: int = 0) -> list[Tensor]:
    x = x.closed()
    return [selected(x, dim, index) for index in range(x.shape[dim])]


def padded(
    x: Tensor, dim: int, before: int, after: int, mode: str = "constant", value: float = 0
) -> Tensor:
    """One axis with more entries at each end, or fewer where the count is negative."""
    if before == after == 0:
        return x
    last, new = x.shape[dim] - 1, axis(_name(x, dim), before + x.shape[dim] + after)
    at = place(new) - before
    if mode == "reflect":
        return x.closed().along(dim, new, last - sp.Abs(last - sp.Abs(at)))
    if mode == "replicate":
        return x.closed().along(dim, new, sp.Min(sp.Max(at, 0), last))
    wrapped = x.closed().along(dim, new, sp.Mod(at, last + 1))
    if mode == "circular":
        return wrapped
    inside = sp.Mul(
        *(sp.Heaviside(gap, 1) for gap, n in [(at, before), (last - at, after)] if n > 0)
    )
    masked = Tensor(wrapped.axes, inside * wrapped.expr)
    return masked + Tensor(wrapped.axes, 1 - inside) * value if value else masked


def pad(x: Tensor, counts: Sequence[int], mode: str = "constant", value: float = 0) -> Tensor:
    """``counts`` has two numbers for each axis, from the last one backwards."""
    for back, (before, after) in enumerate(zip(counts[::2], counts[1::2], strict=True), start=1):
        x = padded(x, -back, before, after, mode, value)
    return x


def joined(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    ends = list(itertools.accumulate((part.shape[dim] for part in parts), initial=0))
    spans = zip(parts, itertools.pairwise(ends), strict=True)
    return entrywise(sp.Add, *(padded(x, dim, start, ends[-1] - end) for x, (start, end) in spans))


def stacked(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    dim %= len(parts[0].axes) + 1
    return joined([Tensor((*x.axes[:dim], (), *x.axes[dim:]), x.expr) for x in parts], dim)


def repeated(x: Tensor, counts: Sequence[int]) -> Tensor:
    """An axis that is repeated gains a slower index, which the entries ignore."""
    axes = [()] * (len(counts) - len(x.axes)) + list(x.axes)
    pairs = zip(counts, axes, strict=True)
    return Tensor(tuple((*axis("i", count), *own) for count, own in pairs), x.expr)


def first_rows(table: Tensor, rows: Tensor, padding_idx: int = -1) -> Tensor:
    """An embedding of positions."""
    count = math.prod(rows.shape)
    in_order = rows.values is not None and np.array_equal(rows.values.ravel(), range(count))
    if padding_idx >= 0 or not in_order:
        raise Refused("only the rows 0, 1, 2, ... of an embedding have a formula, with no padding")
    return sliced(table, 0, 0, count)
