"""A network as the samplers see it: the arrays of its weights, and its compiled formula."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._codegen.einsum import contract
from .._codegen.indexed import DRAW, Program, degree
from .._networks.network import Network

Tensors = dict[str, np.ndarray]  # by name, each with a leading axis of draws
BATCH = 2**21  # how many numbers one step of a batched evaluation may hold


def batches(count: int, each: int) -> Iterator[slice]:
    """Split ``count`` items of ``each`` numbers into slices of bounded size."""
    step = max(1, BATCH // each)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class Model:
    """The forward pass and gradient of a network, and what its formula is linear in."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.shapes = {w.name: tuple(map(int, w.shape)) for w in net.weights}
        self.scales = {w.name: math.sqrt(w.variance) for w in net.weights}
        self.size = sum(map(math.prod, self.shapes.values()))
        self.linear = [w.name for w in net.weights if degree(net.expr, w) == 1]
        self.linear_in_input = degree(net.expr, net.input) == 1
        free = {} if net.output is None else {net.output[0]: net.output_shape[0]}
        self.program = Program(net.expr, free)

    def prior(self, rng: np.random.Generator, count: int = 1) -> Tensors:
        """Independent draws of the weights."""
        return self.unpack(rng.standard_normal((count, self.size)))

    def unpack(self, z: np.ndarray) -> Tensors:
        """Split rows of ``size`` numbers into tensors, each times its prior standard deviation."""
        tensors, start = {}, 0
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            tensors[name] = self.scales[name] * z[:, start:stop].reshape(-1, *shape)
            start = stop
        return tensors

    def span(self, name: str) -> slice:
        """Where a tensor lies in a row of ``unpack``."""
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        position = list(self.shapes).index(name)
        return slice(sum(sizes[:position]), sum(sizes[: position + 1]))

    def arrays(self, weights: Tensors, X: np.ndarray) -> Tensors:
        """The arguments of the program."""
        return weights | {self.net.input.name: X}

    def outputs(self, weights: Tensors, X: np.ndarray) -> np.ndarray:
        """``f`` at (draws, points, *outputs), with working memory that grows with neither."""
        count = len(next(iter(weights.values())))
        f = np.empty((count, len(X), *self.net.output_shape))
        with np.errstate(all="ignore"):  # a Piecewise also evaluates the cases that it discards
            for points in batches(len(X), max(self.program.width, X[0].size)):
                part = X[points]
                for draws in batches(count, max(self.size, self.program.width * len(part))):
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
def compiled(net: Network) -> Model:
    """A network's ``Model``. Generated code does not pickle, so each process builds its own."""
    return Model(net)


def require_finite(f: np.ndarray, name: str = "X") -> np.ndarray:
    """Return a network's outputs if they are all numbers."""
    if not np.isfinite(f).all():
        raise ValueError(
            f"{name} holds a point at which the network's output is NaN or overflows; rescale, or "
            "drop the points outside the formula's domain."
        )
    return f


@dataclass(frozen=True)
class Problem:
    """The posterior ``prior(weights) exp(-|f(X) - y|^2 / (2 noise))``, and a chain's settings."""

    net: Network
    X: np.ndarray
    y: np.ndarray
    noise: float
    draws: int
    warmup: int
    thin: int | None
    step_size: float | None

    def energy(self, model: Model, z: np.ndarray) -> tuple[np.ndarray, float]:
        """The gradient and the value of minus the log posterior, at weights ``unpack(z)``."""
        f, pullback = model.program.with_gradient(model.arrays(model.unpack(z[None]), self.X))
        error = f - self.y
        gradients = pullback(error / self.noise, list(model.shapes))
        force = np.concatenate([model.scales[name] * g.ravel() for name, g in gradients.items()])
        return z + force, float(z @ z + np.vdot(error, error) / self.noise) / 2


class State(NamedTuple):
    """One draw. ``means`` may give one tensor's exact mean, conditional on all the others.

    The output is linear in that tensor, so its mean averages it out of a prediction exactly.
    """

    weights: Tensors
    means: Tensors
