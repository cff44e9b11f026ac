"""The linear pencil of a rational matrix expression.

To apply an expression to a vector is to solve a linear system. Each intermediate vector is a block
of unknowns, with one block row that defines it; ``y = A^-1 x`` is defined by ``A y = x``. No entry
of that system Q holds more than one Gaussian matrix, and the expression is a block of ``Q^-1``.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import sympy as sp

from ..._base.checks import rationalise
from .matrices import CovarianceMatrix, Gaussian

Entry = tuple[int, int]


class Letter(NamedTuple):
    """A Gaussian matrix or its transpose."""

    matrix: Gaussian
    transposed: bool


# A vector, as a sum of coefficient * letter * block. Negative blocks are the vectors put in.
Form = dict[tuple[Letter | None, int], sp.Expr]


@dataclass(frozen=True)
class Output:
    """A normalised trace, as ``offset + sum(coefficient * G[entry])``."""

    offset: sp.Expr
    coefficients: dict[Entry, sp.Expr]


@dataclass(frozen=True)
class Pencil:
    """The block matrix ``Q = constant + random``, and where the traces sit in its inverse.

    A covariance appears in ``constant`` as its scalar eigenvalue. ``inverted`` lists the block rows
    that stand for an inverse.
    """

    sizes: tuple[sp.Expr, ...]
    constant: dict[Entry, sp.Expr]
    random: dict[tuple[Letter, int, int], sp.Expr]
    inverted: tuple[int, ...]
    covariances: tuple[CovarianceMatrix, ...]
    outputs: tuple[Output, ...]

    def as_matrix(self) -> sp.BlockMatrix:
        blocks = [[sp.ZeroMatrix(rows, cols) for cols in self.sizes] for rows in self.sizes]
        for (i, j), coefficient in self.constant.items():
            blocks[i][j] = self._as_block(coefficient, self.sizes[i])
        for ((matrix, transposed), i, j), coefficient in self.random.items():
            blocks[i][j] += coefficient * (matrix.T if transposed else matrix)
        return sp.BlockMatrix(blocks)

    def _as_block(self, scalar: sp.Expr, size: sp.Expr) -> sp.MatrixExpr:
        matrices = {covariance.eigenvalue: covariance for covariance in self.covariances}
        if not scalar.has(*matrices):
            return scalar * sp.Identity(size)
        if scalar.is_Pow:
            return sp.MatPow(self._as_block(scalar.base, size), scalar.exp)
        if scalar.is_Symbol:
            return matrices[scalar]
        parts = [self._as_block(part, size) for part in scalar.args]
        return (sp.MatAdd if scalar.is_Add else sp.MatMul)(*parts).doit(deep=False)


def linearize(*expressions: sp.MatrixExpr) -> Pencil:
    """Build one pencil that holds the normalised traces of all the expressions."""
    matrices: dict[str, sp.MatrixSymbol] = {}
    for expression in expressions:
        _check(expression, matrices)
        _same_size(expression, expression.rows, expression.cols, "a trace needs a square matrix")
    builder = _Builder(tuple(m for m in matrices.values() if isinstance(m, CovarianceMatrix)))
    results = [builder.trace(expression) for expression in expressions]
    return builder.finish(results)


def _same_size(where: sp.MatrixExpr, first: sp.Expr, second: sp.Expr, rule: str) -> None:
    if first != second and sp.expand(first - second) != 0:
        raise ValueError(
            f"The shapes in expr do not fit: {rule}, but {where} has sizes {first} and {second}. "
            "Check the transposes, and use one symbol for sizes that are equal."
        )


def _check(node: Any, matrices: dict[str, sp.MatrixSymbol]) -> None:
    """Refuse what is outside the supported class; SymPy lets symbolic shapes pass unchecked."""
    if isinstance(node, Gaussian | CovarianceMatrix):
        if matrices.setdefault(node.name, node) != node:
            raise ValueError(f"expr has two different matrices named {node.name}; rename one.")
        return
    if isinstance(node, sp.Identity | sp.ZeroMatrix):
        return
    if not isinstance(node, sp.MatAdd | sp.MatMul | sp.MatPow | sp.Transpose):
        raise ValueError(
            "expr must be built from rmt.gaussian, rmt.covariance and sympy.Identity by sums, "
            f"products, transposes, inverses and scalar factors; {node} is none of these."
        )
    parts = [part for part in node.args if part.is_Matrix or isinstance(node, sp.MatAdd)]
    for part in parts:
        _check(part, matrices)
    if any(part.has(sp.MatrixSymbol) for part in node.args if part not in parts):
        raise ValueError(
            f"A scalar in expr depends on a matrix, in {node}; put a symbol in its place, and "
            "evaluate it separately."
        )
    for left, right in pairwise(parts):
        if isinstance(node, sp.MatMul):
            _same_size(node, left.cols, right.rows, "a product needs equal inner sizes")
        else:
            for first, second in zip(left.shape, right.shape, strict=True):
                _same_size(node, first, second, "a sum needs equal shapes")
    if isinstance(node, sp.MatPow):
        _same_size(node, node.base.rows, node.base.cols, "a power or inverse needs a square matrix")
        if node.base.has(Gaussian) and not node.exp.is_Integer:
            raise ValueError(
                f"expr must be rational in the Gaussian matrices, but it has {node}; only a "
                "covariance may have a power that is not an integer."
            )


def _diagonal(node: sp.MatrixExpr) -> sp.Expr:
    """The diagonal entry of an expression that has no Gaussian matrix."""
    if not node.is_Matrix:
        return rationalise(node)
    if isinstance(node, CovarianceMatrix):
        return node.eigenvalue
    if isinstance(node, sp.Identity | sp.ZeroMatrix):
        return sp.Integer(isinstance(node, sp.Identity))
    if isinstance(node, sp.Transpose):
        return _diagonal(node.arg)
    if isinstance(node, sp.MatPow):
        base = _diagonal(node.base)
        if base == 0 and node.exp.is_negative:
            raise ValueError(f"expr is singular: {node.base} is zero. Add a ridge to it.")
        return base ** rationalise(node.exp)
    return (sp.Add if isinstance(node, sp.MatAdd) else sp.Mul)(*map(_diagonal, node.args))


def _combine(*terms: tuple[Any, Form]) -> Form:
    total: Form = defaultdict(lambda: sp.S.Zero)
    for factor, form in terms:
        for key, coefficient in form.items():
            total[key] += factor * coefficient
    return {key: coefficient for key, coefficient in total.items() if coefficient != 0}


class _Builder:
    """Collects the block rows, each a form that equals zero. Equal vectors share a block."""

    def __init__(self, covariances: tuple[CovarianceMatrix, ...]) -> None:
        self.covariances = covariances
        self.eigenvalues = [covariance.eigenvalue for covariance in covariances]
        self.sizes: list[sp.Expr] = []
        self.rows: list[Form] = []
        self.inverted: list[int] = []
        self.inputs: dict[sp.Expr, int] = {}
        self.known: dict[Any, Form] = {}

    def trace(self, expression: sp.MatrixExpr) -> tuple[int, Form]:
        """The input block, and the expression applied to it with scalar coefficients only."""
        size = sp.expand(expression.rows)
        source = self.inputs.setdefault(size, -1 - len(self.inputs))
        form = self.apply(expression, False, {(None, source): sp.S.One})
        if not self.rows or any(letter or self.varies(c) for (letter, _), c in form.items()):
            form = self.block(form, size)
        return source, form

    def varies(self, coefficient: sp.Expr) -> bool:
        return coefficient.has(*self.eigenvalues)

    def block(self, form: Form, size: sp.Expr, inverse: tuple[Any, bool] | None = None) -> Form:
        """Name a vector: ``form`` itself, or the inverse of a matrix applied to it."""
        scale = next(iter(form.values())) if len(form) == 1 else sp.S.One
        scale = sp.S.One if self.varies(scale) else scale
        form = _combine((1 / scale, form))
        size = sp.expand(size)
        key = (frozenset(form.items()), size, inverse)
        if key not in self.known:
            index = len(self.rows)
            new = self.known[key] = {(None, index): sp.S.One}
            self.sizes.append(size)
            self.rows.append({})
            if inverse:
                self.inverted.append(index)
            left = self.apply(*inverse, new) if inverse else new
            self.rows[index] = _combine((1, left), (-1, form))
        return _combine((scale, self.known[key]))

    def apply(self, node: sp.MatrixExpr, transposed: bool, form: Form) -> Form:
        """Multiply a vector by ``node``, or by its transpose."""
        size = node.rows if transposed else node.cols
        compound = any(letter or block < 0 for letter, block in form)
        if isinstance(node, Gaussian):
            if compound or any(map(self.varies, form.values())):
                form = self.block(form, size)
            return {(Letter(node, transposed), block): c for (_, block), c in form.items()}
        if not node.has(Gaussian):
            scalar = _diagonal(node)
            if compound and self.varies(scalar):
                form = self.block(form, size)
            return _combine((scalar, form))
        if isinstance(node, sp.Transpose):
            return self.apply(node.arg, not transposed, form)
        if isinstance(node, sp.MatAdd):
            return _combine(*((1, self.apply(term, transposed, form)) for term in node.args))
        if isinstance(node, sp.MatPow):
            for _ in range(abs(node.exp)):
                if node.exp < 0:
                    form = self.block(form, size, (node.base, transposed))
                else:
                    form = self.apply(node.base, transposed, form)
            return form
        factors = [factor for factor in node.args if factor.is_Matrix]
        for factor in factors if transposed else reversed(factors):
            form = self.apply(factor, transposed, form)
        scalar = sp.Mul(*(factor for factor in node.args if not factor.is_Matrix))
        return _combine((rationalise(scalar), form))

    def finish(self, results: list[tuple[int, Form]]) -> Pencil:
        constant, random = {}, {}
        for i, row in enumerate(self.rows):
            for (letter, j), coefficient in row.items():
                if letter:
                    random[letter, i, j] = coefficient
                elif j >= 0:
                    constant[i, j] = coefficient
        outputs = tuple(
            Output(
                form.get((None, source), sp.S.Zero),
                {
                    (i, j): -coefficient * row[None, source]
                    for (_, i), coefficient in form.items()
                    for j, row in enumerate(self.rows)
                    if i >= 0 and (None, source) in row
                },
            )
            for source, form in results
        )
        return Pencil(
            tuple(self.sizes), constant, random, tuple(self.inverted), self.covariances, outputs
        )
