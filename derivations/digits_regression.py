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

print("Mean squared error on the last 797 digits\n    n      GP    C = 2    C = 8   C = 64")
for n in (50, 200, 1000):
    row = f"{n:5}"
    for C, method in [(1, "gp"), (2, "saddle"), (8, "saddle"), (64, "saddle")]:
        net = fc.LinearCNN(8, 8, C, var_w=1 / 64)  # the pixels' mean square is about 64
        with warnings.catch_warnings(record=True, action="always") as seen:
            f = fc.solve(net, X[:n], y[:n], noise=0.3, method=method).predict(X[1000:])
        row += f"{np.mean((f - y[1000:]) ** 2):8.4f}{'*' if seen else ' '}"
    print(row)
print("* The saddle point warns that the network is too narrow for it; see docs/methods.md.")
