"""The spectrum of an expression that has no random matrix: atoms alone."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import CovarianceMatrix, diagonal, joint_spectrum, linearize
from .._base.checks import exact
from ._arrays import array_of, cleaned, eigenvalues, number_at
from ._law import not_real

_ROUNDING = 1e-11  # of the largest eigenvalue: those that are closer count as one


def is_exact(expr: sp.MatrixExpr) -> bool:
    """Whether the eigenvalues follow from those of covariances, without floats."""
    return linearize(expr).commuting and not expr.has(sp.BlockMatrix)


def atoms_of(expr: sp.MatrixExpr, values: dict[sp.Expr, Any]) -> dict[sp.Expr, sp.Expr]:
    """The share of each eigenvalue, in rising order."""
    if is_exact(expr):
        shares: dict[sp.Expr, sp.Expr] = defaultdict(int)
        covariances, entry = list(expr.atoms(CovarianceMatrix)), diagonal(expr)
        for share, row in joint_spectrum(covariances):
            at = dict(zip((x.eigenvalue for x in covariances), row, strict=True))
            shares[exact("Each eigenvalue", entry.xreplace(values | at))] += share
        return dict(sorted(shares.items()))
    array = array_of(expr, values, partial(number_at, values))
    found = array.values
    if not array.diagonal:
        found = eigenvalues(array.matrix)
        rounding = _ROUNDING * abs(found).max()
        if abs(found.imag).max() > rounding:
            raise not_real()
        found = cleaned(found.real, rounding)
    pairs = zip(*np.unique(found, return_counts=True), strict=True)
    return {sp.Float(x): sp.Rational(count, len(found)) for x, count in pairs}
