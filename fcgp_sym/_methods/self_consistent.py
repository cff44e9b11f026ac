"""The posterior mean of a narrow network, beyond one loop."""

import math
import warnings
from typing import Any

import numpy as np

from .._base.checks import fits_in_memory, positive
from .._base.errors import ApproximationWarning, ConvergenceError
from .._base.progress import progress
from .._networks.network import Network, require_network
from .self_consistent_channels import Channels, Fields, Solution
from .self_consistent_form import ChannelForm, Forms

_NEGLIGIBLE = math.log(1e3)  # a node of the quadrature this far below the best ends it
_CROWDED = 0.25
_SQUEEZED, _STRETCHED = 0.3, 1.5  # variances over the prior's


class SelfConsistent:
    """The result of ``self_consistent``. ``discrepancy`` is ``y - predict(X)`` on the train set."""

    def __init__(
        self, net: Network, moments: np.ndarray, shared: np.ndarray, X: np.ndarray, y: np.ndarray
    ) -> None:
        self.net, self._moments, self._shared = net, moments, shared
        self.discrepancy = y - self.predict(X)
        self.info: dict[str, Any] = {}

    def predict(self, X_test: Any) -> np.ndarray:
        """The posterior mean of ``f(X_test)``."""
        X, form = self.net.points(X_test, "X_test"), ChannelForm(self.net)
        step = max(1, 2**22 // (form.entries * math.prod(self.net.output_shape)))
        parts = (form(X[start : start + step]) for start in range(0, len(X), step))
        means = [A.trace(self._moments) + b @ self._shared + offset for A, b, offset in parts]
        return np.concatenate(means).reshape(len(X), *self.net.output_shape)

    @property
    def weight_covariance(self) -> np.ndarray:
        """The mean of ``Sigma_W = (S / C) W W'``, for the hidden layer's S x C matrix ``W``."""
        form = ChannelForm(self.net)
        return form.weight_covariance(self._moments / form.channels)

    def __repr__(self) -> str:
        return f"SelfConsistent(n={len(self.discrepancy)}, crowding={self.info['crowding']:.2f})"


def self_consistent(net: Network, X: Any, y: Any, *, noise: float = 1.0) -> SelfConsistent:
    """The posterior mean with self-consistent fluctuations, for few channels.

    ``net`` is a sum over identical channels, each quadratic in its own weights. Both layers are
    treated alike, in two stages:

    1. Each channel is Gaussian, with the covariance that minimises the saddle point's free energy
       together with its one-loop term. Its widest direction is the feature being learned.
    2. The channels' joint amplitude along that direction is far from Gaussian, so it is integrated
       by quadrature. By symmetry one channel carries all of it; at each amplitude that channel and
       the others get covariances of their own. This is skipped if no direction is wider than the
       prior.

    ``info["crowding"]`` counts the other features per channel: a direction whose variance is g
    times the prior's counts as ``(1 - 1/g)^2``. They stay Gaussian, so past 0.25 this warns. It
    also warns if the data narrow one direction below g = 0.3 and widen none past 1.5.
    """
    X = require_network(net).points(X)
    y = net.targets(y, len(X))
    sigma = math.sqrt(positive("noise", noise))
    form = ChannelForm(net)
    floats = 8 * y.size * form.entries + 6 * min(y.size, form.entries) ** 2 + 40 * form.size**2
    fits_in_memory("The self-consistent solution", floats, "use fewer points in X, or fc.solve")
    A, b, offset = form(X)

    # Weights outside the channels are exactly Gaussian: count them as noise, and whiten it.
    U, s, Vt = np.linalg.svd(b, full_matrices=False)
    data = np.column_stack([A.flat, y.ravel() - offset])
    data = (data - U @ ((1 - sigma / np.hypot(s, sigma))[:, None] * (U.T @ data))) / sigma
    channels = _independent(A, data, form.channels)

    with progress(desc="self-consistent", unit="solve") as bar:
        zero = np.zeros(A.size)
        start = Fields(np.zeros(len(channels.y)), np.zeros((1, A.size, A.size)), zero)
        symmetric = channels.solve(start)
        gains = np.linalg.eigvalsh(symmetric.moments.G[0])
        # With no learned feature, singling out one direction would only break the symmetry.
        probabilities, nodes = np.ones(1), [symmetric]
        if gains[-1] > 1:
            probabilities, nodes = _integrate(channels, symmetric, bar)
    moments = np.tensordot(probabilities, [node.moments.total for node in nodes], 1)
    shared = Vt.T @ (s / (s**2 + sigma**2) * (U.T @ (y.ravel() - offset - A.trace(moments))))

    result = SelfConsistent(net, moments, shared, X, y)
    crowding = float(np.sum((1 - 1 / np.maximum(gains[:-1], 1)) ** 2) / form.channels)
    steps = sum(node.steps for node in [symmetric, *nodes])
    result.info = {"nodes": len(nodes), "steps": steps, "crowding": crowding, "warnings": []}
    if crowding > _CROWDED:
        result.info["warnings"].append(
            f"The data ask for several features from few channels (crowding {crowding:.2f}, over "
            f"{_CROWDED}), and only the strongest is treated exactly. Check with fc.sample."
        )
    if gains[0] < _SQUEEZED and gains[-1] < _STRETCHED:
        result.info["warnings"].append(
            f"The data squeeze the weights (to {gains[0]:.2g} of a prior variance) and teach no "
            "strong feature. The weights are then far from Gaussian; check with fc.sample."
        )
    for message in result.info["warnings"]:
        warnings.warn(message, ApproximationWarning, stacklevel=2)
    return result


def _independent(A: Forms, data: np.ndarray, C: int) -> Channels:
    """Replace the observations by as few independent ones as say the same."""
    U, s, Vt = np.linalg.svd(data[:, :-1], full_matrices=False)
    s[s < s[0] * max(data.shape) * np.finfo(float).eps] = 0
    rank = max(1, np.count_nonzero(s))
    R = (s[:rank, None] * Vt[:rank]).reshape(rank, *A.R.shape[1:])
    y = data[:, -1] @ U[:, :rank] * (s[:rank] > 0)
    return Channels(Forms(R, A.rows, A.cols, A.size), y, (C,), np.eye(A.size), np.zeros(A.size))


def _integrate(
    channels: Channels, symmetric: Solution, bar: Any, fineness: int = 1
) -> tuple[np.ndarray, list[Solution]]:
    """The trapezoid rule in ``t = log r``, where ``r = sum_c (v . theta_c)^2`` along the mode v."""
    (C,), A = channels.counts, channels.A
    variances, modes = np.linalg.eigh(symmetric.moments.G[0])
    v, counts = modes[:, -1], (1, C - 1) if C > 1 else (1,)

    # The variance of log r is 2 / C for free channels, less what the observations explain.
    coupling = variances[-1] * A.trace(np.outer(v, v))
    variance = 2 / C - 4 * coupling @ symmetric.D @ coupling
    spacing = min(1.0, 1.25 * math.sqrt(max(variance, 1e-14))) / fineness
    centre = math.log(C * variances[-1])

    nodes: dict[int, Solution] = {}
    log_weight: dict[int, float] = {}
    for direction in (1, -1):
        for node in range(min(direction, 0), 100 * direction, direction):
            t = centre + node * spacing
            pinned = Channels(A, channels.y, counts, modes[:, :-1], math.exp(t / 2) * v)
            near = nodes.get(node - direction, symmetric)
            start = pinned.start(symmetric) if near is symmetric else near.fields
            nodes[node] = pinned.solve(start, near.D)
            log_weight[node] = C * t / 2 - nodes[node].free_energy
            bar.update()
            if log_weight[node] < max(log_weight.values()) - _NEGLIGIBLE:
                break
        else:
            raise ConvergenceError(
                "The amplitude of the learned feature could not be located; use fc.sample."
            )
    weights = np.exp(np.array(list(log_weight.values())) - max(log_weight.values()))
    if weights.sum() < 1.5:  # the peak is narrower than the estimate
        return _integrate(channels, symmetric, bar, 2 * fineness)
    return weights / weights.sum(), list(nodes.values())
