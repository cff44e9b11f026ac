"""Which weights are a network's hidden layer."""

from collections.abc import Iterator
from functools import lru_cache

import sympy as sp

from .network import Network
from .symbols import Inputs, Weights


def _entries(node: sp.Basic, depth: int = 0) -> Iterator[tuple[sp.Indexed, int, sp.Basic]]:
    """Each weight entry, with the number of sums around it and the product that it stands in."""
    depth += isinstance(node, sp.Sum)
    for argument in node.args:
        if isinstance(argument, sp.Indexed) and isinstance(argument.base, Weights):
            yield argument, depth, node
        elif argument.has(Weights):
            yield from _entries(argument, depth)


@lru_cache(maxsize=256)
def find_hidden_layer(net: Network) -> tuple[Weights, tuple[int, ...]] | None:
    """The tensor that reads the input, and its fan-in axes; None if there is no such tensor.

    An axis is fan-in if, wherever the tensor appears, its index is shared with the input and with
    no other weight. A tensor with channels wins, then the innermost, and then the one that reads
    the input's last axis. A tie has no winner.
    """
    axes: dict[Weights, set[int]] = {}
    rank: dict[Weights, tuple[int, bool]] = {}
    for entry, depth, product in _entries(net.expr):
        beside = sp.Mul(*(f for f in sp.Mul.make_args(product) if f != entry))
        others = beside.atoms(sp.Indexed) if product.is_Mul else set()
        data = [other for other in others if isinstance(other.base, Inputs)]
        read = {
            axis
            for axis, index in enumerate(entry.indices)
            if index.is_Symbol
            and entry.indices.count(index) == 1
            and any(other.has(index) for other in data)
            and not any(other.has(index) for other in others if other not in data)
            and not (net.output is not None and index == net.output[0])
        }
        axes[entry.base] = axes.get(entry.base, read) & read
        last = any(other.indices[-1].has(entry.indices[a]) for other in data for a in read)
        rank[entry.base] = max(rank.get(entry.base, (0, False)), (depth, last))
    scores = {w: (len(axes[w]) < len(w.shape), *rank[w]) for w in net.weights if axes[w]}
    best = [w for w, score in scores.items() if score == max(scores.values())]
    return (best[0], tuple(sorted(axes[best[0]]))) if len(best) == 1 else None


def hidden_layer(net: Network) -> tuple[Weights, tuple[int, ...]]:
    """The tensor W of ``Sigma_W = (S/C) W W'``, and the axes that make up its fan-in S."""
    if (found := find_hidden_layer(net)) is None:
        raise ValueError(
            "net has no hidden layer that stands out, so it has no weight covariance. That needs a "
            "tensor with an index that, wherever the tensor appears, it shares with the input "
            "alone. Of several such tensors, put the one that is meant in an inner sum of its own, "
            "as in a[c] * Sum(w[c, s] * x[s], ...)."
        )
    return found
