"""The phase diagram of a deep network's initialisation."""

from typing import Any

import numpy as np

from .._base.axes import Axes, axes
from .._base.checks import positive
from .._formulas.activations import formula
from ..transition._chaos import critical_curve


def edge_of_chaos(activation: Any, *, var_b: float = 1.0, ax: Axes | None = None) -> Axes:
    """Draw the ordered and chaotic phases over (var_w, var_b), up to this var_b. Returns the axes.

    The line is dashed where its fixed point repels the kernel. A scale-invariant activation is
    critical at one point, and to the right of it the kernel grows without bound.
    """
    phi, top = formula(activation), float(positive("var_b", var_b))
    kernels = np.geomspace(1e-4, 1e4 * max(top, 1), 400)
    var_w, bias, parallel = critical_curve(phi)(kernels)
    ax, invariant = axes(ax), np.all(abs(bias) < 1e-12 * kernels)
    if invariant:
        var_w, bias, parallel = np.full(2, var_w[0]), np.array([0, top]), np.full(2, np.inf)
        ax.plot(var_w[0], 0, "ko", clip_on=False)
    shown = np.convolve((bias >= 0) & (bias <= top), np.ones(3), "full")[1:-1] > 0
    if not shown.any():
        raise ValueError(f"{phi} has no edge of chaos up to var_b={var_b}; raise var_b.")
    var_w, bias, stable = var_w[shown], bias[shown], parallel[shown] <= 1 + 1e-9
    right = 1.5 * var_w.max()
    ax.fill_betweenx(bias, 0, var_w, color="C0", alpha=0.2, label="ordered")
    label = "unbounded" if invariant else "chaotic"
    ax.fill_betweenx(bias, var_w, right, color="C3", alpha=0.2, label=label)
    ax.plot(var_w, bias, "k--", linewidth=0.8)
    ax.plot(np.where(stable, var_w, np.nan), bias, "k", label="edge of chaos")
    ax.set(xlim=(0, right), ylim=(0, top), xlabel="var_w", ylabel="var_b")
    ax.legend(loc="upper right")
    return ax
