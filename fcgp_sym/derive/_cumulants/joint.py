"""The cumulants of a network's outputs on a few points, against many sources at once.

Widths may stay symbols, so a cumulant comes as a list of symbolic coefficients with their numbers.
"""

import itertools
import math

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._algebra.wick.tensors import Polynomial
from ..._algebra.wick.terms import expand
from ..._codegen.channel import ChannelUnits, gaussian_rest
from ..._codegen.indexed import Program
from ..._codegen.tensors import Evaluator
from ..._networks.network import Network
from ..._numerics.sobol import REPLICAS, Nodes
from .cumulant import cumulant_polynomial
from .forms import Contraction, fitted_tensors
from .fourth_cumulant import fourth_cumulant
from .moments import Forms
from .work import affordable

_NODES = 2**19


def _require_numbers_in(net: Network, *parts: sp.Basic | int) -> None:
    if names := sorted(map(str, sp.Tuple(*parts).free_symbols & net.free_symbols)):
        raise ValueError(
            f"net still has the symbolic {', '.join(names)}, which the data need; give values with "
            f"net.subs({names[0]}=...). Widths may stay symbols."
        )


def points_of(net: Network, X: ArrayLike) -> tuple[np.ndarray, int]:
    """Checked points, and the number of outputs at each."""
    _require_numbers_in(net, net.input.shape, net.output or 0)
    sized = net.subs(dict.fromkeys(net.free_symbols, 1))
    return sized.points(X), math.prod(sized.output_shape)


def _by_diagrams(net: Network, points: np.ndarray, heads: int, max_work: float) -> Contraction:
    """From the cumulant of each order, as a polynomial in the source tensors."""
    tables, output = {}, {} if net.output is None else {net.output[0]: heads}
    for feature in expand(net).features:
        indices = [sp.Dummy(integer=True) for _ in feature.sizes]
        formula, shape = feature.formula(indices), feature.letter.shape
        _require_numbers_in(net, formula, *shape)
        free = output | dict(zip(indices, map(int, shape), strict=False))
        with np.errstate(all="ignore"):
            values = Program(formula, free)({net.input.name: points})[0]
        values = np.broadcast_to(values, (len(points), *free.values()))
        tables[feature.letter] = values.reshape(len(points) * heads, *map(int, shape))

    def contract(order: int, U: np.ndarray) -> list[tuple[sp.Expr, np.ndarray]]:
        arrays = {letter.name: np.tensordot(U, table, 1) for letter, table in tables.items()}
        return [
            (c, Evaluator(Polynomial((), [(monomial, 1)]), set(tables))(arrays, len(U)))
            for monomial, c in cumulant_polynomial(net, order, max_work).terms.items()
        ]

    return contract


def _by_quadrature(net: Network, points: np.ndarray, heads: int) -> Contraction:
    """Through the fourth, for a linear readout of one channel's units.

    Those give the mean and the variance of their squared sum against a source. The Gaussian terms
    beside them have a mean, and slopes in unit weights.
    """
    net.layers.require_gaussian("Unless net is polynomial, the Edgeworth series")
    if (found := net.layers.two_layers) is None:
        raise ValueError(
            "net must be polynomial in its weights, or a linear readout of independent channels "
            "beside terms that are linear in theirs; for its prior's density use fc.sample_prior."
        )
    (channels, readout), derived = found, fourth_cumulant(net)
    _require_numbers_in(net, readout.unit, channels.rest, *readout.units)
    variance = readout.entry.base.variance
    coefficients = derived.kernel_coefficient * variance, derived.coefficient * variance**2
    units = ChannelUnits(net, readout.unit, readout.units)
    mean, slopes = gaussian_rest(net).linear_model(points)
    nodes = Nodes(units, points)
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


def output_cumulants(
    net: Network, points: np.ndarray, heads: int, highest: int, max_work: float
) -> Forms:
    """The cumulants through an order."""
    if math.isfinite(net.layers.degree):
        for order in (highest, highest - 1):  # one of them may vanish, and cost nothing
            affordable(net, order, max_work)
        contract = _by_diagrams(net, points, heads, max_work)
    elif highest > 4:
        raise ValueError(
            "order must be at most 1 for a net that is not polynomial in its weights: only its "
            "cumulants through the fourth are derived."
        )
    else:
        contract = _by_quadrature(net, points, heads)
    dimension = len(points) * heads
    return Forms.of(fitted_tensors(contract, dimension, highest), dimension, dimension == 1)
