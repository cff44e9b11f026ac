"""What a method or a sampler is given."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from .._base.checks import choice, exact, integer, positive, real_array
from .._base.frames import Names, columns_of, matched
from .._base.futures import checked_executor
from .._networks.network import Network, require_network
from .labels import checked_labels, encode

MSE, CROSS_ENTROPY = "mse", "cross-entropy"
Value = TypeVar("Value")
# Rows are scaled by the root of their noise, so past this ratio some keep under six digits.
_WIDEST_NOISES = 1e20


@dataclass(frozen=True)
class Task:
    """A checked problem. It owns its arrays, and results share them: never write to them.

    ``targets`` has the shape ``(n, *net.output_shape)``. For cross-entropy it holds each point's
    place in ``classes``. ``columns`` are the names in X, if that was a data frame, and
    ``target_columns`` those in y.

    ``noises`` is a noise for each point, as it was passed. If they differ, ``noise`` is the
    smallest positive one, and ``relative`` has each point's over that. A solver then takes either
    the ``variances``, or ``whitened`` rows, which all have the one ``noise``.
    """

    net: Network
    points: np.ndarray
    targets: np.ndarray
    noise: float
    classes: np.ndarray | None = None
    columns: Names = None
    target_columns: Names = None
    order: int | None = None
    seed: int = 0
    executor: Executor | None = None
    noises: np.ndarray | None = None
    relative: np.ndarray | None = None

    @classmethod
    def checked(
        cls,
        net: Any,
        X: Any,
        y: Any,
        *,
        noise: Any,
        loss: Any = MSE,
        order: Any = None,
        seed: Any = 0,
        executor: Any = None,
        zero_noise: bool = False,
    ) -> "Task":
        """Check what a user passed."""
        points = require_network(net).points(X)
        noises, variance = None, 0.0
        if isinstance(noise, list | tuple | range) or getattr(noise, "ndim", 0) > 0:
            noises = _checked_noises(noise, len(points), loss)
        elif not (zero_noise and loss == MSE and exact("noise", noise) == 0):
            variance = float(positive("noise", noise))
        order = None if order is None else integer("order", order, minimum=2)
        if choice("loss", loss, (MSE, CROSS_ENTROPY)) == MSE:
            classes, targets = None, net.targets(y, len(points))
        else:
            classes, targets = encode(y, len(points), math.prod(net.output_shape))
        seed = integer("seed", seed, minimum=0)
        executor = checked_executor(executor)
        points, targets = points.copy(), targets.copy()
        task = cls(
            net,
            points,
            targets,
            variance,
            classes,
            columns_of(X),
            columns_of(y),
            order,
            seed,
            executor,
            noises,
        )
        if noises is not None:
            task = task._with_noises(noises.ravel())
        if not zero_noise:
            task.require_noise("here")
        return task

    def test_points(self, X_test: Any) -> np.ndarray:
        """Checked points. A data frame's columns are put in the order of the task's."""
        return self.net.points(matched(X_test, self.columns, "X_test"), "X_test")

    def test_targets(self, y_test: Any, n: int) -> np.ndarray:
        """Checked targets for n test points, in the form of the task's own."""
        if self.classes is None:
            return self.net.targets(matched(y_test, self.target_columns, "y_test"), n, "y_test")
        places = {label: place for place, label in enumerate(self.classes.tolist())}
        labels = checked_labels(y_test, n, "y_test").tolist()
        if not set(labels) <= set(places):
            raise ValueError(f"y_test must hold one of {list(places)} for each of {n} points.")
        return np.array([places[label] for label in labels])

    def _with_noises(self, each: np.ndarray) -> "Task":
        if np.all(each == each[0]):
            return replace(self, noise=float(each[0]), relative=None)
        least = float(each[each > 0].min())
        return replace(self, noise=least, relative=each / least)

    def with_noise_for_zero(self, small: float) -> "Task":
        """The task with a ``small`` noise on its exact points, and no more than any other has."""
        if self.relative is None:
            return replace(self, noise=self.noise or small)
        each = self.noise * self.relative
        small = min(max(small, each.max() / _WIDEST_NOISES), self.noise)
        return self._with_noises(np.where(each, each, small))

    def require_noise(self, where: str) -> None:
        """Refuse exact observations."""
        if self.noises is None and not self.noise:
            raise ValueError(f"noise must be positive {where}, not 0.")
        if self.exact.any():
            raise ValueError(
                f"noise must be positive {where}, and noise[{self.exact.argmax()}] is zero; raise "
                "it, or use fc.solve with method='auto', 'gp', 'saddle' or 'one-loop'."
            )

    def first(self, count: int) -> "Task":
        """The task on its first points."""
        some = replace(self, points=self.points[:count], targets=self.targets[:count], noises=None)
        if self.relative is None:
            return some
        return some._with_noises(self.noise * self.relative[:count])

    @property
    def exact(self) -> np.ndarray:
        """Whether each point has no noise."""
        return np.broadcast_to(self.variances(len(self.points)) == 0, len(self.points))

    def variances(self, rows: int) -> float | np.ndarray:
        """The noise on each of so many rows, of which a point has one or more; or the only one."""
        if self.relative is None:
            return self.noise
        return (self.noise * self.relative).repeat(rows // len(self.points))

    def whitened(self, array: np.ndarray, axis: int = 0, power: int = 1) -> np.ndarray:
        """Rows along ``axis``, scaled so that each has the one ``noise``, or is exact as it was.

        The ``power`` -1 undoes that.
        """
        if self.relative is None:
            return array
        scales = np.where(self.relative, self.relative, 1) ** (-power / 2)
        scales = scales.repeat(array.shape[axis] // len(self.points))
        return array * scales.reshape(-1, *[1] * (array.ndim - axis - 1))

    @property
    def log_jacobian(self) -> float:
        """The log density of the targets, less that of the whitened targets."""
        if self.relative is None:
            return 0.0
        return float(np.log(self.whitened(np.ones(self.rows))).sum())

    @property
    def loss(self) -> str:
        return MSE if self.classes is None else CROSS_ENTROPY

    @property
    def rows(self) -> int:
        """The number of points times the number of outputs."""
        return len(self.points) * math.prod(self.net.output_shape)

    @property
    def centred(self) -> bool:
        """Whether the mean on new points may be zero by symmetry, and so have no relative error."""
        return not self.points.any() or (self.loss == MSE and not self.targets.any())

    def stand_ins(self, count: int = 16) -> np.ndarray:
        """Stand-ins for new points, with the spread that those have about the points' mean.

        Each entry mixes those of two training points. Fewer than four say too little, and so do
        points that are all the same. The entries are then drawn at the points' scale, or at one.
        """
        rng, n, shape = np.random.default_rng(0), len(self.points), (count, *self.points.shape[1:])
        centre = self.points.mean(axis=0)
        if n < 4 or np.all(self.points == self.points[0]):
            found = centre + (np.sqrt(np.mean(self.points**2)) or 1) * rng.standard_normal(shape)
        else:
            first = np.resize(rng.permutation(n), count)
            one, other = self.points[first], self.points[(first + rng.integers(1, n, count)) % n]
            angles = rng.uniform(0, np.pi / 2, shape)
            mixed = np.cos(angles) * (one - centre) + np.sin(angles) * (other - centre)
            found = centre + math.sqrt((n + 1) / (n - 1)) * mixed
        if n < 4:  # so few may all be positive by chance
            return found
        # An entry that is always positive may stand under a root or a logarithm.
        return np.where((self.points > 0).all(axis=0), abs(found), found)

    def on_stand_ins(
        self, evaluate: Callable[[np.ndarray], Value], count: int = 16
    ) -> tuple[np.ndarray, Value]:
        """Points that stand for new ones, and a function's value on them."""
        try:
            return (points := self.stand_ins(count)), evaluate(points)
        except ValueError:  # the formula is not finite between two points
            return self.points[:count], evaluate(self.points[:count])


def _checked_noises(noise: object, n: int, loss: object) -> np.ndarray:
    if loss == CROSS_ENTROPY:
        raise ValueError(
            "noise must be one number with loss='cross-entropy', where it divides the whole loss; "
            "to weigh a point more, repeat it."
        )
    noises = real_array("noise", noise).copy()
    if noises.shape not in [(n,), (n, 1)]:
        raise ValueError(
            f"noise must be one number, or have one entry for each of the {n} points of X, not the "
            f"shape {noises.shape}."
        )
    if noises.min() < 0:
        raise ValueError(
            f"noise is a variance and cannot be negative, but noise[{noises.argmin()}] is "
            f"{noises.min():g}."
        )
    if noises.any() and noises.max() / _WIDEST_NOISES > noises[noises > 0].min():
        raise ValueError(
            f"The entries of noise differ by more than a factor of {_WIDEST_NOISES:g}, too much "
            "for double precision; drop the noisiest points, or give exact ones a noise of zero."
        )
    noises.flags.writeable = False
    return noises
