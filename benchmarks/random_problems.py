"""How wrong a result can be that comes with no warning, on small linear CNNs drawn at random."""

import contextlib
import warnings
from functools import partial

import numpy as np
from numpy.linalg import norm

import fcgp_sym as fc

METHODS = {"one loop": partial(fc.solve, one_loop=True), "self-consistent": fc.self_consistent}
SEEDS, EACH = (2, 3), 110


def problems():
    for rng in map(np.random.default_rng, SEEDS):
        for _ in range(EACH):
            N, S = rng.choice([2, 4, 8, 12], 2)
            net = fc.LinearCNN(N, S, rng.choice([2, 2, 4, 8, 16, 32]))
            n, noise = rng.choice([8, 20, 50, 120]), rng.choice([1, 1, 0.1, 0.01])
            size, X = rng.choice([0.01, 0.1, 0.3, 0.6, 1, 3]), rng.normal(size=(n, N, S))
            yield net, X, size * X[:, 0, 0], noise


errors = {(name, quantity): [] for name in METHODS for quantity in ("mean", "Sigma_W")}
for net, X, y, noise in problems():
    basis = np.eye(X[0].size)
    with warnings.catch_warnings(action="ignore"):
        truth = fc.sample(net, X, y, noise=noise, draws=3000, chains=1)
        mean, floor = truth.predict(basis), norm(truth.standard_error(basis))
        weights = truth.weight_covariance
    for name, method in METHODS.items():
        refusals = (fc.ApproximationWarning, fc.ConvergenceError, ValueError)
        with warnings.catch_warnings(action="error"), contextlib.suppress(*refusals):
            found = method(net, X, y, noise=noise)
            miss = max(0, norm(found.predict(basis) - mean) ** 2 - floor**2) ** 0.5
            errors[name, "mean"].append(miss / norm(mean))
            errors[name, "Sigma_W"].append(norm(found.weight_covariance - weights) / norm(weights))

print("| method | quantity | results with no warning | median error | 90th percentile | largest |")
for (name, quantity), found in errors.items():
    cells = " | ".join(f"{value:.1%}" for value in np.percentile(found, [50, 90, 100]))
    print(f"| {name} | {quantity} | {len(found)} of {len(SEEDS) * EACH} | {cells} |")
