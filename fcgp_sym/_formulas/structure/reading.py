"""What the package reads in a formula."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from ..symbols import Inputs, OrthogonalWeights, Weights
from .channel_sum import ChannelSum, channel_sum
from .channels import Channels, Readout, channels
from .few import FewFilters, few_filters
from .fields import Fields, fields
from .groups import Group, groups
from .layer import Activity, Layer, Link, entries, is_readout, tensors
from .linear_graph import LinearGraph, linear_graph
from .program import finished
from .reader import Draft, Reader
from .scales import Scales, scales
from .wide import COV, OWN, Column, WideGraph, columns, wide_graph
from .windows import Windows, windows

Degrees = dict[Weights | None, float]  # in each tensor, and under None in all together
_TAKE_ORTHOGONAL = (
    "Orthogonal weights work in fc.sample_prior, fc.kernel, fc.train, fc.training_curve, "
    "derive.cumulant and derive.fourth_cumulant. Their wide limit is fc.solve(method='gp') and "
    "fc.learning_curve(method='kernel')."
)


@dataclass(frozen=True)
class Hidden:
    """The tensor W of ``Sigma_W = (S/C) W W'``, and the ``axes`` that make up its fan-in S."""

    weights: Weights
    axes: tuple[int, ...]

    @property
    def fan_in(self) -> sp.Expr:
        return sp.Mul(*(self.weights.shape[axis] for axis in self.axes))

    @property
    def channels(self) -> sp.Expr:
        return sp.Mul(*(n for axis, n in enumerate(self.weights.shape) if axis not in self.axes))


def _degrees(node: sp.Basic, known: dict[str, Degrees]) -> Degrees:
    """A formula's degrees, as written; infinite where it is not a polynomial."""
    if isinstance(node, sp.Indexed):
        own: Degrees = {node.base: 1, None: 1} if isinstance(node.base, Weights) else {}
        return known[node.base.name] if isinstance(node.base, Activity) else own
    if isinstance(node, sp.Sum):
        return _degrees(node.function, known)
    parts = [_degrees(argument, known) for argument in node.args]
    keys = dict.fromkeys(key for part in parts for key in part)
    if node.is_Add or node.is_Mul:
        combined: Any = max if node.is_Add else sum
        return {key: combined(part.get(key, 0) for part in parts) for key in keys}
    if node.is_Pow and node.exp.is_Integer and node.exp > 0:
        return {key: int(node.exp) * degree for key, degree in parts[0].items()}
    return dict.fromkeys(keys, math.inf)


class Reading(Sequence[Layer]):
    """A formula's layers from the input on, and all that follows from them."""

    def __init__(self, net: Any) -> None:
        reader = Reader(net.hidden)
        for entry, formula in net.where.items():
            reader.define(entry, formula)
        scope = {} if net.output is None else {net.output[0]: net.output[2] + 1}
        terms = reader.recognised(reader.terms(net.formula, scope, -len(net.where)), scope)
        ends = {index: (sp.S.Zero, size - 1) for index, size in scope.items()}
        taken = {part.name for part in (*net.weights, net.input, *net.free_symbols)}
        self._layers = finished(reader.drafts, Draft(Activity(sp.Dummy()), terms, ends), taken)
        self._net, self._depth, self._tied = net, reader.depth, reader.tied
        self._wide: dict[str, WideGraph | str] = {}

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    @cached_property
    def orthogonal(self) -> tuple[OrthogonalWeights, ...]:
        """The tensors that are not Gaussian, from the input on."""
        used = dict.fromkeys(w for layer in self for w in layer.weights)
        return tuple(w for w in used if isinstance(w, OrthogonalWeights))

    @property
    def not_gaussian(self) -> str | None:
        """A clause that names those, for a theory that they rule out; None if there are none."""
        names = [w.name for w in self.orthogonal]
        if not names:
            return None
        verb = "is" if len(names) == 1 else "are"
        return f"it needs Gaussian weights, and {', '.join(names)} {verb} orthogonal"

    def require_gaussian(self, what: str) -> None:
        """Refuse orthogonal weights, and say what takes them."""
        if reason := self.not_gaussian:
            raise ValueError(f"{what} does not apply: {reason}. {_TAKE_ORTHOGONAL}")

    @cached_property
    def _degrees(self) -> dict[str, Degrees]:
        known: dict[str, Degrees] = {}
        for layer in self:
            known[layer.name] = _degrees(layer.preactivation, known)
        return known

    @property
    def degree(self) -> float:
        """The degree in all the weights together; infinite if the formula is not a polynomial."""
        return self._degrees[self[-1].name].get(None, 0)

    @property
    def linear_in(self) -> tuple[Weights, ...]:
        """The tensors in which the output is affine, from the readout down."""
        degrees = self._degrees[self[-1].name]
        links = (link for layer in reversed(self) for link in _by_size(layer.links))
        found = dict.fromkeys(link.weight.base for link in links if link.weight is not None)
        return tuple(w for w in found if degrees.get(w) == 1)

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The sets of units that can be permuted without changing the output."""
        return groups(self)

    @cached_property
    def channels(self) -> Channels | None:
        """The output as a sum over identical channels, if it is one."""
        return channels(self, self.groups)

    def _fan_in(self, link: Link) -> tuple[set[int], bool]:
        """The axes of a weight that move over the input, and whether over its last axis."""
        assert link.weight is not None
        patches = {layer.name: len(layer.channels) for layer in self}
        inputs = entries(link.body, Inputs)
        places = [index for x in inputs for index in x.indices]
        for entry in entries(link.reads, Activity):
            places += entry.indices[patches[entry.base.name] :]
        count, heads = Counter(link.weight.indices), self[-1].entry.indices
        axes = {
            axis: index
            for axis, index in enumerate(link.weight.indices)
            if index.is_Symbol and count[index] == 1 and index not in heads
            if sp.Tuple(*places).has(index)
        }
        return set(axes), any(x.indices[-1].has(*axes.values()) for x in inputs)

    @cached_property
    def hidden(self) -> Hidden | None:
        """The weights that read the input, with their ``fan_in`` and ``channels``; or None.

        Unless the network names them, a tensor with channels wins, then the one inside the most
        sums, and then the one that reads the input's last axis. A tie has no winner.
        """
        axes: dict[Weights, set[int]] = {}
        last: dict[Weights, bool] = {}
        for link in (link for layer in self for link in layer.links):
            if link.weight is None:
                continue
            w, (found, is_last) = link.weight.base, self._fan_in(link)
            axes[w], last[w] = axes.get(w, found) & found, last.get(w, False) or is_last
        ranks = {
            w: (w == self._net.hidden, len(found) < len(w.shape), self._depth[w], last[w])
            for w, found in axes.items()
            if found
        }
        best = [w for w, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) != 1 or (best[0] != self._net.hidden and best[0] in self._tied):
            return None
        return Hidden(best[0], tuple(sorted(axes[best[0]])))

    def require_hidden(self) -> Hidden:
        """``hidden``, or an error that says how to get one."""
        if self.hidden is None:
            raise ValueError(
                "net has no hidden layer that stands out, so it has no weight covariance. That "
                "needs a tensor with an index that, wherever the tensor appears, it shares with "
                "the input. Of several, name one with fc.Network(expr, hidden=w), or put it in an "
                "inner sum of its own."
            )
        return self.hidden

    @cached_property
    def beside(self) -> tuple[Link, ...]:
        """The output's terms that read no layer, and whose weights no other term depends on."""
        *inner, last = self
        direct, reading = sp.sift(last.links, lambda link: link.reads == 1, binary=True)
        used = tensors(reading, inner)
        return tuple(x for x in direct if x.weight is None or x.weight.base not in used)

    @property
    def has_readout(self) -> bool:
        """Whether each term of the output has a weight that no earlier layer uses."""
        return is_readout(self[-1].links, self[:-1])

    @property
    def own_readouts(self) -> bool:
        """Whether there is one output, or each reads the same layers through weights of its own."""
        last = self[-1]
        (head,) = last.entry.indices

        def is_own(link: Any) -> bool:
            places = [index for index in link.weight.indices if index.has(head)]
            return places == [head] and not sp.Tuple(link.gain, link.reads).has(head)

        return last.width == 1 or (self.has_readout and all(map(is_own, last.links)))

    @cached_property
    def split(self) -> Channels:
        """``channels`` if they are independent. Else all but ``beside`` is one, without axes."""
        if self.channels is not None and self.channels.independent:
            return self.channels
        links = tuple(link for link in self[-1].links if link not in self.beside)
        return Channels(sp.S.One, {}, self[:-1], links, self.beside, None)

    @cached_property
    def two_layers(self) -> tuple[Channels, Readout] | None:
        """The network as a linear readout of independent channels that have weights; or None."""
        readout = None if self.orthogonal else self.split.readout
        return (self.split, readout) if readout and readout.unit.has(Weights) else None

    @cached_property
    def scales(self) -> Scales:
        """The layers that rescale the output."""
        return scales(self, self.beside)

    @cached_property
    def windows(self) -> Windows | None:
        """The few numbers of a plain chain of dense layers or a sum of squares; else None."""
        if self.orthogonal:
            return None
        return windows(self, self.beside, self.hidden.weights if self.hidden else None)

    @cached_property
    def channel_sum(self) -> ChannelSum | str:
        """One channel on one window, for the large-data equations; or why there is none."""
        if self[-1].channels:
            return f"it has {self[-1].width} outputs"
        return self.not_gaussian or channel_sum(self.channels, self.windows)

    @cached_property
    def linear_graph(self) -> LinearGraph | str:
        """A linear network of any depth, for the large-data equations; or why it is none."""
        if self[-1].channels:
            return f"it has {self[-1].width} outputs"
        return self.not_gaussian or linear_graph(self, self.windows)

    @cached_property
    def fields(self) -> Fields | str:
        """The network as ``F(lambda, a)``, or the reason why it is not one."""
        return fields(self[:-1], self[-1].links, self[-1].channels)

    def few_filters(self, most: int) -> FewFilters | str:
        """The same written out, if it has one output and at most so many fields; or why not."""
        if self[-1].channels:
            return f"it has {self[-1].width} outputs"
        return few_filters(self.fields, most)

    def wide(self, kind: str = COV) -> WideGraph | str:
        """The recursion of a kernel at infinite width, or the reason why there is none."""
        if kind not in self._wide:
            self._wide[kind] = wide_graph(self, kind)
        return self._wide[kind]

    @cached_property
    def columns(self) -> tuple[WideGraph, tuple[Column, ...]] | str:
        """The wide channels that make the kernel fluctuate, with their graph; or why none do."""
        graph = self.wide(OWN)
        return graph if isinstance(graph, str) else columns(graph)


def _by_size(links: Sequence[Link]) -> list[Link]:
    return sorted(links, key=lambda link: -len(link.over))
