"""Array computations as graphs, in which equal computations are one node.

A node is known by a digest of what it computes, whatever its indices are called. So a shared
subexpression is found without a search, and the generated code is the same in every process.
"""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy as sp

from .._formulas.symbols import Scalar
from .._formulas.tables import Table
from .einsum import Labels, path

DRAW, POINT = "draw", "point"  # the batch axes, of length one until a graph is `sized`
Sizes = dict[Hashable, int]


@dataclass(frozen=True)
class Node:
    """One array, whose axes carry ``labels``. By ``kind``, it is:

    - ``leaf``: the argument named ``data``; ``number``: ``data``; ``range``: 0, 1, 2, ...
    - ``add``: the sum of ``args``, with the signs ``data``; ``map``: the function ``data`` of them
    - ``product``: their product, summed over the labels that the node lacks
    - ``peak``: the largest entry along those labels; a shift that cancels, so it has no gradient
    - ``gather``: ``args[0]``, with its axes ``data`` read at the positions ``args[1:]``
    - ``take``: the same with one flat position; ``put``: its transpose
    """

    key: bytes
    kind: str = field(compare=False)
    data: Any = field(compare=False)
    args: tuple["View", ...] = field(compare=False, repr=False)
    labels: Labels = field(compare=False)
    shape: tuple[int, ...] = field(compare=False)
    reads: frozenset[str] = field(compare=False)

    @property
    def sizes(self) -> Sizes:
        return dict(zip(self.labels, self.shape, strict=True))


class View(NamedTuple):
    """A node, with a distinct label for each of its axes."""

    node: Node
    labels: Labels

    @property
    def sizes(self) -> Sizes:
        return dict(zip(self.labels, self.node.shape, strict=True))

    def renamed(self, old: Iterable[Hashable], new: Iterable[Hashable]) -> "View":
        names = dict(zip(old, new, strict=True))
        return View(self.node, tuple(names.get(label, label) for label in self.labels))


def sizes_of(views: Iterable[View]) -> Sizes:
    """Each label of these views, with its length."""
    return {label: size for view in views for label, size in view.sizes.items()}


def make(kind: str, data: Any, args: Sequence[View], output: Mapping[Hashable, int]) -> View:
    """A node with the labels ``output``. Inside it, labels are numbered as they first appear."""
    seen = list(dict.fromkeys([*(label for arg in args for label in arg.labels), *output]))
    names = {a: a if a in (DRAW, POINT) else number for number, a in enumerate(seen)}
    outer = tuple(label for label in seen if label in output)
    inner = tuple(arg.renamed(names, names.values()) for arg in args)
    labels, shape = tuple(map(names.__getitem__, outer)), tuple(map(output.__getitem__, outer))
    what = data.digest if isinstance(data, Table) else data
    text = repr((kind, what, [(arg.node.key, arg.labels) for arg in inner], labels, shape))
    reads = frozenset([data] if kind == "leaf" else ()).union(*(arg.node.reads for arg in args))
    key = hashlib.blake2b(text.encode(), digest_size=16).digest()
    return View(Node(key, kind, data, inner, labels, shape, reads), outer)


def number(value: Scalar) -> View:
    return make("number", sp.sympify(value, strict=True), (), {})


ZERO, ONE = number(0), number(1)


def positions(label: Hashable, size: int) -> View:
    """The values 0, ..., size - 1 along one axis."""
    return make("range", None, (), {label: size})


def apply(function: Any, *args: View) -> View:
    """A function of ``functions.py`` or a table, entry by entry."""
    return make("map", function, args, sizes_of(args))


def add(terms: Iterable[tuple[Scalar, View]]) -> View:
    """A linear combination, from pairs of a coefficient and a view."""
    total: dict[View, Scalar] = {}
    for coefficient, view in terms:
        total[view] = total.get(view, 0) + coefficient
    signed = [
        (1 if c > 0 else -1, product([number(abs(c)), view]))
        for view, c in total.items()
        if c != 0 and view != ZERO
    ]
    if not signed or (len(signed) == 1 and signed[0][0] > 0):
        return signed[0][1] if signed else ZERO
    signed.sort(key=lambda term: (math.prod(term[1].node.shape), -term[0], term[1].node.key))
    signs, views = zip(*signed, strict=True)
    return make("add", signs, views, sizes_of(views))


def product(factors: Iterable[View], keep: Collection[Hashable] | None = None) -> View:
    """The product, summed over the labels that are not in ``keep``; by default over none."""
    factors = list(factors)
    scale = sp.Mul(*(f.node.data for f in factors if f.node.kind == "number"))
    arrays = sorted((f for f in factors if f.node.kind != "number"), key=lambda f: f.node.key)
    if scale == 0 or not arrays:
        return number(scale)
    arrays += [number(scale)] if scale != 1 else []
    output = {a: size for a, size in sizes_of(arrays).items() if keep is None or a in keep}
    if len(arrays) == 1 and len(output) == len(arrays[0].labels):
        return arrays[0]
    return make("product", None, arrays, output)


def pairwise(factors: Sequence[View], keep: Collection[Hashable]) -> View:
    """``product``, as the cheapest sequence of sums of one array and products of two."""
    labels = Counter(label for factor in factors for label in factor.labels)
    needed = {*keep, *(label for label, count in labels.items() if count > 1)}
    stack = [product([factor], needed) for factor in factors if factor != ONE] or [ONE]
    output = tuple(label for label in labels if label in keep)
    for pair in path([factor.labels for factor in stack], output, sizes_of(stack)):
        two = [stack.pop(position) for position in sorted(pair, reverse=True)]
        stack.append(product(two, {*keep, *sizes_of(stack)}))
    return stack[0]


def spread(view: View, sizes: Mapping[Hashable, int]) -> View:
    """``view``, repeated along those of the labels that it lacks."""
    missing = {label: size for label, size in sizes.items() if label not in view.labels}
    return make("add", (1,), [view], view.sizes | missing) if missing else view


def ordered(
    roots: Iterable[View], inside: Callable[[Node], Sequence[View]] = lambda n: n.args
) -> list[Node]:
    """The nodes that the roots need, each after those that it reads."""
    done: dict[Node, None] = {}
    stack = [(root.node, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((arg.node, False) for arg in reversed(inside(node)))]
    return list(done)


def _rewritten(roots: Sequence[View], rule: Callable[[Node, list[View]], View]) -> list[View]:
    """Rebuild a graph from its leaves up. ``rule`` answers in the node's own labels."""
    new: dict[Node, View] = {}

    def read(view: View) -> View:
        return new[view.node].renamed(view.node.labels, view.labels)

    for node in ordered(roots):
        new[node] = rule(node, [read(arg) for arg in node.args])
    return [read(root) for root in roots]


def fused(roots: Sequence[View]) -> list[View]:
    """Merge each product that only one product reads into it, to choose their order together."""
    uses = Counter(view.node for node in ordered(roots) for view in node.args)
    uses.update(root.node for root in roots)
    fresh = (("inner", count) for count in itertools.count())

    def rule(node: Node, args: list[View]) -> View:
        if node.kind != "product":
            return make(node.kind, node.data, args, node.sizes)
        factors: list[View] = []
        for old, arg in zip(node.args, args, strict=True):
            if arg.node.kind == "product" and uses[old.node] == 1:
                names: dict[Hashable, Hashable] = dict(
                    zip(sizes_of(arg.node.args), fresh, strict=False)
                )
                names.update(zip(arg.node.labels, arg.labels, strict=True))
                factors += [factor.renamed(names, names.values()) for factor in arg.node.args]
            else:
                factors.append(arg)
        return product(factors, node.labels)

    return _rewritten(roots, rule)


def sized(roots: Sequence[View], lengths: Mapping[str, int]) -> list[View]:
    """The graph for arguments of these leading lengths: no axis of length one, products of two."""

    def rule(node: Node, args: list[View]) -> View:
        sizes = node.sizes | {DRAW: 1, POINT: 1} | sizes_of(args)
        if node.kind == "leaf":
            sizes[node.labels[0]] = lengths[node.data]
        output = {label: sizes[label] for label in node.labels if sizes[label] > 1}
        if node.kind == "product":
            return spread(pairwise(args, node.labels), output)
        if node.kind == "range" and not output:
            return ZERO
        if node.kind != "gather":
            return make(node.kind, node.data, args, output)
        source, *indices = args
        at = dict(zip((node.args[0].labels[axis] for axis in node.data), indices, strict=True))
        terms, stride = [], 1
        for label in reversed([label for label in source.labels if label in at]):
            terms.append((stride, at[label]))
            stride *= sizes[label]
        return make("take", None, [source, spread(add(terms), sizes_of(indices))], output)

    return _rewritten(roots, rule)
