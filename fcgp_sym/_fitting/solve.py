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
    """The posterior of a network on data.

    - ``noise``: the variance of the observation noise, or one for each point. One number
      divides the cross-entropy.
    - ``method``: "auto", the default, gives a theory where that is exact or confirmed, and else
      samples the network; ``info["why"]`` says which. The theories have the names "gp", "saddle",
      "one-loop", "self-consistent", "renormalised" and "cavity".
    - ``order``: select the saddle point, with the cumulants through this order. Without it, the
      saddle point keeps them all, which needs a network of degree at most two in its weights.
    - ``one_loop``: select the saddle point with its correction for the fluctuations (A.34).
    - ``loss``: "mse", or "cross-entropy" with class labels in ``y`` (App. C).
    - ``nodes``: for an activation that is not polynomial, how many quadrature nodes integrate the
      fourth cumulant. None takes enough for 1%, within a bound on the work.
    - ``seed``, ``executor``: for the methods that draw random numbers.
    - ``options``: the method's own. "auto" takes ``seconds``, its limit on time (120).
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
    """The posterior with self-consistent fluctuations, for few channels.

    This is ``solve(method="self-consistent")``; ``derive.self_consistent_equations`` prints what it
    solves. ``net`` is a sum over identical channels, each quadratic in its own weights.
    """
    post = by_name("self-consistent", Task.checked(net, X, y, noise=noise))
    post._announce()
    return post
