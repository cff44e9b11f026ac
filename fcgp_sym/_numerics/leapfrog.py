"""The one integrator of Hamilton's equations, for the energy ``|z|^2/2 + |p|^2/2 + beta loss(z)``.

The Gaussian part of the motion is a rotation in phase space, and is followed exactly. The loss
kicks the momentum between rotations.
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
        self._potential, self._start = potential, z
        self._turn, self._kick = np.exp(-1j * angles), betas[:, None] * angles
        self._push = self._kick * gradient
        self._phase = z + 1j * (momentum + self._push / 2)
        self._momentum = self._phase.imag

    def step(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The new positions, with their losses and gradients."""
        self._momentum -= self._push
        self._phase *= self._turn
        z = self._phase.real.copy()
        loss, gradient = self._potential(z)
        self._push = self._kick * gradient
        return z, loss, gradient

    @property
    def momentum(self) -> np.ndarray:
        return self._momentum - self._push / 2

    def halt(self, rows: np.ndarray) -> None:
        """Park some trajectories at their start, where the potential is cheap and finite."""
        self._phase[rows], self._turn[rows] = self._start[rows], 1
        self._kick[rows] = self._push[rows] = 0
