"""Any sum over channels, against closed forms, a separate quadrature, and brute force."""

import itertools
import pickle

import architectures as nets
import matplotlib.pyplot as plt
import mpmath
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import sympy as sp
from architectures import c, filters, i, one_filter, over_channels, readout, s
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym.ek._channels import solution
from fcgp_sym.ek._saddle import saddle
from fcgp_sym.ek._student import Student

pytestmark = pytest.mark.filterwarnings("ignore:At n=.* the large-data equations")

z1, z2, z3, z4 = sp.symbols("z1:5")


def test_the_gated_network_to_50_digits():
    d, C = 10, 8
    few = fc.ek.solve(nets.gated(d, C), n=100, teacher=z1 * z2, q=1)
    assert (few.alpha_test, few.Q, few.mse) == pytest.approx((1 / 5, 2, 1 / 25))
    found = fc.ek.solve(nets.gated(d, C), n=1000, teacher=z1 * z2, q=1, dps=50)
    with mpmath.workdps(70):
        p, s = mpmath.mpf(1) / (C * d**2), mpmath.mpf(1) / 1000
        mu = mpmath.findroot(lambda mu: (1 - s * mu) * (1 - p * mu**2) - 2 * C * p * mu, 21)
        Q = 1 / (1 - p * mu**2)
        got = found.source["mu_12"], found.alpha_test, found.mse, *found.overlaps["w"]
        for value, exact in zip(got, (mu, s * mu, (s * mu) ** 2, Q, Q), strict=True):
            assert abs(value / exact - 1) < 1e-50
        assert abs(found.overlaps["v"][1] * C / Q - 1) < 1e-50


@pytest.mark.parametrize(
    ("net", "link", "n", "expected", "within"),
    [
        (nets.biased(16, 200), z1 + z1 * z2 / 2, 1000, (0.1759, 0.1951, 1.239, 1.108), 0.005),
        (nets.biased(16, 50), z1 + z1 * z2 / 2, 1000, (0.0836, 0.1257, 1.70, 1.49), 0.02),
        (nets.glu(12, 200), (z1**2 - 1) / 2, 200, (0.12284, 0.46480, 1.0758, 1.1003), 0.005),
        (nets.glu(12, 30), (z1**2 - 1) / 2, 200, (0.0742, 0.3124, 1.277, 1.466), 0.005),
    ],
)
def test_reference_values(net, link, n, expected, within):
    """These come from a separate quadrature, with a fixed basis and fixed draws."""
    found = fc.ek.solve(net, n=n, teacher=link, q=1)
    got = found.mse, found.alpha_test, *found.overlaps["w"], *found.overlaps.get("v", ())
    assert got == pytest.approx(expected, rel=within)


def grid(size, nodes):
    x, p = scipy.special.roots_hermitenorm(nodes)
    index = np.array([*itertools.product(range(nodes), repeat=size)])
    return x[index], (p / p.sum())[index].prod(axis=1)


def by_brute_force(channel, weights, beside, link, inputs, C, s):
    """The saddle point with product rules over all inputs, and over all of a channel's weights.

    Returns the discrepancy's mean square, the weights' mean squares, and the kernel's eigenvalues.
    """
    (X, p), (theta, prior) = inputs, weights
    g, y, K = (
        channel(theta, X) * np.sqrt(p),
        link(X) * np.sqrt(p),
        beside(X) * np.sqrt(np.outer(p, p)),
    )

    def objective(u):
        logs = np.log(prior) + g @ u
        tilted, pull = scipy.special.softmax(logs), K @ u + s * u
        return (
            C * scipy.special.logsumexp(logs) + u @ (pull / 2 - y),
            C * tilted @ g + pull - y,
            tilted,
        )

    options = {"ftol": 1e-15, "gtol": 1e-8}
    u = scipy.optimize.minimize(
        lambda u: objective(u)[:2], 0 * y, jac=True, method="L-BFGS-B", options=options
    ).x
    tilted = objective(u)[2]
    centred = (g - tilted @ g) * np.sqrt(tilted)[:, None]
    return s**2 * u @ u, tilted @ theta**2, np.linalg.eigvalsh(C * centred.T @ centred + K).clip(0)


def with_bias_and_skip():
    f = over_channels(readout(6) * sp.sin(filters("w", 2, 6) + fc.weights("b", (6,))[c] / 2), 6)
    net = fc.Network(f + one_filter("v", 2) / 4 + fc.weights("o", (), variance=0.3))

    def channel(t, X):
        return t[:, [3]] * np.sin(t[:, :2] @ X.T / 2**0.5 + t[:, [2]] / 2) / 6**0.5

    oracle = (
        channel,
        grid(4, 13),
        lambda X: X @ X.T / 32 + 0.3,
        lambda X: X[:, 0] * (1 + X[:, 1]) + 1,
        grid(2, 14),
    )
    return net, z1 + z1 * z2 + 1, oracle, {"w": [0, 1]}


def two_filters_with_a_mean():
    g = sp.cos(filters("w", 3, 6) / 2) * (filters("v", 3, 6) + 1) / 3

    def channel(t, X):
        return np.cos(t[:, :3] @ X.T / 12**0.5) * (t[:, 3:] @ X.T / 3**0.5 + 1) / 3

    oracle = channel, grid(6, 6), lambda X: 0, lambda X: X[:, 0] + X[:, 0] ** 2, grid(3, 6)
    return fc.Network(over_channels(g, 6)), z1 + z1**2, oracle, {"w": [0], "v": [3]}


def windows_with_two_readouts():
    w, x = fc.weights("w", (6, 2), variance=0.5), fc.inputs("x", (2, 2))
    own, pooled = fc.weights("a", (2, 6), variance=1 / 12), fc.weights("p", (6,), variance=1 / 24)
    h = Sum(w[c, s] * x[i, s], (s, 0, 1)) / 2
    net = fc.Network(Sum(own[i, c] * sp.cos(h) + pooled[c] * sp.sin(h), (i, 0, 1), (c, 0, 5)))

    def channel(t, X):
        h = np.einsum("ms,nis->imn", t[:, :2], X.reshape(-1, 2, 2)) / 8**0.5
        return (t.T[2:4, :, None] * np.cos(h)).sum(0) / 12**0.5 + t[:, [4]] * np.sin(h).sum(
            0
        ) / 24**0.5

    def link(X):
        return (X[:, ::2] + X[:, ::2] ** 2 / 2).sum(axis=1) / 2**0.5

    return net, z1 + z1**2 / 2, (channel, grid(5, 7), lambda X: 0, link, grid(4, 5)), {"w": [0]}


@pytest.mark.parametrize(
    "case", [with_bias_and_skip, two_filters_with_a_mean, windows_with_two_readouts]
)
def test_against_brute_force_at_finite_n(case):
    net, link, oracle, places = case()
    n, noise, scatter = 12, 2, 0.2
    found = fc.ek.solve(net, n=n, noise=noise, teacher=fc.Teacher(link, noise=scatter))
    B, squares, lam = by_brute_force(*oracle, 6, found.s)
    learned = lam / (lam + found.s)
    assert n * found.s == pytest.approx(noise + found.s * learned.sum(), rel=1e-3)
    D = learned @ learned
    assert found.mse == pytest.approx((n * B + scatter * D) / (n - D), rel=3e-3)
    for name, own in places.items():
        assert found.overlaps[name] == pytest.approx(squares[own], rel=5e-3)


def gated_on_windows():
    w, v, x = (
        fc.weights("w", (9, 4), variance=0.25),
        fc.weights("v", (9, 4), variance=0.1),
        fc.inputs("x", (3, 4)),
    )
    a, b, k = (
        fc.weights("a", (3, 9), variance=0.05),
        fc.weights("b", (9,)),
        fc.weights("k", (3, 4), variance=0.1),
    )
    first, second = (Sum(own[c, s] * x[i, s], (s, 0, 3)) for own in (w, v))
    g = first * (second + a[i, c] + b[c] / 5) / 3 + second / 4
    return fc.Network(Sum(g, (i, 0, 2), (c, 0, 8)) + Sum(k[i, s] * x[i, s], (i, 0, 2), (s, 0, 3)))


DEGREE_TWO = {
    "gated": (lambda: nets.gated(6, 8), z1 * z2 + z1**2 / 2),
    "squares": (lambda: fc.QuadraticFCN(5, 40, var_w=0.2), z1**2 - z2**2 / 2),
    "no readout": (lambda: nets.committee(6, 30, lambda z: z + z**2 / 4), sp.tanh(z1) + 2),
    "windows": (gated_on_windows, z1 + z1**2 / 2),
    "biases": (lambda: fc.LinearCNN(3, 5, 8, var_b=0.5), z1 + sp.Abs(z1)),
}


@pytest.mark.parametrize("name", DEGREE_TWO)
def test_the_closed_form_is_an_instance_of_the_general_equations(name):
    net, teacher = DEGREE_TWO[name][0](), fc.Teacher(DEGREE_TWO[name][1], noise=0.1)
    closed = fc.ek.solve(net, n=60, noise=2, teacher=teacher)
    general = solution(
        saddle(Student(net.layers.channel_sum, teacher), 60, 2, True), closed.info["hidden"]
    )
    for field in ("mse", "gp_mse", "train_mse", "alpha_train", "s"):
        assert getattr(closed, field) == pytest.approx(getattr(general, field), rel=0.01)
    for tensor, Q in closed.overlaps.items():
        assert pytest.approx(general.overlaps[tensor], rel=0.01) == Q
    assert closed.info["error"]["mse"] == pytest.approx(general.info["error"]["mse"], rel=0.25)


@pytest.mark.parametrize("name", DEGREE_TWO)
def test_the_root_meets_the_printed_equations(name):
    net, link = DEGREE_TWO[name][0](), DEGREE_TWO[name][1].subs(sp.tanh(z1), sp.erf(z1))
    found = fc.ek.solve(net, n=60, noise=2, teacher=link, dps=30)
    printed, values = fc.derive.ek_equations(net, teacher=link), found.source | {"s": found.s}
    with mpmath.workdps(40):
        residuals = printed.lambdify("mpmath")(**values)
        assert max(map(abs, np.atleast_1d(residuals))) < 1e-28
    at = {symbol: values[symbol.name] for symbol in printed.arguments}
    for tensor, formulas in printed.overlaps.items():
        assert np.array(formulas.subs(at), float) == pytest.approx(
            found.overlaps[tensor].astype(float)
        )


def test_the_closed_form_prints_with_symbolic_sizes():
    d, C = sp.symbols("d C", integer=True, positive=True)
    printed = fc.derive.ek_equations(nets.gated(d, C), teacher=z1 * z2, finite_n=False)
    _, _, mu, n, noise = printed.arguments
    p = 1 / (C * d**2)
    expected = 1 - noise / n * mu - 2 * C * p * mu / (1 - p * mu**2)
    assert sp.cancel(printed.expr.lhs - printed.expr.rhs - expected) == 0


@pytest.mark.slow
def test_three_filters_in_three_directions_keep_their_covariances_as_unknowns():
    w, v, u = (filters(name, 5, 20) for name in "wvu")
    net, link = (
        fc.Network(over_channels(w * v + v * u / 2 + w**2 / 3, 20) / 20),
        z1 * z2 + z2 * z3 + z1**2,
    )
    found, printed = fc.ek.solve(net, n=40, teacher=link), fc.derive.ek_equations(net, teacher=link)
    given = found.source | {"s": found.s}
    equations = [
        (e.lhs - e.rhs).subs({a: given[a.name] for a in e.free_symbols if a.name in given})
        for e in printed.expr
    ]
    unknowns = sorted(sp.Tuple(*equations).free_symbols, key=str)
    matrix, right = (np.array(part, float) for part in sp.linear_eq_to_matrix(equations, unknowns))
    assert len(equations) > len(unknowns) > 20
    assert matrix @ np.linalg.lstsq(matrix, right)[0] == pytest.approx(right, abs=1e-10)


@pytest.mark.slow
def test_three_filters_agree_with_the_same_channel_written_with_two():
    """Two Gaussian filters in a sum are one."""
    w, v, u = (filters(name, 6, 12) for name in "wvu")
    three = fc.Network(over_channels(readout(12) * sp.erf(w) * (v + u) / sp.sqrt(2), 12))
    found, expected = (
        fc.ek.solve(net, n=30, teacher=z1**2 - 1) for net in (three, nets.glu(6, 12))
    )
    assert (found.mse, found.Q) == pytest.approx((expected.mse, expected.Q), rel=0.01)
    assert 2 * found.overlaps["u"] - 1 == pytest.approx(expected.overlaps["v"], rel=0.01)


def test_each_overlap_has_a_density():
    curve = pickle.loads(
        pickle.dumps(fc.ek.solve(nets.biased(16, 50), n=[300, 1000], teacher=z1 + z1 * z2 / 2))
    )
    gated = fc.ek.solve(nets.gated(10, 8), n=100, teacher=z1 * z2)
    for found, tensor in (curve, "w"), (gated, "v"):
        at = found.grid(tensor=tensor, direction=1)
        density = found.density(at, tensor=tensor, direction=1)
        assert np.trapezoid(density * at**2, at) == pytest.approx(
            found.overlaps[tensor][..., 1], rel=0.01
        )
    ax = fc.plots.overlap_density(gated, [0.1, -0.4, 1], tensor="v", direction=1)
    assert ax.lines[0].get_ydata() == pytest.approx(density)
    plt.close("all")
    for options, message in (
        ({"tensor": "a"}, "tensor must be one of 'w'"),
        ({"direction": 2}, "has 2"),
    ):
        with pytest.raises(ValueError, match=message):
            curve.density(0, **options)


def test_a_few_filters_from_a_prior_are_a_link():
    teacher = fc.Teacher(nets.gated(10, 1), noise=0.1)
    found = fc.ek.solve(nets.gated(10, 8), n=100, teacher=teacher)
    assert (
        found.mse
        == fc.ek.solve(nets.gated(10, 8), n=100, teacher=fc.Teacher(z1 * z2, noise=0.1)).mse
    )


def test_a_learning_curve_is_the_same_solution():
    net, teacher = nets.gated(10, 64), fc.Teacher(z1 * z2, noise=0.1)
    curve = fc.learning_curve(net, teacher, n=[900, 300, 900], noise=0.5, method="ek")
    found = fc.ek.solve(net, n=[900, 300, 900], noise=0.5, teacher=teacher)
    assert (curve.test.tolist(), curve.train.tolist()) == (
        found.mse.tolist(),
        found.train_mse.tolist(),
    )
    assert (curve.overlaps["w"].shape, curve.info["method"]) == ((3, 2), "ek")
    with pytest.raises(ValueError, match="it needs a Teacher"):
        fc.learning_curve(net, (np.eye(10), np.ones(10)), n=[5], method="ek")


def relu(z):
    return sp.Max(z, 0)


def mixed_windows():
    w, x = fc.weights("w", (4, 3)), fc.inputs("x", (2, 3))
    return fc.Network(Sum(sp.tanh(Sum(w[c, s] * x[i, s], (s, 0, 2), (i, 0, 1))), (c, 0, 3)))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: fc.FCN(5, 9, activation=z1 + z1**2 / 4), "cannot be normalised"),
        (lambda: nets.glu(5, 9, gate=relu), "cannot be normalised"),
        (lambda: nets.biased(5, 9, activation=sp.exp), "cannot be normalised"),
        (lambda: fc.MLP(5, (4, 4)), "share the weights w1"),
        (lambda: nets.unit(5), "not a sum over identical channels"),
        (lambda: fc.CNN(3, 4, 9, activation="erf", stride=2, var_b=1), "overlap"),
        (mixed_windows, "mixes its windows"),
        (
            lambda: fc.Network(
                over_channels(sp.tanh(sp.Mul(*(filters(k, 5, 9) for k in "wvup"))), 9)
            ),
            "4 filters",
        ),
    ],
)
def test_a_refusal_names_the_piece_and_the_call_that_works(build, reason):
    assert reason in " ".join(str(build().layers).split("large-data equations: none")[1].split())
    for call in (
        fc.derive.ek_equations,
        lambda net, teacher: fc.ek.solve(net, n=99, teacher=teacher),
    ):
        with pytest.raises(ValueError, match=f"{reason}.*fc.learning_curve"):
            call(build(), teacher=z1)


@pytest.mark.parametrize(
    "activation", ["softplus", "gelu", "elu", z1**3 / (1 + z1**2), sp.exp(-sp.exp(z1))], ids=str
)
def test_a_channel_that_grows_as_the_square_has_equations(activation):
    assert "equations: yes, in order parameters" in str(
        fc.CNN(2, 3, 4, activation=activation, var_b=1).layers
    )


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (z1 + z2 + z3 + z4, "4 directions"),
        (fc.Teacher(nets.glu(5, 9)), "must be a link, or a network"),
        (fc.Teacher(z1, noise=z2), "noise must be a number"),
        (1 / (z1 + z2), "has a pole"),
    ],
)
def test_a_teacher_out_of_reach(teacher, message):
    with pytest.raises(ValueError, match=message):
        fc.ek.solve(nets.glu(5, 9), n=99, teacher=teacher)
