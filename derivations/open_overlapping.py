"""A linear CNN whose windows overlap: its cumulant, its summed series, and a solution."""

import numpy as np

import fcgp_sym as fc
from fcgp_sym import derive

SERIES = ("gp", "saddle", "one-loop")
net = fc.LinearCNN(stride=1)
print(derive.cumulant(net, 4).result, derive.cgf(net), sep="\n\n", end="\n\n")

X = np.random.default_rng(0).normal(size=(10, 8))
print(fc.compare(net.subs(N=6, S=3, C=16), X, X[:, 2] - X[:, 3], draws=400, methods=SERIES))
