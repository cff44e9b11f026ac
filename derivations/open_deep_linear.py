"""Deep linear networks: cumulants that are exact in each width, and a truncated solution."""

import numpy as np

import fcgp_sym as fc
from fcgp_sym import derive

SERIES = ("gp", "saddle", "one-loop")
print(derive.cumulant(fc.DeepLinearFCN(widths=(None, None, None)), 4).result, end="\n\n")
print(derive.cumulant(fc.DeepLinearCNN(), 4).in_width("C1", "C2"), end="\n\n")

X = np.random.default_rng(0).normal(size=(6, 2, 3))
print(
    fc.compare(
        fc.DeepLinearCNN(2, 3, (32, 48)), X, 2 * X[:, 0, 0], order=4, draws=400, methods=SERIES
    )
)
