"""The error of a Gaussian process that stands for a network of finite width."""

import math

import numpy as np

from .._methods.width_error import width_error
from .._posterior.posterior import Posterior


def add_width_error(post: Posterior) -> None:
    """Add it to ``info["error"]``, from the fit's own numbers and at no cost.

    ``u . y`` is the load plus the noise's part, and the load's share stands for that of the modes
    which the data determine.
    """
    y = post._task.targets
    if post.noise:
        u = post.discrepancy / post.noise
        total, load = abs(np.vdot(u, y)), abs(np.vdot(u, y - post.discrepancy))
    else:
        total = load = abs(np.vdot(post._u, y))  # type: ignore[attr-defined]
    errors = width_error(post.net, load, len(y) * min(load / total if total else 1, 1))
    post.info["error"] = {k: math.hypot(own, errors[k]) for k, own in post.info["error"].items()}
