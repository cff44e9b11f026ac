"""The generating function and the target shift against closed forms and a Gaussian integral."""

import math

import mpmath
import numpy as np
import pytest
import sympy as sp
from oracles import POLYNOMIAL, QUADRATIC, dense_cgf

import fcgp_sym as fc
from fcgp_sym import derive


def data(net, scale=0.03, n=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, *net.input_shape)), scale * rng.normal(size=(n, *net.output_shape))


@pytest.mark.parametrize("name", QUADRATIC)
def test_cgf_matches_the_dense_gaussian_integral(name):
    net = QUADRATIC[name]
    X, u = data(net)
    expected = dense_cgf(net, X)(u)[0]
    assert derive.cgf(net).lambdify()(X, u) == pytest.approx(expected, rel=1e-9)
    assert float(derive.cgf(net).lambdify("mpmath")(X, u)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", QUADRATIC)
def test_shift_is_the_gradient_less_the_kernel_term(name):
    net = QUADRATIC[name]
    X, u = data(net)
    F = dense_cgf(net, X)
    expected = F(u)[1] - F(0 * u)[2] @ u.ravel()
    found = derive.target_shift(net).lambdify()(X, u)
    np.testing.assert_allclose(found.ravel(), expected, rtol=1e-7, atol=1e-13)


def test_cnn_closed_form():
    N, S, C = sp.symbols("N S C", integer=True, positive=True)
    T = sp.MatrixSymbol("T", N, S)
    expected = -C / 2 * sp.log(sp.Determinant(sp.Identity(S) - T.T * T / (C * N * S)))
    assert derive.cgf(fc.LinearCNN()).expr == expected


def test_fcn_shift_is_eq_20():
    d, M, var = 4, 9, 1.7
    net = fc.QuadraticFCN(d=d, M=M, var_w=var)
    X, u = data(net, 0.1, n=5)
    X_new = np.random.default_rng(1).normal(size=(2, d))
    R = np.linalg.inv(np.eye(d) - 2 * var / M * X.T * u @ X)
    expected = -2 * var**2 / M * (X_new @ X.T) ** 2 @ u + var * ((X_new @ R - X_new) * X_new).sum(1)
    np.testing.assert_allclose(derive.target_shift(net).lambdify()(X, u, X_new), expected)


def test_symbolic_sizes_are_passed_by_name_and_digits_are_kept():
    function = derive.cgf(fc.LinearCNN()).lambdify("mpmath")
    with mpmath.workdps(50):
        expected = -mpmath.mpf(3) / 2 * mpmath.log(1 - mpmath.mpf("0.04") / 3)
        assert abs(function([[2]], [0.1], N=1, S=1, C=3) - expected) < 1e-50


@pytest.mark.parametrize("name", ["cubic", "deep CNN", "quadratic CNN", "linear CNN"])
def test_truncation_is_the_sum_of_cumulants(name):
    net = POLYNOMIAL[name]
    X, u = data(net, 0.3)
    terms = [derive.cumulant(net, r).contract(X, u) / math.factorial(r) for r in range(1, 5)]
    assert derive.cgf(net, order=4).lambdify()(X, u) == pytest.approx(sum(terms))
    # Euler's theorem on each homogeneous term.
    shift = derive.target_shift(net, order=4).lambdify()(X, u)
    assert u @ shift == pytest.approx(terms[0] + 3 * terms[2] + 4 * terms[3])


def test_what_cannot_be_summed_is_refused():
    with pytest.raises(ValueError, match="order=4"):
        derive.cgf(POLYNOMIAL["deep FCN"])
    with pytest.raises(ValueError, match="beyond the pole"):
        derive.cgf(fc.LinearCNN(1, 1, 1)).lambdify()([[1]], [2])


def test_a_residual_block_prints_each_tensor_once():
    c, j, s = sp.symbols("c j s", integer=True)
    a, V, W = fc.weights("a", (3,)), fc.weights("V", (3, 4)), fc.weights("W", (4, 3))
    x = fc.inputs("x", (3,))
    block = sp.Sum(V[c, j] * sp.Sum(W[j, s] * x[s], (s, 0, 2)), (j, 0, 3))
    net = fc.Network(sp.Sum(a[c] * (x[c] + block), (c, 0, 2)))
    formulas = sp.Tuple(
        *(f for t in fc.derive.target_shift(net, order=4).steps for f in t.formulas)
    )
    names = {tensor.name for tensor in formulas.atoms(sp.MatrixSymbol, sp.IndexedBase)}
    assert names & {"T", "T2", "X", "X2"} == {"T", "X"}
    assert fc.derive.cumulant(net, 2)([1, 0, 0], [1, 0, 0]) == pytest.approx(1 + 3 * 4)
