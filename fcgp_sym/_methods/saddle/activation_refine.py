"""Make up for the few quadrature nodes that a table of features can hold.

In many dimensions the fourth cumulant takes millions of nodes. They are streamed once, at the
solution that the table gives. What they change in the target shift enters a second solve as a prior
mean, so the table's own error survives only at second order in 1/C.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from multiprocessing.pool import ThreadPool

import numpy as np

from ..._base.checks import integer
from ..._base.progress import progress
from ..._base.resources import cpu_count
from ..._base.threads import one_blas_thread
from ..._numerics.gaussian_pair import TOLERANCE
from ..._numerics.sobol import REPLICAS, standard_error
from ..._posterior.posterior import ratio
from .activation_deep import DeepModel
from .activation_table import KernelModel
from .model import Model
from .result import Saddle

_AIM, _ENOUGH, _DOUBTFUL = 0.01, 0.03, 0.05
# In evaluations of the activation. Only an error over _ENOUGH gets more than one part in _SPARE.
_MOST_WORK, _SPARE = 1.4e9, 4
_MOST_NODES, _MOST_ASKED = 2**24, 2**33  # the second is the length of Sobol's sequence


class _Stream:
    """The fourth cumulant's part of the mean on some points, from more and more nodes."""

    def __init__(self, model: KernelModel, sources: np.ndarray, X: np.ndarray, name: str) -> None:
        self._shifter, self._size = model.shifter(sources, X, name), model.nodes.block
        self._blocks = [model.nodes.blocks(replica, model.blocks) for replica in range(REPLICAS)]
        self._sums, self.blocks = np.zeros((REPLICAS, len(X), model.heads)), 0

    def extend(self, blocks: int) -> np.ndarray:
        """Each replica's mean over this many blocks. It does not depend on the threads."""
        more, self.blocks = blocks - self.blocks, blocks

        def work(replica: int) -> None:
            for block in islice(self._blocks[replica], more):
                self._sums[replica] += self._shifter(*block)
                bar.update(self._size)

        with (
            progress(
                total=REPLICAS * more * self._size, desc="fourth cumulant", unit=" nodes"
            ) as bar,
            one_blas_thread(),
            ThreadPool(min(REPLICAS, cpu_count())) as pool,
        ):
            pool.map(work, range(REPLICAS))  # an executor would fail once the main thread has ended
        return self._sums / blocks


@dataclass(frozen=True)
class Correction:
    """The shift from ``blocks`` blocks of nodes, in place of the table's with the slope ``coarse``.

    T is the first solution, and the shift is ``known`` on the training points.
    """

    T: np.ndarray
    sources: np.ndarray
    blocks: int
    coarse: np.ndarray
    known: np.ndarray

    def apply(self, model: KernelModel, X: np.ndarray, name: str, table: np.ndarray) -> None:
        table[:, 0] -= table @ self.coarse
        if np.array_equal(X, model.points):
            table[:, 0] += self.known.ravel()
            return
        table[:, 0] += (
            _Stream(model, self.sources, X, name).extend(self.blocks).mean(axis=0).ravel()
        )
        model.respond(self.T, X, table)


def refine(
    post: Saddle, model: KernelModel, fit: Callable[[Model], Saddle], nodes: int | None
) -> Saddle:
    """Solve again with about ``nodes`` nodes, or with as many as an error of 1% takes."""
    nodes = None if nodes is None else integer("nodes", nodes)
    if nodes is not None and nodes > _MOST_ASKED:
        raise ValueError(f"nodes must be at most {_MOST_ASKED:,}, not {nodes:,}.")
    if not model.convex:
        post = _with_more_nodes(post, model, fit, nodes)
    variances = np.sum(model.features**2, axis=0)
    smallest = variances.min() if len(variances) == len(model.features) else 0
    if post._task.noise + smallest < 100 * TOLERANCE * variances.sum() / len(model.features):
        post.info["warnings"].append(
            f"The kernel is nearly singular, and noise is close to its relative accuracy of "
            f"{TOLERANCE:g}; raise noise."
        )
    return post


def _with_more_nodes(
    post: Saddle, model: KernelModel, fit: Callable[[Model], Saddle], nodes: int | None
) -> Saddle:
    T, each = post._saddle_T, REPLICAS * model.nodes.block
    modes = post._fluctuations.modes if post.info["one_loop"] else np.zeros((0, len(T)))
    sources, rows = model.sources(np.vstack([T, modes])), len(model.features)
    inverse = np.linalg.pinv(
        model.features @ model.features.T + post._task.variances(rows) * np.eye(rows),
        hermitian=True,
    )
    leave_one_out = inverse / np.where(inverse.diagonal(), inverse.diagonal(), 1)[:, None]

    def error(shifts: np.ndarray) -> float:
        """The relative standard error of what the shift does to leave-one-out predictions."""
        effects = leave_one_out @ shifts.reshape(REPLICAS, rows, -1)
        return ratio(standard_error(effects), effects.mean(axis=0))

    stream = _Stream(model, sources, model.points, "X")
    shifts = stream.extend(max(model.blocks, math.ceil((nodes or 0) / each)))
    most = int(min(_MOST_WORK / (model.work * (1 + bool(len(modes)) / 2)), _MOST_NODES)) // each
    while nodes is None and stream.blocks < most:
        aim, limit = (_AIM, most // _SPARE) if stream.blocks < most // _SPARE else (_ENOUGH, most)
        if error(shifts) <= aim:
            break
        # Sobol's sequence may beat the square-root law, so grow by stages.
        wanted = min((error(shifts) / aim) ** 2 * 1.1, 4)
        shifts = stream.extend(min(math.ceil(stream.blocks * wanted), limit))

    if stream.blocks > model.blocks or isinstance(model, DeepModel):
        point, refined = model.at(T), copy.copy(model)
        coarse = point.excess - point.third(modes) / 2
        refined.correction = Correction(T, sources, stream.blocks, coarse, shifts.mean(axis=0))
        post = fit(refined)
        # As a prior mean the change adds u . change to F. It is the gradient of a quartic, whose
        # value is a quarter of that.
        change = shifts.mean(axis=0).ravel() - model.table(model.points) @ coarse
        post._surplus = 3 / 4 * float(post._task.whitened(post._u) @ change)
    post.info |= {"nodes": stream.blocks * each, "integration_error": error(shifts)}
    if error(shifts) > _DOUBTFUL:
        post.info["warnings"].append(
            f"With {stream.blocks * each:,} quadrature nodes, the correction of order 1/width has "
            f"a relative standard error of {error(shifts):.0%}. It falls as the root of their "
            "number; raise nodes."
        )
    return post
