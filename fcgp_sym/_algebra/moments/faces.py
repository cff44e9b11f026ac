"""The rings of fixed letters that are left when all others are paired, as SymPy expressions."""

from itertools import accumulate, groupby

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.matrices.expressions.slice import MatrixSlice

from ..pencil import (
    CovarianceMatrix,
    RandomMatrix,
    Speller,
    diagonal,
    joint_spectrum,
    leaves,
    under_roots,
)
from .letters import Alphabet, Range, Selection, arcs


class Faces:
    """The ``Speller`` knows no adjoints, so a name stands for each while it works."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet, self._names = alphabet, dict[sp.MatrixExpr, sp.MatrixExpr]()
        powers = (x for x in alphabet.leaves if isinstance(x, sp.MatPow))
        self._speller = Speller(x for x in powers if not x.has(RandomMatrix, sp.Adjoint))

    def value(self, ring: str) -> sp.Expr:
        alphabet = self.alphabet
        if isinstance(leaf := alphabet.leaf(ring[0]), sp.Identity):
            return leaf.rows
        selects = [isinstance(alphabet.leaf(x), Selection) for x in ring]
        if all(selects):
            return self._overlap(ring)
        cuts = [k for k, x in enumerate(ring) if alphabet.shape(x)[0] == 1]
        if cuts[1:]:  # a product of numbers, such as v' A v v' v
            return sp.Mul(*map(self.value, arcs(ring, cuts)))
        if any(selects):
            ways = (self._sliced(way) for way in (ring, alphabet.transpose(ring)))
            word = min(ways, key=lambda way: sp.Tuple(*way).count(sp.Transpose))
        else:
            word = [self._matrix(x) for x in ring]
        if isinstance(word[0], MatrixSlice) and word[0].shape == (1, 1) and len(word) == 1:
            return self._entry(word[0]).xreplace(self._names)
        return self._trace(word).xreplace(self._names)

    def _matrix(self, x: str) -> sp.MatrixExpr:
        alphabet = self.alphabet
        leaf, transposed = alphabet.leaf(x), alphabet.is_transposed(x)
        if isinstance(leaf, sp.MatrixBase):
            leaf = leaf.conjugate() if alphabet.is_conjugated(x) else leaf
            return leaf.T if transposed else leaf
        if alphabet.is_conjugated(x):
            leaf, transposed = self._named(sp.Adjoint(leaf)), not transposed
        elif leaf.has(sp.Adjoint, sp.BlockMatrix, MatrixSlice) and alphabet.transpose(x) != x:
            leaf = self._named(leaf)
        return sp.Transpose(leaf) if transposed else leaf

    def _named(self, matrix: sp.MatrixExpr) -> sp.MatrixSymbol:
        self._names[name := sp.MatrixSymbol(f"{matrix} ", *matrix.shape)] = matrix
        return name

    def _sliced(self, ring: str) -> list[sp.MatrixExpr]:
        """The ring's factors, where each selection picks rows or columns of the one beside it."""
        alphabet = self.alphabet

        def role(x: str) -> str:
            if not isinstance(alphabet.leaf(x), Selection):
                return "matrix"
            return "rows" if alphabet.is_transposed(x) else "cols"

        def starts(k: int) -> bool:
            return role(ring[k]) == "rows" or role(ring[k - 1]) == "cols"

        factors = []
        for part in arcs(ring, list(filter(starts, range(len(ring))))):
            parts = {name: "".join(run) for name, run in groupby(part, role)}
            size = alphabet.shape(part[0])[role(part[0]) == "rows"]
            parent = self._speller.product([*map(self._matrix, parts.get("matrix", ""))], size)
            ranges = []
            for name, size in zip(("rows", "cols"), parent.shape, strict=True):
                span = alphabet.leaf(parts[name]) if name in parts else Selection(size, 0, size)
                ranges.append(sp.Tuple(span.start, span.start + span.count, 1))
            factors.append(sp.Basic.__new__(MatrixSlice, parent, *ranges))
        return factors

    def _entry(self, part: MatrixSlice) -> sp.Expr:
        parent, i, j = part.parent, part.rowslice[0], part.colslice[0]
        if _is_table(parent):
            return sp.expand(MatrixElement(parent.doit().as_explicit(), i, j), deep=False)
        if not (stretches := _stretches(parent)):
            return MatrixElement(parent, i, j)
        if not (i.is_Integer and parent.rows.is_Integer):
            return _delta(i - j) * MatrixElement(parent, i, i)
        shares, values = zip(*stretches, strict=True)
        row = len([end for end in accumulate(shares) if round(end * parent.rows) <= i])
        return _delta(i - j) * values[row]

    def _trace(self, word: list[sp.MatrixExpr]) -> sp.Expr:
        """The trace of a product of fixed matrices, as a number if their entries are known."""
        if all(map(_is_table, word)):
            return sp.expand(sp.prod([matrix.as_explicit() for matrix in word]).trace())
        scalar, product = self._speller.trace(word)
        if stretches := _stretches(product):
            return scalar * product.rows * sp.Add(*(share * value for share, value in stretches))
        return scalar * sp.Trace(product)

    def _overlap(self, ring: str) -> sp.Expr:
        """Each selection shifts the index and bounds it. Count the values that come back."""
        shift, spans, has_entry = sp.S.Zero, [], False
        for x in ring:
            leaf, transposed = self.alphabet.leaf(x), self.alphabet.is_transposed(x)
            start = -shift if transposed else leaf.start - shift
            if not (leaf.entry and has_entry):  # the second entry says only that the shift is zero
                spans.append((start, start + leaf.count))
            shift += leaf.start if transposed else -leaf.start
            has_entry |= leaf.entry
        lengths = (n for x in ring for n in self.alphabet.shape(x) if n.is_Symbol)
        whole = {n: sp.Dummy(integer=True, positive=True) for n in lengths}
        starts, ends = zip(*sp.Tuple(*spans).xreplace(whole), strict=True)
        count = sp.Max(0, sp.Min(*ends) - sp.Max(*starts))
        same = _delta(shift.xreplace(whole))
        return (same * count).xreplace({dummy: n for n, dummy in whole.items()})


def _stretches(product: sp.MatrixExpr) -> list[tuple[sp.Expr, sp.Expr]]:
    """The shares and the values along the diagonal of a function of covariances, if it is one."""
    inside = list({x for leaf in leaves(product) for x in under_roots(leaf)})
    if not all(isinstance(x, CovarianceMatrix) for x in inside):
        return []
    entry, eigenvalues = diagonal(product), [x.eigenvalue for x in inside]
    found = [
        (share, entry.xreplace(dict(zip(eigenvalues, at, strict=True))))
        for share, at in joint_spectrum(inside)
    ]
    if any(value.has(sp.zoo, sp.nan) for _, value in found):
        raise ValueError(f"traces is singular: {product} inverts a zero eigenvalue. Add a ridge.")
    return found


def _is_table(matrix: sp.MatrixExpr) -> bool:
    """Whether it is a product of tables, or a known part of one."""
    whole = sp.Tuple(matrix)  # a table's own methods look only at its entries
    natural = all(x.exp.is_Integer and x.exp >= 0 for x in whole.atoms(sp.MatPow))
    sized = not any(sp.Tuple(*x.shape).free_symbols for x in whole.atoms(sp.MatrixExpr))
    return natural and sized and whole.has(sp.ImmutableMatrix) and not whole.has(sp.MatrixSymbol)


def _delta(difference: sp.Expr) -> sp.Expr:
    """One where the difference is zero, in one spelling for both of its signs."""
    difference = -difference if difference.could_extract_minus_sign() else difference
    negative = sp.Add(*(x for x in sp.Add.make_args(difference) if x.could_extract_minus_sign()))
    return sp.KroneckerDelta(difference - negative, -negative)


def summed(term: sp.Expr, ranges: list[Range]) -> sp.Expr:
    """Sum a term over its indices, the inner ones first. A delta removes a sum where it can."""
    ranges = sorted(ranges, key=lambda over: -over.index.dummy_index)
    limits = {over.index: (over.first, over.last) for over in ranges}
    for over in ranges:
        index, deltas = (
            over.index,
            [x for x in sp.Mul.make_args(term) if x.func is sp.KroneckerDelta],
        )
        others = (x.args[x.args[0] == index] for x in deltas if index in x.args)
        known = (
            other
            for other in others
            if not other.has(index)
            if over.whole
            or limits.get(other) == limits[index]
            or ((other - over.first).is_nonnegative and (over.last - other).is_nonnegative)
        )
        if (other := next(known, None)) is not None:
            term = term.xreplace({index: other})
        elif term.has(index):
            outside, inside = term.as_independent(index, as_Add=False)
            term = outside * sp.Sum(inside, (index, *limits[index]))
        else:
            term *= over.last - over.first + 1
    return term
