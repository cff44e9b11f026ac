"""Read a network as a sum over C identical channels, each quadratic in its own weights.

f(x) = sum_c theta_c' A(x) theta_c + b(x)' eta + offset(x),      theta_c, eta ~ N(0, I)
"""

import itertools
import math
from collections.abc import Iterable

import numpy as np
import sympy as sp

from .._algebra.wick.monomials import NotPolynomialError, Product, multiply_out
from .._codegen.indexed import Program
from .._networks.hidden import hidden_layer
from .._networks.network import Network
from .._networks.symbols import Weights

_UNSUPPORTED = (
    "net must be a sum over identical channels, each a quadratic form in its own weights, as "
    "LinearCNN and QuadraticFCN are. For other networks use fc.solve or fc.sample."
)


class Forms:
    """The symmetric matrices ``A_mu`` of n observations: ``t' A_mu t = t[rows] R_mu t[cols]``."""

    def __init__(self, R: np.ndarray, rows: np.ndarray, cols: np.ndarray, size: int) -> None:
        self.R, self.rows, self.cols, self.size = R, rows, cols, size
        self.flat = R.reshape(len(R), len(rows) * len(cols))

    def combine(self, u: np.ndarray) -> np.ndarray:
        """``sum_mu u_mu A_mu``."""
        A = np.zeros((self.size, self.size))
        A[np.ix_(self.rows, self.cols)] = (u @ self.flat).reshape(self.R.shape[1:])
        return (A + A.T) / 2

    def trace(self, G: np.ndarray) -> np.ndarray:
        """``tr(A_mu G)``, for a symmetric G."""
        return self.flat @ G[np.ix_(self.rows, self.cols)].ravel()

    def times(self, m: np.ndarray) -> np.ndarray:
        """``A_mu m``, one row for each observation."""
        product = np.zeros((len(self.R), self.size))
        product[:, self.rows] += self.R @ m[self.cols] / 2
        product[:, self.cols] += m[self.rows] @ self.R / 2
        return product

    def gather(self, V: np.ndarray) -> np.ndarray:
        """``sum_mu A_mu V_mu``: the transpose of ``times``."""
        total = np.zeros(self.size)
        total[self.rows] += np.einsum("nij,nj->i", self.R, V[:, self.cols]) / 2
        total[self.cols] += np.einsum("nij,ni->j", self.R, V[:, self.rows]) / 2
        return total

    def kernel(self, counts: Iterable[int], covariances: Iterable[np.ndarray]) -> np.ndarray:
        """``sum_c 2 tr(A_mu G_c A_nu G_c)``: the covariance of f over Gaussian channels."""
        total = np.zeros_like(self.R)
        for count, G in zip(counts, covariances, strict=True):
            left, cross, right = self._blocks(G)
            total += (count * left) @ self.R @ right + (count * cross) @ self.R.mT @ cross
        return self.flat @ total.reshape(self.flat.shape).T

    def sandwiches(self, W: np.ndarray, covariances: Iterable[np.ndarray]) -> np.ndarray:
        """``4 sum_mu,nu W_mu,nu A_mu G A_nu`` for each G."""
        R, Z = self.R, (W @ self.flat).reshape(self.R.shape)
        by_rows, results = Z.reshape(-1, len(self.cols)), []
        for G in covariances:
            left, cross, right = self._blocks(G)
            mixed = ((R @ cross.T) @ Z).sum(0)
            total = np.zeros_like(G)
            total[np.ix_(self.rows, self.rows)] += ((R @ right) @ Z.mT).sum(0)
            total[np.ix_(self.cols, self.cols)] += (left @ R).reshape(by_rows.shape).T @ by_rows
            total[np.ix_(self.rows, self.cols)] += mixed
            total[np.ix_(self.cols, self.rows)] += mixed.T
            results.append((total + total.T) / 2)
        return np.array(results)

    def _blocks(self, G: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, cols = self.rows, self.cols
        return G[np.ix_(rows, rows)], G[np.ix_(rows, cols)], G[np.ix_(cols, cols)]


class ChannelForm:
    """``A``, ``b`` and the offset as programs. Each output of each point is one observation."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self._output = {} if net.output is None else {net.output[0]: net.output_shape[0]}
        try:
            products = multiply_out(net.expr, {}, set(self._output))
        except NotPolynomialError:
            raise ValueError(_UNSUPPORTED) from None
        products = [p for p in products if all(w.variance != 0 for w, _ in p.weights)]
        self._axis = _channel_axes(products)
        self.channels = next(int(w.shape[axis]) for w, axis in self._axis.items())
        self._terms = [([w for w, _ in p.weights], self._program(p)) for p in products]

        pairs = [tensors for tensors, _ in self._terms if len(tensors) == 2]
        self._place = self._layout(self._axis)
        self._rows, self._cols = (self._layout(side) for side in zip(*pairs, strict=True))
        self._shared = self._layout(t[0] for t, _ in self._terms if len(t) == 1)
        self.size = _length(self._place)
        self.entries = _length(self._rows) * _length(self._cols)

    def __call__(self, X: np.ndarray) -> tuple[Forms, np.ndarray, np.ndarray]:
        """``A``, ``b`` and the offset at the points ``X``."""
        n = len(X) * math.prod(self.net.output_shape)
        R = np.zeros((n, _length(self._rows), _length(self._cols)))
        b, offset = np.zeros((n, _length(self._shared))), np.zeros(n)
        targets = [(offset, []), (b, [self._shared]), (R, [self._rows, self._cols])]
        for tensors, program in self._terms:
            with np.errstate(all="ignore"):
                value = program({self.net.input.name: X})[0]
            if not np.isfinite(value).all():
                raise ValueError("X holds a point outside the domain of net's formula; drop it.")
            array, layouts = targets[len(tensors)]
            where: list[slice] = [layout[w] for layout, w in zip(layouts, tensors, strict=True)]
            block = array[:, *where]
            block += np.broadcast_to(value, (len(X), *value.shape[1:])).reshape(block.shape)
        rows, cols = (np.r_[*(self._place[w] for w in side)] for side in (self._rows, self._cols))
        return Forms(R, rows, cols, self.size), b, offset

    def weight_covariance(self, G: np.ndarray) -> np.ndarray:
        """``Sigma_W``, from the second moments ``G`` of the average channel."""
        w, fan_in = hidden_layer(self.net)
        if w not in self._axis:
            raise ValueError("net's hidden layer has no channels; fc.sample gives its covariance.")
        axes = [axis for axis in range(len(w.shape)) if axis != self._axis[w]]
        at = np.r_[self._place[w]].reshape([int(w.shape[axis]) for axis in axes])
        at = np.moveaxis(at, [axes.index(axis) for axis in fan_in], range(len(fan_in)))
        at = at.reshape(math.prod(at.shape[: len(fan_in)]), -1)
        return len(at) * float(w.variance) * G[at[:, None], at[None]].mean(axis=-1)

    def _layout(self, tensors: Iterable[Weights]) -> dict[Weights, slice]:
        layout: dict[Weights, slice] = {}
        for w in dict.fromkeys(tensors):
            size = int(math.prod(w.shape)) // (self.channels if w in self._axis else 1)
            layout[w] = slice(_length(layout), _length(layout) + size)
        return layout

    def _program(self, product: Product) -> Program:
        """The coefficient of the product's weights, for one channel and unit variances."""
        free, summed = dict(self._output), dict(product.ranges)
        factors = [product.coefficient, *product.data]
        for w, indices in product.weights:
            factors.append(sp.sqrt(w.variance))
            for axis, index in enumerate(indices):
                summed.pop(index, None)
                if axis == self._axis.get(w):
                    continue
                name = sp.Dummy(integer=True) if index in free else index
                factors.append(sp.KroneckerDelta(name, index))
                free[name] = int(w.shape[axis])
        limits = [(index, 0, size - 1) for index, size in summed.items()]
        return Program(sp.Sum(sp.Mul(*factors), *limits) if limits else sp.Mul(*factors), free)


def _length(layout: dict[Weights, slice]) -> int:
    return max((span.stop for span in layout.values()), default=0)


def _channel_axes(products: list[Product]) -> dict[Weights, int]:
    """One axis of each tensor, whose index joins the two weights of a term and nothing else."""
    pairs = [p for p in products if len(p.weights) == 2]
    tensors = list(dict.fromkeys(w for p in pairs for w, _ in p.weights))
    others = [p.weights for p in products if len(p.weights) not in (0, 2)]
    if not pairs or any(len(weights) > 2 or weights[0][0] in tensors for weights in others):
        raise ValueError(_UNSUPPORTED)

    def joins(product: Product, axis: dict[Weights, int]) -> bool:
        (first, left), (second, right) = product.weights
        index = left[axis[first]]
        alone = (*left, *right).count(index) == 2 and not sp.Tuple(*product.data).has(index)
        return alone and index == right[axis[second]]

    choices = itertools.product(*(range(len(w.shape)) for w in tensors))
    found = [
        axis
        for axis in (dict(zip(tensors, choice, strict=True)) for choice in choices)
        if len({w.shape[a] for w, a in axis.items()}) == 1 and all(joins(p, axis) for p in pairs)
    ]
    if not found:
        raise ValueError(_UNSUPPORTED)
    return max(found, key=lambda axis: tensors[0].shape[axis[tensors[0]]])
