"""With two channels, one loop mends the training mean only; the self-consistent solution both."""

import warnings

import numpy as np

import fcgp_sym as fc

S, n = 8, 30
rng = np.random.default_rng(0)
a, w = (v / np.linalg.norm(v) for v in rng.normal(size=(2, S)))
X, X_test = rng.normal(size=(2, n, S, S))
y, y_test = 2 * a @ X @ w, 2 * a @ X_test @ w

warnings.simplefilter("ignore", fc.ApproximationWarning)  # the table's notes repeat them
methods = ("gp", "saddle", "one-loop", "self-consistent")
print(fc.compare(fc.LinearCNN(S, S, 2), X, y, X_test, y_test, methods=methods))
