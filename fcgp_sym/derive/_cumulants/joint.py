"""The cumulants of a network's outputs on a few points, against many sources at once.

Widths may stay symbols, so a cumulant comes as a list of symbolic coefficients with their numbers.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from ..._algebra.wick.tensors import Polynomial
from ..._algebra.wick.terms import expand
from ..._codegen.channel import ChannelUnits
from ..._codegen.indexed import Program
from ..._codegen.tensors import Evaluator
from ..._networks.network import Network
from ..._numerics.sobol import REPLICAS, Nodes

Contraction = Callable[[int, np.ndarray], list[tuple[sp.Expr, np.ndarray]]]
_NODES = 2**19


def require_numbers_in(net: Network, *parts: Any) -> None:
    if names := sorted(map(str, sp.Tuple(*parts).free_symbols & net.free_symbols)):
        raise ValueError(
            f"net still has the symbolic {', '.join(names)}, which the data need; give values with "
            f"net.subs({names[0]}=...). Widths may stay symbols."
        )


def by_diagrams(
    net: Network, cumulant: Callable[[int], Polynomial], points: np.ndarray, heads: int
) -> Contraction:
    """From the ``cumulant`` of each order, as a polynomial in the source tensors."""
    tables, output = {}, {} if net.output is None else {net.output[0]: heads}
    for feature in expand(net).features:
        indices = [sp.Dummy(integer=True) for _ in feature.sizes]
        formula, shape = feature.formula(indices), feature.letter.shape
        require_numbers_in(net, formula, *shape)
        free = output | dict(zip(indices, map(int, shape), strict=False))
        with np.errstate(all="ignore"):
            values = Program(formula, free)({net.input.name: points})[0]
        values = np.broadcast_to(values, (len(points), *free.values()))
        tables[feature.letter] = values.reshape(len(points) * heads, *map(int, shape))

    def contract(order: int, U: np.ndarray) -> list[tuple[sp.Expr, np.ndarray]]:
        arrays = {letter.name: np.tensordot(U, table, 1) for letter, table in tables.items()}
        return [
            (c, Evaluator(Polynomial((), [(monomial, 1)]), set(tables))(arrays, len(U)))
            for monomial, c in cumulant(order).terms.items()
        ]

    return contract


def by_quadrature(
    units: ChannelUnits,
    rest: tuple[np.ndarray, np.ndarray],
    coefficients: tuple[sp.Expr, sp.Expr],
    points: np.ndarray,
    heads: int,
) -> Contraction:
    """Through the fourth, for a linear readout of one channel's ``units``.

    ``coefficients`` multiply the mean and the variance of the units' squared sum against a source.
    ``rest`` is the mean of the Gaussian terms beside them, and their slopes in unit weights.
    """
    nodes, (mean, slopes) = Nodes(units, points), rest
    count = _NODES // (REPLICAS * nodes.block)
    first, second = np.zeros(len(points) ** 2), np.zeros(2 * [len(points) ** 2])
    for replica in range(REPLICAS):
        for white, p in itertools.islice(nodes.blocks(replica), count):
            values = units(points, white)
            gram = np.einsum("amu,bmu->abm", values, values).reshape(len(first), -1)
            first += gram @ p / (REPLICAS * count)
            second += (gram * p) @ gram.T / (REPLICAS * count)

    def contract(order: int, U: np.ndarray) -> list[tuple[sp.Expr, np.ndarray]]:
        by_output = U.reshape(len(U), len(points), heads)
        pairs = (by_output @ by_output.mT).reshape(len(U), -1)
        spread = np.sum(pairs @ (second - np.outer(first, first)) * pairs, axis=1)
        beside = np.sum((U @ slopes.reshape(mean.size, -1)) ** 2, axis=1)
        return [
            [(sp.S.One, U @ mean.ravel())],
            [(coefficients[0], pairs @ first), (sp.S.One, beside)],
            [],
            [(coefficients[1], spread)],
        ][order - 1]

    return contract
