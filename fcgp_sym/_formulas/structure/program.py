"""The layers of a formula, with plain names, and their indices sorted into channels and patches."""

from collections.abc import Sequence
from dataclasses import replace

import sympy as sp

from ..activations import z
from .layer import (
    Activity,
    Layer,
    Link,
    bound_in,
    entries,
    fresh_names,
    limits_of,
    only_entry,
    renamed,
)
from .reader import Draft
from .terms import Summand, closed_sum


def _link(term: Summand) -> Link:
    """An index that only the data have is summed within the gain."""
    outer = sp.Tuple(*term.weights, term.reads).free_symbols
    inner = {index: size for index, size in term.over.items() if index not in outer}
    over = limits_of({index: size for index, size in term.over.items() if index in outer})
    gain = term.scale * closed_sum(term.data, inner)
    return Link(term.weights[0] if term.weights else None, over, gain, term.reads)


def _collected(draft: Draft) -> list[Summand]:
    """Add up the terms that differ only in their function of one entry."""
    groups: dict[object, Summand] = {}
    for term in draft.terms:
        bare = replace(term, reads=only_entry(term.reads) or term.reads)
        key = bare.signature(draft.ends)
        if (first := groups.get(key)) is not None:
            order = replace(first, reads=only_entry(first.reads) or first.reads).indices(first.over)
            reads = term.reads.xreplace(dict(zip(bare.indices(term.over), order, strict=True)))
            if reads == first.reads:
                term = replace(first, scale=first.scale + term.scale)
            else:
                term = replace(
                    first, scale=sp.S.One, reads=first.scale * first.reads + term.scale * reads
                )
        groups[key] = term
    return [term for term in groups.values() if term.scale != 0 and term.reads != 0]


def _is_channel(index: sp.Symbol, links: Sequence[Link], channels: dict[str, int]) -> bool:
    """Whether an index stands only on weights, and on the channel axes of earlier layers."""
    for link in links:
        found = entries(link.reads, Activity)
        places = [i for entry in found for i in entry.indices[channels[entry.base.name] :]]
        beside = renamed(link.reads, {entry: sp.Dummy() for entry in found})
        if sp.Tuple(link.gain, beside, *places).has(index):
            return False
    return True


def _activation(readers: Sequence[Link]) -> sp.Expr | None:
    found = {link.activation for link in readers}
    found = found - {z} or {z}
    return found.pop() if len(found) == 1 else None


def finished(drafts: Sequence[Draft], output: Draft, taken: set[str]) -> tuple[Layer, ...]:
    """The drafts that the output depends on, as layers. ``taken`` has the formula's own names."""
    needed, chosen = {output.base}, []
    for draft in reversed([*drafts, output]):
        if draft.base in needed:
            chosen.append((draft, terms := _collected(draft)))
            needed |= {entry.base for term in terms for entry in entries(term.reads, Activity)}
    chosen.reverse()
    wanted = [*(f"z{number}" for number in range(1, len(chosen))), "f"]
    names = fresh_names(map(sp.Symbol, wanted), taken).values()

    layers: list[Layer] = []
    placed: dict[Activity, tuple[Activity, list[tuple[int, sp.Expr]]]] = {}
    channel_axes: dict[str, int] = {}
    readers: dict[str, list[Link]] = {}
    for (draft, terms), name in zip(chosen, names, strict=True):
        links = []
        for term in terms:
            term = term.xreplace({i: i + low for i, (low, _) in draft.ends.items() if low != 0})
            rule = {}
            for entry in entries(term.reads, Activity):
                base, axes = placed[entry.base]
                rule[entry] = base[tuple(entry.indices[a] - low for a, low in axes) or 0]
            links.append(_link(term.xreplace(rule)))
        free = list(draft.ends)
        channels = [i for i in free if draft is output or _is_channel(i, links, channel_axes)]
        order = [*channels, *(index for index in free if index not in channels)]
        sizes = {i: draft.ends[i][1] - draft.ends[i][0] + 1 for i in order}
        base = Activity(name.name, tuple(sizes.values()) or (1,))
        placed[draft.base] = base, [(free.index(i), draft.ends[i][0]) for i in order]
        channel_axes[base.name] = len(channels)

        used = set(taken)
        plain = {i: i for i in order} if draft is output else fresh_names(order, used)
        used |= {index.name for index in plain.values()}
        for at, link in enumerate(links):
            bound = [*(over[0] for over in link.over), *bound_in(sp.Tuple(link.gain, link.reads))]
            links[at] = link.xreplace(plain | fresh_names(bound, set(used)))
            for entry in entries(link.reads, Activity):
                readers.setdefault(entry.base.name, []).append(links[at])
        limits = limits_of({plain[index]: size for index, size in sizes.items()})
        entry, count = base[tuple(plain.values()) or 0], len(channels)
        layers.append(Layer(entry, limits[:count], limits[count:], tuple(links), None))
    return tuple(
        replace(layer, activation=_activation(readers.get(layer.name, ()))) for layer in layers
    )
