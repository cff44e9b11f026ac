"""The width, and the number of points, at which channels specialise on a single-index teacher."""

import matplotlib.pyplot as plt
import mpmath
import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym.transition import critical_channels, critical_points, phase_diagram

pytestmark = pytest.mark.filterwarnings("ignore:At n=.* the large-data equations")

z = sp.Symbol("z")
CUBIC, MIXED = z + (z**3 - 3 * z) / (2 * sp.sqrt(6)), z + (z**2 - 1) / 2
ERF, RELU = fc.FCN(20, activation="erf"), fc.FCN(12, activation="relu")


@pytest.mark.parametrize(("net", "link", "q"), [(ERF, CUBIC, 1), (RELU, MIXED, "exact")])
def test_the_kurtosis_crosses_one_there(net, link, q):
    C = int(critical_channels(net, n=2000, teacher=link, q=q))
    below, above = (fc.ek.solve(net.subs(C=k), n=2000, teacher=link, q=q) for k in (C - 1, C + 2))
    assert below.kurtosis > 1 > above.kurtosis
    assert critical_points(net.subs(C=C), teacher=link, q=q) == pytest.approx(2000, rel=0.01)
    assert net != ERF or 300 < C < 1000


@pytest.mark.parametrize(
    ("net", "link", "n"),
    [
        (fc.FCN(1000, activation="erf"), CUBIC, 1e5),
        (fc.CNN(2, 400, activation=sp.exp(-(z**2)), var_a=3, var_w=0.6), z**4 - 6 * z**2 + 3, 2e4),
    ],
)
def test_the_criteria_agree_at_a_large_fan_in(net, link, n):
    found = [
        critical_channels(net, n=n, teacher=link, criterion=c) for c in ("kurtosis", "coexistence")
    ]
    assert found[0] == pytest.approx(found[1], rel=0.03)


def test_all_the_digits_solve_the_condition():
    """For erf and the third Hermite polynomial, by hand: the cosine and the norm separate."""
    C = critical_channels(ERF, n=2000, teacher=z**3 - 3 * z, q=1, criterion="coexistence", dps=40)
    assert mpmath.mp.dps == 15
    with mpmath.workdps(60):
        u = mpmath.sqrt(6) / (mpmath.mpf(1) / 2000 + 16 / (27 * mpmath.pi * 20**3))

        def width(r, t):
            gain = u**2 * 8 / (3 * mpmath.pi) * (r**2 * t**2 / (1 + 2 * r**2)) ** 3
            return gain / (20 * (r**2 - 1 - mpmath.log(r**2 * (1 - t**2))))

        def slopes(r, t):
            cost = r**2 - 1 - mpmath.log(r**2 * (1 - t**2))
            return 3 * cost / (1 + 2 * r**2) - r**2 + 1, 3 * cost - t**2 / (1 - t**2)

        assert abs(width(*mpmath.findroot(slopes, (1.5, 0.9))) / C - 1) < 1e-40


def test_the_two_roots_are_inverse():
    options = {"teacher": CUBIC, "noise": 0.3, "criterion": "coexistence", "dps": 30}
    n = critical_points(ERF.subs(C=700), **options)
    assert abs(critical_channels(ERF, n=n, **options) - 700) < 1e-26


def test_phase_diagram():
    C, n = np.array([30, 300, 3000]), np.array([2000, 300])
    grid = phase_diagram(ERF, C=C, n=n[:, None], teacher=CUBIC, q=1)
    assert grid.specialised.tolist() == [[True, True, False], [False, False, False]]
    assert grid.mse[0, 1] == pytest.approx(0.231878, rel=1e-4)
    ax = fc.plots.phase_diagram(grid)
    assert [text.get_text() for text in ax.get_legend().texts] == ["channels specialise"]
    plt.close("all")


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (ERF, {"n": 5}, "do not specialise at any width"),
        (ERF, {"teacher": z, "criterion": "coexistence"}, "do not specialise"),
        (ERF, {"dps": 20}, "for dps use 'coexistence'"),
        (ERF, {"criterion": "edge"}, "criterion must be one of"),
        (ERF, {"var_w": 2}, "net has its own var_w"),
        (ERF, {"teacher": sp.tanh(z), "criterion": "coexistence"}, "polynomial teacher"),
        (RELU, {"teacher": MIXED, "criterion": "coexistence"}, "no finite norm"),
        (fc.FCN(9, activation="tanh"), {"criterion": "coexistence"}, "closed forms"),
        (fc.FCN(activation="erf"), {}, "symbolic"),
        (fc.LinearCNN(3, 3), {}, "leave teacher out"),
        (20, {}, "net must be a Network"),
    ],
)
def test_bad_input(net, options, message):
    with pytest.raises(ValueError, match=message):
        critical_channels(net, **{"n": 2000, "teacher": CUBIC} | options)
