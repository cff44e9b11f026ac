"""The fourth cumulant of a deep network on four distinct inputs, beside draws from its prior."""

import numpy as np
import scipy.stats

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.fourth_cumulant(fc.MLP(activation="tanh")), end="\n\n")

X = 1 + np.random.default_rng(0).normal(size=(4, 3)) / 2
for activation in ("tanh", "relu"):
    net = fc.MLP(3, (24, 24), activation=activation, var_w=2)
    f = fc.sample_prior(net, X, draws=120_000).reshape(40, -1, 4)
    K = f.mT @ f / f.shape[1]
    pairs = K[:, 0, 1] * K[:, 2, 3] + K[:, 0, 2] * K[:, 1, 3] + K[:, 0, 3] * K[:, 1, 2]
    sampled = f.prod(axis=2).mean(axis=1) - pairs
    derived, bound = derive.fourth_cumulant(net)(*X, return_error=True)
    print(
        f"{activation:<5} leading order {derived:.4f} +- {bound:.4f}, "
        f"sampled {sampled.mean():.4f} +- {scipy.stats.sem(sampled):.4f}"
    )
