"""The edge of chaos against closed forms, and fixed points against the iterated maps."""

import math

import matplotlib.pyplot as plt
import mpmath
import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc

z = sp.Symbol("z", real=True)


def test_tanh():
    assert fc.transition.critical_variance("tanh", var_b=0.05) == pytest.approx(
        1.760954639606739, rel=1e-13
    )
    found = fc.transition.critical_variance(np.tanh, var_b=0.05, dps=25)
    with mpmath.workdps(30):
        assert abs(found - mpmath.mpf("1.760954639606739131631552")) < 1e-24
    point = fc.transition.fixed_point("tanh", var_w=float(found), var_b=0.05)
    assert (point.K, point.phase) == (pytest.approx(0.570047881640764), "critical")
    assert point.depth_correlation == math.inf


@pytest.mark.parametrize(("K", "dps"), [("1e-3", None), ("0.7", 40), ("3000", None)])
def test_erf_against_its_closed_form(K, dps):
    with mpmath.workdps(60):
        K = mpmath.mpf(K)
        var_w = mpmath.pi / 4 * mpmath.sqrt(1 + 4 * K)
        var_b = K - var_w * 2 / mpmath.pi * mpmath.asin(2 * K / (1 + 2 * K))
    found = fc.transition.critical_variance("erf", var_b=var_b, dps=dps)
    assert abs(var_w - found) < var_w * 10.0 ** -(dps or 13)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("tanh", 1), ("erf", math.pi / 4), ("relu", 2), (sp.Max(z, z / 2), 1.6), ("elu", 1)],
)
def test_without_a_bias(activation, expected):
    assert fc.transition.critical_variance(activation) == pytest.approx(expected, rel=1e-15)


def test_where_there_is_no_stable_critical_point():
    with pytest.raises(fc.NoRootError, match="no finite fixed point"):
        fc.transition.critical_variance("relu", var_b=0.1)
    with pytest.raises(fc.NoRootError, match="without bound"):
        fc.transition.fixed_point("relu", var_w=2.1)
    with pytest.warns(fc.ApproximationWarning, match="repels"):
        assert fc.transition.critical_variance("gelu") == 4


@pytest.mark.parametrize(
    ("var_w", "var_b", "phase"), [(1, 0.3, "ordered"), (3, 0.1, "chaotic"), (0.5, 0, "ordered")]
)
def test_fixed_points_and_depth_scales_of_erf(var_w, var_b, phase):
    def layer(K, c):
        K_next, q = (var_b + var_w * 2 / np.pi * np.arcsin(2 * k / (1 + 2 * K)) for k in (K, c * K))
        return K_next, q / K_next

    K, c = 1, 0.9
    for _ in range(600):
        K, c = layer(K, c)
    point = fc.transition.fixed_point("erf", var_w=var_w, var_b=var_b)
    assert (point.K, point.phase) == (pytest.approx(K, rel=1e-12, abs=1e-12), phase)
    rate = (layer(K + 1e-7, 1)[0] - K) / 1e-7
    assert (point.chi_parallel, point.depth_K) == pytest.approx((rate, -1 / np.log(rate)), 1e-5)
    assert point.chi_perp == pytest.approx(var_w * 4 / np.pi / np.sqrt(1 + 4 * K))
    if var_b:
        rate = (c - layer(K, c - 1e-7)[1]) / 1e-7
        assert point.correlation == pytest.approx(c, rel=1e-9)
        assert point.depth_correlation == pytest.approx(-1 / np.log(rate), rel=1e-4)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_plot_draws_the_critical_line(activation):
    ax = fc.plots.edge_of_chaos(activation, var_b=0.3)
    var_w, var_b = ax.lines[-2].get_data()
    plt.close("all")
    at = 0.05 if activation == "tanh" else 0
    expected = fc.transition.critical_variance(activation, var_b=at)
    assert np.interp(at, var_b, var_w) == pytest.approx(expected, rel=1e-3)
