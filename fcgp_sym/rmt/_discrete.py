"""The spectrum of an expression that has no Gaussian matrix: atoms alone."""

from collections import Counter

import numpy as np
import sympy as sp

from .._algebra.pencil import diagonal, joint_spectrum
from .._base.checks import exact
from ._arrays import array_of, cleaned, eigenvalues
from ._evaluation import Solution
from ._law import not_real

_ROUNDING = 1e-11  # of the largest eigenvalue: those that are closer count as one


def is_exact(expr: sp.MatrixExpr, solution: Solution) -> bool:
    """Whether the eigenvalues follow from those of covariances, without floats."""
    return solution.problem.pencil.commuting and not expr.has(sp.BlockMatrix)


def atoms_of(expr: sp.MatrixExpr, solution: Solution) -> dict[sp.Expr, sp.Expr]:
    """The share of each eigenvalue, in rising order."""
    if solution.is_complex:
        raise not_real()
    shares: Counter[sp.Expr] = Counter()
    if is_exact(expr, solution):
        covariances, entry = solution.problem.pencil.covariances, diagonal(expr)
        for share, values in joint_spectrum(covariances):
            at = dict(zip((x.eigenvalue for x in covariances), values, strict=True))
            shares[exact("Each eigenvalue", entry.xreplace(solution.values | at))] += share
        return dict(sorted(shares.items()))
    array = array_of(expr, solution.fixed, solution.number)
    found = array.values
    if not array.diagonal:
        found = eigenvalues(array.matrix)
        rounding = _ROUNDING * abs(found).max()
        if abs(found.imag).max() > rounding:
            raise not_real()
        found = cleaned(found.real, rounding)
    pairs = zip(*np.unique(found, return_counts=True), strict=True)
    return {sp.Float(x): sp.Rational(count, len(found)) for x, count in pairs}
