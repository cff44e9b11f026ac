"""The saddle point of the target shift, and its correction at one loop."""

import math

from ..._codegen.features import Features
from ..._networks.network import Network
from ..._posterior.posterior import Posterior
from ..._posterior.task import CROSS_ENTROPY, MSE, Task
from ...derive._cumulants.cgf import MAX_WORK
from ..method import Method
from .classifier import SaddleClassifier
from .fit import on_model
from .one_loop import OneLoopPosterior
from .regression import Regression


def why_not(net: Network, order: int | None) -> str | None:
    return net.layers.why_not("saddle", order)


def seconds(task: Task) -> float:
    rows = task.rows
    if task.net.layers.degree == math.inf:  # the table has at least 32 nodes for each row
        return 5 * (len(task.net.layers) - 1) + 1e-7 * rows**3
    try:
        width = Features(task.net).width
    except ValueError:  # multiplying it out is past the limit on work
        return math.inf
    return 0.05 * task.net.layers.degree**2 + 2e-9 * rows * width * min(rows, width)


def fit(task: Task, *, nodes: int | None = None, max_work: float = MAX_WORK) -> Posterior:
    return on_model(task, Regression if task.loss == MSE else SaddleClassifier, nodes, max_work)


METHOD = Method(
    "saddle",
    why_not,
    seconds,
    fit,
    serves="degree two in the weights; with `order`, polynomials and stacks of wide layers",
    cost="a few GP fits",
    error="of order 1/width",
    options=("nodes", "max_work"),
    losses=(MSE, CROSS_ENTROPY),
    zero_noise=True,
)


def fit_one_loop(task: Task, *, nodes: int | None = None, max_work: float = MAX_WORK) -> Posterior:
    return on_model(task, OneLoopPosterior, nodes, max_work)


ONE_LOOP = Method(
    "one-loop",
    why_not,
    seconds,
    fit_one_loop,
    serves="the same as the saddle point",
    cost="a few GP fits",
    error="of order 1/width^2 in the mean",
    options=("nodes", "max_work"),
    zero_noise=True,
)
