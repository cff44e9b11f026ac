"""The table of methods."""

from dataclasses import replace
from typing import Any

from .._methods import cavity, saddle
from .._methods.gp import regression as gp
from .._methods.method import Method
from .._methods.renormalised import result as renormalised
from .._methods.self_consistent import result as self_consistent
from .._networks.network import Network
from .._posterior.posterior import LIMIT, Posterior
from .._posterior.task import MSE, Task
from .gp_error import add_width_error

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


def applicable(net: Network, *, order: int | None = None, loss: str = MSE) -> dict[str, str | None]:
    """For each method, None if it takes this network, and else the reason why not."""
    return {name: why_not(name, net, order, loss) for name in METHODS}


def why_not(name: str, net: Network, order: int | None, loss: str) -> str | None:
    method = METHODS[name]
    if loss not in method.losses:
        return f"it is derived for loss={method.losses[0]!r} only"
    return method.why_not(net, order)


def with_order(name: str, task: Task) -> Task:
    """The task for a method that the user did not name: a series that must be cut ends at 4."""
    if name not in SERIES:
        return replace(task, order=None)
    return replace(task, order=task.order or (4 if task.net.layers.degree > 2 else None))


def fit(name: str, task: Task, **options: Any) -> Posterior:
    """Run a method, or say why it does not apply and which ones do."""
    method = METHODS[name]
    if unknown := sorted(set(options) - set(method.options)):
        raise ValueError(
            f"method={name!r} has no option {', '.join(unknown)}; its own are: "
            f"{', '.join(method.options) or 'none'}."
        )
    if reason := why_not(name, task.net, task.order, task.loss):
        others = [repr(m) for m, why in applicable(task.net, loss=task.loss).items() if not why]
        raise ValueError(
            f"method={name!r} does not apply: {reason.rstrip('.')}. "
            f"Use method={' or '.join([*others, repr('auto')])}, or fc.sample."
        )
    if not (task.noise or method.zero_noise):
        raise ValueError(f"noise must be positive for method={name!r}, not 0.")
    post = method.fit(task, **options)
    post._options = options
    if post._is_gp:
        if post.info["error"]["mean"] > LIMIT or post.info["error"]["std"] > LIMIT:
            post.info["warnings"].append("The kernel's Monte Carlo error is large; raise draws.")
        add_width_error(post)
    return post


def manual_table() -> str:
    """Which method serves which network, at what cost and error, in Markdown."""
    rows = [("method", "networks", "cost", "error"), ("---",) * 4]
    rows += [(f'`"{m.name}"`', m.serves, m.cost, m.error) for m in METHODS.values()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
