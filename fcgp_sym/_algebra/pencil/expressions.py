"""The class of matrix expressions, and their splitting into blocks."""

from collections.abc import Callable
from functools import cmp_to_key
from itertools import accumulate, combinations, pairwise
from typing import Any

import sympy as sp
from sympy.matrices.exceptions import NonInvertibleMatrixError
from sympy.matrices.expressions.slice import MatrixSlice

from ..._base.checks import rationalise
from .matrices import CovarianceMatrix, Ginibre, Haar, RandomMatrix

_TURNED = sp.Transpose | sp.Adjoint
_COMPOUND = sp.MatAdd | sp.MatMul | sp.MatPow | sp.BlockMatrix | _TURNED


class Grid(sp.MatrixExpr):
    """A block matrix whose blocks fit those of its neighbours. Each argument is a row."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return sum(row[0].rows for row in self.args), sum(block.cols for block in self.args[0])

    def blocks(self, transposed: bool) -> list[Any]:
        return list(zip(*self.args, strict=True) if transposed else self.args)


def is_leaf(node: sp.MatrixExpr) -> bool:
    """Whether a matrix enters whole: a named one, a table of numbers, or a root of such."""
    if isinstance(node, sp.MatPow):
        return not rationalise(node.exp).is_Integer
    return isinstance(node, sp.MatrixSymbol | sp.MatrixBase | sp.OneMatrix | MatrixSlice)


def same_size(where: Any, first: sp.Expr, second: sp.Expr, rule: str) -> None:
    if first != second and sp.expand(first - second) != 0:
        raise ValueError(
            f"The shapes in expr do not fit: {rule}, but {where} has sizes {first} and {second}. "
            "Check the transposes, and use one symbol for sizes that are equal."
        )


def _check(node: Any, matrices: dict[str, sp.MatrixSymbol]) -> None:
    """Refuse what is outside the supported class; SymPy lets symbolic shapes pass unchecked."""
    if isinstance(node, sp.MatrixSymbol):
        if matrices.setdefault(node.name, node) != node:
            raise ValueError(f"expr has two different matrices named {node.name}; rename one.")
        return
    if isinstance(node, sp.Identity | sp.ZeroMatrix | sp.OneMatrix):
        return
    if isinstance(node, sp.MatrixBase) and all(x.is_number and x.is_real for x in node):
        return
    if isinstance(node, MatrixSlice):
        if node.rowslice[2] != 1 or node.colslice[2] != 1:
            raise ValueError(f"A slice in expr must have a step of 1, but it has {node}.")
        _check(node.parent, matrices)
        return
    if not isinstance(node, _COMPOUND):
        raise ValueError(
            "expr must be built from rmt.gaussian, rmt.haar, rmt.covariance, MatrixSymbol and "
            "Identity by sums, products, transposes, adjoints, inverses, blocks, slices and scalar "
            f"factors; {node} is none of these."
        )
    if isinstance(node, sp.BlockMatrix):
        for block in node.blocks:
            _check(block, matrices)
        return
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
            same_size(node, left.cols, right.rows, "a product needs equal inner sizes")
        else:
            for first, second in zip(left.shape, right.shape, strict=True):
                same_size(node, first, second, "a sum needs equal shapes")
    if isinstance(node, sp.MatPow):
        same_size(node, node.base.rows, node.base.cols, "a power or inverse needs a square matrix")
        if node.base.has(RandomMatrix) and is_leaf(node):
            raise ValueError(
                f"expr must be rational in the random matrices, but it has {node}; only a fixed "
                "matrix may have a power that is not an integer. rmt.average takes any function."
            )


def _check_inverses(expression: sp.MatrixExpr) -> None:
    """Refuse the inverse of a constant that is singular, which SymPy raises on even to print."""
    for power in expression.atoms(sp.MatPow):
        constant = power.base.has(sp.ZeroMatrix, sp.OneMatrix, sp.ImmutableMatrix)
        if (
            constant
            and power.exp.is_negative
            and not any(map(is_leaf, power.base.atoms(sp.MatPow)))
        ):
            try:
                sp.Inverse(power.base).doit()
            except NonInvertibleMatrixError:
                raise ValueError(
                    "expr is singular: it inverts a constant matrix that has no inverse. Add a "
                    "ridge to it."
                ) from None


def prepared(*expressions: sp.MatrixExpr) -> list[sp.MatrixExpr]:
    """Check square expressions, and split each matrix that meets a block matrix into a ``Grid``.

    In the result, only a complex random leaf has an adjoint, and only a Haar matrix or a fixed one
    a slice.
    """
    matrices: dict[str, sp.MatrixSymbol] = {}
    for expression in expressions:
        _check_inverses(expression)
        if expression.has(sp.oo, -sp.oo, sp.zoo, sp.nan):
            raise ValueError("expr must have finite coefficients, but one is infinite.")
        _check(expression, matrices)
        same_size(expression, expression.rows, expression.cols, "a trace needs a square matrix")
    parts = _without_slices([_without_haar_inverses(expression) for expression in expressions])
    if any(part.has(sp.BlockMatrix) for part in parts):
        parts = [build() for *_, build in _read_all(parts, {})]
    return [_conjugated(part, False) if part.has(sp.Adjoint) else part for part in parts]


def _without_haar_inverses(expression: sp.MatrixExpr) -> sp.MatrixExpr:
    def is_haar(node: sp.MatrixExpr) -> bool:
        return is_haar(node.arg) if isinstance(node, _TURNED) else isinstance(node, Haar)

    inverses = [x for x in expression.atoms(sp.MatPow) if x.exp.is_negative and is_haar(x.base)]
    return expression.xreplace({x: sp.MatPow(sp.Adjoint(x.base), -x.exp) for x in inverses})


def _conjugated(node: Any, conjugate: bool) -> Any:
    """A node or its conjugate, with its adjoints as transposes. Fixed matrices are real."""
    if isinstance(node, sp.Adjoint):
        return sp.Transpose(_conjugated(node.arg, not conjugate))
    if isinstance(node, sp.MatPow):
        return sp.Basic.__new__(type(node), _conjugated(node.base, conjugate), *node.args[1:])
    if isinstance(node, _COMPOUND | Grid | sp.Tuple) and not isinstance(node, sp.BlockMatrix):
        return sp.Basic.__new__(type(node), *(_conjugated(part, conjugate) for part in node.args))
    if conjugate and not node.is_Matrix:
        return sp.conjugate(node)
    if conjugate and any(x.field == "complex" for x in node.atoms(RandomMatrix)):
        return sp.Transpose(sp.Adjoint(node))
    return node


def margins(*expressions: sp.MatrixExpr) -> tuple[sp.Expr, ...]:
    """The lengths before and after each slice that are not known to be zero or positive."""
    lengths = {
        length
        for node in sp.Tuple(*expressions).atoms(MatrixSlice)
        for (start, stop, _), size in zip(node.args[1:], node.parent.shape, strict=True)
        for length in (start, size - stop)
    }
    return tuple(sorted((x for x in lengths if not x.is_nonnegative), key=str))


def _without_slices(expressions: list[sp.MatrixExpr]) -> list[sp.MatrixExpr]:
    """Write a slice of anything random as a product with block matrices that select it."""
    if not any(x.has(RandomMatrix) for x in sp.Tuple(*expressions).atoms(MatrixSlice)):
        return expressions
    shared: dict[Any, Any] = {}
    _read_all(expressions, shared)
    slices = [node for node in shared if isinstance(node, MatrixSlice)]
    ranges: dict[_Space, list[Any]] = {}
    for node in slices:
        for space, (start, stop, _) in zip(shared[node], node.args[1:], strict=True):
            ranges.setdefault(space.root, []).append((sp.expand(start), sp.expand(stop)))
    products: dict[sp.MatrixExpr, sp.MatrixExpr] = {}
    for node in slices:  # the inner ones come first
        left, right = (
            _selector(_cuts(space.root, ranges[space.root]), *ends[:2])
            for space, ends in zip(shared[node], node.args[1:], strict=True)
        )
        products[node] = sp.MatMul(left, node.parent.xreplace(products), sp.Transpose(right))
    return [expression.xreplace(products) for expression in expressions]


def _cuts(space: "_Space", ranges: list[tuple[sp.Expr, sp.Expr]]) -> list[sp.Expr]:
    """Where the slices and the blocks of a space start and stop, in rising order."""
    ends = [*map(sp.expand, accumulate((part.size for part in space.parts), initial=sp.S.Zero))]
    rising = {*ranges, *combinations(ends, 2)}

    def compare(a: sp.Expr, b: sp.Expr) -> int:
        if (a, b) in rising or (b - a).is_nonnegative:
            return -1
        if (b, a) in rising or (a - b).is_nonnegative:
            return 1
        raise ValueError(
            f"expr cuts one side of a matrix at both {a} and {b}, and which comes first is not "
            f"known. Give numbers, or write the later one as the earlier plus a positive symbol."
        )

    inner = {*ends, *(end for pair in ranges for end in pair)} - {ends[0], ends[-1]}
    return [ends[0], *sorted(sorted(inner, key=str), key=cmp_to_key(compare)), ends[-1]]


def _selector(cuts: list[sp.Expr], start: sp.Expr, stop: sp.Expr) -> sp.MatrixExpr:
    """The rows of an identity from ``start`` to ``stop``, in blocks."""
    sizes = [b - a for a, b in pairwise(cuts)]
    if len(sizes) == 1:
        return sp.Identity(sizes[0])
    chosen = range(cuts.index(sp.expand(start)), cuts.index(sp.expand(stop)))
    return sp.BlockMatrix(
        [
            [sp.Identity(n) if i == j else sp.ZeroMatrix(sizes[i], n) for j, n in enumerate(sizes)]
            for i in chosen
        ]
    )


class _Space:
    """The range of an index. Those that are summed together are joined, and share their parts."""

    def __init__(self, size: sp.Expr, parts: Any = ()) -> None:
        self.size, self.own_parts, self.parent = size, list(parts), self

    @property
    def root(self) -> "_Space":
        return self if self.parent is self else self.parent.root

    @property
    def parts(self) -> list["_Space"]:
        return self.root.own_parts or [self]

    def join(self, other: "_Space") -> "_Space":
        kept, gone = sorted([self.root, other.root], key=lambda space: not space.own_parts)
        if kept is not gone and gone.own_parts:
            cuts = [[sp.expand(part.size) for part in space.parts] for space in (kept, gone)]
            if cuts[0] != cuts[1]:
                raise ValueError(
                    f"The block matrices in expr do not fit: one is cut into {cuts[0]}, and meets "
                    f"one cut into {cuts[1]}. Cut both alike."
                )
            for first, second in zip(kept.parts, gone.parts, strict=True):
                first.join(second)
        gone.parent = kept
        return self


def _whole(parts: list[_Space]) -> _Space:
    return parts[0] if len(parts) == 1 else _Space(sum(part.size for part in parts), parts)


def _read_all(expressions: list[sp.MatrixExpr], shared: dict[Any, Any]) -> list[Any]:
    read = [_read(expression, shared) for expression in expressions]
    for rows, cols, _ in read:
        rows.join(cols)
    return read


def _read(node: Any, shared: dict[Any, Any]) -> tuple[_Space, _Space, Callable[[], Any]]:
    """A node's two spaces, and a function that gives it split, once all spaces are joined.

    ``shared`` collects the spaces of each random matrix, and those that a slice of one cuts.
    """
    if isinstance(node, sp.BlockMatrix):
        grid = [[_read(block, shared) for block in row] for row in node.blocks.tolist()]
        for row in grid:
            for (rows, cols, _), above in zip(row, grid[0], strict=True):
                rows.join(row[0][0])
                cols.join(above[1])
        return (
            _whole([row[0][0] for row in grid]),
            _whole([block[1] for block in grid[0]]),
            lambda: Grid(*(sp.Tuple(*(block[2]() for block in row)) for row in grid)),
        )
    if is_leaf(node) or not isinstance(node, _COMPOUND):
        rows, cols = map(_Space, node.shape)
        if isinstance(node, RandomMatrix):
            rows, cols = shared.setdefault(node, (rows, cols))
        elif isinstance(node, MatrixSlice) and node.has(RandomMatrix):
            parent = shared.setdefault(node, _read(node.parent, shared)[:2])
            sides = zip(parent, (rows, cols), strict=True)
            rows, cols = (whole if whole.size == own.size else own for whole, own in sides)
        elif isinstance(node, sp.Identity):
            cols = rows
        return rows, cols, lambda: _split(node, rows, cols, sp.S.Zero, sp.S.Zero)
    parts = [_read(part, shared) for part in node.args if part.is_Matrix]
    rows, cols = parts[0][0], parts[-1][1]
    for left, right in pairwise(parts):
        if isinstance(node, sp.MatMul):
            left[1].join(right[0])
        else:
            left[0].join(right[0])
            left[1].join(right[1])
    if isinstance(node, sp.MatPow):
        rows.join(cols)

    def build() -> sp.MatrixExpr:
        built = (part[2]() for part in parts)
        return sp.Basic.__new__(type(node), *(next(built) if x.is_Matrix else x for x in node.args))

    return (cols, rows, build) if isinstance(node, _TURNED) else (rows, cols, build)


def _split(leaf: sp.MatrixExpr, rows: _Space, cols: _Space, top: Any, left: Any) -> sp.MatrixExpr:
    """The part of a leaf that starts at (top, left), cut as finely as its spaces are."""
    shape = rows.size, cols.size
    if len(rows.parts) + len(cols.parts) > 2:
        tops = accumulate((part.size for part in rows.parts), initial=top)
        lefts = list(accumulate((part.size for part in cols.parts), initial=left))
        grid = (
            [_split(leaf, r, c, i, j) for c, j in zip(cols.parts, lefts, strict=False)]
            for r, i in zip(rows.parts, tops, strict=False)
        )
        return Grid(*(sp.Tuple(*row) for row in grid))
    if shape == leaf.shape:
        return leaf
    if isinstance(leaf, Ginibre):
        return type(leaf)(f"{leaf.name}[{top}:, {left}:]", *shape, leaf.variance)
    if isinstance(leaf, sp.Identity) and top == left:
        return sp.Identity(rows.size)
    apart = (top - left - cols.size).is_nonnegative or (left - top - rows.size).is_nonnegative
    base = leaf.base if isinstance(leaf, sp.MatPow) else leaf
    if isinstance(leaf, sp.Identity | sp.ZeroMatrix) or (
        apart and isinstance(base, CovarianceMatrix)
    ):
        return sp.ZeroMatrix(*shape)
    return sliced(leaf, (top, rows.size), (left, cols.size))


def sliced(leaf: sp.MatrixExpr, *parts: tuple[sp.Expr, sp.Expr]) -> MatrixSlice:
    """A block, by the start and the length of its rows and of its columns."""
    ranges = (sp.Tuple(start, start + size, 1) for start, size in parts)
    return sp.Basic.__new__(MatrixSlice, leaf, *ranges)


def leaves(node: sp.MatrixExpr) -> list[sp.MatrixExpr]:
    """The distinct leaves of a prepared expression, in order."""
    found, walk = [], sp.preorder_traversal(node)
    for part in walk:
        if isinstance(part, sp.MatrixExpr) and is_leaf(part):
            found.append(part)
            walk.skip()
    return list(dict.fromkeys(found))


def cut(node: sp.MatrixExpr, rows: bool = True) -> Any:
    """The size of a prepared expression's rows or columns; where they are cut, a list of such."""
    if isinstance(node, Grid):
        parts = [cut(line[0], rows) for line in node.blocks(not rows)]
        return parts if len(parts) > 1 else parts[0]
    if is_leaf(node) or not isinstance(node, _COMPOUND):
        return sp.expand(node.rows if rows else node.cols)
    parts = [part for part in node.args if part.is_Matrix]
    return cut(parts[0 if rows else -1], rows != isinstance(node, _TURNED))


def flat(tree: Any) -> list[Any]:
    """The leaves of nested lists."""
    return [leaf for part in tree for leaf in flat(part)] if isinstance(tree, list) else [tree]


def like(tree: Any, items: Any) -> Any:
    """Nested lists of the shape of ``tree``, filled from an iterator."""
    return [like(part, items) for part in tree] if isinstance(tree, list) else next(items)
