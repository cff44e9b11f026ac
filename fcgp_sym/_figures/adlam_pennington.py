"""Figs. 3 and 4 of Adlam & Pennington, at our own settings. Quick mode draws tiny versions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..plots._ntk import ntk_error_map, ntk_errors

_Options = dict[str, Any]

_FEW: _Options = {"draws": 2, "labels": 1, "test_points": 20}
_DESCENT: _Options = {"activation": "relu", "var_w2": 0.005, "noise": 0.1}


def _panel() -> tuple[Figure, Any]:
    figure = Figure((5.6, 3.8), layout="constrained")
    return figure, figure.subplots()


def _sizes(low: int, high: int, count: int, *peaks: int) -> list[int]:
    return sorted({*np.geomspace(low, high, count).round().astype(int).tolist(), *peaks})


def _test_error(quick: bool) -> Figure:
    figure, ax = _panel()
    ratios = np.geomspace(0.01, 100, 10 if quick else 200)
    ntk_error_map(ratios, ratios, activation="tanh", ridge=1e-4, var_w2=0.01, noise=1, ax=ax)
    return figure


def _learning_curves(quick: bool) -> Figure:
    figure, ax = _panel()
    n0, n1, m = (8, 24, [4, 40]) if quick else (300, 900, _sizes(50, 3000, 12, 300, 900))
    for snr, noise in {"0.3": 1 / 0.3, "3": 1 / 3, "30": 1 / 30, r"$\infty$": 0}.items():
        model: _Options = {"activation": "tanh", "ridge": 1e-4, "var_w2": 0.01, "noise": noise}
        simulation = _FEW if quick else {"draws": 3}
        ntk_errors(m=m, n0=n0, n1=n1, simulation=simulation, label=f"SNR {snr}", ax=ax, **model)
    return figure


def _kernel_sweep(quick: bool) -> Figure:
    figure, ax = _panel()
    m, n0, n1 = (20, 10, [5, 40]) if quick else (600, 300, _sizes(60, 6000, 14, 600))
    for var_w2 in (10, 0.1, 0.01, 0.001, 0):
        model: _Options = {"activation": "relu", "ridge": 1e-5, "var_w2": var_w2, "noise": 0.1}
        simulation, label = _FEW if quick else {"draws": 6}, f"var_w2 = {var_w2}"
        ntk_errors(m=m, n0=n0, n1=n1, simulation=simulation, label=label, ax=ax, **model)
    return figure


def _mark_transitions(ax: Any, m: int, n0: int) -> None:
    for width, name in ((m / (n0 + 1), " $p = m$"), (m, " $n_1 = m$")):
        ax.axvline(width, color="grey", linewidth=0.6, zorder=0)
        ax.text(width, 0.02, name, transform=ax.get_xaxis_transform())


def _triple_descent(quick: bool) -> Figure:
    figure, ax = _panel()
    m, n0, n1 = (20, 4, [1, 4, 40]) if quick else (600, 59, _sizes(1, 6000, 28, 10, 600))
    for label, centered in (("centred", True), ("not centred", False)):
        model: _Options = _DESCENT | {"ridge": 1e-8, "centered": centered}
        simulation = _FEW if quick else {"draws": 10}
        ntk_errors(m=m, n0=n0, n1=n1, simulation=simulation, label=label, ax=ax, **model)
    _mark_transitions(ax, m, n0)
    return figure


def _gradient_descent(quick: bool) -> Figure:
    figure = Figure((8.4, 3.6), layout="constrained")
    m, n0 = (10, 4) if quick else (120, 14)
    n1 = [2, 20] if quick else [1, 2, 3, 5, 8, 12, 20, 40, 80, 120, 200, 400]
    shared = _FEW if quick else {"draws": 6, "labels": 1}
    descent = shared | {"method": "gradient_descent", "max_steps": 100_000}
    simulations = {
        "kernel regression": shared,
        "descent, output_scale = 300": descent | {"output_scale": 300},
        "descent, output_scale = 1": descent,
    }
    for ax, centered in zip(figure.subplots(1, 2, sharey=True), (True, False), strict=True):
        model: _Options = _DESCENT | {"ridge": 0.1 if quick else 1e-5, "centered": centered}
        for name, simulation in simulations.items():
            label = name if centered else None
            ntk_errors(
                m=m, n0=n0, n1=n1, theory=False, simulation=simulation, label=label, ax=ax, **model
            )
        _mark_transitions(ax, m, n0)
        ax.set_title("centred" if centered else "not centred")
    return figure


FIGURES: dict[str, Callable[[bool], Figure]] = {
    "ntk-test-error": _test_error,
    "ntk-learning-curves": _learning_curves,
    "ntk-kernel-sweep": _kernel_sweep,
    "ntk-triple-descent": _triple_descent,
    "ntk-gradient-descent": _gradient_descent,
}
