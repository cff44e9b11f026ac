"""The Gaussian constants of some activations, exact where a closed form exists."""

import sympy as sp

from fcgp_sym import ntk

z = sp.Symbol("z")
for activation in ("relu", "erf", "tanh", sp.sin(z), sp.Max(z, z / 10)):
    c = ntk.constants(activation)
    print(f"{activation}\n    eta = {c.eta}\n    zeta = {c.zeta}\n    eta' = {c.eta_prime}")
