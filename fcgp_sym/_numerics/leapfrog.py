"""The one integrator of Hamilton's equations, for the energy ``|z|^2/2 + |p|^2/2 + beta loss(z)``.

The Gaussian part of the motion is a rotation in phase space, and is followed exactly. The loss
kicks the momentum between rotations. A rotation by an angle is made of three shears: a kick of
``-tan(angle/2) z``, a drift of ``sin(angle) p``, and that kick again.
"""

from collections.abc import Callable

import numpy as np

# Rows of coordinates, to each row's loss and gradient. A row that is not finite harms no other.
Potential = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Leapfrog:
    """Trajectories that move together, one a row. Each coordinate turns by its own angle a step."""

    def __init__(
        self,
        potential: Potential,
        z: np.ndarray,
        gradient: np.ndarray,
        momentum: np.ndarray,
        angles: np.ndarray,
        betas: np.ndarray,
    ) -> None:
        self._potential, self._start, self._z = potential, z, z
        self._drift, self._spring = np.sin(angles), 2 * np.tan(angles / 2)
        self._kick = betas[:, None].astype(z.dtype) * angles
        self._push = self._spring * z + self._kick * gradient
        self._momentum = momentum + self._push / 2

    def step(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The new positions, with their losses and gradients."""
        self._momentum -= self._push
        z = self._z = self._z + self._drift * self._momentum
        loss, gradient = self._potential(z)
        self._push = self._spring * z
        self._push += self._kick * gradient
        return z, loss, gradient

    @property
    def momentum(self) -> np.ndarray:
        return self._momentum - self._push / 2

    def halt(self, rows: np.ndarray) -> None:
        """Park some trajectories at their start, where the potential is cheap and finite."""
        self._z[rows] = self._start[rows]
        for array in (self._momentum, self._push, self._spring, self._kick):
            array[rows] = 0
