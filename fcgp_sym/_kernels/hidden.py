"""The kernel of a hidden layer at given weights."""

import math
from functools import lru_cache

import numpy as np

from .._base.blocks import LARGE, blocks
from .._base.checks import fits_in_memory, integer
from .._codegen.network import CompiledFormula, Tensors, compiled, require_finite
from .._formulas.activations import z
from .._formulas.formula import Formula
from .._formulas.structure.layer import renamed

_WORK = 2 * 10**8  # numbers handled for one mean
_DRAWS = 64, 2**14  # its fewest and most draws


def hidden_layer(net: Formula, layer: object) -> int:
    """A hidden layer's number, from 1, given that or its name in ``net.layers``."""
    names = [each.name for each in net.layers][:-1]
    if not names:
        raise ValueError("net has no hidden layer; print(net.layers) shows how it was read.")
    if isinstance(layer, str) and layer in names:
        return names.index(layer) + 1
    if isinstance(layer, str) or integer("layer", layer) > len(names):
        known = ", ".join(f"{number} or {name!r}" for number, name in enumerate(names, start=1))
        raise ValueError(f"layer must be a hidden layer of net ({known}), not {layer!r}.")
    return integer("layer", layer)


@lru_cache(maxsize=32)
def layer_output(net: Formula, number: int, one_channel: bool = False) -> CompiledFormula:
    """A layer after its activation; the layer itself, if it is read in several ways."""
    layers = list(net.layers.split.layers if one_channel else net.layers)[:number]
    top = layers[-1]
    output = top.entry if top.activation is None else renamed(top.activation, {z: top.entry})
    return CompiledFormula(net, output, (*top.channels, *top.patches), layers)


def mean_kernel(
    net: Formula, number: int, weights: Tensors, points: np.ndarray, *, one_channel: bool = False
) -> np.ndarray:
    """The average of ``h h'`` over some draws, and over the layer's channels and positions.

    With ``one_channel``, the weights are draws of one channel of ``net.layers.split``.
    """
    model, n = layer_output(net, number, one_channel), len(points)
    fits_in_memory(f"The {n:,} x {n:,} kernel", 3 * n * n, "pass fewer points")
    own = {name: weights[name] for name in model.shapes}
    count, width = max(map(len, own.values()), default=1), math.prod(model.output_shape)
    total = np.zeros((n, n))
    for some in blocks(count, n * width, LARGE):
        h = require_finite(model.outputs({name: w[some] for name, w in own.items()}, points))
        h = np.moveaxis(h, 1, 0).reshape(n, -1)
        total += h @ h.T
    return total / (count * width)


def affordable(net: Formula, points: int) -> int:
    """How many draws to average. A wide network needs few, as it averages over its own units."""
    model = compiled(net)
    return int(np.clip(_WORK / (points * model.program.width + model.size), *_DRAWS))


def prior_kernel(net: Formula, number: int, points: np.ndarray) -> np.ndarray:
    """The prior mean of ``h h' / width``, from seeded draws."""
    model, count, rng = compiled(net), affordable(net, len(points)), np.random.default_rng(0)
    sizes = [some.stop - some.start for some in blocks(count, model.size)]
    parts = (size * mean_kernel(net, number, model.prior(rng, size), points) for size in sizes)
    return sum(parts, start=np.zeros(())) / count
