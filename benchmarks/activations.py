"""Order 4 for activations that are not polynomial, where quadrature gives the fourth cumulant."""

from functools import partial

import numpy as np
from _harness import report, timed

import fcgp_sym as fc

rng = np.random.default_rng(0)
for activation, n, d in [("erf", 100, 20), ("erf", 100, 30), ("relu", 100, 20), ("erf", 30, 4)]:
    X = rng.normal(size=(n, d))
    net = fc.FCN(d, 256, activation=activation)
    post, spent = timed(partial(fc.solve, net, X, np.tanh(X[:, 0]), order=4))
    report(f"order 4, {activation} FCN, n={n}, d={d}", spent, "s")
    error = 100 * post.info["integration_error"]
    report(f"  error of the 1/C term, with {post.info['nodes']:,} nodes", error, "%")

X = rng.normal(size=(50, 8))
net = fc.MLP(8, (256, 256))
post, spent = timed(partial(fc.solve, net, X, np.tanh(X[:, 0]), order=4, one_loop=True))
report("one loop, two tanh layers, n=50, d=8", spent, "s")
error = 100 * post.info["integration_error"]
report(f"  error of the 1/width term, with {post.info['nodes']:,} nodes", error, "%")
