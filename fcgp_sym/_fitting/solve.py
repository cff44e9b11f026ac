"""``fc.solve``: check the input, pick the method, and say what is in doubt."""

import time
from concurrent.futures import Executor
from dataclasses import replace

from numpy.typing import ArrayLike

from .._base.checks import choice, flag, integer, positive
from .._codegen.poles import require_moments
from .._networks.network import Network
from .._posterior.posterior import SECONDS, Posterior
from .._posterior.task import MSE, Task
from ..derive._cavity.equations import has_bulk
from .auto import auto
from .measured import with_error
from .real import AIM, sampled
from .rerun import with_rerun
from .table import METHODS, SERIES, fit, require, second_order_is_gp


def solve(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    noise: ArrayLike = 1.0,
    method: str | None = None,
    order: int | None = None,
    one_loop: bool = False,
    loss: str = MSE,
    nodes: int | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    **options: object,
) -> Posterior:
    """The posterior of a network on data: its mean, its error bars and its evidence.

    - ``net``: a network with sizes that are numbers. All methods but "gp" need Gaussian weights.
    - ``X``, ``y``: the training points, flat or in the network's input shape, and their targets.
    - ``noise``: the variance of the observation noise, or one for each point, which that point's
      outputs share. The positive entries may differ by a factor of up to 1e20. "gp", "saddle" and
      "one-loop" take a zero exactly, which needs a kernel of full rank. Where "auto" takes another
      method, it puts 1e-12 of the targets' mean square in its place, and a run then mixes only if
      the readout has as many weights as there are points. With cross-entropy it is one number,
      which divides the loss.
    - ``method``: "auto", the default, gives a theory where that is exact or confirmed, and else
      samples the network; ``info["why"]`` says which. The theories have the names "gp", "saddle",
      "one-loop", "self-consistent", "renormalised" and "cavity".
    - ``order``: keep the cumulants through this order. Without ``method`` it selects the saddle
      point. None keeps them all, which needs a network of degree at most two in its weights. An
      activation that is not polynomial allows 2 or 4. Order 2 is the GP, except for a deep
      polynomial network, where it keeps the covariance of the finite network.
    - ``one_loop``: the same as ``method="one-loop"``.
    - ``loss``: "mse", or "cross-entropy" with class labels in ``y``, for "auto", "gp" and "saddle".
      A label that is missing is refused, also as the text "", "nan", "NaN", "<NA>" or "NaT".
    - ``nodes``: for "saddle" and "one-loop" with an activation that is not polynomial, how many
      quadrature nodes integrate the fourth cumulant. None takes enough for 1%, within a bound on
      the work. ``info["integration_error"]`` is what was reached, and over 5% warns. ``predict``
      draws the nodes again and costs as much as the solve, so pass it all points at once.
    - ``seed``: fixes the result of a method that draws random numbers, unless the time runs out.
    - ``executor``: a ``concurrent.futures.Executor`` for a run's chains or the cavity's
      populations. The result does not depend on it.
    - ``options``: the method's own, which are these.
      - ``seconds``, for "auto": the limit on the time of the fit (120). A sampled ``log_evidence``
        gets as long again.
      - ``draws``, for "gp": how many networks from the prior estimate a kernel that has no
        recursion, as in ``fc.kernel``. ``info["kernel_error"]`` is then the kernel's relative
        standard error, and ``info["integration_error"]`` what that does to the mean.
      - ``max_work``, for "saddle" and "one-loop": raises the limit on the derivation of high
        orders, as in ``fc.derive.cumulant``.
      - ``populations``, for "cavity": how many independent sets of particles run (2).

    Returns a ``Posterior``, which for cross-entropy is a ``Classifier``. Beside the keys that every
    result has, its ``info`` has these:

    - from narrower copies: ``copy``, with a copy's width, its gap to the GP and the factor by which
      the network is nearer; or ``width``, that of the copy whose run is returned;
    - "saddle" and "one-loop": the equations' relative ``residual``. A cut series has ``terms``,
      each order's part of the mean over the kernel's, and the ``last_term`` of those. One loop has
      ``strain``, which is large where its correction on new points is a small difference;
    - "renormalised": whether it is ``exact``, and ``scale``, the mean factor on the kernel;
    - "self-consistent": ``crowding``, the number of features beyond the first, per channel;
    - "cavity": the ``monte_carlo`` standard errors, and the ``leaders``, ``particles``, ``steps``
      and ``step_size`` that it chose.

    A method that does not apply raises ``ValueError``, and one that finds no solution
    ``ConvergenceError``. On a summed series, the saddle point raises that for targets or a noise
    some ten orders of magnitude from the prior's scale. A result in doubt gives an
    ``ApproximationWarning``.

    >>> net = fc.DeepLinearFCN(2, (3,))
    >>> post = fc.solve(net, [[1, 0], [0, 1]], [1, -1], noise=0.1)
    >>> post.info["why"]
    "Chose 'renormalised'. It is exact for this formula."
    >>> mean, std = post.predict([[2, 1]], return_std=True)
    >>> print(f"{mean[0]:.3f} +- {std[0]:.3f}")
    0.832 +- 0.651
    """
    task = Task.checked(
        net,
        X,
        y,
        noise=noise,
        loss=loss,
        order=order,
        seed=seed,
        executor=executor,
        zero_noise=True,
    )
    one_loop = flag("one_loop", one_loop)
    if one_loop and loss != MSE:
        raise ValueError("one_loop=True is derived for loss='mse' only; drop one of the two.")
    if one_loop and method not in (None, "one-loop"):
        raise ValueError(f"one_loop=True contradicts method={method!r}; drop one of the two.")
    if nodes is not None:
        options["nodes"] = nodes
    if method is None:
        method = "one-loop" if one_loop else "auto" if order is None else "saddle"
        if (method, order) == ("saddle", 2) and second_order_is_gp(task.net) and not options:
            method = "gp"
    post = by_name(choice("method", method, (*METHODS, "auto")), task, **options)
    post._announce()
    return post


def by_name(method: str, task: Task, **options: object) -> Posterior:
    """``solve`` for a checked task, with no warning issued."""
    if (
        method not in (*SERIES, "auto")
        and task.order is not None
        and (method, task.order) != ("gp", 2)
    ):
        raise ValueError(f"order is for the saddle point and one loop, not for method={method!r}.")
    if method == "auto":
        seconds = float(positive("seconds", options.pop("seconds", SECONDS)))
        if options:
            raise ValueError(f"method='auto' has no option {', '.join(options)}; name the method.")
        return with_rerun(auto(replace(task, order=None), seconds))
    require(method, task, options)
    if method == "cavity":
        require_moments(task.net.layers, 2)
    if method == "cavity" and not has_bulk(task.net):
        integer("populations", options.get("populations", 2), minimum=2)
        post = sampled(task, task.net, AIM, time.monotonic() + SECONDS)
        post.info["why"] = "Chose sampling. The cavity has no bulk of independent channels here."
        return post
    return with_error(fit(method, task, **options))


def self_consistent(
    net: Network, X: ArrayLike, y: ArrayLike, *, noise: ArrayLike = 1.0
) -> Posterior:
    """The posterior of a network with few channels, whose fluctuations are self-consistent.

    This is ``solve(method="self-consistent")``; ``derive.self_consistent_equations`` prints what it
    solves.

    - ``net``: a sum over identical channels, each quadratic in its own weights, such as a linear
      CNN or the quadratic FCN.
    - ``X``, ``y``: the training points and their targets. They need no scaling.
    - ``noise``: the positive variance of the observation noise, or one for each point.

    Returns a ``SelfConsistent`` posterior. It warns if the data ask for several features from few
    channels, or if they squeeze the weights and teach no feature.

    >>> X = np.random.default_rng(0).normal(size=(20, 4, 4))
    >>> y = 2 * X[:, 0, 0]
    >>> post = fc.self_consistent(fc.LinearCNN(N=4, S=4, C=8), X, y, noise=1.0)
    >>> print(f"alpha = {y @ post.discrepancy / (y @ y):.2f}")
    alpha = 0.39
    """
    post = by_name("self-consistent", Task.checked(net, X, y, noise=noise))
    post._announce()
    return post
