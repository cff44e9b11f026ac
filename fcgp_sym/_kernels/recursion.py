"""Evaluate a recursion of second moments on data, a block of points at a time.

A block goes through all the layers before the next starts. So its arrays stay in the cache, and
the memory is that of the result.
"""

import math
from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from .._base.blocks import CACHED, FLOATS, blocks
from .._base.checks import fits_in_memory
from .._base.progress import progress
from .._codegen.paths import Grid, Inner, Plan, Transfer, size
from .._formulas.activations import z
from .._formulas.structure.wide import (
    Field,
    Gaussian,
    Node,
    Path,
    Product,
    Shifted,
    Total,
    WideGraph,
    variance,
)
from .._networks.network import Network
from .._numerics.gaussian_pair import Family, Pair


class _Grids(dict[Path, Grid]):
    def __init__(self, graph: WideGraph, input_name: str) -> None:
        self._arguments = graph, input_name

    def __missing__(self, path: Path) -> Grid:
        return self.setdefault(path, Grid(path, *self._arguments))


class Recursion:
    """A network's kernel on checked points. ``outputs`` are those that it tells apart.

    That is 1 if there is one output, or if the outputs are uncorrelated copies.
    """

    def __init__(self, net: Network, graph: WideGraph) -> None:
        self.graph, self.grids = graph, _Grids(graph, net.input.name)
        self.sizes = [size(positions) for positions in graph.positions]
        self.outputs, self.output = self.sizes[-1], Field(len(graph.layers) - 1)
        self.plan = self.planned({graph.target: np.arange(self.outputs**2)} if graph.target else {})
        read = [path.source for paths in graph.paths for path in paths if path.source]
        curved = {variance(field.layer) for field in read if field.f != z}
        for rule in graph.rules.values():
            curved |= {variance(f.layer) for f in rule[:2]} if isinstance(rule, Gaussian) else set()
        self._curved = curved = curved & {*graph.rules}
        self.variances = self.planned({node: self.diagonal(node) for node in curved})
        widest = max(self.plan.widest, self.variances.widest)
        fits_in_memory("The pairs of positions", 16 * widest, "use smaller inputs")
        least = min(4, max(1, math.isqrt(4 * FLOATS // widest)))
        self.step = max(least, math.isqrt(CACHED // widest))

    def planned(self, wanted: dict[Node, np.ndarray]) -> Plan:
        return Plan(self.graph, self.grids, wanted)

    def diagonal(self, node: Node) -> np.ndarray:
        """The pairs of each position with itself."""
        return np.arange(count := self.sizes[node.left.layer]) * (count + 1)

    def blocks(self, X: np.ndarray) -> list["Block"]:
        parts = list(blocks(len(X), 1, self.step))
        return [Block(self, X[part]) for part in progress(parts, desc="kernel, variances")]

    def matrix(self, left: list["Block"], right: list["Block"] | None = None) -> np.ndarray:
        """By (point, output) on each axis; without ``right``, the symmetric one."""
        other, H = left if right is None else right, self.outputs
        rows, columns = (H * np.cumsum([0, *(len(b.X) for b in side)]) for side in (left, other))
        fits_in_memory(
            f"The {rows[-1]:,} x {columns[-1]:,} kernel", rows[-1] * columns[-1], "use fewer points"
        )
        K = np.zeros((rows[-1], columns[-1]))
        todo = [(a, b) for a in range(len(left)) for b in range(0 if right else a, len(other))]
        for a, b in progress(todo if self.graph.target else [], desc="kernel"):
            part = self._target(left[a], other[b]).transpose(2, 0, 3, 1)
            part = part.reshape(H * len(left[a].X), -1)
            if right is None and a == b:
                part = (part + part.T) / 2
            elif right is None:
                K[columns[b] : columns[b + 1], rows[a] : rows[a + 1]] = part.T
            K[rows[a] : rows[a + 1], columns[b] : columns[b + 1]] = part
        return K

    def variance(self, blocks: list["Block"]) -> np.ndarray:
        """The diagonal of ``matrix``."""
        if self.graph.target is None:
            return np.zeros(self.outputs * sum(len(block.X) for block in blocks))
        return np.concatenate([self._target(b, None)[..., 0].diagonal().ravel() for b in blocks])

    def mean(self, blocks: list["Block"]) -> np.ndarray:
        """The output's, by (point, output)."""
        return np.concatenate([block.mean(self.output).T for block in blocks])

    def _target(self, left: "Block", right: "Block | None") -> np.ndarray:
        assert self.graph.target is not None
        found = self.run(self.plan, left, right)[self.graph.target]
        if not np.isfinite(found).all():
            raise ValueError(
                "The kernel is not finite on these points; rescale them, or lower the variances."
            )
        return found.reshape(self.outputs, self.outputs, *found.shape[1:])

    @np.errstate(all="ignore")
    def run(
        self, plan: Plan, left: "Block", right: "Block | None", keep: Iterable[Node] = ()
    ) -> dict[Node, np.ndarray]:
        """The wanted nodes, and those to ``keep``, by (pair of positions, left point, right point).

        Without ``right``, each point goes with itself, and the last axis has the length one.
        """
        values: dict[Node, np.ndarray] = {}
        shape, keep = (len(left.X), left.partners(right).shape[1]), set(keep)

        def read(source: Node | None, pairs: np.ndarray) -> np.ndarray:
            if source is None:
                return np.zeros((len(pairs), *shape))
            held, found = plan.pairs[source], values[source]
            return found if len(held) == len(pairs) else found[held.searchsorted(pairs)]

        for node, pairs in plan.pairs.items():
            rule = self.graph.rules[node]
            if isinstance(rule, Total):
                total = np.zeros((len(pairs), *shape))
                for source, step in plan.terms[node]:
                    if isinstance(step, Inner):
                        total += left.inner(step, right)
                    elif source is not None:
                        found = left.averages(
                            step, source, plan.pairs[source], values[source], right
                        )
                        total += _transferred(step, found, left, right)
            elif isinstance(rule, Product):
                total = read(rule.slopes, pairs) * read(rule.source, pairs)
            else:
                total = self.pointwise(rule, node, pairs, read(rule.source, pairs), left, right)
            values[node] = total
            if plan is self.variances and node in self._curved:
                left.variances[node.left.layer] = read(node, self.diagonal(node)).ravel()
            for source in plan.done[node]:
                if source not in keep:
                    del values[source]
        return values

    def places(
        self, node: Node, pairs: np.ndarray, left: "Block", right: "Block | None"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where each entry's two variables stand in flat arrays by (position, point)."""
        p, q = np.divmod(pairs[:, None, None], self.sizes[node.right.layer])
        points, count = left.partners(None), len((right or left).X)
        return p * len(points) + points, q * count + left.partners(right)

    def pointwise(
        self,
        rule: Gaussian | Shifted,
        node: Node,
        pairs: np.ndarray,
        source: np.ndarray,
        left: "Block",
        right: "Block | None",
    ) -> np.ndarray:
        (i, j), other = self.places(node, pairs, left, right), right or left
        if isinstance(rule, Shifted):
            means = left.mean(node.left).take(i) * other.mean(node.right).take(j)
            return source + rule.sign * means
        return Pair(left.family(rule.left), other.family(rule.right))(source, i, j)


class Block:
    """Some points, with all that the recursion needs to know of each one alone."""

    def __init__(self, recursion: Recursion, X: np.ndarray) -> None:
        self._recursion, self.X = recursion, X
        self.variances: dict[int, np.ndarray] = {}
        self._means: dict[Field, np.ndarray] = {}
        self._families: dict[Field, Family] = {}
        self._features: dict[tuple, np.ndarray] = {}
        recursion.run(recursion.variances, self, None)

    @cached_property
    def names(self) -> np.ndarray:
        """A number for each point, equal for equal points."""
        return np.array([hash((x + 0.0).tobytes()) for x in self.X])

    def features(self, step: Inner, side: int) -> np.ndarray:
        key = step.grids, 0 if step.symmetric else side
        if key not in self._features:
            self._features[key] = step.features(side, self.X)
        return self._features[key]

    def family(self, field: Field) -> Family:
        if field not in self._families:
            mean = self.mean(Field(field.layer)).ravel()
            found = self.variances.get(field.layer, np.zeros(len(mean)))
            self._families[field] = Family(field.f, found, mean)
        return self._families[field]

    def mean(self, field: Field) -> np.ndarray:
        """By (position, point)."""
        recursion, graph = self._recursion, self._recursion.graph
        if field in self._means:
            return self._means[field]
        if field.f != z:
            return self.family(field).average.reshape(-1, len(self.X))
        total = np.zeros((recursion.sizes[field.layer], len(self.X)))
        for path in filter(graph.adds_mean, graph.paths[field.layer]):
            grid = recursion.grids[path]
            terms = float(path.count or 1) * grid.gain(self.X)
            if path.source is not None:
                terms = terms * self.mean(path.source)[grid.place].swapaxes(1, 2)
            total += terms.sum(axis=2)
        return self._means.setdefault(field, total)

    def partners(self, right: "Block | None") -> np.ndarray:
        """The points of ``right`` that each point is paired with, or without it, the point."""
        return np.arange(len(self.X))[:, None] if right is None else np.arange(len(right.X))[None]

    def inner(self, step: Inner, right: "Block | None") -> np.ndarray:
        a, b = self.features(step, 0), (right or self).features(step, 1)
        a, b = (x if len(x) == 1 else x[p] for x, p in zip((a, b), step.pairs, strict=True))
        if right is None:
            return step.factor * np.vecdot(a, b)[..., None]
        products = a @ b.swapaxes(1, 2)
        if all(grid.on_data for grid in step.grids):
            # Equal points get their variance to the last bit, so that their correlation is 1.
            i, j = np.nonzero(self.names[:, None] == right.names)
            products[:, i, j] = np.vecdot(a[:, i], b[:, j])
        return step.factor * products

    def averages(
        self,
        step: Transfer,
        node: Node,
        pairs: np.ndarray,
        values: np.ndarray,
        right: "Block | None",
    ) -> np.ndarray:
        """What a sum reads for a node. In the wide limit, that is its ``values``."""
        return values


def gains(step: Transfer, left: Block, right: Block | None) -> np.ndarray | float:
    """The part of each product in a sum that depends on the data."""
    total: np.ndarray | float = 1.0
    sides = (left, left.partners(None)), (right or left, left.partners(right))
    for grid, (p, k), (block, points) in zip(step.grids, step.terms or (), sides, strict=False):
        if grid.on_data:
            total = total * grid.gain(block.X)[p, :, k][:, points]
    return total


def _transferred(
    step: Transfer, source: np.ndarray, left: Block, right: Block | None
) -> np.ndarray:
    if step.terms is not None:
        source = source[step.read] * gains(step, left, right)
    if step.matrix.shape == (1, 1):
        return step.matrix.data.sum() * source
    flat = source.reshape(len(source), math.prod(source.shape[1:]))
    return (step.matrix @ flat).reshape(-1, *source.shape[1:])


@lru_cache(maxsize=8)
def recursion(net: Network, graph: WideGraph) -> Recursion:
    net.require_numbers()
    return Recursion(net, graph)
