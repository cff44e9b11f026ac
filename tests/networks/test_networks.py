"""What a formula may hold, and what a user is told when it holds something else."""

import pickle

import numpy as np
import pytest
import sympy as sp
from formulas import random_network
from oracles import POLYNOMIAL, SMOOTH, c, forward, s, t
from sympy import Sum

import fcgp_sym as fc

d = sp.Symbol("d")
w, x = fc.weights("w", (d,), variance=1 / d), fc.inputs("x", (d,))
over = (s, 0, d - 1)
z = Sum(w[s] * x[s], over)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("w * x", "scalar SymPy expression"),
        (Sum(x[s], over), "no weights"),
        (Sum(w[s], over), "exactly one input"),
        (z * fc.inputs("y", ()), "exactly one input"),
        (z * sp.IndexedBase("v")[0], "declare it"),
        (z * fc.weights("w", ()), "2 different tensors called w"),
        (sp.I * z, "real and finite"),
        (sp.Function("g")(z), "undefined function"),
        (sp.polylog(3, z), "polylog has no form"),
        (w[s] * x[s], "index of"),
        (s * z, "outside its Sum"),
        (Sum(w[s] * x[s], (s, 1, d)), "reaches d"),
        (Sum(w[s] * x[s - 1], over), "reaches -1"),
        (Sum(w[s] * x[t], (t, 0, s), over), "range varies"),
        (Sum(fc.weights("v", (d,), variance=1 / (s + 1))[s] * x[s], over), "one variance"),
    ],
)
def test_formulas_outside_the_class(formula, message):
    with pytest.raises(ValueError, match=message):
        fc.Network(formula)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.weights("w", (3,), variance=-1), "variance of w must be"),
        (lambda: fc.weights("w", (0,)), "shape of w must be a positive integer"),
        (lambda: w[s, c], "give it 1 indices"),
        (lambda: fc.LinearCNN(N=2.5), "N must be a positive integer"),
        (lambda: fc.LinearCNN(var_a=float("nan")), "var_a must be a finite"),
        (lambda: fc.FCN(activation="swish"), "activation must be one of"),
        (lambda: fc.DeepLinearFCN(widths=3), "widths must list"),
        (lambda: fc.Network(z, output=(c, 1, 3)), "output must be"),
        (lambda: fc.Network(z).subs(D=3), "symbols are: d"),
        (lambda: fc.Network(z).subs(d=-3), "positive integer"),
        (lambda: fc.solve(fc.Network(z), [[1]], [1]), r"net.subs\(d=...\)"),
        (lambda: fc.derive.cumulant(z, 2), "net must be a Network"),
        (lambda: fc.derive.cumulant(fc.Network(sp.tanh(z)), 2), "not polynomial"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sizes_may_come_first_or_last():
    assert fc.LinearCNN().subs({sp.Symbol("N"): 4, "S": 3}, C=16) == fc.LinearCNN(4, 3, 16)
    assert fc.Network(z).subs({d: 4}).weights[0].variance == sp.Rational(1, 4)


@pytest.mark.parametrize("net", (POLYNOMIAL | SMOOTH).values())
def test_networks_pickle(net):
    copy = pickle.loads(pickle.dumps(net))
    assert copy == net
    assert [w.variance for w in copy.weights] == [w.variance for w in net.weights]


@pytest.mark.parametrize(
    "condition", [t <= s, t < s, sp.Eq(t, s), sp.Ne(t, 1) & (s > 0), (t > s) | sp.Eq(s, 2)]
)
def test_a_piecewise_mask_keeps_its_meaning(condition):
    v, x3 = fc.weights("v", (3, 3)), fc.inputs("x", (3,))
    mask = sp.Piecewise((2, condition), (3, t > 1), (0, True))
    net = fc.Network(Sum(mask * v[s, t] * x3[t], (s, 0, 2), (t, 0, 2)))
    point = [1, 10, 100]
    variance = sum((mask.subs({s: a, t: b}) * point[b]) ** 2 for a in range(3) for b in range(3))
    assert fc.derive.cumulant(net, 2)(point, point) == pytest.approx(float(variance))


def test_a_mask_that_sympy_lifts_out_of_its_sum_is_refused():
    inner = Sum(sp.Piecewise((1, s <= t), (0, True)) * w[s] * x[s], over)
    with pytest.raises(ValueError, match="write Heaviside"):
        fc.Network(Sum(w[t] * inner, (t, 0, d - 1)))


@pytest.mark.parametrize("name", ["a", "z"])
def test_a_name_never_picks_the_hidden_layer(name):
    a, filters, x3 = fc.weights(name, (3, 4)), fc.weights("w", (4, 2)), fc.inputs("x", (3,))
    window, ends = filters[c, s] * x3[sp.Mod(s + t, 3)], [(t, 0, 2), (c, 0, 3)]

    def covariance(formula):
        return fc.solve(fc.Network(formula), [[1, 2, 3]], [1]).weight_covariance

    assert covariance(Sum(a[t, c] * Sum(window, (s, 0, 1)), *ends)).shape == (2, 2)
    with pytest.raises(ValueError, match="inner sum"):
        covariance(Sum(a[t, c] * window, (s, 0, 1), *ends))


def test_the_way_out_is_named_for_padding_and_for_a_lifted_piecewise():
    p, q, r = sp.symbols("p q r")
    u, v = fc.inputs("x", (3,)), fc.weights("v", (3, 3))
    with pytest.raises(ValueError, match=r"zero padding, read at Mod\(p \+ q - 1, 3\)"):
        fc.Network(sp.Sum(v[p, q] * u[p + q - 1], (p, 0, 2), (q, 0, 2)))
    first = v[q, 0] * u[0]
    second = sp.Sum(v[r, q] * sp.Piecewise((first, first > 0), (first / 2, True)), (q, 0, 2))
    with pytest.raises(ValueError, match=r"lifts a Piecewise.*where="):
        fc.Network(sp.Sum(v[r, 1] * sp.tanh(second), (r, 0, 2)))


@pytest.mark.parametrize(
    "net",
    [
        fc.CNN(2, 2, 2, activation="relu", var_b=1, outputs=3),
        fc.QuadraticFCN(2, 3),
        fc.Attention(2, 2, 2),
        *map(random_network, range(4)),
    ],
)
def test_a_call_gives_the_sums_written_out(net):
    rng = np.random.default_rng(0)
    weights = {w.name: rng.normal(size=tuple(map(int, w.shape))) for w in net.weights}
    X = rng.normal(size=(5, *net.input_shape))
    expected = forward(net, np.hstack([w.ravel() for w in weights.values()])[None], X)[0]
    assert net(X, weights).shape == (5, *net.output_shape)
    np.testing.assert_allclose(net(X, weights), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("spell", [lambda v: v, np.array, np.float32])
def test_a_call_takes_numbers_lists_and_any_real_type(spell):
    b, w, x = fc.weights("b", ()), fc.weights("w", (2,)), fc.inputs("x", ())
    net = fc.Network(w[0] * x + w[1] / x**2 + b)
    f = net(spell([1, 2]), {"w": spell([3, 2]), "b": spell(1)})
    assert (f.tolist(), f.dtype) == ([6, 7.5], float)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"a": [1]}, "lacks 'w'"),
        ({"a": [1], "w": [[1, 2]], "v": 1}, "unknown key 'v'"),
        ({"a": [1], "w": [1, 2]}, r"shape \(1, 2\), not \(2,\)"),
        ({"a": [np.nan], "w": [[1, 2]]}, "NaN"),
        ({"a": "1", "w": [[1, 2]]}, "real numbers"),
        ([[1], [[1, 2]]], "must be a dict"),
        ({"a": [1], "w": [[-1, 0]]}, "output is NaN"),
    ],
)
def test_a_call_refuses_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        fc.FCN(2, 1, activation=sp.log)([[1, 1]], weights)


@pytest.mark.parametrize("width", [4096, 4097, 10**6])
def test_a_wide_layer_keeps_its_gamma_function(width):
    """The second moment of a mean of squares is ``1 + 2 / width``."""
    mixture = fc.derive.scale_mixture(fc.MLP(784, (width,), activation="relu"))
    assert len(str(pickle.loads(pickle.dumps(mixture)).expr)) < 400
    kappa = mixture.lambdify()(s=2, c=1, sigma=1, y=1)[0]
    assert kappa == pytest.approx(np.log1p(2 / width), abs=1e-14 * width)


def test_a_network_is_not_an_activation():
    net = fc.FCN(1, 2, activation="erf")
    for work in (fc.ntk.constants, fc.derive.depth_recursion, lambda f: fc.MLP(activation=f)):
        with pytest.raises(ValueError, match="must be one of"):
            work(net)
    G = fc.rmt.gaussian("G", *sp.symbols("n n"))
    with pytest.raises(ValueError, match="f must be"):
        fc.rmt.average(net, G * G.T, {"n": 3})
