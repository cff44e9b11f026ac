"""A nonlinear network on a single-index teacher, and linear ones on any covariance."""

import pickle
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import sympy as sp
from oracles import c, i, s
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym import derive

pytestmark = pytest.mark.filterwarnings("ignore:At n=.* the large-data equations")

z = sp.Symbol("z")
CUBIC, MIXED = z + (z**3 - 3 * z) / (2 * sp.sqrt(6)), z + (z**2 - 1) / 2
ERF = fc.FCN(20, 100, activation="erf")


def erf(C, d=20, **options):
    return fc.FCN(d, C, activation="erf", **options)


@pytest.mark.parametrize(
    ("C", "n", "expected", "tail"),
    [
        (10**15, 2000, (0.281879, 0.248726, 1), None),
        (1000, 2000, (0.280654, 0.248052, 1.01902), None),
        (300, 2000, (0.231878, 0.228505, 1.19958), 0.0035),
        (100, 2000, (0.181033, 0.199299, 1.75567), 0.012),
        (10, 2000, (0.127487, 0.149035, 5.00573), 0.074),
        (100, 20_000, (0.05893, 0.07308, 3.4304), None),
    ],
)
def test_reference_values(C, n, expected, tail):
    """These come from a separate quadrature over the inputs and the filters."""
    found = fc.ek.solve(erf(C), n=n, teacher=CUBIC, q=1)
    assert (found.mse, found.alpha_test, found.Q) == pytest.approx(expected, rel=1e-4)
    assert found.alpha_test == pytest.approx(1 - (found.learned[1] + found.learned[3] / 4) / 1.25)
    assert n != 2000 or found.gp_mse == pytest.approx(0.281879, rel=1e-4)
    at = np.linspace(4, 16, 400)
    assert not tail or 2 * np.trapezoid(found.density(at), at) == pytest.approx(tail, rel=0.04)


def on_grids(N, S, C, var_w, phi, link, s):
    """The saddle point by brute force, with product rules over all inputs and filters."""

    def grid(size, reach, points):
        line = np.linspace(-reach, reach, points)
        nodes = np.stack(np.meshgrid(*size * [line]), -1).reshape(-1, size)
        weights = np.exp(-(nodes**2).sum(1) / 2)
        return nodes, weights / weights.sum()

    (X, p), (W, prior) = grid(N * S, 6, 41), grid(S, 8, 81 if S < 2 else 33)
    X, root = X.reshape(-1, N, S), np.sqrt(p)
    y = root * link(X[..., 0]).sum(1) / np.sqrt(N)
    H = root[:, None, None] * phi(X @ W.T * np.sqrt(var_w / S))

    def objective(u):
        J = np.tensordot(u, H, 1)
        logs = np.log(prior) + (J**2).sum(0) / (2 * C * N)
        tilted = scipy.special.softmax(logs)
        value = C * scipy.special.logsumexp(logs) + s * u @ u / 2 - u @ y
        return value, np.tensordot(H, tilted * J / N, 2) + s * u - y, tilted

    options = {"ftol": 1e-15, "gtol": 1e-9}
    u = scipy.optimize.minimize(
        lambda u: objective(u)[:2], 0 * y, jac=True, method="L-BFGS-B", options=options
    ).x
    return s**2 * u @ u, s * u @ y / (y @ y), var_w * objective(u)[2] @ W[:, 0] ** 2


@pytest.mark.parametrize(
    ("N", "S", "activation"),
    [(1, 2, sp.log(1 + sp.exp(z))), (2, 1, sp.exp(-(z**2) / 4) + sp.erf(z / 2))],
    ids=str,
)
def test_against_brute_force(N, S, activation):
    link, functions = MIXED + 1 / 2, sp.lambdify(z, [activation, MIXED + 1 / 2], "scipy")
    net = fc.CNN(N, S, 6, activation=activation, var_w=0.7)
    found = fc.ek.solve(net, n=6, teacher=link, q=1)
    exact = on_grids(N, S, 6, 0.7, lambda h: functions(h)[0], lambda h: functions(h)[1], 1 / 6)
    assert (found.mse, found.alpha_test, found.Q) == pytest.approx(exact, rel=2e-3)


def test_relu_splits_into_a_line_and_an_even_part():
    """At first order each part meets only the teacher's part of the same parity."""
    wide = {"n": 300, "q": 1}
    relu = fc.ek.solve(fc.FCN(8, 10**12, activation="relu"), teacher=MIXED, **wide)
    line = fc.ek.solve(fc.LinearCNN(1, 8, 10**12, var_a=0.25), **wide)
    even = fc.ek.solve(fc.FCN(8, 10**12, activation=abs(z) / 2), teacher=z**2 - 1, **wide)
    assert relu.learned == pytest.approx({1: 1 - line.alpha_test, 2: even.learned[2]})


def test_the_linear_cnn_reduces_to_eq_16():
    var_a, var_w = sp.symbols("var_a var_w", positive=True)
    net = fc.LinearCNN(var_a=var_a, var_w=var_w)
    general = derive.ek_equations(net, teacher=3 * z, finite_n=False).expr
    wick = derive.ek_equations(net).expr
    wick = wick.subs({a: {"q": 1, "teacher_norm": 3}.get(a.name, a) for a in wick.free_symbols})
    ratio = sp.factor((general.lhs - general.rhs) / (wick.lhs - wick.rhs))
    assert not ratio.has(general.lhs)

    net = fc.LinearCNN(7, 12, 3, var_a=2, var_w=0.5)
    options = {"n": [30, 3000], "noise": 0.4, "teacher_norm": 3, "q": 1}
    eq_16 = fc.ek.solve(net, **options)
    for other in ({"teacher": z}, {"spectrum": np.ones(12)}):
        found = fc.ek.solve(net, **options, **other)
        assert found.alpha_test == pytest.approx(eq_16.alpha_test, rel=1e-6)
        assert pytest.approx(eq_16.Q, rel=1e-6) == found.Q


def test_the_learned_spectrum_of_a_linear_cnn():
    """Along the teacher the kernel is Q times the prior's, in the readout and in the filter."""
    N, S, C, n, noise = 5, 7, 4, 40, 0.3
    found = fc.ek.solve(fc.LinearCNN(N, S, C), n=n, noise=noise, teacher=2 * z)
    Q, counts = found.Q, np.array([1, N + S - 2, (N - 1) * (S - 1)])
    lam = np.array([Q * (2 * Q - 1), Q, 1]) / (N * S)
    learned = lam / (lam + found.s)
    assert n * found.s == pytest.approx(noise + found.s * counts @ learned, rel=1e-4)
    bias = (2 * found.alpha_test) ** 2
    assert found.mse == pytest.approx(bias / (1 - counts @ learned**2 / n), rel=1e-4)


@pytest.mark.parametrize(("N", "activation"), [(1, "erf"), (2, "relu")])
def test_the_wide_limit_is_regression_with_the_kernel(N, activation):
    net, n, rng = fc.CNN(N, 6, 10**12, activation=activation), 150, np.random.default_rng(0)
    errors = []
    for _ in range(12):
        X = rng.normal(size=(n + 600, N, 6))
        y = np.tanh(2 * X[..., 0] + 0.5).sum(1) / np.sqrt(N)
        K = fc.kernel(net, X, X[:n])
        errors.append(
            np.mean((K[n:] @ np.linalg.solve(K[:n] + 0.02 * np.eye(n), y[:n]) - y[n:]) ** 2)
        )
    found = fc.ek.solve(net, n=n, noise=0.02, teacher=sp.tanh(2 * z + 0.5))
    assert found.mse == pytest.approx(np.mean(errors), rel=0.1)
    assert found.gp_mse == pytest.approx(found.mse, rel=1e-3)


def test_hermite_coefficients_of_erf():
    equations = derive.ek_equations(fc.FCN(activation="erf"), teacher=CUBIC)
    (r,) = equations.coefficient(3).free_symbols
    x, p = scipy.special.roots_hermitenorm(200)
    for m in (1, 3, 5):
        h = scipy.special.eval_hermitenorm(m, x) / np.sqrt(scipy.special.factorial(m))
        exact = p @ (scipy.special.erf(1.3 * x) * h) / p.sum()
        assert float(equations.coefficient(m).subs(r, 1.3)) == pytest.approx(exact)
    assert not equations.weak.expr.has(sp.Integral)
    assert "Assumed" in str(equations)
    assert pickle.loads(pickle.dumps(equations)).latex() == equations.latex()
    with pytest.raises(ValueError, match=r"\.weak lambdifies"):
        equations.lambdify()


@pytest.mark.parametrize(
    ("net", "link", "n"),
    [
        (erf(10**11, 300, var_w=2), CUBIC, 2e8),
        (fc.CNN(3, 300, 10**9, activation="relu", var_a=2), MIXED, 1e6),
        (fc.FCN(300, 10**6, activation="tanh"), z, 400),
    ],
)
def test_the_weak_expansion_is_the_first_order(net, link, n):
    found = fc.ek.solve(net, n=n, teacher=link, q=1)
    wide = fc.ek.solve(net, n=n, teacher=link, teacher_norm=1e-3, q=1)
    *shares, Q = derive.ek_equations(net, teacher=link).weak.lambdify()(n=n, noise=1)
    *first, prior = derive.ek_equations(net, teacher=link / 1000).weak.lambdify()(n=n, noise=1)
    last = max(found.learned)
    assert first == pytest.approx(list(wide.learned.values()), abs=10 / 300)
    assert shares[-1] - first[-1] == pytest.approx(found.learned[last] - wide.learned[last], 0.1, 0)
    if last < 3:  # else the finite fan-in mixes the third mode into the first
        assert Q - prior == pytest.approx(found.Q - wide.Q, 0.1, 0)


@pytest.mark.parametrize(
    ("net", "link", "n"),
    [
        (erf(100, 1000), CUBIC, 1e5),
        (fc.FCN(20, 50, activation="relu", var_w=2), MIXED, 500),
        (fc.FCN(2, 20, activation="gelu"), sp.Max(z, 0), 100),
        (erf(10, 1), CUBIC, 100),
        (erf(100, var_w=0.01), CUBIC, 2e4),
    ],
)
def test_the_density_has_the_moments(net, link, n):
    found = fc.ek.solve(net, n=n, teacher=link, q=1)
    at = np.linspace(*found.grid()[[0, -1]], 1500)
    density = found.density(at)
    total, mean, square = (np.trapezoid(density * at**k, at) for k in range(3))
    assert (total, square) == pytest.approx((1, found.Q), rel=1e-3)
    fourth = np.trapezoid(density * (at - mean) ** 4, at)
    assert fourth / (square - mean**2) ** 2 == pytest.approx(found.kurtosis + 3, rel=1e-2)


def test_a_learning_curve_is_its_points():
    n = np.array([[4000, 300], [1000, 2000]])
    curve = fc.ek.solve(ERF, n=n, teacher=CUBIC)
    one = fc.ek.solve(ERF, n=1000, teacher=CUBIC)
    for name in ("mse", "gp_mse", "alpha_train", "Q"):
        assert getattr(curve, name)[1, 0] == pytest.approx(getattr(one, name), rel=2e-4)
    assert curve.learned[3].shape == curve.info["error"]["mse"].shape == (2, 2)
    copy = pickle.loads(pickle.dumps(curve))
    assert copy.density([0, 6, 99])[1, 0] == pytest.approx(one.density([0, 6, 99]), rel=1e-2)
    several = fc.ek.solve(fc.LinearCNN(4, 4, 50), n=[300, 900], teacher_norm=[2, 1])
    assert several.Q[1, 1] == fc.ek.solve(fc.LinearCNN(4, 4, 50), n=900).Q
    assert fc.ek.solve(fc.QuadraticFCN(4, 9), n=[300, 900]).alpha.shape == (2,)


def test_spelling_and_units_do_not_matter():
    a, w = fc.weights("p", (100, 2), variance=9e6 / 200), fc.weights("v", (6, 100), variance=4 / 6)
    h = Sum(w[s, c] * fc.inputs("x", 12)[i + 2 * s], (s, 0, 5))
    net = fc.Network(Sum(a[c, i] * sp.erf(h / 2) / 3, (c, 0, 99), (i, 0, 1)))
    found = fc.ek.solve(net, n=900, noise=1e6, teacher=sp.Lambda(z, CUBIC), teacher_norm=1e3)
    plain = fc.ek.solve(fc.CNN(2, 6, 100, activation="erf"), n=900, teacher=CUBIC)
    assert (found.mse, found.Q) == pytest.approx((1e6 * plain.mse, 4 * plain.Q), rel=1e-3)
    assert found.info["hidden"] == "v"


def test_a_covariance_on_a_balanced_design():
    """Inputs with exactly this covariance make sums over points equal to averages."""
    N, spectrum, w = 3, np.array([4, 1, 0.3, 0.01]), np.array([1, -2, 2, 4]) / 5
    X = np.sqrt(12 * spectrum) * np.eye(12).reshape(12, N, 4)
    y, net = X[:, 0] @ w, fc.LinearCNN(N, 4, 2, var_a=2, var_w=0.5)
    with warnings.catch_warnings(action="ignore"):  # of its distance from sampling
        post = fc.solve(net, X, y, noise=0.7, method="saddle")
    norm = np.sqrt(np.mean(y**2))
    found = fc.ek.solve(
        net, n=12, noise=0.7, teacher_norm=norm, spectrum=spectrum, alignment=7 * w, q=1
    )
    assert found.mse == pytest.approx(np.mean(post.discrepancy**2))
    assert found.learned == pytest.approx(1 - post.discrepancy[:4] / y[:4])
    assert pytest.approx(w @ post.weight_covariance @ w) == found.Q


def test_a_deep_network_takes_the_root_of_least_action():
    net, logs = fc.DeepLinearFCN(50, (40, 40, 40), var_a=1e-3), np.linspace(0, 12, 200_001)
    n = np.array([60, 100, 140, 200, 400])
    found = fc.ek.solve(net, n=n, teacher_norm=2, q=1)
    action = 60 * (np.exp(logs / 3) - logs / 3) + 2 / (2e-5 * np.exp(logs) + 1 / n[:, None])
    assert found.scale == pytest.approx(np.exp(logs[action.argmin(axis=1)]), rel=1e-4)
    assert (found.scale[1:] / found.scale[:-1]).max() > 50
    plain = derive.ek_equations(net, finite_n=False)
    residual = plain.lambdify()(c=found.scale, n=n, noise=1, teacher_norm=2)
    assert residual / found.scale == pytest.approx(0, abs=1e-9)


def test_a_linear_network_takes_the_rest_of_a_link_as_noise():
    net = fc.LinearCNN(2, 10, 10**9)
    link, flat = (
        fc.ek.solve(net, n=60, teacher=CUBIC + 1, **o) for o in ({}, {"spectrum": [1] * 10})
    )
    gp = fc.ek.learning_curve([1 / 20, 0], [1, 1.5], multiplicities=[20, 1], n=60)
    assert [link.mse, flat.mse] == pytest.approx([gp.error] * 2, rel=1e-4)


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (ERF, {"teacher": None}, "give its link"),
        (ERF, {"teacher": "__import__('os')"}, "teacher must be a link"),
        (ERF, {"teacher": sp.log(z)}, "must be real"),
        (ERF, {"teacher": sp.exp(z**2)}, "grows too fast to have"),
        (ERF, {"teacher": sp.exp(z**2 / 5)}, "quadrature cannot"),
        (ERF, {"teacher": 1 / z}, "pole at z = 0"),
        (fc.LinearCNN(2, 3, 4), {"noise": 0}, r"spectrum=np.ones\(3\)"),
        (ERF, {"q": 2}, "q must be 'exact', or 1"),
        (ERF, {"dps": 30}, "dps needs equations in closed form"),
        (ERF, {"teacher_norm": [1, 2]}, "needs Eq. 16"),
        (ERF, {"n": [10, -1]}, "n must be a positive"),
        (ERF, {"spectrum": np.ones(20)}, "linear in its input"),
        (fc.FCN(4, 9, activation="quadratic"), {}, "grows faster"),
        (fc.FCN(4, 9, activation=sp.exp(z)), {}, "grows faster"),
        (fc.CNN(3, 4, 9, activation="erf", stride=2), {}, "windows .* overlap"),
        (fc.LinearCNN(2, 3, 4), {"spectrum": [1, 2]}, "each of a window's 3"),
        (fc.LinearCNN(2, 3, 4), {"spectrum": [1, 2, -1]}, "spectrum must be zero or positive"),
        (fc.LinearCNN(2, 3, 4), {"spectrum": [1, 2, 0], "alignment": [0, 0, 1]}, "no target"),
        (fc.DeepLinearFCN(3, (4, 4)), {"teacher": z**2}, "no linear part"),
    ],
)
def test_bad_input(net, options, message):
    with pytest.raises(ValueError, match=message):
        fc.ek.solve(net, **{"n": 200, "teacher": CUBIC} | options)


def test_a_teacher_that_the_activation_cannot_express():
    found = fc.ek.solve(ERF, n=2000, teacher=z**2, q=1)
    assert (found.mse, found.alpha_test, found.Q) == pytest.approx((3, 1, 1))
    assert found.learned == pytest.approx({0: 0, 2: 0})


def test_plots():
    _, (left, right) = plt.subplots(1, 2)
    curve = fc.ek.solve(ERF, n=[3000, 300], teacher=CUBIC, q=1)
    network, gp = fc.plots.ek_curve(curve, {300: (0.3, 0.01)}, ax=left).lines[:2]
    assert network.get_xydata().tolist() == [[300, curve.mse[1]], [3000, curve.mse[0]]]
    assert gp.get_ydata().tolist() == curve.gp_mse[::-1].tolist()
    at, density = fc.plots.overlap_density(curve, [0.1, -1, 6], ax=right).lines[0].get_data()
    assert np.trapezoid(density * at**2, at) == pytest.approx(curve.Q[0], rel=1e-3)
    for plot in (fc.plots.ek_curve, fc.plots.overlap_density):
        with pytest.raises(ValueError, match=r"what ek\.solve returns"):
            plot(fc.ek.learning_curve([1], [1], n=[500, 600]))
    plt.close("all")


@pytest.mark.slow
def test_a_large_target():
    """The filters gather in narrow peaks, and ReLU's sit next to a pole."""
    for net, link in (ERF, 30 * CUBIC), (fc.FCN(20, 100, activation="relu"), 100 * (z + z**2)):
        found = fc.ek.solve(net, n=2000, teacher=link, q=1)
        at = np.linspace(*found.grid()[[0, -1]], 4000)
        assert np.trapezoid(found.density(at) * at**2, at) == pytest.approx(found.Q, rel=0.01)
