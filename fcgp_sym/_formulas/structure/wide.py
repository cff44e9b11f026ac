"""Second moments of a program of layers, when every sum over channels is wide.

Wick's theorem pairs each weight with itself, so different channels are uncorrelated, and one
channel's moments at two points follow from those of the layers below. The result is a graph: each
``Node`` is a quantity at two points and two positions, and has a rule that gives it from others.

One thing is assumed: a weighted sum over many independent channels is Gaussian. An orthogonal
tensor has the second moments of a Gaussian one, and becomes one as an axis of channels grows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp
from scipy.cluster.hierarchy import DisjointSet

from ..activations import jumps, slope, z
from ..symbols import OrthogonalWeights
from .layer import Layer, Limits, Link

# The covariance, the mean product, that of the activations' slopes, and the tangent kernel.
COV, RAW, DOT, NTK = "K", "G", "D", "Theta"
OWN = "W"  # the part of a layer's covariance that comes from its own weights


class Field(NamedTuple):
    """The function ``f`` of a layer, by its number."""

    layer: int
    f: sp.Expr = z


class Node(NamedTuple):
    kind: str
    left: Field
    right: Field


@dataclass(frozen=True, eq=False)
class Path:
    """A link in one channel: ``Sum(gain * weight[index] * source[place], *over)`` at ``positions``.

    Its sums over channels are gone. They had ``count`` terms, which is None if there were none.
    ``part`` names the weights, and their slice if one tensor stacks several layers.
    """

    positions: Limits
    over: Limits
    gain: sp.Expr
    source: Field | None
    place: tuple[sp.Expr, ...]
    weights: sp.IndexedBase | None = None
    index: tuple[sp.Expr, ...] = ()
    count: sp.Expr | None = None
    part: tuple = ()

    @property
    def orthogonal(self) -> bool:
        return self.weights is not None and self.weights.orthogonal


class Pairing(NamedTuple):
    """``factor`` times the ``source``, or 1, summed along two paths where their weights agree."""

    factor: sp.Expr
    left: Path
    right: Path
    source: Node | None


class Total(NamedTuple):
    terms: tuple[Pairing, ...]


class Gaussian(NamedTuple):
    """``E left(z) right(z')`` for Gaussian z and z' of this covariance."""

    left: Field
    right: Field
    source: Node | None


class Shifted(NamedTuple):
    """The ``source`` plus ``sign`` times the product of the two means."""

    sign: int
    source: Node | None


class Product(NamedTuple):
    slopes: Node
    source: Node


Rule = Total | Gaussian | Shifted | Product


class _NoRecursion(Exception):
    """The message names the piece of the formula."""


def inputs(rule: Rule) -> list[Node]:
    """The nodes that a rule reads at the same two points."""
    found = [term.source for term in rule.terms] if isinstance(rule, Total) else [rule.source]
    found += [rule.slopes] if isinstance(rule, Product) else []
    return [node for node in found if node is not None]


def variance(layer: int) -> Node:
    return Node(COV, Field(layer), Field(layer))


def of_tensor(layer: int, weights: sp.IndexedBase) -> Node:
    """The part of a layer's ``OWN`` covariance that comes from one tensor."""
    return Node(f"{OWN} {weights.name}", Field(layer), Field(layer))


def _limits(layer: Layer) -> Limits:
    return (*layer.channels, *layer.patches)


def _stacked_axes(layers: tuple[Layer, ...]) -> dict[sp.Basic, set[int]]:
    """For each tensor, the axes that every link reads at a fixed place, as in ``w[0, c, j]``."""
    found: dict[sp.Basic, set[int]] = {}
    for entry in (x.weight for layer in layers for x in layer.links if x.weight is not None):
        fixed = {a for a, i in enumerate(entry.indices) if i.is_Integer}
        found[entry.base] = fixed & found.get(entry.base, fixed)
    return found


def _less_constant(field: Field) -> Field:
    """The covariance is the same, and is not lost beside the squared mean on tiny inputs."""
    constant = field.f.subs(z, 0)
    return Field(field.layer, field.f - constant) if constant.is_real else field


def _sources(layers: tuple[Layer, ...]) -> dict[Link, int]:
    numbers, found = {layer.name: n for n, layer in enumerate(layers)}, {}
    for link in (link for layer in layers for link in layer.links if link.reads != 1):
        if link.source is None:
            raise _NoRecursion(f"{link.reads} is not a function of one preactivation")
        found[link] = numbers[link.source.base.name]
    return found


def _channel_axes(layers: tuple[Layer, ...], sources: dict[Link, int]) -> list[list[int]]:
    """The axes along which a layer's entries are uncorrelated copies, and are read as such.

    Any other axis is a position, whose entries are followed one by one.
    """
    axes = [list(range(len(layer.channels))) for layer in layers]
    while True:
        before = [list(own) for own in axes]
        for n, layer in enumerate(layers):
            for link in layer.links:
                below = axes[sources[link]] if link in sources else []
                read = () if link.source is None else link.source.indices
                held = () if link.weight is None else link.weight.indices
                others = [i for a, i in enumerate(read) if a not in below]
                mixed = sp.Tuple(link.gain, *others, *(i for i in held if not i.is_Symbol))
                plain = {
                    i
                    for i in (*held, *(read if link.weight is None else ()))
                    if i.is_Symbol and max(held.count(i), read.count(i)) == 1 and not mixed.has(i)
                }
                own = [layer.channels[a][0] for a in axes[n]]
                if link.weight is None and link in sources:
                    inner = [read[a] for a in below]
                    totalled = n == len(layers) - 1 and not own
                    if not (inner == own or (totalled and len(inner) == len(below))):
                        plain = set()
                elif link.weight is None:
                    continue
                else:
                    plain -= {over[0] for over in _limits(layer)} - {*own}
                axes[n][:] = [a for a, i in zip(axes[n], own, strict=True) if i in plain]
                below[:] = [a for a in below if read[a] in plain]
        if axes == before:
            return axes


class WideGraph:
    """The ``rules`` that lead to the output's covariance, or to its tangent kernel, in order.

    ``target`` is that node, or None if it is zero. The covariance is ``exact`` at any width if
    every nonlinearity acts on a layer that is linear in Gaussian weights. With the kind ``OWN``,
    the target is the covariance, and each layer has that node too.

    ``spheres`` has each orthogonal tensor with its layer. The covariance of a layer fluctuates from
    the level ``unsteady`` on: to first order, a sphere is a Gaussian whose covariance does.
    """

    def __init__(self, layers: Sequence[Layer], kind: str) -> None:
        self.layers, self.exact = tuple(layers), True
        sources = _sources(self.layers)
        self.axes = _channel_axes(self.layers, sources)
        self.positions = [
            tuple(over for a, over in enumerate(_limits(layer)) if a not in own)
            for layer, own in zip(self.layers, self.axes, strict=True)
        ]
        self.paths: list[tuple[Path, ...]] = []
        self.tensors: list[set[tuple]] = []  # the weights of which each channel has its own part
        self.gaussian: list[bool] = []
        self.level: list[int] = []  # the most weights on one way up from the input
        self._independent: list[bool] = []
        self._has_mean: list[bool] = []
        self._uses: dict[sp.Basic, tuple] = {}
        self._depths: dict[tuple, int] = {}
        self._stacked = _stacked_axes(self.layers)
        self._known: dict[Node, Node | None] = {}
        self.rules: dict[Node, Rule] = {}
        for n in range(len(self.layers)):
            self._add(n, sources)
            found = {each: self.node(each, Field(n), Field(n)) for each in (COV, kind)}
        used = ((n, path.weights) for n, paths in enumerate(self.paths) for path in paths)
        self.spheres = {w: n for n, w in used if isinstance(w, OrthogonalWeights)}
        self.unsteady = 1 if self.spheres else 2
        for w, n in self.spheres.items() if kind == OWN else ():
            self.node(*of_tensor(n, w))
        self.target = found[NTK if kind == NTK else COV]

    def _add(self, n: int, sources: dict[Link, int]) -> None:
        paths = tuple(self._path(n, link, sources.get(link)) for link in self.layers[n].links)
        tensors, level, gaussian, independent = set(), 0, True, True
        for path in paths:
            weighted = path.weights is not None
            tensors |= {path.part} if weighted else set()
            if path.orthogonal and path.count is None:
                gaussian &= bool(self.axes[n])
            if path.source is None:
                level = max(level, weighted)
                continue
            below, f = path.source
            wide = bool(self.axes[below]) and self._independent[below]
            if f != z and not self.gaussian[below]:
                raise _NoRecursion(
                    f"{f.xreplace({z: self.layers[below].head})} acts on a layer that is not "
                    "Gaussian at any width"
                )
            if not weighted and path.count is not None and self.level[below] > 1:
                raise _NoRecursion(
                    f"the channels of {self.layers[below].name} are added unweighted"
                )
            orthogonal = sorted(w.name for w, *_ in self.tensors[below] if w.orthogonal)
            linear = f == z and self.gaussian[below]
            if not weighted and path.count is not None and orthogonal and not linear:
                raise _NoRecursion(
                    f"the channels of {self.layers[below].name} are added unweighted, and the "
                    f"orthogonal {orthogonal[0]} makes them depend on each other"
                )
            self.exact &= f == z or (self.level[below] <= 1 and not orthogonal)
            tensors |= set() if weighted else self.tensors[below]
            level = max(level, self.level[below] + weighted)
            independent &= wide
            if weighted:
                gaussian &= wide and path.count is not None
            else:
                gaussian &= linear
        for path in paths:  # the same weights may serve in parallel, but not in series
            if path.weights is not None and self._depths.setdefault(path.part, level) != level:
                raise _NoRecursion(f"the weights {path.weights.name} are used at two depths")
        self.paths.append(paths)
        self.tensors.append(tensors)
        self.gaussian.append(gaussian)
        self.level.append(level)
        self._independent.append(independent)
        self._has_mean.append(any(map(self.adds_mean, paths)))

    def _path(self, n: int, link: Link, below: int | None) -> Path:
        own = [self.layers[n].channels[a][0] for a in self.axes[n]]
        inner, place, source, gain = [], (), None, link.gain
        if below is not None and link.source is not None and link.activation is not None:
            read = link.source.indices[: len(_limits(self.layers[below]))]
            inner = [read[a] for a in self.axes[below]]
            place = tuple(i for a, i in enumerate(read) if a not in self.axes[below])
            factor, f = link.activation.as_independent(z, as_Add=False)
            source, gain = Field(below, f), gain * factor
        gone, over = sp.sift(link.over, lambda limits: limits[0] in inner, binary=True)
        count = sp.Mul(*(last + 1 for _, _, last in gone)) if gone else None
        if link.weight is None:
            return Path(self.positions[n], tuple(over), gain, source, place, count=count)
        w, held = link.weight.base, link.weight.indices
        use = [held.index(i) for i in own], [held.index(i) for i in inner], count, below is None
        if self._uses.setdefault(w, use) != use:
            raise _NoRecursion(f"the weights {w.name} are used in two different ways")
        index = tuple(i for i in held if i not in (*own, *inner))
        part = w, *(held[a] for a in sorted(self._stacked[w]))
        return Path(self.positions[n], tuple(over), gain, source, place, w, index, count, part)

    def is_by_channel(self, w: sp.IndexedBase) -> bool:
        """Whether its layer's channels are a tensor's first axis, or all the others together."""
        long = {axis for axis, size in enumerate(w.shape) if size != 1}
        return long & {*self._uses[w][0]} in (long & {0}, long - {0})

    def has_mean(self, field: Field) -> bool:
        return field.f != z or self._has_mean[field.layer]

    def adds_mean(self, path: Path) -> bool:
        return path.weights is None and (path.source is None or self.has_mean(path.source))

    def node(self, kind: str, left: Field, right: Field) -> Node | None:
        """A quantity's node, with rules for it and for all that it needs; None if it is zero."""
        if (node := Node(kind, left, right)) not in self._known:
            found = self._rule(node)
            if found is not None and not isinstance(found, Node):
                self.rules[node], found = found, node
            self._known[node] = found
        return self._known[node]

    def _rule(self, node: Node) -> Rule | Node | None:
        kind, left, right = node
        plain = Field(left.layer), Field(right.layer)
        related = bool(self.tensors[left.layer] & self.tensors[right.layer])
        gaussian = self.gaussian[left.layer] and self.gaussian[right.layer]
        averaged = related and gaussian and (left, right) != plain
        means = self.has_mean(left) and self.has_mean(right)
        if kind.startswith(OWN):
            weighted = [
                path
                for path in self.paths[left.layer]
                if path.weights is not None and kind in (OWN, f"{OWN} {path.weights.name}")
            ]
            terms = [term for a in weighted for b in weighted for term in self._terms(COV, a, b)]
            return Total(tuple(terms)) if terms else None
        if kind == DOT:
            for field in left, right:
                if jumps(field.f):
                    raise _NoRecursion(f"{field.f} jumps, so the tangent kernel is infinite")
            first, second = (Field(layer, slope(f)) for layer, f in (left, right))
            return Gaussian(first, second, self.node(COV, *plain))
        if kind == RAW and averaged:
            return Gaussian(left, right, self.node(COV, *plain))
        if kind == RAW:
            covariance = self.node(COV, left, right)
            return Shifted(1, covariance) if means or covariance is None else covariance
        if not related:
            return None
        if not averaged:
            return self._expanded(node)
        if kind == COV and (less := tuple(map(_less_constant, (left, right)))) != (left, right):
            return self.node(COV, *less)
        if kind == COV:
            return (
                Shifted(-1, self.node(RAW, left, right)) if means else self.node(RAW, left, right)
            )
        tangent, slopes = self.node(NTK, *plain), self.node(DOT, left, right)
        return None if tangent is None or slopes is None else Product(slopes, tangent)

    def _expanded(self, node: Node) -> Total | None:
        """Write out the later layer, or both if they share a weight; then pair the weights."""
        kind, left, right = node
        later = max((side for side in (left, right) if side.f == z), key=lambda side: side.layer)
        other = right if later == left else left
        shared = any(path.part in self.tensors[other.layer] for path in self.paths[later.layer])
        sides = [
            self.paths[side.layer]
            if side == later or (shared and side.f == z)
            else [self.same(side)]
            for side in (left, right)
        ]
        terms = [term for a in sides[0] for b in sides[1] for term in self._terms(kind, a, b)]
        return Total(tuple(terms)) if terms else None

    def same(self, field: Field) -> Path:
        """The path from a field to itself."""
        positions = self.positions[field.layer]
        return Path(positions, (), sp.S.One, field, tuple(over[0] for over in positions))

    def _terms(self, kind: str, a: Path, b: Path) -> list[Pairing]:
        for one, other in (a, b), (b, a):
            skipped = other.source if other.weights is None else None
            if skipped and one.weights is not None and one.part in self.tensors[skipped.layer]:
                raise _NoRecursion(f"the weights {one.weights.name} are used in two different ways")
        if a.part != b.part:
            return []
        factor = (1 if a.weights is None else a.weights.variance) * sp.sympify(a.count or 1)
        if a.source is None or b.source is None:
            return [] if a.weights is None else [Pairing(factor, a, b, None)]
        kinds = [kind] if a.weights is None else [RAW, NTK] if kind == NTK else [RAW]
        nodes = [node for each in kinds if (node := self.node(each, a.source, b.source))]
        if nodes and a.count != b.count:
            raise _NoRecursion(f"{self.layers[a.source.layer].name} is summed over two ranges")
        return [Pairing(factor, a, b, node) for node in nodes]


def wide_graph(layers: Sequence[Layer], kind: str) -> WideGraph | str:
    """The graph for some layers, or the reason why they have none."""
    try:
        return WideGraph(layers, kind)
    except _NoRecursion as reason:
        return str(reason)


class Column(NamedTuple):
    """Layers that share their ``count`` channels, as those with a skip connection do."""

    count: sp.Expr
    layers: tuple[int, ...]


def _obstacle(graph: WideGraph) -> str | None:
    if not graph.gaussian[-1] or graph.positions[-1]:
        return "its outputs do not each have a linear readout of their own"
    seen: dict[sp.Basic, int] = {}
    for n, path in ((n, path) for n, paths in enumerate(graph.paths) for path in paths):
        if path.weights is not None and seen.setdefault(path.weights, n) != n:
            return f"the weights {path.weights.name} are in two layers"
        if isinstance(path.weights, OrthogonalWeights) and not graph.is_by_channel(path.weights):
            return (
                f"the orthogonal {path.weights.name} does not have one row, or one column, for "
                f"each channel of {graph.layers[n].name}"
            )
        if path.source is None:
            continue
        below, f = path.source
        layer = graph.layers[below]
        width = sp.Mul(*(layer.channels[axis][2] + 1 for axis in graph.axes[below]))
        if path.count != (None if path.weights is None else width):
            return f"{graph.layers[n].name} does not weight and sum all channels of {layer.name}"
        if graph.level[below] >= graph.unsteady and jumps(f):
            return f"{f} jumps"
    return None


def columns(graph: WideGraph) -> tuple[WideGraph, tuple[Column, ...]] | str:
    """The channels that make the kernel fluctuate at leading order; or what is in the way."""
    if reason := _obstacle(graph):
        return reason
    joined, counts = DisjointSet(range(len(graph.layers))), dict[int, sp.Expr]()
    for n, paths in enumerate(graph.paths):
        first: dict[sp.Basic | None, int] = {None: n}
        for path in paths:
            if path.source is not None:
                joined.merge(path.source.layer, first.setdefault(path.weights, path.source.layer))
                counts |= {} if path.weights is None else {path.source.layer: path.count}
    found = []
    for layers in sorted(map(sorted, joined.subsets())):
        if len(widths := {counts[n] for n in layers if n in counts}) > 1:
            return f"a skip connection joins {graph.layers[layers[0]].name} to another width"
        found += [Column(count, tuple(layers)) for count in widths]
    return (graph, tuple(found)) if found else "it has no hidden layer"
