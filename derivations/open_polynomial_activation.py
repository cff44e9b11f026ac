"""A polynomial activation under a readout layer: cumulants, and solutions at rising order."""

import numpy as np

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.cumulant(fc.CNN(activation="quadratic"), 4), end="\n\n")

net = fc.FCN(d=3, C=256, activation=lambda z: z + z**2 / 4)
X = np.random.default_rng(0).normal(size=(8, 3))
y = X[:, 0] + X[:, 0] ** 2 / 4
for order in (2, 4, 6):
    post = fc.solve(net, X, y, order=order, one_loop=True)
    alpha, last = y @ post.discrepancy / (y @ y), post.info["last_term"]
    print(f"order {order}: alpha_train = {alpha:.5f}, last term {last:.2g} times the kernel's")
