"""The networks that have large-data equations, as the few numbers that those depend on."""

import itertools
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import sympy as sp

from ..._networks.activations import z
from ..._networks.network import Network
from ..._networks.structure import Layer, Limits, Link
from ..._networks.symbols import Inputs
from .._core.common import network_step
from .._core.derivation import Step

SUPPORTED = (
    "They need one output and no biases, and hidden units that treat all entries of a Gaussian "
    "input alike: a fully connected network or a CNN without overlaps or pooling, with one hidden "
    "layer or several linear ones, or a sum of squares such as QuadraticFCN. fc.solve works on "
    "data for the others."
)
_MOST_LISTED = 10**5


@dataclass(frozen=True)
class Windows:
    """Hidden layers of these ``widths`` act alike on N windows of S entries, which do not overlap.

    ``var_w`` is S times the variance of the weights that are named ``hidden``. ``var_a`` holds all
    other variances and constant factors, so that a linear network has ``Var f = var_a var_w``. With
    no readout weights, ``f = gain * sum of activations + offset |x|^2`` and ``var_a`` is None.
    """

    N: sp.Expr
    S: sp.Expr
    widths: tuple[sp.Expr, ...]
    activation: sp.Expr
    var_a: sp.Expr | None
    var_w: sp.Expr
    hidden: str
    gain: sp.Expr = sp.S.One
    offset: sp.Expr = sp.S.Zero

    @property
    def C(self) -> sp.Expr:
        return self.widths[0]

    @property
    def linear(self) -> bool:
        return self.activation == z

    @property
    def values(self) -> dict[str, sp.Expr]:
        return {name: getattr(self, name) for name in ("N", "S", "C", "var_a", "var_w")}

    def steps(self, net: Network) -> list[Step]:
        """The opening of a derivation, which says how an unusual spelling was read."""
        if self.hidden.startswith("w") and net.input.shape in ((self.S,), (self.N, self.S)):
            return [network_step(net)]
        reading = (
            f"With {self.hidden} as the hidden weights, it has {self.C} channels on {self.N} "
            f"windows of {self.S} entries, which do not overlap."
        )
        return [network_step(net), Step(reading)]


def _count(limits: Limits) -> sp.Expr:
    return sp.expand(sp.Mul(*(last - first + 1 for _, first, last in limits)))


def _in_mixed_radix(place: sp.Expr, sizes: dict[sp.Symbol, sp.Expr]) -> bool:
    """Whether, in some order, each index moves by more than those before it span."""
    strides = {index: abs(place.diff(index)) for index in sizes if place.has(index)}
    span = sp.S.One
    while strides and not sp.Tuple(*strides.values()).has(*sizes):
        fitting = [i for i, stride in strides.items() if sp.expand(stride - span).is_nonnegative]
        lowest = [
            i for i in fitting if all((strides[j] - strides[i]).is_nonnegative for j in fitting)
        ]
        if not (chosen := lowest or [i for i in fitting if strides[i] == span]):
            return False
        span += strides.pop(chosen[0]) * (sizes[chosen[0]] - 1)
    return not strides


def _reads_once(entry: sp.Indexed | None, own: Limits, others: Limits = ()) -> bool:
    """Whether each value of the ``own`` indices gives another entry, whatever the others are."""
    sizes = {index: last - first + 1 for index, first, last in own if last != first}
    if entry is None or any(entry.has(index) and last != first for index, first, last in others):
        return False
    places = [place for place in entry.indices if place.is_polynomial(*sizes)]
    known = sp.Tuple(*(place for place in places if _in_mixed_radix(place, sizes)))
    if all(known.has(index) for index in sizes):
        return True
    if not (count := _count(own)).is_Integer or count > _MOST_LISTED:
        return False
    ranges = [
        [(index, sp.Integer(k)) for k in range(first, last + 1)] for index, first, last in own
    ]
    return len({entry.xreplace(dict(at)) for at in itertools.product(*ranges)}) == count


def _plain_gain(gain: sp.Expr, *limits: sp.Tuple) -> bool:
    return not gain.has(sp.Indexed, *(index for index, first, last in limits if last != first))


def _dense(link: Link, below: Layer, layer: Layer) -> bool:
    """Whether the link reads all of the layer below, with a weight of its own for each entry."""
    summed = _count(below.channels) * _count(below.patches) / _count(layer.patches)
    everything = (*link.over, *layer.channels, *layer.patches)
    return (
        link.source is not None
        and link.source.base == below.entry.base
        and sp.cancel(_count(link.over) - summed) == 0
        and _plain_gain(link.gain, *everything)
        and _reads_once(link.source, (*link.over, *layer.patches), layer.channels)
        and (
            link.weight is None
            or _reads_once(link.weight, (*link.over, *layer.channels), layer.patches)
        )
    )


def _offset(link: Link, entries: sp.Expr) -> sp.Expr | None:
    """The factor of a link that is a multiple of ``|x|^2``."""
    factor, total = link.gain.as_independent(sp.Sum, as_Add=False)
    if link.weight is not None or not isinstance(total, sp.Sum) or link.over:
        return None
    inner, square = total.function.as_independent(sp.Indexed, as_Add=False)
    entry, power = square.as_base_exp()
    whole = isinstance(entry, sp.Indexed) and power == 2 and _count(total.limits) == entries
    plain = (
        whole and _reads_once(entry, total.limits) and _plain_gain(factor * inner, *total.limits)
    )
    return factor * inner if plain else None


def _read(net: Network) -> Windows | None:
    layers = net.layers
    beside = [link for link in layers[-1].links if link.reads == 1]
    links = [link for layer in layers for link in layer.links if link not in beside]
    if net.output is not None or len(layers) < 2 or len(links) != len(layers):
        return None
    first, entering = layers[0], links[0]
    upper: list[Any] = [*links[1:]]  # each has a weight and an activation, once _dense holds
    single = {s: s.doit() for s in entering.gain.atoms(sp.Sum) if _count(s.limits) == 1}
    gain, entry = entering.gain.xreplace(single).as_independent(sp.Indexed, as_Add=False)
    tensors = [link.weight.base for link in links if link.weight is not None]
    if not (
        isinstance(entry, sp.Indexed)
        and isinstance(entry.base, Inputs)
        and len(set(tensors)) == len(tensors)
        and _plain_gain(gain, *entering.over, *first.channels, *first.patches)
        and _reads_once(entry, (*entering.over, *first.patches), first.channels)
        and _reads_once(entering.weight, (*entering.over, *first.channels), first.patches)
        and all(map(_dense, upper, layers, layers[1:]))
        and all(_count(layer.patches) == _count(first.patches) for layer in layers[:-1])
    ):
        return None
    N, S, w = _count(first.patches), _count(entering.over), tensors[0]
    widths, activation = tuple(layer.width for layer in layers[:-1]), upper[0].activation
    found = Windows(N, S, widths, activation.subs(z, gain * z), None, S * w.variance, w.name)
    if len(tensors) < len(links):
        offsets = [_offset(link, S) for link in beside]
        squares = sp.cancel(found.activation / z**2)
        if len(links) > 2 or N != 1 or squares.has(z) or None in offsets:
            return None
        if offsets and sp.expand(sp.Mul(*net.input.shape) - S) != 0:
            return None
        return replace(found, activation=z**2, gain=squares * upper[0].gain, offset=sum(offsets))
    if beside:
        return None
    var_a = N * sp.Mul(*widths, *(link.gain**2 * link.weight.base.variance for link in upper))
    slopes = sp.cancel(gain * sp.Mul(*(link.activation / z for link in upper)))
    if slopes.has(z) or not all(link.activation.is_polynomial(z) for link in upper):
        return replace(found, var_a=var_a) if len(upper) == 1 else None
    found = replace(found, activation=z, var_a=var_a * slopes**2)
    if len(upper) == 1 and layers.hidden is not None and layers.hidden.weights == tensors[1]:
        var_w = N * tensors[1].variance  # the windows are the columns of the input, not its rows
        var_a = found.var_a * found.var_w / var_w
        return replace(found, N=S, S=N, var_a=var_a, var_w=var_w, hidden=tensors[1].name)
    return found


@lru_cache(maxsize=256)
def windows(net: Network) -> Windows:
    """Sum up ``net.layers``, or raise an error that says which networks have such equations."""
    if (found := _read(net)) is None:
        raise ValueError(f"net has no closed large-data equations. {SUPPORTED}")
    if 0 in (found.var_a, found.var_w):
        raise ValueError("net has a layer of variance zero, so it learns nothing; raise that.")
    return found
