"""``fc.solve``: check the input, pick the method, and say what is in doubt."""

from concurrent.futures import Executor
from typing import Any

from .._base.checks import choice, positive
from .._networks.network import Network
from .._posterior.posterior import Posterior
from .._posterior.task import MSE, Task
from .auto import SECONDS, auto
from .table import METHODS, SERIES, fit


def solve(
    net: Network,
    X: Any,
    y: Any,
    *,
    noise: float = 1.0,
    method: str | None = None,
    order: int | None = None,
    one_loop: bool = False,
    loss: str = MSE,
    nodes: int | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    **options: Any,
) -> Posterior:
    """The posterior of a network on data.

    - ``noise``: the variance of the observation noise. It divides the cross-entropy.
    - ``method``: "gp", "saddle", "one-loop", "self-consistent", "renormalised", "cavity", or "auto"
      for the most accurate one that is affordable. None is the saddle point of Naveh & Ringel
      (Eqs. 5, 7, 8), as ``order`` and ``one_loop`` set it.
    - ``order``: keep cumulants through this order; 2 is the Gaussian process. None keeps them
      all, which needs a network of degree at most two in its weights.
    - ``one_loop``: correct the means for the fluctuations around the saddle point (A.34).
    - ``loss``: "mse", or "cross-entropy" with class labels in ``y`` (App. C).
    - ``nodes``: for an activation that is not polynomial, how many quadrature nodes integrate the
      fourth cumulant. None takes enough for 1%, within a bound on the work.
    - ``seed``, ``executor``: for the methods that draw random numbers.
    - ``options``: the named method's own. "auto" takes ``seconds``, about the most that it
      may spend on one method (120), and says in ``info["why"]`` what it tried.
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
    if one_loop not in (True, False):
        raise ValueError(f"one_loop must be True or False, not {one_loop!r}.")
    if one_loop and loss != MSE:
        raise ValueError("one_loop=True is derived for loss='mse' only; drop one of the two.")
    if one_loop and method not in (None, "one-loop"):
        raise ValueError(f"one_loop=True contradicts method={method!r}; drop one of the two.")
    if nodes is not None:
        options["nodes"] = nodes
    if method is None:
        method = "gp" if order == 2 and loss == MSE and not (one_loop or options) else "saddle"
        method = "one-loop" if one_loop else method
    if choice("method", method, (*METHODS, "auto")) == "auto":
        seconds = float(positive("seconds", options.pop("seconds", SECONDS)))
        if options:
            raise ValueError(f"method='auto' has no option {', '.join(options)}; name the method.")
        post = auto(task, seconds)
    elif method in SERIES or order is None or (method, order) == ("gp", 2):
        post = fit(method, task, **options)
    else:
        raise ValueError(f"order is for the saddle point and one loop, not for method={method!r}.")
    post._announce()
    return post
