"""A layer: a tensor of preactivations, as a sum of links to the input and to earlier layers."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from ..activations import jumps, z
from ..masks import with_masks
from ..symbols import Weights

Limits = tuple[sp.Tuple, ...]
_STEPS = sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.Piecewise


class Activity(sp.IndexedBase):
    """The values of a layer."""

    def __new__(cls, label: str | sp.Symbol, shape: Sequence[sp.Expr] | None = None) -> "Activity":
        return super().__new__(cls, label, shape, real=True)


class UnfoldedSum(sp.Sum):
    """A sum that leaves a ``Piecewise`` where it is. SymPy's lifts it out of inner sums."""

    def __new__(cls, body: sp.Expr, *limits: sp.Tuple) -> "UnfoldedSum":
        total = sp.Expr.__new__(cls, body, *limits)
        total.is_commutative = True
        return total


def summed(body: sp.Expr, limits: Collection[sp.Tuple]) -> sp.Expr:
    if not limits:
        return body
    return (UnfoldedSum if body.has(sp.Piecewise) else sp.Sum)(body, *limits)


def renamed(expr: sp.Basic, rule: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
    """``xreplace`` for a change of names. It spares Max and Min their slow search for an order."""
    if expr in rule or not expr.args:
        return rule.get(expr, expr)
    parts = tuple(renamed(part, rule) for part in expr.args)
    if all(new is old for new, old in zip(parts, expr.args, strict=True)):
        return expr
    return expr.func(*parts, **{"evaluate": False} if isinstance(expr, sp.Max | sp.Min) else {})


def substituted(item: Any, rule: Mapping[sp.Basic, sp.Basic]) -> Any:
    """``renamed`` for a record: tuples, named or not, of formulas and of other things."""
    if isinstance(item, tuple):
        parts = (substituted(part, rule) for part in item)
        return item._make(parts) if hasattr(item, "_make") else tuple(parts)
    return renamed(item, rule) if isinstance(item, sp.Basic) else item


def limits_of(sizes: Mapping[sp.Symbol, sp.Expr]) -> Limits:
    return tuple(sp.Tuple(index, 0, size - 1) for index, size in sizes.items())


def entries(expr: sp.Basic, kind: type = sp.IndexedBase) -> list[sp.Indexed]:
    """The distinct entries of one kind of tensor, by the tensor's name."""
    found = (node for node in sp.preorder_traversal(expr) if isinstance(node, sp.Indexed))
    return sorted(
        (entry for entry in dict.fromkeys(found) if isinstance(entry.base, kind)),
        key=lambda entry: entry.base.name,
    )


def fresh_names(
    indices: Iterable[sp.Symbol], taken: set[str], spare: str = ""
) -> dict[sp.Symbol, sp.Symbol]:
    """A plain symbol for each index, under its own name if that is free. Adds to ``taken``.

    The ``spare`` letters are tried before a name is numbered.
    """
    rule = {}
    for index in indices:
        numbered = (f"{index.name}_{number}" for number in itertools.count(1))
        name = next(n for n in itertools.chain([index.name], spare, numbered) if n not in taken)
        rule[index] = sp.Symbol(name, integer=True)
        taken.add(name)
    return rule


def outer_sums(expr: sp.Basic) -> Iterator[sp.Sum]:
    """The sums in a formula that stand in no other; the formula itself if it is one."""
    if isinstance(expr, sp.Sum):
        yield expr
    else:
        for part in expr.args:
            yield from outer_sums(part)


def bound_in(expr: sp.Basic) -> list[sp.Symbol]:
    """The indices of the sums in a formula."""
    sums = (node for node in sp.preorder_traversal(expr) if isinstance(node, sp.Sum))
    return list(dict.fromkeys(index for total in sums for index in total.variables))


def inlined(expr: sp.Expr, definitions: Mapping[str, tuple[sp.Indexed, sp.Expr]]) -> sp.Expr:
    """Write out the tensors that ``definitions`` gives by name, as (entry, formula)."""
    rule = {}
    for entry in entries(expr, Activity):
        head, body = definitions[entry.base.name]
        given = {s.name for s in sp.Tuple(*entry.indices).free_symbols}
        clashing = [index for index in bound_in(body) if index.name in given]
        moved = fresh_names(clashing, given | {s.name for s in body.atoms(sp.Symbol)})
        moved |= {a: b for a, b in zip(head.indices, entry.indices, strict=True) if a.is_Symbol}
        # SymPy would lift a Piecewise out of its sum, once that stands in another one's condition.
        rule[entry] = with_masks(inlined(body.xreplace(moved), definitions))
    return expr.xreplace(rule)


@dataclass(frozen=True)
class Link:
    """``Sum(gain * weight * reads, *over)``.

    ``weight`` is one entry, or None. ``gain`` holds numbers, masks and the input, and ``reads`` is
    a function of earlier layers, or 1.
    """

    weight: sp.Indexed | None
    over: Limits
    gain: sp.Expr
    reads: sp.Expr

    @property
    def body(self) -> sp.Expr:
        return self.gain * (1 if self.weight is None else self.weight) * self.reads

    @cached_property
    def source(self) -> sp.Indexed | None:
        """The one entry of an earlier layer that ``reads`` depends on, if it has nothing else."""
        return only_entry(self.reads)

    @cached_property
    def activation(self) -> sp.Expr | None:
        """``reads`` as a function of its source, z."""
        return None if self.source is None else renamed(self.reads, {self.source: z})

    @cached_property
    def jumps(self) -> bool:
        """Whether ``reads`` is discontinuous in the layers."""
        return _jumps(self.reads)

    def xreplace(self, rule: Mapping[sp.Basic, sp.Basic]) -> "Link":
        weight = None if self.weight is None else self.weight.xreplace(rule)
        over = tuple(limits.xreplace(rule) for limits in self.over)
        return Link(weight, over, self.gain.xreplace(rule), renamed(self.reads, rule))


def total(links: Iterable[Link]) -> sp.Expr:
    return sp.Add(*(summed(link.body, link.over) for link in links))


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


def only_entry(expr: sp.Expr) -> sp.Indexed | None:
    """The entry of a layer that a formula is a function of, with no index or input beside it."""
    found = entries(expr)
    if len(found) != 1 or not isinstance(found[0].base, Activity) or expr.has(sp.Sum):
        return None
    beside = renamed(expr, {found[0]: z}).free_symbols
    return None if any(symbol.is_integer and symbol != z for symbol in beside) else found[0]


@dataclass(frozen=True)
class Layer:
    """``entry = preactivation``, for all values of the ``channels`` and then the ``patches``.

    A patch index moves over the input, and a channel index over weights alone. A layer with
    neither has the one entry 0. ``activation`` is the function of z through which later layers read
    this one, skip connections aside; None if there is no single one.
    """

    entry: sp.Indexed
    channels: Limits
    patches: Limits
    links: tuple[Link, ...]
    activation: sp.Expr | None

    @property
    def name(self) -> str:
        return self.entry.base.name

    @property
    def head(self) -> sp.Expr:
        """``entry`` as it is printed."""
        return self.entry if self.channels or self.patches else self.entry.base.label

    @property
    def width(self) -> sp.Expr:
        """The number of channels."""
        return sp.Mul(*(last + 1 for _, _, last in self.channels))

    @cached_property
    def weights(self) -> tuple[Weights, ...]:
        bases = (link.weight.base for link in self.links if link.weight is not None)
        return tuple(dict.fromkeys(bases))

    @cached_property
    def preactivation(self) -> sp.Expr:
        return total(self.links)


def tensors(links: Iterable[Link], layers: Iterable[Layer] = ()) -> list[Weights]:
    """The weights of some links and layers, by name."""
    every = (*links, *(link for layer in layers for link in layer.links))
    return sorted({link.weight.base for link in every if link.weight is not None}, key=str)


def is_readout(links: Sequence[Link], layers: Iterable[Layer]) -> bool:
    """Whether each link has a weight that the layers do not use."""
    below = tensors((), layers)
    return all(link.weight is not None and link.weight.base not in below for link in links)
