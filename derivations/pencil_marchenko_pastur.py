"""The Marchenko-Pastur law: from a resolvent to its pencil, its quadratic and its density."""

import sympy as sp

from fcgp_sym import rmt

n, m, gamma = sp.symbols("n m gamma", positive=True)
X = rmt.gaussian("X", n, m)
wishart = X.T * X / n

resolvent = rmt.trace((wishart + gamma * sp.Identity(m)).inv())
print(resolvent)

print("\nWithout G:\n")
sp.pprint(rmt.eliminate({"tau": resolvent}).expr[0])

sizes = {n: 1000, m: 250}
print("\ntau at gamma = 0.1:", resolvent.evaluate(sizes | {gamma: 0.1}))
print("density at 0.2, 1 and 2:", rmt.density(wishart, [0.2, 1, 2], sizes))
