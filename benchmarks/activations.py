"""Order 4 for activations that are not polynomial, where quadrature gives the fourth cumulant."""

import time

import numpy as np
from _harness import report

import fcgp_sym as fc

rng = np.random.default_rng(0)
for activation, n, d, target in [
    ("erf", 100, 20, 60),
    ("erf", 100, 30, None),
    ("relu", 100, 20, None),
    ("erf", 30, 4, None),
]:
    X = rng.normal(size=(n, d))
    start = time.perf_counter()
    post = fc.solve(fc.FCN(d, 256, activation=activation), X, np.tanh(X[:, 0]), order=4)
    name = f"order 4, {activation} FCN, n={n}, d={d}"
    report(name, time.perf_counter() - start, "s", at_most=target)
    error = 100 * post.info["integration_error"]
    report(f"  error of the 1/C term, with {post.info['nodes']:,} nodes", error, "%")

X = rng.normal(size=(50, 8))
start = time.perf_counter()
post = fc.solve(fc.MLP(8, (256, 256)), X, np.tanh(X[:, 0]), order=4, one_loop=True)
report("one loop, two tanh layers, n=50, d=8", time.perf_counter() - start, "s")
error = 100 * post.info["integration_error"]
report(f"  error of the 1/width term, with {post.info['nodes']:,} nodes", error, "%")
