"""F.18 against the Wick engine, closed forms and prior draws."""

import pickle

import numpy as np
import oracles
import pytest
import scipy.stats
import sympy as sp
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym import derive
from fcgp_sym.derive._cumulants.fourth_cumulant import Average, phi

i, c, s, m = sp.symbols("i c s m", integer=True)


def gated():
    """Two filters a channel, the channel last or first, and a skip connection: no built-in."""
    a, v = fc.weights("a", (3, 2), variance=0.2), fc.weights("v", (3, 2), variance=0.5)
    w, skip = fc.weights("w", (2, 3), variance=0.7), fc.weights("skip", (2,))
    x, S = fc.inputs("x", (2, 2)), (s, 0, 1)
    unit = Sum(w[s, c] * x[i, s], S) * (1 + Sum(v[c, s] * x[1 - i, s], S))
    return Sum(Sum(a[c, i] * unit, (c, 0, 2)) / 2, (i, 0, 1)) + Sum(skip[s] * x[0, s], S) + 1


POLYNOMIAL = {
    "linear CNN": fc.LinearCNN(N=2, S=2, C=3, var_a=1.5, var_w=0.8),
    "quadratic CNN": fc.CNN(N=2, S=2, C=2, activation="quadratic", stride=1),
    "pooling, biases": fc.CNN(N=2, S=2, C=2, activation="quadratic", pooling=True, var_b=0.5),
    "image": fc.LinearCNN2D(N=2, S=1, C=2),
    "two outputs": fc.LinearCNN(N=2, S=2, C=2, outputs=2, var_b=1),
    "polynomial FCN": fc.FCN(d=3, C=5, activation=lambda z: z + z**2 / 2),
    "gated": fc.Network(gated()),
}


def data(net, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, *net.input_shape)), rng.normal(size=(n, *net.output_shape))


@pytest.mark.parametrize("name", POLYNOMIAL)
def test_numbers_match_the_wick_engine(name):
    net = POLYNOMIAL[name]
    X, u = data(net, 4)
    found, wick = derive.fourth_cumulant(net), derive.cumulant(net, 4)
    options = {"outputs": [0, 1, 1, 0]} if net.output else {}
    for (value, error), exact in [
        (found.contract(X, u, return_error=True), wick.contract(X, u)),
        (found(*X, return_error=True, **options), wick(*X, **options)),
    ]:
        assert abs(value - exact) < 5 * error < 0.05 * abs(exact)


def test_the_formula_is_exactly_the_wick_engines():
    """Put a quadratic activation into F.18, and average by Gauss-Hermite quadrature."""
    net, w = fc.CNN(N=2, S=2, C=3, activation="quadratic", var_a=2), sp.symbols("w0 w1")
    X = data(net, 4)[0]
    theta, p = oracles.gauss_hermite(fc.FCN(d=2, C=1, activation="linear"), 5)
    formula = derive.fourth_cumulant(net).expr.doit()
    formula = formula.xreplace(
        {phi[k + 1, j]: np.dot(X[k, j], w) ** 2 for k in range(4) for j in range(2)}
    )
    value = formula.replace(Average, lambda f: sp.Float(p @ sp.lambdify(w, f)(*theta.T[1:])))
    assert float(value) == pytest.approx(derive.cumulant(net, 4)(*X), rel=1e-10)


def test_symbolic_sizes_and_printing():
    var_a = sp.Symbol("var_a", positive=True)
    found = derive.fourth_cumulant(fc.CNN(activation="tanh", var_a=var_a))
    N, C = sp.symbols("N C", integer=True, positive=True)
    factor, total = found.expr.as_independent(Sum)
    assert (factor, found.coefficient) == (var_a**2 / (C * N**2), 3 * C)
    assert len(total.function.args) == 6
    assert "F.18" in repr(found)
    assert r"\left\langle q \right\rangle^{2}" in found.latex()
    assert pickle.loads(pickle.dumps(found)).expr.doit(deep=False) == found.expr.doit(deep=False)

    net = fc.CNN(N=2, S=2, C=3, activation="tanh", var_a=2)
    X, u = data(net, 3)
    assert found.lambdify()(X, u, N=2, S=2, C=3, var_a=2) == derive.fourth_cumulant(net).contract(
        X, u
    )


@pytest.mark.parametrize("d", [1, 100])
def test_relu_on_one_point(d):
    """Var(relu(z)^2) = 5/4 for a standard normal z, whatever the input's dimension."""
    found = derive.fourth_cumulant(fc.FCN(d=d, C=7, activation="relu"))
    assert found(*np.ones((4, d))) == pytest.approx(3 * 1.25 / 7, rel=1e-3)


@pytest.mark.parametrize("activation", ["erf", "relu", "tanh", lambda z: sp.sin(2 * z) + sp.Abs(z)])
def test_against_prior_draws(activation):
    net = fc.CNN(N=2, S=3, C=1, activation=activation, var_b=0.3)
    X, u = data(net, 3)
    f = (fc.sample_prior(net, X, draws=400_000) @ u).reshape(20, -1)
    estimates = scipy.stats.kstat(f, 4, axis=1)
    value, error = derive.fourth_cumulant(net).contract(X, u), scipy.stats.sem(estimates)
    assert abs(value - estimates.mean()) < 4 * error < 0.2 * value


def test_zero_and_unmet_tolerance():
    net = fc.FCN(d=8, C=2, activation="tanh")
    found, (X, u) = derive.fourth_cumulant(net), data(net, 10)
    assert found.contract(X, 0 * u) == found.contract(0 * X, u) == 0
    assert abs(found(*3 * np.eye(8)[:4])) < 1e-4
    with pytest.warns(fc.ApproximationWarning, match="raise max_nodes"):
        found.contract(X, u, rtol=1e-6, max_nodes=1000)


def not_two_layers():
    a, w, x = fc.weights("a", (2,)), fc.weights("w", (2, 2)), fc.inputs("x", (2,))
    C, z = (c, 0, 1), Sum(w[c, s] * x[s], (s, 0, 1))
    return [
        fc.MLP(2, (2, 2), activation=sp.sign),
        fc.QuadraticFCN(d=2, M=2),
        fc.Network(Sum((a[c] + 1) * sp.tanh(z), C)),
        fc.Network(Sum(a[c] * sp.tanh(z + fc.weights("b", ())), C)),
        fc.Network(Sum(a[c] * sp.tanh(z) * (c + 1), C)),
        fc.Network(Sum(a[c] * sp.tanh(z) + z, C)),
        fc.Network(Sum(a[c] * sp.tanh(Sum(w[c, s] * w[s, c] * x[s], (s, 0, 1))), C)),
        fc.Network(Sum(a[c] * sp.tanh(Sum(z, C)), C)),
        fc.Network(sp.tanh(Sum(a[c] * z, C))),
        fc.Network(Sum(a[c] * sp.tanh(z * m), C), output=(m, 0, 1)),
    ]


@pytest.mark.parametrize("net", not_two_layers())
def test_other_networks_are_refused(net):
    with pytest.raises(ValueError, match="net must have two layers"):
        derive.fourth_cumulant(net)


def test_bad_input():
    net = fc.FCN(d=2, C=2, activation=sp.exp)
    found, (X, u) = derive.fourth_cumulant(net), data(net, 4)
    for call, message in [
        (lambda: derive.fourth_cumulant("erf"), "net must be a Network"),
        (lambda: found(*X[:3]), "takes 4 points"),
        (lambda: found(*X, outputs=[0, 0, 0, 1]), "outputs must list"),
        (lambda: found.contract(X, u[:2]), "u must have shape"),
        (lambda: found.contract(X, u, rtol=0), "rtol must be positive"),
        (lambda: found.contract(1e3 * X, u), "NaN or overflows"),
        (lambda: found.contract(X, 1e200 * u), "overflows"),
        (lambda: found.lambdify("mpmath")(X, u), "backend must be 'numpy'"),
        (lambda: derive.fourth_cumulant(fc.FCN(d=2, activation="erf"))(*X), "symbolic C"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
