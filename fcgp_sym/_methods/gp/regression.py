"""The squared loss on a Gaussian process with the network's prior mean and kernel."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._base.blocks import LARGE, blocks
from ..._base.checks import fits_in_memory
from ..._kernels.kernel import Sampled
from ..._numerics.gaussian_pair import TOLERANCE
from ..._posterior.factor import Factor
from ..._posterior.on_kernel import OnKernel
from ..._posterior.posterior import LIMIT, Validity, ratio
from ..._posterior.task import Task
from .. import saddle

_INTERPOLATES = 1e-6


class GaussianProcess(OnKernel):
    """The mean is the prior's plus ``K u``. Outputs that are uncorrelated share one kernel."""

    def __init__(self, task: Task, draws: int | None) -> None:
        super().__init__(task, "gp")
        self._draws = draws
        n = len(task.points) * self._source.outputs
        fits_in_memory(f"The {n:,} x {n:,} kernel", 2.2 * n**2, "use fewer points")
        excess = (
            task.targets.reshape(len(task.points), -1) - self._source.mean(self._blocks)
        ).reshape(n, -1)
        factor = self._factor
        white = factor.whiten(excess)
        self._u = factor.solve(excess)
        unfitted = (
            excess - factor.range @ (factor.range.T @ excess) if factor.singular else 0 * excess
        )
        self.discrepancy = (self._noise * self._u + unfitted).reshape(task.targets.shape)
        if task.relative is not None and ratio(unfitted, excess) > _INTERPOLATES:
            raise ValueError(
                "The points whose noise is zero, or nearly, need a kernel of full rank, and theirs "
                "is singular in double precision; drop repeated points, or raise their noise."
            )
        if not task.noise and ratio(unfitted, excess) > _INTERPOLATES:
            raise ValueError(
                "noise=0 needs a kernel of full rank, and on these points it is singular in double "
                "precision; drop repeated points, or pass a positive noise."
            )
        if task.noise and factor.singular and task.noise < 100 * TOLERANCE * self._typical:
            self.info["warnings"].append(
                f"The kernel is nearly singular, and noise is close to its relative accuracy of "
                f"{TOLERANCE:g}; raise noise."
            )
        misfit = np.sum(white**2) + (np.sum(unfitted**2) / task.noise if task.noise else 0)
        self._evidence = (
            -(misfit + excess.shape[1] * (factor.log_det + n * math.log(2 * math.pi))) / 2
        )
        if "kernel_error" in self.info:
            errors = self._sampling_error(excess)
            self.info["integration_error"] = errors["mean"]
            if max(errors.values()) > LIMIT:
                self.info["warnings"].append(
                    "The kernel's Monte Carlo error is large; raise draws."
                )

    @property
    def _noise(self) -> np.ndarray:
        """A column with the noise of each of the kernel's rows, or with the only one."""
        return np.reshape(self._task.variances(len(self._u)), (-1, 1))

    @cached_property
    def _factor(self) -> Factor:
        if isinstance(self._source, Sampled):
            kernel, _, error = self._source.with_error(self._blocks)
            self.info |= {"draws": self._source.draws, "kernel_error": error}
        else:
            kernel = self._source.matrix(self._blocks)
        self._typical = float(kernel.diagonal().mean())
        return Factor(kernel, self._task.variances(len(kernel)))

    def _sampling_error(self, excess: np.ndarray) -> dict[str, float]:
        """What the kernel's Monte Carlo error does, judged on each point when it is left out.

        To first order, a draw moves a prediction by the part of its f that the other points do not
        explain, times its ``u . f``.
        """
        share, n = self.info["kernel_error"], len(excess)
        noise = self._task.variances(n)
        precision = np.maximum(np.sum(self._factor.whitening() ** 2, axis=0), 1e-300)
        variance = np.maximum(1 / precision - noise, 0).sum()
        power = max(np.vdot(self._u, excess - self._noise * self._u), 0)
        left_out = excess - self._u / precision[:, None] if n > 1 else excess
        mean = share * ratio(np.sqrt([variance * power]), left_out)
        unexplained = precision @ noise if np.ndim(noise) else noise * precision.sum()
        return {"mean": mean, "std": share / math.sqrt(2) + share**2 * (n - unexplained) / 2}

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        means, variances = [], []
        for part in blocks(len(points), len(self._u) * self._source.outputs, LARGE):
            new, cross, mean = self._at(points[part])
            means.append(mean)
            if with_variance:
                explained = np.sum(self._factor.whiten(cross) ** 2, axis=0)
                variances.append(self._source.variance(new) - explained)
        copies = self._u.shape[1]
        return np.vstack(means), np.concatenate(variances).repeat(copies) if variances else None

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        new, cross, mean = self._at(points)
        white = self._factor.whiten(cross)
        covariance = self._source.matrix(new) - white.T @ white
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return mean, np.kron(covariance, np.eye(self._u.shape[1]))

    def _training_covariance(self) -> np.ndarray:
        """``noise (K + noise)^-1 K``: this form does not cancel, whatever the noise."""
        covariance = self._noise * self._factor.solve(self._source.matrix(self._blocks))
        return np.kron((covariance + covariance.T) / 2, np.eye(self._u.shape[1]))

    def _log_evidence(self) -> float:
        if not math.isfinite(self._evidence):
            raise self._lacks("evidence for a singular kernel without noise", "raise noise")
        return self._evidence

    def _shift(self) -> np.ndarray:
        prior = np.broadcast_to(
            self._source.mean(self._blocks), (len(self._train), self.discrepancy[0].size)
        )
        return prior.reshape(self.discrepancy.shape).copy()

    def _validity(self) -> Validity:
        task = self._task
        u = self.discrepancy / task.noise if task.noise and task.relative is None else self._u
        return Validity(0.0, 0.0, float(np.sum(u**2)))

    def _weight_covariance(self) -> np.ndarray:
        """How the GP's sources tilt the hidden weights, to first order in 1/width."""
        if self.net.layers.why_not("saddle", 2):
            return super()._weight_covariance()
        return saddle.fit(replace(self._task, order=2)).weight_covariance
