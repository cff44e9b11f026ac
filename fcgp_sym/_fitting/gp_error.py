"""How far the Gaussian process is from a network of finite width."""

import math

import numpy as np

from .._methods.posterior import Posterior, ratio

_FACTOR = 0.35  # assumed: the median over the problems of benchmarks/calibration.py


def add_width_error(post: Posterior) -> None:
    """Add a rough figure to ``info["error"]``, from the fit's own numbers and at no cost.

    The data move the kernel by the signal ``u . f`` and the number of directions that they pin
    down, each over the width. The less the fit misses, the less that matters.
    """
    layers, y = post.net.layers, post._task.targets
    if layers.degree <= 1:
        return
    signal = post.validity().collectivity * post.noise
    total = abs(np.vdot(post.discrepancy, y)) / post.noise if post.noise else 0.0
    share = abs(total - signal) / max(total, signal) if total else 1.0
    widths = [int(layer.width) for layer in layers[:-1] if layer.channels] or [1]
    strength = (abs(total - signal) + share * len(y)) * sum(1 / width for width in widths)
    missed = min(ratio(post.discrepancy, y), 1) if total else 0.1
    size = _FACTOR * strength / (1 + strength) * math.sqrt(missed)
    post.info["error"] = {key: math.hypot(own, size) for key, own in post.info["error"].items()}
