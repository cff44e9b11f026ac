"""The two kinds of matrix that expressions are made of, beside SymPy's own."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from ..._base.checks import symbolic


def _build(cls: type, name: Any, *args: Any) -> Any:
    return sp.Basic.__new__(cls, Str(str(name)), *symbolic(str(name), args))


class Gaussian(sp.MatrixSymbol):
    """A matrix of independent N(0, variance) entries."""

    def __new__(cls, name: Any, rows: Any, cols: Any, variance: Any = 1) -> "Gaussian":
        return _build(cls, name, rows, cols, variance)

    @property
    def variance(self) -> sp.Expr:
        return self.args[3]


class CovarianceMatrix(sp.MatrixSymbol):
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
