"""The No-U-Turn sampler of ``mici``, on weights in units of their prior standard deviation."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.errors import ConvergenceError
from .conditional import conditional
from .model import Model, Problem, State


def nuts(
    problem: Problem, model: Model, rng: np.random.Generator, report: dict[str, Any]
) -> Iterator[State]:
    """Yield after each trajectory of the warm-up, and then after every ``thin`` of them.

    The transitions are driven from here because the library's own loop stores every position.
    After each, the largest tensor that the formula is linear in, if any, is drawn exactly.
    """
    import mici  # takes a second to load

    system = mici.systems.EuclideanMetricSystem(
        lambda z: problem.energy(model, z)[1],
        grad_neg_log_dens=lambda z: problem.energy(model, z),
    )
    integrator = mici.integrators.LeapfrogIntegrator(system)
    transition = mici.transitions.MultinomialDynamicIntegrationTransition(system, integrator)
    chain = mici.states.ChainState(pos=rng.standard_normal(model.size), mom=None, dir=1)
    chain.mom = system.sample_momentum(chain, rng)
    linear = [name for name in model.linear if model.scales[name] > 0]
    readout = max(linear, key=lambda name: math.prod(model.shapes[name]), default=None)

    def step() -> tuple[State, dict[str, Any]]:
        nonlocal chain
        chain, statistics = transition.sample(chain, rng)
        z, means = chain.pos.copy(), {}
        weights = model.unpack(z[None])
        if readout is not None:
            weights[readout], means[readout], _ = conditional(
                problem, model, weights, readout, problem.noise, rng
            )
            z[model.span(readout)] = weights[readout].ravel() / model.scales[readout]
            chain.pos = z
        chain.mom = system.sample_momentum(chain, rng)
        return State(weights, means), statistics

    step_size = mici.adapters.DualAveragingStepSizeAdapter(adapt_stat_target=0.85)
    metric = mici.adapters.OnlineVarianceMetricAdapter()
    for length, learn_metric in _windows(problem.warmup):
        adapters: list[Any] = [step_size, metric] if learn_metric else [step_size]
        try:
            learned = [adapter.initialize(chain, transition) for adapter in adapters]
        except mici.errors.AdaptationError as error:
            raise ConvergenceError(
                "NUTS found no step size that works; rescale X and y to order one, or raise noise."
            ) from error
        for _ in range(length):
            state, statistics = step()
            for adapter, memory in zip(adapters, learned, strict=True):
                adapter.update(memory, chain, statistics, transition)
            yield state
        for adapter, memory in zip(adapters, learned, strict=True):
            adapter.finalize(memory, chain, transition, rng)

    thin = problem.thin or 1
    report.update(step_size=integrator.step_size, divergent=0.0, gradients_per_draw=0.0)
    for _ in range(problem.draws):
        for _ in range(thin):
            state, statistics = step()
            report["divergent"] += statistics["diverging"] / (problem.draws * thin)
            report["gradients_per_draw"] += statistics["n_step"] / problem.draws
        yield state


def _windows(warmup: int) -> list[tuple[int, bool]]:
    """The warm-up's stages, and whether each is long enough to estimate the weights' variances."""
    if warmup < 100:
        return [(warmup, False)]
    fifth = warmup // 5
    return [(fifth, False), (fifth, True), (warmup - 3 * fifth, True), (fifth, False)]
