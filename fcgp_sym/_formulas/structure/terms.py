"""Summed products, and how to tell that two spellings of one are the same."""

import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import sympy as sp

from .layer import Activity, bound_in, entries, limits_of, renamed, summed

Sizes = dict[sp.Symbol, sp.Expr]
ONE = sp.S.One


@cache
def _slot(name: str, number: int) -> sp.Dummy:
    return sp.Dummy(name, integer=True)


def in_order(expr: sp.Basic, among: Collection[sp.Symbol]) -> list[sp.Symbol]:
    """The indices that a formula uses, in an order that does not depend on their names."""
    walks = map(sp.preorder_traversal, [*(sp.Tuple(*e.indices) for e in entries(expr)), expr])
    nodes = (node for walk in walks for node in walk if isinstance(node, sp.Symbol))
    return [index for index in dict.fromkeys(nodes) if index in among]


def closed_sum(body: sp.Expr, sizes: Sizes) -> sp.Expr:
    """A sum with standard indices, so that equal sums compare equal and none captures an index."""
    used, first = in_order(body, sizes), len(bound_in(body))
    rule = {index: _slot("r", first + number) for number, index in enumerate(used)}
    total = summed(body.xreplace(rule), limits_of({rule[index]: sizes[index] for index in used}))
    return total * sp.Mul(*(size for index, size in sizes.items() if index not in rule))


@dataclass(frozen=True)
class Summand:
    """``scale * weights * data * reads``, summed over the indices in ``over``.

    ``scale`` is constant, ``data`` depends on the input or on indices, and ``reads`` on layers.
    """

    scale: sp.Expr = ONE
    weights: tuple[sp.Indexed, ...] = ()
    data: sp.Expr = ONE
    reads: sp.Expr = ONE
    over: Sizes = field(default_factory=dict)

    @staticmethod
    def of(expr: sp.Expr, indices: Collection[sp.Symbol]) -> "Summand":
        """A formula without weights."""
        parts: list[list[sp.Expr]] = [[], [], []]
        for factor in sp.Mul.make_args(expr):
            parts[2 if factor.has(Activity) else factor.has(sp.Indexed, *indices)].append(factor)
        scale, data, reads = (sp.Mul(*part) for part in parts)
        return Summand(scale, (), data, reads)

    def __mul__(self, other: "Summand") -> "Summand":
        return Summand(
            self.scale * other.scale,
            self.weights + other.weights,
            self.data * other.data,
            self.reads * other.reads,
            self.over | other.over,
        )

    @property
    def is_random(self) -> bool:
        return bool(self.weights) or self.reads != 1

    @cached_property
    def parts(self) -> sp.Tuple:
        return sp.Tuple(*self.weights, self.reads, self.data)

    @property
    def formula(self) -> sp.Expr:
        return self.scale * closed_sum(sp.Mul(*self.parts), self.over)

    def xreplace(self, rule: Mapping[sp.Basic, sp.Basic]) -> "Summand":
        *weights, reads, data = renamed(self.parts, rule)
        return replace(self, weights=tuple(weights), data=data, reads=reads)

    def indices(self, among: Collection[sp.Symbol]) -> list[sp.Symbol]:
        return list(dict.fromkeys(i for part in self.parts for i in in_order(part, among)))

    def signature(self, free: Collection[sp.Symbol]) -> tuple[Hashable, tuple[sp.Symbol, ...]]:
        """What is left when the scale and the indices' names are forgotten; and the free ones."""
        order = self.indices({*free, *self.over})
        rule = {index: _slot("slot", number) for number, index in enumerate(order)}
        key = renamed(self.parts, rule), tuple(self.over.get(index) for index in order)
        return key, tuple(index for index in order if index not in self.over)

    def tidy(self) -> "Summand":
        """Sum out the indices that nothing uses, and join two that only count through one range."""
        used = self.indices(self.over)
        idle = sp.Mul(*(size for index, size in self.over.items() if index not in used))
        over = {index: size for index, size in self.over.items() if index in used}
        term = replace(self, scale=self.scale * idle, over=over)
        for slow, fast, ratio in _joins([term], over):
            if ratio == over[fast]:
                joined = over | {fast: over[fast] * over[slow]}
                del joined[slow]
                return replace(term.xreplace({slow: sp.S.Zero}), over=joined).tidy()
        return term


def _index_sums(terms: Sequence[Summand]) -> list[sp.Expr]:
    found = (index for term in terms for e in entries(term.parts) for index in e.indices)
    return [node for index in found for node in sp.preorder_traversal(index) if node.is_Add]


def _joins(
    terms: Sequence[Summand], indices: Collection[sp.Symbol]
) -> Iterator[tuple[sp.Symbol, sp.Symbol, sp.Expr]]:
    """Each pair that the terms only use as ``ratio * slow + fast``, so that slow can go."""
    for total in _index_sums(terms):
        present = [index for index in indices if total.has(index)]
        pairs = itertools.permutations(present, 2)
        for slow, fast in sorted(pairs, key=lambda pair: total.diff(pair[1]).is_negative is True):
            ratio = sp.cancel(total.diff(slow) / total.diff(fast))
            if not ratio.is_integer or ratio.has(*indices) or ratio.is_positive is None:
                continue
            moved = (term.parts.xreplace({fast: fast - ratio * slow}) for term in terms)
            if not any(_expanded_indices(parts).has(slow) for parts in moved):
                yield slow, fast, ratio


def _expanded_indices(expr: sp.Basic) -> sp.Basic:
    return expr.xreplace({e: e.base[tuple(map(sp.expand, e.indices))] for e in entries(expr)})


@dataclass(frozen=True)
class Positions:
    """Terms in the fewest free indices, each of which stands for ``meaning`` and spans ``ends``.

    A convolution reads the layer below at ``2 i + k``, so that layer needs one index, not two.
    """

    terms: tuple[Summand, ...]
    meaning: dict[sp.Symbol, sp.Expr]
    ends: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]

    @staticmethod
    def of(terms: Sequence[Summand], scope: Sizes) -> "Positions":
        meaning = {index: index for term in terms for index in term.indices(scope)}
        ends = {index: (sp.S.Zero, scope[index] - 1) for index in meaning}
        while join := next(_joins(terms, list(meaning)), None):
            slow, fast, ratio = join
            terms = [term.xreplace({slow: sp.S.Zero}) for term in terms]
            meaning[fast] += ratio * meaning.pop(slow)
            reach = sorted(enumerate(ends.pop(slow)), reverse=ratio.is_negative)
            ends[fast] = tuple(a + ratio * b for a, (_, b) in zip(ends[fast], reach, strict=True))
        for index in meaning:
            total = next((s for s in _index_sums(terms) if s.has(index)), sp.S.Zero)
            if total.diff(index) == 1 and (offset := total.as_coeff_Add()[0]):
                terms = [term.xreplace({index: index - offset}) for term in terms]
                meaning[index] += offset
                ends[index] = (ends[index][0] + offset, ends[index][1] + offset)
        return Positions(tuple(terms), meaning, ends)
