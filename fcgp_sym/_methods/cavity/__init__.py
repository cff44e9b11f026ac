"""The cavity method: the largest channels exactly, and each of the others among Gaussian ones."""

from ..._networks.network import Network
from ..method import Method
from .channel import compiled
from .plan import kinds
from .result import Cavity
from .run import fit, restore, seconds

__all__ = ["METHOD", "Cavity", "has_bulk"]


def has_bulk(net: Network) -> bool:
    """Whether any channels are left to the cavity. If not, the method only samples the leaders."""
    return "bulk" in kinds(compiled(net), 1)


def why_not(net: Network, order: int | None) -> str | None:
    if order is not None:
        return "it keeps the cumulants of all orders, and so takes no order"
    return net.layers.why_not("cavity")


METHOD = Method(
    "cavity",
    why_not,
    seconds,
    fit,
    serves="any continuous sum over channels or heads, and deep networks",
    cost="seconds at n = 100, minutes at n = 1,000",
    error="about 1% at any width and scaling, mostly Monte Carlo noise",
    options=("populations",),
    restore=restore,
)
