"""The Gaussian process with the network's prior mean and kernel."""

import math
from dataclasses import replace

from ..._base.checks import integer
from ..._codegen.features import Features
from ..._posterior.posterior import Posterior
from ..._posterior.task import CROSS_ENTROPY, MSE, Task
from .. import saddle
from ..method import Method
from .classifier import GPClassifier
from .regression import GaussianProcess

_FEW_FEATURES, _MANY_ROWS = 1024, 3000


def _by_features(task: Task) -> bool:
    """Whether to solve on a polynomial network's table of features, and not on its kernel.

    A narrow table costs less, and keeps its digits at any noise. Where there is no recursion, it
    also spares the Monte Carlo error of a sampled kernel.
    """
    degree, graph = task.net.layers.degree, task.net.layers.wide()
    if degree == math.inf or degree == 0 or task.net.layers.orthogonal:
        return False
    if isinstance(graph, str) or not graph.exact:
        return isinstance(graph, str) and degree <= 3
    if task.exact.any() or (degree > 4 and task.rows < _MANY_ROWS):
        return False
    return Features(task.net).width <= max(_FEW_FEATURES, task.rows)


def fit(task: Task, *, draws: int | None = None) -> Posterior:
    draws = None if draws is None else integer("draws", draws, minimum=64)
    if not _by_features(task):
        return (GaussianProcess if task.loss == MSE else GPClassifier)(task, draws)
    post = saddle.fit(replace(task, order=2))
    post.info["method"], post._task = "gp", replace(task, executor=None)
    return post


METHOD = Method("gp", fit, options=("draws",), losses=(MSE, CROSS_ENTROPY), zero_noise=True)
