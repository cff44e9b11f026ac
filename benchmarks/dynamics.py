"""The theories of training: their time beside the real network's, and DMFT's error."""

from functools import partial

import numpy as np
import sympy as sp
from _harness import report, seconds, timed

import fcgp_sym as fc

D = 1000
z = sp.symbols("z1:6")
c, s = sp.symbols("c s", integer=True)


def soft(u):
    return sp.erf(u / sp.sqrt(2))


def committee(units, activation):
    w, x = fc.weights("w", (units, D), variance=1 / D), fc.inputs("x", (D,))
    return fc.Network(sp.Sum(activation(sp.Sum(w[c, s] * x[s], (s, 0, D - 1))), (c, 0, units - 1)))


def online():
    net, link = committee(5, soft), sum(map(soft, z))
    start = {"w": np.random.default_rng(0).normal(size=(5, D)) / D**0.5}
    start["w"][:, :5] += 0.2 * np.eye(5)
    options = {"rate": 0.5 / D, "steps": np.linspace(0, 10**6, 21), "start": start}
    fc.training_curve(committee(1, soft), z[0], rate=1, steps=[0], method="simulation", runs=1)

    def curve(method, **more):
        return fc.training_curve(net, link, method=method, **options, **more)

    first = seconds(lambda: curve("online"), 1)
    again = seconds(lambda: curve("online"))
    real = seconds(lambda: curve("simulation", runs=1), 1)
    report("a million steps of SGD, 5 erf units, d = 1,000", real, "s")
    report("that over the online curve", real / again, "times")
    report("that over the first online curve, which derives", real / first, "times")
    for symmetric in False, True:
        spent = seconds(
            lambda on=symmetric: str(fc.derive.sgd_equations(net, link, symmetric=on)), 1
        )
        report(f"printing its equations, symmetric={symmetric}", spent, "s")


def dmft(name, activation):
    teacher = fc.Teacher(activation(z[0]) + activation(z[1]), noise=0.05)
    start = {"w": 0.2 * np.eye(2, D) + 0.5 * np.eye(2, D, 2)}
    options = {"rate": 0.5, "steps": range(101), "n": 4 * D, "start": start, "method": "dmft"}
    curve, spent = timed(partial(fc.training_curve, committee(2, activation), teacher, **options))
    report(f"DMFT, 2 {name} units, 100 steps", spent, "s")
    worst = max(error.max() for error in curve.info["numerical_error"].values())
    report("its largest Monte Carlo error", 100 * worst, "%")


online()
dmft("erf", soft)
dmft("ReLU", lambda u: sp.Max(u, 0))
