"""The quadratic FCN's target shift (Eq. 20), and the threshold near n = 2d that it gives."""

import numpy as np

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.target_shift(fc.QuadraticFCN()), end="\n\n")

d, rng = 20, np.random.default_rng(0)
net, X = fc.QuadraticFCN(d, 4 * d), rng.normal(size=(300, d))
X /= np.linalg.norm(X, axis=1, keepdims=True)
y = (X @ rng.normal(size=d)) ** 2 - 1
print("n/d   test error: GP, saddle point")
for n in (20, 40, 60, 80):
    fits = (fc.solve(net, X[:n], y[:n], noise=2.76e-6, method=m) for m in ("gp", "saddle"))
    print(f"{n // d:3}", *(f"{np.mean((f.predict(X[100:]) - y[100:]) ** 2):12.2g}" for f in fits))
