"""A network that reads its input only through filters, as ``f = F(lambda, a)``.

A field lambda is one filter's dot product with one window of the input. The scalars a are all other
weights. Every theory of Gaussian inputs starts from this reading.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy as sp

from ..floors import with_safe_steps
from ..symbols import Inputs, Weights
from .dense import reads_once, terms_in
from .layer import Layer, Limits, Link, entries, inlined, tensors, total

NORM = sp.Symbol("x_squared", positive=True)  # stands for |x|^2, over the whole input


class Field(sp.IndexedBase):
    """A tensor of filters on the windows: its axes less those of the fan-in, then the windows'."""

    def __new__(cls, label: str | sp.Symbol, shape: Sequence[sp.Expr] | None = None) -> "Field":
        return super().__new__(cls, label, shape, real=True)


@dataclass(frozen=True)
class Filters:
    """A tensor of filters. ``fan_in`` maps the axes that run over a window to their indices."""

    weights: Weights
    fan_in: tuple[tuple[int, sp.Expr], ...]
    field: Field

    @property
    def shape(self) -> tuple[sp.Expr, ...]:
        """That of the axes which count the filters."""
        taken = dict(self.fan_in)
        return tuple(size for axis, size in enumerate(self.weights.shape) if axis not in taken)


@dataclass(frozen=True)
class Fields:
    """``entry`` is the input at one of the ``windows``, and at one place ``within`` it.

    ``layers`` and ``links`` are the network's, with a field in the place of each filter. Sizes may
    be symbolic.
    """

    entry: sp.Indexed
    windows: Limits
    within: Limits
    filters: tuple[Filters, ...]
    scalars: tuple[Weights, ...]
    layers: tuple[Layer, ...]
    links: tuple[Link, ...]

    @property
    def N(self) -> sp.Expr:
        """The number of windows."""
        return terms_in(self.windows)

    @property
    def S(self) -> sp.Expr:
        """The fan-in."""
        return terms_in(self.within)

    @cached_property
    def overlapping(self) -> bool:
        return not reads_once(self.entry, (*self.windows, *self.within))

    @cached_property
    def expr(self) -> sp.Expr:
        """F, with its sums kept. It holds fields and scalars, and may hold ``NORM``."""
        definitions = {layer.name: (layer.entry, layer.preactivation) for layer in self.layers}
        return inlined(total(self.links), definitions)

    @cached_property
    def places(self) -> np.ndarray:
        """At (window, place within it), the position in a flattened point."""
        axes = positions(self.entry.indices, (*self.windows, *self.within))
        shape = tuple(map(int, self.entry.base.shape))
        return np.ravel_multi_index(axes, shape).reshape(int(self.N), int(self.S))


def positions(indices: Sequence[sp.Expr], limits: Limits) -> tuple[np.ndarray, ...]:
    """The value of each index expression, at all values of the limits' indices in C order."""
    count = int(terms_in(limits))
    grid = np.indices([int(last) + 1 for _, _, last in limits]).reshape(len(limits), count)
    found = sp.lambdify([over[0] for over in limits], [*map(with_safe_steps, indices)], "numpy")(
        *grid
    )
    return tuple(np.broadcast_to(axis, count).astype(int) for axis in found)


class Refused(Exception):
    """Holds the clause that names what is in the way."""


@dataclass(frozen=True)
class _Use:
    """A link as ``link * entry``. The ``shared`` indices could run over a filter's fan-in."""

    link: Link
    entry: sp.Indexed
    ranges: dict[sp.Symbol, sp.Tuple]
    shared: frozenset[sp.Symbol]


def with_norm(gain: sp.Expr) -> sp.Expr:
    """With ``NORM`` for each sum of the squares of the whole input."""

    def norm(whole: sp.Sum) -> sp.Expr:
        factor, square = whole.function.as_independent(sp.Indexed, as_Add=False)
        entry, power = square.as_base_exp()
        if power != 2 or not isinstance(entry, sp.Indexed) or factor.has(*whole.variables):
            return whole
        size = sp.expand(sp.Mul(*entry.base.shape))
        covers = terms_in(whole.limits) == size and reads_once(entry, whole.limits)
        return factor * NORM if covers else whole

    return gain.replace(lambda node: isinstance(node, sp.Sum), norm)


def _use(link: Link, free: Limits) -> _Use | Link:
    """The link itself if it reads no entry of the input."""
    link = replace(link, gain=with_norm(link.gain))
    if not link.body.has(Inputs):
        return link
    gain, entry = link.gain.as_independent(Inputs, as_Add=False)
    over = link.over
    if isinstance(entry, sp.Sum):  # the windows are pooled before the filter
        over = (*over, *entry.limits)
        inner, entry = entry.function.as_independent(Inputs, as_Add=False)
        gain *= inner
    if link.weight is None or not isinstance(entry, sp.Indexed) or link.reads.has(Inputs):
        raise Refused(f"the term {link.body} reads the input other than through a filter")
    ranges = {limit[0]: limit for limit in (*free, *over) if entry.has(limit[0])}
    shared = (
        index
        for index, *_ in over
        if index in ranges and link.weight.has(index) and not sp.Tuple(gain, link.reads).has(index)
    )
    return _Use(replace(link, gain=gain, over=over), entry, ranges, frozenset(shared))


def _matches(use: _Use, first: _Use) -> Iterator[dict[sp.Symbol, sp.Symbol]]:
    """The ways to name the indices of the first use by those of this one."""
    for order in itertools.permutations(use.ranges) if len(use.ranges) == len(first.ranges) else ():
        rule = dict(zip(first.ranges, order, strict=True))
        same = all(first.ranges[a][1:] == use.ranges[b][1:] for a, b in rule.items())
        within = {rule[index] for index in first.shared}
        if same and within <= use.shared and first.entry.xreplace(rule) == use.entry:
            yield rule


def _as_field(use: _Use, first: _Use, found: dict[Weights, Filters]) -> Link:
    """The link with a field for its filter, which joins those ``found``."""
    link, weight = use.link, use.link.weight
    assert weight is not None
    if (rule := next(_matches(use, first), None)) is None:
        raise Refused(f"its filters read two kinds of window, {first.entry} and {use.entry}")
    back = {rule[index]: index for index in first.shared}
    windows = [index for index in first.ranges if index not in first.shared]
    fan_in = {axis: at for axis, at in enumerate(weight.indices) if at.free_symbols & back.keys()}
    others = [at for axis, at in enumerate(weight.indices) if axis not in fan_in]
    shape = [size for axis, size in enumerate(weight.base.shape) if axis not in fan_in]
    shape += [first.ranges[index][2] + 1 for index in windows]
    filters = Filters(
        weight.base,
        tuple((axis, at.xreplace(back)) for axis, at in fan_in.items()),
        Field(f"lambda_{weight.base.name}", shape or (1,)),
    )
    mixed = sp.Tuple(*fan_in.values()).has(*(o[0] for o in link.over if o[0] not in back))
    moved = {s for at in fan_in.values() for s in at.free_symbols} - back.keys()
    if (
        mixed
        or any(symbol.is_integer and not weight.base.shape.has(symbol) for symbol in moved)
        or not reads_once(weight, tuple(use.ranges[index] for index in back))
        or found.setdefault(weight.base, filters) != filters
    ):
        raise Refused(f"the entries {weight} do not fall into separate filters")
    field = filters.field[(*others, *(rule[index] for index in windows)) or 0]
    return replace(link, weight=field, over=tuple(o for o in link.over if o[0] not in back))


def _read(layers: Sequence[Layer], links: Sequence[Link], free: Limits) -> Fields:
    scopes = [(layer.links, (*layer.channels, *layer.patches)) for layer in layers]
    rows = [[_use(link, scope) for link in row] for row, scope in (*scopes, (links, free))]
    uses = [use for row in rows for use in row if isinstance(use, _Use)]
    if not uses:
        raise Refused("it has no filter that reads the input")
    first = min(uses, key=lambda use: len(use.shared))
    found: dict[Weights, Filters] = {}
    *inner, last = (
        tuple(_as_field(use, first, found) if isinstance(use, _Use) else use for use in row)
        for row in rows
    )
    layers = tuple(replace(layer, links=row) for layer, row in zip(layers, inner, strict=True))
    scalars = tuple(w for w in tensors(last, layers) if isinstance(w, Weights))
    for both in sorted(found.keys() & set(scalars), key=str):
        raise Refused(f"{both.name} is a filter in one term, and a plain factor in another")
    within, windows = sp.sift(first.ranges.values(), lambda over: over[0] in first.shared, True)
    place = {index: at for at, entry in enumerate(first.entry.indices) for index in entry.atoms()}

    def in_memory(limits: list[sp.Tuple]) -> Limits:
        return tuple(sorted(limits, key=lambda over: place[over[0]]))

    filters = tuple(found[w] for w in sorted(found, key=str))
    return Fields(first.entry, tuple(windows), in_memory(within), filters, scalars, layers, last)


def fields(layers: Sequence[Layer], links: Sequence[Link], free: Limits = ()) -> Fields | str:
    """Some links, on the layers that they read; or a clause that says why they have no fields."""
    needed = {entry.base for link in links for entry in entries(link.body)}
    for layer in reversed(layers):
        if layer.entry.base in needed:
            needed |= {entry.base for link in layer.links for entry in entries(link.body)}
    try:
        return _read([layer for layer in layers if layer.entry.base in needed], links, free)
    except Refused as refusal:
        return str(refusal)
