"""Draws of a network at initialisation."""

import math
from typing import Any

import numpy as np

from .._base.blocks import blocks
from .._base.checks import fits_in_memory, integer
from .._base.progress import progress
from .._codegen.network import compiled, require_finite
from .._networks.network import Network, require_network


def sample_prior(net: Network, X: Any, *, draws: int = 1000, seed: int = 0) -> np.ndarray:
    """The outputs of independent untrained networks, drawn from the prior.

    - ``net``: any network with sizes that are numbers. Its weights may be orthogonal.
    - ``X``: the points to evaluate each network on.
    - ``draws``: the number of networks. Only a batch of them is held at a time.
    - ``seed``: fixes the networks, whatever ``X`` is.

    Returns an array of shape ``(draws, n)``, or ``(draws, n, outputs)``.

    >>> f = fc.sample_prior(fc.DeepLinearFCN(2, (4,)), [[1, 1]], draws=20_000)
    >>> print(f.shape, f.var().round(1))
    (20000, 1) 1.0
    """
    X = require_network(net).points(X)
    draws = integer("draws", draws)
    rng = np.random.default_rng(integer("seed", seed, minimum=0))
    shape = (draws, len(X), *net.output_shape)
    fits_in_memory("The result", math.prod(shape), "ask for fewer draws or points")
    model = compiled(net)
    fits_in_memory("One draw of net", 3 * (model.size + model.program.width), "make it smaller")
    f = np.empty(shape)
    with progress(total=draws, desc="prior", unit="draw") as bar:
        for batch in blocks(draws, max(model.size, len(X) * model.program.width)):
            count = batch.stop - batch.start
            f[batch] = require_finite(model.outputs(model.prior(rng, count), X))
            bar.update(count)
    return f
