"""One chain: run a sampler, and keep of each draw only what the results need."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.errors import ConvergenceError
from .._base.threads import one_blas_thread
from .._networks.hidden import find_hidden_layer, hidden_layer
from .._networks.network import Network
from .gibbs import gibbs
from .langevin import langevin
from .model import Model, Problem, State, Tensors, compiled
from .nuts import nuts

Sampler = Callable[[Problem, Model, np.random.Generator, dict[str, Any]], Iterator[State]]
SAMPLERS: dict[str, Sampler] = {"gibbs": gibbs, "nuts": nuts, "langevin": langevin}
_SPECTRA = 250  # the most that a chain keeps


def floats_per_draw(model: Model) -> int:
    """The size of a stored draw: the weights, or the map from input to output if it is smaller."""
    net = model.net
    linear_map = math.prod(net.output_shape) * (1 + math.prod(net.input_shape))
    return min(model.size, linear_map) if model.linear_in_input else model.size


def _aligned(array: np.ndarray) -> np.ndarray:
    """An array that came over a network may be unaligned, and NumPy then rounds differently."""
    return np.require(array, requirements="A")


class HiddenLayer:
    """The sum of ``W W'`` over draws of the hidden layer, and the spectra of some of them."""

    def __init__(self, net: Network, draws: int) -> None:
        tensor, self.fan_in = hidden_layer(net)
        self.name, self.stride = tensor.name, math.ceil(draws / _SPECTRA)
        self.S = math.prod(int(tensor.shape[axis]) for axis in self.fan_in)
        self.spectra: list[np.ndarray] = []
        self._count, self._total = 0, np.zeros(())
        self._waiting: list[np.ndarray] = []

    def add(self, weights: Tensors) -> None:
        W = np.moveaxis(weights[self.name][0], self.fan_in, range(len(self.fan_in)))
        W = W.reshape(self.S, -1)
        W = W * math.sqrt(self.S / W.shape[1])
        if self._count % self.stride == 0:
            self.spectra.append(np.linalg.svdvals(W)[::-1] ** 2)
        self._count += 1
        self._waiting.append(W)
        # The S x S sum is formed only once it is smaller than the draws that it replaces.
        if len(self._waiting) * W.shape[1] >= self.S:
            self._total, self._waiting = self._sum(), []

    def covariance(self) -> np.ndarray:
        return self._sum() / self._count

    def _sum(self) -> np.ndarray:
        W = np.hstack([np.zeros((self.S, 0)), *self._waiting])
        return self._total + W @ W.T


class Chain:
    """What is kept of a chain. ``norms`` holds each tensor's root mean square, for diagnostics."""

    def __init__(self, net: Network, draws: int) -> None:
        model = compiled(net)
        self.net, self.draws = net, draws
        self.report: dict[str, Any] = {}
        self.norms = np.empty((draws, len(model.shapes)))
        self._as_map = floats_per_draw(model) < model.size
        self._draws: Tensors = {}
        self._means: Tensors = {}
        self.hidden = HiddenLayer(net, draws) if find_hidden_layer(net) else None

    def store(self, model: Model, index: int, state: State) -> None:
        weights, means = state
        self.norms[index] = [math.sqrt(np.vdot(w, w) / w.size) for w in weights.values()]
        if not np.isfinite(self.norms[index]).all():
            raise ConvergenceError("The weights overflowed; rescale X and y to order one.")
        if self.hidden is not None:
            self.hidden.add(weights)
        if self._as_map:
            means = {"map": model.coefficients(weights | means)[None]} if means else {}
            weights = {"map": model.coefficients(weights)[None]}
        for kept, tensors in [(self._draws, weights), (self._means, means)]:
            for name, tensor in tensors.items():
                if index == 0:
                    kept[name] = np.empty((self.draws, *tensor.shape[1:]))
                kept[name][index] = tensor[0]

    def outputs(self, X: np.ndarray, *, averaged: bool) -> np.ndarray:
        """``f`` at (draws, points, *outputs); ``averaged`` uses the conditional means instead."""
        kept = self._draws | self._means if averaged else self._draws
        tensors = {name: _aligned(tensor) for name, tensor in kept.items()}
        if not self._as_map:
            return compiled(self.net).outputs(tensors, X)
        B = tensors["map"].reshape(-1, 1 + X[0].size)
        with np.errstate(all="ignore"):
            f = B[:, 1:] @ X.reshape(len(X), -1).T + B[:, :1]
        return np.moveaxis(f.reshape(self.draws, *self.net.output_shape, len(X)), -1, 1)


def run_chain(
    problem: Problem,
    method: str,
    seed: np.random.SeedSequence,
    tick: Callable[[], object] = lambda: None,
) -> Chain:
    """Warm up, then draw. The result depends on the arguments alone, not on where it runs."""
    problem = replace(problem, X=_aligned(problem.X), y=_aligned(problem.y))
    model, chain = compiled(problem.net), Chain(problem.net, problem.draws)
    # Overflow is how a step fails; the samplers and `store` look at the values.
    with one_blas_thread(), np.errstate(all="ignore"):
        states = SAMPLERS[method](problem, model, np.random.default_rng(seed), chain.report)
        for index, state in enumerate(states, start=-problem.warmup):
            if index >= 0:
                chain.store(model, index, state)
            tick()
    return chain
