"""Moves that change the weights and leave the network's output as it is.

Scaling a hidden unit's inputs up and its outputs down changes only the prior. Block updates creep
along such directions when the data are informative, so they get a move of their own.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._codegen.network import CompiledNetwork, Tensors


@dataclass(frozen=True)
class Symmetry:
    """A layer of units. ``axes`` locates them in each tensor; ``lead`` scales against the rest."""

    axes: dict[str, tuple[int, ...]]
    lead: str

    def move(self, model: CompiledNetwork, weights: Tensors, rng: np.random.Generator) -> Tensors:
        """Rotate random pairs of units, then rescale each unit by a Metropolis step."""
        rows = self._rotated(weights, rng)
        energy = {name: np.sum((row / model.scales[name]) ** 2, 1) for name, row in rows.items()}
        A, B = energy.pop(self.lead), sum(energy.values())
        k = 2 * rows[self.lead].shape[1] - sum(row.shape[1] for row in rows.values())

        # The log of the scale has density exp(k s - (A e^2s + B e^-2s) / 2); propose near its mode.
        root = np.sqrt(k**2 + 4 * A * B)
        mode = np.log((k + root) / (2 * A) if k >= 0 else 2 * B / (root - k)) / 2
        spread = np.minimum(1 / np.sqrt(root), 2)

        def excess(s: np.ndarray) -> np.ndarray:
            density = k * s - (A * np.exp(2 * s) + B * np.exp(-2 * s)) / 2
            return density + ((s - mode) / spread) ** 2 / 2

        s = mode + spread * rng.standard_normal(len(A))
        accepted = excess(s) - excess(0 * s) > -rng.standard_exponential(len(A))
        return self._scaled(weights, rows, np.exp(np.where(accepted, s, 0)))

    def holds(self, model: CompiledNetwork, X: np.ndarray, rng: np.random.Generator) -> bool:
        """Whether a random move leaves the outputs as they are, though half of it does not."""
        weights = model.prior(rng)
        rows = self._rotated(weights, rng)
        moved = self._scaled(weights, rows, rng.uniform(2, 3, len(rows[self.lead])))
        half = weights | {self.lead: moved[self.lead]}
        f, whole, part = (model.outputs(w, X) for w in (weights, moved, half))
        return bool(np.abs(whole - f).max() < 1e-11 * np.abs(part - f).max())

    def _rotated(self, weights: Tensors, rng: np.random.Generator) -> Tensors:
        """Each tensor as a matrix with one row for each unit, after the rotation."""
        units = math.prod(weights[self.lead].shape[axis] for axis in self.axes[self.lead])
        first, second = rng.permutation(units)[: units // 2 * 2].reshape(2, -1)
        angle = rng.uniform(0, 2 * np.pi, (units // 2, 1))
        cos, sin, rows = np.cos(angle), np.sin(angle), {}
        for name in self.axes:
            row = rows[name] = self._units_first(weights, name).reshape(units, -1).copy()
            u, v = row[first], row[second]
            row[first], row[second] = cos * u - sin * v, sin * u + cos * v
        return rows

    def _scaled(self, weights: Tensors, rows: Tensors, scale: np.ndarray) -> Tensors:
        moved = dict(weights)
        for name in self.axes:
            moved[name] = np.empty_like(weights[name])
            view = self._units_first(moved, name)
            row = rows[name] * (scale if name == self.lead else 1 / scale)[:, None]
            view[...] = row.reshape(view.shape)
        return moved

    def _units_first(self, weights: Tensors, name: str) -> np.ndarray:
        axes = self.axes[name]
        return weights[name].transpose(
            *axes, *(a for a in range(weights[name].ndim) if a not in axes)
        )


def symmetries(model: CompiledNetwork, X: np.ndarray, rng: np.random.Generator) -> list[Symmetry]:
    """Each group of units between tensors is a candidate, and is tried on the training set."""
    found = []
    for group in sorted(model.net.layers.groups, key=lambda group: min(group.axes.items())):
        axes = {name: tuple(1 + axis for axis in group.axes[name]) for name in sorted(group.axes)}
        if len(axes) > 1 and all(len(each) == group.split for each in axes.values()):
            candidates = (Symmetry(axes, lead) for lead in axes)
            found += [c for c in candidates if c.holds(model, X, rng)][:1]
    return found
