"""Polynomials in tensors: sums of contraction diagrams with SymPy coefficients."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import sympy as sp

from ..._formulas.symbols import Scalar
from .canonical import Legs, Symmetry, canonical, merged

Shape = tuple[sp.Expr, ...]
SYMMETRIC_MATRIX = Symmetry(((0, 1),))


@dataclass(frozen=True)
class Letter:
    """A named tensor."""

    name: str
    shape: Shape
    symmetry: Symmetry | None = None

    def renamed(self, name: str) -> "Letter":
        return Letter(name, self.shape, self.symmetry)


Factors = tuple[tuple[Letter, Legs], ...]
Monomial = tuple[Factors, Legs]  # the factors, and the indices left open; all others are summed


def _normal(factors: Factors, open_legs: Legs) -> Monomial:
    letters = sorted({letter for letter, _ in factors}, key=lambda letter: letter.name)
    label = {letter: number for number, letter in enumerate(letters)}
    symmetries = {label[a]: a.symmetry for a in letters if a.symmetry is not None}
    graph = [*((label[letter], legs) for letter, legs in factors), (len(letters), open_legs)]
    *body, (_, new_legs) = canonical(graph, symmetries)[0]
    return tuple((letters[number], legs) for number, legs in body), new_legs


class Polynomial:
    """A tensor of a given shape, as a sum of monomials; isomorphic monomials are merged."""

    def __init__(self, shape: Shape, terms: Iterable[tuple[Monomial, Scalar]] = ()) -> None:
        """``terms`` must be in canonical form already; ``monomial`` and ``einsum`` make such."""
        parts: dict[Monomial, list[Scalar]] = {}
        for monomial, coefficient in terms:
            parts.setdefault(monomial, []).append(coefficient)
        self.shape = shape
        self.terms = {m: total for m, part in parts.items() if (total := sp.Add(*part)) != 0}

    @classmethod
    def monomial(cls, factors: Factors, legs: Legs = (), shape: Shape = ()) -> "Polynomial":
        return cls(shape, [(_normal(factors, legs), 1)])

    @classmethod
    def of(cls, letter: Letter) -> "Polynomial":
        legs = tuple(range(len(letter.shape)))
        return cls.monomial(((letter, legs),), legs, letter.shape)

    @classmethod
    def identity(cls, size: sp.Expr) -> "Polynomial":
        return cls.monomial((), (0, 0), (size, size))

    @classmethod
    def total(cls, shape: Shape, parts: Iterable["Polynomial"]) -> "Polynomial":
        return cls(shape, (term for part in parts for term in part.terms.items()))

    @property
    def letters(self) -> set[Letter]:
        return {letter for factors, _ in self.terms for letter, _ in factors}

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.total(self.shape, [self, other])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * -1

    def __mul__(self, scalar: Scalar) -> "Polynomial":
        return Polynomial(self.shape, ((m, c * scalar) for m, c in self.terms.items()))

    def __matmul__(self, other: "Polynomial") -> "Polynomial":
        return einsum([(self, (0, 1)), (other, (1, 2))], (0, 2))

    def trace(self) -> "Polynomial":
        return einsum([(self, (0, 0))], ())

    def is_zero(self) -> bool:
        return all(sp.cancel(coefficient) == 0 for coefficient in self.terms.values())

    def substitute(self, rules: Mapping[Letter, "Polynomial"]) -> "Polynomial":
        """Replace letters everywhere."""
        return Polynomial.total(
            self.shape,
            (
                self._replace(m, {p: rules[a] for p, (a, _) in enumerate(m[0]) if a in rules})
                for m in self.terms
            ),
        )

    def derivative(self, changes: Mapping[Letter, "Polynomial"]) -> "Polynomial":
        """The first-order change when letters change as given: the product rule."""
        return Polynomial.total(
            self.shape,
            (
                self._replace(monomial, {place: changes[letter]})
                for monomial in self.terms
                for place, (letter, _) in enumerate(monomial[0])
                if letter in changes
            ),
        )

    def opened(self, letter: Letter) -> "Polynomial":
        """The derivative in ``letter``, whose legs become the last open legs."""
        return Polynomial(
            self.shape + letter.shape,
            (
                (_normal(factors[:place] + factors[place + 1 :], open_legs + legs), coefficient)
                for (factors, open_legs), coefficient in self.terms.items()
                for place, (found, legs) in enumerate(factors)
                if found == letter
            ),
        )

    def _replace(self, monomial: Monomial, by_place: Mapping[int, "Polynomial"]) -> "Polynomial":
        factors, legs = monomial
        operands = [(by_place[place], factors[place][1]) for place in by_place]
        kept = tuple(factor for place, factor in enumerate(factors) if place not in by_place)
        return _glue(kept, operands, legs, self.shape) * self.terms[monomial]


def einsum(operands: Sequence[tuple[Polynomial, Legs]], output: Legs) -> Polynomial:
    """Contract polynomials over their labelled legs. A closed index gives a factor of its range."""
    sizes = {a: size for p, labels in operands for a, size in zip(labels, p.shape, strict=True)}
    return _glue((), operands, output, tuple(sizes[label] for label in output))


def _glue(
    fixed: Factors, operands: Sequence[tuple[Polynomial, Legs]], output: Legs, shape: Shape
) -> Polynomial:
    sizes = {a: size for p, labels in operands for a, size in zip(labels, p.shape, strict=True)}
    start = max([*sizes, *output, *(index for _, legs in fixed for index in legs)], default=0) + 1
    terms = []
    for choice in itertools.product(*(polynomial.terms.items() for polynomial, _ in operands)):
        factors, joins, offset = list(fixed), [], start
        for ((inner, open_legs), _), (_, labels) in zip(choice, operands, strict=True):
            factors += [(letter, tuple(offset + i for i in legs)) for letter, legs in inner]
            joins += [(label, offset + i) for label, i in zip(labels, open_legs, strict=True)]
            offset += len(open_legs) + sum(len(legs) for _, legs in inner)
        root = merged(joins)
        glued = tuple((letter, tuple(root.get(i, i) for i in legs)) for letter, legs in factors)
        new_legs = tuple(root.get(i, i) for i in output)
        alive = set(new_legs).union(*(legs for _, legs in glued))
        closed = {root[label]: size for label, size in sizes.items() if root[label] not in alive}
        coefficient = sp.Mul(*(coefficient for _, coefficient in choice), *closed.values())
        terms.append((_normal(glued, new_legs), coefficient))
    return Polynomial(shape, terms)
