"""Connected Wick pairings, counted by growing one diagram and merging isomorphic ones.

A partial diagram is a graph of source tensors and of weights not yet paired. Each step pairs one
open weight with another, or with a weight of a fresh copy of the formula. Which copy is drawn next
only labels the copies, so it gives the factor ``(order - 1)!`` at the end.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import sympy as sp

from ..._base.progress import progress
from .canonical import Factor, Graph, Legs, Symmetry, canonical, merged
from .tensors import Polynomial
from .terms import Expansion

MAX_WORK = 2 * 10**6
_PROBE_WORK = 5_000
_BITS = 20

# A tally maps a monomial to how many pairings give it. The monomial's exponents, one for each
# term of the formula and one for each size, are packed into one integer.
Tally = Counter[int]
Item = TypeVar("Item")
Search = Callable[
    [int, float], tuple[Item, int]
]  # from an order and a limit, a result and its work


@dataclass(frozen=True)
class Skeleton:
    """A formula's structure in integers, which networks of different sizes share.

    Labels below ``sources`` are source tensors, and the rest are weights. A term is a graph that
    starts with its source tensor. ``axes`` numbers the size of each weight's axes.
    """

    sources: int
    terms: tuple[Graph, ...]
    axes: tuple[Legs, ...]
    symmetries: tuple[tuple[int, Symmetry | None], ...]

    @cached_property
    def symmetric(self) -> dict[int, Symmetry]:
        return {label: s for label, s in self.symmetries if s is not None}

    @cached_property
    def parities(self) -> tuple[int, ...]:
        return tuple(map(self.parity, self.terms))

    def parity(self, graph: Graph) -> int:
        """One bit for each weight tensor, set if it is open an odd number of times."""
        bits = 0
        for label, _ in graph:
            bits ^= 1 << label if label >= self.sources else 0
        return bits

    def copies(self, graph: Graph) -> list[int]:
        return [label for label, _ in graph if label < self.sources]

    def is_open(self, graph: Graph) -> bool:
        return any(label >= self.sources for label, _ in graph)

    def closable(self, copies: int) -> list[set[int]]:
        """For each number of copies left, the parities that they can cancel."""
        sets = [{0}]
        for _ in range(copies):
            sets.append({bits ^ parity for bits in sets[-1] for parity in self.parities})
        return sets

    def next_terms(self, graph: Graph, closable: set[int]) -> list[int]:
        """The terms whose copy leaves parities that the copies after it can cancel."""
        bits = self.parity(graph)
        return [term for term, parity in enumerate(self.parities) if bits ^ parity in closable]

    def pair(self, graph: Graph, first: int, second: int) -> tuple[Graph, list[int]]:
        """Pair two weights. Returns what is left, and the sizes of the indices that close."""
        label, legs = graph[first]
        rest = [factor for place, factor in enumerate(graph) if place != first and place != second]
        return joined(rest, legs, graph[second][1], self.axes[label - self.sources])

    def with_copy(self, graph: Graph, term: int) -> Graph:
        offset = max((index for _, legs in graph for index in legs), default=-1) + 1
        fresh = ((label, tuple([offset + a for a in legs])) for label, legs in self.terms[term])
        return (*graph, *fresh)


def joined(
    factors: Iterable[Factor], first: Legs, second: Legs, sizes: Legs
) -> tuple[Graph, list[int]]:
    """Set some indices equal to others. Returns the factors, and the sizes of those that close."""
    root = merged(list(zip(first, second, strict=True)))
    rest = tuple((kind, tuple([root.get(a, a) for a in legs])) for kind, legs in factors)
    closed = dict(zip([root[a] for a in first], sizes, strict=True))
    for _, legs in rest:
        for index in legs:
            closed.pop(index, None)
    return rest, list(closed.values())


class Alphabet:
    """A network's skeleton, and what its integers stand for."""

    def __init__(self, expansion: Expansion) -> None:
        features, self.terms = expansion.features, expansion.terms
        weights = list(dict.fromkeys(w for term in self.terms for w, _ in term.weights))
        # Rare weights get low labels and are paired first, which keeps few diagrams open.
        weights.sort(key=lambda w: max(sum(v == w for v, _ in t.weights) for t in self.terms))
        self.weights = weights
        self.sizes = [size for w in weights for size in w.shape]
        numbers = iter(range(len(self.sizes)))
        self.skeleton = Skeleton(
            len(features),
            tuple(
                (
                    (features.index(term.feature), term.legs),
                    *((len(features) + weights.index(w), legs) for w, legs in term.weights),
                )
                for term in self.terms
            ),
            tuple(tuple(next(numbers) for _ in w.shape) for w in weights),
            tuple(enumerate(feature.letter.symmetry for feature in features)),
        )

    def coefficient(self, copies: Iterable[int], closed: Iterable[int]) -> sp.Expr:
        """The factor that comes with copies of these terms and closed indices of these sizes."""
        terms = [self.terms[number] for number in copies]
        weights = Counter(w for term in terms for w, _ in term.weights)
        return sp.Mul(
            *(term.coefficient for term in terms),
            *(w.variance ** (count // 2) for w, count in weights.items()),
            *(self.sizes[number] for number in closed),
        )


def matchings(items: Sequence[Item]) -> Iterator[list[tuple[Item, Item]]]:
    """Every way to pair a few items, connected or not."""
    if not items:
        yield []
    for k in range(1, len(items)):
        for rest in matchings([*items[1:k], *items[k + 1 :]]):
            yield [(items[0], items[k]), *rest]


class TooMuchWorkError(Exception):
    """The caller words the refusal."""


def exponents(skeleton: Skeleton, packed: int) -> tuple[list[int], list[int]]:
    """A tally's monomial as the terms that were copied, and the sizes of the closed indices."""
    used, terms = [], len(skeleton.terms)
    while packed:
        slot = (packed.bit_length() - 1) // _BITS
        count, packed = divmod(packed, 1 << _BITS * slot)
        used += [slot] * count
    return [slot for slot in used if slot < terms], [slot - terms for slot in used if slot >= terms]


def _children(skeleton: Skeleton, graph: Graph, allowed: list[int]) -> Iterator[tuple[Graph, int]]:
    """Each way to pair the first open weight, with its packed exponents."""
    first = next(place for place, (label, _) in enumerate(graph) if label >= skeleton.sources)
    options = [(graph, first + 1, 0)]
    options += [(skeleton.with_copy(graph, t), len(graph), 1 << _BITS * t) for t in allowed]
    for whole, start, packed in options:
        for second in range(start, len(whole)):
            if whole[second][0] == graph[first][0]:
                rest, closed = skeleton.pair(whole, first, second)
                yield rest, packed + sum(1 << _BITS * (len(skeleton.terms) + a) for a in closed)


@lru_cache(maxsize=256)
def grow(skeleton: Skeleton, order: int, limit: float) -> tuple[dict[Graph, Tally], int]:
    """The diagrams on ``order`` copies, and the work: tensors in all the partial diagrams tried."""
    closable, work = skeleton.closable(order), 0
    done: dict[Graph, Tally] = {}
    level = {
        canonical(skeleton.terms[term], skeleton.symmetric)[0]: Counter({1 << _BITS * term: 1})
        for term in skeleton.next_terms((), closable[order - 1])
        if order == 1
        or skeleton.is_open(skeleton.terms[term])  # a constant is connected to nothing
    }
    with progress(desc=f"order {order}", unit=" diagrams") as bar:
        while level:
            following: dict[Graph, Tally] = {}
            for graph, tally in level.items():
                left = order - len(skeleton.copies(graph))
                if graph[-1][0] < skeleton.sources:
                    done.setdefault(canonical(graph, skeleton.symmetric)[0], Counter()).update(
                        tally
                    )
                    continue
                allowed = skeleton.next_terms(graph, closable[left - 1]) if left else []
                for (child, step), ways in Counter(_children(skeleton, graph, allowed)).items():
                    if not skeleton.is_open(child) and len(skeleton.copies(child)) < order:
                        continue  # closed before it reached every copy: not connected
                    work += len(child)
                    key = canonical(child, skeleton.symmetric, exact=False)[0]
                    into = following.setdefault(key, Counter())
                    for packed, count in tally.items():
                        into[packed + step] += count * ways
                if work > limit:
                    raise TooMuchWorkError
                bar.update()
            level = following
    return done, work


def _estimate(search: Search[Item], order: int) -> float:
    """log10 of the work, extrapolated from the lower orders that are quick to do."""
    works: list[int] = []
    with contextlib.suppress(TooMuchWorkError):
        for lower in range(2 - order % 2, order + 1, 2):
            works.append(search(lower, _PROBE_WORK)[1] + lower)
            if sum(works) > _PROBE_WORK:
                break
    if len(works) < 2:
        return math.log10(_PROBE_WORK)
    steps = (order + 1) // 2 - len(works)
    return math.log10(works[-1]) + steps * math.log10(works[-1] / works[-2])


def within(search: Search[Item], order: int, max_work: float) -> Item:
    """What a search finds at this order, unless the lower orders foretell too much work."""
    with contextlib.suppress(TooMuchWorkError):
        if order**2 <= max_work:
            with contextlib.suppress(TooMuchWorkError):
                return search(order, min(_PROBE_WORK, max_work))[0]
            if _estimate(search, order) <= math.log10(max_work):
                return search(order, max_work)[0]
    raise ValueError(
        f"order={order} is past the limit max_work={max_work:g} for this network (work of 1e5 "
        "takes a few seconds); lower order, or raise max_work."
    )


def connected(
    expansion: Expansion, order: int, max_work: float = MAX_WORK
) -> list[tuple[Polynomial, int]]:
    """The cumulant's diagrams: each with its coefficient, and the number of pairings in it."""
    alphabet = Alphabet(expansion)
    grown = within(partial(grow, alphabet.skeleton), order, max_work)
    labellings, diagrams = math.factorial(order - 1), []
    for graph, tally in grown.items():
        parts = [
            count * labellings * alphabet.coefficient(*exponents(alphabet.skeleton, packed))
            for packed, count in tally.items()
        ]
        factors = tuple((expansion.features[label].letter, legs) for label, legs in graph)
        diagram = Polynomial.monomial(factors) * sp.Add(*parts)
        diagrams.append((diagram, tally.total() * labellings))
    return diagrams
