"""The fourth cumulant for any activation (F.18), beside networks drawn from the prior."""

import numpy as np
import scipy.stats

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.fourth_cumulant(fc.CNN(activation="tanh")), end="\n\n")

x = np.random.default_rng(0).normal(size=(2, 3))
for activation in ("erf", "tanh", "relu"):
    net = fc.CNN(N=2, S=3, C=4, activation=activation)
    sampled = scipy.stats.kstat(fc.sample_prior(net, [x], draws=400_000).reshape(40, -1), 4, axis=1)
    derived, error = derive.fourth_cumulant(net)(x, x, x, x), scipy.stats.sem(sampled)
    print(f"{activation:<5} derived {derived:.5f}, sampled {sampled.mean():.5f} +- {error:.5f}")
