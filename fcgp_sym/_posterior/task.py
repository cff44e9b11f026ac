"""What a method or a sampler is given."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._base.checks import choice, exact, integer, positive
from .._base.frames import Names, columns_of
from .._networks.network import Network, require_network
from .labels import encode

MSE, CROSS_ENTROPY = "mse", "cross-entropy"
Value = TypeVar("Value")


@dataclass(frozen=True)
class Task:
    """A checked problem. It owns its arrays, and results share them: never write to them.

    ``targets`` has the shape ``(n, *net.output_shape)``. For cross-entropy it holds each point's
    place in ``classes``. ``columns`` are the names in X, if that was a data frame, and
    ``target_columns`` those in y.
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
        interpolates = zero_noise and loss == MSE and exact("noise", noise) == 0
        variance = 0.0 if interpolates else float(positive("noise", noise))
        order = None if order is None else integer("order", order, minimum=2)
        if choice("loss", loss, (MSE, CROSS_ENTROPY)) == MSE:
            classes, targets = None, net.targets(y, len(points))
        else:
            classes, targets = encode(y, len(points), math.prod(net.output_shape))
        seed = integer("seed", seed, minimum=0)
        if not (executor is None or isinstance(executor, Executor)):
            raise ValueError(
                f"executor must be a concurrent.futures.Executor or None, not {executor!r}; for a "
                "Dask client, pass client.get_executor()."
            )
        points, targets = points.copy(), targets.copy()
        return cls(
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
        )

    @property
    def loss(self) -> str:
        return MSE if self.classes is None else CROSS_ENTROPY

    @property
    def rows(self) -> int:
        """The number of points times the number of outputs."""
        return len(self.points) * math.prod(self.net.output_shape)

    def stand_ins(self, count: int = 16) -> np.ndarray:
        """Stand-ins for new points, with the spread that those have about the points' mean.

        Each entry mixes those of two training points. Fewer than four say too little, and then the
        entries are drawn at the points' scale.
        """
        rng, n, shape = np.random.default_rng(0), len(self.points), (count, *self.points.shape[1:])
        centre = self.points.mean(axis=0)
        if n < 4:
            return centre + np.sqrt(np.mean(self.points**2)) * rng.standard_normal(shape)
        first = np.resize(rng.permutation(n), count)
        one, other = self.points[first], self.points[(first + rng.integers(1, n, count)) % n]
        angles = rng.uniform(0, np.pi / 2, shape)
        mixed = np.cos(angles) * (one - centre) + np.sin(angles) * (other - centre)
        found = centre + math.sqrt((n + 1) / (n - 1)) * mixed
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
