"""The matrices behind a network of degree two in its weights.

With the weights whitened, such a network is ``theta' A theta + b' theta + c``. The weights fall
into sectors that no term couples. Within one, a channel index that the data never see only repeats
the same matrix, and where the weights split into two sides ``A`` is one rectangular block.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from ..._formulas.structure import Group
from ..._formulas.symbols import Weights
from .canonical import Legs, merged
from .tensors import SYMMETRIC_MATRIX, Letter, Polynomial, Shape, einsum
from .terms import Expansion, WeightTerm


@dataclass(frozen=True)
class BlockMatrix:
    """``scale`` times a matrix whose blocks are linear in the source tensors.

    Each of ``rows`` and ``columns`` is the shape of one weight tensor without its channel axes.
    """

    letter: Letter
    scale: sp.Expr
    rows: tuple[Shape, ...]
    columns: tuple[Shape, ...]
    blocks: dict[tuple[int, int], Polynomial]

    @property
    def is_source(self) -> bool:
        """Whether the matrix is just one source tensor."""
        return [p.terms for p in self.blocks.values()] == [Polynomial.of(self.letter).terms]

    def transposed(self) -> "BlockMatrix":
        blocks = {}
        for (row, column), block in self.blocks.items():
            legs, rank = tuple(range(len(block.shape))), len(self.rows[row])
            blocks[column, row] = einsum([(block, legs)], legs[rank:] + legs[:rank])
        letter = Letter(self.letter.name + "'", self.letter.shape[::-1])
        return BlockMatrix(letter, self.scale, self.columns, self.rows, blocks)


@dataclass(frozen=True)
class Sector:
    """``channels`` independent copies of ``p' A q`` or of ``theta' A theta + b' theta``."""

    sides: tuple[tuple[Weights, ...], ...]  # two for p' A q, else one
    axes: dict[Weights, Legs]  # those that are not channels
    channels: sp.Expr
    terms: tuple[WeightTerm, ...]
    quadratic: BlockMatrix | None
    linear: BlockMatrix | None

    @property
    def bilinear(self) -> bool:
        return len(self.sides) == 2


def _repeats(group: Group, terms: Sequence[WeightTerm]) -> bool:
    """Whether all the weights of each term belong to one and the same unit of the group."""
    for term in terms:
        units = {tuple(legs[a] for a in group.axes.get(w.name, ())) for w, legs in term.weights}
        if list(map(len, units)) != [group.split]:
            return False
    return True


def _sides(weights: list[Weights], terms: Sequence[WeightTerm]) -> tuple[tuple[Weights, ...], ...]:
    """Split the weights so that each term joins the two sides, if that can be done."""
    if any(len(term.weights) == 1 for term in terms):
        return (tuple(weights),)
    pairs = [[2 * weights.index(w) for w, _ in term.weights] for term in terms]
    root = merged([join for a, b in pairs for join in ((a, b + 1), (a + 1, b))])
    if root[0] == root[1]:
        return (tuple(weights),)
    return tuple(
        tuple(w for n, w in enumerate(weights) if root[2 * n] == root[side]) for side in (0, 1)
    )


def _block_matrix(
    name: str,
    terms: list[WeightTerm],
    sides: Sequence[Sequence[Weights]],
    axes: dict[Weights, Legs],
) -> BlockMatrix | None:
    """The matrix with a side for each weight of ``terms``; a column if they have only one."""
    if not terms:
        return None
    scales = [t.coefficient * sp.Mul(*(sp.sqrt(w.variance) for w, _ in t.weights)) for t in terms]
    shapes = [tuple(tuple(w.shape[a] for a in axes[w]) for w in side) for side in sides]
    rows, columns = (*shapes, ((),))[:2]
    blocks: dict[tuple[int, int], Polynomial] = {}
    for term, scale in zip(terms, scales, strict=True):
        orders = [
            order
            for order in itertools.permutations(term.weights)
            if all(w in side for (w, _), side in zip(order, sides, strict=True))
        ]
        for order in orders:
            row, column = (*(s.index(w) for (w, _), s in zip(order, sides, strict=True)), 0)[:2]
            shape = rows[row] + columns[column]
            legs = tuple(legs[a] for w, legs in order for a in axes[w])
            block = Polynomial.monomial(((term.feature.letter, term.legs),), legs, shape)
            block *= scale / scales[0] / len(orders)
            blocks[row, column] = blocks.get((row, column), Polynomial(shape)) + block

    shape = tuple(sp.Add(*(sp.Mul(*part) for part in parts)) for parts in (rows, columns))
    symmetry = SYMMETRIC_MATRIX if len(sides) == 2 and sides[0] == sides[1] else None
    source = terms[0].feature.letter
    if (source.shape, source.symmetry) == (shape, symmetry):
        plain = BlockMatrix(source, scales[0], rows, columns, blocks)
        if plain.is_source:
            return plain
    return BlockMatrix(Letter(name, shape, symmetry), scales[0], rows, columns, blocks)


def sectors(expansion: Expansion) -> list[Sector]:
    """Split the terms that hold one or two weights into sectors."""
    active = [term for term in expansion.terms if term.weights]
    weights = list(dict.fromkeys(w for term in active for w, _ in term.weights))
    ends = [(weights.index(t.weights[0][0]), weights.index(t.weights[-1][0])) for t in active]
    root, found = merged(ends), []
    for number, part in enumerate(dict.fromkeys(root.values())):
        members = [w for n, w in enumerate(weights) if root[n] == part]
        terms = [term for term in active if term.weights[0][0] in members]
        channels = [group for group in expansion.groups if _repeats(group, terms)]
        axes = {
            w: tuple(
                a for a in range(len(w.shape)) if all(a not in c.axes[w.name] for c in channels)
            )
            for w in members
        }
        sides, suffix = _sides(members, terms), number + 1 if number else ""
        pairs, singles = ([t for t in terms if len(t.weights) == degree] for degree in (2, 1))
        if len(sides) == 2:
            # The rows are the side that holds the source tensor's first leg.
            holders = [w for w, legs in pairs[0].weights if set(pairs[0].legs[:1]) & set(legs)]
            sides = sides[::-1] if holders and holders[0] in sides[1] else sides
        found.append(
            Sector(
                sides,
                axes,
                sp.Mul(*(group.size for group in channels)),
                tuple(terms),
                _block_matrix(f"A{suffix}", pairs, (sides[0], sides[-1]), axes),
                _block_matrix(f"b{suffix}", singles, sides[:1], axes),
            )
        )
    return found


def trace_of_product(matrices: Sequence[BlockMatrix]) -> Polynomial:
    """The trace of a product of block matrices, scales included, in the source tensors."""

    def times(left: Polynomial, right: Polynomial, inner: int, close: bool) -> Polynomial:
        outer = len(left.shape) - inner
        first = tuple(range(len(left.shape)))
        rest = first[:outer] if close else tuple(range(len(first), outer + len(right.shape)))
        return einsum(
            [(left, first), (right, first[outer:] + rest)], () if close else first[:outer] + rest
        )

    *opening, last = matrices
    product = {}
    for row, shape in enumerate(matrices[0].rows):
        legs = tuple(range(len(shape)))
        product[row, row] = Polynomial.monomial((), legs + legs, shape + shape)
    for matrix in opening:
        longer: dict[tuple[int, int], Polynomial] = {}
        for ((row, middle), left), ((inner, column), right) in itertools.product(
            product.items(), matrix.blocks.items()
        ):
            if middle == inner:
                part = times(left, right, len(matrix.rows[inner]), close=False)
                longer[row, column] = longer.get((row, column), Polynomial(part.shape)) + part
        product = longer
    closed = (
        times(left, last.blocks[middle, row], len(last.rows[middle]), close=True)
        for (row, middle), left in product.items()
        if (middle, row) in last.blocks
    )
    return Polynomial.total((), closed) * sp.Mul(*(matrix.scale for matrix in matrices))
