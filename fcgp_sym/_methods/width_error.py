"""How far a network is from a Gaussian process, by rules that were fitted to sampling.

Both rules read two numbers off the process: its ``load``, ``u'Ku``, is the squared length that the
fit asks of the weights, and ``fitted`` counts the modes that the data determine. The two are equal
on average over the prior. Over the width, they are what perturbation theory expands in.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._networks.network import Network
from .._posterior.task import Task


def on_stand_ins(task: Task, evaluate: Callable[[np.ndarray], Any]) -> tuple[np.ndarray, Any]:
    """Points that stand for new ones, and a function's value on them."""
    try:
        return (points := task.stand_ins()), evaluate(points)
    except ValueError:  # the formula is not finite on a mixture of two points
        return task.points[:16], evaluate(task.points[:16])


def _saturated(x: float) -> float:
    return 1 - 1 / (1 + x)


def _parameters(net: Network, load: float, fitted: float) -> tuple[float, float, float]:
    """One over the width, summed over the layers; and with it the load, and its excess."""
    widths = [float(layer.width) for layer in net.layers[:-1]] or [1.0]
    inverse = sum(1 / width for width in widths) if net.layers.degree > 1 else 0.0
    return inverse, _saturated(inverse * max(load, 0)), _saturated(inverse * abs(load - fitted))


def width_error(net: Network, load: float, fitted: float) -> dict[str, float]:
    """The relative errors of the process with the wide network's kernel."""
    inverse, strain, excess = _parameters(net, load, fitted)
    return {
        "mean": 0.5 * excess + 0.1 * math.sqrt(strain) + 0.4 * _saturated(inverse),
        "std": 0.6 * excess + 0.1 * math.sqrt(strain),
    }


def rescaled_error(net: Network, load: float, fitted: float, spread: float) -> dict[str, float]:
    """Those that remain once the kernel's scale is free. ``spread`` is the std over the mean."""
    inverse, strain, excess = _parameters(net, load, fitted)
    spread, root = min(spread, 10), math.sqrt(strain)
    features = 0.2 * root * _saturated(spread * math.sqrt(load))
    return {
        "mean": features + 0.44 * excess**2 + 0.44 * inverse * spread,
        "std": 0.12 * root + 0.4 * excess**2 + 0.36 * inverse * strain,
    }
