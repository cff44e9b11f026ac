"""Networks whose orthogonal weights SciPy draws."""

import math

import numpy as np
from scipy.stats import ortho_group

from fcgp_sym._codegen.network import compiled


def haar(rows, columns, draws, rng):
    """Corners of Haar matrices, with entries of unit variance."""
    size = max(rows, columns)
    if size == 1:
        return rng.choice([-1.0, 1.0], (draws, 1, 1))
    whole = ortho_group.rvs(size, draws, random_state=rng).reshape(draws, size, size)
    return math.sqrt(size) * whole[:, :rows, :columns]


def tensors(net, draws, seed=0):
    rng, found = np.random.default_rng([seed, 27]), {}
    for w in net.weights:
        shape = tuple(map(int, w.shape))
        if w.orthogonal:
            unit = haar(shape[0], math.prod(shape[1:]), draws, rng).reshape(draws, *shape)
        else:
            unit = rng.standard_normal((draws, *shape))
        found[w.name] = math.sqrt(w.variance) * unit
    return found


def outputs(net, X, draws, seed=0):
    """By (draw, point, ...)."""
    return compiled(net).outputs(tensors(net, draws, seed), net.points(X))
