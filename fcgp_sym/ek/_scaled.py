"""Linear networks of any depth on inputs with a covariance: the kernel's scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.optimize

from .._base.errors import ConvergenceError
from .._codegen.scalar import lambdify
from ..derive._large_data import deep as theory
from ..derive._large_data import spectrum
from ._spectrum import Spectrum, errors_at, fraction

_SCAN = 48


@cache
def _formulas() -> dict[str, Callable[..., Any]]:
    law, t = theory.scale(), theory
    return {
        "pulls": lambdify([t.c, t.lam, spectrum.s], [law.signal.subs(t.g, 1), law.spread]),
        "layers": lambdify([t.U, t.width], law.layer),
    }


class State(NamedTuple):
    """``scales`` are c, along the teacher's combination of the windows and across it."""

    scales: np.ndarray
    s: float
    alpha_train: float
    alpha_test: float
    mse: float
    modes: float
    learned: np.ndarray
    pushes: np.ndarray  # the parts of U that raise and that lower each scale
    gain: float  # Q over its prior value


@dataclass(frozen=True)
class Problem:
    """One window's eigenvalues ``lam``, the target's coefficients g, and the teacher's filter.

    ``outside`` is the power of the target that no linear function has.
    """

    N: int
    widths: np.ndarray
    lam: np.ndarray
    g: np.ndarray
    filter: np.ndarray
    outside: float
    noise: float
    finite_n: bool

    def at(self, scales: np.ndarray, n: float) -> State:
        copies, g, power = np.array([1, self.N - 1]), self.g, self.g @ self.g + self.outside
        kernel = Spectrum(np.outer(scales, self.lam).ravel(), np.repeat(copies, len(self.lam)))
        s = kernel.effective(n, self.noise) if self.finite_n else self.noise / n
        learned = fraction(scales[0] * self.lam, s)
        signal, spread = _formulas()["pulls"](scales[:, None], self.lam, s)
        missed = g * s / (scales[0] * self.lam + s)
        sums = g @ missed + self.outside, missed @ missed + self.outside
        train, test, mse, modes = errors_at(kernel, *sums, s, n, self.noise, self.finite_n)
        up, down = self.finite_n * signal * mse / n, self.finite_n * spread
        pushes = np.array([up.sum(1) + np.array([signal[0] @ g**2, 0]), down.sum(1)])
        # By Stein's identity, the first layer's covariance moves by U as a matrix, over its width.
        along = (self.filter @ (np.sqrt(signal[0]) * g)) ** 2
        gain = _formulas()["layers"](along + copies @ (up - down) @ self.filter**2, self.widths[0])
        return State(scales, s, train / power, test / power, mse, modes, learned, pushes, gain)

    def solve(self, n: float) -> State:
        """The root of least action. The unknowns are the narrowest layer's log c_l."""
        narrowest = self.widths.min()

        def state(logs: np.ndarray) -> State:
            ratios = (narrowest / self.widths)[:, None]
            return self.at(np.prod(1 - ratios + ratios * np.exp(logs), axis=0), n)

        def residual(logs: np.ndarray) -> np.ndarray:
            up, down = state(logs).pushes
            return logs - np.log((narrowest + up) / (narrowest + down / np.exp(logs)))

        start = np.zeros(2)
        if len(self.widths) > 1:  # a deep network can have two stable roots
            most = math.log1p(n * (self.g @ self.g + self.outside) / (self.noise * narrowest))
            scan = np.linspace(0, most, _SCAN)
            states = [state(np.array([at, 0])) for at in scan]
            slopes = narrowest * np.expm1(scan) - [np.subtract(*at.pushes[:, 0]) for at in states]
            logs = np.log([at.scales[0] for at in states])
            start[0] = scan[scipy.integrate.cumulative_trapezoid(slopes, logs, initial=0).argmin()]
        for _ in range(20):
            root = scipy.optimize.root(residual, start, options={"xtol": 1e-13, "maxfev": 40})
            if abs(root.fun).max() < 1e-10:
                return state(root.x)
            for _ in range(10):
                start -= np.clip(residual(start), -4, 4) / (1 + len(self.widths))
        raise ConvergenceError(f"The kernel's scale has no root at n={n:g}; raise noise.")
