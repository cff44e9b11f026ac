"""The layers whose weights' mean square rescales all of the output."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import sympy as sp

from .channels import one_channel
from .dense import dense_gain, terms_in
from .layer import Activity, Layer, Link, entries, total


@dataclass(frozen=True)
class Scales:
    """The layers that rescale the output, from the top down.

    ``counts`` says how many weights of each feed one unit above, and ``channels`` how many
    independent units they read. ``beside`` is the part of the output that none of them rescales.
    Where the mixture is exact, ``first`` is one unit of the first layer, with the others' gains and
    variances, and ``axes`` has the channel axes that its weights have lost. Else it is None.
    """

    counts: tuple[sp.Expr, ...]
    channels: tuple[sp.Expr, ...]
    beside: sp.Expr
    first: sp.Expr | None
    axes: dict[str, tuple[int, ...]]


def _count(link: Link) -> sp.Expr:
    """How many weights a link sums over."""
    assert link.weight is not None
    return sp.Mul(*(last + 1 for index, _, last in link.over if link.weight.has(index)))


def _lone_weight(layer: Layer) -> sp.Expr | None:
    """The variance of a layer that is one weight times a number."""
    link, *others = layer.links
    if others or link.weight is None or link.reads != 1 or link.gain.has(sp.Indexed):
        return None
    lone = terms_in((*layer.channels, *layer.patches, *link.over)) == 1
    return link.gain**2 * link.weight.base.variance if lone else None


def _one_unit(layer: Layer) -> tuple[sp.Expr, dict[str, tuple[int, ...]]] | None:
    """A unit of a layer that reads only the input, if its units are independent and alike."""
    own, links = [index for index, _, last in layer.channels if last != 0], []
    axes: dict[str, tuple[int, ...]] = {}
    for link in layer.links:
        if link.weight is None or link.reads != 1 or link.gain.has(*own):
            return None
        indices = link.weight.indices
        found = tuple(axis for axis, index in enumerate(indices) if index.has(*own))
        if Counter(indices[axis] for axis in found) != Counter(own):
            return None
        if axes.setdefault(link.weight.base.name, found) != found:
            return None
        links.append(replace(link, weight=one_channel(link.weight, axes)))
    return total(links).xreplace({over[0]: 0 for over in (*layer.channels, *layer.patches)}), axes


def scales(layers: Sequence[Layer], beside: Sequence[Link]) -> Scales:
    """Walk down from the output, for as long as all of it passes through one layer."""
    named, layer = {layer.name: layer for layer in layers}, layers[-1]
    links = [link for link in layer.links if link not in beside]
    if all(link.reads == 1 for link in links):  # no hidden layer: a Gaussian process
        return Scales((), (), total(beside), sp.S.Zero, {})
    uses = Counter(w for each in layers for w in each.weights)
    outputs, variance = layer.width, sp.S.One
    counts: list[sp.Expr] = []
    channels, exact = [], outputs == 1 and max(uses.values(), default=1) == 1
    while reading := [link for link in links if link.reads != 1]:
        weighted = [link for link in reading if link.weight is not None]
        if not weighted or (counts and len(weighted) < len(reading)):
            exact = False
            break
        # A factor that is a lone weight is a layer of width one.
        link, ones = weighted[0], []
        assert link.weight is not None
        variance *= link.weight.base.variance
        for factor in sp.Mul.make_args(link.reads):
            if isinstance(factor, sp.Indexed) and (lone := _lone_weight(named[factor.base.name])):
                link, variance = replace(link, reads=link.reads / factor), variance * lone
                ones.append(sp.S.One)
        others = (other.reads for other in reading if other is not weighted[0])
        read = {e.base.name for e in entries(sp.Tuple(link.reads, *others), Activity)}
        below = named[max(read, key=list(named).index)] if read else layer
        counts += [sum(map(_count, weighted)) * (1 if counts else outputs), *ones]
        channels += [below.width, *ones]
        if len(read) != 1:
            exact = False
            break
        plain = len(links) == 1 and link.reads.is_Indexed and terms_in(below.patches) == 1
        gain = dense_gain(link, below, layer) if exact and plain else None
        if gain is None:
            exact = False
        else:
            variance *= gain**2 * below.width
        layer, links = below, list(below.links)
    unit = _one_unit(layer) if exact else None
    first, axes = (None, {}) if unit is None else (sp.sqrt(variance) * unit[0], unit[1])
    return Scales(tuple(counts), tuple(channels), total(beside), first, axes)
