"""Reverse-mode differentiation, from graphs to graphs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

from . import functions as fn
from .einsum import Labels
from .graph import (
    DRAW,
    POINT,
    ZERO,
    Node,
    View,
    add,
    apply,
    make,
    number,
    ordered,
    pairwise,
    positions,
    product,
    sizes_of,
    spread,
)
from .translate import Translator

Factored = tuple[list[View], Labels]  # factors not multiplied out, and a node's labels


def _partial(node: Node, position: int) -> list[View]:
    """The factors of a node's derivative in one argument."""
    if node.kind == "product":
        return [*node.args[:position], *node.args[position + 1 :]]
    if node.kind == "add":
        return [number(node.data[position])]
    if node.kind == "gather" and position == 0:
        source, *indices = node.args
        axes = (positions(source.labels[at], source.node.shape[at]) for at in node.data)
        return [apply(fn.equal, *pair) for pair in zip(indices, axes, strict=True)]
    if node.kind != "map":
        return [ZERO]
    numbers = tuple(arg.node.data if arg.node.kind == "number" else None for arg in node.args)
    formula, symbols = fn.slope(node.data, numbers, position)
    translator = Translator(stable=False)
    translator.given = {s: arg for s, arg in zip(symbols, node.args, strict=True) if s.is_Symbol}
    return [translator.view(formula, {})]


def _backwards(
    roots: Sequence[View], names: Collection[str]
) -> Iterator[tuple[Node, list[tuple[View, list[View]]]]]:
    """Each node that reads ``names``, outputs first, with its arguments that do and their factors.

    A case that a Piecewise discards may be NaN, and zero times NaN would spoil the gradient. So
    the factors of a node that only such cases read are made finite.
    """
    certain = set(ordered(roots, lambda n: n.args[:1] if n.data == fn.select else n.args))
    for node in reversed(ordered(roots)):
        if not node.reads.isdisjoint(names):
            links = []
            for position, arg in enumerate(node.args):
                if not arg.node.reads.isdisjoint(names):
                    factors = [] if node.kind == "take" else _partial(node, position)
                    if node not in certain:
                        factors = [apply(fn.finite, f) if f.node.reads else f for f in factors]
                    if ZERO not in factors:
                        links.append((arg, factors))
            yield node, links


def _repeats(node: Node, present: Collection[Hashable]) -> View:
    """How often a sum over a node's labels repeats a term that has only those ``present``."""
    sizes = sizes_of(node.args) | node.sizes
    return number(math.prod(size for label, size in sizes.items() if label not in present))


def gradients(
    roots: Sequence[View], cotangents: Sequence[View], names: Collection[str]
) -> dict[str, View]:
    """The gradient of ``sum(root * cotangent)`` in each leaf of a sized graph, in its labels.

    On the way, a cotangent lacks the labels along which it is constant.
    """
    waiting: dict[Node, list[View]] = defaultdict(list)
    for root, cotangent in zip(roots, cotangents, strict=True):
        inner = product([cotangent], root.labels)
        waiting[root.node].append(inner.renamed(root.labels, root.node.labels))
    found = {}
    for node, links in _backwards(roots, names):
        cotangent = add((1, part) for part in waiting.pop(node, []))
        if node.kind == "leaf":
            found[node.data] = spread(cotangent, node.sizes)
        for arg, factors in links if cotangent != ZERO else ():
            if node.kind == "take":
                inner = make("put", None, [spread(cotangent, node.sizes), node.args[1]], arg.sizes)
            else:
                repeats = _repeats(node, sizes_of([cotangent, arg, *factors]))
                inner = pairwise([cotangent, *factors, repeats], arg.labels)
            waiting[arg.node].append(inner.renamed(arg.labels, arg.node.labels))
    return found


def coefficient(root: View, name: str) -> list[Factored]:
    """The derivative of each entry of ``root`` in a tensor, as a sum of products.

    The labels of a term are summed, but for those of ``root`` and of the tensor's axes.
    """
    outer = {DRAW, POINT, *root.labels}
    fresh: Iterator[Hashable] = (("sum", count) for count in itertools.count())
    waiting: dict[Node, list[Factored]] = defaultdict(list, {root.node: [([], root.labels)]})
    for node, links in _backwards([root], [name]):
        terms = waiting.pop(node, [])
        if node.kind == "leaf":
            return [(factors, labels[1:]) for factors, labels in terms]
        if len(terms) > 1:  # paths that meet are added up, or residual blocks would double them
            axes = tuple(a if a in (DRAW, POINT) else next(fresh) for a in node.labels)
            total = add((1, multiplied(term, axes, node.shape, outer)) for term in terms)
            terms = [([total], axes)]
        for (factors, labels), (arg, local) in itertools.product(terms, links):
            names = {a: a if a in (DRAW, POINT) else next(fresh) for a in sizes_of(node.args)}
            names.update(zip(node.labels, labels, strict=True))
            arg, *local = (view.renamed(names, names.values()) for view in [arg, *local])
            present = outer.union(sizes_of([arg, *factors, *local]))
            repeats = _repeats(node, [old for old, new in names.items() if new in present])
            more = [view for view in [*local, repeats] if view != number(1)]
            waiting[arg.node].append((factors + more, arg.labels))
    return []


def multiplied(
    term: Factored, axes: Labels, shape: Sequence[int], outer: Collection[Hashable]
) -> View:
    """A term as one array, with the ``outer`` labels and with ``axes`` in place of its own."""
    factors, labels = list(term[0]), term[1]
    for old, new, size in zip(labels, axes, shape, strict=True):
        if old not in outer:
            factors = [factor.renamed([old], [new]) for factor in factors]
        elif old != new:
            factors.append(apply(fn.equal, positions(old, size), positions(new, size)))
    return product(factors, {*outer, *axes})
