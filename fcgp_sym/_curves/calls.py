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
from .._networks.network import Network, checked_weights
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

    - ``data``: a ``Teacher``, or its bare link or network. Or a pair ``(X, y)``, of which random
      subsets are trained on; the test error is then that on the points left out.
    - ``n``: the numbers of points, in any order.
    - ``noise``: the likelihood's variance, as in ``solve``. The teacher has the labels' own.
    - ``estimate``: "mean" is the posterior mean of the output. "minimum" is the output at the
      minimum of ``sum of loss / noise`` plus the prior's energy, as weight decay gives it.
    - ``loss``: "mse", or "cross-entropy", for which a teacher's label is the sign of its output.
    - ``method``: "auto" gives a theory where that is exact or confirmed to 5%, and else the
      simulation; ``info["why"]`` says which. The others are "replica", "ek", "kernel" and
      "simulation".
    - ``seed``, ``executor``: for the runs of the real network.
    - ``options``: the method's own. "auto" takes ``seconds`` (120). "simulation" goes on to a
      relative ``error`` (0.04) within ``seconds``, or makes a fixed number of ``runs``.

    >>> z = sp.Symbol("z")
    >>> net = fc.DeepLinearFCN(20, (4,))
    >>> curve = fc.learning_curve(net, fc.Teacher(z, noise=0.1), n=[10, 40], noise=0.1)
    >>> curve.test.round(1)
    array([0.6, 0.1])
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

    - ``data``: a ``Teacher``, or its bare link or network. It gives one fixed set of ``n`` points,
      or without ``n`` a fresh ``batch`` (1) for each step. Or a pair ``(X, y)`` to train on.
    - ``steps``: after how many to measure, in any order. A fraction is rounded.
    - ``test``: for a pair ``(X, y)``, the pair to test on. Without it, ``curve.test`` is None.
    - ``rate``, ``start``, ``batch``, ``momentum``, ``weight_decay``, ``loss``: as in ``train``.
      Without ``start``, the curve is an average over the prior.
    - ``method``: "auto" gives a theory where that is exact or confirmed to 5%, and else the
      simulation; ``info["why"]`` says which. The others are "online", "dmft", "tangent" and
      "simulation".
    - ``seed``, ``executor``, ``options``: as in ``learning_curve``.

    >>> z = sp.Symbol("z")
    >>> net = fc.FCN(20, 4, activation="tanh")
    >>> curve = fc.training_curve(net, sp.tanh(z), rate=0.02, steps=[0, 100])
    >>> bool(curve.test[1] < curve.test[0] / 3)
    True
    """
    source, held_out = checked_data(net, data, loss, test)
    rule = Rule.checked(net, rate, momentum, weight_decay, loss)
    n, batch = (None if k is None else integer(name, k) for name, k in [("n", n), ("batch", batch)])
    if isinstance(source, DataSet) and n is not None:
        raise ValueError("n is for a teacher; to train on fewer points, pass fewer in X and y.")
    whole = len(source.X) if isinstance(source, DataSet) else n or math.inf
    question = Training(
        net,
        source,
        rule.rate,
        np.rint(checked_axis("steps", steps, least=0)).astype(int),
        n,
        None if start is None else _owned(checked_weights(net, start, "start")),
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
            f"{', '.join(own) or 'none'}."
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
