"""A two-layer network with any activation, through its fourth cumulant (Naveh & Ringel, F.18).

The table of features has four parts, in this order:

- the prior mean;
- features whose dot products are the exact kernel between any point and the training points;
- the square root of the prior variance that those leave out, which is zero on the training points;
- at order 4, one channel's units at each node of a quadrature rule over its weights.
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._base.checks import fits_in_memory
from .._codegen.channel import REPLICAS, Nodes, WhiteFormula
from .._networks.hidden import hidden_layer
from .._networks.network import Network
from ..derive._cumulants.fourth_cumulant import fourth_cumulant, gaussian_rest, scaled_units
from ..derive._cumulants.two_layer import two_layer
from .activation_kernel import Kernel

_TABLE_ENTRIES = 2**23
_MOST_NODES, _NODES_PER_ROW = 2**16, 32
_COPIES = 6  # of the table, at the solver's peak


class Quartic:
    """``coefficient Var(q)`` over nodes of probability p, where q is the sum of a node's ``T^2``.

    T has the axes (outputs, nodes, units), and V has one more in front.
    """

    def __init__(self, coefficient: float, p: np.ndarray, T: np.ndarray) -> None:
        self._p, self._T, self._weight = p, T, 4 * coefficient * p[:, None]
        self._q = self._centred(np.einsum("kmu,kmu->m", T, T))
        self.value = coefficient * float(p @ self._q**2)
        self.gradient = self._weight * self._q[:, None] * T

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - (values @ self._p)[..., None]

    def _change(self, V: np.ndarray) -> np.ndarray:
        return self._centred(np.einsum("bkmu,kmu->bm", V, 2 * self._T))

    def hessian(self, V: np.ndarray) -> np.ndarray:
        product = V * (self._weight * self._q[:, None])
        product += self._change(V)[:, None, :, None] * (self._weight * self._T)
        return product

    def third(self, V: np.ndarray) -> np.ndarray:
        curvature = self._centred(np.einsum("bkmu,bkmu->m", V, V))
        mixed = np.einsum("bm,bkmu->kmu", self._change(V), V)
        return 2 * self._weight * (mixed + curvature[:, None] * self._T)


class _Point:
    """``T[0] + |T[gaussian]|^2 / 2``, plus the quartic in the columns from ``start`` on."""

    def __init__(self, T: np.ndarray, start: int, quartic: Quartic) -> None:
        self._start, self._quartic, gaussian = start, quartic, T[1:start]
        self.value = T[0] + gaussian @ gaussian / 2 + quartic.value
        self.gradient = np.concatenate([[1], gaussian, quartic.gradient.ravel()])

    def _on_nodes(self, V: np.ndarray) -> np.ndarray:
        return V[:, self._start :].reshape(len(V), *self._quartic.gradient.shape)

    def hessian(self, V: np.ndarray) -> np.ndarray:
        quartic = self._quartic.hessian(self._on_nodes(V)).reshape(len(V), -1)
        return np.hstack([np.zeros((len(V), 1)), V[:, 1 : self._start], quartic])

    def third(self, V: np.ndarray) -> np.ndarray:
        return np.append(np.zeros(self._start), self._quartic.third(self._on_nodes(V)))


class ActivationModel:
    """``correction`` adds to the mean; ``activation_refine`` sets it to make up for few nodes."""

    correction: Callable[[np.ndarray, str], np.ndarray] | None = None

    def __init__(self, net: Network, order: int, points: np.ndarray) -> None:
        self.net, self.points, self.convex = net, points.copy(), order < 4
        self.heads, self.width = math.prod(net.output_shape), scaled_units(net).width
        self.coefficient = float(fourth_cumulant(net).coefficient) / math.factorial(4)
        rows = len(points) * self.heads
        self._check_memory(0 if self.convex else _NODES_PER_ROW * rows)
        self.nodes = Nodes(scaled_units(net), points)
        wanted = _TABLE_ENTRIES / max(rows * self.heads * self.width, scaled_units(net).size)
        wanted = max(min(wanted, _MOST_NODES), _NODES_PER_ROW * rows)
        self.blocks = max(1, int(wanted) // (REPLICAS * self.nodes.block))
        self.count = 0 if self.convex else self.blocks * REPLICAS * self.nodes.block
        self._check_memory(self.count)

        self._units = self.kernel.units(points, "X")
        values, vectors = np.linalg.eigh(self.kernel(self._units))
        kept = values > values[-1] * len(values) * np.finfo(float).eps
        self.features = vectors[:, kept] * np.sqrt(values[kept])
        self._whitening = vectors[:, kept] / np.sqrt(values[kept])
        self._seen = slice(1, 1 + self.heads * kept.sum())
        self.start = self._seen.stop + self._rest.size + self.heads
        self.hessian_flops = self.start + 8 * self.heads * self.count * self.width

    def _check_memory(self, nodes: int) -> None:
        rows = len(self.points) * self.heads
        floats = _COPIES * rows * (rows + nodes * self.heads * self.width)
        fits_in_memory(
            f"Order {2 if self.convex else 4} on {len(self.points):,} points",
            floats + 2 * nodes * scaled_units(self.net).size,
            "use fewer points" + ("" if self.convex else ", order=2 or fc.sample"),
        )

    def __getstate__(self) -> dict:
        return {k: v for k, v in vars(self).items() if k not in ("kernel", "_rest", "_rule")}

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel(self.net)

    @cached_property
    def _rest(self) -> WhiteFormula:
        return gaussian_rest(self.net)

    @cached_property
    def _rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The first nodes of each replica, and their probabilities."""
        streams = (itertools.islice(self.nodes.blocks(r), self.blocks) for r in range(REPLICAS))
        white, p = map(np.concatenate, zip(*itertools.chain(*streams), strict=True))
        return white, p / p.sum()

    def _for_each_output(self, features: np.ndarray) -> np.ndarray:
        features = features.reshape(len(features), -1)
        table, each = (
            np.zeros((len(features), self.heads, self.heads, features.shape[1])),
            range(self.heads),
        )
        table[:, each, each] = features[:, None]
        return table.reshape(len(features) * self.heads, -1)

    def on_nodes(self, X: np.ndarray, name: str) -> np.ndarray:
        """The units at the table's nodes, by (point, node, unit)."""
        if self.convex:
            return np.zeros((len(X), 0, self.width))
        return scaled_units(self.net)(X, self._rule[0], name)

    def table(self, X: np.ndarray, name: str = "X") -> np.ndarray:
        if np.array_equal(X, self.points):
            seen, unseen = self.features, np.zeros(len(X))
        else:
            units = self.kernel.units(X, name)
            seen = self.kernel(units, self._units) @ self._whitening
            unseen = np.sqrt(np.maximum(self.kernel.diagonal(units) - np.sum(seen**2, axis=1), 0))
        mean, slopes = self._rest.affine(X, name)
        if self.correction is not None:
            mean = mean + self.correction(X, name)
        seen, unseen, on_nodes = map(self._for_each_output, (seen, unseen, self.on_nodes(X, name)))
        return np.hstack(
            [mean.reshape(-1, 1), seen, slopes.reshape(mean.size, -1), unseen, on_nodes]
        )

    def at(self, T: np.ndarray) -> _Point:
        p = np.zeros(0) if self.convex else self._rule[1]
        on_nodes = T[self.start :].reshape(self.heads, self.count, self.width)
        return _Point(T, self.start, Quartic(self.coefficient, p, on_nodes))

    def sources(self, T: np.ndarray) -> np.ndarray:
        """For each row of T, a u that gives it, by (output, point)."""
        return T[:, self._seen].reshape(len(T), self.heads, -1) @ self._whitening.T

    def term_gradients(self, T: np.ndarray) -> dict[int, np.ndarray]:
        gradient, column = self.at(T).gradient, np.arange(len(T))
        terms = {2: gradient * ((column > 0) & (column < self.start))}
        return terms if self.convex else terms | {4: gradient * (column >= self.start)}

    def weight_covariance(self, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """To order 1/C: the data tilt each channel's prior by ``exp(q / 2)``."""
        (w, axes), units = hidden_layer(self.net), scaled_units(self.net)
        layers = two_layer(self.net)
        if w.name not in layers.channel_axes:
            raise ValueError(f"net's input weights {w.name} are not those of its channels.")
        fan_in = [1 + axis - (axis > layers.channel_axes[w.name]) for axis in axes]
        size = math.prod(int(w.shape[axis]) for axis in axes)
        sources = self.sources(T), self.sources(slopes)
        pairs = np.einsum("bkm,bkn->mn", *sources, optimize=True)
        blocks = max(_MOST_NODES, self.count) // self.nodes.block
        change = np.zeros((size, size))
        for white, p in itertools.islice(self.nodes.blocks(0), blocks):
            values = units(self.points, white)
            q = np.einsum("nmu,nmu->m", values, np.tensordot(pairs, values, 1))
            filters = np.moveaxis(units.weights(white)[w.name], fan_in, range(-len(axes), 0))
            filters = filters.reshape(len(white), -1, size)
            tilted = filters * (p * (q - p @ q) / 2)[:, None, None]
            change += np.tensordot(tilted, filters, ((0, 1), (0, 1))) / filters.shape[1] / blocks
        return size * (float(w.variance) * np.eye(size) + (change + change.T) / 2)


def activation_model(net: Network, order: int | None, points: np.ndarray) -> ActivationModel:
    two_layer(net)
    if order is None or order > 5:
        raise ValueError(
            f"order={order} is out of reach, because net is not polynomial in its weights: only "
            "its cumulants through the fourth are derived. Pass order=4, or order=2 for the "
            "Gaussian process."
        )
    return ActivationModel(net, order, points)
