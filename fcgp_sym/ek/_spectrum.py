"""Learning curves of a Gaussian process, from its eigenvalues and the target's coefficients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import sympy as sp
from numpy.typing import ArrayLike

from .._base.checks import positive, real_array
from .._base.errors import ConvergenceError
from .._base.progress import progress
from .._codegen.scalar import lambdify
from ..derive._large_data import spectrum as theory
from ._error import warn_past_limit

# Nearer than this to the interpolation peak, rounding leaves the error under six digits.
_LEAST_FEEDBACK = 1e-10
_LEAST_S = np.finfo(float).tiny ** 0.5  # the formulas square it
_MOST_STEPS, _LONGEST_STEP = 200, 10  # in log s


@dataclass(frozen=True)
class LearningCurve:
    """What ``ek.learning_curve`` returns. Each field has the shape of ``n``.

    ``alpha_train`` and ``alpha_test`` are ``1 - <g, f> / <g, g>`` for the posterior mean f.
    ``error`` is the mean of ``(f - g)^2`` on test points, and ``variance`` the mean posterior
    variance there. ``s`` is the effective ``noise / n``. ``learned`` has one more axis, for the
    modes: the fraction ``lambda / (lambda + s)`` of each coefficient that f has on average.
    """

    n: np.ndarray
    s: np.ndarray
    alpha_train: np.ndarray
    alpha_test: np.ndarray
    error: np.ndarray
    variance: np.ndarray
    eigenvalues: np.ndarray

    @property
    def learned(self) -> np.ndarray:
        return fraction(self.eigenvalues, np.asarray(self.s)[..., None])


def on_labels(finite_n: bool) -> sp.Expr:
    """The training error. The plain equivalent kernel does not tell it from the test error."""
    law = theory.learning_curve(finite_n=finite_n)
    return law.training_error.expr[0] if finite_n else law.expr[2]


@cache
def _compiled(finite_n: bool) -> dict[str, Callable[..., Any]]:
    law, t = theory.learning_curve(finite_n=finite_n), theory
    return {
        "fraction": lambdify([t.lam, t.s], law.fraction),
        "by_mode": lambdify([t.lam, t.s], [law.sums[t.V], law.sums[t.D]]),
        "by_target": lambdify([t.lam, t.g, t.s], [law.sums[t.R], law.sums[t.B]]),
        "side": lambdify([t.V, t.n, t.noise], law.fixed_point.rhs),
        "feedback": lambdify([t.D, t.n], 1 - sp.diff(law.fixed_point.rhs, t.V) * t.D),
        "least_squares": lambdify([t.D, t.R, t.B, t.n, t.label_noise], law.least_squares),
        "on_labels": lambdify([t.D, t.B, t.s, t.n, t.noise, t.label_noise], on_labels(finite_n)),
        "on_labels_at_zero": lambdify([t.D, t.B, t.n, t.label_noise], law.training_error.expr[1]),
        "few_points": lambdify([t.D, t.n], t.few_points()),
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
        V, D = np.dot(_compiled(False)["by_mode"](self.lam, on_modes(self.lam, s)), self.counts)
        return V + self.unlearned, D

    def effective(self, n: float, noise: float) -> float:
        """The s of finite n. It lies between its values for no variance and for the prior's.

        It is zero if there is no noise, and there is a point for each mode.
        """
        side = _compiled(True)["side"]
        low, high = (float(side(V, n, noise)) for V in (0, self.counts @ self.lam + self.unlearned))
        if not noise:
            # Each of the largest m modes is learned at least as far as the last, and n in all.
            order = np.argsort(-self.lam)
            beyond = self.lam[order] * (np.cumsum(self.counts[order]) / n - 1)
            if not (low := max(beyond.max(), self.unlearned / n)):
                return 0.0
            low *= low > _LEAST_S
        if low == high or not 0 < low < high < math.inf:
            return low if low == high else math.inf

        def residual(log_s: float) -> float:
            return log_s - np.log(side(self.sums(math.exp(log_s))[0], n, noise))

        bracket = math.log(low) - 1, math.log(high) + 1
        return math.exp(scipy.optimize.brentq(residual, *bracket, xtol=1e-15, maxiter=1000))


def on_modes(lam: np.ndarray, s: float | np.ndarray) -> float | np.ndarray:
    """s, for each mode. One with no variance is the same at any s, so it never gets zero."""
    return s if np.all(s) else np.where(lam > 0, s, 1)


def fraction(lam: np.ndarray, s: float | np.ndarray) -> np.ndarray:
    """The share of a mode that is learned."""
    return _compiled(False)["fraction"](lam, on_modes(lam, s))


class Averages(NamedTuple):
    """The two discrepancies' products with the target, the test error, the sums V and D, and
    the training error.
    """

    train: float
    test: float
    mse: float
    variance: float
    modes: float
    on_labels: float


def averages(
    kernel: Spectrum,
    R: float,
    B: float,
    s: float,
    n: float,
    noise: float,
    finite_n: bool,
    label_noise: float = 0,
) -> Averages:
    """R is the mean discrepancy's product with the target, and B its mean square."""
    (V, D), law = kernel.sums(s), _compiled(finite_n)
    if s:
        found = law["results"](V, D, R, B, s, n, noise, label_noise)
        on_labels = law["on_labels"](D, B, s, n, noise, label_noise)
    elif n > D:
        found = law["least_squares"](D, R, B, n, label_noise)
        on_labels = law["on_labels_at_zero"](D, B, n, label_noise)
    else:  # one point for each mode: the fit is exact, or else its mean square is infinite
        found, on_labels = (0, R, math.inf if B or label_noise else 0, 0), 0
    return Averages._make(map(float, (*found, D, on_labels)))


def few_points(modes: ArrayLike, n: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The relative next terms in 1/n of a discrepancy and its square, with a point to spare."""
    return _compiled(True)["few_points"](modes, np.maximum(n, np.add(modes, 1)))


def per_mode(name: str, value: ArrayLike, modes: int) -> np.ndarray:
    array = real_array(name, value)
    if array.shape != (modes,):
        raise ValueError(
            f"{name} must have one entry for each of the {modes} eigenvalues, not the shape "
            f"{array.shape}."
        )
    return array


def checked_spectrum(name: str, eigenvalues: ArrayLike) -> np.ndarray:
    lam = real_array(name, eigenvalues)
    if lam.ndim != 1 or not lam.size:
        raise ValueError(f"{name} must be a list of numbers, not of shape {lam.shape}.")
    # eigh gives the zeros of a singular kernel as tiny numbers of either sign.
    rounding = lam.size * np.finfo(float).eps * lam.max()
    if lam.min() < -rounding:
        raise ValueError(f"{name} must be zero or positive, but one is {lam.min():g}.")
    return np.where(lam > (rounding if lam.min() < 0 else 0), lam, 0)


def checked_points(n: ArrayLike) -> np.ndarray:
    points = real_array("n", n)
    if not points.size or points.min() <= 0:
        raise ValueError(f"n must be a positive number or an array of them, not {n!r}.")
    return points.copy()


def is_finite_n(q: object) -> bool:
    if not np.isscalar(q) or q not in ("exact", 1):
        raise ValueError(f"q must be 'exact', or 1 for the plain equivalent kernel, not {q!r}.")
    return q == "exact"


def checked_noise(noise: Any, finite_n: bool) -> sp.Expr:
    """Zero is allowed where the posterior's variance counts as noise."""
    value = positive("noise", noise, or_zero=True)
    if value == 0 and not finite_n:
        raise ValueError(
            "noise must be positive for these equations, which would otherwise learn everything "
            "from one point. Zero needs q='exact', and a net that is no sum of squares."
        )
    return value


def learning_curve(
    eigenvalues: ArrayLike,
    coefficients: ArrayLike,
    *,
    n: ArrayLike,
    noise: float = 1,
    multiplicities: ArrayLike | None = None,
    label_noise: float = 0,
    q: str | float = "exact",
) -> LearningCurve:
    """Predict GP regression on n points, averaged over data sets (Naveh & Ringel, Eq. 15, App. D).

    A mode of eigenvalue ``lambda`` is learned to the fraction ``lambda / (lambda + s)``.

    - ``eigenvalues``: the kernel's, under the distribution of the inputs. A part of the target
      that the kernel cannot express has the eigenvalue 0. If rounding has left one negative, all
      those within rounding of zero count as zero.
    - ``coefficients``: the target's, on the orthonormal eigenfunctions.
    - ``n``: the number of points, or an array of them.
    - ``noise``: the variance that the GP assumes. ``label_noise`` is the variance that the
      training labels do have. Zero ``noise`` is least squares of minimal norm. Where n then equals
      the number of positive eigenvalues, the error is infinite unless the labels are all the
      kernel's own.
    - ``multiplicities``: how often each eigenvalue occurs. Its coefficient is then the norm of the
      target in that whole eigenspace.
    - ``q``: 1 is Eq. 15, ``s = noise / n``, which needs the posterior variance to be far below the
      noise. "exact" solves ``s = (noise + variance) / n``, the limit of many Gaussian features.

    Returns a ``LearningCurve``. Warns with ``ApproximationWarning`` if the error's next term in 1/n
    passes 10%, as it does near the interpolation threshold; or if q=1 is over 10% from the default.

    >>> options = {"multiplicities": [100], "noise": 0, "label_noise": 0.1}
    >>> fc.ek.learning_curve([0.01], [1], n=[50, 100, 200], **options).error
    array([0.6, inf, 0.1])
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
    ridge = float(checked_noise(noise, finite_n))
    scatter = float(positive("label_noise", label_noise, or_zero=True))
    kernel = Spectrum(lam, counts)

    def curve(finite_n: bool) -> np.ndarray:
        """Rows of s and of the ``Averages``."""
        rows = []
        for at in progress(points.ravel()):
            s = kernel.effective(at, ridge) if finite_n else ridge / at
            R, B = np.sum(_compiled(finite_n)["by_target"](lam, g, on_modes(lam, s)), axis=1)
            rows.append([s, *averages(kernel, R, B, s, at, ridge, finite_n, scatter)])
        return np.transpose(rows).reshape(-1, *points.shape)

    with np.errstate(all="ignore"):
        s, train, test, error, variance, D, _ = curve(finite_n)
        train, test, peak = train / (g @ g), test / (g @ g), (s == 0) & (points == D)
        if not np.isfinite([s, train, test, np.where(peak, 0, error), variance]).all():
            raise ValueError("The curve overflows; rescale eigenvalues, coefficients and noise.")
        if np.any((s > 0) & (_compiled(finite_n)["feedback"](D, points) < _LEAST_FEEDBACK)):
            raise ConvergenceError(
                "At this noise the error's peak, where n equals the number of modes, is too sharp "
                "to resolve; give noise=0, or more noise, or move n off the peak."
            )
        if finite_n:
            off = np.where(peak | (error == 0), 0, few_points(D, points)[0])
            advice = "That term falls once n is well away from the number of modes that are fitted."
        else:
            off = abs(error / curve(True)[3] - 1)
            advice = "The plain equivalent kernel leaves out the finite n; use q='exact'."
    warn_past_limit({"mse": np.nan_to_num(off)}, points, advice=advice, stacklevel=2)
    return LearningCurve(points[()], s, train, test, error, variance, lam)


def effective_bracket(excess: Callable[[Any], Any], here: Any) -> tuple[Any, Any]:
    """Two values of log s around the root of a cached ``excess``, in floats or in mpmath.

    It steps the way that the equation points, by the secant if that leads on, until it points back.
    """
    step = -excess(here)
    for _ in range(_MOST_STEPS):
        if not step or (beyond := excess(here + step)) * step >= 0:
            return here, here + step
        ratio = beyond / excess(here)
        here, step = here + step, step * (ratio / (1 - ratio) if ratio < 2 / 3 else 2)
        step = max(min(step, _LONGEST_STEP), -_LONGEST_STEP)
    raise ConvergenceError("The effective noise has no root. Rescale n and noise.")


def effective_root(effective: Callable[[float], float], start: float, tolerance: float) -> None:
    """Call ``effective`` until it returns its argument, to a relative tolerance.

    It gives the s of finite n for the kernel that is learned at some s.
    """

    @cache
    def excess(log_s: float) -> float:
        gap = log_s - math.log(effective(math.exp(log_s)))
        return gap * (abs(gap) > tolerance)

    here, beyond = effective_bracket(excess, math.log(start))
    if excess(beyond):
        scipy.optimize.brentq(excess, here, beyond, xtol=tolerance / 100)
