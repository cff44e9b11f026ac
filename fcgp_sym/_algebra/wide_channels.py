"""Which channels of a deep network make its kernel fluctuate, at leading order in the widths."""

from functools import lru_cache
from typing import NamedTuple

import sympy as sp
from scipy.cluster.hierarchy import DisjointSet

from .._networks.activations import jumps
from .._networks.network import Network
from .wide import OWN, Moments, moments


class Column(NamedTuple):
    """Layers that share their ``count`` channels, as those with a skip connection do."""

    count: sp.Expr
    layers: tuple[int, ...]


def _obstacle(graph: Moments) -> str | None:
    if not graph.gaussian[-1] or graph.positions[-1]:
        return "its outputs do not each have a linear readout of their own"
    seen: dict[sp.Basic, int] = {}
    for n, path in ((n, path) for n, paths in enumerate(graph.paths) for path in paths):
        if path.weights is not None and seen.setdefault(path.weights, n) != n:
            return f"the weights {path.weights.name} are in two layers"
        if path.source is None:
            continue
        below, f = path.source
        layer = graph.layers[below]
        width = sp.Mul(*(layer.channels[axis][2] + 1 for axis in graph.axes[below]))
        if path.count != (None if path.weights is None else width):
            return f"{graph.layers[n].name} does not weight and sum all channels of {layer.name}"
        if graph.level[below] > 1 and jumps(f):
            return f"{f} jumps"
    return None


@lru_cache(maxsize=64)
def columns(net: Network) -> tuple[Moments, tuple[Column, ...]] | str:
    """The graph of moments and the columns that its weights read; or what is in the way."""
    if isinstance(graph := moments(net, OWN), str):
        return graph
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
