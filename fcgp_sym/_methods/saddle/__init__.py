"""The saddle point of the target shift, and its correction at one loop.

The generating function F depends on the sources u only through some tensors, with p entries in all:
N S for a linear CNN, and d^2 for the quadratic FCN. A table of n p features holds the data, so the
cost is linear in n once n exceeds p:

- all orders, by conjugate gradients: n p for each of 10 to 100 products;
- a cut series, one loop, or the variances: n p min(n, p);
- an activation that is not polynomial, on M nodes: n^2 M for the nodes of the table, then n M.

Where the series is summed the problem is convex, and damped Newton steps from zero never reach the
unphysical roots beyond the pole of its log determinant. So it needs no start value and no
annealing. A cut series need not be convex: the data are then turned on by degrees, along the branch
that starts at the GP.
"""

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
