"""On unusual formulas the series is refused, or its error covers what it misses."""

import numpy as np
import pytest
import sympy as sp
from sympy import Sum

import fcgp_sym as fc

pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
c, j, s = sp.symbols("c j s", integer=True)
POINTS = np.random.default_rng(1).normal(size=(10, 3))
X, NEW, y = POINTS[:4], POINTS[4:], np.array([1.2, -0.7, 0.4, 1.0])
C = 64


def formula(name, phi):
    w, x = fc.weights("w", (C, 3), variance=sp.S(1) / 3), fc.inputs("x", (3,))
    a, z = fc.weights("a", (C,), variance=sp.S(1) / C), Sum(w[c, s] * x[s], (s, 0, 2))
    terms = {
        "shared weight": a[c] * phi(z + fc.weights("b", ())),
        "unequal channels": 8 * a[c] * phi(z) / (c + 1) ** 2,
        "readout twice": a[c] * phi(z) + a[C - 1 - c] * phi(z),
        "readout inside": a[c] * phi(z + a[c]),
    }
    return fc.Network(Sum(terms[name], (c, 0, C - 1)))


NAMES = ["shared weight", "unequal channels", "readout twice", "readout inside"]


@pytest.mark.parametrize("name", NAMES)
def test_the_fourth_cumulant_of_an_activation_is_refused(name):
    with pytest.raises(ValueError, match="does not apply"):
        fc.solve(formula(name, sp.tanh), X, y, method="saddle", order=4)


@pytest.mark.parametrize("method", ["saddle", "one-loop"])
@pytest.mark.parametrize("name", NAMES)
def test_the_error_of_a_polynomial_holds(name, method):
    net = formula(name, lambda z: z)
    post = fc.solve(net, X, y, method=method)
    f = fc.sample_prior(net, POINTS, draws=40_000)
    weights = np.exp(-np.sum((f[:, :4] - y) ** 2, axis=1) / 2)
    mean = np.average(f[:, 4:], 0, weights)
    std = np.average((f[:, 4:] - mean) ** 2, 0, weights) ** 0.5
    for key, found, exact in zip(
        ("mean", "std"), post.predict(NEW, return_std=True), (mean, std), strict=True
    ):
        missed = np.linalg.norm(found - exact) / np.linalg.norm(exact)
        assert missed < 3 * post.info["error"][key] + 0.02  # the second is from sampling
