"""Hamiltonian Monte Carlo, with trajectories whose length comes from the no-U-turn rule.

The No-U-Turn sampler searches for the turn in every transition, and ends, on average, halfway to
it. Here the turns are timed during the warm-up, and each later trajectory runs for about half of
one of those times: as far, for a third of the gradients (compare Wu, Stoehr and Robert's
empirical HMC). The prior's part of the motion is a rotation, and is followed exactly.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.errors import ConvergenceError
from .._codegen.network import CompiledNetwork
from .likelihood import Likelihood, likelihood
from .setting import Problem, State

_ACCEPTANCE, _MOST_STEPS, _DIVERGENCE = 0.75, 1024, 1000
_LARGEST_TURN = 1.0  # in one step, in radians


class Hamiltonian:
    """A chain on ``prior(z) exp(-beta loss(z))``, with ``z`` in units of the prior's deviation."""

    def __init__(self, loss: Likelihood, rng: np.random.Generator) -> None:
        self._loss, self._rng = loss, rng
        self.point = loss(rng.standard_normal(loss.size))
        self.beta, self.step, self.speeds = 1.0, 0.1, np.ones(loss.size)
        self.gradients = self.divergences = 0
        self._turns = deque([math.pi], maxlen=12)

    def move(self, *, timed: bool = False) -> float:
        """One transition; returns its chance of acceptance. ``timed`` goes on to the U-turn."""
        if not self._loss.size:
            return 1.0
        rng, start, beta = self._rng, self.point, self.beta
        # Now and then a much shorter step frees a chain from a region of high curvature.
        which, part, shorter, threshold = rng.random(4).tolist()
        step = self.step * (1 - shorter) ** 0.15
        time = self._turns[int(which * len(self._turns))] * (0.25 + 0.4 * part)
        count = min(math.ceil(time / step), _MOST_STEPS)
        angles = min(step, time / count) * self.speeds
        turn, kick = np.exp(-1j * angles), beta * angles

        u = start.z + 1j * rng.standard_normal(len(angles))
        position, momentum = u.real, u.imag
        before, chance = np.vdot(u, u).real / 2 + beta * start.loss, 0.0
        momentum -= kick * start.gradient / 2
        for taken in range(1, _MOST_STEPS + 1):
            u *= turn
            point = self._loss(position.copy())
            if not beta * point.loss - before < _DIVERGENCE:
                self.divergences += 1
                break
            push = kick * point.gradient
            if taken == count:
                end = u - 0.5j * push
                error = np.vdot(end, end).real / 2 + beta * point.loss - before
                self.divergences += not error < _DIVERGENCE
                chance = math.exp(-max(error, 0)) if error < _DIVERGENCE else 0.0
                self.point = point if threshold < chance else start
            if timed:
                motion = ((point.z - start.z) / self.speeds).dot(momentum - push / 2)
                if not motion > 0 or taken == _MOST_STEPS:
                    self._turns.append(taken * min(step, time / count))
                    timed = False
            if taken >= count and not timed:
                break
            momentum -= push
        self.gradients += taken
        return chance

    def tuning(self, count: int) -> Iterator[None]:
        """Move, while dual averaging (Hoffman and Gelman) sets the step; yields after each move."""
        centre, shortfall, average = math.log(self.step), 0.0, 0.0
        largest = math.log(_LARGEST_TURN / self.speeds.max(initial=1))
        for t in range(1, count + 1):
            shortfall += (_ACCEPTANCE - self.move(timed=t % 3 == 1) - shortfall) / (t + 10)
            shortfall = max(shortfall, (centre - largest) / (10 * math.sqrt(t)))
            log_step = centre - 10 * math.sqrt(t) * shortfall
            if log_step < -200:
                raise ConvergenceError(
                    "NUTS found no step size that works; rescale X and y to order one, or raise "
                    "noise."
                )
            average += (log_step - average) / t**0.75
            self.step = math.exp(average if t == count else log_step)
            yield

    def learning(self, count: int) -> Iterator[None]:
        """``tuning``, after which each weight's speed is set to about its posterior deviation.

        For a Gaussian, the deviation of a position over that of its force is its variance, even in
        a short run.
        """
        mean, square = np.zeros((2, 2, self._loss.size))
        for t, _ in enumerate(self.tuning(count), start=1):
            z = self.point.z
            change = np.array([z, z + self.beta * self.point.gradient]) - mean
            mean += change / t
            square += change**2 * (1 - 1 / t)
            yield
        if count >= 20 and np.all((square > 0) & np.isfinite(square)):
            speeds = (square[0] / square[1]) ** 0.25
            slower = math.exp(np.log(self.speeds / speeds).mean()) if len(speeds) else 1
            self._turns = deque([slower * time for time in self._turns], self._turns.maxlen)
            self.speeds, self.step = speeds, self.step * slower


def nuts(
    problem: Problem, model: CompiledNetwork, rng: np.random.Generator, report: dict[str, Any]
) -> Iterator[State | None]:
    """Yield after each trajectory of the warm-up, and then after every ``thin`` of them."""
    loss = likelihood(problem, model)
    chain, quarter = Hamiltonian(loss, rng), problem.warmup // 4

    # Cooling from a loss of about one for each target keeps a chain out of poor local optima.
    hot = problem.y.size / max(problem.y.size, min(1e300, chain.point.loss))
    tuning = chain.tuning(quarter)
    for chain.beta in np.geomspace(hot, 1, quarter).tolist():
        yield next(tuning)
    chain.beta = 1.0
    yield from chain.learning(quarter)
    yield from chain.learning(quarter)
    yield from chain.tuning(problem.warmup - 3 * quarter)

    thin, chain.gradients, chain.divergences = problem.thin or 1, 0, 0
    for _ in range(problem.draws):
        for _ in range(thin):
            chain.move()
        yield loss.state(chain.point, rng)
    report.update(
        step_size=chain.step,
        divergent=chain.divergences / (problem.draws * thin),
        gradients_per_draw=chain.gradients / problem.draws,
    )
