"""The kernel and the tangent kernel of deep networks, derived and then evaluated."""

import numpy as np
import scipy.stats
import sympy as sp

import fcgp_sym as fc
from fcgp_sym import derive

var_w, var_b = sp.symbols("var_w var_b", positive=True)
print(derive.kernel_recursion(fc.MLP(activation="relu", var_w=var_w, var_b=var_b), kind="ntk"))
print()
net = fc.DeepCNN(6, (24, 24), activation="erf", padding="circular", residual=True, pooling=True)
print(derive.kernel_recursion(net), end="\n\n")

X = np.random.default_rng(0).normal(size=(2, 6)) + 1
f = fc.sample_prior(net, X, draws=8000)
products = f[:, 0] * f[:, 1]
print(f"K(x1, x2) derived {fc.kernel(net, X)[0, 1]:.4f}")
print(f"          sampled {products.mean():.4f} +- {scipy.stats.sem(products):.4f}")
