"""The compiled network: its value, its gradient, and its weights packed into one vector."""

import math
from functools import cached_property, lru_cache

import numpy as np

from .._base.blocks import blocks
from .._formulas.formula import Formula
from .einsum import contract
from .indexed import DRAW, Affine, Program

Tensors = dict[str, np.ndarray]  # by name, each with a leading axis of draws


class CompiledNetwork:
    """The forward pass and gradient of a network, and what its formula is linear in.

    ``readout`` lists tensors in which it is affine all together, from the output down.
    """

    def __init__(self, net: Formula) -> None:
        net.require_numbers()
        self.net, self.program = net, Program.of(net)
        self.shapes = {w.name: tuple(map(int, w.shape)) for w in net.weights}
        self.scales = {w.name: math.sqrt(w.variance) for w in net.weights}
        self.size = sum(map(math.prod, self.shapes.values()))
        used = {w.name for layer in net.layers for w in layer.weights}
        linear = [w.name for w in net.layers.linear_in]
        self.linear = [name for name in self.shapes if name in linear or name not in used]
        self.linear_in_input = self.program.degree([net.input.name]) == 1
        self.readout: list[str] = []
        for name in linear:
            if self.program.degree([name]) == self.program.degree([*self.readout, name]) == 1:
                self.readout.append(name)

    @cached_property
    def affine(self) -> Affine:
        """The formula as a function of the readout, in units of its first tensor's scale."""
        unit = self.scales[self.readout[0]]
        relative = {name: self.scales[name] / unit for name in self.readout}
        return self.program.affine({name: 1 if r == 1 else r for name, r in relative.items()})

    def prior(self, rng: np.random.Generator, count: int = 1) -> Tensors:
        """Independent draws of the weights."""
        z = rng.standard_normal((count, self.size))
        return {
            name: self.scales[name] * z[:, span].reshape(-1, *self.shapes[name])
            for name, span in self.spans(list(self.shapes)).items()
        }

    def spans(self, names: list[str]) -> dict[str, slice]:
        """Where these tensors lie, when they are laid end to end."""
        ends = np.cumsum([0, *(math.prod(self.shapes[name]) for name in names)]).tolist()
        return dict(zip(names, map(slice, ends, ends[1:]), strict=True))

    def arrays(self, weights: Tensors, X: np.ndarray) -> Tensors:
        """The arguments of the program."""
        return weights | {self.net.input.name: X}

    def outputs(self, weights: Tensors, X: np.ndarray) -> np.ndarray:
        """``f`` at (draws, points, *outputs), with working memory that grows with neither."""
        count = len(next(iter(weights.values())))
        f = np.empty((count, len(X), *self.net.output_shape))
        with np.errstate(all="ignore"):  # a Piecewise also evaluates the cases that it discards
            for points in blocks(len(X), max(self.program.width, X[0].size)):
                part = X[points]
                for draws in blocks(count, max(self.size, self.program.width * len(part))):
                    some = {name: tensor[draws] for name, tensor in weights.items()}
                    f[draws, points] = self.program(self.arrays(some, part))
        return f

    def coefficients(self, weights: Tensors) -> np.ndarray:
        """``B`` at (*outputs, 1 + entries) for one draw, where ``f(x) = B @ [1, *x]``."""
        net = self.net
        arrays = self.arrays(weights, np.zeros((1, *net.input_shape)))
        slope = sum(
            contract(
                term.factors,
                (DRAW, *self.program.free_labels, *term.axes),
                (1, *net.output_shape, *net.input_shape),
            )
            for term in self.program.linear_terms(arrays, net.input.name)
        )
        offset = self.program(arrays)[0, 0, ..., None]
        return np.concatenate([offset, np.reshape(slope, (*net.output_shape, -1))], axis=-1)


@lru_cache(maxsize=32)
def compiled(net: Formula) -> CompiledNetwork:
    """Generated code does not pickle, so each process builds its own."""
    return CompiledNetwork(net)


def require_finite(f: np.ndarray, name: str = "X") -> np.ndarray:
    """Return a network's outputs if they are all numbers."""
    if not np.isfinite(f).all():
        raise ValueError(
            f"{name} holds a point at which the network's output is NaN or overflows; rescale, or "
            "drop the points outside the formula's domain."
        )
    return f
