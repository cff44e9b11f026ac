"""Matrix expressions, multiplied out into sums of words."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from itertools import accumulate, pairwise

import sympy as sp
from sympy.matrices.expressions.slice import MatrixSlice

from ..._base.checks import rationalise
from ..pencil import Ginibre, Haar, RandomMatrix
from ..pencil.expressions import _check_inverses as check_inverses
from ..pencil.expressions import same_size
from .letters import Alphabet, Selection

Words = dict[str, sp.Expr]  # the coefficient of each; the empty word is the identity


def _is_root(node: sp.Basic) -> bool:
    return isinstance(node, sp.MatPow) and not rationalise(node.exp).is_Integer


def _collected(terms: Iterable[tuple[str | None, sp.Expr]]) -> Words:
    parts: dict[str, list[sp.Expr]] = defaultdict(list)
    for word, coefficient in terms:
        if word is not None:
            parts[word].append(coefficient)
    return {word: total for word, own in parts.items() if (total := sp.Add(*own)) != 0}


class MatrixReader:
    """Reads the matrices of one question. Those under a root are real, and so are the sizes."""

    def __init__(self, alphabet: Alphabet, question: sp.Tuple) -> None:
        if question.has(sp.oo, -sp.oo, sp.zoo, sp.nan):
            raise ValueError("traces must have finite coefficients, but one is infinite.")
        check_inverses(question)
        self.alphabet, named = alphabet, question.atoms(sp.MatrixSymbol)
        for first, second in pairwise(sorted(named, key=lambda matrix: matrix.name)):
            if first.name == second.name:
                raise ValueError(f"traces has two different matrices named {first}; rename one.")
        roots = filter(_is_root, question.atoms(sp.MatPow))
        self.real = sp.Tuple(*roots).atoms(sp.MatrixSymbol)
        self._sizes = {x for matrix in named for x in sp.Tuple(*matrix.shape).free_symbols}

    def conjugate(self, scalar: sp.Expr) -> sp.Expr:
        return self.plain(sp.conjugate(scalar))

    def plain(self, scalar: sp.Expr) -> sp.Expr:
        """Undo the conjugates that SymPy puts on sizes whose symbols have no assumptions."""
        positive = {x: sp.Dummy(positive=True) for x in self._sizes if not x.is_positive}
        marked = scalar.atoms(sp.conjugate, sp.adjoint, sp.transpose)
        plain = {x: x.args[0] for x in marked if x.args[0].xreplace(positive).is_real}
        return scalar.xreplace(plain)

    def selection(self, size: sp.Expr, start: sp.Expr, count: sp.Expr, entry: bool = False) -> str:
        size, start, count = map(sp.expand, (size, start, count))
        return "" if count == size else self.alphabet.letter(Selection(size, start, count, entry))

    def between(self, rows: str, words: Words, cols: str) -> Words:
        """The rows and the columns that two selections pick."""
        left, reduced = self.alphabet.transpose(rows), self.alphabet.reduced
        return _collected((reduced(left + word + cols), c) for word, c in words.items())

    def times(self, left: Words, right: Words) -> Words:
        self.alphabet.spend(len(left) * len(right))
        reduced = self.alphabet.reduced
        return _collected(
            (reduced(u + v), a * b) for u, a in left.items() for v, b in right.items()
        )

    def read(self, node: sp.MatrixExpr) -> Words:
        alphabet = self.alphabet
        if isinstance(node, sp.Identity | sp.ZeroMatrix):
            return {"": sp.S.One} if node.is_Identity else {}
        if isinstance(node, sp.MatrixSymbol | sp.OneMatrix):
            return {self._leaf(node): sp.S.One}
        if isinstance(node, sp.MatrixBase):
            return self._table(node)
        if isinstance(node, sp.Transpose):
            return {alphabet.transpose(w): c for w, c in self.read(node.arg).items()}
        if isinstance(node, sp.Adjoint):
            return {alphabet.adjoint(w): self.conjugate(c) for w, c in self.read(node.arg).items()}
        if isinstance(node, sp.MatAdd):
            return self._sum(node)
        if isinstance(node, sp.MatMul):
            scalar, factors = node.as_coeff_matrices()
            for left, right in pairwise(factors):
                same_size(node, left.cols, right.rows, "a product needs equal inner sizes")
            return reduce(self.times, map(self.read, factors), {"": self.plain(scalar)})
        if isinstance(node, sp.MatPow):
            return self._power(node)
        if isinstance(node, sp.BlockMatrix):
            return self._blocks(node)
        if isinstance(node, MatrixSlice):
            return self._slice(node)
        raise ValueError(
            "The matrices in traces must be built from rmt.gaussian, rmt.haar, rmt.covariance, "
            "MatrixSymbol and Identity by sums, products, transposes, adjoints, inverses, slices, "
            f"blocks and scalar factors; {node} is none of these."
        )

    def _leaf(self, node: sp.MatrixExpr) -> str:
        if _is_root(node):
            node = node.replace(sp.Adjoint, sp.Transpose)
            return self.alphabet.letter(node, real=True, hermitian=True)
        named, scalars = node.atoms(sp.MatrixSymbol), node.atoms(sp.Symbol) - self._sizes
        real = all(x in self.real or getattr(x, "field", None) == "real" for x in named)
        real &= all(x.is_real for x in scalars) and not node.has(sp.I)
        return self.alphabet.letter(node, real=real)

    def _table(self, node: sp.MatrixBase) -> Words:
        """One letter, unless its entries are themselves those of matrices."""
        if not sp.Tuple(node).has(sp.MatrixSymbol):
            return {self._leaf(rationalise(node)): sp.S.One}
        rows, cols = (
            [self.selection(size, k, sp.S.One, entry=True) for k in range(size)]
            for size in node.shape
        )
        transpose = self.alphabet.transpose
        return _collected((rows[i] + transpose(cols[j]), c) for (i, j), c in node.todok().items())

    def _sum(self, node: sp.MatAdd) -> Words:
        if not all(part.is_Matrix for part in node.args):
            raise ValueError(f"traces adds a number to a matrix in {node}; use Identity.")
        for part in node.args:
            for first, second in zip(node.shape, part.shape, strict=True):
                same_size(node, first, second, "a sum needs equal shapes")
        return _collected(term for part in node.args for term in self.read(part).items())

    def _slice(self, node: MatrixSlice) -> Words:
        if node.rowslice[2] != 1 or node.colslice[2] != 1:
            raise ValueError(f"A slice in traces must have no step, but {node} has one.")
        rows, cols = (
            self.selection(size, start, stop - start, entry=stop - start == 1)
            for size, (start, stop, _) in zip(node.parent.shape, node.args[1:], strict=True)
        )
        return self.between(rows, self.read(node.parent), cols)

    def _blocks(self, node: sp.BlockMatrix) -> Words:
        rows, cols = (
            [
                self.alphabet.transpose(self.selection(sum(sizes), start, size))
                for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
            ]
            for sizes in (node.rowblocksizes, node.colblocksizes)
        )
        return _collected(
            term
            for row, blocks in zip(rows, node.blocks.tolist(), strict=True)
            for col, block in zip(cols, blocks, strict=True)
            for term in self.between(row, self.read(block), col).items()
        )

    def _power(self, node: sp.MatPow) -> Words:
        base, exponent = node.base, rationalise(node.exp)
        same_size(node, base.rows, base.cols, "a power or inverse needs a square matrix")
        words = self.read(base)
        if _is_root(node) and base.has(RandomMatrix):
            raise ValueError(
                f"traces must be polynomial in the random matrices, but it has {node}; only a "
                "fixed matrix may have a power that is not an integer. rmt.average takes any "
                "function, at large sizes."
            )
        if _is_root(node) or (exponent < 0 and not base.has(RandomMatrix)):
            return {self._leaf(node): sp.S.One}
        if exponent < 0:
            word, coefficient = self._one_word(base)
            words = {self._inverse(word, base): 1 / coefficient}
        self.alphabet.spend(int(exponent) ** 2 / 100)
        return reduce(self.times, [words] * abs(int(exponent)), {"": sp.S.One})

    def _one_word(self, node: sp.MatrixExpr) -> tuple[str, sp.Expr]:
        """A product that is to be inverted, with each sum of fixed matrices as one letter."""
        if isinstance(node, sp.MatMul):
            scalar, factors = node.as_coeff_matrices()
            words, coefficients = zip(*map(self._one_word, factors), strict=True)
            return self.alphabet.reduced("".join(words)) or "", sp.Mul(scalar, *coefficients)
        if len(terms := self.read(node)) == 1:
            return terms.popitem()
        if node.has(RandomMatrix):
            raise _no_inverse(node)
        return self._leaf(node), sp.S.One

    def _inverse(self, word: str, node: sp.MatrixExpr) -> str:
        """Invert letter by letter, where ``x x*`` counts as one."""
        if not word:
            return word
        alphabet, x = self.alphabet, word[0]
        leaf, (rows, cols) = alphabet.leaf(x), alphabet.shape(x)
        if isinstance(leaf, Ginibre) and rows == cols:
            raise ValueError(
                f"This moment does not exist: traces inverts the square Gaussian matrix {leaf}, "
                "and the inverse of its Wishart matrix has no mean. Give it more columns than "
                "rows, or add a ridge and use rmt.trace."
            )
        if isinstance(leaf, Ginibre):
            if word[1:2] != alphabet.adjoint(x) or not (
                wishart := alphabet.wishart(x, inverted=True)
            ):
                raise _no_inverse(node)
            return self._inverse(word[2:], node) + wishart.inverse
        if isinstance(leaf, Haar):
            inverse = alphabet.adjoint(alphabet.letter(leaf))
        elif isinstance(leaf, Selection) or sp.expand(rows - cols) != 0:
            raise _no_inverse(node)
        elif leaf.has(RandomMatrix):
            inverse = self._one_word(leaf.base)[0]
        else:
            inverse = self._leaf(sp.Inverse(leaf))
        table = alphabet.substitution(alphabet.letter(leaf), inverse)
        return self._inverse(word[1:], node) + x.translate(table)


def _no_inverse(node: sp.MatrixExpr) -> ValueError:
    return ValueError(
        "traces must be polynomial in the random matrices and in the inverse of a Wishart matrix, "
        f"X * X.adjoint() with a wide X, but it inverts {node}. rmt.trace gives the leading order "
        "of any inverse."
    )
