"""The quadratic FCN on many points (App. I): two coupled equations, and their limit."""

import fcgp_sym as fc
from fcgp_sym import derive

equations = derive.ek_equations(fc.QuadraticFCN())
print(equations, equations.asymptotics, sep="\n\n", end="\n\n")
for n in (1e3, 1e6, 1e9, 1e12):
    solution = fc.ek.solve(fc.QuadraticFCN(d=20, M=80), n=n)
    print(f"n = {n:.0e}: alpha = {solution.alpha:.6g}, beta = {solution.beta:.6g}")
