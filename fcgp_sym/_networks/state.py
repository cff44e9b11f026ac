"""Weights as users hold them: a dict of arrays, which may be a PyTorch model's state."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import plain, real_array

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class State:
    """How a model's ``state_dict()`` differs from its formula's tensors. It is empty for others.

    ``shapes`` has those that differ: where the model has flattened some axes into one, the formula
    keeps them apart. ``constants`` has the model's other entries, each with the value that the
    formula holds, or with None if the output does not depend on it.
    """

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    constants: dict[str, np.ndarray | None] = field(default_factory=dict)

    def checked(
        self, weights: Mapping[str, ArrayLike], shapes: Shapes, what: str
    ) -> dict[str, np.ndarray]:
        """An array for each of the formula's ``shapes``. ``what`` is the argument's name."""
        held = {**shapes, **self.shapes}
        wanted = ", ".join(f"{name!r} of shape {shape}" for name, shape in held.items())
        if not isinstance(weights, Mapping):
            raise ValueError(
                f"{what} must be a dict of arrays, not a {type(weights).__name__}; "
                f"net has {wanted}."
            )
        for name in (name for name in weights if name not in shapes):
            if name not in self.constants:
                raise ValueError(f"{what} has the unknown key {name!r}; net has {wanted}.")
            fixed = self.constants[name]
            if fixed is not None and not np.array_equal(plain(weights[name]), fixed):
                raise ValueError(
                    f"{what}[{name!r}] has changed since the import, and net holds it as a "
                    "constant. Import the model again, or leave that entry out."
                )
        arrays = {}
        for name, shape in shapes.items():
            if name not in weights:
                raise ValueError(f"{what} lacks {name!r}; net has {wanted}.")
            array = real_array(f"{what}[{name!r}]", weights[name])
            if array.shape not in (shape, held[name]) and (array.shape, shape) != ((), (1,)):
                raise ValueError(
                    f"{what}[{name!r}] must have shape {held[name]}, not {array.shape}."
                )
            arrays[name] = array.reshape(shape)
        return arrays

    def as_held(self, arrays: Mapping[str, np.ndarray], *leading: int) -> dict[str, np.ndarray]:
        """The formula's arrays in the model's shapes, after some ``leading`` axes."""
        return {
            name: array.reshape((*leading, *self.shapes[name])) if name in self.shapes else array
            for name, array in arrays.items()
        }
