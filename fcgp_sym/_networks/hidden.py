"""Which weights are a network's hidden layer."""

from .network import Network
from .symbols import Weights


def find_hidden_layer(net: Network) -> tuple[Weights, tuple[int, ...]] | None:
    return hidden_layer(net) if net.layers.hidden else None


def hidden_layer(net: Network) -> tuple[Weights, tuple[int, ...]]:
    hidden = net.layers.require_hidden()
    return hidden.weights, hidden.axes
