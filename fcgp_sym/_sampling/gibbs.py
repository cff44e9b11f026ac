"""Block Gibbs sampling, for a formula that is linear in each weight tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._codegen.network import CompiledNetwork
from .conditional import conditional
from .setting import Problem, State
from .symmetry import symmetries


def gibbs(
    problem: Problem, model: CompiledNetwork, rng: np.random.Generator, report: dict[str, Any]
) -> Iterator[State]:
    """Yield after each sweep of the warm-up, and then after every ``thin`` sweeps."""
    weights = model.prior(rng)
    blocks = [name for name in model.linear if model.scales[name] > 0]
    moves = symmetries(problem, model, rng)

    def sweep(noise: float, fits: dict[str, np.ndarray]) -> State:
        means = {}
        for symmetry in moves:
            weights.update(symmetry.move(model, weights, rng))
        for name in blocks:
            weights[name], mean, fits[name] = conditional(problem, model, weights, name, noise, rng)
            means = {name: mean}
        return State(dict(weights), means)

    # Cooling from a noise as large as the targets keeps a chain out of poor local optima.
    cooling = problem.warmup // 2
    hot = max(problem.noise, float(np.mean(problem.y**2)))
    for noise in np.geomspace(hot, problem.noise, cooling):
        yield sweep(noise, {})

    # The last block is averaged exactly, so put last the one whose mean moves least.
    motion = dict.fromkeys(blocks, 0.0)
    fits: dict[str, np.ndarray] = {}
    for _ in range(problem.warmup - cooling):
        before = dict(fits)
        yield sweep(problem.noise, fits)
        for name in before:
            motion[name] += np.sum((fits[name] - before[name]) ** 2)
    blocks.sort(key=lambda name: -motion[name])

    for _ in range(problem.draws):
        for _ in range(problem.thin or 1):
            state = sweep(problem.noise, {})
        yield state
