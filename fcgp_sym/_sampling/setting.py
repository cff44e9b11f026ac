"""What a chain is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._codegen.network import Tensors
from .._networks.network import Network
from .._posterior.task import MSE


@dataclass(frozen=True)
class Problem:
    """The posterior ``prior(weights) exp(-loss)``, and a chain's settings.

    The loss is ``|f(X) - y|^2 / (2 noise)``, or the cross-entropy of the class numbers ``y`` over
    ``noise``.
    """

    net: Network
    X: np.ndarray
    y: np.ndarray
    noise: float
    draws: int = 1
    warmup: int = 1
    thin: int | None = None
    step_size: float | None = None
    loss: str = MSE


class State(NamedTuple):
    """One draw. ``means`` may give some tensors' exact mean, conditional on all the others.

    The output is linear in those tensors, so their mean averages them out of a prediction exactly.
    """

    weights: Tensors
    means: Tensors
