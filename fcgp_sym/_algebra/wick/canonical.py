"""A canonical form for products of tensors, so that equal diagrams compare equal.

A graph is a multiset of factors ``(label, indices)`` of integers. Indices are ordered by colour
refinement; where that leaves ties, one index is singled out and refinement goes on.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

Legs = tuple[int, ...]
Factor = tuple[int, Legs]
Graph = tuple[Factor, ...]


@dataclass(frozen=True)
class Symmetry:
    """The permutations of a tensor's legs that leave it unchanged.

    Legs within one of ``classes`` are interchangeable; ``swaps`` exchange whole classes.
    """

    classes: tuple[Legs, ...]
    swaps: tuple[Legs, ...] = ()

    @cached_property
    def orbits(self) -> Legs:
        """For each leg, the first leg that it can be moved to."""
        first = {leg: legs[0] for legs in self.classes for leg in legs}
        return tuple(
            min([first[leg], *(first[swap[leg]] for swap in self.swaps)]) for leg in sorted(first)
        )

    def least(self, values: Sequence[int]) -> Legs:
        """The smallest arrangement of ``values`` on the legs."""
        best = self._sort(list(values))
        for swap in self.swaps:
            best = min(best, self._sort([values[leg] for leg in swap]))
        return best

    def _sort(self, values: list[int]) -> Legs:
        for legs in self.classes:
            if len(legs) > 1:
                for leg, value in zip(legs, sorted([values[leg] for leg in legs]), strict=True):
                    values[leg] = value
        return tuple(values)


Symmetries = Mapping[int, Symmetry]
Colours = dict[int, int]


def canonical(
    graph: Sequence[Factor], symmetries: Symmetries, *, exact: bool = True
) -> tuple[Graph, dict[int, int]]:
    """Return the graph with its indices renumbered from 0, and the map from old to new.

    Isomorphic graphs give equal results. With ``exact=False`` ties are broken without a search:
    equal results still prove isomorphism, and the converse fails only rarely.
    """
    colours = _refine(graph, symmetries, {index: 0 for _, legs in graph for index in legs})
    if exact:
        return _search(graph, symmetries, colours)
    return _descend(graph, symmetries, colours)


def _refine(graph: Sequence[Factor], symmetries: Symmetries, colours: Colours) -> Colours:
    """Add to each index's colour a hash of its surroundings, until no class splits.

    A hash collision only leaves a tie for the search to break.
    """
    count = len(set(colours.values()))
    while count < len(colours):
        new, colour = colours.copy(), colours.__getitem__
        for label, legs in graph:
            if label in symmetries:
                symmetry = symmetries[label]
                context = hash((label, symmetry.least(list(map(colour, legs)))))
                for place, index in zip(symmetry.orbits, legs, strict=True):
                    new[index] += context >> place
            else:
                context = hash((label, *map(colour, legs)))
                for index in legs:
                    new[index] += context
                    context >>= 1
        previous, count = count, len(set(new.values()))
        if count <= previous:
            break
        colours = new
    return colours


def _tied(colours: Colours) -> list[int]:
    """The indices that share the least of the shared colours."""
    if len(set(colours.values())) == len(colours):
        return []
    least = min(colour for colour, count in Counter(colours.values()).items() if count > 1)
    return [index for index, colour in colours.items() if colour == least]


def _single_out(
    graph: Sequence[Factor], symmetries: Symmetries, colours: Colours, index: int
) -> Colours:
    return _refine(graph, symmetries, colours | {index: max(colours.values()) + 1})


def _descend(
    graph: Sequence[Factor], symmetries: Symmetries, colours: Colours
) -> tuple[Graph, dict[int, int]]:
    while tied := _tied(colours):
        colours = _single_out(graph, symmetries, colours, tied[0])
    number = {index: n for n, index in enumerate(sorted(colours, key=colours.__getitem__))}
    factors = []
    for label, legs in graph:
        renamed = [number[index] for index in legs]
        symmetry = symmetries.get(label)
        factors.append((label, tuple(renamed) if symmetry is None else symmetry.least(renamed)))
    return tuple(sorted(factors)), number


def _search(
    graph: Sequence[Factor], symmetries: Symmetries, colours: Colours
) -> tuple[Graph, dict[int, int]]:
    """Try each way to break the next tie, except those that an automorphism makes equivalent."""
    branches = {}
    for index in _tied(colours):
        finer = _single_out(graph, symmetries, colours, index)
        leaf, number = _descend(graph, symmetries, finer)
        # Equal leaves give an automorphism; it counts if it also respects the ties broken so far.
        witness = (leaf, number[index], *(colours[old] for old in number))
        if witness not in branches:
            branches[witness] = _search(graph, symmetries, finer)
    if not branches:
        return _descend(graph, symmetries, colours)
    return min(branches.values(), key=lambda branch: branch[0])


def symmetry_of(graph: Sequence[Factor], legs: Legs) -> Symmetry | None:
    """The symmetry of the tensor that ``graph`` defines, with the open indices ``legs``."""
    marker = max([label for label, _ in graph], default=0) + 1

    def form(order: Sequence[int]) -> Graph:
        return canonical([*graph, (marker, tuple(legs[leg] for leg in order))], {})[0]

    identity = tuple(range(len(legs)))
    unchanged = form(identity)
    classes: list[list[int]] = []
    for leg in identity:
        for members in classes:
            exchange = {leg: members[0], members[0]: leg}
            if form([exchange.get(other, other) for other in identity]) == unchanged:
                members.append(leg)
                break
        else:
            classes.append([leg])

    alike: dict[Graph, list[list[int]]] = {}
    for members in classes:
        alike.setdefault(form(members), []).append(members)
    swaps = []
    for choice in itertools.product(*map(itertools.permutations, alike.values())):
        sources = itertools.chain(*itertools.chain(*alike.values()))
        moved = dict(zip(sources, itertools.chain(*itertools.chain(*choice)), strict=True))
        swap = tuple(moved[leg] for leg in identity)
        if swap != identity and form(swap) == unchanged:
            swaps.append(swap)
    if len(classes) == len(legs) and not swaps:
        return None
    return Symmetry(tuple(map(tuple, classes)), tuple(swaps))


def merged(pairs: Sequence[tuple[int, int]]) -> dict[int, int]:
    """Identify indices in pairs; maps each index that appears to the one that stands for it."""
    root: dict[int, int] = {}
    for first, second in pairs:
        kept, dropped = root.setdefault(first, first), root.setdefault(second, second)
        if kept != dropped:
            for index, current in root.items():
                if current == dropped:
                    root[index] = kept
    return root
