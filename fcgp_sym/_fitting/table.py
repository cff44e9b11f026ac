"""The table of methods."""

from .._methods import gp, one_loop, saddle, self_consistent
from .._methods.method import MSE, Method
from .._networks.network import Network

METHODS: dict[str, Method] = {
    m.METHOD.name: m.METHOD for m in (gp, saddle, one_loop, self_consistent)
}


def applicable(net: Network, *, order: int | None = None, loss: str = MSE) -> dict[str, str | None]:
    """For each method, None if it takes this network, and else the reason why not."""
    return {name: why_not(name, net, order, loss) for name in METHODS}


def why_not(name: str, net: Network, order: int | None, loss: str) -> str | None:
    method = METHODS[name]
    if loss not in method.losses:
        return f"it is derived for loss={method.losses[0]!r} only"
    return method.why_not(net, order)


def manual_table() -> str:
    """Which method serves which network, at what cost and error, in Markdown."""
    rows = [("method", "networks", "cost", "error"), ("---",) * 4]
    rows += [(f'`"{m.name}"`', m.serves, m.cost, m.error) for m in METHODS.values()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
