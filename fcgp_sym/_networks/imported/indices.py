"""An axis as a tuple of indices, slowest first, so that a reshape only regroups them.

Flattening C channels at N positions gives the axis ``(c, i)``, whose place is ``N c + i``. The next
layer then sums over c and i, and the channels stay apart. An axis of length one has no index.
"""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence

import sympy as sp


class Index(sp.Dummy):
    """An index that runs from zero to ``size - 1``. Its name is a wish for how it prints."""

    size: int

    def __new__(cls, name: str, size: int) -> "Index":
        index = super().__new__(cls, name, integer=True)
        index.size = int(size)
        return index


Axis = tuple[Index, ...]

# Counts the points. A formula is written for one point, so no formula may hold it. Any size above
# one would do; a prime cannot be split by a reshape.
BATCH = Index("n", 7)


def axis(name: str, size: int) -> Axis:
    return () if size == 1 else (Index(name, size),)


def fresh(indices: Axis, name: str | None = None) -> Axis:
    """New indices of the same sizes."""
    return tuple(i if i is BATCH else Index(name or i.name, i.size) for i in indices)


def length(indices: Iterable[Index]) -> int:
    return math.prod(index.size for index in indices)


def place(indices: Sequence[Index]) -> sp.Expr:
    """The position along an axis."""
    return sp.Add(*(length(indices[at + 1 :]) * index for at, index in enumerate(indices)))


def digits(position: sp.Expr, indices: Sequence[Index]) -> dict[Index, sp.Expr]:
    """The value of each index at a position along their axis. It undoes ``place``."""
    values = {}
    for index in reversed(indices[1:]):
        position, values[index] = _divmod(position, index.size)
    return values | dict.fromkeys(indices[:1], position)


def _divmod(position: sp.Expr, size: int) -> tuple[sp.Expr, sp.Expr]:
    terms = position.as_coefficients_dict().items()
    whole = sp.Add(*(count // size * term for term, count in terms))
    rest = sp.Add(*(count % size * term for term, count in terms))
    if _largest(rest) < size:
        return whole, rest
    return whole + sp.floor(rest / size), sp.Mod(rest, size)


def _largest(position: sp.Expr) -> sp.Expr:
    """A bound on a position, which is infinite unless it is plainly not negative."""
    if isinstance(position, Index):
        return sp.Integer(position.size - 1)
    if isinstance(position, sp.Mod):
        return position.args[1] - 1
    if position.is_Add or position.is_Mul or isinstance(position, sp.floor):
        return position.func(*map(_largest, position.args))
    return position if position.is_Rational and position >= 0 else sp.oo


def regrouped(indices: Sequence[Index], shape: Sequence[int]) -> tuple[Axis, ...]:
    """New axes for the same entries. Each is cut wherever two of the old indices meet in it."""
    old = list(itertools.accumulate((i.size for i in indices), operator.mul, initial=1))
    new = itertools.accumulate(shape, operator.mul, initial=1)

    def between(low: int, high: int) -> Index:
        index = next(i for i, end in zip(indices, old[1:], strict=True) if end > low)
        whole = low in old and high == low * index.size
        return index if whole else Index(index.name, high // low)

    axes = []
    for low, high in itertools.pairwise(new):
        cuts = {low, high, *(cut for cut in old if cut % low == 0 and high % cut == 0)}
        axes.append(tuple(itertools.starmap(between, itertools.pairwise(sorted(cuts)))))
    return tuple(axes)
