"""The one annealer: a ladder of powers of the likelihood, from the prior to the posterior.

Neighbouring rungs swap their chains (parallel tempering, in the alternating order of Syed et al.),
so a chain can leave a mode by way of the prior. With ``Z(beta) = E_prior exp(-beta loss)``, each
two neighbours also give the ratio of their Z, and the logs of the ratios add up to the evidence.
"""

import math
import time

import numpy as np
from scipy.special import logsumexp, softmax

from .._base.errors import ConvergenceError
from .._base.progress import progress
from .leapfrog import Potential
from .walkers import MOST_STEPS, Tuning, Walkers

_SPREAD = 1.0  # the relative deviation of the weights that carry one rung's chains to the next
_SETTLING, _MANY = 12, 128  # moves that tune a rung; so many climbers need half of them
_MOST_RUNGS = 2000
_FIRST_MOVES, _MOST_MOVES = 48, 2**17


class Ladder:
    """``count`` ladders that end at beta = ``top``. Call ``grow`` until they are ``complete``.

    A larger population of ``climbers`` fills the rungs. It is resampled at each, so that a mode
    that few of them find gets its share (population annealing).
    """

    def __init__(
        self,
        potential: Potential,
        size: int,
        count: int,
        climbers: int,
        rng: np.random.Generator,
        top: float = 1,
        patience: int = MOST_STEPS,
    ) -> None:
        self.climbers = Walkers.from_prior(potential, size, max(climbers, count), rng)
        self.climbers.betas = 0 * self.climbers.betas
        self.rungs = self.climbers.some(np.arange(count))
        self.rungs.steps = np.ones(count)  # the prior alone is followed exactly, at any step
        self._losses, self._top, self._moves = self.climbers.loss, top, 0
        self._patience = patience

    @property
    def complete(self) -> bool:
        return self.rungs.betas[-1] == self._top

    def grow(self, potential: Potential, rng: np.random.Generator, deadline: float) -> None:
        """Add a rung, as far above the last as its losses allow; past the deadline, the top one."""
        beta, count = self.rungs.betas[-1], self.climbers.count
        if len(self.rungs.z) > _MOST_RUNGS * self.rungs.count:
            raise ConvergenceError(
                f"The annealing has not reached the posterior in {_MOST_RUNGS} steps; rescale X "
                "and y to order one, or raise noise."
            )
        left = self._top - beta
        rise = left if time.monotonic() > deadline else _rise(self._losses, left)
        shares = np.cumsum(softmax(-rise * self.climbers.loss))
        chosen = np.searchsorted(shares[:-1], (np.arange(count) + rng.random()) / count)
        climbers = self.climbers = self.climbers.some(chosen)
        climbers.betas = np.full(count, self._top if rise == left else beta + rise)
        losses: list[np.ndarray] = []
        settling = _SETTLING if count < _MANY else _SETTLING // 2
        for learn in (True, False):
            tuning = Tuning(climbers, self._patience)
            while tuning.moves < settling and (not losses or time.monotonic() < deadline):
                tuning.move(potential, rng, deadline)
                losses.append(climbers.loss)
            tuning.finish(learn)
        self._losses = np.array(losses[len(losses) // 2 :])
        self.rungs = self.rungs.joined(climbers.some(rng.permutation(count)[: self.rungs.count]))
        self.rungs.gradients += climbers.gradients

    def move(self, potential: Potential, rng: np.random.Generator, deadline: float) -> None:
        """Move every chain, and offer swaps between every other pair of rungs."""
        rungs, count = self.rungs, self.rungs.count
        rungs.move(potential, rng, deadline)
        self._moves += 1
        order = np.arange(len(rungs.z))
        low = order.reshape(-1, count)[self._moves % 2 : -1 : 2].ravel()
        gain = np.diff(rungs.betas[[low, low + count]], axis=0)[0]
        gain *= rungs.loss[low + count] - rungs.loss[low]
        low = low[gain > -rng.standard_exponential(len(low))]
        order[low], order[low + count] = low + count, low
        rungs.z, rungs.loss, rungs.gradient = (
            rungs.z[order],
            rungs.loss[order],
            rungs.gradient[order],
        )


def _rise(losses: np.ndarray, most: float) -> float:
    """The longest step whose weights vary little. A few huge losses only get the weight zero."""
    excess, rise = losses - losses.min(), most
    while (weights := np.exp(-rise * excess)).std() > _SPREAD * weights.mean():
        rise *= 0.8
    return rise


def log_mean(
    potential: Potential,
    size: int,
    count: int,
    climbers: int,
    rng: np.random.Generator,
    *,
    error: float,
    deadline: float,
    top: float = 1,
) -> tuple[float, float]:
    """``log Z(top)`` and its standard error between ``count`` ladders.

    The run grows until that is under ``error``, or until the deadline on the monotonic clock.
    """
    with progress(desc="evidence", unit="move") as bar, np.errstate(all="ignore"):
        ladder = Ladder(potential, size, count, climbers, rng, top)
        while not ladder.complete:
            ladder.grow(potential, rng, deadline)
            bar.update()
        losses: list[np.ndarray] = []
        moves, betas = _FIRST_MOVES, ladder.rungs.betas[::count]
        while True:
            while len(losses) < moves and (not losses or time.monotonic() < deadline):
                ladder.move(potential, rng, deadline)
                losses.append(ladder.rungs.loss.reshape(-1, count))
                bar.update()
            value, spread = _bridged(betas, np.array(losses[len(losses) // 4 :]))
            if len(losses) < _FIRST_MOVES:  # the rungs have not settled
                return value, math.inf
            if spread <= error or len(losses) < moves or moves >= _MOST_MOVES:
                return value, spread
            moves = math.ceil(moves * min(max(1.1 * (spread / error) ** 2, 1.3), 4))


def _bridged(betas: np.ndarray, losses: np.ndarray) -> tuple[float, float]:
    """From losses by (move, rung, ladder). Each two rungs are reweighted to the beta between them.

    The error is the jackknife's, over the ladders.
    """
    half, count = np.diff(betas)[:, None] / 2, losses.shape[2]
    up = logsumexp(-half * losses[:, :-1], axis=0)
    down = logsumexp(half * losses[:, 1:], axis=0)

    def total(ladders: np.ndarray) -> float:
        return float(np.sum(logsumexp(up[:, ladders], 1) - logsumexp(down[:, ladders], 1)))

    without = [total(np.arange(count) != left_out) for left_out in range(count)]
    return total(np.arange(count)), float(np.std(without) * math.sqrt(count - 1))
