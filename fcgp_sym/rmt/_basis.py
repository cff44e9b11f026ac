"""The basis in which a pencil's fixed matrices are simplest.

Blocks that act on the same vectors form a space, and fixed matrices join spaces into groups. The
random matrices have no preferred basis, so each group takes its own. If its matrices are diagonal
or commute, or it has one between two different spaces, their eigenvalues or singular values are all
that counts. Anything else keeps the matrices whole.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import sympy as sp
from scipy.cluster.hierarchy import DisjointSet

from .._algebra.pencil import Pencil, under_roots
from .._base.checks import fits_in_memory
from .._base.precision import to_mpf
from ._arrays import Array, Number, array_of, cleaned, is_symmetric, on_arrays
from ._layout import Cells, Dense

_COPIES = 40  # of a dense pencil, in floats, that the solver holds at once


class Group(NamedTuple):
    """How often each cell occurs in each block, and the matrices' values in the cells."""

    counts: np.ndarray
    values: dict[sp.MatrixExpr, np.ndarray]


class Frame(NamedTuple):
    """A layout, and in it the fixed matrix at each of the pencil's places."""

    layout: Cells
    letters: dict[Any, np.ndarray]


def spaces(pencil: Pencil) -> np.ndarray:
    """For each block, one block of its space."""
    joined = DisjointSet(range(len(pencil.sizes)))
    for i, j in [*pencil.constant, *(e for output in pencil.outputs for e in output.coefficients)]:
        joined.merge(i, j)
    sides: dict[Any, int] = {}
    for letter, i, j in pencil.random:
        for turned, block in ((letter.transpose(), i), (letter, j)):
            side = letter.matrix, turned.transposed, turned.cols
            joined.merge(block, sides.setdefault(side, block))
    return np.array([joined[block] for block in range(len(pencil.sizes))])


@lru_cache(maxsize=8)
def _eigenvalues(arrays: tuple[Array, ...]) -> np.ndarray | None:
    """A row of eigenvalues for each matrix, if all are symmetric and commute."""
    if all(array.diagonal for array in arrays):
        return np.array([array.values for array in arrays])
    matrices = [array.matrix for array in arrays]
    if not all(map(is_symmetric, matrices)):
        return None
    if len(matrices) == 1:
        return cleaned(np.linalg.eigvalsh(matrices[0]))[None]
    if not all(is_symmetric(A @ B) for k, A in enumerate(matrices) for B in matrices[:k]):
        return None
    mixture = sum(A / (np.linalg.norm(A) or 1) * np.pi**-k for k, A in enumerate(matrices))
    vectors = np.linalg.eigh(mixture)[1]
    return np.array([cleaned(((A @ vectors) * vectors).sum(axis=0)) for A in matrices])


@lru_cache(maxsize=8)
def _singular_values(array: Array) -> np.ndarray:
    return cleaned(np.linalg.svd(array.matrix, compute_uv=False))


class Basis:
    """The fixed matrices of a pencil at one set of values: ``groups`` of cells, or else ``whole``.

    With ``exact``, nothing is decomposed in floating point.
    """

    def __init__(
        self, pencil: Pencil, fixed: Mapping[Any, Array], number: Number, exact: bool = False
    ) -> None:
        self.pencil, self.number, self.space = pencil, number, spaces(pencil)
        self.sizes = np.array([number(size) for size in pencil.sizes])
        self.arrays = {
            x: array_of(x, fixed, number)
            for letter, _, _ in pencil.fixed
            for x in under_roots(letter.matrix)
        }
        joined = DisjointSet(self.space)
        for _, i, j in pencil.fixed:
            joined.merge(self.space[i], self.space[j])
        groups = [self._group(np.isin(self.space, [*part]), exact) for part in joined.subsets()]
        self.groups = [group for group in groups if group] if all(groups) else []
        self.whole = {} if self.groups else {x: a.matrix for x, a in self.arrays.items()}
        self.spans = {} if self.groups or exact else self._spans()
        # The blocks that are of low rank, and those that are left out.
        self.thin = self.absent = np.zeros(len(self.sizes), dtype=bool)

    def _group(self, inside: np.ndarray, exact: bool) -> Group | None:
        places = [place for place in self.pencil.fixed if inside[place[1]]]
        atoms = list(dict.fromkeys(x for (leaf, _), _, _ in places for x in under_roots(leaf)))
        arrays = tuple(self.arrays[x] for x in atoms)
        if not atoms:
            return Group((self.sizes * inside)[None], {})
        if exact and not all(array.diagonal for array in arrays):
            return None
        square = len({size for array in arrays for size in array.shape}) == 1
        if square and (rows := _eigenvalues(arrays)) is not None:
            rows, counts = np.unique(rows, axis=1, return_counts=True)
            return Group(np.outer(counts, inside), dict(zip(atoms, rows, strict=True)))
        left = {self.space[j if letter.transposed else i] for letter, i, j in places}
        right = {self.space[i if letter.transposed else j] for letter, i, j in places}
        if left & right or any(letter.matrix != atoms[0] for letter, _, _ in places):
            return None
        values, counts = np.unique(_singular_values(arrays[0]), return_counts=True)
        table = np.vstack([np.outer(counts, inside), (self.sizes - counts.sum()) * inside])
        kept = table.any(axis=1)
        return Group(table[kept], {atoms[0]: np.append(values, 0)[kept]})

    def _spans(self) -> dict[int, np.ndarray]:
        """For a space that only narrow matrices meet: a basis of their span, and a zero column.

        That column stands for all the other directions.
        """
        meeting: dict[int, dict[Any, None]] = {}
        for (leaf, transposed), i, j in self.pencil.fixed:
            meeting.setdefault(self.space[i], {})[leaf, transposed] = None
            meeting.setdefault(self.space[j], {})[leaf, not transposed] = None
        spans = {}
        for space, letters in meeting.items():
            if all(leaf in self.whole for leaf, _ in letters):
                columns = np.hstack([self.whole[x].T if t else self.whole[x] for x, t in letters])
                if columns.shape[1] + 1 < len(columns):
                    span = scipy.linalg.qr(columns, mode="economic")[0]
                    spans[space] = np.pad(span, ((0, 0), (0, 1)))
        return spans

    def frame(self, number: Number, precise: bool = False) -> Frame:
        """``number`` gives the scalars under roots; ``precise`` makes all numbers mpmath's."""
        digits = dict(pair for array in self.arrays.values() for pair in array.digits)
        convert: Any = (
            np.frompyfunc(lambda x: to_mpf(digits.get(x, x)), 1, 1) if precise else np.asarray
        )
        if not self.groups:
            return self._dense(number, convert)
        counts = np.vstack([group.counts for group in self.groups]).astype(float)
        counts = np.frompyfunc(to_mpf, 1, 1)(counts) if precise else counts
        letters = {}
        known = [{x: convert(v)[:, None, None] for x, v in g.values.items()} for g in self.groups]
        for place in self.pencil.fixed:
            letters[place] = np.concatenate(
                [
                    on_arrays(place[0].matrix, values, number, 1)
                    if group.counts[:, place[1]].any()
                    else np.zeros((len(group.counts), 1, 1), dtype=int)
                    for group, values in zip(self.groups, known, strict=True)
                ]
            )
        return Frame(Cells(counts / counts.sum(axis=0) * ~self.absent), letters)

    def counts(self) -> list[np.ndarray]:
        """For whole matrices: how many directions of its block each row stands for."""
        met = {self.space[block] for place in self.pencil.fixed for block in place[1:]}
        met, counts = met.union(self.space[self.thin]), []
        for space, size in zip(self.space, self.sizes, strict=True):
            rows = (
                self.spans[space].shape[1]
                if space in self.spans
                else int(size)
                if space in met
                else 1
            )
            counts.append(np.append(np.ones(rows - 1), size - rows + 1))
        return counts

    def _dense(self, number: Number, convert: Any) -> Frame:
        counts = self.counts()
        total = sum(map(len, counts))
        fits_in_memory("Fixed matrices that do not commute", _COPIES * total**2, "lower the sizes")
        known, letters = {x: convert(A) for x, A in self.whole.items()}, {}
        for place in self.pencil.fixed:
            (leaf, transposed), i, j = place
            A = on_arrays(leaf, known, number)
            A = A.T if transposed else A
            A = self.spans[self.space[i]].T @ A if self.space[i] in self.spans else A
            letters[place] = A @ self.spans[self.space[j]] if self.space[j] in self.spans else A
        shares = tuple(convert(c) / c.sum() for c in counts)
        return Frame(Dense(1 - self.absent[None], shares), letters)
