"""Pairs of Gaussian variables: the table, the series and the interpolation, against quadrature."""

import numpy as np
import pytest
import scipy.integrate
import sympy as sp

from fcgp_sym._formulas.activations import NAMED, formula, jumps, slope, z
from fcgp_sym._numerics.gaussian_near import integrated
from fcgp_sym._numerics.gaussian_pair import Family, Pair

RHO = np.array([-1, -0.9995, -0.6, 0.01, 0.3, 0.9, 0.99, 1 - 1e-6, 1 - 1e-11, 1])
LEAKY, CLIP = sp.Max(z, z / 10), sp.Min(1, sp.Max(z, -1))


def errors(f, g, scale, mean, closed):
    """Against direct quadrature, as a share of the root mean squares."""
    rng, each = np.random.default_rng(0), np.arange(len(RHO))
    (s1, s2), (m1, m2) = scale * rng.uniform(0.5, 1.5, (2, 10)), mean * rng.normal(size=(2, 10))
    pair = Pair(Family(f, s1**2, m1), Family(g, s2**2, m2))
    assert (pair._closed is not None) == closed
    exact = integrated(f, g, np.array([m1, s1, m2, s2, RHO]))
    norms = [Family(h**2, s**2, m).average for h, s, m in [(f, s1, m1), (g, s2, m2)]]
    return abs(pair(RHO * s1 * s2, each, each) - exact) / np.sqrt(np.prod(norms, axis=0))


def test_direct_quadrature_against_scipy():
    def mean(g, centre, scale):
        kinks = [x for x in (np.array([-1, 1]) - centre) / scale if abs(x) < 9]
        density = lambda x: g(centre + scale * x) * np.exp(-x * x / 2)  # noqa: E731
        return scipy.integrate.quad(density, -9, 9, points=kinks, limit=200)[0] / np.sqrt(2 * np.pi)

    def given(t):
        return mean(
            lambda v: min(1, max(v, -1)), -0.2 + 0.98 * 2 * (t - 0.3) / 1.5, 2 * 0.0396**0.5
        )

    exact = mean(lambda t: (t if t > 1 else np.sin(3 * t)) * given(t), 0.3, 1.5)
    f = sp.Piecewise((z, z > 1), (sp.sin(3 * z), True))
    found = integrated(f, CLIP, np.array([[0.3, 1.5, -0.2, 2, 0.98]]).T)
    assert found == pytest.approx(exact, rel=1e-8)


@pytest.mark.parametrize(
    ("f", "mean"),
    [
        (z**3 - z + 2, 1),
        (NAMED["relu"], 0),
        (NAMED["relu"], 1),
        (LEAKY, 0),
        (sp.Abs(z) + z**2, 0),
        (CLIP, 0),
        (sp.Heaviside(z - sp.S.Half), 1),
        (sp.erf(z), 0),
        (3 * sp.erf(1 - 2 * z), 1),
        (slope(NAMED["erf"]), 1),
        (NAMED["gelu"], 0),
        (slope(NAMED["gelu"]), 0),
        (sp.sin(z) + 2 * sp.cos(3 * z + 1), 1),
        (sp.exp(z / 2) + sp.sin(z) + NAMED["relu"] + sp.erf(z), 0),
    ],
    ids=str,
)
def test_each_closed_form(f, mean):
    jump = f.has(sp.Heaviside)
    assert errors(f, f, 1.3, mean, closed=True).max() < (1e-9 if jump else 1e-11)


@pytest.mark.parametrize(
    ("f", "g", "scale", "mean"),
    [
        ("tanh", "tanh", 1, 0),
        ("tanh", "softplus", 300, 0),
        ("elu", "elu", 2, 0),
        ("silu", "sigmoid", 1e-6, 0),
        (slope(NAMED["elu"]), slope(NAMED["tanh"]), 20, 0),
        ("tanh", "elu", 2, 1),
        (sp.tanh(z - 5) + sp.sin(z), sp.tanh(50 * z), 3, 0),
        (sp.floor(z), sp.floor(z), 0.4, 0),
        (sp.sin(z), sp.sin(z), 1e-6, 0),  # its closed form would cancel
    ],
    ids=str,
)
def test_series_and_interpolation(f, g, scale, mean):
    """A jump magnifies the rounding of a correlation near 1."""
    f, g = formula(f), formula(g)
    assert errors(f, g, scale, mean, closed=False).max() < (1e-9 if jumps(f) else 1e-10)


@pytest.mark.parametrize("f", [sp.Heaviside(z), NAMED["sigmoid"]], ids=str)
def test_a_variable_without_variance(f):
    family, each = Family(f, np.array([0.0, 2.0])), np.arange(2)
    found = Pair(family, family)(np.diag([0.0, 2.0]), each[:, None], each)
    np.testing.assert_allclose(found.ravel()[:3], 0.25, rtol=1e-13)
