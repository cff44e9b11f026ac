"""Which networks that are not polynomial in their weights have a series, and its model."""

import numpy as np

from ..._networks.network import Network
from .activation_deep import DeepModel
from .activation_table import KernelModel, TwoLayerModel


def activation_model(net: Network, order: int | None, points: np.ndarray) -> KernelModel:
    if order is None or net.layers.why_not("saddle", order):
        raise ValueError(f"{net.layers.why_not('saddle', order)}.")
    kind = TwoLayerModel if net.layers.two_layers else KernelModel if order < 4 else DeepModel
    return kind(net, order, points)
