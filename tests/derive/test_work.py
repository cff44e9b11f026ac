"""The cumulants of high powers are refused before any work, and only when they should be."""

import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._algebra.wick import terms

z = sp.Symbol("z", real=True)


@pytest.mark.parametrize(
    ("net", "order"),
    [
        (fc.FCN(activation=z**12), 4),
        (fc.FCN(activation=z**100), 2),
        (fc.CNN(activation=z**9 + z, var_b=1), 4),
        (fc.FCN(activation=z**5), 8),
        (fc.MLP(widths=(None,) * 3, activation=z**3), 4),
    ],
)
def test_refused_before_the_formula_is_multiplied_out(net, order):
    misses = terms.expand.cache_info().misses
    for derive in (fc.derive.cumulant, fc.derive.cgf, fc.derive.target_shift):
        with pytest.raises(ValueError, match="raise max_work"):
            derive(net, order=order)
    with pytest.raises(ValueError, match="cannot be resummed"):
        fc.derive.cgf(net)
    assert terms.expand.cache_info().misses == misses


def test_an_edgeworth_series_is_refused_too():
    with pytest.raises(ValueError, match="raise max_work"):
        fc.derive.edgeworth(fc.FCN(1, activation=z**40), [[1]])


def test_max_work_raises_the_limit():
    """The search does work of 6,652 here."""
    net = fc.FCN(1, 1, activation=z**4)
    with pytest.raises(ValueError, match="max_work=3000"):
        fc.derive.cumulant(net, 4, max_work=3000)
    # f = a w^4 has the fourth cumulant 3 E w^16 - 3 (E w^8)^2.
    found = fc.derive.cumulant(net, 4, max_work=14000).contract([[1]], [1])
    assert found == pytest.approx(3 * 2027025 - 3 * 105**2)
