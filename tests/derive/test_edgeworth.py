"""The Edgeworth series against exact densities, and moments against cumulants."""

import itertools
import math

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
import sympy as sp
from oracles import POLYNOMIAL, forward, gauss_hermite
from sympy.utilities.iterables import multiset_partitions

import fcgp_sym as fc
from fcgp_sym import derive

Y = np.linspace(-3, 3, 13)


def mixture(y, C):
    """The exact density of a . w for C channels: a Gaussian whose variance is chi-squared / C."""
    law = scipy.stats.chi2(C, scale=1 / C)
    return scipy.integrate.quad_vec(
        lambda v: law.pdf(v) * scipy.stats.norm.pdf(y, scale=v**0.5), *law.interval(1 - 1e-14)
    )[0]


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_each_order_gains_a_power_of_the_width_on_a_networks_exact_density(order):
    series = {C: derive.edgeworth(fc.LinearCNN(1, 1, C), [1], order=order) for C in (100, 200)}
    errors = [abs(p.lambdify()(Y) - mixture(Y, C)).max() for C, p in series.items()]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order + 1, abs=0.1)


@pytest.mark.parametrize("order", [0.5, 1, 1.5, 2])
def test_odd_cumulants_on_the_quadratic_fcns_exact_density(order):
    def error(M):
        y = Y * (2 / M) ** 0.5
        series = derive.edgeworth(fc.QuadraticFCN(1, M), [[1]], order=order).lambdify()(y)
        exact = scipy.stats.chi2.pdf(y + 1, M, scale=1 / M)
        return abs(series - exact).max() / exact.max()

    assert math.log2(error(400) / error(800)) == pytest.approx(order + 0.5, abs=0.1)


def test_two_points_against_the_exact_density():
    """On any points, a linear FCN is a Gaussian vector times the root of a chi-squared."""
    X, C, y = np.array([[1, 0.5], [-0.3, 2]]), 200, np.array([0.7, -1.1])
    law, K = scipy.stats.chi2(C, scale=1 / C), X @ X.T / 2
    exact = scipy.integrate.quad(
        lambda v: law.pdf(v) * scipy.stats.multivariate_normal.pdf(y, cov=v * K), 0.4, 2
    )[0]
    net = fc.FCN(2, C, activation="linear")
    errors = [abs(derive.edgeworth(net, X, order=k).lambdify()(*y) / exact - 1) for k in (0, 1, 2)]
    assert errors[0] > 10 * errors[1] > 100 * errors[2]


@pytest.mark.parametrize("name", ["quadratic FCN", "two outputs", "biases", "cubic"])
def test_a_networks_cumulants_are_those_of_quadrature(name):
    net = POLYNOMIAL[name]
    X = np.random.default_rng(0).normal(size=(1 if net.output else 2, *net.input_shape))
    theta, p = gauss_hermite(net, 7)
    f = forward(net, theta, X).reshape(len(p), 2)
    found = derive.moments_from_cumulants(derive.edgeworth(net, X).cumulants)
    for rank, moment in enumerate(found, start=1):
        operands = itertools.chain(*((f, [0, axis]) for axis in range(1, rank + 1)))
        np.testing.assert_allclose(moment, np.einsum(p, [0], *operands), rtol=1e-8, atol=1e-10)


def test_relu_on_one_point():
    """A channel a relu(z) has the variance 1/2 and the fourth moment 9/2."""
    series = derive.edgeworth(fc.FCN(1, activation="relu"), [[1]])
    C = next(symbol for symbol in series.arguments if symbol.name == "C")
    found = [float(sp.sympify(k).subs(C, 10)) for k in series.cumulants]
    assert found == pytest.approx([0, 0.5, 0, (4.5 - 3 / 4) / 10], rel=2e-3)


def test_terms_beside_the_channels_add_to_the_mean_and_the_variance():
    b, relu = fc.weights("b", (), variance=3), fc.FCN(1, 10, activation="relu")
    series = derive.edgeworth(fc.Network(relu.expr + 2 * b + 5), [[1]])
    assert series.cumulants == pytest.approx([5, 0.5 + 12, 0, (4.5 - 3 / 4) / 10], rel=2e-3)


def test_the_textbook_terms():
    series = derive.edgeworth(order=1)
    (y,), (C, k3, k4, _) = series.variables, series.arguments
    He = lambda r: sp.hermite_prob(r, y)  # noqa: E731
    assert sp.expand(series.terms[sp.S.Half] - k3 * He(3) / 6 / sp.sqrt(C)) == 0
    assert sp.expand(series.terms[1] - (k4 * He(4) / 24 + k3**2 * He(6) / 72) / C) == 0
    assert "H₆" in str(series)


def test_hermite_tensors_are_derivatives_of_the_gaussian():
    series = derive.edgeworth([[1, 0, -2], [[2, 1, 0], [1, 3, 1], [0, 1, 1]]], order=0)
    derivative = -series.gaussian.diff(*(series.variables[i] for i in (0, 2, 2)))
    assert sp.expand(series.hermite(0, 2, 2) - sp.simplify(derivative / series.gaussian)) == 0


def test_moments_are_sums_over_partitions_and_back():
    rng, cumulants = np.random.default_rng(0), []
    for rank in range(1, 6):
        tensor = rng.normal(size=(2,) * rank)
        cumulants.append(np.mean([*map(tensor.transpose, itertools.permutations(range(rank)))], 0))
    moments, at = derive.moments_from_cumulants(cumulants), (0, 1, 1, 0, 1)
    expected = sum(
        math.prod(cumulants[len(block) - 1][*(at[i] for i in block)] for block in blocks)
        for blocks in multiset_partitions(range(5))
    )
    assert moments[4][at] == pytest.approx(expected)
    for back, given in zip(derive.cumulants_from_moments(moments), cumulants, strict=True):
        np.testing.assert_allclose(back, given, atol=1e-10)


def test_poisson_moments_are_exact():
    assert derive.moments_from_cumulants([1] * 8) == [sp.bell(r) for r in range(1, 9)]


def test_a_negative_density_warns():
    with pytest.warns(fc.ApproximationWarning, match="negative"):
        derive.edgeworth(fc.LinearCNN(1, 1, 1), [[[1]]], order=2).lambdify()(Y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: derive.edgeworth(order=0.3), "multiple of 1/2"),
        (lambda: derive.edgeworth(fc.LinearCNN(1, 1)), "X goes with a network"),
        (lambda: derive.edgeworth(fc.LinearCNN(), [[[1]]]), "symbolic N, S"),
        (lambda: derive.edgeworth([0, 1]), "orders 1 to 4"),
        (lambda: derive.edgeworth([0, -1, 0, 0]), "positive definite"),
        (lambda: derive.edgeworth(fc.LinearCNN(1, 1, 4), [1, 2]), "positive definite"),
        (lambda: derive.edgeworth(fc.LinearCNN(9, 9, 4), np.eye(81)), "max_terms"),
        (lambda: derive.edgeworth(fc.FCN(1, 4, activation="erf"), [1], order=2), "at most 1"),
        (lambda: derive.moments_from_cumulants([0, np.nan]), "finite"),
        (lambda: derive.moments_from_cumulants([[0, 0], [[1, 2], [0, 1]]]), "symmetric"),
        (lambda: derive.cumulants_from_moments([[0, 0], [1, 1]]), "must have shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
