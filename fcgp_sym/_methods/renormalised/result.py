"""The mixture of Gaussian processes over the kernel's scale; see ``derive.scale_mixture``."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from ..._base.blocks import LARGE, blocks
from ..._base.checks import fits_in_memory
from ..._codegen.forms import affine_form
from ..._kernels.kernel import source_of
from ..._posterior.posterior import Posterior
from ..._posterior.sigma_w import SigmaW
from ..._posterior.task import Task
from ..._posterior.whitened import Whitened
from .. import gp
from .scale import compiled, rule

Rows = tuple[np.ndarray, np.ndarray, np.ndarray, Any]  # features, b, the prior mean, and blocks


class _FirstLayer:
    """The features of a linear network. They keep their digits at any noise, unlike its kernel."""

    def __init__(self, task: Task) -> None:
        found = task.net.layers.scales
        self.form = affine_form(task.net, found.first)
        self._beside = affine_form(task.net, found.beside)
        self.width = self.form.width + self._beside.width + 1
        fits_in_memory("The features", 6 * task.rows * self.width, "use fewer points")

    def __call__(self, points: np.ndarray, name: str) -> Rows:
        table, (b, offset) = self.form(points, name)[1], self._beside(points, name)[1:]
        return table if table.size else np.zeros((len(b), 1)), b, offset[:, None], None

    def unseen(self, rows: Rows, whole: bool) -> float:
        return 0.0


class _Kernel:
    """Features from a pivoted Cholesky factor of the kernel, less the terms beside the layers.

    A ``Factor`` solves at one noise. These features serve every scale, and for a kernel of low rank
    they cost far less than its eigenvectors.
    """

    def __init__(self, task: Task) -> None:
        self._source = source_of(task.net, seed=task.seed)
        self._beside = affine_form(task.net, task.net.layers.scales.beside)
        self.width = len(task.points) * self._source.outputs
        self.copies = task.rows // self.width
        fits_in_memory("The kernel and its modes", 9 * self.width**2, "use fewer points")
        self._blocks, self._b = self._source.blocks(task.points), self._b_at(task.points, "X")
        K = self._source.matrix(self._blocks)
        rounding = 1e-14 * K.diagonal().max()
        L, order, rank, _ = scipy.linalg.lapack.dpstrf(K - self._b @ self._b.T, rounding, True)
        self._pivots, self._factor = order[:rank] - 1, np.tril(L[:rank, :rank])
        table = np.tril(L)[np.argsort(order), : max(rank, 1)] * bool(rank)
        self.train = table, self._b, self._mean(self._blocks, self.width), self._blocks

    def _b_at(self, points: np.ndarray, name: str) -> np.ndarray:
        return self._beside(points, name)[1][:: self.copies]

    def _mean(self, some: Any, rows: int) -> np.ndarray:
        return self._source.mean(some).reshape(rows, -1)

    def __call__(self, points: np.ndarray, name: str) -> Rows:
        new, b = self._source.blocks(points), self._b_at(points, name)
        table = np.zeros((len(b), 1))
        if self._pivots.size:
            cross = (self._source.matrix(self._blocks, new) - self._b @ b.T)[self._pivots]
            table = scipy.linalg.solve_triangular(self._factor, cross, lower=True).T
        return table, b, self._mean(new, len(b)), new

    def unseen(self, rows: Rows, whole: bool) -> np.ndarray:
        """The part of the kernel, or of its diagonal, that the features leave out."""
        table, b, _, new = rows
        if whole:
            return self._source.matrix(new) - b @ b.T - table @ table.T
        return np.maximum(self._source.variance(new) - np.vecdot(b, b) - np.vecdot(table, table), 0)


class Renormalised(Posterior):
    """Given the scale c, f is ``sqrt(c)`` times some features, times standard normal weights."""

    _advice = "It rescales the kernel and learns no features; use method='auto'."

    def __init__(self, task: Task) -> None:
        super().__init__(task, "renormalised")
        self._exact = task.net.layers.scales.first is not None
        data, widths = self._data, [float(count) for count in task.net.layers.scales.counts]
        t, logs = rule(widths, data.s, data.y)
        self._c, self._p = np.exp(t), scipy.special.softmax(logs)
        self._evidence = scipy.special.logsumexp(logs) + data.log_density
        self.info |= {"exact": self._exact, "scale": float(self._p @ self._c), "nodes": len(t)}
        fitted = self._moments(self._rows, None)[0]
        self.discrepancy = task.targets - fitted.reshape(task.targets.shape)
        if not self._exact and (strain := self._strain()) > 1:
            self.info["warnings"].append(
                f"The fit strains the weights (u'Ku is {strain:.2g} times the width), so they "
                "learn features, which a rescaled kernel leaves out. Use method='auto'."
            )

    @cached_property
    def _features(self) -> _FirstLayer | _Kernel:
        return _FirstLayer(self._task) if self._exact else _Kernel(self._task)

    @property
    def _rows(self) -> Rows:
        features = self._features
        return features.train if isinstance(features, _Kernel) else features(self._train, "X")

    @cached_property
    def _data(self) -> Whitened:
        table, b, mean, _ = self._rows
        return Whitened(table, b, self._task.targets.reshape(len(table), -1) - mean, self._task)

    def _shares(self, scaled: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along each mode, the weights' mean over the target, the variance within a scale, and
        rows whose squares add up to the variance between scales. ``scaled`` takes in ``sqrt(c)``.
        """
        c, p, sigma = self._c[:, None], self._p, self._data.s
        unit = np.sqrt(c) if scaled else 1
        gains = unit * compiled("mean")(c, sigma, 1)
        # Each mode's deviation, without the cancellation of two gains near their limit.
        rests = compiled("variance")(c, sigma, 1)
        mean, fitted = p @ gains, p @ rests < 0.5
        deviations = gains - mean
        if scaled:
            deviations[:, fitted] = (p @ rests - rests)[:, fitted] / sigma[fitted]
        return mean, p @ (unit**2 * rests), np.sqrt(p)[:, None] * deviations

    @cached_property
    def _scaled_weights(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._shares(scaled=True)

    def _moments(self, rows: Rows, whole: bool | None) -> tuple[np.ndarray, Any]:
        """The mean, and the covariance if ``whole``, its diagonal if not, or nothing for None."""
        data, (gains, within, between) = self._data, self._scaled_weights
        table, mean, spread = data.elsewhere(*rows[:2])
        along = table @ data.directions.T
        mean = mean + rows[2] + (along * gains) @ data.y
        if whole is None:
            return mean, None
        scale, copies = self.info["scale"], data.y.shape[1]
        across = math.sqrt(scale) * (table - along @ data.directions)
        own = np.hstack([spread, along * np.sqrt(within), across])
        common = np.stack([(along * y) @ between.T for y in data.y.T], 1).reshape(mean.size, -1)
        unseen = scale * self._features.unseen(rows, whole)
        if whole:
            return mean, np.kron(own @ own.T + unseen, np.eye(copies)) + common @ common.T
        return mean, (np.vecdot(own, own) + unseen).repeat(copies) + np.vecdot(common, common)

    def _blocks(self, points: np.ndarray) -> Iterator[Rows]:
        each = (self._features.width + len(self._c)) * math.prod(self.net.output_shape)
        for part in blocks(len(points), 2 * each, LARGE):
            yield self._features(points[part], "X_test")

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [
                self._moments(r, False if with_variance else None) for r in self._blocks(points)
            ]
        means, variances = zip(*parts, strict=True)
        return np.vstack(means), np.concatenate(variances) if with_variance else None

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._moments(self._features(points, "X_test"), True)

    def _log_evidence(self) -> float:
        return self._evidence

    def _weight_covariance(self) -> np.ndarray:
        """Only the first layer's projection on the vector from above meets the data."""
        sigma, found, data = SigmaW(self.net), self.net.layers.scales, self._data
        if not isinstance(self._features, _FirstLayer) or sigma.name not in found.axes:
            scale, task = self.info["scale"], self._task
            task = replace(task, targets=task.targets / math.sqrt(scale), noise=task.noise / scale)
            return gp.fit(task).weight_covariance
        ((w, span),) = (
            item for item in self._features.form.linear.items() if item[0].name == sigma.name
        )
        gains, within, between = self._shares(scaled=False)
        V, y = data.directions[:, span], data.y[:, 0]
        draws = np.vstack([(np.vstack([gains, between]) * y) @ V, V])
        p = np.concatenate([np.ones(len(between) + 1), within - 1]) / float(found.counts[-1])
        draws = math.sqrt(w.variance) * draws.reshape(-1, *map(int, w.shape))
        return sigma.prior * np.eye(sigma.size) + sigma.mean(draws, p, found.axes[w.name])

    def _strain(self) -> float:
        """``u'Ku`` over the width, summed over the layers: the order of what is left out."""
        gains = compiled("mean")(self._c[:, None], self._data.s, 1)
        load = self._p @ gains**2 @ np.vecdot(self._data.y, self._data.y)
        return float(load * sum(1 / float(layer.width) for layer in self.net.layers[:-1]))
