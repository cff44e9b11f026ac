"""Parts of low rank, which leave the bulk of a spectrum as it is.

They are the blocks that have only a few rows, and the few eigenvalues or singular values of a fixed
matrix that stand apart from its others. The bulk is the pencil without those blocks, and with each
such value moved to the nearest of the others.
"""

import copy
import math
from typing import Any

import numpy as np

from ._arrays import cleaned, is_symmetric
from ._basis import Group
from ._evaluation import Solution

_MOST = 10
_APART = 3


def _limit(size: float, max_rank: int | None) -> int:
    """What is a low rank at this size: by default, under half its square root."""
    return min(_MOST, math.ceil(size**0.5 / 2) - 1) * (size >= 16) if max_rank is None else max_rank


def _bulk(values: np.ndarray, counts: np.ndarray, max_rank: int | None) -> np.ndarray:
    """The values, each of which occurs ``counts`` times, with the spikes moved into the bulk."""
    size, used = counts.sum(), counts > 0
    limit = _limit(size, max_rank)
    distinct, which = np.unique(values[used], return_inverse=True)
    totals = np.bincount(which, counts[used])
    common = totals > limit
    if not (common.any() and totals[~common].sum() <= max(limit, size**0.5 * (max_rank is None))):
        # Among values that all differ, a spike is one beyond a gap that dwarfs the spacing nearby.
        ordered, near = (
            np.repeat(distinct, np.minimum(totals, 4 * size**0.5).astype(int)),
            int(size**0.5),
        )
        ends = []
        for line in (ordered, ordered[::-1]):
            ranks = range(1, min(limit + 1, len(line) - near))
            apart = [
                k
                for k in ranks
                if abs(line[k] - line[k - 1]) > _APART * abs(line[k + near] - line[k])
            ]
            ends.append(line[max(apart, default=0)])
        common = (distinct >= min(ends)) & (distinct <= max(ends))
    if common.all():
        return values
    spikes = used & ~np.isin(values, distinct[common])
    nearest = abs(values[spikes, None] - distinct[common]).argmin(axis=1)
    moved = values.copy()
    moved[spikes] = distinct[common][nearest]
    return moved


def _bulk_of_matrix(A: np.ndarray, max_rank: int | None) -> np.ndarray:
    if is_symmetric(A):
        values, left = np.linalg.eigh(A)
        right = left.T
    else:
        left, values, right = np.linalg.svd(A, full_matrices=False)
    values = cleaned(values)
    return A + left * (_bulk(values, np.ones(len(values)), max_rank) - values) @ right


def _thin(solution: Solution, size: float, max_rank: int | None) -> np.ndarray:
    """The blocks of low rank. Gaussian ones need a bulk that is random without them."""
    pencil = solution.problem.pencil
    sizes = np.array([solution.number(size) for size in pencil.sizes])
    thin = (sizes <= _limit(size, max_rank)) & (sizes % 1 == 0) & (sizes < size)
    sides = [int(thin[i]) + int(thin[j]) for _, i, j in pencil.random]
    return thin & (
        (0 in sides or bool(solution.problem.system.self_energy.ports)) and 2 not in sides
    )


def has_low_rank(solution: Solution, size: float, max_rank: int | None) -> bool:
    if max_rank == 0:
        return False
    if _thin(solution, size, max_rank).any():
        return True
    if basis := solution.basis:
        bulk: Any = without_low_rank(solution, size, max_rank).basis
        pairs = [(basis.whole, bulk.whole)]
        pairs += [(a.values, b.values) for a, b in zip(basis.groups, bulk.groups, strict=True)]
        return any((a[x] != b[x]).any() for a, b in pairs for x in a)
    for covariance in solution.problem.pencil.covariances:
        values, shares = (np.array(part, dtype=float) for part in covariance.args[3:])
        counts = shares * solution.number(covariance.rows)
        whole = np.allclose(counts, counts.round(), rtol=0, atol=1e-6) and counts.round().all()
        if whole and (_bulk(values, counts.round(), max_rank) != values).any():
            return True
    return False


def shared_counts(group: Group) -> np.ndarray:
    """How often each cell occurs in all the blocks of its group."""
    return group.counts[:, group.counts.any(axis=0)].min(axis=1)


def without_low_rank(solution: Solution, size: float, max_rank: int | None) -> Solution:
    """The solution for the bulk, with the same cells or rows as ``solution``."""
    assert solution.basis
    solution.basis.thin = _thin(solution, size, max_rank)
    basis = copy.copy(solution.basis)
    basis.absent = basis.thin
    basis.whole = {x: _bulk_of_matrix(A, max_rank) for x, A in basis.whole.items()}
    basis.groups = [
        group._replace(
            values={x: _bulk(v, shared_counts(group), max_rank) for x, v in group.values.items()}
        )
        for group in basis.groups
    ]
    bulk = Solution(solution.problem, [*solution.values.values()], solution.fixed)
    bulk.basis = basis
    return bulk
