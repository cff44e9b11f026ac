"""Linear networks of any depth on inputs with a covariance: the kernel's scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.optimize
import sympy as sp

from .._base.errors import ConvergenceError
from .._codegen.scalar import lambdify
from ..derive._cumulants.series import only_root
from ..derive._large_data import deep as theory
from ..derive._large_data.spectrum import e, g, lam, s
from ._spectrum import Spectrum, averages, fraction, on_modes

_SCAN = 48


@cache
def _formulas(finite_n: bool) -> dict[str, Callable[..., Any]]:
    law, t = theory.scale(finite_n), theory
    # Each layer's factor, given the narrowest one's. This form keeps the digits of a small factor.
    narrowest, extra = sp.symbols("narrowest extra", positive=True)
    U = only_root(law.layer.subs(t.width, narrowest) - t.c_l, t.U)
    factor = sp.factor(law.layer.subs({t.U: U, t.width: narrowest + extra}))
    return {
        "pulls": lambdify([t.c, lam, g, s, e], [law.rise, law.fall]),
        "layer": lambdify([t.U, t.width], law.layer),
        "factors": lambdify([t.c_l, narrowest, extra], factor),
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
class ScaledKernel:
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
        missed = g * (each := on_modes(self.lam, s)) / (scales[0] * self.lam + each)
        sums = g @ missed + self.outside, missed @ missed + self.outside
        train, test, mse, _, modes = averages(kernel, *sums, s, n, self.noise, self.finite_n)
        law = _formulas(self.finite_n)
        # The pulls are linear in g^2 and in e, and only the first combination has a target.
        signal = law["pulls"](scales[0], self.lam, g, each, 0)[0]
        up, down = law["pulls"](scales[:, None], self.lam, 0, each, mse / n)
        pushes = np.array([up.sum(1) + np.array([signal.sum(), 0]), down.sum(1)])
        # By Stein's identity, the first layer's covariance moves by U as a matrix, over its width.
        along = (self.filter @ np.copysign(np.sqrt(signal), g)) ** 2
        gain = law["layer"](along + copies @ (up - down) @ self.filter**2, self.widths[0])
        return State(scales, s, train / power, test / power, mse, modes, learned, pushes, gain)

    def solve(self, n: float) -> State:
        """The root of least action. The unknowns are the narrowest layer's log c_l."""
        narrowest, law = self.widths.min(), _formulas(self.finite_n)

        def state(logs: np.ndarray) -> State:
            factors = law["factors"](np.exp(logs), narrowest, self.widths[:, None] - narrowest)
            return self.at(factors.prod(axis=0), n)

        def residual(logs: np.ndarray) -> np.ndarray:
            """The layer's equation, with what lowers c_l moved to its side: both stay positive."""
            up, down = state(logs).pushes
            return np.log((np.exp(logs) + down / narrowest) / law["layer"](up, narrowest))

        start = np.zeros(2)
        if len(self.widths) > 1:  # a deep network can have two stable roots
            least = self.noise / n or self.lam[self.lam > 0].min()  # of c lambda + s, for c > 1
            most = math.log1p((self.g @ self.g + self.outside) / (least * narrowest))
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
