"""A network as identical independent channels and a Gaussian rest."""

from typing import NamedTuple

import sympy as sp

from ..._networks.activations import jumps, z
from ..._networks.network import Network
from ..._networks.structure import Activity, Layer, Link, entries, renamed, summed
from ..._networks.structure.layer import only_entry
from ..._networks.symbols import Weights

_STEPS = sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.Piecewise


class Split(NamedTuple):
    """``count`` channels, each the sum of ``links`` over ``layers``, and the ``beside`` links.

    Channels that share weights are not independent. They make up one channel, with all that they
    share, and ``axes`` is empty. ``readout`` names the tensors that the links are linear in.
    """

    count: sp.Expr
    axes: dict[str, tuple[int, ...]]
    layers: tuple[Layer, ...]
    links: tuple[Link, ...]
    beside: tuple[Link, ...]
    readout: tuple[str, ...]


def total(links: tuple[Link, ...]) -> sp.Expr:
    return sp.Add(*(summed(link.body, link.over) for link in links))


def tensors(links: tuple[Link, ...], layers: tuple[Layer, ...] = ()) -> list[Weights]:
    """The weights of some links and layers, by name."""
    every = (*links, *(link for layer in layers for link in layer.links))
    return sorted({link.weight.base for link in every if link.weight is not None}, key=str)


def split(net: Network) -> Split:
    found, (*layers, last) = net.layers.channels, net.layers
    if found and not found.shared and found.rest_is_affine:
        count, axes, inner = found.count, found.axes, found.layers
        links, beside = found.links, found.beside
    else:
        count, axes, inner = sp.S.One, {}, tuple(layers)
        used = tensors(tuple(link for link in last.links if link.reads != 1), inner)
        beside = tuple(
            link
            for link in last.links
            if link.reads == 1 and (link.weight is None or link.weight.base not in used)
        )
        links = tuple(link for link in last.links if link not in beside)
    top, below = tensors(links), tensors((), inner)
    linear = below and all(link.weight is not None for link in links) and not {*top} & {*below}
    return Split(count, axes, inner, links, beside, tuple(w.name for w in top if linear))


def _jumps(expr: sp.Basic) -> bool:
    if not (isinstance(expr, sp.Expr) and expr.has(*_STEPS) and entries(expr, Activity)):
        return isinstance(expr, sp.Tuple) and any(map(_jumps, expr))
    if (entry := only_entry(expr)) is not None:
        return jumps(renamed(expr, {entry: z}))
    if expr.is_Mul and len(groups := sp.sift(expr.args, only_entry)) > 1:
        return any(_jumps(sp.Mul(*group)) for group in groups.values())
    if isinstance(expr, sp.Piecewise) and not any(case.cond.has(Activity) for case in expr.args):
        return any(_jumps(case.expr) for case in expr.args)
    return isinstance(expr, _STEPS) or any(map(_jumps, expr.args))


def why_not(net: Network) -> str | None:
    """A clause that says what keeps the cavity method from a network; None if nothing does."""
    layers = net.layers
    for link in (link for layer in layers for link in layer.links):
        if _jumps(link.reads):
            return f"{link.reads} is not continuous, and its particles move along gradients"
    if layers.channels is None and not (len(layers) > 2 and split(net).readout):
        return f"{layers[-1].preactivation} is not a sum over identical channels or heads"
    if not split(net).links:
        return "it has no channels with weights"
    return None
