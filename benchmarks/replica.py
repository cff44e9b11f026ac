"""A replica curve of 20 points beside simulating it to 2%, and the cost of more filters.

The simulation's cost is extrapolated: a few runs at two of the points give the time of one run and
the spread between runs, and so the runs that an error of 2% needs. As everywhere in the
package, an error is two standard errors.
"""

import numpy as np
import sympy as sp
from _harness import report, timed

import fcgp_sym as fc

D, RUNS = 500, 6
N = np.linspace(250, 2500, 20).round()
c, s, z = sp.Symbol("c", integer=True), sp.Symbol("s", integer=True), sp.Symbol("z")


def committee(units, activation):
    w, x = fc.weights("w", (units, D), variance=sp.S.One / D), fc.inputs("x", (D,))
    unit = activation(sp.Sum(w[c, s] * x[s], (s, 0, D - 1)))
    return fc.Network(sp.Sum(unit, (c, 0, units - 1)) / sp.sqrt(units))


def curve(*arguments, **options):
    return timed(lambda: fc.learning_curve(*arguments, noise=0.1, **options))


net, teacher = committee(1, sp.tanh), fc.Teacher(sp.erf(2 * z), noise=0.05)
for estimate in "mean", "minimum":
    theory = curve(net, teacher, N, estimate=estimate, method="replica")[1]
    real, taken = curve(net, teacher, N[[4, 14]], estimate=estimate, method="simulation", runs=RUNS)
    spread = np.mean(RUNS * (real.info["standard_error"]["test"] / real.test) ** 2)
    runs = max(2, spread / 0.01**2)
    simulation = taken / (2 * RUNS) * runs * len(N)
    report(f"{estimate}: 20 points of one unit, derivation included", theory, "s")
    report(f"{estimate}: simulating them, {runs:.0f} runs each, extrapolated", simulation, "s")
    report(f"{estimate}: their ratio", simulation / theory, "times")

for units in 2, 3, 10:
    net = committee(units, sp.erf)
    found, taken = curve(net, fc.Teacher(net, noise=0.1), [4 * units * D], method="replica")
    error = found.info["numerical_error"]["test"][0]
    report(f"one point of {units} units on their own prior, to {error:.1%}", taken, "s")
