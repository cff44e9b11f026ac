"""The derivatives of ``<f(z) g(z')>`` in the covariance of the Gaussians z and z'.

``derive`` prints these formulas, and ``response`` evaluates them. Price's theorem makes the
derivative in the covariance ``<f' g'>``, and that in the variance of z half of ``<f'' g>``.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import sympy as sp

from .._codegen.scalar import lambdify
from .._formulas.activations import slope, z

mean, variance, covariance = sp.symbols("m v c")
slopes, moment, plain = sp.symbols("slopes moment plain")


def averaged(f: sp.Expr, g: sp.Expr) -> dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]:
    """The two functions whose product each of these symbols is the average of."""
    return {slopes: (slope(f), slope(g)), moment: (z * slope(f), g), plain: (slope(f), g)}


@cache
def variance_slope() -> sp.Expr:
    """Stein's lemma on ``<(z - m) f' g>`` removes the second derivative, which a kink lacks."""
    curvature = sp.Dummy()
    stein = sp.Eq(moment - mean * plain, variance * curvature + covariance * slopes)
    return sp.solve(stein, curvature)[0] / 2


@cache
def scaled_variance_slope() -> Callable[..., np.ndarray]:
    """That times the variance, from ``(mean, covariance, slopes, moment, plain)``."""
    scaled = sp.cancel(variance * variance_slope())
    return lambdify((mean, covariance, slopes, moment, plain), scaled)
