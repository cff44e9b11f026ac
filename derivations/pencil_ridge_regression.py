"""Bias and variance of ridge regression on inputs with a power-law covariance."""

import numpy as np
import sympy as sp

from fcgp_sym import rmt

d, n, gamma = sp.symbols("d n gamma", positive=True)
Sigma = rmt.covariance("Sigma", d, 1 / np.arange(1, 101))
X = sp.sqrt(Sigma) * rmt.gaussian("Z", d, n)
S = X * X.T / n
R = (S + gamma * sp.Identity(d)).inv()

# For a teacher of unit norm in a random direction, and labels with unit noise.
bias = rmt.trace(gamma**2 * R * Sigma * R)
variance = rmt.trace(d / n * R * S * R * Sigma)
print(bias)

points = [25, 50, 100, 200, 400]
values = {d: 100, n: points, gamma: 1e-4}
print("\n    n       bias   variance")
# The limit at these ratios: with only 100 inputs, the next order would show near n = d.
columns = (trace.evaluate(values, warn=False) for trace in (bias, variance))
for row in zip(points, *columns, strict=True):
    print("{:5} {:10.3g} {:10.3g}".format(*row))
