"""A deep linear network is a mixture of Gaussian processes. Its evidence compares widths."""

import numpy as np

import fcgp_sym as fc

print(fc.derive.scale_mixture(fc.DeepLinearFCN()), end="\n\n")

X, X_test = np.split(np.random.default_rng(0).normal(size=(130, 60)), [30])
print("widths              scale  mean std  log evidence")
for widths in [(10**6,), (30,), (30, 30), (3,), (30,) * 5]:
    net = fc.DeepLinearFCN(60, widths)
    post = fc.solve(net, X, 0.3 * X[:, 0], noise=0.01, method="renormalised")
    std, label = post.predict(X_test, return_std=True)[1].mean(), " ".join(map(str, widths))
    print(f"{label:<18}{post.info['scale']:7.3f}{std:10.6f}{post.log_evidence:14.6f}")
