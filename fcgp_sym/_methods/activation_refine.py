"""Make up for the few quadrature nodes that a table of features can hold.

In many dimensions the fourth cumulant takes millions of nodes. They are streamed once, at the
solution that the table gives. What they change in the target shift enters a second solve as a prior
mean, so the table's own error survives only at second order in 1/C.
"""

import copy
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from .._base.checks import fits_in_memory, integer
from .._base.progress import progress
from .._codegen.channel import REPLICAS, Nodes, standard_error
from .._networks.network import Network
from ..derive._cumulants.fourth_cumulant import scaled_units
from .activation import ActivationModel, Quartic
from .activation_kernel import TOLERANCE
from .posterior import Posterior, ratio

_AIM, _DOUBTFUL = 0.01, 0.05
_MOST_WORK = 1.4e9  # in evaluations of the activation
_PRODUCTS_PER_EVALUATION = 250
_MOST_ENTRIES = 2**24


def _each_replica(work: Callable[[int, Any], Any], blocks: int, nodes: Nodes) -> list[Any]:
    """Run ``work(replica, bar)`` on threads; the result does not depend on how many."""
    with (
        progress(
            total=REPLICAS * blocks * nodes.block, desc="fourth cumulant", unit=" nodes"
        ) as bar,
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(min(REPLICAS, os.cpu_count() or 1)) as pool,
    ):
        return list(pool.map(work, range(REPLICAS), [bar] * REPLICAS))


def _shift(units: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """By (point, output), from units by (point, node, unit) and slopes by (output, node, unit)."""
    return np.tensordot(units, slopes, ((1, 2), (1, 2)))


@dataclass(frozen=True)
class Correction:
    """The sum of the units times ``slopes`` over all nodes; it is ``known`` on ``points``."""

    net: Network
    nodes: Nodes
    slopes: np.ndarray  # by (replica, block, output, node, unit)
    points: np.ndarray
    known: np.ndarray

    def __call__(self, X: np.ndarray, name: str) -> np.ndarray:
        if np.array_equal(X, self.points):
            return self.known
        units = scaled_units(self.net)

        def work(replica: int, bar: Any) -> np.ndarray:
            total = np.zeros((len(X), self.slopes.shape[2]))
            for slopes, (white, _) in zip(
                self.slopes[replica], self.nodes.blocks(replica), strict=False
            ):
                total += _shift(units(X, white, name), slopes)
                bar.update(len(white))
            return total

        return np.sum(_each_replica(work, self.slopes.shape[1], self.nodes), axis=0)


class _Stream:
    """The fourth cumulant's part of the mean at one solution, on more and more nodes."""

    def __init__(self, model: ActivationModel, T: np.ndarray, modes: np.ndarray, noise: float):
        self._model, self._units = model, scaled_units(model.net)
        self._sources = model.sources(np.vstack([T, modes]))
        self._blocks = [model.nodes.blocks(replica) for replica in range(REPLICAS)]
        self.slopes: list[list[np.ndarray]] = [[] for _ in range(REPLICAS)]
        self._sums = np.zeros((REPLICAS, len(model.points), model.heads))
        inverse = np.linalg.inv(
            model.features @ model.features.T + noise * np.eye(len(model.points))
        )
        self._leave_one_out = inverse / inverse.diagonal()[:, None]
        products = self._units.size + model.heads * len(self._sources)
        self.work = model.nodes.rank + len(model.points) * model.width * model.kernel.pooled * (
            1 + products / _PRODUCTS_PER_EVALUATION
        )

    def extend(self, blocks: int) -> None:
        """Go on until each replica has this many blocks."""
        model, more = self._model, blocks - len(self.slopes[0])

        def work(replica: int, bar: Any) -> None:
            for _, (white, p) in zip(range(more), self._blocks[replica], strict=False):
                units = self._units(model.points, white)
                T = np.tensordot(self._sources, units, 1)
                point = Quartic(model.coefficient, p, T[0])
                self.slopes[replica].append(point.gradient - point.third(T[1:]) / 2)
                self._sums[replica] += _shift(units, self.slopes[replica][-1])
                bar.update(len(white))

        _each_replica(work, more, model.nodes)

    @property
    def shift(self) -> np.ndarray:
        return self._sums.mean(axis=0) / len(self.slopes[0])

    @property
    def error(self) -> float:
        """The relative standard error of what the shift does to leave-one-out predictions."""
        effects = self._leave_one_out @ self._sums
        return ratio(standard_error(effects), effects.mean(axis=0))


def refine(post: Posterior, fit: Callable[[Any], Posterior], nodes: int | None) -> Posterior:
    """Solve again with about ``nodes`` nodes, or with as many as an error of 1% takes."""
    model = post._model
    assert isinstance(model, ActivationModel)
    nodes = None if nodes is None else integer("nodes", nodes)
    if not model.convex:
        post = _with_more_nodes(post, model, fit, nodes)
    variances = np.sum(model.features**2, axis=0)
    smallest = variances.min() if len(variances) == len(model.points) else 0
    if post.noise + smallest < 100 * TOLERANCE * variances.sum() / len(model.points):
        post.info["warnings"].append(
            f"The kernel is nearly singular, and noise is close to its relative accuracy of "
            f"{TOLERANCE:g}; raise noise."
        )
    return post


def _with_more_nodes(
    post: Posterior, model: ActivationModel, fit: Callable[[Any], Posterior], nodes: int | None
) -> Posterior:
    T, each, entries = post._saddle.T, REPLICAS * model.nodes.block, model.heads * model.width
    modes = post._fluctuations.modes if post.info["one_loop"] else np.zeros((0, len(T)))
    stream = _Stream(model, T, modes, post.noise)
    stream.extend(blocks := model.blocks)
    if nodes is None:
        most = int(min(_MOST_WORK / stream.work, _MOST_ENTRIES / entries)) // each
        while stream.error > _AIM and blocks < most:
            # Sobol's sequence may beat the square-root law, so grow by stages.
            wanted = min((stream.error / _AIM) ** 2 * 1.1, 4)
            stream.extend(blocks := min(math.ceil(blocks * wanted), most))
    else:
        fits_in_memory(f"{nodes:,} nodes", 2 * nodes * entries, "lower nodes")
        stream.extend(blocks := max(blocks, math.ceil(nodes / each)))

    if blocks > model.blocks:
        point = model.at(T)
        coarse = (point.gradient - point.third(modes) / 2)[model.start :]
        coarse = coarse.reshape(model.heads, model.count, model.width)
        known = stream.shift - _shift(model.on_nodes(model.points, "X"), coarse)
        slopes = np.array(stream.slopes) / (REPLICAS * blocks)
        by_block = coarse.reshape(model.heads, REPLICAS, model.blocks, -1, model.width)
        slopes[:, : model.blocks] -= np.moveaxis(by_block, 0, 2)
        refined = copy.copy(model)
        refined.correction = Correction(model.net, model.nodes, slopes, model.points, known)
        post = fit(refined)
    post.info |= {"nodes": blocks * each, "integration_error": stream.error}
    if stream.error > _DOUBTFUL:
        post.info["warnings"].append(
            f"With {blocks * each:,} quadrature nodes, the correction of order 1/width has a "
            f"relative standard error of {stream.error:.0%}. It falls as the root of their number; "
            "raise nodes."
        )
    return post
