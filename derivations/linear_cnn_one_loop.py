"""The one-loop correction (A.34), its criteria (A.30, A.31) and error bars, beside sampling."""

import numpy as np

import fcgp_sym as fc

SERIES = ("gp", "saddle", "one-loop")
net = fc.LinearCNN(N=6, S=6, C=16)
X, X_test = np.random.default_rng(0).normal(size=(2, 20, 6, 6))
y, y_test = 2 * X[:, 0, 0], 2 * X_test[:, 0, 0]

result = fc.compare(net, X, y, X_test, y_test, draws=500, methods=SERIES)
print(result, result.results["saddle"].validity(), sep="\n\n")
for name in ("GP", "saddle", "sampling"):
    _, std = result.results[name].predict(X_test, return_std=True)
    print(f"{name:<9} mean standard deviation on test points: {std.mean():.3f}")
