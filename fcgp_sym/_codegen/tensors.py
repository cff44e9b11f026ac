"""Tensor polynomials and matrix functions as functions of arrays.

With the mpmath backend the arrays hold mpmath numbers, and the same contractions run on them.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.linalg import lapack

from .._algebra.wick.calculus import TensorFunction
from .._algebra.wick.sectors import BlockMatrix
from .._algebra.wick.tensors import Letter, Polynomial, einsum
from .._base.checks import fits_in_memory
from .._base.precision import mp, to_mpf
from .._formulas.symbols import Size
from .einsum import Contraction, Labels, plan

Arrays = dict[str, np.ndarray]
_BATCH = "batch"


def numeric_shape(shape: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(int, shape))


class _Diagram(NamedTuple):
    """One term: ``number`` times a contraction of slices of arrays, added to the part ``where``."""

    number: Any
    operands: list[tuple[str, Any]]
    labels: tuple[Labels, ...]
    output: Labels
    sizes: dict[Hashable, int]
    where: Any


class Evaluator:
    """A polynomial as a function of its letters' arrays, which are looked up by name.

    The letters in ``batched`` share a leading batch axis. The result keeps it, or sums over it.
    ``sizes`` gives numbers for the symbols in the letters' shapes. A letter in ``picks`` is that
    slice of the identity's rows: it needs no array, and cuts those that it meets.
    """

    def __init__(
        self,
        polynomial: Polynomial,
        batched: Collection[Letter] = (),
        *,
        summed: bool = False,
        backend: str = "numpy",
        sizes: Mapping[sp.Symbol, int] | None = None,
        picks: Mapping[str, slice] | None = None,
    ) -> None:
        def numeric(shape: Iterable[Size]) -> tuple[int, ...]:
            return numeric_shape((sizes or {}).get(size, size) for size in shape)

        self.shape, picks = numeric(polynomial.shape), picks or {}
        self._keeps_batch = bool(batched) and not summed
        self._batched = [letter.name for letter in polynomial.letters if letter in batched]
        self._terms: list[_Diagram] = []
        for (factors, legs), coefficient in polynomial.terms.items():
            lengths: dict[Hashable, int] = dict(zip(legs, self.shape, strict=True))
            for letter, at in factors:
                lengths.update(zip(at, numeric(letter.shape), strict=True))
            picked: dict = {at[1]: (at[0], picks[a.name]) for a, at in factors if a.name in picks}
            kept = [(a, at) for a, at in factors if a.name not in picks]
            axes = [(_BATCH, *at) if a in batched else at for a, at in kept]
            axes.append((_BATCH, *legs) if self._keeps_batch else legs)
            *labels, output = (tuple(picked.get(leg, (leg,))[0] for leg in at) for at in axes)
            *cuts, where = (_cut(at, picked) for at in axes)
            operands = [(a.name, cut) for (a, _), cut in zip(kept, cuts, strict=True)]
            number = float(coefficient) if backend == "numpy" else to_mpf(coefficient)
            self._terms.append(_Diagram(number, operands, tuple(labels), output, lengths, where))
        self._plans: dict[int, list[Contraction]] = {}
        self.flops = sum(single.flops for single in self._planned(1))
        self.peak = max([1, *(single.peak for single in self._planned(1))])
        fits_in_memory("One diagram", 3 * self.peak, "lower the order or the input's size")

    def _planned(self, batch: int) -> list[Contraction]:
        if batch not in self._plans:
            self._plans[batch] = [
                plan(term.labels, term.output, ((_BATCH, batch), *term.sizes.items()))
                for term in self._terms
            ]
        return self._plans[batch]

    def __call__(self, arrays: Mapping[str, np.ndarray], batch: int = 1) -> np.ndarray:
        batch = len(arrays[self._batched[0]]) if self._batched else batch
        shape, total = (batch, *self.shape) if self._keeps_batch else self.shape, None
        for term, contraction in zip(self._terms, self._planned(batch), strict=True):
            value = contraction(*[arrays[name][cut] for name, cut in term.operands])
            value = value if term.number == 1 else np.asarray(value * term.number)
            if term.where is not ...:
                value, part = np.zeros(shape, value.dtype), value
                value[term.where] = part
            total = value if total is None else np.asarray(total + value)
        return np.zeros(shape) if total is None else total


def _cut(legs: Labels, picked: Mapping[Hashable, tuple[Hashable, slice]]) -> Any:
    """The index of an array's part that is picked."""
    if picked.keys().isdisjoint(legs):
        return ...
    return tuple(picked[leg][1] if leg in picked else slice(None) for leg in legs)


class Assembler:
    """Builds a block matrix from a batch of source tensors, and maps its gradient back."""

    def __init__(self, matrix: BlockMatrix, backend: str = "numpy") -> None:
        self.name, self._shape = matrix.letter.name, numeric_shape(matrix.letter.shape)
        self._dtype = float if backend == "numpy" else object
        rows, columns = (
            np.cumsum([0, *(math.prod(numeric_shape(shape)) for shape in side)])
            for side in (matrix.rows, matrix.columns)
        )
        self._blocks = []
        for (row, column), block in matrix.blocks.items():
            where = np.s_[:, rows[row] : rows[row + 1], columns[column] : columns[column + 1]]
            legs, slope = tuple(range(len(block.shape))), Letter("slope", block.shape)
            pairing = einsum([(block, legs), (Polynomial.of(slope), legs)], ())
            adjoints = {a.name: Evaluator(pairing.opened(a), {slope}) for a in block.letters}
            self._blocks.append((where, Evaluator(block, block.letters, backend=backend), adjoints))

    def __call__(self, sources: Arrays, batch: int) -> np.ndarray:
        matrix = np.zeros((batch, *self._shape), dtype=self._dtype)
        for where, block, _ in self._blocks:
            matrix[where] = block(sources, batch).reshape(matrix[where].shape)
        return matrix

    def pull_back(self, gradient: np.ndarray, into: Arrays) -> None:
        for where, block, adjoints in self._blocks:
            slope = gradient[where].reshape(-1, *block.shape)
            for name, adjoint in adjoints.items():
                into[name] += adjoint({"slope": slope}, len(slope))


class OutsideDomainError(ValueError):
    """A log determinant's matrix is not positive definite."""


_BEYOND_POLE = (
    "u lies beyond the pole of the generating function, which is infinite there; scale u down."
)


def _resolve(M: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse of ``I - M`` and its log determinant, which keeps its digits for a small M."""
    factor, failed = lapack.dpotrf(np.eye(len(M)) - M)
    squares = factor * factor
    np.fill_diagonal(squares, M.diagonal())
    deficits = squares.sum(axis=0)  # one less each pivot, without forming the difference
    if failed or not deficits.max() < 1:
        raise OutsideDomainError(_BEYOND_POLE)
    inverse = lapack.dtrtri(factor)[0]
    return inverse @ inverse.T, np.log1p(-deficits).sum()


def _resolve_in_mpmath(M: np.ndarray) -> tuple[np.ndarray, Any]:
    values, vectors = (np.array(x.tolist()) for x in mp.eigsy(mp.matrix(M.tolist())))
    if not values.max() < 1:
        raise OutsideDomainError(_BEYOND_POLE)
    return vectors / (1 - values.T) @ vectors.T, sum(mp.log1p(-x) for x in values.flat)


class FunctionEvaluator:
    """A ``TensorFunction`` as a function of its letters' arrays."""

    def __init__(self, function: TensorFunction, backend: str = "numpy") -> None:
        self._polynomial = Evaluator(function.polynomial, backend=backend)
        number = to_mpf if backend == "mpmath" else float
        self._resolve = _resolve_in_mpmath if backend == "mpmath" else _resolve
        self._resolvents = [
            (letter.name, Evaluator(r.matrix, backend=backend), number(r.log_weight))
            for letter, r in function.resolvents.items()
        ]

    def __call__(self, arrays: Arrays) -> np.ndarray:
        """The value. The resolvents are added to ``arrays``, for the derivatives to use."""
        logs: Any = 0
        for name, matrix, weight in self._resolvents:
            arrays[name], log_determinant = self._resolve(matrix(arrays))
            logs += weight * log_determinant
        return self._polynomial(arrays) + logs
