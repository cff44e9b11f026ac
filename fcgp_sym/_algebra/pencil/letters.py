"""The matrices that stand in a pencil: one leaf of an expression, perhaps turned."""

from typing import NamedTuple

import sympy as sp
from sympy.matrices.expressions.slice import MatrixSlice

from .expressions import is_leaf, sliced
from .matrices import CovarianceMatrix, Ginibre, Haar, RandomMatrix

Part = tuple[sp.Expr, sp.Expr]  # the start and the length of a range of rows or columns


class Letter(NamedTuple):
    """A real matrix or its transpose."""

    matrix: sp.MatrixExpr
    transposed: bool

    @classmethod
    def of(cls, leaf: sp.MatrixExpr, transposed: bool) -> "Letter":
        """Covariances and roots are symmetric."""
        root = isinstance(leaf, sp.MatPow) and is_leaf(leaf)
        return cls(leaf, transposed and not (root or isinstance(leaf, CovarianceMatrix)))

    def as_matrix(self) -> sp.MatrixExpr:
        return sp.Transpose(self.matrix) if self.transposed else self.matrix


class RandomLetter(NamedTuple):
    """A random matrix, perhaps transposed or conjugated, and then cut to ``rows`` and ``cols``.

    Only a Haar matrix has such parts, since the blocks of a Gaussian one are matrices of their own.
    """

    matrix: RandomMatrix
    transposed: bool = False
    conjugated: bool = False
    rows: Part | None = None
    cols: Part | None = None

    @classmethod
    def of(cls, leaf: sp.MatrixExpr, transposed: bool) -> "RandomLetter":
        """From a random matrix, a block of a Haar one, or the adjoint of either."""
        if isinstance(leaf, sp.Adjoint):
            return cls.of(leaf.arg, transposed).adjoint()
        if isinstance(leaf, MatrixSlice):
            rows, cols = ((sp.expand(a), sp.expand(b - a)) for a, b, _ in leaf.args[1:])
            letter = cls(leaf.parent, rows=rows, cols=cols)
        elif isinstance(leaf, Haar):
            whole = sp.S.Zero, sp.expand(leaf.rows)
            letter = cls(leaf, rows=whole, cols=whole)
        else:
            letter = cls(leaf)
        return letter.transpose() if transposed else letter

    def transpose(self) -> "RandomLetter":
        return RandomLetter(self.matrix, not self.transposed, self.conjugated, self.cols, self.rows)

    def conjugate(self) -> "RandomLetter":
        if self.matrix.field == "real":
            return self
        return self._replace(conjugated=not self.conjugated)

    def adjoint(self) -> "RandomLetter":
        return self.transpose().conjugate()

    @property
    def whole(self) -> tuple[RandomMatrix, bool, bool]:
        """What the blocks of one Haar matrix have in common."""
        return self.matrix, self.transposed, self.conjugated

    @property
    def weight(self) -> sp.Expr:
        """The mean squared length of a row."""
        if self.cols:
            return self.cols[1] / self.matrix.rows
        assert isinstance(self.matrix, Ginibre)
        return self.matrix.variance * sp.expand(self.matrix.shape[not self.transposed])

    def as_matrix(self) -> sp.MatrixExpr:
        matrix, plain = self.matrix, self.transpose() if self.transposed else self
        if plain.rows and plain.cols and {plain.rows[1], plain.cols[1]} != {sp.expand(matrix.rows)}:
            matrix = sliced(matrix, plain.rows, plain.cols)
        if self.conjugated:
            return sp.Adjoint(matrix if self.transposed else sp.Transpose(matrix))
        return sp.Transpose(matrix) if self.transposed else matrix
