"""Multiply a formula out into sums over products of weights and data."""

import itertools
import math
from dataclasses import dataclass, field

import sympy as sp

from ..._formulas.formula import Formula
from ..._formulas.grammar import range_of
from ..._formulas.symbols import Weights

MAX_MONOMIALS = 20_000


class NotPolynomialError(ValueError):
    """The formula applies a function other than a power to its weights."""


@dataclass
class Product:
    """``coefficient * sum over ranges of (weights * data)``.

    Each weight's indices are plain summed symbols that span its axes. Anything else that the
    formula did with an index is in ``data``, as a Kronecker delta.
    """

    coefficient: sp.Expr = sp.S.One
    weights: list[tuple[Weights, tuple[sp.Symbol, ...]]] = field(default_factory=list)
    data: list[sp.Expr] = field(default_factory=list)
    ranges: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)

    def __mul__(self, other: "Product") -> "Product":
        return Product(
            self.coefficient * other.coefficient,
            self.weights + other.weights,
            self.data + other.data,
            self.ranges | other.ranges,
        )


def products(net: Formula, formula: sp.Expr) -> list[Product]:
    """The network's formula or a part of it, multiplied out. Weights of variance zero vanish."""
    found = _multiply_out(formula, {}, set() if net.output is None else {net.output[0]})
    return [term for term in found if all(w.variance != 0 for w, _ in term.weights)]


def _multiply_out(
    expr: sp.Expr, ranges: dict[sp.Symbol, sp.Expr], free: set[sp.Symbol]
) -> list[Product]:
    """Expand ``expr``, given the summed indices around it and the ``free`` ones."""
    if not expr.has(sp.Indexed, *ranges, *free):
        return [Product(coefficient=expr.doit())]
    if isinstance(expr, sp.Sum):
        body, new = expr.function, {}
        for limits in expr.limits:
            index = sp.Dummy(limits[0].name, integer=True)
            body, new[index] = body.subs(limits[0], index + limits[1]), range_of(limits)
        return [term * Product(ranges=new) for term in _multiply_out(body, ranges | new, free)]
    if expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
        factors = expr.args if expr.is_Mul else [expr.base] * int(expr.exp)
        parts = [_multiply_out(factor, ranges, free) for factor in factors]
        if (count := math.prod(map(len, parts))) > MAX_MONOMIALS:
            raise ValueError(
                f"net multiplies out to {count:,} terms, over the limit of {MAX_MONOMIALS:,}; "
                "write repeated terms with Sum."
            )
        return [math.prod(choice, start=Product()) for choice in itertools.product(*parts)]
    if not expr.has(Weights):
        return [Product(data=[expr])]
    if expr.is_Add:
        return [term for part in expr.args for term in _multiply_out(part, ranges, free)]
    if isinstance(expr, sp.Indexed):
        return [_weight(expr, ranges)]
    raise NotPolynomialError(
        f"net is not polynomial in its weights, because of {expr.func.__name__}(...), so it has "
        "no Wick pairings. Use derive.fourth_cumulant or fc.sample_prior; or for a posterior with "
        "Gaussian weights, fc.solve(..., order=4) or fc.sample."
    )


def _weight(entry: sp.Indexed, ranges: dict[sp.Symbol, sp.Expr]) -> Product:
    product, indices = Product(), []
    for index, size in zip(entry.indices, entry.base.shape, strict=True):
        if ranges.get(index) != size:
            plain = sp.Dummy("j", integer=True)
            product.ranges[plain] = size
            if size != 1:
                product.data.append(sp.KroneckerDelta(plain, index))
            index = plain
        indices.append(index)
    product.weights.append((entry.base, tuple(indices)))
    return product
