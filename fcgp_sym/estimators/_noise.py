"""The noise with the highest evidence."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.optimize

from .._base.errors import ConvergenceError
from .._fitting.table import exact_method, why_not
from .._posterior.posterior import Posterior
from .._posterior.task import Task

_DECADE, _MOST_STEPS = math.log(10), 8


def best_noise(
    task_at: Callable[[float], Task],
    fit: Callable[[Task, str], Posterior],
    method: str,
    tried: np.ndarray,
) -> float:
    """Search between the ends of ``tried``, which are a decade apart.

    The evidence can have several peaks, so a quick method scans all of the range. The method that
    is asked for then climbs from its peak.
    """

    @cache
    def evidence(name: str, x: float) -> float:
        task = task_at(math.exp(x))
        task = replace(task, order=None) if name == quick else task
        try:
            return fit(task, name).log_evidence
        except ConvergenceError:
            return -math.inf

    task, grid = task_at(tried[-1]), np.log(tried)
    method = (method == "auto" and exact_method(task)) or method
    rescales = method != "gp" and not why_not("renormalised", task.net, None, task.loss)
    quick = "renormalised" if rescales else "gp"
    x = max(grid, key=lambda x: evidence(quick, x))
    bounds = max(x - _DECADE, grid[0]), min(x + _DECADE, grid[-1])
    x = scipy.optimize.minimize_scalar(
        lambda x: min(-evidence(quick, x), 1e100), bounds=bounds, options={"xatol": 0.02}
    ).x
    if method == quick:
        return math.exp(x)

    # These fits can be costly and random, so take wide steps, and end on a parabola.
    step = math.log(2)
    values = {0: evidence(method, x)}
    for _ in range(_MOST_STEPS):
        best = max(values, key=values.__getitem__)
        for k in {best - 1, best + 1} - values.keys():
            inside = grid[0] <= x + k * step <= grid[-1]
            values[k] = evidence(method, x + k * step) if inside else -math.inf
        if values[best] == max(values.values()):
            left, middle, right = (values[best + k] for k in (-1, 0, 1))
            bend = 2 * middle - left - right
            shift = (right - left) / (2 * bend) if 0 < bend < math.inf else 0
            return math.exp(x + (best + shift) * step)
    return math.exp(x + max(values, key=values.__getitem__) * step)
