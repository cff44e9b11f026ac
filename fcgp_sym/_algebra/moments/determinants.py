"""Products of determinants, taken apart into those of square factors."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import sympy as sp

from ..pencil import CovarianceMatrix, Haar, RandomMatrix, joint_spectrum

Power = tuple[sp.Expr, sp.Expr]  # a base and its exponent; a matrix stands for its determinant


def determinants_in(factor: sp.Expr) -> list[Power]:
    """A whole power of a random determinant or of its conjugate, or nothing if it is not one."""
    base, power = factor.as_base_exp()
    inner = base.args[0] if isinstance(base, sp.Abs | sp.conjugate | sp.adjoint) else base
    if not (power.is_Integer and isinstance(inner, sp.Determinant) and inner.has(RandomMatrix)):
        return []
    if isinstance(base, sp.Abs):
        return [(inner.arg, power / 2), (sp.Adjoint(inner.arg), power / 2)] if power.is_even else []
    return [(inner.arg if inner is base else sp.Adjoint(inner.arg), power)]


def factored(powers: Iterable[Power]) -> tuple[sp.Expr, dict[sp.MatrixExpr, int]]:
    """A scalar, and the power of each random determinant that is left."""
    scalar, left = sp.S.One, Counter[sp.MatrixExpr]()
    for base, power in (part for whole in powers for part in _factors(*whole, conjugate=False)):
        if base.is_Matrix:
            left[base] += power
        else:
            scalar *= base**power
    for x in [x for x in sp.Tuple(*left).atoms(RandomMatrix) if x.rows == x.cols]:
        if x.field == "real":
            pairs, left[x] = divmod(left[x], 2)
        else:
            pairs = min(left[x], left[sp.Adjoint(x)])
            left.subtract({x: pairs, sp.Adjoint(x): pairs})
        if not isinstance(x, Haar):  # whose determinant has modulus one
            left[sp.MatMul(x, x.adjoint())] += pairs
    return scalar, {x: int(left[x]) for x in sorted(left, key=str) if left[x]}


def _factors(matrix: sp.MatrixExpr, power: sp.Expr, *, conjugate: bool) -> Iterator[Power]:
    """The determinant of a product of square matrices is the product of theirs."""
    if isinstance(matrix, sp.Transpose | sp.Adjoint):
        yield from _factors(matrix.arg, power, conjugate=conjugate ^ isinstance(matrix, sp.Adjoint))
    elif isinstance(matrix, sp.MatPow) and (matrix.exp.is_Integer or not matrix.has(RandomMatrix)):
        yield from _factors(matrix.base, power * matrix.exp, conjugate=conjugate)
    elif (runs := _square_runs(matrix)) != [matrix]:
        scalar = matrix.as_coeff_matrices()[0]
        yield sp.conjugate(scalar) if conjugate else scalar, power * matrix.rows
        for run in runs:
            yield from _factors(run, power, conjugate=conjugate)
    elif matrix.has(RandomMatrix):
        yield matrix.adjoint() if conjugate else matrix, power
    else:
        yield sp.conjugate(_fixed(matrix)) if conjugate else _fixed(matrix), power


def _square_runs(matrix: sp.MatrixExpr) -> list[sp.MatrixExpr]:
    if not isinstance(matrix, sp.MatMul):
        return [matrix]
    runs, run = [], []
    for factor in matrix.as_coeff_matrices()[1]:
        run.append(factor)
        if sp.expand(factor.cols - matrix.rows) == 0:
            runs.append(sp.MatMul(*run) if run[1:] else factor)
            run = []
    return runs


def _fixed(matrix: sp.MatrixExpr) -> sp.Expr:
    if isinstance(matrix, CovarianceMatrix):
        stretches = joint_spectrum([matrix])
        return math.prod(value ** (share * matrix.rows) for share, (value,) in stretches)
    return sp.Determinant(matrix).doit()
