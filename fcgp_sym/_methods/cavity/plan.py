"""What a fit settles before its particles move: the sites, their numbers and their coordinates."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._posterior.task import Task
from ...derive._cavity.equations import FEWEST_IN_BULK, LEADERS, WIDE
from .channel import MOST_UNITS, Channel, Pullback, compiled

PARTICLES = 256
PROBES = 32
_MOVES, _PRODUCTS, _STEPS = 200_000, 10**11, 400
_LARGE = 2**16  # products for each particle and step; below this, Python takes much of the time


class Kind(NamedTuple):
    """``repeats`` sites of the network with ``channels`` each, as ``copies`` independent copies."""

    repeats: int
    channels: int
    copies: int


def moves(work: int) -> int:
    """How many moves of single particles a population may make, if each takes so many products.

    On many points, two populations then cost 400 steps of a network of 1,000 units.
    """
    return max(_MOVES, _PRODUCTS // work)


def kinds(channel: Channel, rows: int) -> dict[str, Kind]:
    """The "leaders" and the "bulk", less any that is empty. Only a stored result lacks a bulk."""
    count, units = channel.count, channel.units
    leaders = min(LEADERS, max(2, MOST_UNITS // 4 // units)) if count <= WIDE else 0
    if count < leaders + FEWEST_IN_BULK:
        load = count * max(units / 2, channel.size / 512, 1)
        return {"leaders": Kind(1, count, int(np.clip(PARTICLES / load, 4, 64)))}
    # The bulk's particles act on b together, so they should outnumber its directions or the
    # channels, as far as that leaves them steps enough.
    affordable = moves(rows * units * (rows + 2 * channel.size) // channel.copies) / _STEPS
    together = min(3 * rows / units, 8 * count, affordable)
    particles = max(PARTICLES / math.sqrt(units), together, rows / units / 2, 64)
    found = {"bulk": Kind(count - leaders, 1, 8 * math.ceil(particles / 8))}
    if leaders:
        found["leaders"] = Kind(1, leaders, max(8, int(PARTICLES / math.sqrt(units)) // leaders))
    return found


class Plan:
    """A task in the cavity's terms. It pickles, and depends on nothing but the task.

    ``y`` is a column of the targets less the terms without weights. ``N`` adds the noise's
    ``variances`` to ``F F'``, the covariance of the Gaussian terms beside the channels. Particles
    have ``size`` coordinates.
    If ``basis`` is not None, they lie along its rows: the training outputs depend on no other
    direction, so there the weights follow their prior. ``work`` counts the products in one
    particle's step, and ``dtype`` is their precision.
    """

    def __init__(self, task: Task, basis: np.ndarray | None = None) -> None:
        self.net, self.points, self.rows = task.net, task.points, task.rows
        channel, rng = self.channel, np.random.default_rng(0)
        self.kinds, self.basis = kinds(channel, task.rows), basis
        self.size = channel.size if basis is None else len(basis)
        with np.errstate(all="ignore"):
            offset, F = channel.beside(task.points)
            x = rng.standard_normal((32, channel.size))
            h = channel.bind(task.points, 32)(x)[0]
            variance = channel.count * np.mean(np.sum(h**2, axis=1)) + np.sum(F**2) / task.rows
        if not (np.isfinite(variance) and np.isfinite(offset).all()):
            raise ValueError(
                "X holds a point at which the network's output is NaN or overflows; rescale, or "
                "drop the points outside the formula's domain."
            )
        # Below these fractions of the prior variance, rounding would swamp the noise.
        least = (1e-11 if "bulk" in self.kinds else 1e-7) * float(variance)
        self.noise = max(task.noise, least)
        self.y = task.targets.reshape(-1, 1) - offset
        self.variances = np.maximum(task.variances(task.rows), np.full(task.rows, least))
        self.F, self.N = F, np.diag(self.variances) + F @ F.T
        self.probes = task.stand_ins(PROBES)
        self.work = h[0].size * (task.rows + 2 * channel.size)
        if basis is not None:
            self.work += 2 * basis.size
        self.large = self.work >= _LARGE
        single = self.large and self._single_serves(x, h)
        self.dtype: np.dtype = np.dtype("float32" if single else "float64")

    @property
    def particles(self) -> int:
        return sum(kind.copies * kind.channels for kind in self.kinds.values())

    def _single_serves(self, x: np.ndarray, h: np.ndarray) -> bool:
        """Whether its rounding of the channels' covariance stays below a tenth of the noise.

        That covariance is the prior's, and at most what one particle adds that carries all of y.
        Rounding is random, so its largest eigenvalue is its trace's over the root of the size.
        """
        with np.errstate(all="ignore"):
            rough = self.channel.bind(self.points, len(x), single=True)(x)[0]
            lost = np.sum(abs(rough**2 - h**2)) * self.channel.count * self.channel.copies / len(x)
        lost += (
            np.finfo(np.float32).eps
            * np.sum(self.y**2)
            * min(self.particles / self.channel.count, 1)
        )
        return bool(lost / math.sqrt(self.rows) < self.noise / 10 and 1e-20 < self.noise < 1e20)

    @property
    def channel(self) -> Channel:
        return compiled(self.net)

    @property
    def tilted(self) -> bool:
        """Whether particles with a large readout are drawn more often, and weigh less."""
        return "leaders" not in self.kinds and bool(self.channel.integrated)

    def label(self, name: str, odds: np.ndarray) -> dict[str, float] | None:
        """The symbols in the labels' probability, of which ``odds`` has theta and nu.

        None if all channels are of one kind.
        """
        if len(self.kinds) == 1:
            return None
        C, k = self.kinds["bulk"].repeats, self.kinds["leaders"].channels
        return {"e": float(name == "leaders"), "theta": odds[0], "nu": odds[1], "C": C, "k": k}

    def bind(self, count: int) -> Callable[[np.ndarray], tuple[np.ndarray, Pullback]]:
        """h on the training points and its pullback, for ``count`` particles."""
        features = self.channel.bind(self.points, count, single=self.dtype == np.float32)
        if self.basis is None:
            return features
        basis = self.basis.astype(self.dtype, copy=False)

        def along_basis(x: np.ndarray) -> tuple[np.ndarray, Pullback]:
            h, pullback = features(x @ basis)
            return h, lambda force: pullback(force).astype(basis.dtype, copy=False) @ basis.T

        return along_basis

    def whole(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """All of the particles' weights, with the other directions drawn from the prior."""
        if self.basis is None:
            return x.astype(float)
        free = rng.standard_normal((len(x), self.channel.size))
        return free + (x - free @ self.basis.T) @ self.basis


def felt_directions(task: Task) -> np.ndarray | None:
    """An orthonormal basis of the gradients' span, if that leaves out many of a channel's weights.

    With fewer points than inputs, this is the span of the data.
    """
    channel, rng = compiled(task.net), np.random.default_rng(0)
    count = min(channel.size, 3 * task.rows) + 16
    if channel.size < max(1.5 * task.rows, 32):
        return None
    # Small weights too, since a saturated unit hides its points.
    x = rng.standard_normal((count, channel.size)) * 10 ** rng.uniform(-4, 0, (count, 1))
    with np.errstate(all="ignore"):
        h, pullback = channel.bind(task.points, count)(x)
        slopes = pullback(rng.standard_normal(h.shape))
    if not np.isfinite(slopes).all():
        return None
    lengths = np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-100)
    _, values, basis = np.linalg.svd(slopes / lengths, full_matrices=False)
    rank = int(np.sum(values > 1e-11 * values[0]))
    return basis[:rank] if 0 < rank < 0.75 * (count - 16) else None
