"""``net.layers``: the reading of a formula, with the theories that apply to it."""

import math
from collections.abc import Callable
from functools import reduce
from textwrap import fill

import sympy as sp

from ..._base.checks import choice
from ..._base.rounding import inline
from ..symbols import Weights
from .layer import Limits
from .reading import Reading

NO_SADDLE = (
    "fc.learning_curve(net, teacher, n=..., noise=...) gives its curve all the same, and fc.solve "
    "works on data."
)


def _series(layers: Reading, order: int | None) -> str | None:
    if layers.degree < math.inf:
        if order is None and layers.degree > 2:
            return (
                f"net has degree {layers.degree} in its weights, and beyond two the series of "
                "cumulants cannot be summed; truncate it by passing order=4"
            )
        return None
    if order is not None and order < 4:
        return None
    if isinstance(found := layers.wide() if layers.two_layers else layers.columns, str):
        return f"the fourth cumulant needs two layers, or a stack of wide ones, but {found}"
    if order is None or order > 5:
        return (
            f"order={order} is out of reach, because net is not polynomial in its weights: only "
            "its cumulants through the fourth are derived. Pass order=4, or order=2 for the "
            "Gaussian process"
        )
    return None


def _orders(node: sp.Expr) -> set[int]:
    """The degrees in the weights of a polynomial's terms."""
    if not node.has(Weights):
        return {0}
    if isinstance(node, sp.Indexed):
        return {1}
    if isinstance(node, sp.Sum):
        return _orders(node.function)
    factors = [node.base] * int(node.exp) if node.is_Pow else node.args
    parts = [_orders(part) for part in factors]
    if node.is_Add:
        return set().union(*parts)
    return reduce(lambda left, right: {a + b for a in left for b in right}, parts)


def _self_consistent(layers: Reading, order: int | None) -> str | None:
    channels = layers.channels
    if layers.degree == math.inf:
        reason = "it is not polynomial in its weights"
    elif layers.degree > 2:
        reason = f"it has degree {layers.degree} in its weights"
    elif channels is None or channels.shared:
        reason = "its terms do not fall into independent channels"
    elif not channels.rest_is_affine:
        reason = f"{channels.rest} stands beside its channels"
    elif _orders(sp.expand(channels.output)) - {0} != {2}:
        reason = f"a channel, {channels.output}, is not a quadratic form"
    else:
        return None
    return (
        "net must be a sum over identical channels, each a quadratic form in its own weights, as "
        f"LinearCNN and QuadraticFCN are, but {reason}"
    )


def _renormalised(layers: Reading, order: int | None) -> str | None:
    if layers.scales.counts or layers.scales.first is not None:
        return None
    return "its output is not a weighted sum of a layer, so no layer sets the kernel's scale"


def _cavity(layers: Reading, order: int | None) -> str | None:
    for link in (link for layer in layers for link in layer.links if link.jumps):
        return f"{link.reads} is not continuous, and its particles move along gradients"
    if layers.channels is None and not (len(layers) > 2 and layers.split.linear_in):
        return f"{layers[-1].preactivation} is not a sum over identical channels or heads"
    return None if layers.split.links else "it has no channels with weights"


_THEORIES: dict[str, Callable[[Reading, int | None], str | None]] = {
    "gp": lambda layers, order: None,
    "saddle": _series,
    "one-loop": _series,
    "self-consistent": _self_consistent,
    "renormalised": _renormalised,
    "cavity": _cavity,
}


class Layers(Reading):
    """A network's layers from the input on; the last is the output. It prints as a table.

    Each layer has ``weights``, ``channels``, ``patches``, a ``preactivation`` and an
    ``activation``. They do not depend on how the formula orders, nests or names its sums.
    """

    def why_not(self, method: str, order: int | None = None) -> str | None:
        """A clause that names what in the formula is in a theory's way; None if nothing is.

        ``order`` is where the series of cumulants is cut. Sizes may be symbolic.
        """
        if choice("method", method, _THEORIES) != "gp" and self.not_gaussian:
            return self.not_gaussian
        return _THEORIES[method](self, order)

    @property
    def why_no_large_data(self) -> str | None:
        """A clause that names what keeps the large-data equations from it; None if nothing does."""
        found = self.channel_sum
        if not isinstance(found, str):
            return (
                f"a channel, {inline(found.g)}, grows faster than the square of its weights, so "
                "its tilted prior cannot be normalised, and there is no saddle point"
                if found.grows_too_fast
                else None
            )
        if not isinstance(graph := self.linear_graph, str):
            return None
        return found if graph == found or self.degree == math.inf else f"{found}, and {graph}"

    def __repr__(self) -> str:
        def ranges(limits: Limits) -> str:
            return ", ".join(f"{index} < {last + 1}" for index, _, last in limits) or "-"

        rows = [["layer", "weights", "channels", "patches", "activation", "preactivation"]]
        for layer in self:
            weights = ", ".join(w.name for w in layer.weights) or "-"
            activation = "-" if layer is self[-1] else inline(layer.activation or "several")
            shape = ranges(layer.channels), ranges(layer.patches)
            rows.append([layer.name, weights, *shape, activation, inline(layer.preactivation)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if (hidden := self.hidden) is not None:
            lines.append(f"hidden weights: {hidden.weights.name}, with fan-in {hidden.fan_in}")
        reasons = {method: self.why_not(method) for method in _THEORIES}
        if not (reasons["cavity"] or self.split.axes):
            reasons["cavity"] = "its channels share weights, so that name only samples the network"
        fitting = ", ".join(repr(method) for method, reason in reasons.items() if not reason)
        lines.append(f"methods: {fitting}{'' if self.orthogonal else ', and fc.sample'}")
        refused = [f"not {method!r}: {reason}" for method, reason in reasons.items() if reason]
        if reason := self.why_no_large_data:
            refused.append(f"large-data equations: none, as {reason}")
        else:
            closed = isinstance(self.channel_sum, str) or self.channel_sum.quadratic
            refused.append(
                f"large-data equations: yes, in {'closed form' if closed else 'order parameters'}"
            )
        return "\n".join([*lines, *(fill(text, 100, subsequent_indent="  ") for text in refused)])
