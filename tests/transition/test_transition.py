"""The hidden weights' covariance in the large-data limit, and the critical number of channels."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from oracles import teacher_data

import fcgp_sym as fc
from fcgp_sym import derive
from fcgp_sym.transition import critical_channels

PAPER = {"N": 60, "S": 60, "n": 650}
pytestmark = pytest.mark.filterwarnings("ignore:At n=.* the large-data equations")


def test_all_orders_covariance_is_the_resolvent():
    X, y, _, _ = teacher_data(3, 7)
    T, function = (
        np.tensordot(y / 10, X, 1),
        derive.weight_covariance(fc.LinearCNN(var_w=2)).lambdify(),
    )
    expected = 2 * np.linalg.inv(np.eye(3) - 2 / 9 / 4 * T.T @ T)
    np.testing.assert_allclose(function(X, y / 10, N=3, S=3, C=4), expected)


def test_leading_covariance_corrects_eq_17():
    leading = derive.weight_covariance(fc.LinearCNN()).leading
    C, N, S, n, noise, norm = leading.arguments
    lam, s = 1 / (N * S), noise / n
    assert sp.cancel(leading.expr[0] - (1 - N / C * lam / (lam + s))) == 0
    assert sp.cancel(leading.expr[1] - norm**2 * lam / (lam + s) ** 2 / C) == 0


def test_leading_covariance_is_the_limit_of_one_loop():
    S, C, noise = 4, 10**6, 0.8
    X, (_, _, a, w) = S * np.eye(S * S).reshape(-1, S, S), teacher_data(S, 1)
    net = fc.LinearCNN(S, S, C)
    post = fc.solve(net, X, np.tensordot(X, np.outer(a, w), 2), noise=noise, one_loop=True)
    diagonal, spike = derive.weight_covariance(net).leading.lambdify()(S * S, noise, 1)
    expected = (diagonal - 1) * np.eye(S) + spike * np.outer(w, w)
    np.testing.assert_allclose(C * (post.weight_covariance - np.eye(S)), C * expected, atol=1e-4)


@pytest.mark.parametrize(
    ("norm", "criterion", "expected"),
    [
        (1, "spike", "39.6515965519320203165077"),
        (3, "spike", "1322.245443379461243744942"),
        (3, "edge", "450.1934345564661583017431"),
    ],
)
def test_reference_values(norm, criterion, expected):
    found = critical_channels(**PAPER, teacher_norm=norm, criterion=criterion, dps=50)
    assert mpmath.nstr(found, len(expected) - 1) == expected
    assert critical_channels(**PAPER, teacher_norm=norm, criterion=criterion) == float(expected)
    assert mpmath.mp.dps == 15


def test_all_the_digits_solve_the_condition():
    C = critical_channels(**PAPER, noise=0.1, dps=120)
    with mpmath.workdps(150):
        lam, s, ratio = mpmath.mpf(1) / 3600, mpmath.mpf(1) / 6500, mpmath.mpf(650) / 3600
        t = mpmath.findroot(lambda t: t * (mpmath.mpf(1) / 10 + 1 / (1 + ratio * t)) - 1, 1)
        x = 1 - 1 / (1 + mpmath.sqrt(60 / C))
        alpha = s * mpmath.sqrt(x * C / lam)
        assert abs((1 - t / 10) / 10 * (1 - lam * alpha / s * x / (1 - x)) / alpha - 1) < 1e-119


@pytest.mark.parametrize(("criterion", "power"), [("spike", 1), ("edge", 2)])
def test_the_ek_solution_crosses_the_threshold_there(criterion, power):
    options = {"n": 900, "noise": 0.5, "teacher_norm": 2.5}
    C = critical_channels(20, 30, **options, var_a=0.7, var_w=2, criterion=criterion)
    for width, above in [(int(C), True), (int(C) + 1, False)]:
        Q = fc.ek.solve(fc.LinearCNN(20, 30, width, var_a=0.7, var_w=2), **options).Q
        assert ((1 + np.sqrt(30 / width)) ** power < Q / 2) == above


def test_a_network_stands_for_its_sizes():
    sizes = {"N": 4, "S": 9, "var_a": 0.5, "var_w": 2}
    options = {"n": 80, "teacher_norm": 2}
    for C in (5, None):
        net = fc.LinearCNN2D(2, 3, C, var_a=0.5, var_w=2)
        assert critical_channels(net, **options) == critical_channels(**sizes, **options)
        by_net, by_sizes = (
            fc.transition.phase_diagram(*first, C=[5, 50], **named, **options)
            for first, named in [([net], {}), ([], sizes)]
        )
        assert by_net.outlier.tolist() == by_sizes.outlier.tolist()
    net = net.subs(C=50)
    assert fc.transition.phase_diagram(net, **options).outlier == by_sizes.outlier[1]
    assert fc.transition.spectrum(net, **options).outlier == pytest.approx(by_sizes.outlier[1])
    with pytest.raises(ValueError, match="net has its own var_w"):
        critical_channels(net, n=80, var_w=3)
    with pytest.raises(ValueError, match="symbolic"):
        critical_channels(fc.LinearCNN(4), n=80)
    with pytest.raises(ValueError, match="Give S, or a network"):
        critical_channels(4, n=80)


def test_the_thresholds_come_from_the_spiked_law_which_is_assumed():
    for criterion, threshold in [("spike", "r + 1"), ("edge", "(r + 1)**2")]:
        step = derive.critical_channels(fc.LinearCNN(), criterion=criterion).steps[1]
        assert str(step.expr[0].rhs) == threshold
        assert "Wishart" in step.assumed


def test_printed_criterion():
    assert critical_channels(**PAPER, criterion="printed") == pytest.approx(472.8, abs=0.05)


def test_one_transition_for_each_feature():
    each = [critical_channels(**PAPER, teacher_norm=norm) for norm in (3, 2, 1)]
    assert critical_channels(**PAPER, teacher_norm=(3, 2, 1)).tolist() == each == sorted(each)[::-1]


def test_no_root_raises():
    with pytest.raises(fc.NoRootError, match="raise n or teacher_norm"):
        critical_channels(**PAPER, criterion="edge")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"N": 2.5}, "N must be an integer"),
        ({"n": -1}, "n must be positive"),
        ({"noise": 0}, "noise must be positive"),
        ({"teacher_norm": np.inf}, "teacher_norm must be a finite"),
        ({"N": 1, "teacher_norm": [1, 2]}, "shorten"),
        ({"criterion": "bulk"}, "criterion must be one of"),
        ({"criterion": "printed", "N": 30}, "needs N = S"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        critical_channels(**PAPER | options)


def test_the_transition_needs_a_linear_network():
    with pytest.raises(ValueError, match="linear in its input"):
        derive.critical_channels(fc.QuadraticFCN())


def test_the_first_order_covariance_refuses_a_negative_variance():
    leading = fc.derive.weight_covariance(fc.LinearCNN(30, 2, 1)).leading
    values = {symbol.name: 1000 if symbol.name == "n" else 1 for symbol in leading.arguments}
    with pytest.raises(ValueError, match="holds"):
        leading.lambdify()(**values)
