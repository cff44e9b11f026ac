"""The posterior mean and the energy's minimum on one data set, as cheaply as a curve allows."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.optimize

from ..._base.blocks import blocks
from ..._codegen.network import Tensors, compiled, require_finite
from ..._fitting.real import sampled
from ..._fitting.table import exact_method, fit
from ..._posterior.posterior import Posterior
from ..._posterior.task import MSE, Task
from ..._sampling.draws import Draws
from ..._sampling.enough import Aim
from ..._sampling.likelihood import Likelihood
from ..._sampling.rounded.target import Rounded
from ..._sampling.run import target_for
from ..._sampling.target import part

ROUGH = Aim(ess=50, draws=100)  # mixed chains, and no more: the data sets differ by more
_DRAWS = 128  # that are evaluated, from each half of the chains
_UNPACKED = 16  # draws of each chain of a large run
_STARTS, _SAME = 8, 1e-4  # searches for a minimum end when two reach the lowest energy so nearly
_SEARCH = {"maxiter": 10_000, "maxfun": 100_000, "ftol": 1e-10}
_ROUGH_SEARCH = {"maxiter": 50, "ftol": 1e-5}
_UNFINISHED = 1, 99  # SciPy's status at a limit, and when it is stopped
_FIRST_NOISE, _COOLING, _NO_NOISE = 1e-2, 100, 1e-9  # noises are of the targets' mean square


class Estimate(NamedTuple):
    """``outputs(X)`` has the estimate on its first axis: one exact, or two independent and noisy.

    ``weights`` are by (chain, draw, ...), where they are known. ``settled`` is False if the chains
    have not mixed, or the search has not converged.
    """

    outputs: Callable[[np.ndarray], np.ndarray]
    weights: Tensors | None = None
    settled: bool = True


def _size(task: Task) -> float:
    return (float(np.mean(task.targets**2)) or 1) if task.loss == MSE else 1


def with_some_noise(task: Task) -> Task:
    """Zero noise is a limit, also where the network cannot pass through the targets."""
    return task.with_noise_for_zero(_NO_NOISE * _size(task))


def from_posterior(post: Posterior) -> Estimate:
    if not isinstance(post, Draws):
        shape = post.net.output_shape
        return Estimate(lambda X: post._moments_at(X, False)[0].reshape(1, len(X), *shape))
    chains, draws = post._shape
    stride = math.ceil(chains * draws / (2 * _DRAWS))
    kept = {key: a[:, ::stride] for key, a in post._kept.items() if not key.startswith("hidden/")}

    def mean(half: slice, X: np.ndarray) -> np.ndarray:
        flat = {key: a[half].reshape(-1, *a.shape[2:]) for key, a in kept.items()}
        with np.errstate(all="ignore"):
            parts = [post._target.means(flat, X[at]).mean(axis=0) for at in blocks(len(X), _DRAWS)]
        return require_finite(np.concatenate(parts))

    halves = slice(chains // 2), slice(chains // 2, None)
    weights = part(post._kept, "draws")
    if isinstance(post._target, Rounded):  # its draws are too large to unpack them all
        rows = np.arange(chains * draws).reshape(chains, draws)[:, :: math.ceil(draws / _UNPACKED)]
        some = post._tensors(rows.ravel())
        weights = {name: w.reshape(*rows.shape, *w.shape[1:]) for name, w in some.items()}
    return Estimate(
        lambda X: np.array([mean(half, X) for half in halves]),
        weights if weights.keys() == compiled(post.net).shapes.keys() else None,
        post.info["mixed"],
    )


def _at(task: Task, weights: Tensors, settled: bool = True) -> Estimate:
    """The network at one draw of the weights."""
    model, as_chain = compiled(task.net), {name: w[None] for name, w in weights.items()}
    return Estimate(lambda X: require_finite(model.outputs(weights, X)), as_chain, settled)


def _linear(task: Task) -> tuple[Tensors, Tensors]:
    """The posterior's mean and one draw, for the square loss on a formula of degree one."""
    target = target_for(task, task.net, "nuts")
    kept = target.kept(np.zeros((1, target.size)), np.random.default_rng(task.seed))
    return part(kept, "draws") | part(kept, "means"), part(kept, "draws")


def posterior_mean(task: Task, deadline: float) -> Estimate:
    if (method := exact_method(task)) is None:
        return from_posterior(sampled(task, task.net, ROUGH, deadline))
    if method != "gp":
        return from_posterior(fit(method, task))
    # A draw and its mirror image in each half of a chain have the mean exactly, and the spread.
    mean, draw = _linear(task)
    chain = {name: np.stack([w, 2 * mean[name] - w] * 2, axis=1) for name, w in draw.items()}
    return _at(task, mean)._replace(weights=chain)


def minimum(task: Task, deadline: float) -> Estimate:
    """The lowest of the minima that L-BFGS reaches from some draws of the prior.

    A small noise is reached through larger ones, or the prior would be lost in the loss's rounding.
    """
    if exact_method(task) == "gp":
        return _at(task, _linear(task)[0])
    model, rng = compiled(task.net), np.random.default_rng(task.seed)
    stages = max(math.ceil(math.log(_FIRST_NOISE * _size(task) / task.noise, _COOLING)), 0)
    noises = task.noise * float(_COOLING) ** np.arange(stages, -1, -1)
    losses = [Likelihood(replace(task, noise=noise), task.net) for noise in noises]
    found: list[scipy.optimize.OptimizeResult] = []
    for _ in range(1 if task.net.layers.degree <= 1 else _STARTS):
        z = rng.standard_normal(model.size)
        require_finite(model.outputs(model.unpack(z[None]), task.points))
        for loss in losses:
            z = (result := _descended(loss, z, deadline)).x
        found = sorted([*found, result], key=lambda each: each.fun)
        if found[1:] and found[1].fun <= (1 + _SAME) * found[0].fun:
            break
        if time.monotonic() > deadline:
            break
    return _at(task, model.unpack(found[0].x[None]), found[0].status not in _UNFINISHED)


def rough_mode(task: Task, deadline: float) -> Estimate:
    """Some steps towards the mode of what is sampled, from small weights. It costs a hundredth of
    the posterior mean, and errs more or less on much the same data sets."""
    target, rng = target_for(task, task.net, "nuts"), np.random.default_rng(task.seed)
    z = _descended(target, rng.standard_normal(target.size) / 10, deadline, _ROUGH_SEARCH).x
    kept = target.kept(z[None], rng)
    return Estimate(lambda X: np.nan_to_num(target.means(kept, X), nan=0, posinf=0, neginf=0))


def _descended(
    loss: Likelihood, z: np.ndarray, deadline: float, options: dict = _SEARCH
) -> scipy.optimize.OptimizeResult:
    def energy(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(z[None])
        return value[0] + z @ z / 2, gradient[0] + z

    def watch(_: np.ndarray) -> None:
        if time.monotonic() > deadline:
            raise StopIteration

    with np.errstate(all="ignore"):
        return scipy.optimize.minimize(
            energy, z, jac=True, method="L-BFGS-B", callback=watch, options=options
        )
