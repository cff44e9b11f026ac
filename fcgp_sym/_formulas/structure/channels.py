"""A network as a sum over identical channels: ``f = sum_c g(own_c; shared) + rest``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from ..symbols import Weights
from .groups import Group
from .layer import Layer, Limits, Link, entries, fresh_names, inlined, is_readout, tensors, total


@dataclass(frozen=True)
class Ridge:
    """A unit as ``gain * activation(z)`` summed over ``pooled``, with z affine in the weights."""

    gain: sp.Expr
    activation: sp.Expr
    z: sp.Expr
    pooled: Limits


@dataclass(frozen=True)
class Readout:
    """A channel's output as the sum over ``units`` of ``entry * unit``.

    ``entry`` is in the whole readout tensor, channel indices included, and has the output's index
    if there is one. ``links`` sum to the unit, in the ``layers`` of one channel.
    """

    entry: sp.Indexed
    units: Limits
    links: tuple[Link, ...]
    layers: tuple[Layer, ...]

    @cached_property
    def unit(self) -> sp.Expr:
        return _written_out(self.links, self.layers)

    @cached_property
    def ridge(self) -> Ridge | None:
        """None unless the unit is one function of one preactivation that reads only the input."""
        if len(self.links) != 1 or (source := (link := self.links[0]).source) is None:
            return None
        (layer,) = (layer for layer in self.layers if layer.entry.base == source.base)
        if any(inner.reads != 1 for inner in layer.links):
            return None
        z = _written_out([Link(None, (), sp.S.One, source)], self.layers)
        return Ridge(link.gain, link.activation, z, link.over)


def _written_out(links: Iterable[Link], layers: Sequence[Layer]) -> sp.Expr:
    definitions = {layer.name: (layer.entry, layer.preactivation) for layer in layers}
    return inlined(total(links), definitions)


def _needed(links: Sequence[Link], layers: Sequence[Layer]) -> list[Weights]:
    """The weights that some links depend on, through any layers."""
    needed = {entry.base for link in links for entry in entries(link.body)}
    for layer in reversed(layers):
        if layer.entry.base in needed:
            needed |= {entry.base for link in layer.links for entry in entries(link.body)}
    return sorted((base for base in needed if isinstance(base, Weights)), key=str)


@dataclass(frozen=True)
class Channels:
    """``count`` channels, which lie on these ``axes`` of the weights, by name.

    ``layers`` is the network with one channel, whose tensors have lost their channel axes, less its
    output. That is the sum of the channel's ``links`` and of the ``beside`` ones.
    """

    count: sp.Expr
    axes: dict[str, tuple[int, ...]]
    layers: tuple[Layer, ...]
    links: tuple[Link, ...]
    beside: tuple[Link, ...]
    readout: Readout | None

    @cached_property
    def weights(self) -> tuple[Weights, ...]:
        """One channel's own tensors."""
        return tuple(w for w in _needed(self.links, self.layers) if w.name in self.axes)

    @cached_property
    def shared(self) -> tuple[Weights, ...]:
        """The tensors that every channel depends on; none if the channels are independent."""
        return tuple(w for w in _needed(self.links, self.layers) if w.name not in self.axes)

    @cached_property
    def output(self) -> sp.Expr:
        """g, written out in the weights."""
        return _written_out(self.links, self.layers)

    @cached_property
    def rest(self) -> sp.Expr:
        """The terms beside the channels, written out in the weights."""
        return _written_out(self.beside, self.layers)

    @property
    def rest_is_affine(self) -> bool:
        """Whether ``rest`` is at most linear, in weights that the channels do not use."""
        apart = {*self.shared}.isdisjoint(tensors(self.beside))
        return apart and all(link.reads == 1 for link in self.beside)

    @property
    def independent(self) -> bool:
        """Whether the channels share no weights, and all that stands beside them is Gaussian."""
        return not self.shared and self.rest_is_affine

    @property
    def linear_in(self) -> tuple[str, ...]:
        """The names of the links' tensors, if they are a linear readout of the layers."""
        linear = tensors((), self.layers) and is_readout(self.links, self.layers)
        return tuple(w.name for w in tensors(self.links) if linear)


def _channel_indices(expr: sp.Basic, axes: dict[str, tuple[int, ...]]) -> set[tuple]:
    found = (entry for entry in entries(expr) if entry.base.name in axes)
    return {tuple(entry.indices[axis] for axis in axes[entry.base.name]) for entry in found}


def _separates(group: Group, layers: Sequence[Layer]) -> bool:
    """Whether only the output sums over the group, and each of its terms sees one member."""
    axes = group.axes | group.layers
    if any(len(own) != group.split for own in axes.values()):
        return False
    for layer in layers:
        for link in layer.links:
            seen = _channel_indices(sp.Tuple(layer.entry, link.body), axes)
            limits = link.over if layer is layers[-1] else (*layer.channels, *layer.patches)
            if len(seen) > 1 or any({*indices} - {over[0] for over in limits} for indices in seen):
                return False
    return True


def one_channel(entry: sp.Indexed, axes: dict[str, tuple[int, ...]]) -> sp.Indexed:
    """The entry in one channel's tensor, which lacks the channel axes."""
    base, dropped = entry.base, axes.get(entry.base.name)
    if dropped is None:
        return entry
    shape, indices = (
        tuple(part for axis, part in enumerate(parts) if axis not in dropped)
        for parts in (base.shape, entry.indices)
    )
    return base.func(base.label, shape or (1,), *base.args[2:])[indices or 0]


def _stripped(link: Link, axes: dict[str, tuple[int, ...]]) -> Link:
    gone = {index for indices in _channel_indices(link.body, axes) for index in indices}
    link = link.xreplace({entry: one_channel(entry, axes) for entry in entries(link.body)})
    return replace(link, over=tuple(over for over in link.over if over[0] not in gone))


def _moving(entry: sp.Indexed) -> list[tuple[sp.Expr, sp.Expr]]:
    """Each index with the length of its axis, but for the zero in ``a[0, c]`` of one row."""
    return [pair for pair in zip(entry.indices, entry.base.shape, strict=True) if pair != (0, 1)]


def _readout(
    links: Sequence[Link], axes: dict[str, tuple[int, ...]], inner: tuple[Layer, ...], last: Layer
) -> Readout | None:
    first, heads = links[0].weight, {over[0] for over in last.channels}
    if first is None or first.base.name not in axes:
        return None
    if any(first.base.name == w.name for w in tensors((), inner)):
        return None
    parts, sizes = [], dict(_moving(first))
    for link in links:
        if link.weight is None or link.weight.base != first.base:
            return None
        ranges = {index: end + 1 for index, _, end in (*link.over, *last.channels)}
        indices = [index for index, _ in _moving(link.weight)]
        pairs = list(zip(indices, sizes, strict=False))
        if (
            [ranges.get(index) for index in indices] != list(sizes.values())
            or len({*indices}) < len(pairs)
            or heads - {a for a, b in pairs if a == b}
            or sp.Tuple(link.gain, link.reads).has(*heads)
        ):
            return None
        own = sp.Tuple(link.body, *link.over).atoms(sp.Symbol)
        clashing = [index for index in own - {*indices} if index in sizes]
        link = link.xreplace(fresh_names(clashing, {s.name for s in own | {*sizes}}) | dict(pairs))
        link = _stripped(link, axes)
        pooled = tuple(over for over in link.over if over[0] not in sizes)
        parts.append(replace(link, weight=None, over=pooled))
    gone = heads | {first.indices[axis] for axis in axes[first.base.name]}
    units = tuple(sp.Tuple(i, 0, size - 1) for i, size in sizes.items() if i not in gone)
    return Readout(first, units, tuple(parts), inner)


def _along(chosen: Sequence[Group], layers: Sequence[Layer]) -> Channels:
    weights = {name: own for group in chosen for name, own in group.axes.items()}
    axes = weights | {name: own for group in chosen for name, own in group.layers.items()}
    inner = []
    for layer in layers[:-1]:
        if layer.name in axes:
            entry = one_channel(layer.entry, axes)
            channels, patches = (
                tuple(over for over in limits if over[0] in entry.indices)
                for limits in (layer.channels, layer.patches)
            )
            links = tuple(_stripped(link, axes) for link in layer.links)
            layer = Layer(entry, channels, patches, links, layer.activation)
        inner.append(layer)
    last = layers[-1]
    own, beside = sp.sift(last.links, lambda link: bool(_channel_indices(link.body, axes)), True)
    links = tuple(_stripped(link, axes) for link in own)
    readout = _readout(own, axes, tuple(inner), last)
    return Channels(chosen[0].size, weights, tuple(inner), links, tuple(beside), readout)


def channels(layers: Sequence[Layer], groups: Sequence[Group]) -> Channels | None:
    """Independent channels come first, then those with a layer inside, then the most numerous.

    Parallel branches of one width count as one set of channels.
    """

    def merit(group: Group) -> tuple[bool, bool, int]:
        size = int(group.size) if group.size.is_Integer else 0
        return not _along([group], layers).shared, bool(group.layers), size

    found = sorted((g for g in groups if _separates(g, layers)), key=merit, reverse=True)
    chosen = found[:1]
    for group in found[1:]:
        used = {name for other in chosen for name in other.axes}
        if group.size == chosen[0].size and merit(group)[1] and not used & group.axes.keys():
            chosen.append(group)
    return _along(chosen, layers) if chosen else None
