"""Block Gibbs sampling, for a formula that is linear in each weight tensor."""

import time

import numpy as np

from .._codegen.network import Tensors
from .conditional import conditional
from .likelihood import Likelihood
from .sampler import OVERHEAD, Sampler
from .symmetry import symmetries


class Gibbs(Sampler):
    """One chain. A move is a sweep through the tensors."""

    name = "gibbs"
    target: Likelihood

    def __init__(self, target: Likelihood, rng: np.random.Generator, warmup: int) -> None:
        super().__init__(target, rng, warmup)
        model = target.model
        self._weights = model.prior(rng)
        self._symmetries = symmetries(model, target.task.points, rng)
        self._motion = {name: 0.0 for name in model.linear if model.scales[name] > 0}
        self._order = list(self._motion)
        self._fits: Tensors = {}

    def _sweep(self, noise: float) -> Tensors:
        """Returns the conditional mean of the last tensor."""
        task, model, means = self.target.task, self.target.model, {}
        for symmetry in self._symmetries:
            self._weights |= symmetry.move(model, self._weights, self.rng)
        for name in self._order:
            found = conditional(task, model, self._weights, name, noise, self.rng)
            self._weights[name], self._fits[name], means = found.draw, found.fit, {name: found.mean}
            self.work += self.target.work + 4 * OVERHEAD
        return means

    def warm(self, deadline: float) -> None:
        """The first half cools from a noise as large as the targets, which keeps a chain out of
        poor local optima. The last tensor is averaged exactly, so the second half puts last the one
        whose mean moves least."""
        task, half, before = self.target.task, self._warmup // 2, dict(self._fits)
        hot = max(task.noise, float(np.mean(task.whitened(task.targets) ** 2)))
        left = max(1 - (self._warmed + 1) / max(half, 1), 0) if self._cools else 0
        self._sweep(task.noise * (hot / task.noise) ** left)
        for name in before if self._warmed > half else ():
            self._motion[name] += np.sum((self._fits[name] - before[name]) ** 2)
        self._warmed += 1
        if self.ready:
            self._order.sort(key=lambda name: -self._motion[name])

    def draw(self, thin: int | None, deadline: float) -> Tensors:
        for _ in range(thin or 1):
            means = self._sweep(self.target.task.noise)
            if time.monotonic() > deadline:
                break
        state = {f"draws/{name}": tensor for name, tensor in self._weights.items()}
        # Chains may differ in which tensor comes last, so the others stand for their own means.
        return state | {
            f"means/{name}": means.get(name, self._weights[name]) for name in self._motion
        }
