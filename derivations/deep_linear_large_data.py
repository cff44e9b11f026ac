"""Linear networks of one to three hidden layers, on inputs whose spectrum is a power law."""

import numpy as np

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.ek_equations(fc.DeepLinearFCN(), covariance=True), end="\n\n")

k, n = np.arange(1.0, 501), [300, 1000, 3000]
print(f"{'test error at n':16}" + "".join(f"{size:10}" for size in n))
for depth in (1, 2, 3):
    net = fc.DeepLinearFCN(500, depth * (100,))
    curve = fc.ek.solve(net, n=n, noise=0.1, spectrum=k**-1.5, alignment=k**-0.25)
    print(f"{f'depth {depth}':16}" + "".join(f"{error:10.5f}" for error in curve.mse))
print(f"{'GP':16}" + "".join(f"{error:10.5f}" for error in curve.gp_mse))
