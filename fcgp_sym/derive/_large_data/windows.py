"""The networks that have large-data equations."""

from ..._formulas.structure import Windows
from ..._networks.network import Network
from .._core.common import network_step
from .._core.derivation import Step

SUPPORTED = (
    "They need one output and no biases, and hidden units that treat all entries of a Gaussian "
    "input alike: a fully connected network or a CNN without overlaps or pooling, with one hidden "
    "layer or several linear ones, or a sum of squares such as QuadraticFCN. fc.solve works on "
    "data for the others."
)


def windows(net: Network) -> Windows:
    """``net.layers.windows``, or an error that says which networks have such equations."""
    if (found := net.layers.windows) is None:
        raise ValueError(f"net has no closed large-data equations. {SUPPORTED}")
    if 0 in (found.var_a, found.var_w):
        raise ValueError("net has a layer of variance zero, so it learns nothing; raise that.")
    return found


def opening(net: Network) -> list[Step]:
    """The first steps of a derivation, which say how an unusual spelling was read."""
    shape = windows(net)
    if shape.hidden.startswith("w") and net.input.shape in ((shape.S,), (shape.N, shape.S)):
        return [network_step(net)]
    reading = (
        f"With {shape.hidden} as the hidden weights, it has {shape.C} channels on {shape.N} "
        f"windows of {shape.S} entries, which do not overlap."
    )
    return [network_step(net), Step(reading)]
