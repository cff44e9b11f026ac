"""One chain of Langevin dynamics with momentum: a gradient a step, and no accept step.

The scheme is BAOAB (Leimkuhler and Matthews, 2013). With the energy ``|z|^2 / 2 + loss`` and a
``move`` for each weight, a step is

    p -= move * gradient;  z += move * p / 2;  p = keep * p + noise;  z += move * p / 2

An accept step would need ever shorter moves as the number of weights grows. Without it the moves
stay long, and leave a bias, which the run measures. The constants here set only its size.

The cavity's ``Particles`` take the same scheme, but share only its friction: they move under a
matrix metric, with clipped kicks, and tune their step for ever. Here the step is fixed after the
warm-up, since its bias could not be measured otherwise.
"""

import math
import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..._base.errors import ConvergenceError
from ..._base.threads import one_blas_thread
from ..._codegen.network import Tensors, require_finite
from ..._posterior.softmax import probabilities
from ..._posterior.state import Stateful
from ..._posterior.task import MSE
from ..likelihood import Collapsed, Likelihood
from ..rounded.codes import decoded, encoded, levels_for, quick_normals
from ..rounded.principal import split
from ..rounded.target import CODES, EVERY, Rounded
from ..target import part

COURANT = 1.4  # the step times the frequency of the stiff modes; 2 is the limit of stability
CAUTION = 3  # a class moves at the speed 1 / sqrt(1 + CAUTION * its mean squared gradient)
FRICTION = 0.6
_LEADS = 6  # a unit is slowed from so many times the usual squared gradient
_MEMORY = 0.9  # of that gradient's running mean
_FEWEST_WEIGHTS = 16  # in a unit that can be slowed; the gradient of fewer is too noisy
COOLING = 16  # steps
_RETREATS = 20
_ROUNDING, _MANY = 0.01, 2**19  # what rounding may add to f^2, from so many weights on
_OF_NOISE = 0.1  # and to the fitted f^2 on the training points, as a share of the noise


class Chain(Stateful):
    """It starts from the prior, and pickles between any two calls.

    ``probes`` are points in the target's frame. ``step`` is the move of a weight that the data do
    not see; if it is not given, the warm-up finds it.
    """

    def __init__(
        self, target: Rounded, probes: np.ndarray, seed: np.random.SeedSequence, step: float | None
    ) -> None:
        self.target, self._probes, self._rng = target, probes, np.random.default_rng(seed)
        self._type = np.float32 if target.single else np.float64
        self._z, self._p = self._rng.standard_normal((2, target.size), self._type)
        self._wanted, self.step = step, min(0.1, step or 1)
        self.losses: list[float] = []  # those of the warm-up
        self.steps = self._draws = self._retreats = 0
        self._squares, self._stiffness = np.zeros(target.frame.classes), np.zeros(2)
        self._loads = {
            at: np.ones((cut[0], 1, 1), self._type)
            for at, (name, cut) in enumerate(
                zip(target.exact.moving.spans, target.frame.cuts, strict=True)
            )
            if name not in target.frame.views and cut[1] >= _FEWEST_WEIGHTS
        }
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._coarseness, self._variances = math.nan, np.zeros(())

    @cached_property
    def _own(self) -> Likelihood:
        return self.target.quick()

    def _pull(self) -> tuple[float, np.ndarray]:
        """The loss and its gradient. From where they overflow, the chain retreats and slows."""
        while True:
            loss, gradient = self._own(self._z[None])
            gradient = gradient[0].astype(self._type, copy=False)
            if np.isfinite(loss[0] + np.vdot(gradient, gradient)):
                return loss[0] / self.target.temperature, gradient / self.target.temperature
            if self._last is None or self._retreats == _RETREATS:
                raise ConvergenceError(
                    "The loss or its gradient overflowed; rescale X and y to order one, raise "
                    "noise, or lower step_size."
                )
            self._z, self._retreats = self._last[0], self._retreats + 1
            self._p, self.step = self._noise(), self.step / 2

    def _noise(self) -> np.ndarray:
        return quick_normals(self._rng.bit_generator, self.target.size).astype(
            self._type, copy=False
        )

    def _speeds(self) -> np.ndarray:
        return self.target.frame.spread(((1 + CAUTION * self._squares) ** -0.5).astype(self._type))

    def _braked(self, speeds: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The speeds, lowered for the few units on which the loss has lately pulled far harder.

        Above the first layer, one unit can grow until it carries the whole fit, and the common step
        would shake it apart. A speed that depends on the state weighs such a leader by about the
        factor that slows it; that is assumed to be small beside what the leader gains in the loss,
        and is not in the run's error.
        Rotated tensors are left alone: their leaders are many, and mix better at full speed.
        """
        if not self._loads:
            return speeds
        cuts, speeds = self.target.frame.cuts, speeds.copy()
        own, pulls = split(speeds, cuts), split(gradient, cuts)
        for at, load in self._loads.items():
            squares = np.sum(pulls[at] ** 2, axis=1, keepdims=True)
            load += (1 - _MEMORY) * (squares / (squares.mean() or 1) - load)
            own[at] *= np.sqrt(_LEADS / np.maximum(load, _LEADS))
        return speeds

    def _move(self, gradient: np.ndarray, speeds: np.ndarray, step: float) -> None:
        keep, move = math.exp(-FRICTION * step), step * speeds
        self._last, self.steps = (self._z, gradient), self.steps + 1
        kicked = self._p - move * (self._z + gradient)
        self._p = keep * kicked + math.sqrt(1 - keep**2) * self._noise()
        self._z = self._z + move / 2 * (kicked + self._p)

    def warm(self, steps: int, deadline: float) -> None:
        """Cool from a loss of about one for each target, and learn the speeds and the step."""
        for _ in range(steps):
            loss, gradient = self._pull()
            self.losses.append(float(loss))
            rows, done = self.target.task.rows, len(self.losses)
            gradient *= (rows / max(rows, self.losses[0])) ** max(1 - done / COOLING, 0)
            speeds = self._learn(gradient, rate=max(3 / (2 + done), 0.15))
            self._move(gradient, speeds, self.step)
            if time.time() > deadline:
                return

    def _learn(self, gradient: np.ndarray, rate: float) -> np.ndarray:
        """Give this gradient a share in the speeds and in the step; returns the speeds."""
        squares = self.target.frame.means(gradient**2)
        self._squares = np.maximum((1 - rate) * self._squares + rate * squares, squares / 4)
        speeds = self._braked(self._speeds(), gradient)
        if self._last is not None:
            moved, change = self._z - self._last[0], gradient - self._last[1]
            met = np.vdot(speeds * change, speeds * change), abs(np.vdot(change, moved))
            self._stiffness = (1 - rate) * self._stiffness + met
            # The squared frequency of the prior is one, and the loss adds that of its stiff modes.
            frequency = math.sqrt(1 + self._stiffness[0] / (self._stiffness[1] or 1))
            self.step = min(self._wanted or COURANT / frequency, 1.3 * self.step)
        return speeds

    def follow(self, chains: Sequence["Chain"]) -> None:
        """Take the most careful step and speeds of these, so that all come to have one bias."""
        self._squares = np.max([chain._squares for chain in chains], axis=0)
        self.step = min(chain.step for chain in chains)

    def draw(self, draws: int, stride: int, halvings: int, deadline: float) -> Tensors:
        """Up to so many draws, ``stride`` whole steps apart, with the step and the rounding halved
        some times. They come with the series that are watched."""
        if math.isnan(self._coarseness):
            self._calibrate()
        found, speeds = [], self._speeds()
        for _ in range(draws):
            for _ in range(stride * 2**halvings):
                loss, gradient = self._pull()
                self._move(gradient, self._braked(speeds, gradient), self.step / 2**halvings)
                if time.time() > deadline:
                    break
            code, z = self._rounded(self._coarseness / 2**halvings)
            found.append(self._watched(code, z) | {"watch/loss": np.array([loss])})
            if time.time() > deadline:
                break
        return {key: np.concatenate([one[key] for one in found]) for key in found[0]}

    def _rounded(self, coarseness: float) -> tuple[bytes, np.ndarray]:
        """The code of the weights, and the row of weights that it stands for."""
        assert self._last is not None
        cuts = self.target.frame.cuts
        code = encoded(self._z, levels_for(self._last[1], coarseness, cuts), cuts)
        return code, decoded(code, cuts)[None]

    def _calibrate(self) -> None:
        """Find a rounding that changes f by little. Its bias goes as the change squared."""
        own, task = self._own, self._own.task
        exact = own.kept(self._z[None], self._rng)
        some = task.points[:: math.ceil(len(task.points) / len(self._probes))]
        new, fitted = (require_finite(own.means(exact, X)) for X in (self._probes, some))
        size = np.mean(own.outputs(exact, self._probes) ** 2)
        allowed = _ROUNDING * min(own.size / _MANY, 1) * size
        allowed_fitted = _OF_NOISE * task.noise * self.target.temperature
        self._coarseness = 0.1 * math.sqrt(np.mean(self.target.frame.spread(self._squares))) or 1
        for _ in range(3):
            z = self._rounded(self._coarseness)[1]
            moved = {f"draws/{name}": w for name, w in own.weights(z).items()}
            excess = np.mean((own.means(exact | moved, self._probes) - new) ** 2) / allowed
            if task.loss == MSE:
                change = own.means(own.kept(z, self._rng), some) - fitted
                excess = max(excess, np.mean(change**2) / allowed_fitted)
            self._coarseness /= math.sqrt(np.clip(np.nan_to_num(excess, nan=1), 1e-2, 1e6))

    def _watched(self, code: bytes, z: np.ndarray) -> Tensors:
        own, kept = self._own, self._own.kept(z, self._rng)
        means = require_finite(own.means(kept, self._probes))
        found = {key: kept[key].astype(self._type) for key in self.target.shapes if key != CODES}
        found |= {CODES: np.array([code], dtype=object), "watch/means": means}
        if self._draws % EVERY == 0:
            self._variances = np.zeros_like(means)
            if isinstance(own, Collapsed):
                self._variances += own.variances(part(kept, "draws"), self._probes)
        self._draws += 1
        if own.task.loss != MSE:
            found["watch/probabilities"] = probabilities(means.reshape(*means.shape[:2], -1))
        return found | {"watch/variances": self._variances}


def advanced(chain: Chain, method: str, until: float, *arguments: int) -> tuple[Chain, Tensors]:
    """``warm`` or ``draw``, as a task for an executor. Deadlines here are of ``time.time``."""
    with one_blas_thread(), np.errstate(all="ignore"):
        return chain, getattr(chain, method)(*arguments, until)
