"""Sampling as a method of ``solve``: its cost, and a run that is as long as an error needs."""

import math

import numpy as np

from .._base.checks import positive
from .._codegen.network import compiled
from .._posterior.task import MSE, Task
from .draws import Draws
from .run import run, sampler_for

_CHAINS, _PILOT = 2, 400
_MOST_DRAWS, _MOST_FLOATS = 2000, 25_000_000  # for each chain; a longer run is thinned
_TYPICAL_DRAWS, _TYPICAL_GRADIENTS, _MOST_GRADIENTS = 4000, 15, 700
_PROBES, _PROBED_POINTS, _LARGEST_PROBED, _NUDGE = 8, 32, 500_000, 1e-6


def _seconds_per_step(task: Task) -> float:
    """A guess at the time of one gradient, or of one sweep of Gibbs."""
    model, n = compiled(task.net), len(task.points)

    def solving(names: list[str]) -> float:
        size = sum(math.prod(model.shapes[name]) for name in names)
        return 3e-5 + 2.5e-10 * task.rows * size * min(task.rows, size)

    if sampler_for(model, "auto", task.loss) == "gibbs":
        return sum(2e-4 + solving([name]) / 4 for name in model.shapes)
    work = 2e-6 * model.program.length + n * (3e-9 * model.program.width + 3e-10 * model.size)
    return 2e-5 + work + (solving(model.readout) if task.loss == MSE else 0)


@np.errstate(all="ignore")
def _gradients(task: Task) -> float:
    """A guess at the length of a trajectory, which grows as the root of the loss's curvature.

    That is measured on a few draws of the prior, and scaled for targets that are larger or smaller
    than their outputs. The guess is good to a factor of about four, so it only replaces the typical
    length when it is twice as far off as that, as on unscaled data.
    """
    model, rng, quadratic = compiled(task.net), np.random.default_rng(0), task.loss == MSE
    if model.size > _LARGEST_PROBED:
        return _TYPICAL_GRADIENTS
    X = task.points[:: math.ceil(len(task.points) / _PROBED_POINTS)]
    w, direction = model.prior(rng, _PROBES), model.prior(rng, _PROBES)
    moved = {name: w[name] + _NUDGE * direction[name] for name in w}
    moved |= {name: w[name] for name in model.readout if quadratic}
    f = model.outputs(w, X)
    curvature = task.rows * np.mean((model.outputs(moved, X) - f) ** 2) / _NUDGE**2 / task.noise
    if quadratic:
        curvature *= np.sqrt((np.mean(task.targets**2) + task.noise) / np.mean(f**2))
    guess = float(np.sqrt(curvature))
    return min(guess, _MOST_GRADIENTS) if guess > 8 * _TYPICAL_GRADIENTS else _TYPICAL_GRADIENTS


def seconds(task: Task) -> float:
    """A guess at the time of ``fit`` on one core."""
    gibbs = sampler_for(compiled(task.net), "auto", task.loss) == "gibbs"
    return 0.5 + _TYPICAL_DRAWS * (1 if gibbs else _gradients(task)) * _seconds_per_step(task)


def fit(task: Task, *, error: float = 0.01, max_seconds: float = 120) -> Draws:
    """Sample until the mean's relative error is ``error``, and the deviation's three times that.

    A short run says how long the next must be. ``max_seconds`` limits that by an estimate of the
    work and not by the clock, so that a seed fixes the result.
    """
    error, left = float(positive("error", error)), float(positive("max_seconds", max_seconds))
    length, most = _PILOT, min(_MOST_DRAWS, max(100, _MOST_FLOATS // compiled(task.net).size))
    while True:
        thin = math.ceil(length / most)
        warmup = max(length // 5, 150)
        result = run(
            task, "auto", length // thin, _CHAINS, thin=thin, warmup=warmup, own_length=True
        )
        info = result.info
        each = (
            _CHAINS * 1.25 * info.get("gradients_per_draw", thin) / thin * _seconds_per_step(task)
        )
        left -= each * length
        excess = max(info["error"]["mean"], info["error"]["std"] / 3) / error
        if info["mixed"] and excess <= 1:
            return result
        longer = min(length * min(30, max(2 if info["mixed"] else 4, 1.3 * excess**2)), left / each)
        if longer < 1.5 * length:
            return result
        length = int(longer)
