"""Interchangeable units: the axes that can be permuted together without changing the output."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import sympy as sp
from scipy.cluster.hierarchy import DisjointSet

from ..symbols import Inputs, Weights
from .layer import Layer, Limits

_FIXED = "fixed"


@dataclass(frozen=True)
class Group:
    """``size`` units, counted by ``split`` indices, on these ``axes`` of the weights, by name.

    ``layers`` has their axes in the layers. A tensor that joins the group to itself, as in a
    residual block, has more axes than ``split``.
    """

    size: sp.Expr
    split: int
    axes: dict[str, tuple[int, ...]]
    layers: dict[str, tuple[int, ...]]


Scope = dict[sp.Symbol, tuple[Hashable, sp.Expr]]  # an index's identity, and its range


def _bound(place: Hashable, limits: Limits) -> Scope:
    return {index: (("index", place, index), last + 1) for index, _, last in limits}


def _joins(node: sp.Basic, scope: Scope, place: Hashable) -> Iterator[tuple[Hashable, Hashable]]:
    """Join each index to the axes that it spans. Any other use fixes the index, and the axis."""
    if isinstance(node, sp.Sum):
        yield from _joins(node.function, scope | _bound((place, node), node.limits), place)
    elif isinstance(node, sp.Indexed) and not isinstance(node.base, Inputs):
        for axis, (index, size) in enumerate(zip(node.indices, node.base.shape, strict=True)):
            if index in scope and sp.expand(scope[index][1] - size) == 0:
                yield ("axis", node.base, axis), scope[index][0]
            else:
                yield ("axis", node.base, axis), _FIXED
                yield from _joins(index, scope, place)
    elif node in scope:
        yield scope[node][0], _FIXED
    else:
        for argument in node.indices if isinstance(node, sp.Indexed) else node.args:
            yield from _joins(argument, scope, place)


def groups(layers: Sequence[Layer]) -> tuple[Group, ...]:
    joins: list[tuple[Hashable, Hashable]] = []
    for layer in layers:
        free = _bound(layer.name, (*layer.channels, *layer.patches))
        joins += _joins(layer.entry, free, layer.name)
        if layer is layers[-1]:
            joins += [(identity, _FIXED) for identity, _ in free.values()]
        for number, link in enumerate(layer.links):
            place = layer.name, number
            joins += _joins(link.body, free | _bound(place, link.over), place)
    classes = DisjointSet([_FIXED, *(member for join in joins for member in join)])
    for first, second in joins:
        classes.merge(first, second)

    # Classes that stand in all the same tensors and sums are one split index.
    members: dict[Hashable, list] = {}
    for member in classes:
        if not classes.connected(member, _FIXED):
            members.setdefault(classes[member], []).append(member)
    splits: dict[frozenset, list[list]] = {}
    for found in members.values():
        splits.setdefault(frozenset(member[1] for member in found), []).append(found)

    result = []
    for parts in splits.values():
        axes: list[dict[str, tuple[int, ...]]] = [{}, {}]
        size = sp.S.One
        for part in parts:
            spanned = [member[1:] for member in part if member[0] == "axis"]
            size *= spanned[0][0].shape[spanned[0][1]]
            for base, axis in spanned:
                into = axes[not isinstance(base, Weights)]
                into[base.name] = (*into.get(base.name, ()), axis)
        if axes[0]:
            result.append(Group(size, len(parts), *axes))
    return tuple(result)
