"""A network, contracted with a source on the data, as weights times source tensors.

``sum_mu u_mu f(x_mu)`` is a sum of terms. In each, all that depends on the data is one tensor
``T[legs] = sum_mu u_mu feature(x_mu)[legs]``, and a diagram is a contraction of such tensors.
"""

import itertools
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy as sp

from ..._formulas.formula import Formula
from ..._formulas.structure import Group
from ..._formulas.symbols import Weights
from .canonical import Graph, Legs, canonical, symmetry_of
from .monomials import Product, products
from .tensors import Letter

_slot = lru_cache(maxsize=None)(lambda number: sp.Dummy(f"slot{number}", integer=True))
_OPEN, _HIDDEN, _FIRST_FREE_LABEL = 0, 1, 2


@dataclass(frozen=True)
class Feature:
    """A tensor-valued function of one data point: a product of ``factors``, partly summed.

    Indices are numbered, the open legs first; ``sizes`` has the range of each. ``hidden`` lists
    the legs that meet the hidden layer's fan-in, once for each copy of that layer.
    """

    letter: Letter
    factors: tuple[tuple[sp.Expr, Legs], ...]
    sizes: tuple[sp.Expr, ...]
    hidden: tuple[Legs, ...]

    def entries(self, indices: list[sp.Symbol]) -> list[sp.Expr]:
        """The factors, with a symbol for each index."""
        return [
            expr.xreplace({_slot(place): indices[leg] for place, leg in enumerate(legs)})
            for expr, legs in self.factors
        ]

    def formula(self, indices: list[sp.Symbol]) -> sp.Expr:
        """The feature's entry; the symbols after those of the open legs are summed over."""
        rank = len(self.letter.shape)
        summed = dict(zip(indices[rank:], self.sizes[rank:], strict=False))
        return summed_over(sp.Mul(*self.entries(indices)), summed)


@dataclass(frozen=True)
class WeightTerm:
    """``coefficient * weights * T[legs]``, summed over all of its numbered indices."""

    coefficient: sp.Expr
    weights: tuple[tuple[Weights, Legs], ...]
    feature: Feature
    legs: Legs


@dataclass(frozen=True)
class Expansion:
    features: tuple[Feature, ...]
    terms: tuple[WeightTerm, ...]
    groups: tuple[Group, ...]

    @property
    def degree(self) -> int:
        return max((len(term.weights) for term in self.terms), default=0)

    @property
    def aliases(self) -> dict[Letter, Letter]:
        """The earlier letter for each source tensor that repeats one, and is printed as that.

        Two such are kept apart because only one of them meets the hidden layer.
        """
        first: dict[tuple, Letter] = {}
        same = {
            f.letter: first.setdefault((f.factors, f.sizes, f.letter.shape), f.letter)
            for f in self.features
        }
        return {letter: earlier for letter, earlier in same.items() if letter != earlier}


def summed_over(body: sp.Expr, ranges: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    limits = [(index, 0, size - 1) for index, size in ranges.items()]
    return sp.Sum(body, *limits) if limits else body


class _Labels(dict):
    """Numbers each kind of factor as it is first met."""

    def __missing__(self, key: object) -> int:
        self[key] = len(self) + _FIRST_FREE_LABEL
        return self[key]


def _data_graph(product: Product, labels: _Labels, number: dict[sp.Symbol, int]) -> list:
    graph = []
    for expr in product.data:
        used = [index for index in product.ranges if expr.has(index)]
        orders = itertools.islice(itertools.permutations(used), 120)
        forms = {
            order: expr.xreplace({a: _slot(n) for n, a in enumerate(order)}) for order in orders
        }
        order = min(forms, key=lambda order: sp.default_sort_key(forms[order]))
        label = labels[forms[order], tuple(product.ranges[index] for index in order)]
        graph.append((label, tuple(number[index] for index in order)))
    return graph


def _collect(found: list[Product]) -> list[Product]:
    """Add up the products whose weights meet the data in the same way."""
    labels = _Labels()
    groups: dict[Graph, dict[Graph, tuple[Product, dict[int, sp.Symbol]]]] = {}
    for product in found:
        number = {index: n for n, index in enumerate(product.ranges)}
        on_weights = {index for _, indices in product.weights for index in indices}
        on_data = sp.Tuple(*product.data).free_symbols
        for index in set(product.ranges) - on_weights - on_data:
            product.coefficient *= product.ranges.pop(index)
        graph = [(labels[w], tuple(number[i] for i in indices)) for w, indices in product.weights]
        graph += [(_OPEN, (number[index],)) for index in on_weights & on_data]
        pattern, place = canonical(graph, {})
        whole = canonical(graph + _data_graph(product, labels, number), {})[0]
        group = groups.setdefault(pattern, {})
        if whole in group:
            group[whole][0].coefficient += product.coefficient
        else:
            group[whole] = product, {place[number[index]]: index for index in on_weights}

    collected = []
    for group in groups.values():
        members = [member for member in group.values() if member[0].coefficient != 0]
        if len(members) <= 1:
            collected += [product for product, _ in members]
            continue
        first, names = members[0]
        parts = []
        for product, own in members:
            private = {a: size for a, size in product.ranges.items() if a not in own.values()}
            part = product.coefficient * summed_over(sp.Mul(*product.data), private)
            parts.append(part.xreplace({own[place]: names[place] for place in names}))
        ranges = {index: first.ranges[index] for index in names.values()}
        collected.append(Product(sp.S.One, first.weights, [sp.Add(*parts)], ranges))
    return collected


def _term(
    product: Product, net: Formula, labels: _Labels, features: dict[Graph, Feature]
) -> WeightTerm:
    number = {index: n for n, index in enumerate(product.ranges)}
    weights = tuple((w, tuple(number[a] for a in indices)) for w, indices in product.weights)
    graph = _data_graph(product, labels, number)
    shared = {a for _, legs in graph for a in legs} & {a for _, legs in weights for a in legs}
    graph += [(_OPEN, (index,)) for index in shared]
    if hidden := net.layers.hidden:
        met = (legs for w, legs in weights if w == hidden.weights)
        graph += [(_HIDDEN, tuple(legs[a] for a in hidden.axes)) for legs in met]
    key, place = canonical(graph, {})
    original = {new: old for old, new in place.items()}

    # Number the feature's indices as they are read, the open ones first.
    kinds = {label: kind for kind, label in labels.items()}
    data = sorted((f for f in key if f[0] in kinds), key=lambda f: str(kinds[f[0]][0]))
    read = list(dict.fromkeys(a for _, legs in [*data, *key] for a in legs))
    legs = tuple(
        a for a in read if (_OPEN, (a,)) in key or any(a in f[1] for f in key if f[0] == _HIDDEN)
    )
    order = [*legs, *(a for a in read if a not in legs)]
    if key not in features:
        ranges = list(product.ranges.values())
        sizes = tuple(ranges[original[a]] for a in order)
        features[key] = Feature(
            Letter("", sizes[: len(legs)], symmetry_of(key, legs)),
            tuple((kinds[label][0], tuple(map(order.index, at))) for label, at in data),
            sizes,
            tuple(tuple(map(order.index, at)) for label, at in key if label == _HIDDEN),
        )
    return WeightTerm(product.coefficient, weights, features[key], tuple(original[a] for a in legs))


@lru_cache(maxsize=256)
def expand(net: Formula) -> Expansion:
    """The terms of a network that is polynomial in its weights; a ValueError for any other."""
    labels = _Labels()
    features: dict[Graph, Feature] = {}
    terms = [_term(product, net, labels, features) for product in _collect(products(net, net.expr))]
    ordered = sorted(features.values(), key=lambda feature: -len(feature.letter.shape))
    named = {
        feature: replace(feature, letter=feature.letter.renamed(f"T{n + 1 if n else ''}"))
        for n, feature in enumerate(ordered)
    }
    terms.sort(key=lambda term: (-len(term.weights), ordered.index(term.feature)))
    terms = [replace(term, feature=named[term.feature]) for term in terms]
    return Expansion(tuple(named.values()), tuple(terms), net.layers.groups)
