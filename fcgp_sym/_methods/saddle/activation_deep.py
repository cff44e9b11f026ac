"""The fourth cumulant of a deep network, at leading order in its widths.

A channel adds ``q = u . B u`` to the variance of ``u . f``, as with two layers. But B has full
rank, so the nodes cannot be columns of the table. The quartic is a function of u, which the
kernel's features determine, and its effects on new points are put into their rows afterwards.

The kernel itself differs from its wide limit at the same order. That ``bias`` is added too.

With skip connections, a channel meets the fluctuation that it caused in the layer below. That part
of the bias is left out, and the error counts it as large as the rest.
"""

from functools import cached_property

import numpy as np

from ..._base.blocks import blocks
from ..._kernels.fluctuation import Contribution, DeepChannels
from ..._networks.network import Network
from ..._numerics.sobol import REPLICAS, Nodes
from .activation_table import KernelModel, Shifter, response

_NEW_POINTS = 128  # at least this many are taken at a time
_PRODUCTS_PER_EVALUATION, _BIAS_WORK = 100, 10


class _Column:
    """The quartic term of one column of channels, at u by (point, output) on the first points."""

    def __init__(self, B: Contribution, p: np.ndarray, u: np.ndarray, rows: slice) -> None:
        self._B, self._p, self._u = B, p, u
        self._b = B.times(u[..., None], rows)
        self._slope = response(B.count, p, q := np.tensordot(u, self._b[: len(u)], 2))
        self.value = float(self._slope @ q) / 2
        self.gradient = 2 * self._b @ self._slope

    def hessian(self) -> np.ndarray:
        b = self._b.reshape(-1, len(self._p))
        direct = np.kron(self._B.summed(self._slope), np.eye(self._u.shape[1]))
        return 2 * direct + 4 * b @ response(self._B.count, self._p, b).T

    def force(self, S: np.ndarray) -> np.ndarray:
        """``B`` times this, summed over nodes, is the third derivative contracted with S.

        S has the axes (point, output, point, output).
        """
        B, p = self._B, self._p
        trace = response(B.count, p, B.trace(np.einsum("akbk->ab", S)))
        return 4 * self._u[..., None] * trace + 8 * np.tensordot(
            S, response(B.count, p, self._b), 2
        )

    def third(self, S: np.ndarray) -> np.ndarray:
        return self._B.times(self.force(S)).sum(axis=2)

    def shift(self, S: np.ndarray | None, rows: slice | None) -> np.ndarray:
        """The gradient, less half of the third derivative, on other ``rows`` or on the same."""
        if S is None and rows is None:
            return self.gradient
        y = 2 * self._u[..., None] * self._slope - (0 if S is None else self.force(S) / 2)
        return self._B.times(y, rows or slice(None)).sum(axis=2)


class _Quartic:
    """The columns' sum and ``u . bias u / 2``, in the kernel's features by (feature, output)."""

    def __init__(
        self,
        parts: list[Contribution],
        bias: np.ndarray,
        p: np.ndarray,
        W: np.ndarray,
        T: np.ndarray,
    ) -> None:
        self._W, self._bias, u = W, bias, W @ T
        self._columns, self._zero = [_Column(B, p, u, slice(None)) for B in parts], 0 * u
        self.value = sum(column.value for column in self._columns) + np.vdot(u, bias @ u) / 2
        self.gradient = W.T @ sum((column.gradient for column in self._columns), bias @ u)

    @cached_property
    def _hessian(self) -> np.ndarray:
        start = np.kron(self._bias, np.eye(self._zero.shape[1]))
        return sum((column.hessian() for column in self._columns), start)

    def hessian(self, V: np.ndarray) -> np.ndarray:
        product = (self._W @ V).reshape(len(V), self._zero.size) @ self._hessian
        return self._W.T @ product.reshape(len(V), *self._zero.shape)

    def third(self, V: np.ndarray) -> np.ndarray:
        S = np.tensordot(modes := self._W @ V, modes, (0, 0))
        return self._W.T @ sum((column.third(S) for column in self._columns), self._zero)


class DeepModel(KernelModel):
    def __init__(self, net: Network, order: int, points: np.ndarray) -> None:
        super().__init__(net, order, points)
        self.nodes, self.blocks = Nodes(self._channels, points), 1
        n, terms = len(points), self._channels.held
        self.hessian_flops += 6 * (n * self.heads) ** 2
        bias = _BIAS_WORK * len(net.layers) * self._channels.groups * n**2 / self.nodes.block
        self.work = (
            bias
            + self._channels.size
            + 2 * n * terms * self.heads * (1 + n / _PRODUCTS_PER_EVALUATION)
        )

    @cached_property
    def _channels(self) -> DeepChannels:
        return DeepChannels(self.net, self.points)

    @cached_property
    def _at_nodes(self) -> tuple[list[Contribution], np.ndarray, np.ndarray]:
        channels, (white, p) = self._channels.on_points, self._rule
        bias = channels.bias(value := channels.values(white), p, slice(None))
        return channels.contributions(value), (bias + bias.T) / 2, p

    def _quartic(self, T: np.ndarray) -> tuple[slice, _Quartic]:
        seen = T[self.seen].reshape(-1, self.heads)
        return self.seen, _Quartic(*self._at_nodes, self.whitening, seen)

    def incomplete_gradient(self, T: np.ndarray) -> np.ndarray:
        """With skip connections, that of the kernel's term of order 1/width."""
        gradient, W = np.zeros_like(T), self.whitening
        if self._channels.joined:
            u = W @ T[self.seen].reshape(-1, self.heads)
            gradient[self.seen] = (W.T @ self._at_nodes[1] @ u).ravel()
        return gradient

    def _chunks(self, X: np.ndarray) -> list[np.ndarray]:
        return [X[part] for part in blocks(len(X), 1, max(len(self.points), _NEW_POINTS))]

    def shifter(self, sources: np.ndarray, X: np.ndarray, name: str) -> Shifter:
        n, same, (u, *modes) = len(self.points), np.array_equal(X, self.points), sources.mT
        S = np.tensordot(modes, modes, (0, 0)) if modes else None
        parts = (
            [self._channels.on_points] if same else [*map(self._channels.extended, self._chunks(X))]
        )
        rows = slice(0 if same else n, None)

        def shift(white: np.ndarray, p: np.ndarray) -> np.ndarray:
            found = []
            for channels in parts:
                found.append(channels.bias(value := channels.values(white), p, rows) @ u)
                for B in channels.contributions(value):
                    found[-1] += _Column(B, p, u, slice(n)).shift(S, None if same else rows)
            return np.vstack(found)

        return shift

    def respond(self, T: np.ndarray, X: np.ndarray, table: np.ndarray) -> None:
        """A new point is a combination of the training points, plus a rest that they do not see.

        The quartic gives that rest a covariance with them, and changes its variance. To first
        order, these change the point's features; the mean is kept as it was.
        """
        H, u, done = self.heads, self.sources(T[None])[0].T, 0
        W, known = np.kron(self.whitening, np.eye(H)), u.size
        for x in self._chunks(X):
            rows = table[done : (done := done + len(x) * H)]
            channels, bias = self._channels.extended(x), np.zeros(2 * [len(u) + len(x)])
            hessian, new = np.zeros(2 * [known + len(rows)]), np.arange(len(u), len(bias))
            for white, p in (next(self.nodes.blocks(replica)) for replica in range(REPLICAS)):
                for B in channels.contributions(value := channels.values(white)):
                    hessian += _Column(B, p, u, slice(None)).hessian()
                bias[:, : len(u)] += channels.bias(value, p, slice(None))
                bias[new, new] += channels.bias(value, p, slice(len(u), None), alone=True)[:, 0]
            bias[: len(u), new] = bias[new, : len(u)].T
            hessian = (hessian + np.kron(bias, np.eye(H))) / REPLICAS
            rest = np.hstack([-rows[:, self.seen] @ W.T, np.eye(len(rows))])
            product = rest @ hessian
            rows[:, self.seen] += (change := product[:, :known] @ W)
            rows[:, 0] -= change @ T[self.seen]
            own = np.arange(len(rows)), self.seen.stop + np.arange(len(rows)) % H
            rows[own] = np.sqrt(np.maximum(rows[own] ** 2 + np.sum(product * rest, axis=1), 0))
