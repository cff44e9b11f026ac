"""Figs. 3 and 4 of Adlam & Pennington, at our own settings. Quick mode draws tiny versions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...plots._ntk import ntk_error_map, ntk_errors

_Options = dict[str, Any]

_FEW: _Options = {"draws": 2, "labels": 1, "test_points": 20}


def _panel() -> tuple[Figure, Axes]:
    figure = Figure((6.6, 3.8), layout="constrained")
    return figure, figure.subplots()


def _sizes(low: int, high: int, count: int, *peaks: int) -> list[int]:
    """Sizes spaced evenly in the logarithm, with the nearest ones moved onto the peaks."""
    sizes = np.geomspace(low, high, count)
    for peak in peaks:
        sizes[abs(np.log(sizes / peak)).argmin()] = peak
    return np.unique(sizes.round().astype(int)).tolist()


def _test_error(quick: bool) -> Figure:
    """Fig. 3a: the test error over phi and psi."""
    figure, ax = _panel()
    ratios = np.geomspace(0.01, 100, 10 if quick else 200)
    ntk_error_map(ratios, ratios, activation="tanh", ridge=1e-4, var_w2=0.01, noise=1, ax=ax)
    return figure


def _learning_curves(quick: bool) -> Figure:
    """Fig. 3b: learning curves at four signal-to-noise ratios."""
    figure, ax = _panel()
    n0, n1, m = (8, 24, [4, 40]) if quick else (300, 900, _sizes(50, 3000, 12, 300, 900))
    for snr, noise in {"0.3": 1 / 0.3, "3": 1 / 3, "30": 1 / 30, r"$\infty$": 0}.items():
        model: _Options = {"activation": "tanh", "ridge": 1e-4, "var_w2": 0.01, "noise": noise}
        simulation = _FEW if quick else {"draws": 3}
        ntk_errors(m=m, n0=n0, n1=n1, simulation=simulation, label=f"SNR {snr}", ax=ax, **model)
    return figure


def _kernel_sweep(quick: bool) -> Figure:
    """Fig. 3c: from the first layer's kernel to the second's, as var_w2 falls."""
    figure, ax = _panel()
    m, n0, n1 = (20, 10, [5, 40]) if quick else (600, 300, _sizes(60, 6000, 14, 600))
    for var_w2 in (10, 0.1, 0.01, 0.001, 0):
        model: _Options = {"activation": "relu", "ridge": 1e-5, "var_w2": var_w2, "noise": 0.1}
        simulation, label = _FEW if quick else {"draws": 6}, f"var_w2 = {var_w2}"
        ntk_errors(m=m, n0=n0, n1=n1, simulation=simulation, label=label, ax=ax, **model)
    return figure


def _mark_transitions(ax: Axes, m: int, n0: int) -> None:
    for width, name in ((m / (n0 + 1), "$p = m$"), (m, "$n_1 = m$")):
        ax.axvline(width, color="grey", linewidth=0.6, zorder=0)
        ax.text(width, 1.01, name, ha="center", va="bottom", transform=ax.get_xaxis_transform())


def _triple_descent(quick: bool) -> Figure:
    """Fig. 4a: triple descent in regression with the true tangent kernel."""
    figure, ax = _panel()
    m, n0, n1 = (20, 4, [1, 4, 40]) if quick else (600, 59, _sizes(1, 4000, 24, 10, 600))
    for var_w2, centered in ((0.005, True), (1, True), (1, False)):
        model: _Options = {"activation": "relu", "ridge": 1e-8, "noise": 0.1}
        model |= {"var_w2": var_w2, "centered": centered}
        simulation = _FEW if quick else {"draws": 8}
        label = f"var_w2 = {var_w2}" + ("" if centered else ",\nnot centred")
        ntk_errors(m=m, n0=n0, n1=n1, simulation=simulation, label=label, ax=ax, **model)
    _mark_transitions(ax, m, n0)
    return figure


def _gradient_descent(quick: bool) -> Figure:
    """Fig. 4c: the network itself under gradient descent, lazy and not, centred and not."""
    figure = Figure((8.4, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    m, n0 = (10, 4) if quick else (300, 29)
    n1 = [2, 20] if quick else [1, 3, 5, 10, 15, 30, 80, 180, 300, 500, 900]
    kernel: _Options = _FEW if quick else {"draws": 5, "labels": 1}
    descent = kernel | {"method": "gradient_descent", "max_steps": 200_000}
    for ax, label, simulation, var_w2, centered in [
        (left, "kernel regression", kernel, 0.005, True),
        (left, "descent, output_scale = 300", descent | {"output_scale": 300}, 0.005, True),
        (left, "descent", descent, 0.005, True),
        (right, "descent, centred", descent, 1, True),
        (right, "descent, not centred", descent, 1, False),
    ]:
        model: _Options = {"activation": "relu", "ridge": 0.1 if quick else 0, "noise": 0.2}
        model |= {"var_w2": var_w2, "centered": centered, "simulation": simulation}
        ntk_errors(m=m, n0=n0, n1=n1, theory=False, label=label, ax=ax, **model)
        ax.set_title(f"var_w2 = {var_w2}", pad=20)
    for ax in (left, right):
        _mark_transitions(ax, m, n0)
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), fontsize="small", frameon=False)
    right.set_ylabel("")
    return figure


FIGURES: dict[str, Callable[[bool], Figure]] = {
    "ntk-test-error": _test_error,
    "ntk-learning-curves": _learning_curves,
    "ntk-kernel-sweep": _kernel_sweep,
    "ntk-triple-descent": _triple_descent,
    "ntk-gradient-descent": _gradient_descent,
}
