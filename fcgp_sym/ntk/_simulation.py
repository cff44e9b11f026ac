"""Errors measured at finite size, with no Gaussian equivalent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import choice, fits_in_memory, integer, positive
from .._base.progress import progress
from .._codegen import activation as _activation
from ._constants import in_floats
from ._real import Initialised, gradient_descent, kernel_regression
from ._theory import check_activation, checked_time, flag

_LABELS = {"kernel": 16, "gradient_descent": 1}


@dataclass(frozen=True)
class Simulation:
    """The mean squared errors of ``Errors``, averaged over draws, and their standard errors."""

    train: float | np.ndarray
    test: float | np.ndarray
    train_se: float | np.ndarray
    test_se: float | np.ndarray


def simulate(
    *,
    m: int,
    n0: int,
    n1: int,
    ridge: float = 0,
    var_w2: float = 1,
    noise: float = 0,
    activation: Any = "tanh",
    teacher: Any = "linear",
    centered: bool = True,
    time: ArrayLike = math.inf,
    method: str = "kernel",
    draws: int = 10,
    labels: int | None = None,
    test_points: int = 500,
    output_scale: float = 1,
    max_steps: int = 20_000,
    seed: int = 0,
) -> Simulation:
    """Measure what ``errors`` predicts, on networks of finite size.

    - ``m``, ``n0``, ``n1``: the numbers of training points, inputs and hidden units.
    - ``ridge``, ``var_w2``, ``noise``, ``activation``, ``teacher``, ``centered``: as in ``errors``.
      So ``noise`` is the labels', not a likelihood's. A nonlinear teacher has 2 m hidden units.
    - ``time``: stop early, as in ``errors``. The results have its shape.
    - ``method``: "kernel" is ridge regression with the network's true tangent kernel.
      "gradient_descent" trains the network itself, with the ridge as a pull towards its initial
      weights, until the loss has fallen by a factor 1e9, or by under 0.1% in 200 steps.
    - ``draws``: the number of networks, each with new inputs.
    - ``labels``: the number of teachers for each, with their noise. The default is 16 for the
      kernel, where they cost little, and 1 for descent.
    - ``test_points``: the number of those in each draw.
    - ``output_scale``: what multiplies the change in the trained network's output. As it grows,
      training turns lazy and the two methods agree.
    - ``max_steps``: the limit on the steps of descent.
    - ``seed``: one seed gives both methods the same problems.

    Returns a ``Simulation``.

    >>> run = fc.ntk.simulate(m=200, n0=100, n1=400, ridge=0.1, noise=0.1)
    >>> print(f"{run.train:.2f} {run.test:.2f}")
    0.02 0.12
    """
    m, n0, n1 = integer("m", m), integer("n0", n0), integer("n1", n1)
    given = {"ridge": ridge, "var_w2": var_w2, "noise": noise}
    ridge, var_w2, noise = (float(positive(*pair, or_zero=True)) for pair in given.items())
    scale, max_steps = (
        float(positive("output_scale", output_scale)),
        integer("max_steps", max_steps),
    )
    choice("method", method, _LABELS)
    labels = _LABELS[method] if labels is None else integer("labels", labels)
    points, draws = m + integer("test_points", test_points), integer("draws", draws, minimum=2)
    if flag("centered", centered).ndim:
        raise ValueError("centered must be True or False; only time may be an array.")
    if not (times := checked_time(time)).size:
        raise ValueError("time is empty; give a number, or an array of them.")
    sigma = _activation.activation("activation", activation)
    sigma_T = _activation.activation("teacher", teacher)
    moments, moments_T = in_floats(sigma), in_floats(sigma_T)
    check_activation(moments, var_w2)
    floats = points * (6 * (m + n1) + n0 + 3 * labels) + 8 * n0 * n1
    fits_in_memory("The simulation", floats, "lower m, n1 or test_points")

    def less_mean(h: np.ndarray) -> np.ndarray:
        return sigma.value(h) - moments.mean

    measured = []
    generators = np.random.default_rng(integer("seed", seed, minimum=0)).spawn(draws)
    for generator in progress(generators, desc="draws"):
        X = generator.normal(size=(n0, points)) / np.sqrt(n0)
        features = np.sqrt(moments_T.zeta) * X
        if moments_T.delta:
            hidden = sigma_T.value(generator.normal(size=(2 * m, n0)) @ X)
            features = (hidden - moments_T.mean) / np.sqrt(2 * m)
        Y = generator.normal(size=(labels, len(features))) @ features
        Y[:, :m] += np.sqrt(noise) * generator.normal(size=(labels, m))
        W1, W2 = generator.normal(size=(n1, n0)), np.sqrt(var_w2) * generator.normal(size=n1)
        net = Initialised(W1, W2, less_mean, sigma.slope)
        if not centered:
            Y -= net(X)
        if method == "kernel":
            fits = kernel_regression(net, X, Y[:, :m], ridge, times.ravel())
        else:
            fits = (
                np.array([gradient_descent(net, X, y[:m], ridge, scale, max_steps, t) for y in Y])
                for t in times.flat
            )
        squares = ((fit - Y) ** 2 for fit in fits)
        measured.append([[square[:, :m].mean(), square[:, m:].mean()] for square in squares])
    spread = np.std(measured, axis=0, ddof=1) / np.sqrt(draws)
    rows = np.hstack([np.mean(measured, axis=0), spread]).T
    return Simulation(*(row.reshape(times.shape) if times.ndim else row.item() for row in rows))
