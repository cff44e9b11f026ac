"""Traces, entries and determinants on arrays: at the user's values, and on sampled matrices."""

import cmath
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.utilities.iterables import multiset_partitions

from .._algebra.pencil import RandomMatrix
from .._base.checks import fits_in_memory
from .._base.progress import progress
from .._codegen.scalar import lambdify
from ._arrays import (
    Array,
    array_of,
    check_shapes,
    drawn,
    exact_value,
    fixed_symbols,
    named,
    on_arrays,
    read_values,
)

Arrays = Mapping[sp.MatrixExpr, np.ndarray]
_OF_MATRICES = sp.Trace, sp.Determinant, MatrixElement
_MOST_TERMS = 10**5  # of a sum over indices that is written out


class Estimate(NamedTuple):
    """A sampled value and its standard error."""

    value: complex
    error: float


class Point:
    """A value for each symbol, in ``at``, and the real and imaginary parts of each fixed matrix."""

    def __init__(
        self,
        at: dict[sp.Symbol, sp.Expr],
        real: Mapping[sp.MatrixExpr, Array],
        imaginary: Mapping[sp.MatrixExpr, Array],
    ) -> None:
        self.at, self._real, self._imaginary = at, real, imaginary
        self.number: Callable[[sp.Expr], Any] = cache(self._number)
        check_shapes(real, self.number)

    def _number(self, scalar: sp.Expr) -> complex:
        value = sp.Add(scalar).xreplace(self.at)
        if value.free_symbols:
            names = ", ".join(sorted(map(str, value.free_symbols)))
            raise ValueError(f"values lacks {names}; give a value for each symbol.")
        if not value.is_finite:
            raise ValueError(f"{scalar} is not finite at these values.")
        if not cmath.isfinite(number := complex(value)):
            raise ValueError(f"A value of {value.evalf(3)} is too large for a float; use expr.")
        return number if number.imag else number.real

    def arrays(self, expr: sp.Basic) -> dict[sp.MatrixExpr, np.ndarray]:
        """The matrices of an expression that are not random."""
        if missing := [x.name for x in fixed_symbols(expr) if x not in self._real]:
            raise ValueError(f"values lacks {', '.join(missing)}; give an array for each.")
        matrices = expr.atoms(sp.MatrixSymbol) - expr.atoms(RandomMatrix)
        found = {x: array_of(x, self._real, self.number).matrix for x in matrices}
        parts = {x: part for x, part in self._imaginary.items() if x in found}
        return found | {x: found[x] + 1j * part.matrix for x, part in parts.items()}

    def written_out(self, expr: sp.Expr) -> sp.Expr:
        """The expression with each sum over indices as its terms."""
        if isinstance(expr, sp.Sum):
            *inner, (index, *ends) = expr.limits
            first, last = (int(self.number(end)) for end in ends)
            if (last - first + 1) ** len(expr.limits) > _MOST_TERMS:
                raise ValueError(f"{expr} has over {_MOST_TERMS:,} terms; write it with matrices.")
            body = sp.Sum(expr.function, *inner) if inner else expr.function
            terms = (body.xreplace({index: sp.Integer(k)}) for k in range(first, last + 1))
            return sp.Add(*map(self.written_out, terms))
        return expr.func(*map(self.written_out, expr.args)) if expr.has(sp.Sum) else expr

    def matrix(self, node: sp.MatrixExpr, known: Arrays) -> np.ndarray:
        """Its coefficients and its tables may themselves have traces and entries."""
        inner = {x: self.scalar(x, known) for x in _parts(node)}
        number = (lambda x: self._number(sp.Add(x).xreplace(inner))) if inner else self.number
        tables = {x: np.reshape([*map(number, x)], x.shape) for x in _tables(node)}
        return on_arrays(node, {**known, **tables}, number)

    def scalar(self, node: sp.Expr, known: Arrays) -> complex:
        """A trace, an entry or a determinant."""
        matrix = self.matrix(node.args[0], known)
        if isinstance(node, MatrixElement):
            return matrix[int(self.number(node.i)), int(self.number(node.j))]
        return np.trace(matrix) if isinstance(node, sp.Trace) else np.linalg.det(matrix)

    def exactly(self, expr: sp.Expr) -> complex:
        """Only the matrices are in floats, so that terms which cancel lose no more digits."""
        expr, known = self.written_out(expr), self.arrays(expr)
        return self._number(expr.xreplace({x: _exact(self.scalar(x, known)) for x in _parts(expr)}))


def _exact(value: complex) -> sp.Expr:
    return sp.Rational(float(value.real)) + sp.I * sp.Rational(float(value.imag))


@lru_cache(maxsize=1024)
def _parts(expr: sp.Basic) -> tuple[sp.Expr, ...]:
    """The outermost traces, entries and determinants."""
    if isinstance(expr, _OF_MATRICES):
        return (expr,)
    return tuple(dict.fromkeys(part for arg in expr.args for part in _parts(arg)))


@lru_cache(maxsize=1024)
def _tables(matrix: sp.MatrixExpr) -> set[sp.ImmutableMatrix]:
    whole = sp.Tuple(matrix)
    return whole.atoms(sp.ImmutableMatrix) - {x.blocks for x in whole.atoms(sp.BlockMatrix)}


def points(
    needed: sp.Tuple, whole: sp.Tuple, values: Any, real: set[sp.MatrixSymbol]
) -> np.ndarray:
    """An array of points, with all that is ``needed`` and what else of the ``whole`` is given."""
    given = named(values)

    def symbols_of(expr: sp.Tuple) -> set[sp.Symbol]:
        inside = (x.args[1:] for x in expr.atoms(sp.MatrixSymbol))
        return {x for x in sp.Tuple(expr, *inside).free_symbols if not x.is_Matrix}

    symbols = sorted(
        symbols_of(needed) | {x for x in symbols_of(whole) if x.name in given}, key=str
    )
    matrices = {*fixed_symbols(needed), *(x for x in fixed_symbols(whole) if x.name in given)}
    parts = {
        x: np.asarray(given[x.name]) for x in matrices if np.iscomplexobj(given.get(x.name, 0))
    }
    if rooted := sorted(x.name for x, array in parts.items() if x in real and array.imag.any()):
        raise ValueError(
            f"values[{rooted[0]}] must be real, as it stands under a root. For a complex "
            "covariance L * L.adjoint(), write L in the place of the root."
        )
    reals = given | {x.name: array.real for x, array in parts.items()}
    arrays, fixed = read_values(reals, symbols, sorted(matrices, key=str))
    imaginaries = {x: array.imag for x, array in parts.items() if array.imag.any()}
    _, imaginary = read_values(imaginaries, (), list(imaginaries))
    grid = np.empty(arrays[0].shape if arrays else (), dtype=object)
    for place in np.ndindex(grid.shape):
        at = {x: exact_value(x, array[place]) for x, array in zip(symbols, arrays, strict=True)}
        grid[place] = Point(at, fixed, imaginary)
    return grid


def sampled(
    arguments: Sequence[sp.Expr], point: Point, draws: int, generator: np.random.Generator
) -> Estimate:
    """The joint cumulant of the arguments on sampled matrices, with the jackknife's error."""
    question = sp.Tuple(*map(point.written_out, arguments))
    random = sorted(question.atoms(RandomMatrix), key=str)
    parts, fixed = sp.sift(_parts(question), lambda part: part.has(RandomMatrix), binary=True)
    entries = sum(point.number(x.rows * x.cols) for x in random)
    fits_in_memory("The sample", 8 * entries + 2 * draws * len(parts), "lower the sizes or draws")
    known, rows = point.arrays(question), []
    for _ in progress(range(draws), desc="sampling"):
        known |= {x: drawn(x, point.number, generator) for x in random}
        rows.append([point.scalar(part, known) for part in parts])
    names = [sp.Dummy() for _ in parts]
    numbers = {part: _exact(point.scalar(part, known)) for part in fixed}
    plain = question.xreplace(numbers | dict(zip(parts, names, strict=True))).xreplace(point.at)
    columns = lambdify(names, plain)(*np.array(rows).T)
    values = np.array([np.broadcast_to(column, draws) for column in columns])
    values = values - values.mean(axis=1, keepdims=True) * (len(values) > 1)

    @cache
    def moment(block: tuple[int, ...]) -> np.ndarray:
        """With each draw left out in turn, and then with all."""
        product = values[list(block)].prod(axis=0)
        return np.append((product.sum() - product) / (draws - 1), product.mean())

    total: Any = sum(
        (-1) ** (len(blocks) - 1)
        * math.factorial(len(blocks) - 1)
        * math.prod(moment(tuple(block)) for block in blocks)
        for blocks in multiset_partitions(len(values))
    )
    value = complex(draws * total[-1] - (draws - 1) * total[:-1].mean())
    error = float(total[:-1].std() * math.sqrt(draws - 1))
    return Estimate(value if abs(value.imag) > 1e-9 * error else value.real, error)
