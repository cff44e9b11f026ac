"""A formula in the source tensors and in one point's features, evaluated at each point."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._algebra.wick.calculus import TensorFunction
from .._algebra.wick.sectors import BlockMatrix
from .._networks.network import Network
from .features import Features
from .on_data import sources, table
from .tensors import FunctionEvaluator


def on_each_point(
    function: TensorFunction,
    matrices: Iterable[BlockMatrix],
    rename: Callable[[str], str],
    net: Network,
    backend: str,
    data: tuple[Any, Any, Any],
) -> np.ndarray:
    """``data`` is (X, u, X_new). ``rename`` names a point's features after their source tensor."""
    X, u, X_new = data
    features, evaluate = Features(net, matrices, backend), FunctionEvaluator(function, backend)
    arrays = features.unpack_one(sources(net, features, X, u, backend))
    values = [
        evaluate(arrays | {rename(name): a for name, a in features.unpack_one(row).items()})
        for row in table(net, features, X if X_new is None else X_new, backend, "X_new")
    ]
    return np.reshape([np.asarray(value)[()] for value in values], (-1, *net.output_shape))
