"""A sum over C identical channels, each quadratic in its own weights, as arrays.

f(x) = sum_c theta_c' A(x) theta_c + b(x)' eta + offset(x),      theta_c, eta ~ N(0, I)

Each symmetric matrix A is stored as the one block R that the formula fills: ``t' A t`` is R between
the first entries of t and the last. The two ranges may overlap.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

import numpy as np
import sympy as sp

from .._algebra.wick.monomials import Product, products
from .._algebra.wick.tensors import SYMMETRIC_MATRIX, Letter, Polynomial, einsum
from .._algebra.wick.terms import summed_over
from .._formulas.formula import Formula
from .._formulas.symbols import Weights
from .indexed import Program
from .tensors import Evaluator

Sizes = tuple[int, int, int]  # of A, and R's rows and columns
_ROWS, _COLUMNS = sp.symbols("rows columns", integer=True)


class Contractions:
    """An ``Evaluator`` for any sizes, which it reads from the arrays.

    The letters in ``stored`` come as their blocks R, and so does the result if ``as_block``. Of a
    ``symmetric`` result, terms that are each other's transposes are computed once.
    """

    def __init__(
        self,
        polynomial: Polynomial,
        stored: Collection[Letter] = (),
        *,
        as_block: bool = False,
        symmetric: bool = False,
    ) -> None:
        for letter in stored:
            count, size, _ = letter.shape
            rows, columns = (Polynomial.of(Letter(str(k), (k, size))) for k in (_ROWS, _COLUMNS))
            block = Polynomial.of(Letter(letter.name, (count, _ROWS, _COLUMNS))) * sp.S.Half
            picked = [(block, (0, 1, 2)), (rows, (1, 3)), (columns, (2, 4))]
            whole = einsum(picked, (0, 3, 4)) + einsum(picked, (0, 4, 3))
            polynomial = polynomial.substitute({letter: whole})
        if as_block:
            picked = [(polynomial, (0, 3, 4)), (rows, (1, 3)), (columns, (2, 4))]
            polynomial = einsum(picked, (0, 1, 2))
        if symmetric:
            probe = Letter("probe", polynomial.shape, SYMMETRIC_MATRIX)
            paired = einsum([(polynomial, (0, 1)), (Polynomial.of(probe), (0, 1))], ())
            polynomial = paired.opened(probe)
        self._polynomial, self._symmetric = polynomial, symmetric
        self._letters = [a for a in polynomial.letters if a.name not in ("rows", "columns")]
        self._planned = lru_cache(maxsize=64)(self._evaluator)

    def _evaluator(self, shapes: tuple[tuple[int, ...], ...], sizes: Sizes) -> Evaluator:
        size, rows, columns = sizes
        known: dict[sp.Symbol, int] = {}
        for letter, shape in zip(self._letters, shapes, strict=True):
            if tuple(map(known.setdefault, letter.shape, shape)) != shape or not shape:
                raise ValueError(f"{letter.name} must have the shape {letter.shape}, not {shape}.")
        whole = {letter.shape[1]: size for letter in self._polynomial.letters - {*self._letters}}
        known = whole | {_ROWS: rows, _COLUMNS: columns} | known
        picks = {"rows": slice(rows), "columns": slice(size - columns, size)}
        return Evaluator(self._polynomial, sizes=known, picks=picks)

    def __call__(self, arrays: Mapping[str, np.ndarray], sizes: Sizes = (0, 0, 0)) -> np.ndarray:
        shapes = tuple(arrays[letter.name].shape for letter in self._letters)
        total = self._planned(shapes, sizes)(arrays)
        return (total + total.T) / 2 if self._symmetric else total


class Form:
    """R, ``b`` and the offset as programs. Each output of each point is one observation.

    ``place`` says where each of a channel's tensors lies in theta, and ``linear`` where the others
    lie in eta, which has ``width`` entries.
    """

    def __init__(self, net: Formula, terms: list[Product]) -> None:
        self._net = net
        self._terms = [([w for w, _ in term.weights], _program(net, term)) for term in terms]
        pairs = [tensors for tensors, _ in self._terms if len(tensors) == 2]
        left, right = ([pair[side] for pair in pairs] for side in (0, 1))
        order = sorted(dict.fromkeys(left + right), key=lambda w: (w in right) - (w in left))
        self.place = _layout(order)
        self._rows, self._columns = (_layout(w for w in order if w in s) for s in (left, right))
        self.linear = _layout(tensors[0] for tensors, _ in self._terms if len(tensors) == 1)
        self.sizes: Sizes = _length(self.place), _length(self._rows), _length(self._columns)
        self.width = _length(self.linear)

    def __call__(self, X: np.ndarray, name: str = "X") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """R, ``b`` and the offset at checked points."""
        n = len(X) * math.prod(self._net.output_shape)
        R, b, offset = np.zeros((n, *self.sizes[1:])), np.zeros((n, self.width)), np.zeros(n)
        targets = [(offset, []), (b, [self.linear]), (R, [self._rows, self._columns])]
        for tensors, program in self._terms:
            with np.errstate(all="ignore"):
                value = program({self._net.input.name: X})[0]
            if not np.isfinite(value).all():
                raise ValueError(
                    f"{name} holds a point outside the domain of net's formula; drop it."
                )
            array, layouts = targets[len(tensors)]
            where: list[slice] = [layout[w] for layout, w in zip(layouts, tensors, strict=True)]
            block = array[:, *where]
            block += np.broadcast_to(value, (len(X), *value.shape[1:])).reshape(block.shape)
        return R, b, offset


@lru_cache(maxsize=64)
def channel_form(net: Formula) -> Form:
    channels = net.layers.channels
    assert channels is not None
    own = products(net, channels.output)
    own = [term if term.weights else term * Product(channels.count) for term in own]
    return Form(net, own + products(net, channels.rest))


@lru_cache(maxsize=64)
def affine_form(net: Formula, formula: sp.Expr) -> Form:
    """Of a part of the network that is at most linear in its weights."""
    return Form(net, products(net, formula) if formula != 0 else [])


def _layout(tensors: Iterable[Weights]) -> dict[Weights, slice]:
    layout: dict[Weights, slice] = {}
    for w in dict.fromkeys(tensors):
        layout[w] = slice(_length(layout), _length(layout) + int(math.prod(w.shape)))
    return layout


def _length(layout: dict[Weights, slice]) -> int:
    return max((span.stop for span in layout.values()), default=0)


def _program(net: Formula, product: Product) -> Program:
    """The coefficient of the product's weights, for unit variances."""
    free = {} if net.output is None else {net.output[0]: net.output_shape[0]}
    summed, factors = dict(product.ranges), [product.coefficient, *product.data]
    for w, indices in product.weights:
        factors.append(sp.sqrt(w.variance))
        for index, size in zip(indices, w.shape, strict=True):
            summed.pop(index, None)
            name = sp.Dummy(integer=True) if index in free else index
            factors.append(sp.KroneckerDelta(name, index))
            free[name] = int(size)
    return Program(summed_over(sp.Mul(*factors), summed), free)
