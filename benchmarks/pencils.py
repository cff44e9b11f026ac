"""The pencil engine on a random-features kernel: deriving the equations, and solving them."""

import numpy as np
import sympy as sp
from _harness import report, seconds

from fcgp_sym import rmt

n0, n1, m, gamma = sp.symbols("n0 n1 m gamma", positive=True)
X = rmt.gaussian("X", n0, m, variance=1 / n0)
W = rmt.gaussian("W", n1, n0, variance=1 / n1)
F = W * X + rmt.gaussian("Theta", n1, m, variance=1 / n1)
K = sp.Identity(m) + F.T * F
SIZES = [{n0: a, n1: b, m: 1000} for a in (100, 1000, 4000) for b in (100, 1000, 4000)]


def derive_and_evaluate(name, expr):
    """The derivation is timed once, with SymPy's cache empty."""
    sp.core.cache.clear_cache()
    made = []
    taken = seconds(lambda: made.append(rmt.trace(expr)), repeat=1)
    report(f"{name}: pencil and equations", taken, "s", at_most=1)
    slowest = max(seconds(lambda at=at: made[0].evaluate(at)) for at in SIZES)
    report(f"{name}: one evaluation, slowest of 9 shapes", 1e3 * slowest, "ms", at_most=50)
    precise = seconds(lambda: made[0].evaluate(SIZES[0], dps=50))
    report(f"{name}: one evaluation to 50 digits", 1e3 * precise, "ms")


derive_and_evaluate("K^-1", K.inv())
derive_and_evaluate("K^-2", K**-2)
derive_and_evaluate("K^-1 X'X K^-1", K.inv() * X.T * X * K.inv())

report("K^-1: elimination to one polynomial", seconds(lambda: rmt.eliminate({"t": K.inv()})), "s")
points = np.linspace(1.01, 12, 400)
report("K: density at 400 points", seconds(lambda: rmt.density(K, points, SIZES[4])), "s")

for count in (100, 1000):
    Sigma = rmt.covariance("Sigma", n0, 1 / np.arange(1, count + 1))
    R = (sp.sqrt(Sigma) * X * X.T * sp.sqrt(Sigma) + gamma * sp.Identity(n0)).inv()
    bias = rmt.trace(gamma**2 * R * Sigma * R)
    taken = seconds(lambda bias=bias: bias.evaluate(SIZES[4] | {gamma: 0.01}))
    report(f"Ridge bias with {count} distinct eigenvalues: one evaluation", 1e3 * taken, "ms")
