"""An erf network on a single-index teacher: its large-data equations, and their learning curve."""

import sympy as sp

import fcgp_sym as fc
from fcgp_sym import derive

z = sp.Symbol("z")
link = z + (z**3 - 3 * z) / (2 * sp.sqrt(6))
equations = derive.ek_equations(fc.FCN(activation="erf"), teacher=link)
print(equations, equations.weak, sep="\n\n", end="\n\n")

net = fc.FCN(20, 1000, activation="erf", var_a=0.01)
curve = fc.ek.solve(net, n=[2000, 8000, 32_000, 128_000], noise=0.2, teacher=link)
print(f"{'n':>8}{'error':>8}{'GP':>8}{'Q':>8}{'He_1':>8}{'He_3':>8}")
for n, *row in zip(curve.n, curve.mse, curve.gp_mse, curve.Q, *curve.learned.values(), strict=True):
    print(f"{n:8.0f}" + "".join(f"{value:8.3f}" for value in row))
