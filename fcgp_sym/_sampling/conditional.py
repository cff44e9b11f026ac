"""The exact Gaussian law of a tensor that the formula is linear in, given the other weights.

With ``f = J z + offset`` and ``z ~ N(0, I)``, a draw is ``z0 + ridge(y - offset - J z0 - e)``, for
a prior draw ``z0`` and a draw ``e`` of the noise (Matheron's rule).
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from .._base.blocks import FLOATS
from .._base.checks import fits_in_memory
from .._codegen.einsum import Labels, contract
from .._codegen.graph import DRAW, POINT
from .._codegen.indexed import LinearTerm, Operand
from .._codegen.network import CompiledNetwork, Tensors
from .._posterior.ridge import Ridge
from .._posterior.task import Task


class Conditional(NamedTuple):
    """A draw of the tensor, its mean, and the training outputs at that mean."""

    draw: np.ndarray
    mean: np.ndarray
    fit: np.ndarray


def conditional(
    task: Task,
    model: CompiledNetwork,
    weights: Tensors,
    name: str,
    noise: float,
    rng: np.random.Generator,
) -> Conditional:
    """Draw the tensor ``name``, and return it with a leading axis of length one.

    ``noise`` is that of the whitened rows.
    """
    shape, y = model.shapes[name], task.targets
    arrays = model.arrays(weights | {name: np.zeros((1, *shape))}, task.points)
    offset = np.broadcast_to(model.program(arrays)[0], y.shape).ravel()
    rows = (POINT, *model.program.free_labels)
    terms = [_one_draw(term) for term in model.program.linear_terms(arrays, name)]
    if not terms:  # it is only ever multiplied by zero
        prior = model.scales[name] * rng.standard_normal((1, *shape))
        return Conditional(prior, 0 * prior, offset)

    axes = terms[0].axes
    sizes = dict(zip(axes, shape, strict=True))
    bases: list[Operand] = []
    if len(terms) == 1:
        factors, bases, columns = _compress(terms[0], rows, sizes)
        terms = [LinearTerm(factors, columns)]
    else:
        columns = axes
    seen = tuple(sizes[label] for label in columns)
    if (entries := y.size * math.prod(seen)) > 8 * FLOATS:
        fits_in_memory(f"Drawing {name} exactly", 3 * entries, 'pass method="langevin"')
    J, *more = (contract(term.factors, rows + term.axes, y.shape + seen) for term in terms)
    J = np.asarray(sum(more, J), dtype=float).reshape(y.size, -1)

    prior = model.scales[name] * rng.standard_normal(shape)
    J, residual = task.whitened(J), task.whitened(y.ravel() - offset)
    perturbed = residual - J @ contract([(prior, axes), *bases], columns).ravel()
    perturbed -= math.sqrt(noise) * rng.standard_normal(y.size)
    ridge = Ridge(J[None], noise / model.scales[name] ** 2)
    solved = ridge.solve(np.stack([residual, perturbed], axis=1)[None])[0][0]
    mean, change = (contract([(v.reshape(seen), columns), *bases], axes) for v in solved.T)
    fit = offset + task.whitened(J @ solved[:, 0], power=-1)
    return Conditional((prior + change)[None], mean[None], fit)


def _one_draw(term: LinearTerm) -> LinearTerm:
    factors = [
        (array.squeeze(labels.index(DRAW)), tuple(a for a in labels if a != DRAW))
        if DRAW in labels
        else (array, labels)
        for array, labels in term.factors
    ]
    return LinearTerm(factors, term.axes)


def _compress(
    term: LinearTerm, rows: Labels, sizes: dict[Hashable, int]
) -> tuple[list[Operand], list[Operand], Labels]:
    """Keep only the directions of the tensor that the data can see.

    In ``a[i, c] w[c, s] x[i, s]``, the tensor ``a`` acts only through its part in the span of the S
    columns of ``w``, however many channels there are. So each connected group of weights is split
    as ``QR``. Returns the factors with each R in place of its group, each Q, and the labels of the
    compressed tensor, whose sizes are added to ``sizes``.
    """
    factors = [factor for factor in term.factors if POINT in factor[1]]
    on_data = set(rows).union(*(labels for _, labels in factors))
    groups: list[list[Operand]] = []
    for factor in term.factors:
        if POINT not in factor[1]:
            joined = [any(set(factor[1]) & set(labels) for _, labels in g) for g in groups]
            merged = [f for g, join in zip(groups, joined, strict=True) if join for f in g]
            groups = [g for g, join in zip(groups, joined, strict=True) if not join]
            groups.append([*merged, factor])

    # With the data's own axes first, the Jacobian comes out of its matrix product in order.
    columns = tuple(sorted(term.axes, key=lambda label: label not in on_data))
    bases = []
    for number, group in enumerate(groups):
        size = {a: n for array, labels in group for a, n in zip(labels, array.shape, strict=True)}
        hidden = {a: n for a, n in size.items() if a in term.axes and a not in on_data}
        links = {a: n for a, n in size.items() if a in on_data}
        rank = math.prod(links.values())
        if math.prod(hidden.values()) <= rank:
            factors += group
            continue
        Q, R = np.linalg.qr(contract(group, (*hidden, *links)).reshape(-1, rank))
        label = ("span", number)
        sizes[label] = rank
        factors.append((R.reshape(rank, *links.values()), (label, *links)))
        bases.append((Q.reshape(*hidden.values(), rank), (*hidden, label)))
        columns = (*(a for a in columns if a not in hidden), label)
    return factors, bases, columns
