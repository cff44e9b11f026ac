"""A network whose units treat all entries of the input alike, as a few numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy as sp

from ..activations import z
from ..symbols import Inputs, Weights
from .dense import constant, dense_gain, reads_once, terms_in
from .layer import Layer, Link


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


def _offset(link: Link, entries: sp.Expr) -> sp.Expr | None:
    """The factor of a link that is a multiple of ``|x|^2``."""
    factor, total = link.gain.as_independent(sp.Sum, as_Add=False)
    if link.weight is not None or not isinstance(total, sp.Sum) or link.over:
        return None
    inner, square = total.function.as_independent(sp.Indexed, as_Add=False)
    entry, power = square.as_base_exp()
    whole = isinstance(entry, sp.Indexed) and power == 2 and terms_in(total.limits) == entries
    once = whole and reads_once(entry, total.limits)
    return constant(factor * inner, *total.limits) if once else None


def windows(
    layers: Sequence[Layer], beside: Sequence[Link], hidden: Weights | None
) -> Windows | None:
    """None unless the layers are one chain of fully connected links, with one output."""
    links = [link for layer in layers for link in layer.links if link not in beside]
    if layers[-1].channels or len(layers) < 2 or len(links) != len(layers):
        return None
    first, entering = layers[0], links[0]
    upper: list[Any] = [*links[1:]]  # each has a weight and an activation, once it is dense
    single = {s: s.doit() for s in entering.gain.atoms(sp.Sum) if terms_in(s.limits) == 1}
    gain, entry = entering.gain.xreplace(single).as_independent(sp.Indexed, as_Add=False)
    gain = constant(gain, *entering.over, *first.channels, *first.patches)
    gains: list[Any] = [*map(dense_gain, upper, layers, layers[1:])]
    tensors = [link.weight.base for link in links if link.weight is not None]
    if not (
        isinstance(entry, sp.Indexed)
        and isinstance(entry.base, Inputs)
        and len(set(tensors)) == len(tensors)
        and None not in (gain, *gains)
        and reads_once(entry, (*entering.over, *first.patches), first.channels)
        and reads_once(entering.weight, (*entering.over, *first.channels), first.patches)
        and all(terms_in(layer.patches) == terms_in(first.patches) for layer in layers[:-1])
    ):
        return None
    N, S, w = terms_in(first.patches), terms_in(entering.over), tensors[0]
    widths, activation = tuple(layer.width for layer in layers[:-1]), upper[0].activation
    found = Windows(N, S, widths, activation.subs(z, gain * z), None, S * w.variance, w.name)
    if len(tensors) < len(links):
        offsets = [_offset(link, S) for link in beside]
        squares = sp.cancel(found.activation / z**2)
        if len(links) > 2 or N != 1 or squares.has(z) or None in offsets:
            return None
        if offsets and sp.expand(sp.Mul(*entry.base.shape) - S) != 0:
            return None
        return replace(found, activation=z**2, gain=squares * gains[0], offset=sum(offsets))
    if beside:
        return None
    var_a = N * sp.Mul(*widths, *(v.variance for v in tensors[1:])) * sp.Mul(*gains) ** 2
    slopes = sp.cancel(gain * sp.Mul(*(link.activation / z for link in upper)))
    if slopes.has(z) or not all(link.activation.is_polynomial(z) for link in upper):
        return replace(found, var_a=var_a) if len(upper) == 1 else None
    found = replace(found, activation=z, var_a=var_a * slopes**2)
    if len(upper) == 1 and hidden == tensors[1]:
        var_w = N * tensors[1].variance  # the windows are the columns of the input, not its rows
        var_a = found.var_a * found.var_w / var_w
        return replace(found, N=S, S=N, var_a=var_a, var_w=var_w, hidden=tensors[1].name)
    return found
