"""Noisy gradient descent with weight decay (Naveh & Ringel, Eq. 1).

    theta <- theta - eta (gamma theta + grad L) + 2 sqrt(noise eta) xi,      L = |f - y|^2

Each tensor's weight decay is ``gamma = 2 noise / variance``, so that the equilibrium is the
posterior as the step size ``eta`` goes to zero.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.errors import ConvergenceError
from .._codegen.network import CompiledNetwork
from .likelihood import Likelihood
from .setting import Problem, State

# A step widens a direction of curvature h by the factor 1 / (1 - eta h / 2), and is unstable at 2.
_STEP_TIMES_CURVATURE = 0.1
_MOST_STEPS_PER_DRAW = 200
_CHECKS = 20  # of the curvature, over the draws


def langevin(
    problem: Problem, model: CompiledNetwork, rng: np.random.Generator, report: dict[str, Any]
) -> Iterator[State]:
    """Yield after every ``thin`` steps. By default, that is half of the slowest decay time."""
    decay = {name: 2 * problem.noise / s**2 for name, s in model.scales.items() if s > 0}
    # The state is z = theta / scale, in which the update is -eta gamma grad(energy) + noise.
    loss, gamma = Likelihood(problem, model), np.zeros(model.size)
    for name, value in decay.items():
        gamma[loss.spans[name]] = value
    z, stiffest = rng.standard_normal((2, model.size))

    def curvature() -> float:
        """The largest eigenvalue of the Hessian of ``gamma theta^2 / 2 + L``, in size."""
        nonlocal stiffest
        root, here = np.sqrt(gamma), loss(z).gradient
        for _ in range(6):
            direction = root * stiffest / np.linalg.norm(stiffest)
            h = 1e-7 * max(1.0, np.abs(z).max()) / np.linalg.norm(direction)
            stiffest = root * (direction + (loss(z + h * direction).gradient - here) / h)
        return max(float(np.linalg.norm(stiffest)), *decay.values())

    def advance(eta: float) -> tuple[State, int]:
        nonlocal z
        steps = problem.thin or math.ceil(
            min(_MOST_STEPS_PER_DRAW, 0.5 / (eta * min(decay.values())))
        )
        rate, kick = eta * gamma, np.sqrt(2 * eta * gamma)
        for _ in range(steps):
            point = loss(z)
            if not math.isfinite(point.loss):
                raise _diverged(eta)
            z = z - rate * (z + point.gradient) + kick * rng.standard_normal(model.size)
        return State(loss.weights(z), {}), steps

    # Without a given step size, follow the largest curvature met lately, then fix it.
    eta, met = problem.step_size or 0.0, []
    for _ in range(problem.warmup):
        if problem.step_size is None:
            met.append(curvature())
            eta = _STEP_TIMES_CURVATURE / float(np.quantile(met[len(met) // 2 :], 0.9))
        yield advance(eta)[0]

    met = []
    report.update(step_size=eta, weight_decay=decay)
    for left in reversed(range(problem.draws)):
        state, report["gradients_per_draw"] = advance(eta)
        if left % math.ceil(problem.draws / _CHECKS) == 0:
            met.append(curvature())
            half_step = eta * float(np.mean(met)) / 2
            if not half_step < 1:
                raise _diverged(eta)
            report["step_bias"] = half_step / (1 - half_step)
        yield state


def _diverged(eta: float) -> ConvergenceError:
    return ConvergenceError(
        f"Langevin dynamics diverged: the step size {eta:.3g} is too large. Pass a smaller "
        f"step_size, such as {eta / 10:.3g}."
    )
