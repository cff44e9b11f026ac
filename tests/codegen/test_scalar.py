"""Scalar formulas as functions, against SymPy's own evaluation."""

import mpmath
import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._codegen.scalar import lambdify

x, n, k = sp.symbols("x n k", real=True)
FORMULAS = [sp.hyper([1, n], [5], x), sp.Max(x, n, x + 2.5)]
FORMULAS += [-(sp.Mod(x + 1, n) ** 2), 1 / sp.Mod(-x, n), sp.KroneckerDelta(n, 3) / 3 + x]
FORMULAS += [sp.Sum(x**k / k, (k, 1, last)) for last in (n, 4)]
FORMULAS += [sp.Product(x + 1 / k, (k, 1, n)), sp.Integral(sp.exp(-(k**2)), (k, 0, x))]


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_sums_integrals_and_operators(formula):
    points = [sp.Rational(4, 13), sp.Rational(7, 11)]
    expected = [formula.subs({n: 3, x: point}).doit().n(40) for point in points]
    values = lambdify([n, x], formula)(3, np.array(points, dtype=float))
    assert values.dtype == float
    np.testing.assert_allclose(values, np.array(expected, dtype=float), rtol=1e-12)
    with mpmath.workdps(35):
        precise = lambdify([n, x], formula, "mpmath")(3, points[0])
        assert type(precise) is mpmath.mpf
        assert abs(precise - expected[0]) <= 1e-30 * abs(expected[0])


@pytest.mark.parametrize("backend", ["numpy", "mpmath"])
@pytest.mark.parametrize(
    "formula", [sp.Function("mine")(x), sp.euler(x), sp.DiracDelta(x)], ids=str
)
def test_what_cannot_run_is_refused_by_name(formula, backend):
    with pytest.raises(ValueError, match=f"{type(formula).__name__} cannot be evaluated"):
        lambdify([x], formula, backend)


@pytest.mark.parametrize("backend", ["numpy", "mpmath"])
def test_conditions_refuse_and_cases_branch(backend):
    only_above = fc.Derivation("", 1 / (x - 1), [], conditions=[x > 1]).lambdify(backend)
    assert only_above(3) == 0.5
    with pytest.raises(ValueError, match="holds only for x > 1"):
        only_above([3, 0] if backend == "numpy" else 0)
    cases = sp.Piecewise((1 / (x - 1) + (x - 1) ** -2, sp.Ne(x, 1)), (7, True))
    both = fc.Derivation("", sp.Tuple(cases, 2 * cases), []).lambdify(backend)
    assert (both(1), both(2)) == ((7, 14), (2, 4))


def test_no_real_value_is_refused():
    with pytest.raises(ValueError, match="not a real number"):
        fc.Derivation("", sp.sqrt(x), []).lambdify()(-1)


def test_a_matrix_argument():
    leading = fc.derive.cumulant(fc.LinearCNN(2, 3), 2).in_width("C")
    assert leading.lambdify()(np.ones((2, 3))) == pytest.approx(1)


@pytest.mark.parametrize("name", ["u", "X", "T", "n", "z", "values"])
def test_a_size_may_have_any_name(name):
    X, u = np.random.default_rng(0).normal(size=(3, 2, 2)), [1, -1, 0.5]
    named, fixed = fc.LinearCNN(2, 2, sp.Symbol(name)), fc.LinearCNN(2, 2, 5)
    for derive in (fc.derive.cgf, fc.derive.target_shift, lambda net: fc.derive.cumulant(net, 4)):
        value = derive(named).lambdify()(X, u, **{name: 5})
        np.testing.assert_allclose(value, derive(fixed).lambdify()(X=X, u=u))
