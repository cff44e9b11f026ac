"""The one kind of result."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from .._base.checks import fits_in_memory, integer
from .._base.errors import ApproximationWarning
from .._codegen.network import Tensors, compiled
from .._kernels.hidden import hidden_layer
from .sigma_w import SigmaW
from .state import Stateful
from .task import MSE, Task

LIMIT = 0.1  # an estimated relative error past this gives a warning
SECONDS = 120.0  # the default limit on a run that chooses its length, and on an annealing
_EVIDENCE_LIMIT = 0.5
_AS_GOOD_AS_INFINITE = 50  # a copy's weights move by under a half, so these by under 1%
_QUANTITIES = {"mean": "mean", "std": "standard deviation"}


@dataclass(frozen=True)
class Validity:
    """The criteria for the saddle point (Naveh & Ringel, App. A.4).

    ``correction`` is A.30: the one-loop change of the training mean, relative to the targets. It
    should be far below 1. ``correction_to_discrepancy`` is the same change relative to the
    discrepancy, which is the relative error to expect in that. ``collectivity`` is A.31,
    ``n mean(u^2)``, a heuristic that should be far above 1 for targets of order 1.
    """

    correction: float
    correction_to_discrepancy: float
    collectivity: float


def ratio(top: np.ndarray, bottom: np.ndarray) -> float:
    """The ratio of two norms; zero if the first is zero."""
    above, below = scipy.linalg.norm(top.ravel()), scipy.linalg.norm(bottom.ravel())
    return float(above / below) if below else (np.inf if above else 0.0)


class Posterior(Stateful):
    """What ``fc.solve`` and ``fc.sample`` return.

    ``net`` and ``noise`` are as they were passed. ``discrepancy`` is the targets less the mean
    output on the training points. ``info`` says how the result was reached:

    - ``method``: its name. After the plain call, ``why`` gives the reason for it.
    - ``error``: estimates of the relative errors of the ``"mean"`` and the ``"std"``, as 2-norms
      over stand-ins for new points. For a named theory with no next term it is the gap to the plain
      call, which runs when this is first read.
    - ``hidden``: the name of the weights in ``weight_covariance``.
    - ``warnings``: what is in doubt.
    """

    # A method subclasses this, and fills in the hooks at the end. They get checked points.
    discrepancy: np.ndarray
    _advice = "Use method='auto' or fc.sample."
    # A Monte Carlo value of the evidence with its error, and what finds it by a deadline, if any.
    _annealed: tuple[float, float] | None = None
    _anneal: Callable[["Posterior", float], tuple[float, float]] | None = None
    # For a result of the plain call: what runs the network, or if allowed a narrower copy.
    _rerun: Callable[["Posterior", bool], "Posterior"] | None = None

    def __init__(self, task: Task, method: str) -> None:
        self.net = task.net
        self.noise = task.noise if task.noises is None else task.noises
        self._task, self._train = replace(task, executor=None), task.points
        self._options: dict[str, Any] = {}
        hidden = task.net.layers.hidden
        self.info: dict[str, Any] = {
            "method": method,
            "loss": task.loss,
            "hidden": hidden and hidden.weights.name,
            "error": {"mean": 0.0, "std": 0.0},
            "warnings": [],
        }

    def __repr__(self) -> str:
        return (
            f"Posterior(n={len(self.discrepancy)}, noise={self._noise_text}, "
            f"method={self.info['method']!r})"
        )

    @property
    def _noise_text(self) -> str:
        least, most = np.min(self.noise), np.max(self.noise)
        return f"{least:g}" if least == most else f"{least:g} to {most:g}"

    def predict(self, X_test: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The posterior mean of f, and on request its standard deviation or its covariance.

        Both are those of f, without the noise. In the covariance, outputs vary fastest. The saddle
        point, one loop and the plain call's runs warn if their estimated error on these points is
        over 10%. It is relative, so a single point whose mean is near zero can warn where a test
        set does not.
        """
        return self._latent(X_test, return_std, return_cov)

    def weights(self, draws: int = 100, *, seed: int = 0) -> Tensors:
        """Draws of all the weights, by the tensors' names, each of shape ``(draws, *shape)``.

        They come from a run of the network or from the cavity. A run's draws are taken without
        repeats, as far as it has kept enough. Where the plain call chose a theory or a narrower
        copy, the network is run when this is first called.
        """
        count, rng = (
            integer("draws", draws),
            np.random.default_rng(integer("seed", seed, minimum=0)),
        )
        fits_in_memory("These weights", 2 * count * compiled(self.net).size, "lower draws")
        return self.net.state.as_held(self._weights(count, rng), count)

    def kernel(self, X: ArrayLike, *, layer: int | str = 1) -> np.ndarray:
        """The posterior mean of ``h h' / width`` on the points X, where h is a layer's output.

        ``layer`` counts the hidden layers of ``net.layers`` from 1, or names one. A convolutional
        layer is averaged over its positions too.

        For a network that is too wide to run, this is a narrower copy's kernel, with each layer's
        change from the prior scaled to the network's width.
        """
        number = hidden_layer(self.net, layer)
        return self._kernel(self._points(X), number)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of f on the training points (Eq. 10); outputs vary fastest."""
        rows = self.discrepancy.size
        fits_in_memory(
            f"The {rows:,} x {rows:,} covariance", 3 * rows**2, "use predict(X, return_std=True)"
        )
        return self._training_covariance()

    @cached_property
    def weight_covariance(self) -> np.ndarray:
        """The mean of ``Sigma_W = (S/C) W W'`` for the hidden layer, which has fan-in S."""
        return self._weight_covariance()

    @cached_property
    def log_evidence(self) -> float:
        """The log of the targets' density under the prior, with all constants.

        For cross-entropy it is the log of the prior's mean of ``exp(-loss / noise)``. A run and the
        cavity compute it when it is first read. The saddle point's misses about
        ``m^2 / (4 width)``, where the data pin down m directions; one loop has that term. The
        self-consistent one has an error of order 1/C.
        """
        if self._anneal is None:
            return float(self._log_evidence())
        if self._annealed is None:
            deadline = time.monotonic() + self._options.get("seconds", SECONDS)
            self._annealed = self._anneal(self, deadline)
            self.info["log_evidence_error"] = error = self._annealed[1]
            if error > _EVIDENCE_LIMIT:
                warnings.warn(
                    f"The time ran out with a standard error of {error:.2g} in log_evidence.",
                    ApproximationWarning,
                    stacklevel=3,
                )
        return self._annealed[0]

    @property
    def log_evidence_error(self) -> float:
        """The standard error of ``log_evidence``, where that is a Monte Carlo value; else zero."""
        self.log_evidence  # noqa: B018
        return self.info.get("log_evidence_error", 0.0)

    @cached_property
    def shift(self) -> np.ndarray:
        """``Delta g = f - K u`` on the training points (Eq. 7); it includes any prior mean."""
        return self._shift()

    def validity(self) -> Validity:
        """Evaluate the criteria A.30 and A.31 at the saddle point."""
        return self._validity()

    def _points(self, X: Any) -> np.ndarray:
        """Checked test points. A data frame's columns are put in the order of the fit."""
        return self._task.test_points(X)

    def _latent(self, X: Any, return_std: bool, return_cov: bool) -> Any:
        if return_std and return_cov:
            raise ValueError("Pass return_std or return_cov, not both.")
        points = self._points(X)
        if return_cov:
            rows = len(points) * math.prod(self.net.output_shape)
            fits_in_memory(f"The {rows:,} x {rows:,} covariance", 4 * rows**2, "use return_std")
            mean, spread = self._mean_and_covariance(points)
            mean, std = self._shaped(mean, spread.diagonal())
            error = self._error_at(points, mean, std)
        else:
            mean, std, error = self._predicted(points, return_std)
        if doubt := self._doubt_on_test_points(error, std is not None):
            warnings.warn(doubt, ApproximationWarning, stacklevel=3)
        if return_cov:
            return mean, (spread + spread.T) / 2
        return mean if std is None else (mean, std)

    def _predicted(self, points: np.ndarray, with_std: bool) -> tuple[Any, Any, dict[str, float]]:
        """The mean, the standard deviation or None, and their estimated errors."""
        mean, std = self._shaped(*self._moments_at(points, with_std))
        return mean, std, self._error_at(points, mean, std)

    def _shaped(self, mean: np.ndarray, variance: np.ndarray | None) -> tuple[Any, Any]:
        if not all(np.isfinite(part).all() for part in (mean, variance) if part is not None):
            raise ValueError("The prediction overflows on X_test; rescale it.")
        mean = mean.reshape(-1, *self.net.output_shape)
        return mean, None if variance is None else np.maximum(variance, 0).reshape(
            mean.shape
        ) ** 0.5

    @property
    def _is_gp(self) -> bool:
        return (self.info.get("order"), self.info["loss"]) == (2, MSE)

    def _doubt(self, error: dict[str, float], where: str = "") -> str | None:
        """A warning's text, if an error is past the limit. Who asks for the GP needs none."""
        if self.info["method"] == "gp" or self.info.get("order") == 2:
            return None
        parts = [
            f"its {text} by {f'about {size:.0%}' if size < 1 else 'its whole size'}"
            for name, text in _QUANTITIES.items()
            if (size := error.get(name, 0)) > LIMIT
        ]
        if not parts:
            return None
        method = self.info["method"]
        return f"Method {method!r} may be off{where}: {', and '.join(parts)}. {self._advice}"

    def _doubt_on_test_points(self, error: Mapping[str, float], with_std: bool) -> str | None:
        """An error that is measured on first reading is not read here."""
        if not (isinstance(error, dict) and error):
            return None
        return self._doubt(error if with_std else {"mean": error["mean"]}, " on X_test")

    def _announce(self, stacklevel: int = 3) -> None:
        """Issue the warnings. The public function that returns this result calls it once."""
        self._note_error()
        for message in self.info["warnings"]:
            warnings.warn(message, ApproximationWarning, stacklevel=stacklevel)

    def _note_error(self) -> None:
        error = self.info["error"]
        if isinstance(error, dict) and "why" not in self.info and (doubt := self._doubt(error)):
            self.info["warnings"].append(doubt)

    def _lacks(self, what: str, way_out: str) -> ValueError:
        return ValueError(f"Method {self.info['method']!r} gives no {what}; {way_out}.")

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean of f, and its variance if wanted, flat or shaped."""
        raise NotImplementedError

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise self._lacks("covariance", "use fc.sample")

    def _training_covariance(self) -> np.ndarray:
        covariance = self._mean_and_covariance(self._train)[1]
        return (covariance + covariance.T) / 2

    def _error_at(
        self, points: np.ndarray, mean: np.ndarray, std: np.ndarray | None
    ) -> dict[str, float]:
        """The estimated relative errors over these points, as 2-norms."""
        return self.info["error"]

    def _found(self) -> dict[str, Any]:
        """What the fit found, for a saved file: arrays and numbers under mathematical names."""
        return {}

    def _weights(self, count: int, rng: np.random.Generator) -> Tensors:
        return self._own_run._weights(count, rng)

    def _kernel(self, points: np.ndarray, layer: int) -> np.ndarray:
        return self._quickest_run._kernel(points, layer)

    @cached_property
    def _own_run(self) -> "Posterior":
        return self._run("weights", may_narrow=False)

    @cached_property
    def _quickest_run(self) -> "Posterior":
        return self._run("kernels of layers", may_narrow=True)

    def _run(self, wanted: str, may_narrow: bool) -> "Posterior":
        if self._rerun is None:
            raise self._lacks(wanted, "use method='auto', method='cavity' or fc.sample")
        return self._rerun(self, may_narrow)

    def _weight_covariance(self) -> np.ndarray:
        """At infinite width the data leave the weights as they were."""
        if "copy" in self.info:
            unmoved = self.info["copy"]["factor"] >= _AS_GOOD_AS_INFINITE
        else:
            unmoved = self.info.get("width") == math.inf
        if not unmoved:
            raise self._lacks("weight covariance", "use method='cavity' or fc.sample")
        sigma = SigmaW(self.net)
        return sigma.prior * np.eye(sigma.size)

    def _log_evidence(self) -> float:
        raise self._lacks("evidence", "use another method")

    def _shift(self) -> np.ndarray:
        raise self._lacks("target shift", "use method='saddle'")

    def _validity(self) -> Validity:
        raise self._lacks("criteria for a saddle point", "read info['error']")
