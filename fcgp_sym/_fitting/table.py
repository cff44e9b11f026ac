"""The table of methods."""

import math
from dataclasses import replace

from .._methods import cavity, gp, renormalised, saddle, self_consistent
from .._methods.method import Method
from .._networks.network import Network
from .._posterior.posterior import Posterior
from .._posterior.task import MSE, Task
from ..derive._cavity.equations import has_bulk

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        gp.METHOD,
        saddle.METHOD,
        saddle.ONE_LOOP,
        self_consistent.METHOD,
        renormalised.METHOD,
        cavity.METHOD,
    )
}
SERIES = ("saddle", "one-loop")  # the methods that take an order


def why_not(name: str, net: Network, order: int | None, loss: str) -> str | None:
    method = METHODS[name]
    if loss not in method.losses:
        return f"it is derived for loss={method.losses[0]!r} only"
    return net.layers.why_not(name, order)


def exact_method(task: Task) -> str | None:
    """The method that the formula's structure makes exact, if there is one."""
    layers = task.net.layers
    if task.loss != MSE or layers.orthogonal:
        return None
    if layers.degree <= 1:
        return "gp"
    return "renormalised" if layers.scales.first is not None else None


def second_order_is_gp(net: Network) -> bool:
    """Whether the series, cut at the second cumulant, is the GP of ``method="gp"``.

    It is not for a deep polynomial network, whose own covariance differs from its wide limit's.
    """
    graph = net.layers.wide()
    return net.layers.degree == math.inf or (not isinstance(graph, str) and graph.exact)


def with_order(name: str, task: Task) -> Task:
    """The task for a method that the user did not name: a series that must be cut ends at 4."""
    if name not in SERIES:
        return replace(task, order=None)
    return replace(task, order=task.order or (4 if task.net.layers.degree > 2 else None))


def require(name: str, task: Task, options: dict) -> Method:
    """A method, or an error that says why it does not apply and which ones do."""
    method = METHODS[name]
    if unknown := sorted(set(options) - set(method.options)):
        raise ValueError(
            f"method={name!r} has no option {', '.join(unknown)}; its own are: "
            f"{', '.join(method.options) or 'none'}."
        )
    if reason := why_not(name, task.net, task.order, task.loss):
        task.net.layers.require_gaussian(f"method={name!r}")
        theories = [m for m in METHODS if not why_not(m, task.net, None, task.loss)]
        others = [repr(m) for m in theories if m != "cavity" or has_bulk(task.net)]
        raise ValueError(
            f"method={name!r} does not apply: {reason.rstrip('.')}. "
            f"Use method={' or '.join([*others, repr('auto')])}, or fc.sample."
        )
    if not method.zero_noise:
        task.require_noise(f"for method={name!r}")
    return method


def fit(name: str, task: Task, **options: object) -> Posterior:
    """Run a method. Its error is left empty unless it has a next term, or is exact."""
    post = require(name, task, options).fit(task, **options)
    post._options = options
    if name == exact_method(task):
        post.info["error"] = {"mean": 0.0, "std": 0.0}
    elif name not in SERIES or post.info["order"] == 2:
        post.info["error"] = {}
    return post
