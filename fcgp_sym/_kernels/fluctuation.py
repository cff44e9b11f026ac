"""What one channel adds to a network's kernel, at quadrature nodes over that channel.

The fourth cumulant is the covariance of these contributions. An orthogonal tensor with M rows or
columns takes away that of a Gaussian vector's outer product, over M.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np

from .._base.blocks import CACHED
from .._base.checks import fits_in_memory, integer, positive
from .._base.errors import ApproximationWarning
from .._base.progress import progress
from .._codegen.activation import compiled
from .._formulas.activations import z
from .._formulas.structure.wide import OWN, Field, Node, of_tensor
from .._formulas.symbols import Size
from .._networks.network import Network
from .._numerics.covariance import principal, symmetric_root
from .._numerics.sobol import REPLICAS, Nodes, standard_error
from .bias import Values, bias
from .recursion import Block, recursion
from .response import Factors, Response, responses

_FIRST_NODES, _CANCELLATION, _SOBOL_AXES = 2**17, 0.01, 24
_ALL = slice(None)


class Units:
    """A ``Contribution`` that is a sum of outer products: of ``values`` by (point, node, unit)."""

    def __init__(self, count: Size, values: np.ndarray) -> None:
        self.count, self._values = float(count), values

    def between(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        first = np.tensordot(u.T, self._values, 1)
        return np.sum(first * (first if u is v else np.tensordot(v.T, self._values, 1)), (0, 2))


class Contribution:
    """For each node, the matrix ``B = sum of diag(left) weight diag(right)`` over some terms.

    A column of ``count`` channels, through so many ``layers``, adds ``count`` independent copies of
    it to the kernel. ``left`` and ``right`` are by (point, node), or have one node if constant.
    """

    def __init__(self, count: float, layers: int, terms: Sequence[tuple[np.ndarray, ...]]) -> None:
        self.count, self.layers, self._terms = count, layers, terms

    def times(self, y: np.ndarray, rows: slice = _ALL) -> np.ndarray:
        """``B y``, for y by (point, output, node) on the first points."""
        total: Any = 0
        for weight, left, right in self._terms:
            inner = right[: len(y), None] * y
            total = total + left[rows, None] * np.tensordot(weight[rows, : len(y)], inner, 1)
        return total

    def between(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """``u . B v``, for sources by (point, output)."""
        return np.tensordot(u, self.times(v[..., None]), 2)

    def diagonal(self) -> np.ndarray:
        """By (point, node)."""
        return np.sum(
            np.broadcast_arrays(*(w.diagonal()[:, None] * a * b for w, a, b in self._terms)), axis=0
        )

    def trace(self, S: np.ndarray) -> np.ndarray:
        """``tr(B S)``, for a symmetric S on the first points."""
        n, total = len(S), np.zeros(1)
        for weight, left, right in self._terms:
            inner = weight[:n, :n] * S
            inner, few, many = (
                (inner.T, left, right) if left.shape[1] == 1 else (inner, right, left)
            )
            total = total + np.sum(many[:n] * (inner @ few[:n]), axis=0)
        return total

    def summed(self, p: np.ndarray) -> np.ndarray:
        """The sum of ``p B`` over the nodes."""
        total: Any = 0
        for weight, left, right in self._terms:
            if min(left.shape[1], right.shape[1]) == 1:
                total = total + weight * np.outer(
                    *(x @ p if x.shape[1] > 1 else x for x in (left, right))
                )
            else:
                total = total + weight * ((left * p) @ right.T)
        return total


def _terms(found: list[Response], value: Values, points: int) -> list[tuple[np.ndarray, ...]]:
    """Those of a ``Contribution``, for fields with these values."""
    products: dict[Factors, np.ndarray] = {(): np.ones((points, 1))}
    for factors in {side for response in found for side in response[2:]} - {()}:
        products[factors] = reduce(np.multiply, (value(field)[p] for field, p in factors))
    return [(r.weight, products[r.left], products[r.right]) for r in found]


class DeepChannels:
    """One channel of each column of a deep network, as a function of ``size`` standard normals.

    In the wide limit, what a layer's own weights give it is a Gaussian field, independent of all
    others. The numbers fix that field on ``points``, and then on any further point given those.
    """

    def __init__(self, net: Network, points: np.ndarray) -> None:
        found = net.layers.columns
        assert not isinstance(found, str)
        (self._graph, self._columns), self._points = found, points
        self._recursion = recursion(net, self._graph)
        self._block, sizes = Block(self._recursion, points), self._recursion.sizes
        layers = [n for column in self._columns for n in column.layers]
        layers += sorted({*self._graph.spheres.values()} - {*layers})  # an orthogonal readout
        own = (Node(OWN, Field(n), Field(n)) for n in layers)
        self._own = [node for node in own if node in self._graph.rules]
        self._parts = [of_tensor(n, w) for w, n in self._graph.spheres.items()]
        self._plan = self._recursion.planned(
            {x: np.arange(sizes[x.left.layer] ** 2) for x in self._own + self._parts}
        )
        floats = 4 * len(points) ** 2 * sum(map(len, self._plan.pairs.values()))
        fits_in_memory(
            "The preactivations' covariance", floats, "use fewer points or smaller inputs"
        )
        self._roots = [principal(K) for K in self._covariances(self._own, self._block)]
        ranks = [F.shape[1] + len(F) // len(points) for F, _ in self._roots]
        self._ends = np.cumsum([0, *ranks])
        self.size = int(self._ends[-1])
        self.held = max(1, len(self.on_points.responses))
        entries = len(points) ** 2 * self._recursion.plan.widest
        self.groups = 2 ** int(np.clip(math.log2(CACHED / entries), 2, 8))

    def _covariances(
        self, nodes: list[Node], other: Block | None, block: Block | None = None
    ) -> list[np.ndarray]:
        """Each field's, by (position, point) on both axes; or for each point alone."""
        values, found = self._recursion.run(self._plan, block or self._block, other, nodes), []
        for node in nodes:
            P = self._recursion.sizes[node.left.layer]
            K = values[node].reshape(P, P, *values[node].shape[1:])
            found.append(
                K[..., 0].transpose(2, 0, 1)
                if other is None
                else K.swapaxes(1, 2).reshape(P * K.shape[2], -1)
            )
        return found

    def directions(self, X: np.ndarray) -> np.ndarray:
        """The numbers that carry the largest shares of their fields, as rows of the identity."""
        shares = np.zeros(self.size)
        for start, (F, _) in zip(self._ends, self._roots, strict=False):
            shares[start : start + F.shape[1]] = np.sum(F**2, axis=0) / np.sum(F**2)
        best = np.argsort(-shares, kind="stable")[
            : np.clip(np.count_nonzero(shares), 1, _SOBOL_AXES)
        ]
        return (best[:, None] == np.arange(self.size)).astype(float)

    @cached_property
    def _spheres(self) -> list[tuple[int, int, np.ndarray]]:
        """For each orthogonal tensor: its layer, its first number, and the map to its own field.

        That field has the covariance which the tensor gives, and is as near to the layer's as can
        be. So the two terms, which nearly cancel, have nearly the same errors of quadrature.
        """
        found, layers = [], [node.left.layer for node in self._own]
        for node, K in zip(self._parts, self._covariances(self._parts, self._block), strict=True):
            at = layers.index(node.left.layer)
            vectors = self._roots[at][0] / np.linalg.norm(self._roots[at][0], axis=0)
            shape = len(K) // len(self._points), len(self._points), vectors.shape[1]
            found.append((layers[at], self._ends[at], (symmetric_root(K) @ vectors).reshape(shape)))
        return found

    def constraints(self, white: np.ndarray) -> Iterator[Contribution]:
        """What each orthogonal tensor takes away on ``points``. The counts are negative."""
        for w, (layer, start, F) in zip(self._graph.spheres, self._spheres, strict=True):
            y = np.tensordot(F, white[:, start : start + F.shape[2]], (2, 1))
            own = [r for r in self.on_points.to_spheres if r.layer == layer]
            if terms := _terms(own, {Field(layer): y}.__getitem__, len(self._points)):
                yield Contribution(-1 / float(w.dimension), 1, terms)

    def expansion_parameter(self, nodes: Nodes) -> float:
        """The relative mean square of a channel's term in a variance, over the width.

        It is summed over the layers, and taken at the point where it is largest.
        """
        white, p = next(nodes.blocks(0))
        total = np.zeros(len(self._points))
        for B in self.on_points(white):
            terms = np.abs(B.diagonal() + 0 * p)
            means = (terms @ p)[:, None]
            total += (terms / np.where(means, means, 1)) ** 2 @ p * B.layers / B.count
        return float(total.max())

    @property
    def joined(self) -> bool:
        """Whether a skip connection joins two layers' channels."""
        return any(len(column.layers) > 1 for column in self._columns)

    @cached_property
    def on_points(self) -> "_OnPoints":
        return self.extended(None)

    def extended(self, X: np.ndarray | None) -> "_OnPoints":
        """The channels on ``points`` followed by X."""
        n = len(self._points)
        maps = [F.reshape(len(F) // n, n, -1) for F, _ in self._roots]
        maps = [np.pad(F, [(0, 0), (0, 0), (0, len(F))]) for F in maps]
        if X is None:
            return _OnPoints(self, self._block, maps)
        new = Block(self._recursion, X)
        parts = (
            self._roots,
            self._covariances(self._own, new),
            self._covariances(self._own, None, new),
        )
        for at, ((_, whitening), cross, own) in enumerate(zip(*parts, strict=True)):
            known = (cross.T @ whitening).reshape(len(maps[at]), len(X), -1).swapaxes(0, 1)
            rest = symmetric_root(own - known @ known.mT)
            maps[at] = np.hstack([maps[at], np.concatenate([known, rest], axis=2).swapaxes(0, 1)])
        return _OnPoints(self, Block(self._recursion, np.vstack([self._points, X])), maps)


class _OnPoints:
    """The channels on a block's points."""

    def __init__(self, channels: DeepChannels, block: Block, maps: list[np.ndarray]) -> None:
        self._channels, self._block = channels, block
        self.responses, self.to_spheres = responses(channels._recursion, block)
        starts = zip(channels._own, channels._ends, maps, strict=False)
        self._maps = {node.left.layer: (start, F) for node, start, F in starts}

    @np.errstate(all="ignore")
    def values(self, white: np.ndarray) -> Values:
        """From white noise by (node, number), to each field by (position, point, node)."""
        channels, X, layers = self._channels, self._block.X, dict[int, np.ndarray]()
        floats = 2 * len(self.responses) * len(X) * len(white)
        fits_in_memory("The channels at the nodes", floats, "use fewer points or smaller inputs")

        @cache
        def value(field: Field) -> np.ndarray:
            return layers[field.layer] if field.f == z else compiled(field.f)(layers[field.layer])

        for n in sorted(n for column in channels._columns for n in column.layers):
            total = layers[n] = np.zeros((channels._recursion.sizes[n], len(X), len(white)))
            if n in self._maps:
                start, F = self._maps[n]
                total += np.tensordot(F, white[:, start : start + F.shape[2]], (2, 1))
            for path in (path for path in channels._graph.paths[n] if path.weights is None):
                grid = channels._recursion.grids[path]
                for gain, place in zip(grid.gain(X).transpose(2, 0, 1), grid.place.T, strict=True):
                    read = 1 if path.source is None else value(path.source)[place]
                    total += gain[..., None] * read
        return value

    @np.errstate(all="ignore")
    def contributions(self, value: Values) -> list[Contribution]:
        """Those of the columns that have any."""
        found = []
        for count, layers in self._channels._columns:
            own = [r for r in self.responses if r.layer in layers]
            terms = _terms(own, value, len(self._block.X))
            found += [Contribution(float(count), len(layers), terms)] if terms else []
        return found

    def __call__(self, white: np.ndarray) -> list[Contribution]:
        return self.contributions(self.values(white))

    def bias(self, value: Values, p: np.ndarray, rows: slice, alone: bool = False) -> np.ndarray:
        """The kernel's term of order 1/width, between some rows and the first points; or alone."""
        channels = self._channels
        columns = None if alone else slice(len(channels._points))
        return bias(channels._recursion, self._block.X, value, p, channels.groups, rows, columns)


def covariance(
    nodes: Nodes,
    forms: Callable[[np.ndarray], Iterable[tuple[float, np.ndarray, np.ndarray]]],
    cumulant: Callable[..., np.ndarray],
    rtol: float,
    max_nodes: int,
) -> tuple[float, float, float]:
    """The sum of ``factor * cumulant(<a>, <b>, <a b>)`` over forms (factor, a, b).

    With it come its standard error, and what it would be if each a and b were fully correlated and
    nothing were taken away.
    Nodes are added until the standard error is below ``rtol`` times the result.
    """
    rtol, max_nodes = float(positive("rtol", rtol)), integer("max_nodes", max_nodes)
    streams = [nodes.blocks(replica) for replica in range(REPLICAS)]
    sums: Any = 0  # of a, b, a b, |a b|, a^2 and b^2, by (replica, form)
    blocks, goal = 0, min(_FIRST_NODES, max_nodes)
    with progress(desc="fourth cumulant", unit=" nodes") as bar, np.errstate(all="ignore"):
        while True:
            found = []
            for white, p in map(next, streams):
                if not (listed := list(forms(white))):
                    return 0.0, 0.0, 0.0
                factors, a, b = map(np.array, zip(*listed, strict=True))
                found.append(np.array([a, b, a * b, abs(a * b), a * a, b * b]) @ p)
            sums, blocks = sums + np.swapaxes(found, 0, 1), blocks + 1
            bar.update(REPLICAS * nodes.block)
            if (used := blocks * REPLICAS * nodes.block) < goal:
                continue
            *means, size = sums[:4] / blocks
            spreads = np.sqrt(np.abs(sums[4:] / blocks - np.square(means[:2])))
            added = np.maximum(factors, 0)
            bound = float(np.mean(cumulant(0, 0, spreads[0] * spreads[1]) @ added))
            values = cumulant(*means) @ factors
            value, error = float(values.mean()), float(standard_error(values))
            if not math.isfinite(value + error):
                raise ValueError("The cumulant overflows on these points; rescale them.")
            if error <= rtol * max(
                abs(value), _CANCELLATION * np.mean(cumulant(0, 0, size) @ added)
            ):
                return value, error, bound
            if used >= max_nodes:
                warnings.warn(
                    f"With {used:,} nodes the fourth cumulant is {value:.3g} +- {error:.1g}, "
                    f"short of rtol={rtol:g}; raise max_nodes.",
                    ApproximationWarning,
                    stacklevel=4,
                )
                return value, error, bound
            goal = min(2 * used, max_nodes)
