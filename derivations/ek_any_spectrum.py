"""A Gaussian process's learning curve from its spectrum (Eq. 15), beside regression on data."""

import numpy as np

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.learning_curve(), end="\n\n")

rng, k = np.random.default_rng(0), np.arange(1.0, 101)
eigenvalues, coefficients, noise = k**-2, 1 / k, 0.1
for n in (10, 40, 160):
    errors = []
    for X in rng.normal(size=(100, n, len(k))):
        weights = np.linalg.solve(X.T @ X + np.diag(noise / eigenvalues), X.T @ X @ coefficients)
        errors.append(np.sum((weights - coefficients) ** 2))
    curve = fc.ek.learning_curve(eigenvalues, coefficients, n=n, noise=noise)
    print(f"n = {n:3}: test error {curve.error:.4f}, and {np.mean(errors):.4f} on 100 data sets")
