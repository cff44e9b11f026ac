"""Products and traces of fixed matrices, in the simplest spelling that their symmetries allow.

A covariance is symmetric, and so is whatever stands under a root. Powers of one matrix merge, and
functions of one symmetric matrix commute, as all covariances do.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import sympy as sp
from sympy.matrices.expressions.slice import MatrixSlice

from ..._base.checks import rationalise
from .expressions import is_leaf, leaves
from .matrices import CovarianceMatrix

Powers = list[tuple[sp.Expr, sp.Expr]]  # a product of bases, each to its exponent; some are scalars
_TABLE = sp.MatrixBase | sp.OneMatrix | sp.ZeroMatrix


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if exponent == 1:
        return base
    if not base.is_Matrix:
        return base**exponent
    return sp.Inverse(base) if exponent == -1 else sp.MatPow(base, exponent)


def _matrix(powers: Powers) -> sp.MatrixExpr:
    parts = [_power(*power) for power in powers]
    return sp.MatMul(*parts) if len(parts) > 1 else parts[0]


def _parted(powers: Powers) -> tuple[Powers, Powers]:
    """The scalars and the matrices."""
    return [p for p in powers if not p[0].is_Matrix], [p for p in powers if p[0].is_Matrix]


def _cost(powers: Powers) -> tuple[int, int, list[str]]:
    transposes = sum(len(x.atoms(sp.Transpose)) for x, _ in powers)
    return len(powers), transposes, [str(power) for power in powers]


class Speller:
    """Spells words, with what the roots in some expressions say about their matrices."""

    def __init__(self, expressions: Iterable[sp.Basic]) -> None:
        self.better: dict[tuple[Any, ...], Powers] = {}  # for one spelling of a symmetric matrix
        roots = [x for x in sp.Tuple(*expressions).atoms(sp.MatPow) if is_leaf(x)]
        for _ in range(len(roots)):  # what one root says may let another say more
            for root in roots:
                self._learn(root.base)

    def _learn(self, node: sp.MatrixExpr) -> None:
        """Note that a matrix is symmetric, and so any part of it that has to be."""
        ways = [_parted(self._powers(node, transposed))[1] for transposed in (False, True)]
        if ways[0] == ways[1]:
            return
        if len(ways[0]) == len(ways[1]) == 1 and abs(ways[0][0][1]) == 1:
            ways = [[(base, sp.S.One)] for ((base, _),) in ways]
            terms = ways[0][0][0].args if ways[0][0][0].is_MatAdd else ()
            if len(unknown := [term for term in terms if not self._is_symmetric(term)]) == 1:
                self._learn(unknown[0])
                return
        better, worse = sorted(ways, key=_cost)
        self.better[tuple(worse)] = better

    def _is_symmetric(self, node: sp.MatrixExpr) -> bool:
        return self._powers(node) == self._powers(node, True)

    def _powers(self, node: sp.Expr, transposed: bool = False) -> Powers:
        """A matrix or its transpose as a product, with every transpose moved onto a leaf."""
        if not node.is_Matrix:
            return [(rationalise(node), sp.S.One)]
        if isinstance(node, sp.Identity):
            return []
        if isinstance(node, sp.Transpose):
            return self._powers(node.arg, not transposed)
        if isinstance(node, sp.MatMul):
            factors = reversed(node.args) if transposed else node.args
            found = self._merged(
                [x for factor in factors for x in self._powers(factor, transposed)]
            )
        elif isinstance(node, sp.MatPow):
            found = self._raised(self._powers(node.base, transposed), rationalise(node.exp))
        else:
            found = [(self._whole(node, transposed), sp.S.One)]
        scalars, matrices = _parted(found)
        return scalars + self.better.get(tuple(matrices), matrices)

    def _whole(self, node: sp.MatrixExpr, transposed: bool) -> sp.MatrixExpr:
        """A sum or a leaf, or its transpose."""
        if isinstance(node, sp.MatAdd):
            terms = (self._powers(term, transposed) for term in node.args)
            return sp.MatAdd(*sorted((self._product(term, node.rows) for term in terms), key=str))
        if not transposed:
            return node
        if isinstance(node, MatrixSlice) and self._is_symmetric(node.parent):
            return sp.Basic.__new__(MatrixSlice, node.parent, node.colslice, node.rowslice)
        return node.T if isinstance(node, _TABLE | CovarianceMatrix) else sp.Transpose(node)

    def _raised(self, powers: Powers, exponent: sp.Expr) -> Powers:
        whole = exponent.is_Integer
        if whole and exponent >= 0:
            return self._merged(powers * int(exponent))
        outside = [(x, k) for x, k in powers if not x.is_Matrix and (whole or x.is_positive)]
        inside = [power for power in powers if power not in outside]
        # The root of a square is not the matrix itself, nor that of a product a product of roots.
        simple = len(inside) == 1 and (
            whole or abs(inside[0][1]) == 1 or not inside[0][1].is_Integer
        )
        if inside and not simple:
            inside = [(_matrix(inside), sp.S.One)]
        return [(x, k * exponent) for x, k in outside + inside]

    def _family(self, base: sp.MatrixExpr) -> object:
        """Bases of one family commute."""
        parts = set(leaves(base))
        while roots := {x for x in parts if isinstance(x, sp.MatPow)}:
            parts = (parts - roots).union(*(leaves(root.base) for root in roots))
        if base.has(sp.BlockMatrix) or base.rows != base.cols:
            return object()
        if all(isinstance(x, CovarianceMatrix) for x in parts):
            return CovarianceMatrix
        return parts.pop() if len(parts) == 1 and not base.has(sp.Transpose) else base

    def _merged(self, powers: Powers) -> Powers:
        """The same product with its scalar first, and with no two powers that could be one."""
        scalars, matrices = _parted(powers)
        scalar = sp.Mul(*(x**k for x, k in scalars))
        merged: Powers = []
        for _, run in groupby(matrices, lambda power: self._family(power[0])):
            exponents: dict[sp.Expr, sp.Expr] = {}
            for x, k in run:
                exponents[x] = exponents.get(x, 0) + k
            merged += sorted(((x, k) for x, k in exponents.items() if k != 0), key=str)
        merged = self._regrouped(merged)
        if merged != matrices:
            return self._merged([(scalar, sp.S.One), *merged])
        return merged if scalar == 1 else [(scalar, sp.S.One), *merged]

    def _regrouped(self, powers: Powers) -> Powers:
        """Open a product that has a natural exponent, or let one take in its factors beside it."""
        for at, (x, k) in enumerate(powers):
            before, after = powers[:at], powers[at + 1 :]
            if isinstance(x, sp.OneMatrix) and k.is_Integer and k > 1:
                return [*before, (x.rows, k - 1), (x, sp.S.One), *after]
            if isinstance(x, sp.MatMul | sp.MatPow):
                own = self._powers(x)
                if k.is_Integer and k > 0:
                    return before + own * int(k) + after
                if after[: len(own)] == own:
                    return [*before, (x, k + 1), *after[len(own) :]]
                if before[-len(own) :] == own:
                    return [*before[: -len(own)], (x, k + 1), *after]
        return powers

    def _product(self, powers: Powers, size: sp.Expr) -> sp.MatrixExpr:
        has_matrix = any(x.is_Matrix for x, _ in powers)
        return _matrix(powers if has_matrix else [*powers, (sp.Identity(size), sp.S.One)])

    def product(self, word: Sequence[sp.MatrixExpr], size: sp.Expr) -> sp.MatrixExpr:
        """The product of some matrices, or the identity of this size."""
        return self._product(self._merged([x for part in word for x in self._powers(part)]), size)

    def _turned(self, powers: Powers, size: sp.Expr) -> tuple[Powers, sp.Expr]:
        """The simplest rotation of a product, and its size. Bases that commute stay together."""
        scalars, rest = _parted(powers)
        if not rest:
            return powers, size
        families = [self._family(x) for x, _ in rest]
        starts = [k for k in range(len(rest)) if families[k] != families[k - 1]] or [0]
        turns = [(self._merged(scalars + rest[k:] + rest[:k]), rest[k][0].rows) for k in starts]
        best, size = min(turns, key=lambda turn: _cost(turn[0]))
        return (best, size) if Counter(best) == Counter(powers) else self._turned(best, size)

    def trace(
        self, word: Sequence[sp.MatrixExpr], flip: bool = True
    ) -> tuple[sp.Expr, sp.MatrixExpr]:
        """A scalar and a matrix whose trace it multiplies, the same for all spellings of a trace.

        Those are the rotations of the word and, with ``flip``, of its transpose.
        """
        whole = sp.MatMul(*word)
        ways = [self._turned(self._powers(whole, way), whole.rows) for way in {False, flip}]
        best, size = min(ways, key=lambda way: _cost(way[0]))
        scalars, rest = _parted(best)
        return sp.Mul(*(x**k for x, k in scalars)), self._product(rest, size)
