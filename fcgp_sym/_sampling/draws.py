"""The result of sampling."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._base.blocks import FLOATS, blocks
from .._base.checks import fits_in_memory, integer
from .._base.errors import ApproximationWarning
from .._base.frames import matched
from .._base.progress import progress
from .._base.threads import one_blas_thread
from .._codegen.network import Tensors, compiled, require_finite
from .._kernels.hidden import affordable, layer_output, mean_kernel, prior_kernel
from .._networks.network import Network
from .._numerics.annealing import log_mean
from .._posterior.classifier import Classifier
from .._posterior.posterior import Posterior, ratio
from .._posterior.sigma_w import SigmaW
from .._posterior.softmax import probabilities
from .._posterior.task import MSE
from .diagnostics import SIGMAS, average, squares, standard_error
from .hidden import WHOLE, HiddenTotal
from .likelihood import MAP, Likelihood
from .rounded.target import CODES, Rounded
from .target import Given, Target, part, without

EVIDENCE_ERROR = 0.1 / 4  # the standard error that an annealing aims for
_LADDERS = 16
Found = TypeVar("Found", np.ndarray, Given)


def annealed(target: Target, deadline: float, error: float = EVIDENCE_ERROR) -> tuple[float, float]:
    """The log evidence of a target, and its standard error."""
    way_out = "take the evidence from a named method of fc.solve"
    fits_in_memory("The annealing for log_evidence", 1000 * _LADDERS * target.size, way_out)
    rng, heat = np.random.default_rng([target.task.seed, 2]), target.temperature
    with one_blas_thread():
        value, spread = log_mean(
            target,
            target.size,
            _LADDERS,
            target.climbers,
            rng,
            error=error / heat,
            deadline=deadline,
            top=1 / heat,
        )
    return heat * value - target.constant, heat * spread


def _own_evidence(post: Posterior, deadline: float) -> tuple[float, float]:
    assert isinstance(post, Draws)
    return annealed(post._target, deadline)


class Draws(Posterior):
    """Networks drawn from the posterior by ``sample``.

    Whatever a sampler can average exactly, such as a linear readout, it does. So ``predict`` is
    more precise than the moments of ``outputs``. ``info`` has these keys:

    - ``method``, ``chains``, ``draws``, ``warmup``: the sampler, and the length of each chain.
    - ``error``: two Monte Carlo standard errors. Chains that have not mixed may weigh the modes
      wrongly, so for those it is twice the scatter between chains. It is infinite if the time ran
      out in the warm-up. ``standard_error`` is the largest standard error of a predicted mean.
    - ``probability_error``, for classes: the total variation distance to the true probabilities,
      averaged over points. The plain call runs until it is 0.0075.
    - ``rhat``, ``ess``: the worst split R-hat and effective sample size among some outputs, the
      sizes of the weight tensors and the loss. ``mixed`` says that they are within 1.05 and 50.
    - ``divergent``, for "nuts": the share of trajectories that diverged. Over 1% warns. A tempered
      run also has ``rungs``, the number of its temperatures.
    - ``step_bias``, for "langevin": the stiffest direction's excess variance. Over 15% warns.
    - ``bias``, ``bias_error``, for "kinetic": the measured bias of the step and the rounding, which
      ``error`` includes. One that is not far above its error may be noise. ``settled`` says that
      the run met its rougher aim of 6% and 8%.

    ``log_evidence`` is found by annealing when it is first read, which takes longer than the draws
    did. It runs to a standard error of 0.025, or for 120 seconds, and warns if that is then over
    0.5. A result that has not mixed warns again on its first use after it leaves a worker.
    """

    _advice = "Raise seconds."

    def __init__(self, target: Target, method: str, kept: Tensors) -> None:
        super().__init__(target.task, method)
        self._target, self._kept, self._warned = target, kept, False
        self._anneal = _own_evidence

    @cached_property
    def discrepancy(self) -> np.ndarray:  # type: ignore[override]
        """The targets less the mean output on the training points."""
        self._warn(stacklevel=4)
        return self._task.targets - self._moments_at(self._train, False)[0]

    def standard_error(
        self, X_test: ArrayLike, *, coefficients: ArrayLike | None = None, of: str = "mean"
    ) -> np.ndarray | float:
        """The Monte Carlo error of each predicted mean, or of ``sum(coefficients * means)``.

        For ``alpha = 1 - y @ predict(X) / (y @ y)``, pass ``coefficients=y / (y @ y)``.
        ``of="std"`` gives the error of each predicted standard deviation.
        """
        X = self._points(X_test)
        if of != "mean":
            if of != "std" or coefficients is not None:
                raise ValueError(f'of must be "mean", or "std" without coefficients, not {of!r}.')
            parts = [(standard_error(s), s.mean(axis=(0, 1))) for _, s in self._squares(X)]
            error, variance = map(np.concatenate, zip(*parts, strict=True))
            return error / (2 * np.sqrt(np.where(variance > 0, variance, 1)))
        means = self._by_blocks(self._target.means, X)
        if coefficients is None:
            return np.concatenate([standard_error(f) for _, f in means])
        coefficients = matched(coefficients, self._task.target_columns, "coefficients")
        c = self.net.targets(coefficients, len(X), "coefficients")
        series = sum(np.tensordot(f, c[at], c.ndim) for at, f in means)
        return float(standard_error(np.asarray(series)))

    def outputs(self, X_test: ArrayLike) -> np.ndarray:
        """The f of every draw, with shape ``(chains, draws, n)`` and then any outputs."""
        f = self._series(self._target.outputs, self._points(X_test))
        if self._target.temperature == 1:
            return f
        centres = self._series(self._target.means, self._points(X_test))
        return f - (centres - centres.mean(axis=(0, 1))) * (1 - self._target.temperature**-0.5)

    def channels(self, draws: int = 1000, *, seed: int = 0) -> Tensors:
        """Draws of one channel's weights, by the tensors' names, as the cavity method gives them.

        Channels that share weights come together, as whole tensors.
        """
        rng = np.random.default_rng(integer("seed", seed, minimum=0))
        split, count, found = self.net.layers.split, integer("draws", draws), {}
        weights = self._weights(min(count, affordable(self.net, 0)), rng)
        chosen = np.arange(count) % len(next(iter(weights.values())))
        channel = rng.integers(int(split.count), size=len(chosen))
        for name in sorted(w.name for w in split.weights + split.shared):
            axes = [1 + axis for axis in split.axes.get(name, ())]
            w = np.moveaxis(weights[name], axes, range(1, 1 + len(axes)))
            found[name] = w.reshape(len(w), int(split.count), *w.shape[1 + len(axes) :])[
                chosen, channel
            ]
        return found

    @property
    def weight_spectra(self) -> np.ndarray:
        """The S eigenvalues of ``Sigma_W``, ascending, for up to 250 draws of each chain."""
        if self._sampled_net is not self.net:
            raise self._lacks("spectra, as a copy of another width was run", "use fc.sample")
        spectra = np.concatenate(self._hidden["spectra"])
        return np.pad(spectra, [(0, 0), (self._hidden["filters"].shape[1] - spectra.shape[1], 0)])

    @property
    def _sampled_net(self) -> Network | None:
        """The network itself, or a narrower copy; None at infinite width."""
        net = self._target.net if isinstance(self._target, Likelihood | Rounded) else None
        return self.net if net == self.net else net

    @cached_property
    def _hidden(self) -> Tensors:
        """Each chain's total of ``Sigma_W``, as ``sum + filters filters'``, and some spectra."""
        self._warn(stacklevel=5)
        if "hidden/sum" in self._kept:
            return part(self._kept, "hidden")
        net, (chains, draws) = self._sampled_net or self.net, self._shape
        sigma, totals = SigmaW(net), []
        for rows in np.arange(self._count).reshape(chains, draws):
            total = HiddenTotal(sigma)
            for some in blocks(draws, compiled(net).size):
                total.add(self._tensors(rows[some])[sigma.name])
            totals.append(total.kept(draws))
        return {name: np.array([own[name] for own in totals]) for name in totals[0]}

    def _weight_covariance(self) -> np.ndarray:
        """A copy's weights move further from their prior, by the ratio of the widths."""
        if (copy := self._sampled_net) is None:
            return super()._weight_covariance()
        F = np.hstack(list(self._hidden["filters"]))
        found = (self._hidden["sum"].sum(axis=0) + F @ F.T) / self._count
        if copy is self.net:
            return found
        ratio = self.net.layers.require_hidden().channels / copy.layers.require_hidden().channels
        prior = SigmaW(self.net).prior * np.eye(len(found))
        return prior + self._target.temperature / float(ratio) * (found - prior)

    @property
    def _whole(self) -> int:
        """How many draws of the sampled network's weights there are."""
        if whole := part(self._kept, WHOLE):
            return math.prod(next(iter(whole.values())).shape[:2])
        net = self._sampled_net
        as_maps = net is None or (f"draws/{MAP}" in self._kept and MAP not in compiled(net).shapes)
        return 0 if as_maps else self._count

    def _tensors(self, rows: np.ndarray) -> Tensors:
        """Some of those draws."""
        if whole := part(self._kept, WHOLE):
            return {name: w.reshape(-1, *w.shape[2:])[rows] for name, w in whole.items()}
        return self._target.tensors({key: array[rows] for key, array in self._flat.items()})

    def _spaced(self, count: int) -> Iterator[Tensors]:
        """Up to so many of them, evenly spaced, a block at a time."""
        rows = np.linspace(0, self._whole - 1, min(count, self._whole)).round().astype(int)
        for some in blocks(len(rows), compiled(self._sampled_net or self.net).size, 4 * FLOATS):
            yield self._tensors(rows[some])

    def _weights(self, count: int, rng: np.random.Generator) -> Tensors:
        self._warn(stacklevel=4)
        if self._sampled_net is not self.net or not self._whole:
            return super()._weights(count, rng)
        return self._tensors(np.resize(rng.permutation(self._whole), count))

    def _kernel(self, points: np.ndarray, layer: int) -> np.ndarray:
        """Each layer up to this one adds a change to the prior's kernel.

        In a copy, a layer's change is too large by the ratio of that layer's widths. With
        ``K[j]`` for the kernel once j layers have learned, this sums ``share[j] (K[j] - K[j-1])``.
        """
        if (net := self._sampled_net) is None or not self._whole:
            return super()._kernel(points, layer)
        self._warn(stacklevel=5)
        shares = [1.0] * (layer + 1)
        if net is not self.net:
            for j in range(1, layer + 1):
                few, many = (math.prod(layer_output(n, j).output_shape) for n in (net, self.net))
                shares[j] = min(self._target.temperature * few / many, 1)
        factors = enumerate(-np.diff(shares, append=0))
        parts = (c * self._kernel_after(net, j, points, layer) for j, c in factors if c)
        return sum(parts, start=np.zeros(()))

    def _kernel_after(
        self, net: Network, learned: int, points: np.ndarray, layer: int
    ) -> np.ndarray:
        """With the posterior's weights in the first ``learned`` layers, and the prior's above."""
        if not learned:
            return prior_kernel(net, layer, points)
        below = {w.name for each in list(net.layers)[:learned] for w in each.weights}
        count, rng = min(affordable(net, len(points)), self._whole), np.random.default_rng(0)
        total = np.zeros(())
        for weights in self._spaced(count):
            some = len(next(iter(weights.values())))
            if learned < layer:
                weights = compiled(net).prior(rng, some) | {name: weights[name] for name in below}
            total = total + some / count * mean_kernel(net, layer, weights, points)
        return total

    @property
    def _shape(self) -> tuple[int, ...]:
        return next(a for key, a in self._kept.items() if not key.startswith("hidden/")).shape[:2]

    @property
    def _count(self) -> int:
        return math.prod(self._shape)

    @property
    def _flat(self) -> Tensors:
        own = without(self._kept, "hidden")
        return {key: array.reshape(-1, *array.shape[2:]) for key, array in own.items()}

    def _points(self, X: ArrayLike) -> np.ndarray:
        self._warn(stacklevel=5)
        return super()._points(X)

    def _series(self, function: Callable[[Tensors, np.ndarray], Found], X: np.ndarray) -> Found:
        """One of the target's functions of the draws, by (chain, draw, point, *outputs)."""
        shape: tuple[int, ...] = (len(X), *self.net.output_shape)
        floats = 3 * self._count * math.prod(shape)
        fits_in_memory("The outputs of all draws", floats, "pass fewer points in X_test")

        def by_chain(values: np.ndarray | float) -> np.ndarray:
            full = np.broadcast_to(values, (self._count, *shape))
            return require_finite(full, "X_test").reshape(*self._shape, *shape)

        with np.errstate(all="ignore"):
            found = function(self._flat, X)
        return Given(*map(by_chain, found)) if isinstance(found, Given) else by_chain(found).copy()

    def _by_blocks(
        self, function: Callable[[Tensors, np.ndarray], Found], X: np.ndarray
    ) -> Iterator[tuple[slice, Found]]:
        each = self._count * math.prod(self.net.output_shape)
        for some in progress(list(blocks(len(X), each, 4 * FLOATS)), desc="predict"):
            yield some, self._series(function, X[some])

    def _squares(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For some points at a time, two series whose averages are the mean and the variance."""
        for _, given in self._by_blocks(self._target.given, X):
            yield given.means, squares(given, self._target.temperature)

    def _averages(self, points: np.ndarray, with_variance: bool) -> list[np.ndarray]:
        """The mean and its standard error, and on request the same for the variance."""
        means = ((f,) for _, f in self._by_blocks(self._target.means, points))
        parts = [
            [value for one in series for value in average(one, self.info["mixed"])]
            for series in (self._squares(points) if with_variance else means)
        ]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        found = self._averages(points, with_variance)
        return found[0], found[2] if with_variance else None

    def _predicted(
        self, points: np.ndarray, with_std: bool
    ) -> tuple[np.ndarray, np.ndarray | None, dict[str, float]]:
        """Only "auto" promises a precision, and its mean is held to the size of the targets too."""
        mean, error, *more = self._averages(points, with_std)
        mean, std = self._shaped(mean, more[0] if more else None)
        if "why" not in self.info or self.info["warnings"]:
            return mean, std, {"mean": 0.0}
        typical = np.sqrt(np.mean(self._task.targets**2)) if self._task.loss == MSE else 1
        errors = {"mean": SIGMAS * ratio(error, np.hypot(mean, typical)) if typical else 0.0}
        if std is not None:
            errors["std"] = SIGMAS * ratio(more[1] / np.where(std, 2 * std, 1), std)
        return mean, std, errors

    def _error_at(
        self, points: np.ndarray, mean: np.ndarray, std: np.ndarray | None
    ) -> dict[str, float]:
        return self._predicted(points, False)[2]

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        given = self._series(self._target.given, points)
        between = np.cov(given.centres.reshape(self._count, -1), rowvar=False)
        with np.errstate(all="ignore"):
            within = self._target.covariance(self._flat, points)
        covariance = np.atleast_2d(between) / self._target.temperature + within
        return given.means.mean(axis=(0, 1)), covariance

    def _announce(self, stacklevel: int = 3) -> None:
        self._warn(stacklevel + 1)

    def _found(self) -> dict:
        found: dict = self._kept | {"sampler": self.info["method"]}
        if isinstance(target := self._target, Rounded):
            codes = found.pop(CODES)
            found["codes"] = np.frombuffer(b"".join(codes.flat), np.uint8)
            found["code lengths"] = np.vectorize(len)(codes)
            found |= {"basis": target.frame.basis, "rotated": target.frame.views}
            found["single"] = target.single
        if self._sampled_net is not self.net:
            found |= {"copy": self._sampled_net, "temperature": self._target.temperature}
        return found

    def _warn(self, stacklevel: int) -> None:
        if not self._warned:
            self._warned = True
            if found := self.info["warnings"]:
                warnings.warn(" ".join(found), ApproximationWarning, stacklevel=stacklevel)

    def __getstate__(self) -> dict:
        """A warning on a worker goes unseen, so a copy warns again when it is first used."""
        return super().__getstate__() | {"_warned": False}

    def __repr__(self) -> str:
        info = self.info
        return (
            f"Draws({info['method']}: {info['chains']} x {info['draws']} draws, "
            f"R-hat {info['rhat']:.3f}, effective sample size {info['ess']:.0f}"
            f"{'' if info['mixed'] else ', NOT MIXED'})"
        )


class ClassDraws(Classifier, Draws):
    """Draws for cross-entropy. ``discrepancy`` is the one-hot labels less the probabilities."""

    @cached_property
    def discrepancy(self) -> np.ndarray:  # type: ignore[override]
        missed = np.eye(len(self.classes))[self._task.targets] - self._averaged(self._train)
        shape = self.net.output_shape
        return missed[:, -math.prod(shape) :].reshape(len(missed), *shape)

    def predict_proba(  # type: ignore[override]
        self, X_test: ArrayLike, *, averaged: bool | None = None, return_error: bool = False
    ) -> np.ndarray | tuple[np.ndarray, ...]:
        """As for any classifier; ``return_error`` adds each probability's standard error."""
        if not return_error:
            return super().predict_proba(X_test, averaged=averaged)
        if averaged is False:
            raise ValueError("return_error is for the averaged probabilities; drop averaged=False.")
        each = self._softmaxes(self._points(X_test))
        parts = [(p.mean(axis=(0, 1)), standard_error(p)) for p in each]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _softmaxes(self, points: np.ndarray) -> Iterator[np.ndarray]:
        def outputs(kept: Tensors, X: np.ndarray) -> np.ndarray:
            return self._target.outputs(kept, X, jointly=False)

        for _, f in self._by_blocks(outputs, points):
            yield probabilities(f.reshape(*f.shape[:3], -1))

    def _averaged(self, points: np.ndarray) -> np.ndarray:
        return np.concatenate([p.mean(axis=(0, 1)) for p in self._softmaxes(points)])


def draws_of(target: Target, method: str, kept: Tensors) -> Draws:
    return (Draws if target.task.loss == MSE else ClassDraws)(target, method, kept)
