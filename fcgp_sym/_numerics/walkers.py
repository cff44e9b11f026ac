"""Hamiltonian Monte Carlo for many chains at once, on ``N(z; 0, I) exp(-beta loss(z))``.

The time that trajectories take to turn back is measured while the chains are tuned, and each later
trajectory runs for about half of it (compare Wu, Stoehr and Robert's empirical HMC). All chains
take the same number of steps, so that one array operation moves them all.
"""

import copy
import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._base.errors import ConvergenceError
from .leapfrog import Leapfrog, Potential

# Any values near these would do: they set the cost of a draw, and not its distribution.
_ACCEPTANCE, MOST_STEPS, _DIVERGENCE = 0.8, 1024, 1000
_LARGEST_TURN = 1.0  # in one step, in radians
_SHORTENED = 0.15  # the share of moves with a shorter step, which frees a chain from a steep place
# Times the usual wait for a turn: a trajectory that drifts on must not lengthen all later moves.
_OVERDUE = 4
_FEWEST_TO_LEARN = 20
_PENALTY = 10  # in tuning the step, a divergence counts as so many rejections


class State(NamedTuple):
    """The chains after Metropolis's test, with their chances in it, and which had diverged."""

    z: np.ndarray
    loss: np.ndarray
    gradient: np.ndarray
    chances: np.ndarray
    diverged: np.ndarray


def _gaussian_energy(z: np.ndarray, momentum: np.ndarray) -> np.ndarray:
    return np.sum(z * z + momentum * momentum, axis=1, dtype=float) / 2


@dataclass
class Walkers:
    """One row of ``z`` for each chain, and what has been tuned for it.

    The rows come in rungs of ``count``, and the chains of a rung share their beta and their tuning.
    ``speeds`` scale the step for each coordinate, and ``turns`` are the times to a U-turn. Those
    follow the many fast directions, and ``stretch`` lengthens trajectories for a few slow ones.
    """

    z: np.ndarray
    loss: np.ndarray
    gradient: np.ndarray
    betas: np.ndarray
    steps: np.ndarray
    speeds: np.ndarray
    turns: np.ndarray
    count: int
    stretch: float = 1
    gradients: int = 0
    divergences: int = 0

    @classmethod
    def from_prior(
        cls, potential: Potential, size: int, count: int, rng: np.random.Generator
    ) -> "Walkers":
        """One rung, at beta = 1."""
        z, ones = rng.standard_normal((count, size)), np.ones(count)
        loss, gradient = potential(z)
        return cls(z, loss, gradient, ones, ones / 10, np.ones_like(z), math.pi * ones, count)

    def take_up(self, potential: Potential) -> None:
        """Go on with this form of the potential, in the precision of its gradient."""
        self.loss, self.gradient = potential(self.z.astype(float))
        self.z = self.z.astype(self.gradient.dtype)

    def _rows(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def some(self, chosen: np.ndarray) -> "Walkers":
        """A rung of these chains."""
        return Walkers(**{name: a[chosen] for name, a in self._rows().items()}, count=len(chosen))

    def joined(self, other: "Walkers") -> "Walkers":
        """These rungs, followed by the other's."""
        rows = {name: np.concatenate([a, vars(other)[name]]) for name, a in self._rows().items()}
        joined = copy.copy(self)
        vars(joined).update(rows)
        return joined

    def move(
        self,
        potential: Potential,
        rng: np.random.Generator,
        deadline: float = math.inf,
        patience: int = 0,
        count: int = 1,
    ) -> list[State]:
        """One transition; returns ``count`` states along it, of which the last is the new one.

        Each state has passed its own test against the start, and so is a draw (Nishimura and
        Dunson). With ``patience``, the trajectory goes on for up to so many steps, until half of
        the chains have turned back, and updates ``turns``. It ends early at the ``deadline``, on
        the monotonic clock.
        """
        start, betas, rows = self.z, self.betas, len(self.z)
        times = self.turns * (self.stretch * rng.uniform(0.25, 0.65))
        length = math.ceil(min((times / self.steps).max(), MOST_STEPS))
        steps = np.minimum(self.steps, times / length)
        shortening = np.minimum(rng.random(rows) / _SHORTENED, 1)
        angles = ((steps * shortening)[:, None] * self.speeds).astype(start.dtype)
        momentum = rng.standard_normal(start.shape, start.dtype)
        before = _gaussian_energy(start, momentum) + betas * self.loss
        path = Leapfrog(potential, start, self.gradient, momentum, angles, betas)

        ceiling, lost = (before + _DIVERGENCE) / betas, np.zeros(rows, bool)
        turned, states = np.zeros(rows, bool), []
        tested = {math.ceil(length * (1 + part) / count) for part in range(count)}
        for taken in range(1, MOST_STEPS + 1):
            z, loss, gradient = path.step()
            stop = time.monotonic() > deadline
            if np.count_nonzero(fine := loss < ceiling) < rows:
                lost |= ~fine
                path.halt(lost)
                stop = stop or bool(lost.all())
            if taken in tested or (stop and taken < length):
                error = _gaussian_energy(z, path.momentum) + betas * loss - before
                states.append(self._tested(z, loss, gradient, np.where(lost, np.inf, error), rng))
            if patience:
                turned |= ~(np.vecdot((z - start) / self.speeds, path.momentum) > 0) & ~lost
                overdue = taken == patience or (taken * steps > _OVERDUE * self.turns).all()
                if 2 * turned.sum() > rows - lost.sum() or overdue:
                    share = min(rows / 6, 0.5)  # a few chains tell little
                    self.turns, patience = (1 - share) * self.turns + share * taken * steps, 0
            if stop or (taken >= length and not patience):
                break
        self.z, self.loss, self.gradient, _, diverged = states[-1]
        self.gradients += taken
        self.divergences += int(diverged[-self.count :].sum())
        return states

    def _tested(
        self,
        z: np.ndarray,
        loss: np.ndarray,
        gradient: np.ndarray,
        error: np.ndarray,
        rng: np.random.Generator,
    ) -> State:
        """Metropolis's rule, on the error in the energy."""
        sound = error < _DIVERGENCE
        chances = np.where(sound, np.exp(-np.maximum(error, 0)), 0)
        taken = rng.random(len(z)) < chances
        return State(
            np.where(taken[:, None], z, self.z),
            np.where(taken, loss, self.loss),
            np.where(taken[:, None], gradient, self.gradient),
            chances,
            ~sound,
        )


@dataclass
class Tuning:
    """One stage in the tuning of a rung: dual averaging (Hoffman and Gelman) sets its step.

    Every third move is timed, for at most ``patience`` steps.
    """

    walkers: Walkers
    patience: int = MOST_STEPS
    moves: int = 0
    _centre: float = 0.0
    _shortfall: float = 0.0
    _average: float = 0.0
    _sums: np.ndarray = field(default_factory=lambda: np.zeros(()))

    def move(self, potential: Potential, rng: np.random.Generator, deadline: float) -> None:
        walkers = self.walkers
        if not self.moves:
            self._centre = math.log(walkers.steps[0])
        t = self.moves = self.moves + 1
        (state,) = walkers.move(potential, rng, deadline, self.patience if t % 3 == 1 else 0)
        chance = max(np.mean(state.chances - _PENALTY * state.diverged), 0)
        largest = math.log(_LARGEST_TURN / walkers.speeds.max(initial=1))
        self._shortfall += (_ACCEPTANCE - chance - self._shortfall) / (t + 10)
        self._shortfall = max(self._shortfall, (self._centre - largest) / (10 * math.sqrt(t)))
        log_step = self._centre - 10 * math.sqrt(t) * self._shortfall
        if log_step < -200:
            raise ConvergenceError(
                "Hamiltonian Monte Carlo found no step size that works; rescale X and y to order "
                "one, or raise noise."
            )
        self._average += (log_step - self._average) / t**0.75
        walkers.steps = np.full(walkers.count, math.exp(log_step))
        pair = np.array([walkers.z, walkers.z + walkers.betas[:, None] * walkers.gradient], float)
        self._sums = self._sums + np.array([pair.mean(axis=1), (pair**2).mean(axis=1)])

    def finish(self, learn: bool) -> None:
        """Fix the step, and if asked set each coordinate's speed near its posterior deviation.

        For a Gaussian, the deviation of a position over that of its force is its variance, even in
        a short run.
        """
        walkers = self.walkers
        if not self.moves:
            return
        walkers.steps = np.full(walkers.count, math.exp(self._average))
        if not learn or self.moves * walkers.count < _FEWEST_TO_LEARN or not walkers.z.size:
            return
        mean, square = self._sums / self.moves
        of_position, of_force = variances = square - mean**2
        if np.all((variances > 1e-12 * square) & np.isfinite(variances)):
            speeds = (of_position / of_force) ** 0.25
            slower = math.exp(np.log(walkers.speeds[0] / speeds).mean())
            walkers.speeds = np.tile(speeds, (walkers.count, 1))
            walkers.steps, walkers.turns = slower * walkers.steps, slower * walkers.turns
