"""One channel of a network, compiled."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..._codegen.channel import gaussian_rest
from ..._codegen.matrices import times
from ..._codegen.network import CompiledFormula
from ..._formulas.structure import total
from ..._networks.network import Network

MOST_UNITS = 256  # a site integrates out at most this many readout weights
Pullback = Callable[[np.ndarray], np.ndarray]


class Channel:
    """A channel's output as ``g = H' a``, with H a function of its ``size`` other weights.

    All weights are scaled to variance one. H has ``units`` rows, and a column for each point and
    output. If nothing is ``integrated`` out, its one row is g. Where each output has its own
    readout on the same features, H is ``copies`` copies of them, and only one, h, is computed.
    ``weights`` and ``readout`` turn rows of ``size`` and of ``units`` numbers into tensors.
    """

    def __init__(self, net: Network) -> None:
        parts = net.layers.split
        self.net, self.count, self.axes = net, int(parts.count), parts.axes
        self.outputs = math.prod(net.output_shape)
        part = CompiledFormula(net, total(parts.links), net.layers[-1].channels, parts.layers)
        self.shapes, self.width = part.shapes, part.program.width
        units = part.packing(parts.linear_in).size
        most = MOST_UNITS if self.count == 1 else MOST_UNITS // 4
        self.integrated = parts.linear_in if units <= most else ()
        self._bind = part.program.bind
        own: dict[str, int] = {}
        if self.integrated:
            routine, own = part.program.affine({a: part.scales[a] for a in self.integrated})
            self._bind = routine.bind
        self.units = units if self.integrated else 1
        self.copies = self.outputs if own else 1
        self._moving = part.packing(name for name in part.shapes if name not in self.integrated)
        self.size, self.weights = self._moving.size, self._moving.unpack
        self.readout = part.packing(self.integrated, own).unpack

    def bind(
        self, points: np.ndarray, count: int, *, gradient: bool = True, single: bool = False
    ) -> Callable[[np.ndarray], tuple[np.ndarray, Pullback]]:
        """The function from ``count`` rows of weights to h, and to its pullback."""
        draws = dict.fromkeys(self._moving.shapes, count)
        run = self._bind({self.net.input.name: points}, draws, gradient=gradient, single=single)
        columns, skip = len(points) * self.outputs // self.copies, bool(self.integrated)

        def features(x: np.ndarray) -> tuple[np.ndarray, Pullback]:
            outputs, pull = run(*self._moving.flat(x))
            values = outputs[skip:]  # the first is the part without the readout, which is zero
            parts = [_spread(value, count, len(points)) for value in values]
            tables = [part.reshape(count, columns, -1).mT for part in parts]

            def pullback(force: np.ndarray) -> np.ndarray:
                back, start = [np.zeros_like(zero) for zero in outputs[:skip]], 0
                for value, part, table in zip(values, parts, tables, strict=True):
                    piece = force[:, start : (start := start + table.shape[1])]
                    back.append(_summed_like(piece.mT.reshape(part.shape), value))
                return self._moving.gradient(pull(*back))

            return np.ascontiguousarray(np.hstack(tables) if tables[1:] else tables[0]), pullback

        return features

    def dense(self, h: np.ndarray, sites: int) -> np.ndarray:
        """H for each site, whose channels follow each other in h."""
        if self.copies > 1:
            h = h[:, :, None, :, None] * np.eye(self.copies, dtype=h.dtype)[:, None, :]
            return h.reshape(sites, -1, h.shape[3] * self.copies)
        return h.reshape(sites, -1, h.shape[-1])

    def folded(self, force: np.ndarray) -> np.ndarray:
        """A gradient in H as one in h."""
        copies, columns = self.copies, force.shape[-1] // self.copies
        blocks = force.reshape(-1, self.units // copies, copies, columns, copies)
        return np.einsum("cukpk->cup", blocks) if copies > 1 else blocks[:, :, 0, :, 0]

    def product(self, h: np.ndarray, D: np.ndarray, sites: int) -> np.ndarray:
        """``H D`` for each site."""
        return times(h, D.reshape(h.shape[-1], -1)).reshape(sites, -1, D.shape[1])

    def gram(self, h: np.ndarray, W: np.ndarray) -> np.ndarray:
        """The sum of ``H' W`` over the sites."""
        flat = h.reshape(-1, h.shape[-1])
        return (flat.T @ W.reshape(len(flat), -1)).reshape(-1, W.shape[-1])

    def beside(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The terms beside the channels: their mean, and F such that F F' is their covariance."""
        mean, F = gaussian_rest(self.net).linear_model(points)
        return mean.reshape(-1, 1), F.reshape(mean.size, -1)


def _spread(value: np.ndarray, draws: int, points: int) -> np.ndarray:
    """A value that lacks the weights or the input, with those axes in full."""
    shape = (draws, points, *value.shape[2:])
    return value if value.shape == shape else np.broadcast_to(value, shape)


def _summed_like(force: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The adjoint of ``_spread``."""
    axes = tuple(axis for axis in (0, 1) if value.shape[axis] < force.shape[axis])
    return force.sum(axes, keepdims=True) if axes else force


@lru_cache(maxsize=32)
def compiled(net: Network) -> Channel:
    """Generated code does not pickle, so each process builds its own."""
    return Channel(net)
