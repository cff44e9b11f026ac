"""Under mean-field scaling the channels turn towards the teacher, which a kernel cannot do."""

import numpy as np

import fcgp_sym as fc

d, C, n = 8, 32, 40
X = np.random.default_rng(0).normal(size=(n + 200, d))
y = np.abs(X[:, 0]) - 0.8
net = fc.FCN(d, C, activation="relu", var_a=1 / C)

for method in "gp", "cavity":
    post = fc.solve(net, X[:n], y[:n], noise=0.3 / C, method=method)
    print(f"{method}: test MSE {np.mean((post.predict(X[n:]) - y[n:]) ** 2):.3f}")

print("diagonal of the weight covariance:", post.weight_covariance.diagonal().round(1))
w = post.channels(5000)["w"]
print(f"channels within 45 degrees of the teacher: {np.mean(2 * w[:, 0] ** 2 > (w**2).sum(1)):.0%}")
