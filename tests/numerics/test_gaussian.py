"""The Gaussian expectation in one variable, its table, and the parser of activations."""

import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import sympy as sp

from fcgp_sym._base.precision import working
from fcgp_sym._codegen.activation import compiled
from fcgp_sym._formulas.activations import NAMED, formula, jumps, slope, z
from fcgp_sym._numerics.gaussian import expectation, precise
from fcgp_sym._numerics.gaussian_table import closed_form

TABLE = [
    z**5 - 2 * z**2 + 3,
    sp.Max(z - 0.25, 0) ** 3,
    sp.Max(z, z / 10) * z,
    sp.Abs(z),
    sp.Heaviside(z + 1),
    sp.Min(1, sp.Max(z, -1)) ** 2,
    z * sp.erf(1 - 2 * z),
    z**2 * sp.cos(2 * z + 1) + sp.sin(z) * z,
    sp.exp(z / 2) + 2**z + sp.cosh(z),
    z**2 * sp.exp(z - z**2),
    NAMED["elu"] ** 2,
    NAMED["gelu"],
]


def by_scipy(f, variance, mean):
    function, std = sp.lambdify(z, f), np.sqrt(variance)

    def density(x):
        return function(mean + std * x) * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)

    kinks = (np.array([-1, 0, 0.25, 1]) - mean) / std
    return scipy.integrate.quad(density, -14, 14, points=kinks, epsabs=1e-13, limit=200)[0]


@pytest.mark.parametrize("given", TABLE, ids=str)
def test_table_and_rules_against_scipy(given):
    f, variance, mean = formula(given), sp.Rational(17, 10), sp.Rational(-3, 10)
    exact = by_scipy(f, 1.7, -0.3)
    assert float(closed_form(f, variance, mean)) == pytest.approx(exact, rel=1e-10)
    assert expectation(f, 1.7, -0.3) == pytest.approx(exact, rel=1e-10)
    with working(30):
        (found,) = precise([f], variance, mean)
    assert abs(sp.Float(str(found), 40) - closed_form(f, variance, mean).n(40)) < 1e-14


def test_symbolic_variance():
    K = sp.Symbol("K", positive=True)
    assert closed_form(NAMED["relu"] ** 4, K) == 3 * K**2 / 2
    assert closed_form(sp.erf(z) ** 2, K) == 2 * sp.asin(K / (K + sp.S.Half)) / sp.pi
    assert closed_form(sp.tanh(z) ** 2, K) is None


@pytest.mark.parametrize("variance", [sp.Rational(1, 1000), 1, 10**6])
def test_fifty_digits(variance):
    fs = [sp.erf(z) ** 2, NAMED["gelu"] ** 2]
    for group in fs, [sp.Max(z - sp.Rational(1, 100), 0), sp.Min(1, sp.Abs(z))]:
        with working(55):
            found = [str(value) for value in precise(group, variance)]
        for f, value in zip(group, found, strict=True):
            assert abs(sp.Float(value, 60) / closed_form(f, variance).n(60) - 1) < 1e-50
    assert mpmath.mp.dps == 15


def test_any_scale():
    K = np.array([0, 1e-24, 1e-6, 1, 1e6, 1e16])
    exact = 2 / np.pi * np.arctan(2 * K / np.sqrt(1 + 4 * K))
    np.testing.assert_allclose(expectation(sp.erf(z) ** 2, K), exact, rtol=1e-13)
    # softplus(z) - softplus(-z) = z, so E z softplus(z) = K / 2.
    np.testing.assert_allclose(expectation(z * NAMED["softplus"], K[2:]), K[2:] / 2, rtol=1e-12)
    np.testing.assert_allclose(expectation(slope(NAMED["silu"]), K), 0.5, rtol=1e-12)
    assert expectation(sp.exp(z), 100) == pytest.approx(np.exp(50), rel=1e-12)
    with pytest.raises(ValueError, match="rescale"):
        expectation(sp.exp(z), 1e4)


@pytest.mark.parametrize("f", [sp.floor(z), sp.ceiling(3 * z - 0.1) ** 2, sp.Mod(z, 0.7)], ids=str)
def test_kinks_without_a_list(f):
    ends = np.unique(np.arange(-60, 60)[:, None] * [1, 1 / 3, 0.7] + [0, 0.1 / 3, 0])
    x, w = np.polynomial.legendre.leggauss(10)
    x, w = ends[:-1, None] + np.diff(ends)[:, None] * (1 + x) / 2, np.diff(ends)[:, None] * w / 2
    exact = np.sum(w * sp.lambdify(z, f)(x) * np.exp(-((x - 0.2) ** 2) / 4)) / np.sqrt(4 * np.pi)
    assert expectation(formula(f), 2, 0.2) == pytest.approx(exact, rel=1e-11)
    assert jumps(formula(f))


def test_no_overflow_on_the_way():
    x = np.array([-1e5, -800, -1, 0, 2, 800, 1e5])
    for f, exact in [
        (NAMED["softplus"], np.logaddexp(0, x)),
        (slope(NAMED["sigmoid"]), scipy.special.expit(x) * scipy.special.expit(-x)),
        (sp.log(sp.cosh(z)), np.logaddexp(x, -x) - np.log(2)),
        (z * sp.tanh(NAMED["softplus"]), x * np.tanh(np.logaddexp(0, x))),
        (NAMED["elu"], np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
    ]:
        np.testing.assert_allclose(compiled(f)(x), exact, rtol=1e-14, atol=1e-15)


def test_every_spelling_of_an_activation():
    t = sp.Symbol("t")
    for given in "tanh", sp.tanh, sp.tanh(t), sp.Lambda(t, sp.tanh(t)), lambda h: sp.tanh(h):
        assert formula(given) == formula(np.tanh) == sp.tanh(z)
    x = np.array([-2.3, -0.4, 0.7, 1.9])
    names = "abs fabs positive negative square cbrt ceil floor rint trunc exp2 expm1 arctan arcsinh"
    ufuncs = [getattr(np, name) for name in [*names.split(), "sign", "sin"]]
    for ufunc in ufuncs + [
        getattr(scipy.special, n) for n in ("expit", "log_expit", "ndtr", "erf")
    ]:
        np.testing.assert_allclose(compiled(formula(ufunc))(x), ufunc(x), rtol=1e-13)
    for bad in "Tanh", "z**2", t * z, 3, None, np.add, np.isnan, lambda h: np.maximum(h, 0):
        with pytest.raises(ValueError, match="activation must be one of"):
            formula(bad)
