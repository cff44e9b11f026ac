"""A narrower copy has the network's prior, and is refused where it could not."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym._fitting.copies import copy_of

C, NARROW = 400, 100
c, e, s, t = sp.symbols("c e s t", integer=True)
a, x = fc.weights("a", (C,), variance=sp.S(1) / C)[c], fc.inputs("x", (2,))
z, v = (Sum(fc.weights(name, (C, 2))[c, s] * x[s], (s, 0, 1)) for name in "wv")


def over(term):
    return Sum(term, (c, 0, C - 1))


def other(term):
    return Sum(term.subs(c, e), (e, 0, C - 1))


def layer_norm():
    mean = Sum(z.subs(c, t), (t, 0, C - 1)) / C
    return (z - mean) / sp.sqrt(Sum((z.subs(c, e) - mean) ** 2, (e, 0, C - 1)) / C + 1)


# Each with whether its structure shows that its wide limit is a Gaussian process.
NETWORKS = {
    "biases and outputs": (lambda: fc.MLP(2, (C,), activation="relu", var_b=1, outputs=2), True),
    "pooling": (lambda: fc.CNN(2, 1, C, activation="erf", pooling=True), True),
    "gated": (lambda: fc.Network(over(a * sp.tanh(z) * v)), True),
    "no readout": (lambda: fc.Network(over(sp.tanh(z)) / 20), True),
    "readout twice": (lambda: fc.Network(over(a * sp.tanh(20 * a * z))), True),
    "attention": (lambda: fc.Attention(2, 1, C), True),
    "bottleneck": (lambda: fc.MLP(2, (C, 2), activation="tanh"), False),
    "shared bias": (lambda: fc.Network(over(a * sp.Max(z + fc.weights("b", ()), 0))), False),
    "norm": (lambda: fc.Network(over(a * z / sp.sqrt(other(z**2) / C + 1))), True),
    "softmax": (lambda: fc.Network(over(C * a * sp.exp(z / 2) / other(sp.exp(z / 2)))), True),
    "layer norm": (lambda: fc.Network(over(a * layer_norm())), False),
    "shared readout": (lambda: fc.Network(fc.weights("g", ()) * over(sp.erf(z)) / 20), False),
    "rank one": (lambda: fc.Network(over(a * sp.tanh(v * other(sp.tanh(z)) / 20))), False),
    "squashed": (lambda: fc.Network(sp.tanh(over(a * z))), False),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_copy_has_the_networks_covariance(name):
    net, gaussian = NETWORKS[name][0](), NETWORKS[name][1]
    copy = copy_of(net, NARROW)
    assert (copy.ratio, copy.about.self_averaging, copy.about.centred) == (4, gaussian, True)
    X = np.random.default_rng(0).normal(size=(2, *net.input_shape))
    f, g = (fc.sample_prior(each, X, draws=2000).reshape(2000, -1) for each in (net, copy.net))
    for ours, theirs in [(f, g), (f * f[:, :1], g * g[:, :1])]:
        error = np.hypot(stats.sem(ours), stats.sem(theirs))
        assert np.all(abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 4 * error)


@pytest.mark.parametrize("residual", [False, True])
def test_a_deep_copy_has_the_networks_kernel(residual):
    net = fc.MLP(2, (10**6,) * 3, activation="erf", var_b=0.5, residual=residual)
    copy, X = copy_of(net, NARROW), np.random.default_rng(0).normal(size=(3, 2))
    assert copy.about.self_averaging
    np.testing.assert_allclose(fc.kernel(copy.net, X), fc.kernel(net, X))


def test_terms_with_a_mean_are_known_for_such():
    assert not copy_of(fc.Network(over((a + 1) * sp.Max(z, 0))), NARROW).about.centred
    assert not copy_of(fc.QuadraticFCN(2, C), NARROW).about.centred


@pytest.mark.parametrize(
    "formula", [over(a * z / (c + 1)), sp.tanh(over(sp.sin(z + 1)) / 20)], ids=["unequal", "mixed"]
)
def test_some_networks_have_no_copy(formula):
    assert copy_of(fc.Network(formula), NARROW) is None
