"""The plain call on a narrow linear CNN, and how far the theories are from it."""

import warnings

import numpy as np

import fcgp_sym as fc

S, n = 8, 40
rng = np.random.default_rng(0)
a, w = (v / np.linalg.norm(v) for v in rng.normal(size=(2, S)))
X, X_test = rng.normal(size=(2, n, S, S))
net, y = fc.LinearCNN(S, S, 8), 3 * a @ X @ w

post = fc.solve(net, X, y)
print(f"fc.solve(LinearCNN({S}, {S}, 8), X, y) on {n} points. {post.info['why']}")
error = post.info["error"]
print(f"Its errors are {error['mean']:.1%} in the mean and {error['std']:.1%} in the std.")
mean = post.predict(X_test)
for method in ("gp", "saddle", "one-loop", "self-consistent"):
    with warnings.catch_warnings(record=True, action="always") as seen:
        gap = np.linalg.norm(fc.solve(net, X, y, method=method).predict(X_test) - mean)
    note = ", and warns" if seen else ""
    print(f"{method:16}{gap / np.linalg.norm(mean):6.1%} from it in the mean{note}")
