"""Have the chains mixed, and how precise are their averages? Series are (chains, draws, ...)."""

import math
from typing import NamedTuple

import numpy as np

from .._codegen.network import Tensors
from .._posterior.posterior import ratio
from .group import STAND_INS
from .mixing import effective_size, halves, ranked
from .target import Given

SIGMAS = 2  # an error in info["error"] is this many standard errors: it holds 19 times in 20
RHAT, LEAST_ESS, _DIVERGENT, _STEP_BIAS = 1.05, 50, 0.01, 0.15
_PARTS = 16  # the fewest averages whose scatter gives an error
_FEWEST_DRAWS, _FEWEST_RANKED = 4, 256  # of each chain
MOST_RANKED = 2**13  # a longer run is thinned for R-hat, which makes its ESS a lower bound


def standard_error(series: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the mean over (chains, draws), allowing for autocorrelation."""
    if series.shape[1] < _FEWEST_DRAWS:
        return average(series, mixed=False).error
    flat = series.reshape(*series.shape[:2], -1)
    (varies, scaled), errors = _varying(flat), np.zeros(flat.shape[2])
    if varies.any():
        errors[varies] = scaled.std(axis=(0, 1), ddof=1) / np.sqrt(effective_size(halves(scaled)))
    return (errors * np.ptp(flat, axis=(0, 1))).reshape(series.shape[2:])


def _varying(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of some flat series vary by more than rounding; and those, with a range of one."""
    spread = np.ptp(series, axis=(0, 1))
    varies = spread > 1e-12 * np.abs(series).max(axis=(0, 1))
    return varies, (series - series[0, 0])[..., varies] / spread[varies]


class Average(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def _scatter(series: np.ndarray, mixed: bool) -> np.ndarray:
    """Rows that vary as the mean's error does: from the chains, or from parts of a few chains.

    Chains that have not mixed may weigh the modes wrongly, which more of them would not mend. So
    for those the error is the scatter between chains itself.
    """
    chains, draws = series.shape[:2]
    count = min(math.ceil((_PARTS if mixed else 2) / chains), draws)
    means = np.concatenate([some.mean(axis=1) for some in np.array_split(series, count, axis=1)])
    scatter = (means - means.mean(axis=0)) / math.sqrt(max(len(means) - 1, 1))
    return scatter if mixed else scatter * math.sqrt(len(means))


def average(series: np.ndarray, mixed: bool) -> Average:
    """The mean, and its standard error."""
    return Average(series.mean(axis=(0, 1)), np.sqrt(np.mean(_scatter(series, mixed) ** 2, axis=0)))


def squares(given: Given, temperature: float) -> np.ndarray:
    """A series whose average is the variance. A heated copy's centres spread too far."""
    count = math.prod(given.centres.shape[:2])
    deviations = given.centres - given.centres.mean(axis=(0, 1))
    return deviations**2 * (count / (count - 1) / temperature) + given.variances


def relative_errors(mean: Average, variance: Average, centred: bool) -> dict[str, float]:
    """As 2-norms over the points. A mean that may be ``centred`` on 0 is held against the std."""
    std = np.sqrt(variance.value)
    vanishes = centred and ratio(mean.error, mean.value) > 1 / 3
    return {
        "mean": SIGMAS * ratio(mean.error, std if vanishes else mean.value),
        "std": SIGMAS * ratio(variance.error / np.where(std, 2 * std, 1), std),
    }


def diagnose(watched: Tensors, temperature: float, centred: bool) -> dict:
    """The worst R-hat and effective sample size, and the errors on stand-ins for new points.

    The data pin the training outputs even in a chain that is stuck. So new points are watched too,
    with the size of each tensor and the loss.
    """
    chains, draws = watched["means"].shape[:2]
    finite = np.isfinite(watched["centres"] + watched["variances"])
    finite = finite.reshape(chains * draws, finite.shape[2], -1).all(axis=(0, 2))
    # Stand-ins may lie outside the formula's domain.
    new = np.flatnonzero(finite[:STAND_INS] if finite[:STAND_INS].any() else finite)
    outputs = watched["centres"][:, :, finite].reshape(chains, draws, -1)
    outputs = outputs[..., :: math.ceil(outputs.shape[2] / 24)]
    others = [watched[name] for name in ("squares", "loss") if name in watched]
    stride = math.ceil(draws / max(MOST_RANKED / chains, _FEWEST_RANKED))
    scaled = _varying(np.concatenate([each[:, ::stride] for each in (outputs, *others)], 2))[1]
    info: dict = {"rhat": 1.0, "ess": float(chains * draws)}
    if scaled.shape[1] < _FEWEST_DRAWS:
        info["rhat"] = math.inf
    elif scaled.size:
        rhat, ess = ranked(scaled)
        info = {"rhat": float(rhat.max()), "ess": float(ess.min())}
    mixed = info["mixed"] = info["rhat"] <= RHAT and info["ess"] >= LEAST_ESS

    given = Given(*(watched[name][:, :, new] for name in Given._fields))
    mean, variance = average(given.means, mixed), average(squares(given, temperature), mixed)
    info["standard_error"] = float(mean.error.max())
    info["error"] = relative_errors(mean, variance, centred)
    if "probabilities" in watched:
        errors = _scatter(watched["probabilities"][:, :, finite[:STAND_INS]], mixed)
        distances = np.abs(errors).sum(axis=(1, 2)) / max(2 * errors.shape[1], 1)
        info["probability_error"] = float(distances.mean() + SIGMAS * distances.std())
    return info


def complaints(info: dict) -> list[str]:
    """Each reason not to trust a run, with the way out."""
    found = []
    if info.get("out_of_time") and math.isinf(info["error"]["mean"]):
        found.append("The time ran out too early to measure the error, which is stated as inf.")
    if not info["mixed"]:
        found.append(
            f"The chains have not mixed: R-hat is {info['rhat']:.3f} (at most {RHAT} is wanted) "
            f"and the effective sample size {info['ess']:.0f} (at least {LEAST_ESS}). Raise "
            f"{'seconds' if 'out_of_time' in info else 'draws, thin or warmup'}, scale X and y to "
            "the prior, or try another method."
        )
    if info.get("divergent", 0) > _DIVERGENT:
        found.append(
            f"{info['divergent']:.1%} of the trajectories diverged, so the draws may miss part of "
            "the posterior. Raise warmup or noise, or try another method."
        )
    if info.get("step_bias", 0) > _STEP_BIAS:
        found.append(
            f"The step size {info['step_size']:.3g} widens the posterior by up to "
            f"{info['step_bias']:.0%} in variance. Pass a smaller step_size."
        )
    return found
