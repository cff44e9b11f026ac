"""Gaussian constants of activations, against closed forms and separate quadrature."""

import math
from dataclasses import astuple

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special

from fcgp_sym import ntk

x, pi = sp.Symbol("x"), sp.pi
half = sp.S.Half


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("linear", (0, 1, 1, 1)),
        ("relu", (1 / sp.sqrt(2 * pi), half - 1 / (2 * pi), half**2, half)),
        ("erf", (0, 2 / pi * sp.asin(sp.Rational(2, 3)), 4 / (3 * pi), 4 / (pi * sp.sqrt(5)))),
        (x**3 + 2, (2, 15, 9, 27)),
        (sp.sin, (0, (1 - sp.exp(-2)) / 2, sp.exp(-1), (1 + sp.exp(-2)) / 2)),
        (sp.Abs(x), (sp.sqrt(2 / pi), 1 - 2 / pi, 0, 1)),
        (sp.sign(x), (0, 1, 2 / pi, sp.oo)),
    ],
)
def test_exact_constants(activation, expected):
    assert astuple(ntk.constants(activation)) == expected


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        ("gelu", lambda h: h * special.ndtr(h)),
        ("elu", lambda h: np.where(h > 0, h, np.expm1(h))),
        ("sigmoid", special.expit),
        ("softplus", lambda h: np.logaddexp(0, h)),
        ("silu", lambda h: h * special.expit(h)),
        (sp.Max(x - 0.3, x / 10), lambda h: np.maximum(h - 0.3, h / 10)),
        (sp.Max(-1, sp.Min(x, 2)), lambda h: np.clip(h, -1, 2)),
        (sp.Max(0, sp.sin(x)), lambda h: np.maximum(np.sin(h), 0)),
        (lambda t: sp.tanh(t), lambda h: np.tanh(h)),
        (np.sin, lambda h: np.sin(h)),
        (sp.Heaviside(x - 0.3), lambda h: h > 0.3),
        (sp.cos(2 * x + 1), np.vectorize(lambda h: math.cos(2 * h + 1))),
    ],
)
def test_a_formula_and_a_callable_agree(formula, function):
    symbolic, numeric = (np.array(astuple(ntk.constants(a)), float) for a in (formula, function))
    assert numeric == pytest.approx(symbolic, rel=1e-11)


def test_quadrature_to_many_digits():
    assert astuple(ntk.constants("tanh")) == pytest.approx(
        (0, 0.394294490397841, 0.366879164362411, 0.464402902448268), rel=1e-14
    )
    c = ntk.constants("tanh", dps=25)
    with mpmath.workdps(40):
        # E tanh' = 1 - E tanh^2 ties two separate integrals together.
        assert abs(c.zeta - (1 - c.eta) ** 2) < 1e-25
    assert c.mean == 0


def test_the_mean_does_not_matter():
    plain, shifted = (
        ntk.errors(0.5, 1, activation=a, teacher=a) for a in (sp.erf(x), sp.erf(x) + 3)
    )
    assert plain == shifted


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (x * sp.Symbol("a"), "one symbol"),
        (sp.exp(x**2), "finite"),
        (sp.sqrt(x), "finite"),
        (lambda h: 1 / (h - 0.3), "finite"),
        (lambda h: np.tanh(h.astype(np.float32)), "double precision"),
        (math.tanh, "vectorize"),
    ],
)
def test_bad_activations(activation, message):
    with pytest.raises(ValueError, match=message):
        ntk.constants(activation)
