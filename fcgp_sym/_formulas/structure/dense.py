"""Fully connected links: each unit reads every entry below once, through a weight of its own."""

import itertools

import sympy as sp

from .layer import Layer, Limits, Link

_MOST_LISTED = 10**5


def terms_in(limits: Limits) -> sp.Expr:
    return sp.expand(sp.Mul(*(last - first + 1 for _, first, last in limits)))


def _in_mixed_radix(place: sp.Expr, sizes: dict[sp.Symbol, sp.Expr]) -> bool:
    """Whether, in some order, each index moves by more than those before it span."""
    strides = {index: abs(place.diff(index)) for index in sizes if place.has(index)}
    span = sp.S.One
    while strides and not sp.Tuple(*strides.values()).has(*sizes):
        fitting = [i for i, stride in strides.items() if sp.expand(stride - span).is_nonnegative]
        lowest = [
            i for i in fitting if all((strides[j] - strides[i]).is_nonnegative for j in fitting)
        ]
        if not (chosen := lowest or [i for i in fitting if strides[i] == span]):
            return False
        span += strides.pop(chosen[0]) * (sizes[chosen[0]] - 1)
    return not strides


def reads_once(entry: sp.Indexed | None, own: Limits, others: Limits = ()) -> bool:
    """Whether each value of the ``own`` indices gives another entry, whatever the others are."""
    sizes = {index: last - first + 1 for index, first, last in own if last != first}
    if entry is None or any(entry.has(index) and last != first for index, first, last in others):
        return False
    places = [place for place in entry.indices if place.is_polynomial(*sizes)]
    known = sp.Tuple(*(place for place in places if _in_mixed_radix(place, sizes)))
    if all(known.has(index) for index in sizes):
        return True
    if not (count := terms_in(own)).is_Integer or count > _MOST_LISTED:
        return False
    ranges = [
        [(index, sp.Integer(k)) for k in range(first, last + 1)] for index, first, last in own
    ]
    return len({entry.xreplace(dict(at)) for at in itertools.product(*ranges)}) == count


def constant(gain: sp.Expr, *limits: sp.Tuple) -> sp.Expr | None:
    """A gain that depends neither on the input nor on these indices; None for any other."""
    gain = gain.xreplace({index: first for index, first, last in limits if last == first})
    return None if gain.has(sp.Indexed, *(over[0] for over in limits)) else gain


def dense_gain(link: Link, below: Layer, layer: Layer) -> sp.Expr | None:
    """The constant gain of a link of ``layer`` that is fully connected to ``below``; or None."""
    summed = below.width * terms_in(below.patches) / terms_in(layer.patches)
    dense = (
        link.source is not None
        and link.source.base == below.entry.base
        and sp.cancel(terms_in(link.over) - summed) == 0
        and reads_once(link.source, (*link.over, *layer.patches), layer.channels)
        and (
            link.weight is None
            or reads_once(link.weight, (*link.over, *layer.channels), layer.patches)
        )
    )
    return constant(link.gain, *link.over, *layer.channels, *layer.patches) if dense else None
