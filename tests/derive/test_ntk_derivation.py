"""The NTK's symbolic results, against forms derived by hand and against the numerics."""

import pickle

import numpy as np
import pytest
import sympy as sp

from fcgp_sym import derive, ntk, rmt
from fcgp_sym.derive._ntk import kernel as kernel
from fcgp_sym.derive._ntk.errors import E_test, E_train, on_orthant
from fcgp_sym.derive._ntk.kernel import delta, gamma, lam, noise, phi, psi, s, tau1, tau2, zeta

STUDENT, TEACHER = ntk.constants("relu"), ntk.constants("erf")
CONSTANTS = {
    "eta": float(STUDENT.eta),
    "zeta": float(STUDENT.zeta),
    "eta_prime": float(STUDENT.eta_prime),
    "eta_T": float(TEACHER.eta),
    "zeta_T": float(TEACHER.zeta),
}
POINT = {"phi": 0.7, "psi": 0.4, "gamma": 0.2, "s": 1.5, "noise": 0.3, "nu": 1}


def formula(result, **values):
    derivation, values = derive.ntk(result), CONSTANTS | POINT | values
    return derivation.lambdify()(*(values[symbol.name] for symbol in derivation.arguments))


def numerics(teacher="erf", **values):
    at = POINT | values
    options = {"ridge": at["gamma"], "var_w2": at["s"], "noise": at["noise"]}
    options |= {"activation": "relu", "teacher": teacher, "centered": not at["nu"]}
    return ntk.errors(at["phi"], at["psi"], **options)


def test_the_two_polynomial_equations():
    R, D = 1 - lam * tau1 - s * zeta * tau2, delta * tau1 + zeta * tau2
    expected = [
        phi**2 * (tau1 - tau2) - zeta * tau1 * tau2 * (phi * (1 + s) - psi * R),
        zeta * tau1 * tau2 * R - D * (phi * (tau1 - tau2) - s * zeta * tau1 * tau2),
    ]
    for equation, polynomial in zip(derive.ntk("equations").expr, expected, strict=True):
        assert sp.cancel(equation.lhs / polynomial) in (1, -1)


@pytest.mark.parametrize(("phi", "psi"), [(0.5, 0.25), (3, 2)])
def test_the_default_errors_solve_the_printed_equations(phi, psi):
    e, c = ntk.errors(phi, psi), ntk.constants("tanh")
    at = {"phi": phi, "psi": psi, "s": 1, "tau_1": e.tau1, "tau_2": e.tau2}
    at |= {"zeta": c.zeta, "delta": c.eta - c.zeta, "lambda": c.eta_prime - c.zeta}
    for equation in derive.ntk("equations").expr:
        numbers = {x: at[x.name] for x in equation.free_symbols}
        terms = [float(term.xreplace(numbers)) for term in sp.expand(equation.lhs).args]
        assert abs(sum(terms)) < 1e-12 * max(map(abs, terms))
    # Without a ridge, the printed score is the limit of E_train / (gamma tau_1)^2.
    near = ntk.errors(phi, psi, ridge=1e-9)
    at = {E_train: near.train, gamma: 1e-9, tau1: near.tau1, noise: 0}
    assert float(derive.ntk("test_error").expr.rhs.xreplace(at)) == pytest.approx(e.test, rel=1e-6)


def test_the_training_error_from_the_general_engine():
    values = CONSTANTS | POINT | {"m": 1}
    values |= {
        str(k): float(v.subs({x: values[x.name] for x in v.free_symbols}))
        for k, v in kernel.SHORTHAND.items()
    }
    for k, matrix in enumerate(kernel.TRACED.values(), start=1):
        t = rmt.trace(matrix)
        for name, trace in (("tau", t), ("tau_prime", t.diff(lam))):
            values[f"{name}_{k}"] = trace.evaluate(values, warn=False)
    e = numerics()
    found = formula("training_error", **values), values["tau_1"], values["tau_2"]
    assert found == pytest.approx((e.train, e.tau1, e.tau2), rel=1e-11)


def test_the_test_error_is_the_gcv_score():
    identity = derive.ntk("test_error").expr
    assert identity.lhs == E_test
    assert sp.cancel(identity.rhs - E_train / (gamma * tau1) ** 2 + noise) == 0


def test_the_numerical_formulas_have_no_subtraction():
    for fraction in on_orthant().values():
        assert min(fraction.numer.coeffs() + fraction.denom.coeffs()) > 0


@pytest.mark.parametrize("ratio", [0.2, 1, 3])
@pytest.mark.parametrize(
    ("result", "near"),
    [
        ("large_width", {"psi": 1e-13}),
        ("large_width", {"psi": 1e-13, "nu": 0}),
        ("small_width", {"psi": 1e13}),
        ("first_layer", {"s": 1e13, "gamma": 0, "nu": 0}),
        ("second_layer", {"s": 0, "gamma": 0}),
    ],
)
def test_limits_meet_the_numerics(result, near, ratio):
    expected = numerics(phi=ratio, **near).test
    assert formula(result, phi=ratio, **near) == pytest.approx(expected, rel=1e-10)


def V(f, g):
    b = f * g + 1 - f
    return (np.sqrt(b**2 + 4 * f**2 * g) - b) / (2 * f)


def test_the_ridgeless_random_features_have_their_closed_form():
    eta, zeta, _, eta_T, zeta_T = CONSTANTS.values()
    power, v = 0.3 + eta_T - zeta_T, V(0.4, eta / zeta - 1)
    assert formula("second_layer", phi=0.1) == pytest.approx((zeta_T * v + power) / 0.75 - 0.3)


LINEAR = {"eta_T": 1, "zeta_T": 1}


@pytest.mark.parametrize("values", [{}, {"noise": 0}, {"noise": 0, "nu": 0}])
def test_the_large_dataset_limit(values):
    expected = numerics("linear", phi=1e-9, **values).test
    found = formula("large_dataset", phi=1e-9, **LINEAR, **values)
    assert found == pytest.approx(expected, rel=1e-6, abs=0)


def test_random_features_have_a_floor():
    assert formula("second_layer_floor") == pytest.approx(numerics(phi=1e-13, s=0).test, rel=1e-10)


def test_the_learning_curve_is_right_to_second_order():
    gaps = [
        formula("learning_curve", phi=x) - numerics(phi=x, psi=1e-20).test for x in (1e-3, 1e-4)
    ]
    assert gaps[0] / gaps[1] == pytest.approx(1000, rel=0.02)


@pytest.mark.parametrize(("level", "exponent"), [(0.1, 1), (0, 2)])
def test_learning_curves_fall_as_one_over_m_and_its_square(level, exponent):
    values = {"phi": np.array([1e-6, 1e-7]), "noise": level, "nu": 0}
    curve = formula("learning_curve", **LINEAR, **values)
    assert curve[0] / curve[1] == pytest.approx(10**exponent, rel=1e-3)
    assert curve == pytest.approx(numerics("linear", psi=1e-20, **values).test, rel=1e-5, abs=0)


def test_the_whole_derivation_prints_and_pickles():
    whole = pickle.loads(pickle.dumps(derive.ntk()))
    assert whole.expr == derive.ntk("learning_curve").expr
    assert derive.ntk("test_error").steps[-1].latex_rows()[-1] in whole.latex()
    assert "↪" not in repr(whole), "a formula is too wide for the terminal"
    with pytest.raises(ValueError, match="large_width"):
        derive.ntk("wide")


@pytest.mark.parametrize(
    ("result", "values", "message"),
    [
        ("small_width", {"s": 0}, "s > 0"),
        ("large_dataset", {"s": 0}, "s > 0"),
        ("large_width", {"eta": 0.1}, "eta >= zeta"),
        ("large_width", {"nu": 0.5}, "nu"),
        ("test_error", {"gamma": 0, "E_train": 1, "E_test": 1, "tau_1": 1}, "gamma > 0"),
    ],
)
def test_a_limit_refuses_values_outside_its_range(result, values, message):
    with pytest.raises(ValueError, match=message):
        formula(result, **values)


def test_the_gaussian_equivalent_prints_as_assumed():
    assert "[Assumed: " in repr(derive.ntk("equations"))
