"""The result of sampling."""

import math
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from .._base.blocks import blocks
from .._base.checks import fits_in_memory
from .._base.errors import ApproximationWarning
from .._base.progress import progress
from .._codegen.network import compiled, require_finite
from .._posterior.classifier import Classifier
from .._posterior.posterior import LIMIT, Posterior, ratio
from .._posterior.softmax import logits
from .._posterior.task import Task
from .chain import Chain
from .diagnostics import averages, complaints, standard_error
from .evidence import annealed
from .likelihood import Collapsed
from .setting import Problem

_PROBES = 24  # the points on which the relative error of a prediction is estimated


class Draws(Posterior):
    """Networks drawn from the posterior by ``sample``.

    ``info["method"]`` names the sampler, and ``info["error"]`` is the Monte Carlo error. ``rhat``,
    ``ess`` and ``standard_error`` are the worst values among some outputs and the sizes of the
    weight tensors, and ``mixed`` is the verdict on them. ``log_evidence`` is found by annealing
    when it is first read, which takes a few times as long as NUTS does.
    """

    _advice = "Raise draws."

    def __init__(self, task: Task, method: str, chains: list[Chain]) -> None:
        super().__init__(task, method)
        self._sampler, self._chains, self._warned, self._own_length = method, chains, False, False
        self._evidence: tuple[float, float] | None = None

    @cached_property
    def discrepancy(self) -> np.ndarray:  # type: ignore[override]
        """The targets less the mean output on the training points."""
        self._warn(stacklevel=4)
        return self._task.targets - self._moments_at(self._train, False)[0]

    @property
    def log_evidence_error(self) -> float:
        """The Monte Carlo standard error of ``log_evidence``."""
        return self._annealed()[1]

    def standard_error(self, X_test: Any, *, coefficients: Any = None, of: str = "mean") -> Any:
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
        if coefficients is None:
            return np.concatenate([standard_error(f) for _, f in self._batches(X, averaged=True)])
        c = self.net.targets(coefficients, len(X), "coefficients")
        series = sum(np.tensordot(f, c[at], c.ndim) for at, f in self._batches(X, averaged=True))
        return float(standard_error(np.asarray(series)))

    def outputs(self, X_test: Any) -> np.ndarray:
        """The f of every draw, with shape ``(chains, draws, n)`` and then any outputs."""
        return self._all(self._points(X_test), averaged=False)

    @property
    def weight_spectra(self) -> np.ndarray:
        """The S eigenvalues of ``Sigma_W``, ascending, for up to 250 draws of each chain."""
        spectra = np.concatenate([layer["spectra"] for layer in self._hidden])
        return np.pad(spectra, [(0, 0), (len(self._hidden[0]["filters"]) - spectra.shape[1], 0)])

    @cached_property
    def _hidden(self) -> list[dict[str, np.ndarray]]:
        self._warn(stacklevel=5)
        return [chain.hidden_layer() for chain in self._chains]

    def _weight_covariance(self) -> np.ndarray:
        sums = (layer["sum"] + layer["filters"] @ layer["filters"].T for layer in self._hidden)
        return np.asarray(sum(sums)) / self._count

    @property
    def _count(self) -> int:
        return sum(map(len, self._chains))

    @property
    def _problem(self) -> Problem:
        task = self._task
        return Problem(
            self.net, task.points, task.targets, self.noise, len(self._chains[0]), loss=task.loss
        )

    @cached_property
    def _readout(self) -> Collapsed | None:
        """The law of the readout given the other weights, if the sampler integrated it out."""
        if self._sampler != "nuts" or not self._chains[0].means:
            return None
        with np.errstate(all="ignore"):
            return Collapsed(self._problem, compiled(self.net))

    def _points(self, X: Any) -> np.ndarray:
        self._warn(stacklevel=5)
        return super()._points(X)

    def _batches(self, X: np.ndarray, *, averaged: bool) -> Iterator[tuple[slice, np.ndarray]]:
        each = self._count * math.prod(self.net.output_shape)
        for points in progress(list(blocks(len(X), each // 4 + 1)), desc="predict"):
            f = np.stack([chain.outputs(X[points], averaged=averaged) for chain in self._chains])
            yield points, require_finite(f, "X_test")

    def _all(self, X: np.ndarray, *, averaged: bool) -> np.ndarray:
        floats = 2 * len(X) * self._count * math.prod(self.net.output_shape)
        fits_in_memory("The outputs of all draws", floats, "pass fewer points in X_test")
        return np.concatenate([f for _, f in self._batches(X, averaged=averaged)], axis=2)

    def _unexplained(self, X: np.ndarray, *, full: bool) -> np.ndarray:
        assert self._readout is not None
        with np.errstate(all="ignore"):
            return np.array(
                [self._readout.spread(c.draws, len(c), X, full=full) for c in self._chains]
            )

    def _squares(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For some points at a time, two series whose averages are the mean and the variance."""
        for points, means in self._batches(X, averaged=True):
            exact = self._readout is not None or not self._chains[0].means
            f = means if exact else self._all(X[points], averaged=False)
            squares = (f - f.mean(axis=(0, 1))) ** 2 * (self._count / (self._count - 1))
            if self._readout is not None:
                squares += self._unexplained(X[points], full=False).reshape(f.shape)
            yield means, squares

    def _moments(self, points: np.ndarray, with_variance: bool) -> list[np.ndarray]:
        """The mean and its rough error, and on request the same for the variance."""
        means = ((f,) for _, f in self._batches(points, averaged=True))
        parts = [
            averages(*series) for series in (self._squares(points) if with_variance else means)
        ]
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        moments = self._moments(points, with_variance)
        return moments[0], moments[2] if with_variance else None

    def _predicted(self, points: np.ndarray, with_std: bool) -> tuple[Any, Any, dict[str, float]]:
        mean, error, *more = self._moments(points, with_std)
        if not with_std:
            small = ratio(error, mean) <= LIMIT
            return mean, None, {"mean": 0.0} if small else self._error_at(points, mean, None)
        mean, std = self._shaped(mean, more[0])
        return mean, std, self._worth_a_warning(self._errors(mean, error, *more))

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        f = self._all(points, averaged=self._readout is not None).reshape(self._count, -1)
        covariance = np.atleast_2d(np.cov(f, rowvar=False))
        if self._readout is not None:
            covariance += self._unexplained(points, full=True).sum(axis=0) / self._count
        return self._moments_at(points, False)[0], covariance

    def _errors(self, *moments: np.ndarray) -> dict[str, float]:
        """The relative Monte Carlo errors; "resolution" is the mean's over the deviation."""
        mean, error, variance, of_variance = moments
        std = np.sqrt(variance)
        vanishes = not self._task.targets.any() and ratio(error, mean) > 1 / 3
        return {
            "mean": ratio(error, std if vanishes else mean),
            "std": ratio(of_variance / np.where(std, 2 * std, 1), std),
            "resolution": ratio(error, std),
        }

    def _error_at(
        self, points: np.ndarray, mean: np.ndarray, std: np.ndarray | None
    ) -> dict[str, float]:
        return self._predicted(points[:: math.ceil(len(points) / _PROBES)], True)[2]

    def _worth_a_warning(self, errors: dict[str, float]) -> dict[str, float]:
        """Chains that have not mixed have their own warning. And where the user chose the length
        of the run, a mean that is known to a tenth of the deviation is as good as was asked for.
        """
        if not self.info["mixed"]:
            return {"mean": 0.0}
        enough = not self._own_length and errors["resolution"] < LIMIT
        return {"mean": 0.0 if enough else errors["mean"], "std": errors["std"]}

    def _announce(self, stacklevel: int = 3) -> None:
        self._warn(stacklevel + 1)

    def _annealed(self) -> tuple[float, float]:
        if self._evidence is None:
            self._warn(stacklevel=6)
            self._evidence = annealed(self._problem, len(self._chains), self._task.seed)
            self.info["log_evidence_error"] = self._evidence[1]
        return self._evidence

    def _log_evidence(self) -> float:
        return self._annealed()[0]

    def _found(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            f"{kind}/{name}": np.array([getattr(chain, kind)[name] for chain in self._chains])
            for kind in ("draws", "means", "hidden")
            for name in getattr(self._chains[0], kind)
        }
        found |= {"sampler": self._sampler, "own_length": self._own_length}
        return found | ({} if self._evidence is None else {"evidence": np.array(self._evidence)})

    def _warn(self, stacklevel: int) -> None:
        if not self._warned:
            self._warned = True
            if found := self.info["warnings"] or complaints(self.info):
                warnings.warn(" ".join(found), ApproximationWarning, stacklevel=stacklevel)

    def __getstate__(self) -> dict[str, Any]:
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

    def __init__(self, task: Task, method: str, chains: list[Chain]) -> None:
        Draws.__init__(self, task, method, chains)
        assert task.classes is not None
        self.classes = task.classes

    @cached_property
    def discrepancy(self) -> np.ndarray:  # type: ignore[override]
        missed = np.eye(len(self.classes))[self._task.targets] - self._probabilities(self._train)
        shape = self.net.output_shape
        return missed[:, -math.prod(shape) :].reshape(len(missed), *shape)

    def predict_proba(self, X_test: Any, *, return_error: bool = False) -> Any:
        """Each class's probability, averaged over the draws; on request with its standard error."""
        points = self._points(X_test)
        if not return_error:
            return self._probabilities(points)
        parts = [(p.mean(axis=(0, 1)), standard_error(p)) for p in self._softmaxes(points)]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def predict(self, X_test: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The most probable class of each point."""
        if return_std or return_cov:
            return super().predict(X_test, return_std=return_std, return_cov=return_cov)
        return self.classes[self.predict_proba(X_test).argmax(axis=1)]

    def _softmaxes(self, points: np.ndarray) -> Iterator[np.ndarray]:
        for _, f in self._batches(points, averaged=False):
            scores = logits(f.reshape(math.prod(f.shape[:3]), *f.shape[3:]))
            yield special.softmax(scores, axis=1).reshape(*f.shape[:3], -1)

    def _probabilities(self, points: np.ndarray) -> np.ndarray:
        return np.concatenate([p.mean(axis=(0, 1)) for p in self._softmaxes(points)])
