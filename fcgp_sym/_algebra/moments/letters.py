"""Products of matrices as strings, with one character for each matrix.

A word is a product, and a ring is the trace of one. Whatever else stands in a product of rings
is a letter too, so that a monomial is just a sorted tuple of strings. Strings tell rings apart much
faster than ``wick`` can tell its graphs, which is why that engine is not used here.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import sympy as sp

from ..pencil import CovarianceMatrix, Haar, RandomMatrix
from ..wick.diagrams import TooMuchWorkError

Monomial = tuple[str, ...]
_TRANSPOSED, _CONJUGATED = 1, 2  # the last two bits of a character


@dataclass(frozen=True)
class Selection:
    """``count`` columns of the identity, from ``start`` on. They make slices, blocks and entries.

    An ``entry`` is one column, at which a ring may be cut in two.
    """

    size: sp.Expr
    start: sp.Expr
    count: sp.Expr
    entry: bool = False

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.size, self.count

    def precedes(self, other: "Selection") -> bool:
        return bool((other.start - self.start - self.count).is_nonnegative)

    def holds(self, other: "Selection") -> bool:
        before = other.start - self.start
        return bool(before.is_nonnegative and (self.count - before - other.count).is_nonnegative)


@dataclass(frozen=True)
class Scalar:
    """A letter that is a ring by itself."""

    shape = (sp.S.One, sp.S.One)


@dataclass(frozen=True)
class Factor(Scalar):
    """A coefficient, and what it adds to the Euler characteristic of its surface."""

    value: sp.Expr
    euler: int = 0


@dataclass(frozen=True)
class Range(Scalar):
    """Its monomial is summed over ``index``. If ``whole``, over all that its matrices have."""

    index: sp.Dummy
    first: sp.Expr
    last: sp.Expr
    whole: bool


@dataclass(frozen=True)
class Tilt(Scalar):
    """A power of the determinant of this Gaussian matrix's Wishart matrix."""

    matrix: RandomMatrix
    power: int


class Wishart(NamedTuple):
    """The letter x of a matrix ``x x*``, and the letter of that product's inverse."""

    factor: str
    inverse: str


Leaf: TypeAlias = sp.MatrixExpr | Selection | Scalar


def arcs(ring: str, cuts: list[int]) -> list[str]:
    """The words that a ring falls into, when it is cut before these places."""
    return [(ring * 2)[start:end] for start, end in pairwise([*cuts, cuts[0] + len(ring)])]


class Alphabet:
    """The letters of one question, and the work that is left for it."""

    def __init__(self, max_work: float, report: Callable[[float], object]) -> None:
        self.work_left, self._report = max_work, report
        self.leaves: list[Leaf] = []
        self.wisharts: dict[RandomMatrix, Wishart] = {}
        self.inverted: list[RandomMatrix] = []  # those of them that something divides by
        self._letters: dict[Leaf, str] = {}
        self._transposes: dict[int, int] = {}
        self._conjugates: dict[int, int] = {}
        self._shorter: dict[str, str] = {}  # what some words of two or three letters equal
        self._zeros: set[str] = set()
        self._selections: list[str] = []
        self._entries: set[str] = set()
        self._rings: dict[str, Monomial | None] = {}

    def spend(self, work: float) -> None:
        self.afford(work)
        self.work_left -= work
        self._report(work)

    def afford(self, work: float) -> None:
        if work > self.work_left:
            raise TooMuchWorkError

    def letter(self, leaf: Leaf, *, real: bool = False, hermitian: bool = False) -> str:
        """The letter of a leaf. The options add to what its class says about it."""
        if leaf in self._letters:
            return self._letters[leaf]
        hermitian |= isinstance(leaf, CovarianceMatrix | sp.Identity | Scalar)
        real |= isinstance(leaf, sp.Identity | sp.OneMatrix | Selection | Scalar)
        real |= getattr(leaf, "field", None) == "real"
        code = 4 * len(self.leaves)
        conjugate = 0 if real else _CONJUGATED
        for form in range(code, code + 4):
            self._conjugates[form] = form ^ conjugate
            self._transposes[form] = form ^ (conjugate if hermitian else _TRANSPOSED)
        self.leaves.append(leaf)
        self._letters[leaf] = x = chr(code)
        if isinstance(leaf, Haar):
            self._cancel(x + self.adjoint(x))
        if isinstance(leaf, Haar | Selection):
            self._cancel(self.adjoint(x) + x)
        if isinstance(leaf, Selection):
            self._select(x, leaf)
        return x

    def _cancel(self, word: str, rest: str = "") -> None:
        """Note that a word is the identity, or equals a shorter one."""
        ways = str, self.transpose, self.conjugate, self.adjoint
        self._shorter |= {way(word): way(rest) for way in ways}

    def _select(self, x: str, new: Selection) -> None:
        """Note the selections that are known to miss this one, to hold it, or to lie in it."""
        if new.entry:
            self._entries.add(x)
        self.spend(len(self._selections))
        for y in self._selections:
            old = self.leaf(y)
            if new.precedes(old) or old.precedes(new):
                self._zeros |= self.forms(self.transpose(y) + x)
            elif old.holds(new):
                self._cancel(y + self.transpose(y) + x, x)
            elif new.holds(old):
                self._cancel(x + self.transpose(x) + y, y)
        self._selections.append(x)

    def wishart(self, x: str, *, inverted: bool) -> Wishart | None:
        """Note that ``x x*`` is needed whole. Of each Gaussian matrix, only one side can be."""
        matrix = self.leaf(x)
        if matrix not in self.wisharts:
            side = matrix.adjoint() if self.is_transposed(x) else matrix
            product = sp.Inverse(sp.MatMul(side, side.adjoint()))
            factor = self.letter(matrix) if side == matrix else self.adjoint(self.letter(matrix))
            inverse = self.letter(product, real=matrix.field == "real", hermitian=True)
            self._cancel(factor + self.adjoint(factor) + inverse)
            self.wisharts[matrix] = Wishart(factor, inverse)
        if inverted and matrix.variance == 0:
            raise ValueError(f"traces is singular: it inverts {matrix}, whose variance is zero.")
        self.inverted += [matrix] * inverted
        known = self.wisharts[matrix]
        ways = known, Wishart(*map(self.conjugate, known))
        return next((way for way in ways if way.factor == x), None)

    def leaf(self, x: str) -> sp.MatrixExpr:
        return self.leaves[ord(x) // 4]

    def is_transposed(self, x: str) -> bool:
        return bool(ord(x) & _TRANSPOSED)

    def is_conjugated(self, x: str) -> bool:
        return bool(ord(x) & _CONJUGATED)

    def shape(self, x: str) -> tuple[sp.Expr, sp.Expr]:
        rows, cols = self.leaf(x).shape
        return (cols, rows) if self.is_transposed(x) else (rows, cols)

    def identity(self, size: sp.Expr) -> str:
        """The ring that stands for a size."""
        return self.letter(sp.Identity(sp.expand(size)))

    def transpose(self, word: str) -> str:
        return word[::-1].translate(self._transposes)

    def conjugate(self, word: str) -> str:
        return word.translate(self._conjugates)

    def adjoint(self, word: str) -> str:
        return self.conjugate(self.transpose(word))

    def forms(self, word: str) -> set[str]:
        return {word, self.transpose(word), self.conjugate(word), self.adjoint(word)}

    def substitution(self, x: str, word: str) -> dict[int, str]:
        """A table for ``str.translate`` that puts a word in the place of a letter, in any form."""
        ways = self.adjoint, self.conjugate, self.transpose, str
        return {ord(way(x)): way(word) for way in ways}

    def reduced(self, word: str) -> str | None:
        """The word without the parts that cancel, or None if it is zero."""
        kept = ""
        for x in word:
            kept += x
            if kept[-2:] in self._zeros:
                return None
            if kept[-2:] in self._shorter:
                kept = kept[:-2] + self._shorter[kept[-2:]]
            elif kept[-3:] in self._shorter:
                kept = kept[:-3] + self._shorter[kept[-3:]]
        return kept

    def rings(self, word: str) -> Monomial | None:
        """The trace of a word that is not empty, in one spelling, or None if it is zero."""
        if word not in self._rings:
            found = [self._ring(part) for part in self._cut(word)]
            self._rings[word] = tuple(filter(None, found)) if all(found) else None
        return self._rings[word]

    def _cut(self, word: str) -> list[str]:
        """Between two entries, a trace is a product of two numbers."""
        if not self._entries:
            return [word]
        cuts = [
            k
            for k, x in enumerate(word)
            if word[k - 1] in self._entries or self.transpose(x) in self._entries
        ]
        return arcs(word, cuts or [0])

    def _ring(self, word: str) -> str | None:
        """The least of a word's rotations and of its transpose's, once no rotation is reducible."""
        length, twice = len(word), word * 2
        if self._zeros and not self._zeros.isdisjoint(map(operator.add, word, twice[1:])):
            return None
        for part, shorter in self._shorter.items():
            if len(part) <= length and (at := twice.find(part)) >= 0:
                rest = shorter + twice[at + len(part) : at + length]
                return self._ring(rest) if rest else self.identity(self.shape(part[0])[0])
        back = self.transpose(twice)
        return min([way[k : k + length] for way in (twice, back) for k in range(length)])

    def glued(self, first: str, second: str | int) -> tuple[str, ...]:
        """Pair a ring's first letter with its conjugate or its adjoint, as in Wick's theorem.

        ``second`` is that letter's place in the same ring, or another ring that starts with it.
        """
        x = first[0]
        words: tuple[str, ...]
        if isinstance(second, str):
            adjoint = second[0] == self.adjoint(x)
            words = (first[1:] + (second[1:] if adjoint else self.transpose(second[1:])),)
        elif first[second] == self.adjoint(x):
            words = first[1:second], first[second + 1 :]
        else:
            words = (self.transpose(first[1:second]) + first[second + 1 :],)
        if all(words):
            return words
        return tuple(
            w or self.identity(n) for w, n in zip(words, self.shape(x)[::-1], strict=False)
        )
