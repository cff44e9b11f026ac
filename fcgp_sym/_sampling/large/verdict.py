"""The errors of a large run, from what its chains gave on stand-ins for new points.

Series are (chains, draws, points, ...). The run is short, so no single series says much. But the
errors are 2-norms over many points, and those are measured well by a few independent chains.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._codegen.network import Tensors
from ..diagnostics import LEAST_ESS, RHAT, Average, average, relative_errors, squares
from ..target import Given

_CLEAR = 2  # standard errors, past which a bias is no accident


class Bias(NamedTuple):
    """The square of a shift that all chains share, over that of the quantity, and its error."""

    square: float
    error: float

    @property
    def size(self) -> float:
        return math.sqrt(max(self.square, 0))

    def exceeds(self, size: float) -> bool:
        return self.square - _CLEAR * self.error > size**2


class Verdict(NamedTuple):
    """``noise`` has the entries of ``info`` that Monte Carlo error alone would give.

    ``step`` and ``drift`` are the biases of the mean and of the standard deviation.
    """

    noise: dict
    step: dict[str, Bias]
    drift: dict[str, Bias]

    @property
    def info(self) -> dict:
        """With the biases in the errors."""
        info, own = dict(self.noise), self.noise["error"]
        info["error"] = {q: math.hypot(own[q], self.step[q].size, self.drift[q].size) for q in own}
        info["bias"] = {q: bias.size for q, bias in self.step.items()}
        info["bias_error"] = {q: math.sqrt(bias.error) for q, bias in self.step.items()}
        if "probability_error" in info and own["mean"]:
            info["probability_error"] *= info["error"]["mean"] / own["mean"]
        return info


def _shared(shifts: np.ndarray, size: np.ndarray) -> Bias:
    """The chains' noises are independent, so they drop out of the product of two chains' shifts.

    The error is the jackknife's, from leaving out one chain at a time.
    """
    count, flat = len(shifts), shifts.reshape(len(shifts), -1)
    products = flat @ flat.T / (np.vdot(size, size) or 1)
    own = products.sum(axis=1) - products.diagonal()  # each chain's, with all the others
    without = (own.sum() - 2 * own) / ((count - 1) * (count - 2))
    return Bias(float(own.mean() / (count - 1)), float(without.std() * math.sqrt(count - 1)))


def _mixing(means: np.ndarray) -> dict:
    """The split R-hat and the effective sample size, with the variances summed over the points."""
    half = means.shape[1] // 2
    if half < 2:
        return {"rhat": math.inf, "ess": float(len(means)), "mixed": False}
    halves = np.concatenate([means[:, :half], means[:, -half:]])
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(1).var(axis=0, ddof=1).mean()
    total = (half - 1) / half * within + between
    if not total > 1e-12 * np.mean(means**2):  # f does not depend on the weights that move
        return {"rhat": 1.0, "ess": float(len(halves) * half), "mixed": True}
    rhat, ess = math.sqrt(total / within), float(len(halves) * total / between)
    return {"rhat": rhat, "ess": ess, "mixed": rhat <= RHAT and ess >= LEAST_ESS}


def memory(means: np.ndarray) -> float:
    """The correlation of one draw with the next."""
    moves = means - means.mean(axis=1, keepdims=True)
    return float(np.mean(moves[:, 1:] * moves[:, :-1]) / (np.mean(moves**2) or 1))


def judge(watched: Tensors, temperature: float, centred: bool, moving: bool = False) -> Verdict:
    """Each chain's series is fitted by a constant, the squared step and the time.

    The second term is the bias of the step and of the rounding, which is assumed to go as their
    square. The third is what is left of the warm-up: the gap from the run's mean to its end.
    Chains whose loss is still ``moving`` have not mixed, however well they agree.
    """
    means, steps = watched["means"].astype(float), watched["steps"][0]
    variances = squares(Given(means, means, watched["variances"]), temperature)
    noise = _mixing(means)
    noise["mixed"] &= not moving

    def between_chains(series: np.ndarray) -> Average:
        return average(series.mean(axis=1, keepdims=True), noise["mixed"])

    mean, variance = between_chains(means), between_chains(variances)
    noise["standard_error"] = float(mean.error.max())
    noise["error"] = relative_errors(mean, variance, centred)
    if "probabilities" in watched:
        errors = between_chains(watched["probabilities"]).error
        noise["probability_error"] = float(errors.sum(axis=1).mean() / 2)

    std, times = np.sqrt(variance.value), np.linspace(-1, 1, len(steps))
    by_step, by_time = np.linalg.pinv(np.array([steps**2 - np.mean(steps**2), times]).T)

    def biases(weights: np.ndarray) -> dict[str, Bias]:
        of_mean, of_variance = (np.tensordot(weights, s, (0, 1)) for s in (means, variances))
        return {
            "mean": _shared(of_mean, std if centred else mean.value),
            "std": _shared(of_variance / np.where(std, 2 * std, 1), std),
        }

    return Verdict(noise, biases(by_step * np.mean(steps**2)), biases(by_time))
