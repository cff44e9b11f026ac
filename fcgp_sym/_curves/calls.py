"""``fc.learning_curve`` and ``fc.training_curve``: check, pick the method, say what is in doubt."""

import math
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import choice, integer, positive
from .._base.errors import ApproximationWarning
from .._base.futures import checked_executor
from .._formulas.activations import ActivationLike
from .._networks.network import Network, checked_weights, in_use
from .._networks.teacher import Teacher
from .._posterior.posterior import SECONDS
from .._posterior.task import MSE
from .._training.descent import Rule
from .auto import auto
from .checks import checked_axis, checked_data
from .curve import Curve
from .measured import with_gap
from .question import MEAN, MINIMUM, DataSet, Learning, Question, Training
from .real.simulation import AIM, FINE, Simulation
from .table import require, rows

Data = Teacher | Network | ActivationLike | tuple[ArrayLike, ArrayLike]


def learning_curve(
    net: Network,
    data: Data,
    n: ArrayLike,
    *,
    noise: float = 1.0,
    estimate: str = MEAN,
    loss: str = MSE,
    method: str = "auto",
    seed: int = 0,
    executor: Executor | None = None,
    **options: object,
) -> Curve:
    """The errors of a network against the number of training points, averaged over data sets.

    - ``net``: the network, with numbers for all its sizes.
    - ``data``: a ``Teacher``, or its bare link or network. Or a pair ``(X, y)``, of which random
      subsets are trained on; the test error is then that on the points left out.
    - ``n``: the numbers of points, in any order. A simulation interpolates between whole numbers.
    - ``noise``: the likelihood's variance, as in ``solve``. The teacher has the labels' own.
    - ``estimate``: "mean" is the posterior mean of the output. "minimum" is the output at the
      minimum of ``sum of loss / noise`` plus the prior's energy, as weight decay gives it.
    - ``loss``: "mse" or "cross-entropy". With the second, one output is a logit and several go
      through a softmax, and a teacher's label is the sign of its link plus its noise.
    - ``method``: "auto" gives a theory where runs of the real network confirm it to 5%, and else
      the simulation; ``info["why"]`` says which. The others are "replica", "kernel", "ek" and
      "simulation". Only "kernel" takes orthogonal weights.
    - ``seed``: for all that is drawn. It fixes the result, unless the time runs out.
    - ``executor``: a ``concurrent.futures.Executor`` for the runs of the real network.
    - ``options``: the method's own, as below.

    For "auto":

    - ``seconds`` (120): when they are spent, it returns the best that it has and warns. It raises
      if it has neither a theory nor one run at each n. A theory gets a third of the time that is
      left, and at least a second. The clock is read between pieces of work, so the call can overrun
      by one of them: a derivation, a theory at one n, a kernel's modes, an exact fit to one data
      set, or a sampler's first moves.

    For "simulation":

    - ``error`` (0.04): each n gets runs until its relative error is this small. That error is two
      standard errors, and more after few runs. For this aim, a training error counts as at least a
      tenth of the test error, or half of it with cross-entropy.
    - ``seconds`` (120): the runs end then, with a warning if they are still over 5% off, or over an
      ``error`` that was passed.
    - ``runs``: a fixed number of runs at each n, in place of those two.

    For "replica", on a few filters:

    - ``rtol``: the aim for the test error's relative error. By default it is 0.002, and rises to
      0.02 where the averages are costly, past three fields, or where replica symmetry breaks.
    - ``max_nodes`` (1e8): the most nodes of quadrature in one step of the iteration.
    - ``draws`` (32): the teachers to average over, if a network's prior gives them readouts or
      biases.
    - ``seconds`` (900): work that needs longer is refused, or given up once that shows.

    For "ek", and "replica" on a linear CNN or a quadratic FCN of any width:

    - ``seconds``: it gives up if an n is still to be solved then. By default there is no limit.

    For "kernel":

    - ``kind`` ("nngp"): "ntk" takes the tangent kernel in place of the prior's covariance.
    - ``points``: take the spectrum from pools of this many points. By default a pool has 2,000, or
      twice the largest n if that is more, and a data set of up to 4,000 is taken whole. Pools of
      over 6,000 points need this option. They are drawn until the standard error is 2%.
    - ``seconds`` (120): after this time no further pool is begun, once there are two. A pool that
      would outlast it is refused.

    Returns a ``Curve``, which lists what each method adds to its ``info``.

    >>> z = sp.Symbol("z")
    >>> net, teacher = fc.FCN(30, 1000, activation="relu"), fc.Teacher(z, noise=0.1)
    >>> curve = fc.learning_curve(net, teacher, n=[30, 300], noise=0.1, method="kernel")
    >>> curve.test.round(2)
    array([0.45, 0.02])
    """
    source, _ = checked_data(net, data, loss)
    sizes = checked_axis("n", n, least=1)
    if isinstance(source, DataSet) and sizes.max() > len(source.X) - 1:
        raise ValueError(
            f"n must leave some of the {len(source.X):,} points to test on, and it reaches "
            f"{sizes.max():,g}."
        )
    question = Learning(
        net,
        source,
        sizes,
        float(positive("noise", noise, or_zero=loss == MSE)),
        choice("estimate", estimate, (MEAN, MINIMUM)),
        loss,
        integer("seed", seed, minimum=0),
    )
    return _announced(_by_name(method, question, executor, options))


def training_curve(
    net: Network,
    data: Data,
    *,
    rate: float | Mapping[str, float],
    steps: ArrayLike,
    n: int | None = None,
    start: Mapping[str, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    batch: int | None = None,
    momentum: float = 0,
    weight_decay: float = 0,
    loss: str = MSE,
    method: str = "auto",
    seed: int = 0,
    executor: Executor | None = None,
    **options: object,
) -> Curve:
    """The errors and overlaps of a network against the steps of gradient descent or SGD.

    - ``net``: the network, with numbers for all its sizes.
    - ``data``: a ``Teacher``, or its bare link or network. Or a pair ``(X, y)`` to train on.
    - ``rate``, ``momentum``, ``weight_decay``, ``loss``: as in ``train``.
    - ``steps``: after how many to measure, in any order. A fraction is rounded.
    - ``n``: for a teacher, the size of one fixed training set. Without it, each step takes fresh
      points, and ``curve.train`` is the error against their noisy labels.
    - ``start``: an array for each tensor. Without it, the curve is an average over the prior.
    - ``test``: for a pair ``(X, y)``, the pair to test on. Without it, ``curve.test`` is None.
    - ``batch``: the points in each step. By default that is all of a fixed set, or one fresh point.
    - ``method``: "auto" gives a theory where that is exact or confirmed to 5%, and else the
      simulation; ``info["why"]`` says which. The others are "online", "dmft", "tangent" and
      "simulation".
    - ``seed``, ``executor``: as in ``learning_curve``.
    - ``options``: the method's own. Those of "auto" (``seconds``) and of "simulation" (``error``,
      ``seconds``, ``runs``) are as in ``learning_curve``. A run that cannot end in time is given up
      after its first second.

    A theory averages over draws of what is not given, such as the start or a teacher's weights. By
    default they go on to a standard error of 2%, wherever the curve is above 1e-4 of its highest
    value, and the result warns if the time is too short.

    For "online":

    - ``draws``: their number. By default there are up to 4,096, within half of ``seconds``.
    - ``points`` (16,384): the size of the quasi-Monte Carlo rule, for the means that need one.
    - ``seconds`` (300): the solver gives up after this time.

    For "dmft":

    - ``runs`` (8): independent solutions, each from its own draw. More are added unless ``paths``
      is given.
    - ``paths``: the sampled paths in a run. By default they grow from 16,384, until the error is
      0.5% or the work is a tenth of ``seconds``.
    - ``seconds`` (300): longer work is refused. It is counted and not timed, so a seed gives one
      result.

    For "tangent":

    - ``draws``: their number.
    - ``test_points`` (1,000): those that a teacher gives to each draw.
    - ``seconds`` (120): after this time no further draw is begun. One that would outlast it is
      refused.

    Returns a ``Curve``, which lists what each method adds to its ``info``.

    >>> z = sp.Symbol("z")
    >>> net, start = fc.FCN(100, 1, activation="linear"), {"w": np.zeros((1, 100)), "a": [1]}
    >>> options = {"rate": {"w": 0.01}, "start": start, "method": "online"}
    >>> fc.training_curve(net, z, steps=[0, 100, 200], **options).test.round(2)
    array([1.  , 0.37, 0.14])
    """
    source, held_out = checked_data(net, data, loss, test)
    rule = Rule.checked(net, rate, momentum, weight_decay, loss)
    n, batch = (None if k is None else integer(name, k) for name, k in [("n", n), ("batch", batch)])
    if isinstance(source, DataSet) and n is not None:
        raise ValueError("n is for a teacher; to train on fewer points, pass fewer in X and y.")
    whole = len(source.X) if isinstance(source, DataSet) else n or math.inf
    weights = None if start is None else _owned(checked_weights(net, start, "start"))
    if weights is None:
        _require_drawn(net, rule.rate)
    question = Training(
        net if weights is None else in_use(net, weights, rule.rate),
        source,
        rule.rate,
        np.rint(checked_axis("steps", steps, least=0)).astype(int),
        n,
        weights,
        held_out or (source if isinstance(source, DataSet) else None),
        batch if batch and batch < whole else None,
        rule.momentum,
        rule.weight_decay,
        loss,
        integer("seed", seed, minimum=0),
    )
    curve = _announced(_by_name(method, question, executor, options))
    untested = question.test is source
    return replace(curve, test=None) if untested else curve  # type: ignore[arg-type]


def _require_drawn(net: Network, rate: Mapping[str, float]) -> None:
    if names := [w.name for w in net.weights if w.variance == 0 and rate[w.name]]:
        raise ValueError(
            f"net's {names[0]!r} has the variance zero, and rate would move it. To train it from "
            "zero, pass start. To keep it at zero, pass rate as a dict that leaves it out."
        )


def _owned(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.copy() for name, array in weights.items()}


def _by_name(
    method: str, question: Question, executor: Executor | None, options: dict[str, object]
) -> Curve:
    executor = checked_executor(executor)
    names = dict.fromkeys(["auto", *(theory.name for theory in rows(question)), "simulation"])
    if choice("method", method, names) != "kernel" and isinstance(question, Learning):
        question.net.layers.require_gaussian(f"method={method!r} of a learning curve")
    if method == "auto":
        _require_options(method, options, ("seconds",))
        return auto(question, executor, float(positive("seconds", options.get("seconds", SECONDS))))
    if method == "simulation":
        _require_options(method, options, ("error", "runs", "seconds"))
        return _simulated(question, executor, **options)
    theory = require(method, question)
    _require_options(method, options, theory.options)
    curve = question.labelled(theory.curve(question, **options))
    curve = replace(curve, info={"warnings": []} | curve.info)
    return curve if theory.exact(question) else with_gap(curve, question)


def _require_options(method: str, options: dict[str, object], own: tuple[str, ...]) -> None:
    if unknown := sorted(set(options) - set(own)):
        raise ValueError(
            f"method={method!r} has no option {', '.join(unknown)}; its own are: "
            f"{', '.join(own) or 'none'}. A theory's options need its name in method."
        )


def _simulated(
    question: Learning | Training,
    executor: Executor | None,
    error: object = None,
    runs: object = None,
    seconds: object = None,
) -> Curve:
    if runs is None:
        aim = None if error is None else float(positive("error", error))
        limit = SECONDS if seconds is None else float(positive("seconds", seconds))
        real = Simulation(question, executor, limit)
        real.refine(aim or FINE)
        return real.curve(aim or AIM)
    if error is not None or seconds is not None:
        raise ValueError("error and seconds size a simulation that has no runs; pass them or runs.")
    count, real = integer("runs", runs), Simulation(question, executor, math.inf)
    real.extend(count)
    return real.curve(math.inf)


def _announced(curve: Curve) -> Curve:
    for message in curve.info["warnings"]:
        warnings.warn(message, ApproximationWarning, stacklevel=3)
    return curve
