"""A linear CNN regresses on real data: 8 x 8 digits, as 8 windows of 8 integer pixels.

The target is +1 for an even digit and -1 for an odd one. Some pixels are always blank and the
points outnumber the pixels, so the kernel is singular. The data are Alpaydin and Kaynak's, as
bundled with scikit-learn.
"""

import warnings

import numpy as np
from sklearn.datasets import load_digits

import fcgp_sym as fc

digits = load_digits()
X, y = digits.images.astype(int), 1 - 2 * (digits.target % 2)

warnings.simplefilter("ignore", fc.ApproximationWarning)  # the narrow ones; see narrow.md
print("Mean squared error on the last 797 digits\n    n      GP   C = 2   C = 8  C = 64")
for n in (50, 200, 1000):
    errors = []
    for C, method in [(1, "gp"), (2, "saddle"), (8, "saddle"), (64, "saddle")]:
        net = fc.LinearCNN(8, 8, C, var_w=1 / 64)  # the pixels' mean square is about 64
        post = fc.solve(net, X[:n], y[:n], noise=0.3, method=method)
        errors.append(np.mean((post.predict(X[1000:]) - y[1000:]) ** 2))
    print(f"{n:5}" + "".join(f"{error:8.4f}" for error in errors))
