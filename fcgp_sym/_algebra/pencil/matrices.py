"""The kinds of matrix that expressions are made of, beside SymPy's own."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, ClassVar

import sympy as sp
from sympy.core.symbol import Str
from sympy.matrices.expressions.matexpr import MatrixElement

from ..._base.checks import symbolic

_MOST_TERMS = 16  # of an entry that is written out; the number is arbitrary


def _build(cls: type, name: Any, *args: Any) -> Any:
    return sp.Basic.__new__(cls, Str(str(name)), *symbolic(str(name), args))


class _Named(sp.MatrixSymbol):
    """A matrix whose ``field`` is known. If it is real, its adjoint is its transpose."""

    field: ClassVar[str] = "real"

    @property
    def H(self) -> sp.MatrixExpr:
        """The adjoint, as SymPy's explicit matrices spell it."""
        return self.adjoint()

    def _eval_adjoint(self) -> sp.MatrixExpr:
        return self.T if self.field == "real" else super()._eval_adjoint()

    def _eval_conjugate(self) -> sp.MatrixExpr:
        return self if self.field == "real" else super()._eval_conjugate()


class RandomMatrix(_Named):
    """Those of different names are independent."""


class Ginibre(RandomMatrix):
    """A matrix of independent centred Gaussian entries, with ``E |x|^2 = variance``."""

    def __new__(cls, name: Any, rows: Any, cols: Any, variance: Any = 1) -> "Ginibre":
        return _build(cls, name, rows, cols, variance)

    @property
    def variance(self) -> sp.Expr:
        return self.args[3]


class Gaussian(Ginibre):
    """Its entries are real."""


class ComplexGaussian(Ginibre):
    """Its entries have independent real and imaginary parts of one variance, so ``E x^2 = 0``."""

    field = "complex"


class Haar(RandomMatrix):
    """A square matrix that is uniform on a compact group."""

    def __new__(cls, name: Any, rows: Any, cols: Any) -> "Haar":
        return _build(cls, name, rows, cols)


class Orthogonal(Haar):
    """The group is O(n)."""


class Unitary(Haar):
    """The group is U(n)."""

    field = "complex"


def _keep_long_entries_whole(kind: type[sp.MatrixExpr]) -> None:
    """Make ``M[i, j]`` a ``MatrixElement`` where M is random and its entry would be long.

    SymPy writes out an entry of a product term by term, and inverts a matrix of numeric size entry
    by entry: for minutes, at 3 by 8. It asks no factor first, so a subclass cannot say this.
    """
    written_out = kind._entry

    def entry(matrix: sp.MatrixExpr, i: sp.Expr, j: sp.Expr, **options: Any) -> sp.Expr:
        if matrix.has(RandomMatrix) and _has_long_entries(matrix):
            return MatrixElement(matrix, i, j)
        return written_out(matrix, i, j, **options)

    kind._entry = entry


def _has_long_entries(matrix: sp.MatrixExpr) -> bool:
    if any(x.exp.is_negative and x.has(RandomMatrix) for x in matrix.atoms(sp.MatPow)):
        return True
    factors = matrix.as_coeff_matrices()[1] if matrix.is_MatMul else []
    terms = sp.Mul(*(factor.rows for factor in factors[1:]))
    return not (terms.is_Integer and terms <= _MOST_TERMS)


_keep_long_entries_whole(sp.MatMul)
_keep_long_entries_whole(sp.MatPow)


class CovarianceMatrix(_Named):
    """A diagonal matrix that runs through ``spectrum``, each value for its share ``weights``."""

    def __new__(
        cls, name: Any, rows: Any, cols: Any, spectrum: Any, weights: Any
    ) -> "CovarianceMatrix":
        return _build(cls, name, rows, cols, spectrum, weights)

    @property
    def eigenvalue(self) -> sp.Symbol:
        """The scalar that stands for a diagonal entry."""
        return _Eigenvalue(self.name, nonnegative=True)

    def _eval_transpose(self) -> "CovarianceMatrix":
        return self


class _Eigenvalue(sp.Symbol):
    """A class of its own, so that it differs from any parameter of the same name."""


def joint_spectrum(
    covariances: Sequence[CovarianceMatrix],
) -> list[tuple[sp.Expr, tuple[sp.Expr, ...]]]:
    """Cut the diagonal into stretches on which every covariance is constant.

    Each stretch comes as its share of the diagonal and the eigenvalues on it.
    """
    ends = [list(accumulate(covariance.args[4])) for covariance in covariances]
    at = [0] * len(covariances)
    stretches, start = [], sp.S.Zero
    for end in sorted({sp.S.One}.union(*ends)):
        values: Iterable[sp.Expr] = (c.args[3][k] for c, k in zip(covariances, at, strict=True))
        stretches.append((end - start, tuple(values)))
        at = [k + (own[k] == end) for own, k in zip(ends, at, strict=True)]
        start = end
    return stretches
