"""The saddle point of the target shift, and its correction at one loop."""

from ..._posterior.posterior import Posterior
from ..._posterior.task import CROSS_ENTROPY, MSE, Task
from ...derive._cumulants.cgf import MAX_WORK
from ..method import Method
from .classifier import SaddleClassifier
from .fit import on_model
from .one_loop import OneLoopPosterior
from .regression import Regression


def fit(task: Task, *, nodes: int | None = None, max_work: float = MAX_WORK) -> Posterior:
    return on_model(task, Regression if task.loss == MSE else SaddleClassifier, nodes, max_work)


METHOD = Method(
    "saddle", fit, options=("nodes", "max_work"), losses=(MSE, CROSS_ENTROPY), zero_noise=True
)


def fit_one_loop(task: Task, *, nodes: int | None = None, max_work: float = MAX_WORK) -> Posterior:
    return on_model(task, OneLoopPosterior, nodes, max_work)


ONE_LOOP = Method("one-loop", fit_one_loop, options=("nodes", "max_work"), zero_noise=True)
