"""Hamiltonian Monte Carlo on a target, alone or at the top of a ladder of temperatures.

The warm-up tunes the step to accept 80%, and gives each weight a speed near its posterior
deviation. A trajectory then runs for a random 25% to 65% of the time to a U-turn. Chains that move
slowly stretch it up to fourfold, and take as many draws along it: a state on the way is a draw once
it has passed its own test against the start.

The chains work in single precision while that changes no log density by 0.01. Predictions from
their draws are in double precision.
"""

import numpy as np

from .._codegen.network import Tensors, require_finite
from .._numerics.annealing import Ladder
from .._numerics.walkers import MOST_STEPS, Tuning, Walkers
from .sampler import OVERHEAD, Sampler
from .target import Target

_MOST_STRETCH = 4
# The steps to wait for a turn, where long trajectories may not be needed: in a run that can
# lengthen them later, and on a ladder, where a chain gets further by way of the hot rungs.
_HASTY = 64
_ROUNDING, _CHECKED_EVERY = 0.01, 64  # in the log density, and in draws


class Hamiltonian(Sampler):
    """Its warm-up has four quarters: it cools, learns the speeds twice, and tunes the step.

    It is not the No-U-Turn sampler, which searches for the turn in every transition. Its name
    says that the turns, timed in the warm-up, set the length of its trajectories.
    """

    name = "nuts"

    def __init__(
        self, target: Target, rng: np.random.Generator, warmup: int, count: int, hasty: bool = False
    ) -> None:
        super().__init__(target, rng, warmup)
        self.count, self._draws, self._moves, self._before = count, 0, 0, 0
        self._patience, self._states = _HASTY if hasty else MOST_STEPS, 1
        self._waiting: list[Tensors] = []
        self._start()
        self._take_up(target.in_single_precision())
        self._check_rounding()

    def _start(self) -> None:
        self.walkers = Walkers.from_prior(self.target, self.target.size, self.count, self.rng)
        self._tuning = Tuning(self.walkers, self._patience)
        if self.target.convex:  # a long trajectory meets no barrier
            self.walkers.stretch = 2
        # Cooling from a loss of about one for each target keeps a chain out of poor local optima.
        typical, rows = np.median(require_finite(self.walkers.loss)), self.target.task.rows
        self._hot = min(rows / max(rows, typical), 1 / self.target.temperature)
        self.walkers.betas *= self._hot

    @property
    def _populations(self) -> list[Walkers]:
        return [self.walkers]

    def _take_up(self, potential: Target) -> None:
        self._potential = potential
        for walkers in self._populations:
            walkers.take_up(potential)

    def _check_rounding(self) -> None:
        """Turn to double precision, for good, once single precision changes the density."""
        if self._potential is self.target:
            return
        changes = (
            w.betas * (self.target(w.z.astype(float))[0] - w.loss) for w in self._populations
        )
        if not all(abs(change).max() < _ROUNDING for change in changes):
            self._take_up(self.target)

    @property
    def work(self) -> float:  # type: ignore[override]
        return self.walkers.gradients * (len(self.walkers.z) * self.target.work + OVERHEAD)

    def warm(self, deadline: float) -> None:
        quarter, cold = self._warmup // 4, 1 / self.target.temperature
        left = max(1 - (self._warmed + 1) / max(quarter, 1), 0) if self._cools else 0
        self.walkers.betas = np.full(self.count, cold * (self._hot / cold) ** left)
        self._tuning.move(self._potential, self.rng, deadline)
        self._warmed += 1
        if self._warmed % max(quarter, 1) == 0:
            self._check_rounding()
        if self.ready:
            self.hurry()
        elif self._warmed in (quarter, 2 * quarter, 3 * quarter):
            self._tuning.finish(learn=self._warmed > quarter)
            self._tuning = Tuning(self.walkers, self._patience)

    def hurry(self) -> None:
        super().hurry()
        self._tuning.finish(learn=False)
        self._tuning = Tuning(self.walkers, self._patience)
        self.walkers.betas = np.full(self.count, 1 / self.target.temperature)
        self._draws = 0

    def warm_again(self, warmup: int) -> None:
        super().warm_again(warmup)
        self._patience, self._waiting = MOST_STEPS, []

    def lengthen(self) -> bool:
        """Twice as many states of a trajectory are then draws, so that a draw costs the same."""
        if self.walkers.stretch >= _MOST_STRETCH:
            return False
        self.walkers.stretch, self._states = 2 * self.walkers.stretch, 2 * self._states
        return True

    def _move(self, deadline: float) -> list[Tensors]:
        states = self.walkers.move(self._potential, self.rng, deadline, count=self._states)
        return [{"z": state.z, "loss": state.loss} for state in states]

    def draw(self, thin: int | None, deadline: float) -> Tensors:
        if not self._draws:
            self._moves, self._before, self.walkers.divergences = 0, self.walkers.gradients, 0
        for _ in range(thin or 1):
            if not self._waiting:
                self._waiting, self._moves = self._move(deadline), self._moves + 1
            state = self._waiting.pop(0)
        self._draws += 1
        if self._draws % _CHECKED_EVERY == 0:
            self._check_rounding()
        return state

    def kept(self, states: Tensors, probes: np.ndarray) -> Tensors:
        kept, given = self._potential.watched(states["z"].astype(float), self.rng, probes)
        watched = given._asdict() | {"loss": states["loss"][:, None]}
        return kept | {f"watch/{name}": np.asarray(a, float) for name, a in watched.items()}

    def report(self) -> dict:
        return {
            "step_size": float(self.walkers.steps[-1]),
            "divergent": self.walkers.divergences / (self._moves * self.count),
            "gradients_per_draw": (self.walkers.gradients - self._before) / self._draws,
        }


class Tempered(Hamiltonian):
    """For a posterior with separate modes. The warm-up builds the ladder, and lets it settle."""

    def _start(self) -> None:
        target, top = self.target, 1 / self.target.temperature
        self._ladder = Ladder(
            target, target.size, self.count, target.climbers, self.rng, top, _HASTY
        )

    @property
    def _populations(self) -> list[Walkers]:
        return [self.walkers] if self._ladder.complete else [self.walkers, self._ladder.climbers]

    @property
    def walkers(self) -> Walkers:  # type: ignore[override]
        return self._ladder.rungs

    def warm(self, deadline: float) -> None:
        self._draws = 0
        if self._ladder.complete:
            self._move(deadline)
            self._warmed += 1
        else:
            self._ladder.grow(self._potential, self.rng, deadline)
            self._check_rounding()

    def hurry(self) -> None:
        if not self._ladder.complete:
            self._ladder.grow(self._potential, self.rng, deadline=0)
        self._warmed, self._draws = self._warmup, 0

    def _move(self, deadline: float) -> list[Tensors]:
        self._ladder.move(self._potential, self.rng, deadline)
        return [{"z": self.walkers.z[-self.count :], "loss": self.walkers.loss[-self.count :]}]

    def report(self) -> dict:
        return super().report() | {"rungs": len(self.walkers.z) // self.count}
