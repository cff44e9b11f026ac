"""Noisy gradient descent with weight decay (Naveh & Ringel, Eq. 1).

    theta <- theta - eta (gamma theta + grad L) + 2 sqrt(noise eta) xi,      L = |f - y|^2

Each tensor's weight decay is ``gamma = 2 noise / variance``, so that the equilibrium is the
posterior as the step size ``eta`` goes to zero. With a noise for each point, ``noise`` is the
smallest, and L weighs each point by that over its own.
"""

import math
import time

import numpy as np

from .._base.errors import ConvergenceError
from .._codegen.network import Tensors
from .likelihood import Likelihood
from .sampler import OVERHEAD, Sampler

# A step widens a direction of curvature h by the factor 1 / (1 - eta h / 2), and is unstable at 2.
_STEP_TIMES_CURVATURE = 0.1
_MOST_STEPS_PER_DRAW = 200


class Langevin(Sampler):
    """One chain. By default, the steps from one draw to the next take half of the slowest decay.

    The state is ``z = theta / scale``, whose update is ``-eta gamma grad(energy)`` plus noise.
    """

    name = "langevin"
    target: Likelihood

    def __init__(
        self,
        target: Likelihood,
        rng: np.random.Generator,
        warmup: int,
        thin: int | None,
        step_size: float | None,
    ) -> None:
        super().__init__(target, rng, warmup)
        scales, noise = target.model.scales, target.task.noise
        self._decay = {name: 2 * noise / scale**2 for name, scale in scales.items() if scale > 0}
        self._gamma = np.zeros(target.size)
        for name, value in self._decay.items():
            self._gamma[target.moving.spans[name]] = value
        self._z, self._stiffest = rng.standard_normal((2, 1, target.size))
        self._thin, self._tunes, self._draws = thin, step_size is None, 0
        self._curvatures: list[float] = []
        self._eta = step_size or _STEP_TIMES_CURVATURE / self._curvature()

    def _curvature(self) -> float:
        """The largest eigenvalue of the Hessian of ``gamma theta^2 / 2 + L``, in size."""
        z, root, here = self._z, np.sqrt(self._gamma), self.target(self._z)[1]
        for _ in range(6):
            direction = root * self._stiffest / np.linalg.norm(self._stiffest)
            h = 1e-7 * max(1.0, np.abs(z).max()) / np.linalg.norm(direction)
            self._stiffest = root * (direction + (self.target(z + h * direction)[1] - here) / h)
        return max(float(np.linalg.norm(self._stiffest)), *self._decay.values())

    @property
    def _steps(self) -> int:
        decay_time = 1 / (self._eta * min(self._decay.values()))
        return self._thin or math.ceil(min(_MOST_STEPS_PER_DRAW, decay_time / 2))

    def _advance(self, steps: int, deadline: float) -> None:
        rate, kick = self._eta * self._gamma, np.sqrt(2 * self._eta * self._gamma)
        for _ in range(steps):
            loss, gradient = self.target(self._z)
            if not math.isfinite(loss[0]):
                raise self._diverged()
            noise = kick * self.rng.standard_normal(self.target.size)
            self._z = self._z - rate * (self._z + gradient) + noise
            self.work += self.target.work + OVERHEAD
            if time.monotonic() > deadline:
                break

    def warm(self, deadline: float) -> None:
        """Without a given step size, follow the largest curvature met lately."""
        if self._tunes:
            self._curvatures.append(self._curvature())
            lately = self._curvatures[len(self._curvatures) // 2 :]
            self._eta = _STEP_TIMES_CURVATURE / float(np.quantile(lately, 0.9))
        self._advance(self._steps, deadline)
        self._warmed, self._draws = self._warmed + 1, 0

    def draw(self, thin: int | None, deadline: float) -> Tensors:
        if not self._draws:
            self._curvatures = []
        self._advance(self._steps * (thin or 1), deadline)
        self._draws += 1
        if self._draws > len(self._curvatures) ** 2 / 2:  # ever more rarely
            self._curvatures.append(self._curvature())
            if not self._half_step < 1:
                raise self._diverged()
        return self.target.kept(self._z, self.rng)

    @property
    def _half_step(self) -> float:
        return self._eta * float(np.mean(self._curvatures)) / 2

    def report(self) -> dict:
        return {
            "step_size": self._eta,
            "weight_decay": self._decay,
            "gradients_per_draw": self._steps,
            "step_bias": self._half_step / (1 - self._half_step),
        }

    def _diverged(self) -> ConvergenceError:
        return ConvergenceError(
            f"Langevin dynamics diverged: the step size {self._eta:.3g} is too large. Pass a "
            f"smaller step_size, such as {self._eta / 10:.3g}."
        )
