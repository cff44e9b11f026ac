"""One run of a learning curve: one data set, at one number of points."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..._fitting import copies
from ..._fitting.table import exact_method
from ..._networks.teacher import Teacher
from ..._posterior.task import MSE, Task
from ..curve import ERRORS
from ..question import MEAN, DataSet, Learning
from .data import (
    CONTROLS,
    OVERLAP,
    UNSETTLED,
    Drawn,
    Outcome,
    controls,
    error,
    filters_of,
    size,
    test_count,
)
from .estimates import (
    ROUGH,
    Estimate,
    from_posterior,
    minimum,
    posterior_mean,
    rough_mode,
    with_some_noise,
)


class Problem:
    """A data set. A fractional n is rounded at random, which interpolates between whole ones."""

    def __init__(self, question: Learning, n: float, rng: np.random.Generator) -> None:
        net, data, count = question.net, question.data, math.floor(n + rng.random())
        self.drawn = Drawn(data, net, question.loss, rng) if isinstance(data, Teacher) else None
        tests = test_count(net, count)
        if isinstance(data, DataSet):
            inside, outside = np.split(rng.permutation(len(data.X))[: count + tests], [count])
            train, self.test = (DataSet(data.X[some], data.y[some]) for some in (inside, outside))
        elif self.drawn:
            train, self.test = self.drawn.points(count)[0], self.drawn.points(tests)[1]
        classes = None if question.loss == MSE else np.arange(max((*net.output_shape, 2)))
        task = Task(net, *train, question.noise, classes, seed=int(rng.integers(2**63)))
        self.task, self.question = with_some_noise(task), question
        self.another = partial(Problem, question, n, rng)

    def errors(self, estimate: Estimate) -> Outcome:
        """Monte Carlo noise raises an error twice as much with half of the chains, so it is taken
        out. For squares, what is left is the product of the two halves' residuals."""
        task = self.task

        def unbiased(X: np.ndarray, y: np.ndarray) -> float:
            each = estimate.outputs(X)
            halves = np.mean([error(f, y, task.loss) for f in each])
            return float(2 * error(each.mean(axis=0), y, task.loss) - halves)

        return {
            "test": unbiased(*self.test),
            "train": unbiased(task.points, task.targets),
            "size": size(task.targets, task.loss),
            UNSETTLED: float(not estimate.settled),
        }

    def overlaps(self, estimate: Estimate) -> Outcome:
        """``q`` is between the two halves of one chain, which stays in one of any mirror modes."""
        filters, weights = filters_of(self.task.net), estimate.weights
        if self.drawn is None or filters is None or weights is None:
            return {}
        chains = len(weights[filters.names[0]])
        W = np.array([filters.of({k: w[at] for k, w in weights.items()}) for at in range(chains)])
        half = max(W.shape[1] // 2, 1)
        q = np.mean(W[:, :half].mean(axis=1) @ W[:, -half:].mean(axis=1).mT, axis=0)
        directions = self.drawn.directions(W.shape[-1])
        found = {} if directions is None else {"m": W.mean(axis=(0, 1)) @ directions.T}
        found["q"] = (q + q.T) / 2
        if W.shape[1] > 1:
            found["V"] = np.mean(W @ W.mT, axis=(0, 1)) - found["q"]
        found |= {name: weights[name].mean(axis=(0, 1)) for name in filters.scalars}
        return {OVERLAP + name: value for name, value in found.items()}


def _whole(problem: Problem, deadline: float) -> Outcome:
    wanted = posterior_mean if problem.question.estimate == MEAN else minimum
    estimate = wanted(problem.task, deadline)
    return problem.errors(estimate) | problem.overlaps(estimate)


def _controlled(problem: Problem, deadline: float) -> Outcome:
    """With control variates: how much more a cheap estimate errs here than on other data sets.

    An estimate that the deadline cuts short would bias them, so it is left out.
    """
    found, rough = _whole(problem, deadline), list[Outcome]()
    while len(rough) <= CONTROLS and time.monotonic() < deadline:
        each = problem.another() if rough else problem
        mode = rough_mode(each.task, deadline)
        if time.monotonic() < deadline:
            rough.append(each.errors(mode))
    return found | controls(rough[0], rough[1:]) if rough[1:] else found


def _wide_limit(problem: Problem, deadline: float) -> Outcome:
    return problem.errors(from_posterior(copies.wide_limit(problem.task, ROUGH, deadline)))


def _finite_width(problem: Problem, deadline: float) -> Outcome:
    """What the width adds to the errors: in the network, or scaled down from a narrower copy."""
    task = problem.task
    limit = copies.wide_limit(task, ROUGH, deadline)
    copy = copies.copy_of(task.net, copies.unstrained_width(limit))
    estimate = posterior_mean(replace(task, net=copy.net) if copy else task, deadline)
    real, wide = problem.errors(estimate), problem.errors(from_posterior(limit))
    added = {name: real[name] - wide[name] for name in ERRORS}
    return real | {"size": 0.0} | {k: v / (copy.ratio if copy else 1) for k, v in added.items()}


Term = Callable[[Problem, float], Outcome]
FIRST_RUNS: dict[Term, int] = {_whole: 8, _controlled: 4, _wide_limit: 4, _finite_width: 1}


def terms(question: Learning, seconds: float) -> tuple[Term, ...]:
    """Kinds of run whose means add up to the curve.

    Near its wide limit, a network differs from that by much the same on each data set. So many
    cheap runs of the limit and a few costly ones of the difference give its mean.
    """
    task = Problem(question, question.n.max(), np.random.default_rng(question.seed)).task
    if question.estimate != MEAN or exact_method(task):
        return (_whole,)
    near = copies.near_limit(task, ROUGH, time.monotonic() + seconds)
    return (_wide_limit, _finite_width) if near else (_controlled,)


def run(
    term: Term, question: Learning, n: float, rng: np.random.Generator, seconds: float
) -> list[Outcome]:
    """The outcome at this one point of the curve."""
    deadline = time.monotonic() + seconds
    return [term(Problem(question, n, rng), deadline)]
