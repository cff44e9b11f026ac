"""The linear pencil of a rational matrix expression.

To apply an expression to a vector is to solve a linear system. Each intermediate vector is a block
of unknowns, with one block row that defines it; ``y = A^-1 x`` is defined by ``A y = x``. No entry
of that system Q holds a product of matrices, and the expression is a block of ``Q^-1``.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ..._base.checks import rationalise
from .expressions import Grid, cut, flat, is_leaf, leaves, like, margins, prepared
from .letters import Letter, RandomLetter
from .matrices import CovarianceMatrix, Haar, RandomMatrix
from .self_energy import Entry, Place


class _HeldPower(sp.MatPow):
    """Even to print it, SymPy would take the root of a table of numbers exactly."""

    def doit(self, **hints: Any) -> "_HeldPower":
        return self


# A vector, as a sum of coefficient * letter * block. Negative blocks are the vectors put in.
# Where block matrices cut it, a vector is a list of vectors.
Form = dict[tuple[Letter | RandomLetter | None, int], sp.Expr]


@dataclass(frozen=True)
class Output:
    """A normalised trace, as ``offset + sum(coefficient * G[entry])``."""

    offset: sp.Expr
    coefficients: dict[Entry, sp.Expr]


@dataclass(frozen=True)
class Pencil:
    """The block matrix ``Q = constant + fixed + random``, and where the traces sit in its inverse.

    A covariance appears in ``constant`` as its scalar eigenvalue if the pencil is ``commuting``;
    otherwise it is one of the fixed letters.
    ``inverted`` lists the block rows that stand for an inverse. The ``margins`` are the lengths
    that slices leave over, which must not be negative.
    """

    sizes: tuple[sp.Expr, ...]
    constant: dict[Entry, sp.Expr]
    fixed: dict[tuple[Letter, int, int], sp.Expr]
    random: dict[Place, sp.Expr]
    inverted: tuple[int, ...]
    covariances: tuple[CovarianceMatrix, ...]
    outputs: tuple[Output, ...]
    commuting: bool
    margins: tuple[sp.Expr, ...]

    def as_matrix(self) -> sp.BlockMatrix:
        terms: dict[Entry, list[sp.MatrixExpr]] = defaultdict(list)
        for (i, j), coefficient in self.constant.items():
            terms[i, j].append(self._as_block(coefficient, self.sizes[i]))
        places: list[tuple[Any, sp.Expr]] = [*self.fixed.items(), *self.random.items()]
        for (letter, i, j), coefficient in places:
            matrix = letter.as_matrix()
            if isinstance(matrix, sp.MatPow) and not matrix.has(sp.MatrixSymbol):
                matrix = _HeldPower(*matrix.args)
            terms[i, j].append(matrix if coefficient == 1 else sp.MatMul(coefficient, matrix))
        blocks = [[sp.ZeroMatrix(rows, cols) for cols in self.sizes] for rows in self.sizes]
        for (i, j), parts in terms.items():
            blocks[i][j] = sp.MatAdd(*parts) if len(parts) > 1 else parts[0]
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


def linearize(*expressions: sp.MatrixExpr, commuting: bool = True) -> Pencil:
    """Build one pencil that holds the normalised traces of all the expressions.

    Covariances enter as scalars if they are the only fixed matrices, unless not ``commuting``.
    """
    parts = prepared(*expressions)
    fixed = [leaf for part in parts for leaf in leaves(part) if not leaf.has(RandomMatrix)]
    named = dict.fromkeys(x for leaf in fixed for x in under_roots(leaf))
    commuting &= all(isinstance(matrix, CovarianceMatrix) for matrix in named)
    builder = _Builder(tuple(named) if commuting else (), commuting)
    return builder.finish([builder.trace(part) for part in parts], margins(*expressions))


def under_roots(leaf: sp.MatrixExpr) -> list[sp.MatrixExpr]:
    """The matrices of which a leaf is a function."""
    if not isinstance(leaf, sp.MatPow) or leaf.has(sp.BlockMatrix):
        return [leaf]
    return [x for part in leaves(leaf.base) for x in under_roots(part)]


def diagonal(node: sp.MatrixExpr) -> sp.Expr:
    """The diagonal entry of an expression that has no random matrix."""
    if not node.is_Matrix:
        return rationalise(node)
    if isinstance(node, CovarianceMatrix):
        return node.eigenvalue
    if isinstance(node, sp.Identity | sp.ZeroMatrix):
        return sp.Integer(isinstance(node, sp.Identity))
    if isinstance(node, sp.Transpose):
        return diagonal(node.arg)
    if isinstance(node, sp.MatPow):
        base = diagonal(node.base)
        if base == 0 and node.exp.is_negative:
            raise ValueError(f"expr is singular: {node.base} is zero. Add a ridge to it.")
        return base ** rationalise(node.exp)
    return (sp.Add if isinstance(node, sp.MatAdd) else sp.Mul)(*map(diagonal, node.args))


def _reduced(factors: Iterable[sp.MatrixExpr]) -> list[sp.MatrixExpr]:
    """A product's factors, without each Haar matrix that stands next to its adjoint."""
    kept: list[sp.MatrixExpr] = []
    for factor in factors:
        letter = _haar_letter(factor)
        if letter and kept and _haar_letter(kept[-1]) == letter.adjoint():
            kept.pop()
        else:
            kept.append(factor)
    return kept


def _haar_letter(node: sp.MatrixExpr) -> RandomLetter | None:
    if isinstance(node, sp.Transpose | sp.Adjoint) and (letter := _haar_letter(node.arg)):
        return letter.transpose() if isinstance(node, sp.Transpose) else letter.adjoint()
    return RandomLetter.of(node, False) if isinstance(node, Haar) else None


def _combine(*terms: tuple[Any, Any]) -> Any:
    factors, vectors = zip(*terms, strict=True)
    if isinstance(vectors[0], list):
        return [_combine(*zip(factors, row, strict=True)) for row in zip(*vectors, strict=True)]
    total: Form = defaultdict(lambda: sp.S.Zero)
    for factor, form in terms:
        for key, coefficient in form.items():
            total[key] += factor * coefficient
    return {key: coefficient for key, coefficient in total.items() if coefficient != 0}


class _Builder:
    """Collects the block rows, each a form that equals zero. Equal vectors share a block."""

    def __init__(self, covariances: tuple[Any, ...], commuting: bool) -> None:
        self.covariances, self.commuting = covariances, commuting
        self.eigenvalues = [covariance.eigenvalue for covariance in covariances]
        self.sizes: list[sp.Expr] = []
        self.rows: list[Form] = []
        self.inverted: list[int] = []
        self.inputs: dict[Any, int] = {}
        self.known: dict[Any, Any] = {}

    def trace(self, expression: sp.MatrixExpr) -> list[tuple[sp.Expr, int, Form]]:
        """Apply the expression to an input block for each of its parts.

        Each part gives its share of the size, its input, and its result with scalar coefficients.
        """
        parts = cut(expression)
        sizes, results = flat(parts), []
        sources = [self.inputs.setdefault(key, -1 - len(self.inputs)) for key in enumerate(sizes)]
        vector = like(parts, ({(None, source): sp.S.One} for source in sources))
        forms = flat(self.apply(expression, False, vector))
        for size, source, form in zip(sizes, sources, forms, strict=True):
            if not self.rows or any(letter or self.varies(c) for (letter, _), c in form.items()):
                form = self.block(form, size)
            results.append((size / sum(sizes), source, form))
        return results

    def varies(self, coefficient: sp.Expr) -> bool:
        return coefficient.has(*self.eigenvalues)

    def normalised(self, vector: Any) -> tuple[sp.Expr, Any, tuple[Any, ...]]:
        """A vector's scale, the vector without it, and a key for that."""
        coefficients = [c for form in flat(vector) for c in form.values()]
        scale = coefficients[0] if len(coefficients) == 1 else sp.S.One
        scale = sp.S.One if self.varies(scale) else scale
        vector = _combine((1 / scale, vector))
        return scale, vector, tuple(frozenset(form.items()) for form in flat(vector))

    def block(self, vector: Any, size: Any, inverse: tuple[Any, bool] | None = None) -> Any:
        """Name a vector: ``vector`` itself, or the inverse of a matrix applied to it."""
        scale, vector, terms = self.normalised(vector)
        sizes = [sp.expand(part) for part in flat(size)]
        if (key := (terms, *sizes, inverse)) not in self.known:
            if (named := self.by_terms(vector, key[1:])) is not None:
                return _combine((scale, named))
            indices = range(len(self.rows), len(self.rows) + len(sizes))
            new = self.known[key] = like(size, ({(None, index): sp.S.One} for index in indices))
            self.sizes += sizes
            self.rows += [{} for _ in indices]
            self.inverted += indices if inverse else ()
            left = self.apply(*inverse, new) if inverse else new
            self.rows[indices.start : indices.stop] = flat(_combine((1, left), (-1, vector)))
            if inverse:  # A^-1 A y is y, so a projection's powers need no further blocks
                factor, _, terms = self.normalised(left)
                self.known.setdefault((terms, *sizes, inverse), _combine((1 / factor, new)))
        return _combine((scale, self.known[key]))

    def by_terms(self, vector: Any, rest: tuple[Any, ...]) -> Form | None:
        """What ``block`` gives by linearity, if each term is known with the ``rest`` of a key."""
        if isinstance(vector, list) or not vector or any(map(self.varies, vector.values())):
            return None
        parts = []
        for (letter, block), coefficient in vector.items():
            term: Form = {(letter, block): sp.S.One}
            plain = letter is None and block >= 0 and rest[-1] is None
            named = term if plain else self.known.get((self.normalised(term)[2], *rest))
            if named is None:
                return None
            parts.append((coefficient, named))
        return _combine(*parts)

    def apply(self, node: sp.MatrixExpr, transposed: bool, form: Any) -> Any:
        """Multiply a vector by ``node``, or by its transpose."""
        if isinstance(node, Grid):
            rows = node.blocks(transposed)
            parts = form if len(rows[0]) > 1 else [form]
            results = [
                _combine(
                    *((1, self.apply(x, transposed, p)) for x, p in zip(row, parts, strict=True))
                )
                for row in rows
            ]
            return results if len(rows) > 1 else results[0]
        size = cut(node, transposed)
        compound = any(letter or block < 0 for part in flat(form) for letter, block in part)
        if not node.has(RandomMatrix, Grid) and (self.commuting or not leaves(node)):
            scalar = diagonal(node)
            if compound and self.varies(scalar):
                form = self.block(form, size)
            return _combine((scalar, form))
        if is_leaf(node) or isinstance(node, sp.Adjoint):
            if compound or any(map(self.varies, form.values())):
                form = self.block(form, size)
            letter = (RandomLetter if node.has(RandomMatrix) else Letter).of(node, transposed)
            return {(letter, block): c for (_, block), c in form.items()}
        if isinstance(node, sp.Transpose):
            return self.apply(node.arg, not transposed, form)
        if isinstance(node, sp.MatAdd):
            return _combine(*((1, self.apply(term, transposed, form)) for term in node.args))
        if isinstance(node, sp.MatPow):
            for _ in range(abs(int(node.exp))):
                if node.exp < 0:
                    form = self.block(form, size, (node.base, transposed))
                else:
                    form = self.apply(node.base, transposed, form)
            return form
        factors = _reduced(factor for factor in node.args if factor.is_Matrix)
        for factor in factors if transposed else reversed(factors):
            form = self.apply(factor, transposed, form)
        scalar = sp.Mul(*(factor for factor in node.args if not factor.is_Matrix))
        return _combine((rationalise(scalar), form))

    def output(self, parts: list[tuple[sp.Expr, int, Form]]) -> Output:
        offset = sp.Add(*(share * form.get((None, source), 0) for share, source, form in parts))
        coefficients: dict[Entry, sp.Expr] = {}
        for share, source, form in parts:
            for (_, i), coefficient in form.items():
                for j, row in enumerate(self.rows):
                    if i >= 0 and (None, source) in row:
                        term = share * coefficient * row[None, source]
                        coefficients[i, j] = coefficients.get((i, j), 0) - term
        return Output(offset, coefficients)

    def finish(self, results: list[Any], margins: tuple[sp.Expr, ...]) -> Pencil:
        constant: dict[Entry, sp.Expr] = {}
        fixed: dict[tuple[Letter, int, int], sp.Expr] = {}
        random: dict[Place, sp.Expr] = {}
        for i, row in enumerate(self.rows):
            for (letter, j), coefficient in row.items():
                if isinstance(letter, RandomLetter):
                    random[letter, i, j] = coefficient
                elif letter:
                    fixed[letter, i, j] = coefficient
                elif j >= 0:
                    constant[i, j] = coefficient
        outputs, inverted = tuple(map(self.output, results)), tuple(self.inverted)
        return Pencil(
            tuple(self.sizes),
            constant,
            fixed,
            random,
            inverted,
            self.covariances,
            outputs,
            self.commuting,
            margins,
        )
