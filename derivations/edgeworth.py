"""The Edgeworth series (App. B), and what it gives for a network whose exact density is known."""

import numpy as np
import sympy as sp

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.edgeworth(order=1), end="\n\n")
print("Moments (F.23):", derive.moments_from_cumulants([0, *sp.symbols("k2:5")]), end="\n\n")

# For a . w with C = 4 channels, the density is a polynomial times an exponential.
y = np.array([0.0, 1, 2])
for order in (0, 1):
    density = derive.edgeworth(fc.LinearCNN(1, 1, 4), [1], order=order).lambdify()
    print(f"through 1/C^{order}:", density(y).round(4))
print("exact:        ", ((1 + 2 * y) * np.exp(-2 * y) / 2).round(4))
