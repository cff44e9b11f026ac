"""What a parameter is for, where the operator that takes it says so."""

import math

from torch.fx import Graph, Node

from .graph import name_of

_NORMS = {"layer_norm", "rms_norm", "batch_norm"}
_LAYERS = {"linear", "conv1d", "conv2d"}


def _sources(node: Node, points: Node) -> set[Node]:
    """All that a node is computed from; nothing if it depends on the ``points``."""
    found, waiting = {node}, [node]
    while waiting and points not in found:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting += new
    return set() if points in found else found


def in_norms(graph: Graph, points: Node) -> set[Node]:
    """The sources of the norms' gains and shifts."""
    norms = (node for node in graph.nodes if name_of(node) in _NORMS)
    parts = (part for norm in norms for part in norm.all_input_nodes[1:])
    return set().union(*(_sources(part, points) for part in parts))


def in_layers(graph: Graph, points: Node) -> dict[Node, int | None]:
    """The fan-in of each layer's weight, and None for its bias. The first use counts.

    A weight may be a part of a parameter, as in attention, or a function of it.
    """
    found: dict[Node, int | None] = {}
    for layer in (node for node in graph.nodes if name_of(node) in _LAYERS):
        weight, *bias = layer.args[1:3]
        inner = weight.meta["val"].shape[1:]
        for source in _sources(weight, points):
            if source.op == "placeholder" and inner and source.meta["val"].shape[1:] == inner:
                found.setdefault(source, math.prod(inner))
        for source in _sources(bias[0], points) if any(bias) else ():
            if source.op == "placeholder" and source.meta["val"].ndim == 1:
                found.setdefault(source, None)
    return found
