"""The posterior of a narrow network, beyond one loop."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special
from tqdm import tqdm

from ..._base.blocks import blocks
from ..._base.checks import fits_in_memory
from ..._base.errors import ConvergenceError
from ..._base.progress import progress
from ..._codegen.forms import channel_form
from ..._networks.network import Network
from ..._posterior.factor import Factor
from ..._posterior.posterior import Posterior
from ..._posterior.sigma_w import SigmaW
from ..._posterior.task import Task
from ..._posterior.whitened import Whitened
from .channels import INDEFINITE, Channels, Fields, Forms, Solution

_NEGLIGIBLE = math.log(1e3)  # a node of the quadrature this far below the best ends it
_REACH, _ATTEMPTS = 60, 12  # nodes to each side, and spacings to try
_CROWDED = 0.25
_SQUEEZED, _STRETCHED = 0.3, 1.5  # variances over the prior's


def _whitened(task: Task) -> tuple[Whitened, Forms]:
    """The data as few independent observations of the channels."""
    form = channel_form(task.net)
    size, rows, columns = form.sizes
    floats = 8 * task.rows * rows * columns + 8 * min(task.rows, rows * columns) ** 2
    fits_in_memory("The self-consistent solution", floats + 80 * size**2, "use fewer points")
    R, b, offset = form(task.points)
    data = Whitened(R.reshape(len(R), -1), b, (task.targets.ravel() - offset)[:, None], task)
    return data, Forms((data.s[:, None] * data.directions).reshape(-1, rows, columns), form.sizes)


def _channels(net: Network) -> int:
    assert net.layers.channels is not None
    return int(net.layers.channels.count)


class SelfConsistent(Posterior):
    """The result of ``self_consistent``: a mixture of sets of independent Gaussian channels."""

    _advice = "Check with fc.sample."

    def __init__(
        self, task: Task, found: dict[str, Any], data: tuple[Whitened, Forms] | None = None
    ) -> None:
        super().__init__(task, "self-consistent")
        if data is not None:
            self._data = data
        self._solution = found
        self._p, self._m, self._G = (
            found[key] for key in ("probabilities", "means", "covariances")
        )
        self._counts = _counts(_channels(task.net), self._G.shape[1])
        self._totals = (
            self._m[:, :, None] * self._m[:, None] + np.moveaxis(self._G, 1, 3) @ self._counts
        )
        self._total = np.tensordot(self._p, self._totals, 1)
        fitted = self._moments_at(task.points, False)[0]
        self.discrepancy = task.targets - fitted.reshape(task.targets.shape)

    def __repr__(self) -> str:
        return f"SelfConsistent(n={len(self.discrepancy)}, crowding={self.info['crowding']:.2f})"

    @cached_property
    def _data(self) -> tuple[Whitened, Forms]:
        return _whitened(self._task)

    def _read(self, points: np.ndarray) -> tuple[Forms, np.ndarray, np.ndarray]:
        """The forms, with the other weights' response taken in; the mean; and what those add."""
        (data, known), (R, b, offset) = self._data, channel_form(self.net)(points, "X_test")
        flat, mean, spread = data.elsewhere(R.reshape(len(R), -1), b)
        A = Forms(flat.reshape(R.shape), known.sizes)
        return A, A("mean", M=self._total) + mean[:, 0] + offset, spread

    def _blocks(self, points: np.ndarray) -> Iterator[np.ndarray]:
        each = self._data[1].R[0].size * math.prod(self.net.output_shape)
        return (points[part] for part in blocks(len(points), each))

    def _factors(self, A: Forms, spread: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs (L, R) whose ``L R'`` add up to the covariance of f.

        At each amplitude, that is the free energy's derivative in the precision of one more
        observation: what the best linear predictor misses of the channels, plus the noise that it
        passes on. The prior less the explained part would cancel.
        """
        known = self._data[1]
        yield spread, spread
        for p, m, G, total in zip(self._p, self._m, self._G, self._totals, strict=True):
            response = known.response(self._counts, G)
            kernel = Factor(response @ known.flat.T, 1, INDEFINITE)
            best = kernel.solve(response @ A.flat.T).T
            missed = Forms(A.R - known.mixed(best), A.sizes)
            J, shift = missed("J", m=m), A("mean", M=total - self._total)[:, None]
            yield p * missed.flat, missed.response(self._counts, G)
            yield p * np.hstack([best, J, shift]), np.hstack([best, J @ G[0], shift])

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        means, variances = [], []
        with np.errstate(over="ignore", invalid="ignore"):
            for A, mean, spread in map(self._read, self._blocks(points)):
                means.append(mean)
                if with_variance:
                    variances.append(sum(np.vecdot(*pair) for pair in self._factors(A, spread)))
        return np.concatenate(means), np.concatenate(variances) if with_variance else None

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = len(points) * math.prod(self.net.output_shape)
        fits_in_memory("The covariance", 8 * rows * self._data[1].R[0].size, "use return_std")
        with np.errstate(over="ignore", invalid="ignore"):
            A, mean, spread = self._read(points)
            return mean, sum((L @ R.T for L, R in self._factors(A, spread)), np.zeros(()))

    def _weight_covariance(self) -> np.ndarray:
        sigma, form, channels = SigmaW(self.net), channel_form(self.net), self.net.layers.channels
        if channels is None or sigma.name not in channels.axes:
            raise ValueError("net's hidden layer has no channels; fc.sample gives its covariance.")
        ((w, span),) = ((w, span) for w, span in form.place.items() if w.name == sigma.name)
        variances, modes = np.linalg.eigh(self._total[span, span] * float(w.variance))
        draws = modes.T.reshape(-1, *map(int, w.shape))
        return sigma.mean(draws, variances / _channels(self.net), channels.axes[w.name])

    def _log_evidence(self) -> float:
        return self._solution["log_evidence"]

    def _found(self) -> dict[str, Any]:
        return self._solution


def fit(task: Task) -> SelfConsistent:
    """In two stages, which treat both layers alike.

    1. Each channel is Gaussian, with the covariance that minimises the saddle point's free energy
       together with its one-loop term. Its widest direction is the feature being learned.
    2. The channels' joint amplitude along that direction is far from Gaussian, so it is integrated
       by quadrature. By symmetry one channel carries all of it; at each amplitude that channel and
       the others get covariances of their own. This is skipped if no direction is wider than the
       prior.

    ``info["crowding"]`` counts the other features per channel: a direction whose variance is g
    times the prior's counts as ``(1 - 1/g)^2``.
    """
    (data, A), C = _whitened(task), _channels(task.net)
    size = A.sizes[0]
    channels = Channels(A, data.y[:, 0], (C,), np.eye(size), np.zeros(size))
    with progress(desc="self-consistent", unit="solve") as bar, np.errstate(all="ignore"):
        start = Fields(np.zeros(len(data.y)), np.zeros((1, size, size)), np.zeros(size))
        symmetric = channels.solve(start)
        gains = np.linalg.eigvalsh(symmetric.moments.G[0])
        # With no learned feature, singling out one direction would only break the symmetry.
        log_weights, nodes = np.array([C * size / 2 - symmetric.free_energy]), [symmetric]
        if gains[-1] > 1:
            log_weights, nodes = _integrate(channels, symmetric, bar)
    found = _mixture(log_weights + data.log_density, nodes)
    post = SelfConsistent(task, found, (data, A))
    crowding = float(np.sum((1 - 1 / np.maximum(gains[:-1], 1)) ** 2) / C)
    steps = sum(node.steps for node in [symmetric, *nodes])
    post.info |= {"nodes": len(nodes), "steps": steps, "crowding": crowding}
    if crowding > _CROWDED:
        post.info["warnings"].append(
            f"The data ask for several features from few channels (crowding {crowding:.2f}, over "
            f"{_CROWDED}), and only the strongest is treated exactly. Check with fc.sample."
        )
    if gains[0] < _SQUEEZED and gains[-1] < _STRETCHED:
        post.info["warnings"].append(
            f"The data squeeze the weights (to {gains[0]:.2g} of a prior variance) and teach no "
            "strong feature. The weights are then far from Gaussian; check with fc.sample."
        )
    return post


def _mixture(log_weights: np.ndarray, nodes: list[Solution]) -> dict[str, Any]:
    return {
        "probabilities": scipy.special.softmax(log_weights),
        "means": np.array([node.moments.m for node in nodes]),
        "covariances": np.array([node.moments.G for node in nodes]),
        "log_evidence": float(scipy.special.logsumexp(log_weights)),
    }


def _counts(C: int, kinds: int) -> tuple[int, ...]:
    return (C,) if kinds == 1 else (1, C - 1)


def _integrate(
    channels: Channels, symmetric: Solution, bar: tqdm
) -> tuple[np.ndarray, list[Solution]]:
    """The trapezoid rule in ``t = log r``, where ``r = sum_c (v . theta_c)^2`` along the mode v.

    Returns each node's log share of the evidence, and its solution.
    """
    (C,), A = channels.counts, channels.A
    variances, modes = np.linalg.eigh(symmetric.moments.G[0])
    v, counts = modes[:, -1], _counts(C, min(C, 2))

    # The variance of log r is 2 / C for free channels, less what the observations explain.
    coupling = variances[-1] * A("mean", M=np.outer(v, v))
    variance = 2 / C - 4 * coupling @ symmetric.D @ coupling
    spacing = min(1.0, 1.25 * math.sqrt(max(variance, 1e-14)))
    centre = math.log(C * variances[-1])

    for _ in range(_ATTEMPTS):
        nodes: dict[int, Solution] = {}
        log_weight: dict[int, float] = {}
        covered = True
        for direction in (1, -1):
            for node in range(min(direction, 0), _REACH * direction, direction):
                t = centre + node * spacing
                pinned = Channels(A, channels.y, counts, modes[:, :-1], math.exp(t / 2) * v)
                near = nodes.get(node - direction, symmetric)
                start = pinned.start(symmetric) if near is symmetric else near.moments.fields
                nodes[node] = pinned.solve(start, near)
                log_weight[node] = C * t / 2 - nodes[node].free_energy
                bar.update()
                if log_weight[node] < max(log_weight.values()) - _NEGLIGIBLE:
                    break
            else:
                covered = False
        logs = np.array(list(log_weight.values()))
        if not covered:  # rounding spoiled the estimate, as it can for huge targets
            centre += spacing * max(log_weight, key=log_weight.__getitem__)
            spacing *= _REACH / 2
        elif np.exp(logs - logs.max()).sum() < 1.5:  # the peak is narrower than the estimate
            spacing /= 2
        else:
            # Under the prior r is chi-squared, and each other direction's free energy is a half.
            prior = C * (len(v) - 1 - math.log(2)) / 2 - math.lgamma(C / 2)
            return logs + prior + math.log(spacing), list(nodes.values())
    raise ConvergenceError(
        "The amplitude of the learned feature could not be located; rescale y, or use fc.sample."
    )


def restore(task: Task, found: dict[str, Any]) -> SelfConsistent:
    size, nodes = channel_form(task.net).sizes[0], np.size(found.get("probabilities", ()))
    keys = "probabilities", "means", "covariances"
    shapes, wanted = [np.shape(found.get(key, ())) for key in keys], [(nodes,), (nodes, size)]
    if "log_evidence" not in found or shapes not in (
        [*wanted, (nodes, k, size, size)] for k in (1, 2)
    ):
        raise ValueError(f"The saved moments have the shapes {shapes}, which do not fit net.")
    return SelfConsistent(task, found)
