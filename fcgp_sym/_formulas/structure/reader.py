"""Read a formula from the inside out, and name what goes into a nonlinearity or another weight.

Sums and products are flattened first, so their order and nesting do not matter. A layer that the
formula spells several times, with other indices or another factor, is recognised.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy as sp

from ..grammar import range_of
from ..symbols import Inputs, Weights
from .layer import Activity, entries, only_entry, renamed
from .terms import Positions, Sizes, Summand, closed_sum


@dataclass
class Draft:
    """A layer while the formula is being read: later uses can still widen its ``ends``."""

    base: Activity
    terms: list[Summand]
    ends: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]

    @cached_property
    def signatures(self) -> list[tuple[Hashable, tuple[sp.Symbol, ...]]]:
        return [term.signature(self.ends) for term in self.terms]

    def at(self, indices: dict[sp.Symbol, sp.Expr]) -> sp.Indexed:
        return self.base[tuple(indices[index] for index in self.ends) or 0]


def _hull(first: tuple[sp.Expr, ...], second: tuple[sp.Expr, ...]) -> Any:
    """The least range that holds two, or None if symbolic sizes leave that open."""
    gaps = [sp.expand(a - b) for a, b in zip(first, second, strict=True)]
    if not all(gap.is_nonnegative or gap.is_nonpositive for gap in gaps):
        return None
    low, high = (first if gap.is_nonnegative else second for gap in (-gaps[0], gaps[1]))
    return low[0], high[1]


def _common(ratios: Iterable[sp.Expr]) -> sp.Expr | None:
    """Their one value, but for rounding: SymPy multiplies ``0.1 * z`` out in floats."""
    first, *others = sorted({*ratios}, key=lambda ratio: (len(str(ratio)), str(ratio)))
    gaps = (other / first - 1 for other in others)
    return first if all(gap.is_number and abs(gap.n()) < 1e-15 for gap in gaps) else None


def _unfolded(cases: sp.Piecewise) -> sp.Expr:
    """Undo what ``Sum`` does to ``a * Piecewise``: it moves a into every branch."""
    conditions = sp.Tuple(*(case.cond for case in cases.args))
    branches = [sp.Add.make_args(case.expr) for case in cases.args]
    factors = (f for terms in branches for term in terms for f in sp.Mul.make_args(term))
    for factor in dict.fromkeys(factors):
        if factor.is_number or conditions.has(factor):
            continue
        split = [sp.sift(t, lambda t, f=factor: f in sp.Mul.make_args(t), True) for t in branches]
        # A branch of zero may be there because the factor has no value in that case.
        everywhere = all(not others or (others == [0] and factor.is_Indexed) for _, others in split)
        if everywhere or (isinstance(factor, sp.Indexed) and isinstance(factor.base, Weights)):
            inside = (sp.Add(*(term / factor for term in having)) for having, _ in split)
            beside = (sp.Add(*others) for _, others in split)
            first, second = (
                sp.Piecewise(*zip(values, conditions, strict=True)) for values in (inside, beside)
            )
            return factor * first + second
    return cases


class Reader:
    """Collects ``drafts``, and each tensor's ``depth``: the most sums that stand around it.

    ``tied`` lists the tensors that could read the input first with the same right as another.
    """

    def __init__(self, hidden: Weights | None) -> None:
        self.drafts: list[Draft] = []
        self.depth: dict[Weights, int] = {}
        self.tied: set[Weights] = set()
        self._hidden = hidden
        self._defined: dict[str, tuple[sp.Indexed, sp.Expr]] = {}

    def define(self, entry: sp.Indexed, formula: sp.Expr) -> None:
        """Read a tensor that the network names itself."""
        pairs = zip(entry.indices, entry.base.shape, strict=True)
        scope = {index: size for index, size in pairs if index.is_Symbol}
        terms = self.recognised(self.terms(formula, scope, -len(self._defined)), scope)
        self._defined[entry.base.name] = entry, self._value(terms, scope, named=True)

    def terms(self, node: sp.Expr, scope: Sizes, depth: int = 0) -> list[Summand]:
        """The formula as a sum of terms. ``scope`` has the range of each index that is free."""
        if not node.has(Weights, Activity):
            return [Summand.of(self._closed(node), scope)]
        if isinstance(node, sp.Indexed) and isinstance(node.base, Weights):
            self.depth[node.base] = max(depth, self.depth.get(node.base, depth))
            return [Summand(weights=(node,))] if node.base.variance != 0 else []
        if isinstance(node, sp.Indexed):
            head, value = self._defined[node.base.name]
            rule = {a: b for a, b in zip(head.indices, node.indices, strict=True) if a.is_Symbol}
            return [Summand.of(part, scope) for part in sp.Add.make_args(value.xreplace(rule))]
        if node.is_Add:
            return [term for part in node.args for term in self.terms(part, scope, depth)]
        if node.is_Mul:
            return self._product([self.terms(part, scope, depth) for part in node.args], scope)
        if isinstance(node, sp.Sum):
            body, sizes = _from_zero(node)
            rule = {index: sp.Dummy(index.name, integer=True) for index in sizes}
            outer = Summand(over={rule[index]: size for index, size in sizes.items()})
            inner = self.terms(body, scope | sizes, depth + 1)
            return [(term.xreplace(rule) * outer).tidy() for term in inner]
        if isinstance(node, sp.Piecewise) and (unfolded := _unfolded(node)) != node:
            return self.terms(unfolded, scope, depth)
        parts = {part: self._argument(part, scope, depth) for part in node.args}
        return [Summand.of(renamed(node, parts), scope)]

    def _closed(self, data: sp.Expr) -> sp.Expr:
        return data.replace(lambda e: isinstance(e, sp.Sum), lambda e: closed_sum(*_from_zero(e)))

    def _argument(self, node: sp.Basic, scope: Sizes, depth: int) -> sp.Basic:
        """What a function is applied to, in terms of layers."""
        if not node.has(Weights, Activity):
            return self._closed(node)
        if node.is_Relational:
            return node.func(self._argument(node.lhs - node.rhs, scope, depth), 0)
        if not isinstance(node, sp.Expr):
            return node.func(*(self._argument(part, scope, depth) for part in node.args))
        return self._value(self.recognised(self.terms(node, scope, depth), scope), scope)

    def _value(self, terms: list[Summand], scope: Sizes, named: bool = False) -> sp.Expr:
        """A new layer, if the terms hold weights or add up layers; else their formula."""
        constant = sp.Add(*(t.scale for t in terms if not t.is_random and t.data == 1))
        terms = [t for t in terms if t.is_random or t.data != 1]
        formula = sp.Add(*(term.formula for term in terms if not term.weights))
        linear = all(t.reads == 1 or t.reads.is_Indexed for t in terms)
        mixes = (linear or (named and len(terms) > 1)) and formula.has(Activity)
        if any(term.weights for term in terms) or (mixes and only_entry(formula) is None):
            formula = self._new_layer(terms, scope, named).formula
        return formula + constant

    def _new_layer(self, terms: list[Summand], scope: Sizes, named: bool = False) -> Summand:
        """Unless the network names the layer, a number in front is left to the activation."""
        terms = sorted(terms, key=lambda t: (not t.is_random, bool(t.weights), -len(t.over)))
        plain = (t for t in terms if t.is_random and (t.reads == 1 or t.reads.is_Indexed))
        front = sp.Mul.make_args(next(plain, terms[0]).scale)
        number = sp.Mul(*(factor for factor in front if factor.is_number and not named))
        found = Positions.of([replace(t, scale=t.scale / number) for t in terms], scope)
        self.drafts.append(
            Draft(Activity(sp.Dummy(f"z{len(self.drafts)}")), list(found.terms), found.ends)
        )
        return Summand(scale=number, reads=self.drafts[-1].at(found.meaning))

    def _product(self, parts: list[list[Summand]], scope: Sizes) -> list[Summand]:
        random = [at for at, part in enumerate(parts) if any(term.is_random for term in part)]
        nonlinear = any(term.reads != 1 for part in parts for term in part)
        for at in random if len(random) > 1 else ():
            if len(parts[at]) > 1 or (nonlinear and parts[at][0].over):
                parts[at] = self.recognised(parts[at], scope)
            means = all(len(t.parts.atoms(sp.Indexed)) <= 1 and not t.over for t in parts[at])
            if len(parts[at]) > 1 and any(t.weights for t in parts[at]) and not means:
                parts[at] = [self._new_layer(parts[at], scope)]
        reading = [at for at in random if any(term.reads != 1 for term in parts[at])]
        for at in reading if len(random) > 1 else ():
            if len(parts[at]) > 1 and not any(term.weights for term in parts[at]):
                whole = sp.Add(*(term.formula for term in parts[at]))
                if len(reading) > 1 or only_entry(whole) is not None:
                    parts[at] = [Summand(reads=whole)]
        return [math.prod(choice, start=Summand()) for choice in itertools.product(*parts)]

    def recognised(self, terms: Sequence[Summand], scope: Sizes) -> list[Summand]:
        """The same sum with at most one weight in each term, and known layers put in."""
        terms = [self._nested(term, scope) for term in terms if term.scale != 0]
        return self._with_layers(terms, scope)

    def _with_layers(self, terms: list[Summand], scope: Sizes, start: int = 0) -> list[Summand]:
        found = Positions.of(terms, scope)
        signatures = [term.signature(found.ends) for term in found.terms]
        keys = {key for key, _ in signatures}
        for number, draft in enumerate(self.drafts[start:], start):
            if not keys.issuperset(key for key, _ in draft.signatures):
                continue
            options = [
                [at for at, (key, _) in enumerate(signatures) if key == wanted]
                for wanted, _ in draft.signatures
            ]
            for choice in itertools.product(*options):
                pairs = {
                    pair
                    for at, (_, own) in zip(choice, draft.signatures, strict=True)
                    for pair in zip(own, signatures[at][1], strict=True)
                }
                ratio = _common(
                    terms[at].scale / own.scale for at, own in zip(choice, draft.terms, strict=True)
                )
                ends = {a: _hull(draft.ends[a], found.ends[b]) for a, b in pairs}
                distinct = len(set(choice)) == len(choice) and len(pairs) == len(ends)
                if distinct and ratio is not None and None not in ends.values():
                    draft.ends |= ends
                    entry = draft.at({a: found.meaning[b] for a, b in pairs})
                    others = [term for at, term in enumerate(terms) if at not in choice]
                    known = Summand(scale=ratio, reads=entry)
                    return self._with_layers([known, *others], scope, number)
        return terms

    def _nested(self, term: Summand, scope: Sizes) -> Summand:
        """Make layers of a product's weights, one at a time from the input outwards."""
        while term.weights and (len(term.weights) > 1 or term.reads != 1):
            ranked = sorted(
                ((self._rank(term, at), at) for at in range(len(term.weights))), reverse=True
            )
            known = {w.base for draft in self.drafts for own in draft.terms for w in own.weights}
            tried = (
                (self._with_layers([inner], scope | outer.over)[0], outer)
                for _, at in ranked
                if term.weights[at].base in known
                for inner, outer in _splits(term, at)
            )
            if match := next((pair for pair in tried if not pair[0].weights), None):
                term = match[0] * match[1]
                continue
            if len(ranked) == 1:
                break
            (best, first), (next_best, second) = ranked[:2]
            rivals = {term.weights[first].base, term.weights[second].base}
            if best == next_best and term.reads == 1 and len(rivals) == 2:
                self.tied |= rivals
            inner, outer = next(_splits(term, first))
            term = self._new_layer([inner], scope | outer.over) * outer
        return term

    def _rank(self, term: Summand, at: int) -> tuple[int, ...]:
        """Which weight acts first; the last three are the rule for the hidden layer."""
        weight, own = term.weights[at], _own_indices(term, at)
        inputs = entries(term.data, Inputs)
        reaches = [index for index in own if sp.Tuple(term.data, term.reads).has(index)]
        follows = {w.indices[0] for w in entries(term.reads, Activity)}
        return (
            bool(reaches),
            weight.base == self._hidden,
            len(reaches) < len(weight.indices),
            self.depth[weight.base],
            any(x.indices[-1].has(*own) for x in inputs) or bool(follows & {*own}),
        )


def _from_zero(total: sp.Sum) -> tuple[sp.Expr, Sizes]:
    body = total.function
    for index, first, _ in total.limits:
        body = body.subs(index, index + first) if first != 0 else body
    return body, {limits[0]: range_of(limits) for limits in total.limits}


def _own_indices(term: Summand, at: int) -> list[sp.Symbol]:
    """The summed indices of one weight that no other weight has."""
    own = sp.Tuple(*term.weights[at].indices).free_symbols & term.over.keys()
    for other in (*term.weights[:at], *term.weights[at + 1 :]):
        own -= {symbol for index in other.indices for symbol in index.free_symbols}
    return list(own)


def _splits(term: Summand, at: int) -> Iterator[tuple[Summand, Summand]]:
    """A term as an inner sum around one weight, times the rest; the likeliest way first."""
    own, weight = _own_indices(term, at), term.weights[at]
    others = (*term.weights[:at], *term.weights[at + 1 :])
    factors = [f for part in (term.data, term.reads) for f in sp.Mul.make_args(part)]
    direct = [index for index in own if not term.reads.has(index)]
    data = list(sp.Mul.make_args(term.data))
    ways = [[f for f in factors if f.has(*indices)] for indices in (own, direct) if indices]
    for inside in (*ways, data, []):
        outside = [f for f in factors if f not in inside]
        kept = sp.Tuple(*others, *outside).free_symbols
        used = sp.Tuple(weight, *inside).free_symbols - kept
        inner, outer = (Summand.of(sp.Mul(*part), term.over) for part in (inside, outside))
        yield (
            inner
            * Summand(weights=(weight,), over={i: n for i, n in term.over.items() if i in used}),
            outer
            * Summand(
                term.scale, others, over={i: n for i, n in term.over.items() if i not in used}
            ),
        )
