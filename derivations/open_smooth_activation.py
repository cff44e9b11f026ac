"""A two-layer erf network, solved from its fourth cumulant (F.18) and sampled."""

import numpy as np

import fcgp_sym as fc

SERIES = ("gp", "saddle", "one-loop")
X = np.random.default_rng(0).normal(size=(4, 2))
print(
    fc.compare(
        fc.FCN(d=2, C=8, activation="erf"), X, 3 * X[:, 0], order=4, draws=250, methods=SERIES
    )
)
