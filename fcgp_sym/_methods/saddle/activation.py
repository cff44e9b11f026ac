"""Which networks that are not polynomial in their weights have a series, and its model."""

import numpy as np

from ..._algebra.wide import moments
from ..._algebra.wide_channels import columns
from ..._codegen.channel import two_layers
from ..._networks.network import Network
from .activation_deep import DeepModel
from .activation_table import KernelModel, TwoLayerModel


def why_not(net: Network, order: int | None) -> str | None:
    """What keeps a network that is not polynomial in its weights from a series of this order."""
    if order is not None and order < 4:
        return None
    found = moments(net) if two_layers(net) else columns(net)
    if isinstance(found, str):
        return f"the fourth cumulant needs two layers, or a stack of wide ones, but {found}"
    if order is None or order > 5:
        return (
            f"order={order} is out of reach, because net is not polynomial in its weights: only "
            "its cumulants through the fourth are derived. Pass order=4, or order=2 for the "
            "Gaussian process"
        )
    return None


def activation_model(net: Network, order: int | None, points: np.ndarray) -> KernelModel:
    if order is None or why_not(net, order):
        raise ValueError(f"{why_not(net, order)}.")
    kind = TwoLayerModel if two_layers(net) else KernelModel if order < 4 else DeepModel
    return kind(net, order, points)
