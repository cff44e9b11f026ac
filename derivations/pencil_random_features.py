"""A trace with two inverses of a random-features kernel, beside one sampled matrix."""

import numpy as np
import sympy as sp

from fcgp_sym import rmt

n0, n1, m = sp.symbols("n0 n1 m", positive=True)
X = rmt.gaussian("X", n0, m, variance=1 / n0)
W = rmt.gaussian("W", n1, n0, variance=1 / n1)
Theta = rmt.gaussian("Theta", n1, m, variance=1 / n1)
F = W * X + Theta
K = sp.Identity(m) + F.T * F

trace = rmt.trace(K.inv() * X.T * X * K.inv())
print(trace)

rng = np.random.default_rng(0)
x = rng.normal(size=(300, 600)) / np.sqrt(300)
f = (rng.normal(size=(450, 300)) @ x + rng.normal(size=(450, 600))) / np.sqrt(450)
sampled = np.sum(np.linalg.solve(np.eye(600) + f.T @ f, x.T) ** 2) / 600
print(f"\ntheory {trace.evaluate({n0: 300, n1: 450, m: 600}):.5f}, one sample {sampled:.5f}")
