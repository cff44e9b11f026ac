"""The joint cumulants of a network's outputs on a few points, with its widths left as symbols."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from ..._algebra.wick.monomials import NotPolynomialError
from ..._algebra.wick.tensors import Polynomial
from ..._algebra.wick.terms import expand
from ..._codegen.channel import REPLICAS, Nodes, WhiteFormula
from ..._codegen.indexed import Program
from ..._codegen.tensors import Evaluator
from ..._networks.network import Network
from .cumulant import cumulant_polynomial
from .fourth_cumulant import fourth_cumulant, gaussian_rest
from .moments import Forms, Powers, arrangements, monomials
from .two_layer import two_layer

# A cumulant against each row of an array of sources, as symbolic coefficients times numbers.
Contraction = Callable[[int, np.ndarray], list[tuple[sp.Expr, np.ndarray]]]
_NODES = 2**19
_ROUNDING = 1e-13


def _require_numbers_in(net: Network, *parts: Any) -> None:
    if names := sorted(map(str, sp.Tuple(*parts).free_symbols & net.free_symbols)):
        raise ValueError(
            f"net still has the symbolic {', '.join(names)}, which the data need; give values with "
            f"net.subs({names[0]}=...). Widths may stay symbols."
        )


def _by_wick(net: Network, points: np.ndarray, heads: int) -> Contraction:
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
            for monomial, c in cumulant_polynomial(net, order).terms.items()
        ]

    return contract


def _by_quadrature(net: Network, points: np.ndarray, heads: int) -> Contraction:
    layers, derived = two_layer(net), fourth_cumulant(net)
    _require_numbers_in(net, layers.unit, layers.rest, *layers.units)
    units, variance = (
        WhiteFormula(layers.unit, layers.units, net.input.name),
        layers.readout.base.variance,
    )
    nodes, (mean, slopes) = Nodes(units, points), gaussian_rest(net).affine(points)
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
            [(derived.kernel_coefficient * variance, pairs @ first), (sp.S.One, beside)],
            [],
            [(derived.coefficient * variance**2, spread)],
        ][order - 1]

    return contract


def points_of(net: Network, X: Any) -> tuple[np.ndarray, int]:
    """Checked points, and the number of outputs at each."""
    _require_numbers_in(net, net.input.shape, net.output or 0)
    sized = Network(net.expr.xreplace(dict.fromkeys(net.free_symbols, sp.S.One)), output=net.output)
    return sized.points(X), int(np.prod(sized.output_shape))


def output_cumulants(net: Network, points: np.ndarray, heads: int, highest: int) -> Forms:
    """The cumulants through an order. Each is a form in the sources, so it is fitted exactly."""
    try:
        contract = _by_wick(net, points, heads)
    except NotPolynomialError:
        if highest > 4:
            raise ValueError(
                "order must be at most 1 for a net that is not polynomial in its weights: only its "
                "cumulants through the fourth are derived."
            ) from None
        contract = _by_quadrature(net, points, heads)
    dimension, rng = len(points) * heads, np.random.default_rng(0)
    # Sources in units of each output's size keep the fit accurate where their scales differ.
    sizes = np.sqrt(
        sum(abs(values) for _, values in contract(2, np.eye(dimension))) + np.zeros(dimension)
    )
    sizes = np.where(sizes, sizes, 1)
    entries = []
    for order in range(1, highest + 1):
        powers = monomials(dimension, order)
        U = rng.standard_normal((3 * len(powers), dimension))
        U /= np.linalg.norm(U, axis=1, keepdims=True)
        counts = np.sqrt([float(arrangements(m)) for m in powers])
        design = np.prod(U[:, None] ** np.array(powers), axis=2) * counts
        tensor: dict[Powers, sp.Expr] = dict.fromkeys(powers, sp.Float(0))
        with np.errstate(all="ignore"):
            solver, scales = np.linalg.pinv(design), np.prod(sizes ** np.array(powers), axis=1)
            for coefficient, values in contract(order, U / sizes):
                fitted = solver @ values
                fitted = np.where(abs(fitted) < _ROUNDING * abs(fitted).max(), 0, fitted)
                fitted *= scales / counts
                if not np.isfinite(fitted).all():
                    raise ValueError("net's cumulants are not finite on X; rescale it.")
                for m, value in zip(powers, fitted, strict=True):
                    tensor[m] += coefficient * sp.Float(value)
        entries.append(tensor)
    return Forms.of(entries, dimension, dimension == 1)
