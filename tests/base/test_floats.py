"""A float stands for the simple fraction, or else the decimal, that was meant."""

import math

import mpmath
import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._base.checks import exact, rationalise

R = sp.Rational


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1 / 12, R(1, 12)),
        (-2 / 784, R(-1, 392)),
        (0.1 / 3, R(1, 30)),
        (0.1 + 0.2, R(3, 10)),
        (1 / math.sqrt(3) ** 2, R(1, 3)),
        (2.0**-30, R(1, 2**30)),
        (1e-20 / 3, R(1, 3 * 10**20)),
        (1e30 / 7, R(10**30, 7)),
        (0.0, 0),
        (5e-324, R(5, 10**324)),
        (1.7e308, 17 * 10**307),
        (2.76e-6, R(276, 10**8)),
        (0.333333333333333, R("0.333333333333333")),
        (1 + 1e-15, R("1.000000000000001")),
        (math.pi, R("3.141592653589793")),
    ],
)
def test_alone_and_in_a_formula(value, expected):
    x = sp.Symbol("x")
    assert exact("x", value) == exact("x", np.float64(value)) == expected
    assert rationalise(sp.exp(value * x)) == sp.exp(expected * x)


def test_single_precision_and_text():
    assert exact("x", np.float32(1 / 12)) == R(1, 12)
    assert exact("x", np.float32(0.1234)) == R("0.1234")
    assert exact("x", "0.3333333333333333") == R(10**16 // 3, 10**16)


def test_random_fractions_decimals_and_floats():
    rng = np.random.default_rng(0)
    for p, q, r in rng.integers(1, 1000, size=(500, 3)).tolist():
        assert exact("x", p / q / r) == R(p, q * r)
    for value in (rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)).tolist():
        for typed in (repr(value), f"{value:.6g}", f"{value:.12g}"):
            assert exact("x", float(typed)) == R(typed)


def test_a_network_is_the_same_to_fifty_digits():
    z = sp.Symbol("z")
    typed = fc.FCN(3, 12, activation=z**2 * (1 / 3), var_a=1 / 12)
    assert typed == fc.FCN(3, 12, activation=z**2 / 3, var_a=R(1, 12))
    with mpmath.workdps(50):
        assert abs(fc.Derivation("", 3 * z - 1, []).lambdify("mpmath")(1 / 3)) < 1e-49
