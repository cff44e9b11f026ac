"""A network with any activation, through its fourth cumulant (Naveh & Ringel, F.18).

The table of features has these parts, in this order:

- the prior mean;
- features whose dot products are the exact kernel between any point and the training points;
- the square root of the prior variance that those leave out, which is zero on the training points;
- at order 4 with two layers, one channel's units at each quadrature node over its weights.
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._base.blocks import CACHED, blocks
from ..._base.checks import fits_in_memory
from ..._codegen.channel import TabulatedUnits, gaussian_rest, parts_of, scaled_units
from ..._kernels.kernel import source_of
from ..._networks.network import Network
from ..._numerics.covariance import principal
from ..._numerics.sobol import MANY_AXES, REPLICAS, Nodes
from ..._posterior.posterior import ratio
from ..._posterior.sigma_w import SigmaW
from ..._posterior.state import Stateful
from ...derive._cumulants.fourth_cumulant import quartic_slope

_TABLE_ENTRIES = 2**23
_MOST_NODES, _NODES_PER_ROW = 2**16, 32
_COPIES = 6  # of the table, at the solver's peak
_PRODUCTS_PER_EVALUATION = 250
_ROUGHEST = 0.01  # the noise that tabulated units may add to one block's shift; it averages out

Shifter = Callable[[np.ndarray, np.ndarray], np.ndarray]


def response(count: float, p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The derivative of the quartic term in q at each node, which is the last axis.

    The term is quadratic in q, so all of its derivatives follow from this linear map.
    """
    own, mean = quartic_slope()
    return (q + (mean / own * (q @ p))[..., None]) * (count * own * p)


def _summed(units: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """By (point, output), from units by (point, node, unit) and slopes by (output, node, unit)."""
    return np.tensordot(units, slopes.astype(units.dtype), ((1, 2), (1, 2)))


class Quartic:
    """The quartic term of ``count`` channels, where q is the sum of a node's ``T^2``.

    T has the axes (outputs, nodes, units), and V has one more in front.
    """

    def __init__(self, count: float, p: np.ndarray, T: np.ndarray) -> None:
        self._count, self._p, self._T = count, p, T
        self._slope = response(count, p, q := np.einsum("kmu,kmu->m", T, T))
        self.value = float(self._slope @ q) / 2
        self.gradient = 2 * self._slope[:, None] * T

    def _change(self, V: np.ndarray) -> np.ndarray:
        return response(self._count, self._p, np.einsum("bkmu,kmu->bm", V, self._T))

    def hessian(self, V: np.ndarray) -> np.ndarray:
        product = V * (2 * self._slope[:, None])
        product += self._change(V)[:, None, :, None] * (4 * self._T)
        return product

    def third(self, V: np.ndarray) -> np.ndarray:
        curvature = response(self._count, self._p, np.einsum("bkmu,bkmu->m", V, V))
        return 8 * np.einsum("bm,bkmu->kmu", self._change(V), V) + 4 * curvature[:, None] * self._T


class _KernelDerivatives:
    """``T[0] + |T[1:start]|^2 / 2``, plus a quartic in some columns."""

    def __init__(self, T: np.ndarray, start: int, columns: slice, quartic: Any) -> None:
        self._columns, self._quartic = columns, quartic
        self._gaussian, (self.gradient, self.excess) = slice(1, start), np.zeros((2, len(T)))
        self.gradient[1:start] = T[1:start]
        self.value = T[0] + T[1:start] @ T[1:start] / 2
        if quartic is not None:
            self.excess[columns] = quartic.gradient.ravel()
            self.value += quartic.value
        self.gradient += self.excess
        self.gradient[0] = 1

    def _shaped(self, V: np.ndarray) -> np.ndarray:
        return V[:, self._columns].reshape(len(V), *self._quartic.gradient.shape)

    def hessian(self, V: np.ndarray) -> np.ndarray:
        product = np.zeros(V.shape)
        product[:, self._gaussian] = V[:, self._gaussian]
        for rows in blocks(len(V), V.shape[1], 2 * CACHED) if self._quartic else ():
            part = self._quartic.hessian(self._shaped(V[rows]))
            product[rows, self._columns] += part.reshape(len(part), -1)
        return product

    def third(self, V: np.ndarray) -> np.ndarray:
        total = np.zeros(V.shape[1])
        if self._quartic is not None:
            total[self._columns] = self._quartic.third(self._shaped(V)).ravel()
        return total


class KernelModel(Stateful):
    """The Gaussian process as a table. Subclasses add the fourth cumulant, on quadrature ``nodes``.

    ``activation_refine`` sets ``correction``, which adds to the mean to make up for few nodes.
    """

    correction: Any = None
    nodes: Nodes
    blocks: int  # that the table has, for each replica
    work: float  # for one more node, in evaluations of the activation

    def __init__(self, net: Network, order: int, points: np.ndarray, nodes: int = 0) -> None:
        self.net, self.points, self.convex = net, points.copy(), order < 4
        self.heads = math.prod(net.output_shape)
        self.copies = self.heads // self.kernel.outputs
        self._check_memory(nodes)
        self.features, self.whitening = principal(self.kernel.matrix(self._blocks))
        self.seen = slice(1, 1 + self.copies * self.features.shape[1])
        self.start = self.hessian_flops = self.seen.stop + self.heads

    def _check_memory(self, columns: int, beside: int = 0) -> None:
        rows = len(self.points) * self.heads
        fits_in_memory(
            f"Order {2 if self.convex else 4} on {len(self.points):,} points",
            _COPIES * rows * (rows + columns) + beside,
            "use fewer points" + ("" if self.convex else ", order=2 or fc.sample"),
        )

    @cached_property
    def kernel(self) -> Any:
        return source_of(self.net)

    @cached_property
    def _blocks(self) -> Any:
        return self.kernel.blocks(self.points)

    @cached_property
    def _rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The first nodes of each replica, and their probabilities."""
        streams = (itertools.islice(self.nodes.blocks(r), self.blocks) for r in range(REPLICAS))
        white, p = map(np.concatenate, zip(*itertools.chain(*streams), strict=True))
        return white, p / p.sum()

    def _parts(self, X: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """The kernel's blocks, its features, and the root of the variance that they leave out."""
        if np.array_equal(X, self.points):
            return self._blocks, self.features, np.zeros(len(self.features))
        new = self.kernel.blocks(X)
        seen = self.kernel.matrix(new, self._blocks) @ self.whitening
        unseen = np.sqrt(np.maximum(self.kernel.variance(new) - np.sum(seen**2, 1), 0))
        return new, seen, unseen

    def _for_each_output(self, values: np.ndarray) -> np.ndarray:
        """A column for each output, from one value for each row of the kernel."""
        rows = values.repeat(self.copies).reshape(-1, self.heads, 1)
        return (rows * np.eye(self.heads)).reshape(-1, self.heads)

    def rough_table(self, X: np.ndarray, name: str = "X") -> np.ndarray:
        """The table without the correction, which is slow on new points."""
        new, seen, unseen = self._parts(X)
        mean = np.broadcast_to(self.kernel.mean(new), (len(X), self.heads)).reshape(-1, 1)
        return np.hstack([mean, np.kron(seen, np.eye(self.copies)), self._for_each_output(unseen)])

    def table(self, X: np.ndarray, name: str = "X") -> np.ndarray:
        table = self.rough_table(X, name)
        if self.correction is not None:
            self.correction.apply(self, X, name, table)
        return table

    def unseen_covariance(self, X: np.ndarray) -> np.ndarray:
        """The covariance that the features leave out, less what the table has in its place."""
        new, seen, unseen = self._parts(X)
        column, rest = self._for_each_output(unseen), self.kernel.matrix(new) - seen @ seen.T
        missing = np.kron(rest, np.eye(self.copies)) - column @ column.T
        np.fill_diagonal(missing, 0)
        return missing

    def _quartic(self, T: np.ndarray) -> tuple[slice, Any]:
        return slice(0), None

    def at(self, T: np.ndarray) -> _KernelDerivatives:
        columns, quartic = (slice(0), None) if self.convex else self._quartic(T)
        return _KernelDerivatives(T, self.start, columns, quartic)

    def sources(self, T: np.ndarray) -> np.ndarray:
        """For each row of T, a u that gives it, by (output, point)."""
        u = self.whitening @ T[:, self.seen].reshape(len(T), -1, self.copies)
        return u.reshape(len(T), -1, self.heads).swapaxes(1, 2)

    def term_gradients(self, T: np.ndarray) -> dict[int, np.ndarray]:
        terms = {2: np.where(np.arange(len(T)) < self.start, np.append(0, T[1:]), 0)}
        return terms if self.convex else terms | {4: self.at(T).excess}

    def incomplete_gradient(self, T: np.ndarray) -> np.ndarray:
        return np.zeros_like(T)

    def shifter(self, sources: np.ndarray, X: np.ndarray, name: str) -> Shifter:
        """From nodes and their probabilities to the fourth cumulant's part of the mean on X.

        That is by (point, output). ``sources`` has u, and then any modes of its fluctuations.
        """
        raise NotImplementedError

    def respond(self, T: np.ndarray, X: np.ndarray, table: np.ndarray) -> None:
        """Put into a table on new points what its columns miss of the Hessian at T."""

    def weight_covariance(self, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        raise ValueError(
            "The series gives the weight covariance only for a linear readout of independent "
            "channels; use method='cavity' or fc.sample."
        )


class TwoLayerModel(KernelModel):
    def __init__(self, net: Network, order: int, points: np.ndarray) -> None:
        units, heads = scaled_units(net), math.prod(net.output_shape)
        self._channels, self.width = float(parts_of(net)[0].count), units.width
        rows, each = len(points) * heads, heads * units.width
        super().__init__(net, order, points, (order >= 4) * _NODES_PER_ROW * rows * each)
        self.nodes = Nodes(units, points)
        wanted = _TABLE_ENTRIES / max(rows * each, units.size)
        # In many dimensions no table has enough nodes, and the streamed ones decide the mean.
        most = _MOST_NODES // (4 if self.nodes.rank >= MANY_AXES else 1)
        wanted = max(min(wanted, most), _NODES_PER_ROW * rows)
        self.blocks = max(1, int(wanted) // (REPLICAS * self.nodes.block))
        self.count = 0 if self.convex else self.blocks * REPLICAS * self.nodes.block
        self._check_memory(self.count * each, 2 * self.count * units.size)
        self.hessian_flops += 8 * self.count * each
        ridge = parts_of(net)[1].ridge
        pooled = math.prod(int(last) + 1 for *_, last in ridge.pooled) if ridge else 1
        products = 1 + (units.size + heads) / _PRODUCTS_PER_EVALUATION
        self.work = self.nodes.rank + len(points) * self.width * pooled * products

    def rough_table(self, X: np.ndarray, name: str = "X") -> np.ndarray:
        table = super().rough_table(X, name)
        if self.convex:
            return table
        units = scaled_units(self.net)(X, self._rule[0], name).reshape(len(X), 1, 1, -1)
        units = units if self.heads == 1 else units * np.eye(self.heads)[..., None]
        parts = table, units.reshape(len(table), -1)
        return np.concatenate(parts, 1, np.empty((len(table), sum(x.shape[1] for x in parts))))

    def _quartic(self, T: np.ndarray) -> tuple[slice, Quartic]:
        on_nodes = T[self.start :].reshape(self.heads, self.count, self.width)
        return slice(self.start, None), Quartic(self._channels, self._rule[1], on_nodes)

    def _slopes(self, sources: np.ndarray, units: np.ndarray, p: np.ndarray) -> list[np.ndarray]:
        """What the units at some nodes are multiplied by, for the shift and for ``K u``."""
        T, p = np.tensordot(sources.astype(units.dtype), units, 1), p.astype(units.dtype)
        point = Quartic(self._channels, p, T[0])
        return [point.gradient - point.third(T[1:]) / 2, p[:, None] * T[0]]

    @np.errstate(all="ignore")
    def _tabulated(self, sources: np.ndarray) -> tuple[TabulatedUnits, float] | None:
        """Quick units, where they pay and will do; and how much of the shift follows ``K u``."""
        if self.nodes.rank < MANY_AXES or parts_of(self.net)[1].ridge is None:
            return None
        quick, (white, p) = TabulatedUnits(self.net, self.points), next(self.nodes.blocks(0))
        both = scaled_units(self.net)(self.points, white), quick(white)
        (slopes, linear), (other, _) = (self._slopes(sources, units, p) for units in both)
        exact, rough = map(_summed, both, (slopes, other))
        share = float(np.vdot(slopes, linear) / np.vdot(linear, linear))
        fine = np.isfinite(share + rough.sum()) and ratio(rough - exact, exact) < _ROUGHEST
        return (quick, share) if fine else None

    def shifter(self, sources: np.ndarray, X: np.ndarray, name: str) -> Shifter:
        units, same = scaled_units(self.net), np.array_equal(X, self.points)
        known: Any = partial(units, self.points)
        new: Any = partial(units, X, name=name)
        share, start = 0.0, 0.0
        if found := self._tabulated(sources):
            known, share = found
            if not same and (quick := TabulatedUnits(self.net, X, known.reach)).covered:
                new = quick
            # The part that follows K u is taken exactly, which about halves the variance.
            u = sources[0].T
            rest = [gaussian_rest(self.net).linear_model(x)[1] for x in (X, self.points)]
            K = self.kernel.matrix(self.kernel.blocks(X), self._blocks)
            total = (K @ u.reshape(-1, self.copies)).reshape(len(X), -1)
            start = share * (total - rest[0] @ np.tensordot(u, rest[1])) / self._channels

        def shift(white: np.ndarray, p: np.ndarray) -> np.ndarray:
            slopes, linear = self._slopes(sources, values := known(white), p)
            return start + _summed(values if same else new(white), slopes - share * linear)

        return shift

    def weight_covariance(self, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """To order 1/C: the data tilt each channel's prior by ``exp(q / 2)``."""
        sigma, units, axes = SigmaW(self.net), scaled_units(self.net), parts_of(self.net)[0].axes
        if sigma.name not in axes:
            raise ValueError(f"net's input weights {sigma.name} are not those of its channels.")
        pairs = np.einsum("bkm,bkn->mn", self.sources(T), self.sources(slopes), optimize=True)
        count = max(_MOST_NODES, self.count) // self.nodes.block
        total = sigma.prior * np.eye(sigma.size)
        for white, p in itertools.islice(self.nodes.blocks(0), count):
            values = units(self.points, white)
            q = np.einsum("nmu,nmu->m", values, np.tensordot(pairs, values, 1))
            W = units.unpack(white)[sigma.name]
            total += sigma.mean(W, p * (q - p @ q) / 2, axes[sigma.name]) / count
        return total
