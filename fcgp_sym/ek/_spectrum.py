"""Learning curves of a Gaussian process, from its eigenvalues and the target's coefficients."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy.optimize
import sympy as sp

from .._base.checks import positive, real_array
from .._base.errors import ApproximationWarning, ConvergenceError
from .._base.progress import progress
from .._codegen.scalar import lambdify
from ..derive._large_data import spectrum as theory

# Nearer than this to the interpolation peak, rounding leaves the error under six digits.
_LEAST_FEEDBACK = 1e-10


@dataclass(frozen=True)
class LearningCurve:
    """What ``ek.learning_curve`` returns. Each field has the shape of ``n``.

    ``alpha_train`` and ``alpha_test`` are ``1 - <g, f> / <g, g>`` for the posterior mean f.
    ``error`` is the mean of ``(f - g)^2`` on test points, and ``variance`` the mean posterior
    variance there. ``s`` is the effective ``noise / n``. ``learned`` has one more axis, for the
    modes: the fraction ``lambda / (lambda + s)`` of each coefficient that f has on average.
    """

    n: Any
    s: Any
    alpha_train: Any
    alpha_test: Any
    error: Any
    variance: Any
    eigenvalues: np.ndarray

    @property
    def learned(self) -> np.ndarray:
        return fraction(self.eigenvalues, np.asarray(self.s)[..., None])


@cache
def _compiled(finite_n: bool) -> dict[str, Callable[..., Any]]:
    law, t = theory.learning_curve(finite_n=finite_n), theory
    return {
        "fraction": lambdify([t.lam, t.s], law.fraction),
        "by_mode": lambdify([t.lam, t.s], [law.sums[t.V], law.sums[t.D]]),
        "by_target": lambdify([t.lam, t.g, t.s], [law.sums[t.R], law.sums[t.B]]),
        "side": lambdify([t.V, t.n, t.noise], law.fixed_point.rhs),
        "feedback": lambdify([t.D, t.n], 1 - sp.diff(law.fixed_point.rhs, t.V) * t.D),
        "results": lambdify([t.V, t.D, t.R, t.B, t.s, t.n, t.noise, t.label_noise], law.expr),
    }


@dataclass(frozen=True)
class Spectrum:
    """A kernel's eigenvalues, and how often each occurs. ``unlearned`` is the sum of any others."""

    lam: np.ndarray
    counts: np.ndarray
    unlearned: float = 0

    def sums(self, s: float) -> tuple[float, float]:
        """The posterior variance V, and the number D of modes that are fitted."""
        V, D = np.dot(_compiled(False)["by_mode"](self.lam, s), self.counts)
        return V + self.unlearned, D

    def effective(self, n: float, noise: float) -> float:
        """The s of finite n. It lies between its values for no variance and for the prior's."""
        side = _compiled(True)["side"]
        low, high = (float(side(V, n, noise)) for V in (0, self.counts @ self.lam + self.unlearned))
        if low == high or not 0 < low < high < math.inf:
            return low if low == high else math.inf

        def residual(log_s: float) -> float:
            return log_s - np.log(side(self.sums(math.exp(log_s))[0], n, noise))

        bracket = math.log(low) - 1, math.log(high) + 1
        return math.exp(scipy.optimize.brentq(residual, *bracket, xtol=1e-15, maxiter=1000))


def fraction(lam: Any, s: Any) -> Any:
    """The share of a mode that is learned."""
    return _compiled(False)["fraction"](lam, s)


def errors_at(
    kernel: Spectrum, R: float, B: float, s: float, n: float, noise: float, finite_n: bool
) -> tuple[float, float, float, float]:
    """The two discrepancies' products with the target, the test error, and the modes fitted.

    R is the mean discrepancy's product with the target, and B its mean square.
    """
    V, D = kernel.sums(s)
    train, test, error, _ = _compiled(finite_n)["results"](V, D, R, B, s, n, noise, 0)
    return float(train), float(test), float(error), float(D)


def per_mode(name: str, value: Any, modes: int) -> np.ndarray:
    array = real_array(name, value)
    if array.shape != (modes,):
        raise ValueError(
            f"{name} must have one entry for each of the {modes} eigenvalues, not the shape "
            f"{array.shape}."
        )
    return array


def checked_spectrum(name: str, eigenvalues: Any) -> np.ndarray:
    lam = real_array(name, eigenvalues)
    if lam.ndim != 1 or not lam.size:
        raise ValueError(f"{name} must be a list of numbers, not of shape {lam.shape}.")
    # eigh gives the zeros of a singular kernel as tiny numbers of either sign.
    if lam.min() < -lam.size * np.finfo(float).eps * lam.max():
        raise ValueError(f"{name} must be zero or positive, but one is {lam.min():g}.")
    return np.maximum(lam, 0)


def checked_points(n: Any) -> np.ndarray:
    points = real_array("n", n)
    if not points.size or points.min() <= 0:
        raise ValueError(f"n must be a positive number or an array of them, not {n!r}.")
    return points.copy()


def is_finite_n(q: Any) -> bool:
    if not np.isscalar(q) or q not in ("exact", 1):
        raise ValueError(f"q must be 'exact', or 1 for the plain equivalent kernel, not {q!r}.")
    return q == "exact"


def learning_curve(
    eigenvalues: Any,
    coefficients: Any,
    *,
    n: Any,
    noise: float = 1,
    multiplicities: Any = None,
    label_noise: float = 0,
    q: Any = "exact",
) -> LearningCurve:
    """Predict GP regression on n points, averaged over data sets (Naveh & Ringel, Eq. 15, App. D).

    A mode of eigenvalue ``lambda`` is learned to the fraction ``lambda / (lambda + s)``.

    - ``eigenvalues``: the kernel's, under the distribution of the inputs. A part of the target
      that the kernel cannot express has the eigenvalue 0.
    - ``coefficients``: the target's, on the orthonormal eigenfunctions.
    - ``n``: the number of points, or an array of them.
    - ``noise``: the variance that the GP assumes. ``label_noise`` is the variance that the
      training labels do have.
    - ``multiplicities``: how often each eigenvalue occurs. Its coefficient is then the norm of the
      target in that whole eigenspace.
    - ``q``: 1 is Eq. 15, ``s = noise / n``, which needs the posterior variance to be far below the
      noise. "exact" solves ``s = (noise + variance) / n``, the limit of many Gaussian features.
    """
    lam = checked_spectrum("eigenvalues", eigenvalues)
    g = per_mode("coefficients", coefficients, len(lam))
    if not g.any():
        raise ValueError("coefficients are all zero; alpha is relative to the target, so give one.")
    counts = np.ones(len(lam))
    if multiplicities is not None:
        counts = per_mode("multiplicities", multiplicities, len(lam))
        if counts.min() < 1:
            raise ValueError(f"multiplicities must be at least 1, but one is {counts.min():g}.")
    points, finite_n = checked_points(n), is_finite_n(q)
    ridge = float(positive("noise", noise))
    scatter = float(positive("label_noise", label_noise, or_zero=True))

    f, kernel = _compiled(finite_n), Spectrum(lam, counts)
    with np.errstate(all="ignore"):
        s = f["side"](0, points.ravel(), ridge)
        if finite_n:
            s = np.array([kernel.effective(at, ridge) for at in progress(points.ravel())])
        sums = [[*kernel.sums(at), *np.sum(f["by_target"](lam, g, at), axis=1)] for at in s]
        V, D, R, B = np.transpose(sums)
        train, test, error, variance = f["results"](V, D, R, B, s, points.ravel(), ridge, scatter)
        values = np.array([points.ravel(), s, train / (g @ g), test / (g @ g), error, variance])
    if not np.isfinite(values).all():
        raise ValueError("The curve overflows; rescale eigenvalues, coefficients and noise.")
    if f["feedback"](D, points.ravel()).min() < _LEAST_FEEDBACK:
        raise ConvergenceError(
            "At this noise the error's peak, where n equals the number of modes, is too sharp to "
            "resolve; raise noise, or move n off the peak."
        )
    if not finite_n and V.max() > ridge:
        warnings.warn(
            f"The posterior variance reaches {V.max() / ridge:.2g} times the noise, so the plain "
            "equivalent kernel learns too fast; use q='exact'.",
            ApproximationWarning,
            stacklevel=2,
        )
    n, s, train, test, error, variance = values.reshape(-1, *points.shape)
    return LearningCurve(n, s, train, test, error, variance, lam)
