"""One chain: run a sampler, and keep of each draw only what the results need."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.blocks import blocks
from .._base.errors import ConvergenceError
from .._base.threads import one_blas_thread
from .._codegen.network import CompiledNetwork, Tensors, compiled
from .._networks.network import Network
from .._posterior.sigma_w import SigmaW
from .gibbs import gibbs
from .hamiltonian import nuts
from .langevin import langevin
from .setting import Problem, State

Sampler = Callable[
    [Problem, CompiledNetwork, np.random.Generator, dict[str, Any]], Iterator[State | None]
]
SAMPLERS: dict[str, Sampler] = {"gibbs": gibbs, "nuts": nuts, "langevin": langevin}
_SPECTRA = 250  # the most that a chain keeps
MAP = "map"


def kept_shapes(model: CompiledNetwork, method: str) -> dict[str, tuple[int, ...]]:
    """What is stored of a draw: the weights, or the map from input to output if it is smaller.

    NUTS keeps the weights, from which the readout's variance is worked out.
    """
    net = model.net
    shape = (*net.output_shape, 1 + math.prod(net.input_shape))
    as_map = method != "nuts" and model.linear_in_input and math.prod(shape) < model.size
    return {MAP: shape} if as_map else model.shapes


def _aligned(array: np.ndarray) -> np.ndarray:
    """An array that came over a network may be unaligned, and NumPy then rounds differently."""
    return np.require(array, requirements="A")


@dataclass
class Chain:
    """What is kept of a chain.

    ``draws`` and ``means`` are as in ``State``, or hold the ``MAP`` alone. In that case ``hidden``
    has what the hidden weights leave behind. ``norms`` are each tensor's root mean square.
    """

    net: Network
    draws: Tensors
    means: Tensors
    hidden: Tensors = field(default_factory=dict)
    norms: np.ndarray = field(default_factory=lambda: np.empty(0))
    report: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.draws.values())))

    def outputs(self, X: np.ndarray, *, averaged: bool) -> np.ndarray:
        """``f`` at (draws, points, *outputs); ``averaged`` uses the conditional means instead."""
        kept = self.draws | self.means if averaged else self.draws
        tensors, model = (
            {name: _aligned(tensor) for name, tensor in kept.items()},
            compiled(self.net),
        )
        if {name: tensor.shape[1:] for name, tensor in tensors.items()} == model.shapes:
            return model.outputs(tensors, X)
        B = tensors[MAP].reshape(-1, 1 + X[0].size)
        with np.errstate(all="ignore"):
            f = B[:, 1:] @ X.reshape(len(X), -1).T + B[:, :1]
        return np.moveaxis(f.reshape(len(self), *self.net.output_shape, len(X)), -1, 1)

    def hidden_layer(self) -> Tensors:
        """The draws' total ``Sigma_W``, as ``sum + filters filters'``, and some ``spectra``."""
        if self.hidden:
            return self.hidden
        sigma = SigmaW(self.net)
        layer, W = _HiddenLayer(sigma, len(self)), _aligned(self.draws[sigma.name])
        for some in blocks(len(W), W[0].size):
            layer.add(W[some])
        return layer.kept()


class _HiddenLayer:
    def __init__(self, sigma: SigmaW, draws: int) -> None:
        self.sigma, self._stride, self._count = sigma, math.ceil(draws / _SPECTRA), 0
        self._spectra: list[np.ndarray] = []
        self._sum, self._waiting = np.zeros(()), [np.zeros((sigma.size, 0))]

    def add(self, W: np.ndarray) -> None:
        F = self.sigma.filters(W)
        self._spectra += list(np.linalg.svdvals(F[-self._count % self._stride :: self._stride]))
        self._count += len(F)
        self._waiting += list(F)
        # The S x S sum is formed only once it is smaller than the draws that it replaces.
        if (len(self._waiting) - 1) * F.shape[2] >= F.shape[1]:
            F = np.hstack(self._waiting)
            self._sum, self._waiting = self._sum + F @ F.T, self._waiting[:1]

    def kept(self) -> Tensors:
        spectra = np.array(self._spectra)[:, ::-1] ** 2
        return {"sum": self._sum, "filters": np.hstack(self._waiting), "spectra": spectra}


def run_chain(
    problem: Problem,
    method: str,
    seed: np.random.SeedSequence,
    tick: Callable[[], object] = lambda: None,
) -> Chain:
    """Warm up, then draw. The result depends on the arguments alone, not on where it runs."""
    problem = replace(problem, X=_aligned(problem.X), y=_aligned(problem.y))
    net, count, model = problem.net, problem.draws, compiled(problem.net)
    chain = Chain(net, {}, {}, norms=np.empty((count, len(model.shapes))))
    as_map = kept_shapes(model, method) is not model.shapes
    layer = _HiddenLayer(SigmaW(net), count) if as_map and net.layers.hidden else None

    def store(index: int, weights: Tensors, means: Tensors) -> None:
        norms = [math.sqrt(np.vdot(w, w) / w.size) for w in map(weights.__getitem__, model.shapes)]
        if not math.isfinite(sum(norms)):
            raise ConvergenceError("The weights overflowed; rescale X and y to order one.")
        chain.norms[index] = norms
        if layer is not None:
            layer.add(weights[layer.sigma.name])
        if as_map:
            means = {MAP: model.coefficients(weights | means)[None]} if means else {}
            weights = {MAP: model.coefficients(weights)[None]}
        for kept, tensors in [(chain.draws, weights), (chain.means, means)]:
            for name, tensor in tensors.items():
                if index == 0:
                    kept[name] = np.empty((count, *tensor.shape[1:]))
                kept[name][index] = tensor[0]

    # Overflow is how a step fails; the samplers and `store` look at the values.
    with one_blas_thread(), np.errstate(all="ignore"):
        states = SAMPLERS[method](problem, model, np.random.default_rng(seed), chain.report)
        for index, state in enumerate(states, start=-problem.warmup):
            if index >= 0 and state is not None:
                store(index, *state)
            tick()
    chain.hidden = layer.kept() if layer else {}
    return chain
