"""Matrix expressions as functions of stacks of arrays."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp

Values = Mapping[str, Any]


def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left @ right``, without a loop over the stack where none is needed."""
    if left.shape[-1] == 1:
        return left * right
    if left.shape[-2] == right.shape[-1] == 1:
        return np.vecdot(left, right.mT)[..., None]
    if right.ndim == 2 and left.ndim > 2:
        return (left.reshape(-1, len(right)) @ right).reshape(*left.shape[:-1], -1)
    return left @ right


def _inverse(matrix: np.ndarray) -> np.ndarray:
    return 1 / matrix if matrix.shape[-1] == 1 else np.linalg.inv(matrix)


def _over(left: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``left`` times the inverse, without forming it, which would lose digits."""
    rows = left.reshape(-1, len(matrix)) if matrix.ndim == 2 else left
    found = np.linalg.solve(matrix.mT, rows.mT).mT
    return found.reshape(left.shape) if matrix.ndim == 2 else found


_OPERATIONS: dict[type, Callable[..., Any]] = {
    sp.Add: operator.add,
    sp.Mul: operator.mul,
    sp.Pow: operator.pow,
    sp.log: np.log,
    sp.loggamma: math.lgamma,
    sp.Transpose: operator.attrgetter("mT"),
    sp.Inverse: _inverse,
    sp.Trace: np.linalg.trace,
}


def _product(expr: sp.MatMul) -> Callable[[Values], Any]:
    number, factors = expr.as_coeff_matrices()
    if number != 1:  # It scales the first factor, which is the small one in a stack.
        scale, first = _compiled(number), _compiled(factors[0])
        if len(factors) == 1:
            return lambda values: scale(values) * first(values)
        rest = _compiled(sp.MatMul(*factors[1:]))
        return lambda values: times(scale(values) * first(values), rest(values))
    if len(factors) == 2 and isinstance(factors[0], sp.Inverse):
        matrix, side = _compiled(factors[0].arg), _compiled(factors[1])
        return lambda values: np.linalg.solve(matrix(values), side(values))
    if len(factors) == 2 and isinstance(factors[1], sp.Inverse):
        side, matrix = _compiled(factors[0]), _compiled(factors[1].arg)
        return lambda values: _over(side(values), matrix(values))
    cut = 1 if expr.cols == 1 else -1  # A column is multiplied from the right.
    left, right = (_compiled(sp.MatMul(*part)) for part in (factors[:cut], factors[cut:]))
    return lambda values: times(left(values), right(values))


def _is_scalar(term: sp.MatrixExpr) -> bool:
    return all(isinstance(factor, sp.Identity) for factor in term.as_coeff_mmul()[1].args)


def _sum(expr: sp.MatAdd) -> Callable[[Values], Any]:
    ones, others = sp.sift(expr.args, _is_scalar, True)
    terms = [_compiled(term) for term in others]
    diagonal = _compiled(sp.Add(*(term.as_coeff_mmul()[0] for term in ones)))

    def total(values: Values) -> Any:
        result = reduce(operator.add, [term(values) for term in terms])
        return result + diagonal(values) * np.eye(result.shape[-1]) if ones else result

    return total


def _compiled(expr: sp.Basic) -> Callable[[Values], Any]:
    if isinstance(expr, sp.MatrixSymbol | sp.Symbol):
        return operator.itemgetter(expr.name)
    if isinstance(expr, sp.MatMul):
        return _product(expr) if len(expr.args) > 1 else _compiled(expr.args[0])
    if isinstance(expr, sp.MatAdd):
        return _sum(expr)
    if expr.is_number:
        value = float(expr)
        return lambda values: value
    if isinstance(expr, sp.log) and isinstance(expr.args[0], sp.Determinant):
        matrix = _compiled(expr.args[0].arg)
        return lambda values: np.linalg.slogdet(matrix(values))[1]
    parts, operation = [_compiled(part) for part in expr.args], _OPERATIONS[type(expr)]
    if len(parts) == 1 or isinstance(expr, sp.Inverse):
        return lambda values: operation(parts[0](values))
    return lambda values: reduce(operation, [part(values) for part in parts])


def matrix_function(expr: sp.Basic) -> Callable[..., Any]:
    """Compile sums, products, transposes, inverses, traces, powers and logarithms.

    The function takes each symbol by name, and ignores other names. A matrix is an array whose
    last two axes are its own; leading axes broadcast. Shapes are read from the arrays.
    """
    compiled = _compiled(expr)
    return lambda **values: compiled(values)
