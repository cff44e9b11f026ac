"""Whole networks, put together from stored particles.

The cavity's channels are independent, while those of one network fit the targets together. So the
channels of a draw first take some steps on the network's own posterior, and its linear weights are
then drawn given the others.

With a linear readout the work of those steps is bounded, which leaves none for 1,000 units on 1,000
digits. Such draws miss the targets by more than the posterior does, unless there are many more
channels than points.
"""

from collections.abc import Callable

import numpy as np

from ..._base.checks import fits_in_memory
from ..._codegen.channel import gaussian_rest
from ..._codegen.network import Tensors, compiled
from ..._posterior.ridge import Ridge
from .channel import Pullback
from .dynamics import COURANT, Particles
from .plan import Plan

_STEPS, _WORK = 200, 2**30  # the most steps of one draw, and the most products in them
_KEPT = 0.9  # of the momentum in a step, so that the energy of the first misfit drains in time


class Given:
    """The linear model that is left, given the nonlinear weights of some networks.

    Its weights are the channels' readouts, and then those of the terms beside the channels.
    """

    def __init__(self, plan: Plan, h: np.ndarray, count: int) -> None:
        self._plan, self._scale = plan, plan.variances[:, None] ** -0.5
        H = plan.channel.dense(h.astype(float), count)
        self._y, self._shape = np.broadcast_to(plan.y, (count, *plan.y.shape)), H.shape
        if not plan.channel.integrated:
            self._y, H = self._y - H.sum(axis=1)[..., None], H[:, :0]
        # The last column, of zeros, keeps a model without linear weights from being empty.
        beside = np.pad(plan.F, [(0, 0), (0, 1)])
        J = np.concatenate([H.mT, np.broadcast_to(beside, (count, *beside.shape))], axis=2)
        self._ridge, self._readouts = Ridge(self._scale * J, 1), H.shape[1]

    def force(self) -> np.ndarray:
        """The gradient of the log likelihood in h."""
        mean, u = self._ridge.solve(self._scale * self._y)
        if self._readouts:
            force = (u * mean.mT - self._ridge.gain())[..., : self._readouts] * self._scale
        else:
            force = np.broadcast_to((u * self._scale).mT, self._shape).mT
        return self._plan.channel.folded(force.mT)

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The readouts and the other linear weights: a draw of the prior, moved to fit the data."""
        J = self._ridge.J
        prior = rng.standard_normal((len(J), J.shape[2], 1))
        missed = self._scale * self._y - J @ prior + rng.standard_normal(self._y.shape)
        drawn = (prior + self._ridge.solve(missed)[0])[..., 0]
        return drawn[:, : self._readouts], drawn[:, self._readouts : -1]


def _relaxed(
    plan: Plan,
    features: Callable[[np.ndarray], tuple[np.ndarray, Pullback]],
    x: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    # A network's few collective modes are stiffer than the moves of its many weights show.
    channels, particles = plan.channel.count, Particles(x, rng, COURANT / 2)
    work = channels * (plan.work + plan.rows * plan.channel.units * min(channels, plan.rows))
    # Without a readout, nothing but these steps makes the channels fit together.
    for _ in range(min(_STEPS, _WORK // work) if plan.channel.integrated else _STEPS):
        h, pullback = features(particles.x)
        particles.move(pullback(Given(plan, h, len(x) // channels).force()), _KEPT)
    return particles.x


def networks(plan: Plan, x: np.ndarray, rng: np.random.Generator) -> Tensors:
    """The tensors of the networks whose channels follow each other in x."""
    channel, model, count = plan.channel, compiled(plan.net), len(x) // plan.channel.count
    floats = len(x) * plan.rows * (6 * channel.units + 2 * channel.width)
    fits_in_memory("One network on the training points", floats, "use channels(draws)")
    features = plan.bind(len(x))
    with np.errstate(all="ignore"):
        x = _relaxed(plan, features, x.astype(plan.dtype), rng)
        readouts, beside = Given(plan, features(x)[0], count).draw(rng)
    own = channel.weights(plan.whole(x, rng)) | channel.readout(readouts.reshape(len(x), -1))
    found = gaussian_rest(plan.net).unpack(beside)
    for name, tensor in own.items():
        shape, axes = model.shapes[name], channel.axes.get(name, ())
        order = [*axes, *(axis for axis in range(len(shape)) if axis not in axes)]
        tensor = tensor.reshape(count, *(shape[axis] for axis in order))
        found[name] = np.moveaxis(tensor, range(1, tensor.ndim), [1 + axis for axis in order])
    unused = model.packing(name for name in model.shapes if name not in found)
    found |= unused.unpack(rng.standard_normal((count, unused.size)))
    return {name: found[name] for name in model.shapes}
