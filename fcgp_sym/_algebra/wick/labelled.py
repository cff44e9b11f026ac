"""Connected Wick pairings one by one, with the copies of the formula labelled 1, 2, ..."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import sympy as sp

from ..._base.latex import latex
from ..._formulas.formula import Formula
from .canonical import Graph, Legs
from .diagrams import Alphabet
from .notation import index_symbols
from .terms import Feature, expand, summed_over


@dataclass(frozen=True)
class Pairing:
    """One term of a cumulant on distinct inputs.

    It prints as in Naveh & Ringel (F.19): ``(1_i 2_j)`` is the dot product of window i of the
    first input with window j of the second, and repeated indices are summed.
    """

    sources: tuple[tuple[Feature, Legs], ...]
    net: Formula = field(compare=False)
    _coefficient: Callable[[], sp.Expr] = field(compare=False)

    @property
    def coefficient(self) -> sp.Expr:
        """The variances, and the ranges of the indices that closed."""
        return self._coefficient()

    @cached_property
    def _written(self) -> tuple[list[tuple[int, sp.Expr]], dict[sp.Symbol, sp.Expr]]:
        """Each factor with the number of its copy, and the range of each index."""
        shared: dict[int, sp.Symbol] = {}
        ranges: dict[sp.Symbol, sp.Expr] = {}
        factors = []
        for copy, (feature, legs) in enumerate(self.sources, start=1):
            indices = [shared.setdefault(leg, sp.Dummy(integer=True)) for leg in legs]
            indices += [sp.Dummy(integer=True) for _ in feature.sizes[len(legs) :]]
            ranges |= dict(zip(indices, feature.sizes, strict=True))
            factors += [(copy, entry) for entry in feature.entries(indices)]
        return factors, ranges

    def _on_copy(self, copy: int, entry: sp.Expr) -> sp.Expr:
        x = self.net.input
        rule = {x: sp.IndexedBase(f"{x.name}{copy}", x.shape)}
        if self.net.output is not None:
            rule[self.net.output[0]] = sp.Symbol(f"{self.net.output[0]}{copy}", integer=True)
        return entry.xreplace(rule)

    @property
    def expr(self) -> sp.Expr:
        """The term as a SymPy sum over the entries of x1, x2, ..."""
        factors, ranges = self._written
        names = dict(zip(ranges, index_symbols(self.net), strict=False))
        body = sp.Mul(*(self._on_copy(*factor) for factor in factors))
        return self.coefficient * summed_over(body, ranges).xreplace(names)

    def _format(self, window: str, bracket: str, other: Callable[[sp.Expr], str]) -> str:
        factors, ranges = self._written
        uses = Counter(a for _, entry in factors for a in sp.preorder_traversal(entry))
        groups: dict[object, list[tuple[int, sp.Expr]]] = {}
        for place, (copy, entry) in enumerate(factors):
            plain = isinstance(entry, sp.Indexed) and all(a in ranges for a in entry.indices)
            dotted = plain and uses[entry.indices[-1]] == 2
            groups.setdefault(entry.indices[-1] if dotted else place, []).append((copy, entry))

        supply, names = index_symbols(self.net), {}

        def named(expr: sp.Expr) -> sp.Expr:
            for index in sp.preorder_traversal(expr):
                if index in ranges and index not in names:
                    names[index] = next(supply)
            return expr.xreplace(names)

        def written(copy: int, entry: sp.Indexed) -> str:
            subscript = "".join(other(named(index)) for index in entry.indices[:-1])
            return window.format(copy, subscript) if subscript else str(copy)

        pieces = []
        for group in sorted(groups.values(), key=lambda group: [copy for copy, _ in group]):
            if len(group) == 2:
                pieces.append(bracket.format(*itertools.starmap(written, group)))
            else:
                copy, entry = group[0]
                text = other(self._on_copy(copy, named(entry)))
                pieces.append(f" ({text}) " if entry.is_Add else f" {text} ")
        return " ".join("".join(pieces).split()) or "1"

    def __repr__(self) -> str:
        return self._format("{}_{}", "({} {})", str)

    def latex(self) -> str:
        return self._format("{}_{{{}}}", r"({}\,{})", latex)

    def _repr_latex_(self) -> str:
        return f"${self.latex()}$"


def labelled(net: Formula, order: int) -> Iterator[Pairing]:
    """Yield each connected pairing of ``order`` copies once, depth first."""
    expansion = expand(net)
    alphabet = Alphabet(expansion)
    skeleton = alphabet.skeleton
    closable = skeleton.closable(order)
    # A state: the graph, then the label and the term of each copy in it, and the closed sizes.
    State = tuple[Graph, Legs, Legs, Legs]

    def children(graph: Graph, copies: Legs, terms: Legs, closed: Legs) -> Iterator[State]:
        first = max(p for p, (label, _) in enumerate(graph) if label >= skeleton.sources)
        left = [copy for copy in range(order) if copy not in copies]
        fresh = (
            (skeleton.with_copy(graph, term), len(graph), (copy,), (term,))
            for copy in left
            for term in skeleton.next_terms(graph, closable[len(left) - 1])
        )
        for whole, start, copy, term in itertools.chain(fresh, [(graph, 0, (), ())]):
            for second in range(start, len(whole)):
                if second != first and whole[second][0] == graph[first][0]:
                    rest, sizes = skeleton.pair(whole, first, second)
                    yield rest, copies + copy, terms + term, (*closed, *sizes)

    starts = skeleton.next_terms((), closable[order - 1])
    stack: list[Iterator[State]] = [((skeleton.terms[t], (0,), (t,), ()) for t in starts)]
    while stack:
        if (state := next(stack[-1], None)) is None:
            stack.pop()
            continue
        graph, copies, terms, closed = state
        if len(graph) > len(copies):
            stack.append(children(*state))
        elif len(copies) == order:
            in_order = (factor for _, factor in sorted(zip(copies, graph, strict=True)))
            sources = tuple((expansion.features[label], legs) for label, legs in in_order)
            yield Pairing(sources, net, partial(alphabet.coefficient, terms, closed))
