"""From a task to a result: build the generating function, solve, and judge the answer."""

import math
from collections.abc import Callable

import numpy as np

from ..._base.checks import positive
from ..._networks.network import Network
from ..._posterior.posterior import LIMIT, Posterior, ratio
from ..._posterior.task import Task
from .activation_deep import DeepModel
from .activation_refine import refine
from .activation_table import KernelModel, TwoLayerModel
from .model import Model, polynomial_model
from .result import SHRINKING, Saddle


def _activation_model(net: Network, order: int | None, points: np.ndarray) -> KernelModel:
    if order is None or net.layers.why_not("saddle", order):
        raise ValueError(f"{net.layers.why_not('saddle', order)}.")
    kind = TwoLayerModel if net.layers.two_layers else KernelModel if order < 4 else DeepModel
    return kind(net, order, points)


def on_model(
    task: Task,
    solve: Callable[[Task, Model, np.ndarray], Saddle],
    nodes: int | None,
    max_work: float,
) -> Posterior:
    """Build the network's generating function, and ``solve`` on its table of features."""

    def fit(model: Model) -> Saddle:
        table = model.table(task.points)
        post = solve(task, model, table)
        terms = model.term_gradients(post._saddle_T)
        if 2 in terms:  # each order's part of the training mean, relative to the kernel's part
            sizes = {r: ratio(table @ slope, table @ terms[2]) for r, slope in terms.items()}
            post.info |= {"terms": sizes, "last_term": sizes[max(sizes)]}
        return post

    if task.net.layers.degree == math.inf:
        model = _activation_model(task.net, task.order, task.points)
        post = refine(fit(model), model, fit, nodes)
    elif nodes is None:
        post = fit(polynomial_model(task.net, task.order, float(positive("max_work", max_work))))
    else:
        raise ValueError("nodes is for activations that are not polynomial; leave it out.")
    if task.order == 3 and 3 not in post.info.get("terms", {}):
        post.info["order"] = 2  # no cumulant past the kernel was kept: the error is the GP's
    post._judge()
    if post._decay > SHRINKING and max(post.info["error"].values()) > LIMIT:
        post.info["warnings"].append(
            f"The series is not shrinking: its term of order {max(post.info['terms'])} is "
            f"{post._decay:.2g} times the one before. Widen the network or use fc.sample."
        )
    return post
