"""The cumulants of a polynomial network with orthogonal weights.

The rows of an orthogonal tensor's entries pair up, and so do their columns. The two pairings close
into loops, and are weighted by the Weingarten function of the loops' lengths. That is no product
over the pairs, so disconnected diagrams do not cancel: the moments come first, and the cumulants
from those. As in ``diagrams``, isomorphic partial diagrams are merged.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial, reduce
from operator import xor

import sympy as sp

from ..._base.progress import progress
from ..._formulas.symbols import OrthogonalWeights, Weights
from ..weingarten import Partition, partition, weingarten
from .canonical import Graph, Legs, Symmetry, canonical
from .diagrams import Alphabet, Skeleton, TooMuchWorkError, joined, within
from .tensors import Polynomial, einsum
from .terms import Expansion

# Two entries whose rows are paired are an edge between their columns. A path is a loop of edges
# that is still open. Both are factors of a partial diagram, with these labels.
_EDGE, _PATH = -1, -2

# How many pairings have loops of these lengths, the open one last, and close these sizes.
Tally = Counter[tuple[Partition, Legs]]
Step = tuple[Graph, list[int]]  # what is left, and the sizes of the indices that closed


def _entries(graph: Graph, label: int) -> Iterator[tuple[Legs, Graph]]:
    """Each of a tensor's entries, with the other factors."""
    for place, (kind, legs) in enumerate(graph):
        if kind == label:
            yield legs, graph[:place] + graph[place + 1 :]


def _halves(legs: Legs) -> tuple[Legs, Legs]:
    return legs[: len(legs) // 2], legs[len(legs) // 2 :]


def _rows_then_columns(graph: Graph, label: int, sizes: Legs) -> Iterator[Step]:
    """Each way to take the next step: to pair a row, or else to go on along a loop."""
    if first := next(_entries(graph, label), None):
        (row, *column), others = first
        for legs, rest in _entries(others, label):
            yield joined((*rest, (_EDGE, (*column, *legs[1:]))), (row,), legs[:1], sizes[:1])
    elif path := next(_entries(graph, _PATH), None):
        (start, end), others = _halves(path[0]), path[1]
        yield joined(others, start, end, sizes[1:])
        for legs, rest in _entries(others, _EDGE):
            for near, far in itertools.permutations(_halves(legs)):
                yield joined((*rest, (_PATH, start + far)), end, near, sizes[1:])
    else:
        legs, others = next(_entries(graph, _EDGE))
        yield (*others, (_PATH, legs)), []


def _either_way(axes: int) -> dict[int, Symmetry]:
    """The symmetry of an edge or a path, between columns of so many axes."""
    legs = tuple(range(2 * axes))
    symmetry = Symmetry(tuple((leg,) for leg in legs), (legs[axes:] + legs[:axes],))
    return {_EDGE: symmetry, _PATH: symmetry} if axes else {}


def _wick(graph: Graph, label: int, sizes: Legs) -> Iterator[Step]:
    """Each way to pair the first entry of a Gaussian tensor."""
    first, others = next(_entries(graph, label))
    for second, rest in _entries(others, label):
        yield joined(rest, first, second, sizes)


def _loops_after(loops: Partition, was_open: bool, is_open: bool) -> Partition:
    """Each step that leaves a path open adds an edge to it."""
    if not is_open:
        return partition(loops)
    return (*loops[:-1], loops[-1] + 1) if was_open else (*loops, 1)


@lru_cache(maxsize=1024)
def _paired(
    skeleton: Skeleton, start: Graph, label: int, orthogonal: bool, limit: float
) -> tuple[dict[Graph, Tally], int]:
    """All ways to pair one tensor's entries in a graph, and the work that they took."""
    steps = _rows_then_columns if orthogonal else _wick
    sizes = skeleton.axes[label - skeleton.sources]
    symmetries = skeleton.symmetric | _either_way(len(sizes) - 1)
    done: dict[Graph, Tally] = defaultdict(Counter)
    level: dict[Graph, Tally] = {start: Counter({((), ()): 1})}
    work = 0
    while level:
        following: dict[Graph, Tally] = defaultdict(Counter)
        for graph, tally in progress(level.items(), desc="pairings", unit=" diagrams"):
            before = {kind for kind, _ in graph}
            if before.isdisjoint((label, _EDGE, _PATH)):
                done[canonical(graph, symmetries)[0]].update(tally)
                continue
            for child, closing in steps(graph, label, sizes):
                work += len(child)
                is_open = any(kind == _PATH for kind, _ in child)
                into = following[canonical(child, symmetries, exact=False)[0]]
                for (loops, closed), count in tally.items():
                    all_closed = tuple(sorted((*closed, *closing)))
                    into[_loops_after(loops, _PATH in before, is_open), all_closed] += count
            if work > limit:
                raise TooMuchWorkError
        level = following
    return done, work


def _products(alphabet: Alphabet, order: int) -> Iterator[tuple[Graph, int, sp.Expr]]:
    """The power's terms that are even in each tensor: with their multiplicity, and their factor."""
    skeleton = alphabet.skeleton
    for terms in itertools.combinations_with_replacement(range(len(skeleton.terms)), order):
        if not reduce(xor, (skeleton.parities[term] for term in terms)):
            ways = math.factorial(order) // math.prod(map(math.factorial, Counter(terms).values()))
            yield reduce(skeleton.with_copy, terms, ()), ways, alphabet.coefficient(terms, ())


def _weight(w: Weights, loops: Partition) -> sp.Expr:
    """That of a pairing, for entries of unit variance."""
    if loops and isinstance(w, OrthogonalWeights):
        return w.dimension ** sum(loops) * weingarten(loops, w.dimension, "real")
    return sp.S.One


def _moment(
    expansion: Expansion, order: int, limit: float
) -> tuple[list[tuple[Polynomial, int]], int]:
    """A moment's diagrams, each with its number of pairings; and the work."""
    alphabet = Alphabet(expansion)
    skeleton = alphabet.skeleton
    work = order * math.comb(len(skeleton.terms) + order - 1, order)
    if work > limit:
        raise TooMuchWorkError
    level = {graph: (ways, ways * factor) for graph, ways, factor in _products(alphabet, order)}
    for label, w in enumerate(alphabet.weights, start=skeleton.sources):
        counts, parts = Counter[Graph](), defaultdict(list)
        for graph, (ways, factor) in level.items():
            done, more = _paired(skeleton, graph, label, w.orthogonal, limit)
            if (work := work + more) > limit:
                raise TooMuchWorkError
            for child, tally in done.items():
                terms = (
                    count * alphabet.coefficient((), closed) * _weight(w, loops)
                    for (loops, closed), count in tally.items()
                )
                counts[child] += ways * tally.total()
                parts[child].append(factor * sp.factor(sp.Add(*terms)))
        level = {graph: (counts[graph], sp.Add(*own)) for graph, own in parts.items()}
    letters = [feature.letter for feature in expansion.features]
    return [
        (Polynomial.monomial(tuple((letters[kind], legs) for kind, legs in graph)) * factor, ways)
        for graph, (ways, factor) in level.items()
    ], work


def from_moments(expansion: Expansion, order: int, max_work: float) -> list[tuple[Polynomial, int]]:
    """The cumulant's diagrams, each with the number of pairings that give it in the moment."""
    # The highest order goes first, so that a refusal comes at once.
    found = [within(partial(_moment, expansion), r, max_work) for r in range(order, 0, -1)]
    moments = [Polynomial.total((), (diagram for diagram, _ in own)) for own in reversed(found)]
    cumulants: list[Polynomial] = []
    for r, moment in enumerate(moments, start=1):
        lower = (
            einsum([(cumulant, ()), (moments[r - k - 1], ())], ()) * math.comb(r - 1, k - 1)
            for k, cumulant in enumerate(cumulants, start=1)
        )
        terms = (moment - Polynomial.total((), lower)).terms
        cumulants.append(Polynomial((), ((m, sp.factor(c)) for m, c in terms.items())))
    counts = {monomial: count for diagram, count in found[0] for monomial in diagram.terms}
    return [(Polynomial((), [(m, c)]), counts.get(m, 0)) for m, c in cumulants[-1].terms.items()]
