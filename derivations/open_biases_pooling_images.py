"""Linear CNNs with biases, with average pooling, and on images: each series sums in closed form."""

import numpy as np

import fcgp_sym as fc
from fcgp_sym import derive

SERIES = ("gp", "saddle", "one-loop")
for name, net in {
    "Biases": fc.LinearCNN(var_b=1),
    "Average pooling": fc.LinearCNN(pooling=True),
    "Images": fc.LinearCNN2D(),
}.items():
    print(f"== {name}", derive.cumulant(net, 4).result, derive.cgf(net).steps[-1], sep="\n\n")
    small = net.subs(N=2, S=2, C=24)
    X = np.random.default_rng(0).normal(size=(8, *small.input_shape))
    print(
        "", fc.compare(small, X, X[:, 0, 0] + X[:, 1, 0], draws=300, methods=SERIES), "", sep="\n"
    )
