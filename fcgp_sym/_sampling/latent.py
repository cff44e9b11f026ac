"""Cross-entropy at infinite width: the outputs are a Gaussian process, and are sampled as one."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from .._base.blocks import blocks
from .._base.checks import fits_in_memory
from .._codegen.network import Tensors
from .._kernels.kernel import source_of
from .._numerics.covariance import modes, symmetric_root
from .._numerics.gaussian_pair import TOLERANCE
from .._posterior.softmax import cross_entropy, curvature
from .._posterior.task import Task
from .target import Given, Target


class Latent(Target):
    """On the training points f is the prior's mean plus ``K u``; z lies along K's eigenvectors.

    Outputs that are uncorrelated copies share one kernel, and are the columns of u. A draw also
    keeps a standard normal number for each output, for what the training points leave open.
    """

    convex = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._outputs = math.prod(task.net.output_shape)
        rows = len(task.points) * self._source.outputs
        fits_in_memory(f"The {rows:,} x {rows:,} kernel's modes", 5 * rows**2, "use fewer points")
        values, self._modes = modes(self._source.matrix(self._blocks), TOLERANCE)
        self._roots = np.sqrt(values)
        self._mean = self._source.mean(self._blocks)
        self._copies = task.rows // rows
        # The loss ignores the sum of the outputs, so that gets a coordinate and a speed of its own.
        self._contrasts = scipy.linalg.helmert(self._copies, full=True)
        self.size = self._copies * len(self._roots)
        self.work = task.rows * (12 + len(self._roots) / 16)
        self.shapes = {"draws/u": (rows, self._copies), "draws/open": (self._outputs,)}

    @cached_property
    def _source(self) -> Any:
        return source_of(self.task.net, seed=self.task.seed)

    @cached_property
    def _blocks(self) -> Any:
        return self._source.blocks(self.task.points)

    def _along_modes(self, z: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """By (draw, row of the kernel, copy)."""
        flat = (z.reshape(len(z) * self._copies, len(scales)) * scales) @ self._modes.T
        return flat.reshape(len(z), self._copies, -1).mT @ self._contrasts

    def _evaluated(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        task = self.task
        f = self._along_modes(z, self._roots).reshape(len(z), len(task.points), -1) + self._mean
        loss, slope = cross_entropy(f, task.targets)
        rows = self._contrasts @ slope.reshape(len(z), -1, self._copies).mT
        rows = rows.reshape(-1, len(self._modes))
        return loss / task.noise, (rows @ self._modes * (self._roots / task.noise)).reshape(z.shape)

    def kept(self, z: np.ndarray, rng: np.random.Generator) -> Tensors:
        """With a step of Newton's method from each, which has the same mean: see ``Classes``."""
        stiffness = np.tile(self._roots**2, (self._copies, 1)) * curvature(self._outputs)
        if self._copies == self._outputs > 1:
            stiffness[0] = 0
        stepped = z - (z + self(z)[1]) / (1 + stiffness.ravel() / self.task.noise)
        u, mean = (self._along_modes(each, 1 / self._roots) for each in (z, stepped))
        rest = rng.standard_normal((len(z), self._outputs))
        return {"draws/u": u, "means/u": mean, "draws/open": rest}

    def means(self, kept: Tensors, points: np.ndarray) -> np.ndarray:
        return self._at(kept.get("means/u", kept["draws/u"]), points)

    def _at(self, u: np.ndarray, points: np.ndarray) -> np.ndarray:
        new = self._source.blocks(points)
        f = np.tensordot(u, self._source.matrix(self._blocks, new), (1, 0)).mT
        f = f.reshape(len(u), len(points), -1) + self._source.mean(new)
        return f.reshape(len(u), len(points), *self.task.net.output_shape)

    def _open(self, points: np.ndarray) -> np.ndarray:
        """The kernel on some points, less what the outputs on the training points explain."""
        new = self._source.blocks(points)
        white = self._modes.T @ self._source.matrix(self._blocks, new) / self._roots[:, None]
        return self._source.matrix(new) - white.T @ white

    def _open_at_each(self, points: np.ndarray) -> np.ndarray:
        """The covariance among each point's own outputs."""
        H, found = self._source.outputs, []
        for some in blocks(len(points), 16 * len(self._modes) * H + 2**12 * H**2):
            whole = self._open(points[some])
            found.append(np.einsum("papb->pab", whole.reshape(2 * (len(whole) // H, H))))
        return np.kron(np.concatenate(found), np.eye(self._copies))

    def outputs(self, kept: Tensors, points: np.ndarray, *, jointly: bool = True) -> np.ndarray:
        means = self._at(kept["draws/u"], points)
        if jointly:
            root = symmetric_root(self.covariance(kept, points))
            rng = np.random.default_rng(self.task.seed)
            rest = rng.standard_normal((len(means), len(root))) @ root
        else:
            rest = np.tensordot(
                kept["draws/open"], symmetric_root(self._open_at_each(points)), (1, 2)
            )
        return means + rest.reshape(means.shape)

    def given(self, kept: Tensors, points: np.ndarray) -> Given:
        means = self.means(kept, points)
        variances = np.maximum(self._open_at_each(points).diagonal(axis1=1, axis2=2), 0)
        return Given(means, self._at(kept["draws/u"], points), variances.reshape(means.shape[1:]))

    def covariance(self, kept: Tensors, points: np.ndarray) -> np.ndarray:
        return np.kron(self._open(points), np.eye(self._copies))
