"""The posterior of the kernel's scale c, as a quadrature rule in ``t = log c``."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy.special
from scipy.optimize.elementwise import find_root

from ..._base.blocks import blocks
from ..._base.errors import ConvergenceError
from ..._codegen.scalar import lambdify
from ...derive._narrow import mixture as theory

_WIDEST = 1e16  # a layer wider than this is as good as infinite
_STIRLING = 1e3
_SPACING, _CURVATURE, _NEGLIGIBLE = 0.25, 0.3, 32.0
_CONTOUR_STEP, _CONTOUR_NODES, _CONTOUR_BEND = 0.08, 70, 0.5


@cache
def compiled(name: str) -> Callable[..., np.ndarray]:
    a, b, moment = theory.a, theory.b, theory.log_moment()
    if name in theory.Mode._fields:
        return lambdify([theory.c, theory.sigma, theory.y], getattr(theory.mode(), name))
    if name == "wide":
        return lambdify([a, b, theory.s, theory.ell], theory.log_moment_of_wide())
    # SymPy would print the real log gamma function.
    formula = moment.diff(b, ("value", "slope", "curvature").index(name))
    return lambdify([a, b], formula)


class Prior:
    """The density of t, from its cumulant generating function ``kappa(s)``.

    That has a pole at minus half the least width. A point s comes with its ``gap`` to the pole,
    which s alone would not resolve.
    """

    def __init__(self, widths: Sequence[float]) -> None:
        self._layers = Counter(min(width, _WIDEST) / 2 for width in widths)
        self.pole = min(self._layers)

    def derivative(self, name: str, gap: Any) -> Any:
        terms = (n * compiled(name)(a, a - self.pole + gap) for a, n in self._layers.items())
        return sum(terms)

    def _kappa(self, s: np.ndarray, gap: np.ndarray) -> np.ndarray:
        total = np.zeros_like(s)
        for a, count in self._layers.items():
            b = a - self.pole + gap
            value = compiled("value")(a, b)
            if a > _STIRLING:
                wide = compiled("wide")(a, b, s, scipy.special.log1p(s / a))
                value = np.where(b.real > max(_STIRLING, a / 100), wide, value)
            total += count * value
        return total

    def log_density(self, t: np.ndarray, exact: bool) -> np.ndarray:
        """The inverse Laplace transform, along a hyperbola through the saddle point.

        So it keeps its relative accuracy in both tails. If not ``exact``, the integrand is taken to
        be Gaussian, which is right to within a factor of order one.
        """
        bracket = -np.log(self.pole * (abs(t) + 2)) - 2, np.maximum(t, 0) + 2
        x = find_root(
            lambda x, t: self.derivative("slope", self.pole * np.exp(x)) - t,
            bracket,
            args=(t,),
            tolerances={"xatol": 1e-3 / math.sqrt(self.pole), "xrtol": 1e-6},
        ).x
        s, gap = self.pole * np.expm1(x), self.pole * np.exp(x)
        width, peak = self.derivative("curvature", gap) ** -0.5, self._kappa(s, gap)
        if not exact:
            return peak - s * t + np.log(width / math.sqrt(2 * math.pi))
        v = _CONTOUR_STEP * (np.arange(_CONTOUR_NODES)[:, None] + 0.5)
        path = width * (1j * np.sinh(v) - _CONTOUR_BEND * (np.cosh(v) - 1))
        speed = width * (np.cosh(v) + 1j * _CONTOUR_BEND * np.sinh(v))
        terms = np.exp(self._kappa(s + path, gap + path) - peak - path * t) * speed
        return peak - s * t + np.log(terms.real.sum(axis=0) * _CONTOUR_STEP / math.pi)


def _log_likelihood(t: np.ndarray, sigma: np.ndarray, y: np.ndarray) -> np.ndarray:
    size, copies = np.sqrt(np.mean(y**2, axis=1)), y.shape[1]
    scales = (np.exp(t[part, None]) for part in blocks(len(t), sigma.size))
    parts = (compiled("log_density")(c, sigma, size) for c in scales)
    return copies * np.concatenate([part.sum(axis=1) for part in parts])


def rule(widths: Sequence[float], sigma: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Nodes t, and the log of each one's share of the evidence, for modes as in ``Whitened``.

    It is the trapezoid rule, on the nodes of a lattice that matter to the evidence or to a moment.
    The lattice starts over all of t where the likelihood has any structure, so that it finds every
    peak, and is refined until it resolves them.
    """
    if not widths:
        return np.zeros(1), _log_likelihood(np.zeros(1), sigma, y)
    prior, seen = Prior(widths), sigma > 0
    log_top = 2 * math.log(sigma[0] or 1)
    reach = 9 * math.sqrt(prior.derivative("curvature", prior.pole)) + 4
    low = min(prior.derivative("slope", prior.pole), -log_top - math.log(y.size + np.sum(y**2)))
    peaks = 2 * np.log(np.maximum(abs(y[seen]).max(axis=1, initial=0), 1) / sigma[seen])
    high = min(max([prior.derivative("slope", prior.pole + 2), *peaks]) + reach, 200)
    spacing = _SPACING
    lattice = np.arange((low - reach - _NEGLIGIBLE / prior.pole) // spacing, high / spacing)
    origin = 0.0
    with np.errstate(all="ignore"):
        for _ in range(30):
            t = origin + lattice * spacing
            likelihood = _log_likelihood(t, sigma, y)
            logs = prior.log_density(t, exact=False) + likelihood
            # The moments weigh c, and the first two powers of the part of a mode that is fitted.
            fitted = -np.logaddexp(0, -t - log_top)
            tilted = np.array([logs, logs + t, logs + fitted, logs + 2 * fitted])
            below = (tilted - tilted.max(axis=1, keepdims=True)).max(axis=0)
            inner = lattice[2:] - lattice[:-2] == 2
            bend = np.pad(np.where(inner, -np.diff(logs, 2), 0), 1)
            # Between the nodes, a peak may rise by an eighth of the second difference.
            kept = below + np.maximum(bend, 0) / 4 > -_NEGLIGIBLE
            if not kept.any():
                break
            worst = (bend * np.exp(np.minimum(below + bend / 4, 0) / 8))[kept].max()
            if worst < _CURVATURE + 1e-14 * abs(logs[kept]).max():
                t, likelihood = t[kept], likelihood[kept]
                logs = prior.log_density(t, exact=True) + likelihood + math.log(spacing)
                if np.isfinite(logs).all():
                    return t, logs
                break
            finer = min(64, math.ceil(1.1 * math.sqrt(worst / _CURVATURE)))
            origin, centre = t[logs.argmax()], lattice[logs.argmax()]
            around = np.arange(-finer - 1, finer + 2)
            lattice = np.unique((lattice[kept] - centre)[:, None] * finer + around)
            spacing /= finer
    raise ConvergenceError(
        "The kernel's scale could not be integrated in double precision; rescale y and noise to "
        "the size of the network's prior."
    )
