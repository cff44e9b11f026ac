"""The self-consistent solution against the written-out formula, quadrature and sampling."""

import pickle
import warnings

import numpy as np
import pytest
from oracles import POLYNOMIAL, SMOOTH, dense_cgf, forward, gauss_hermite, teacher_data

import fcgp_sym as fc
from fcgp_sym import self_consistent
from fcgp_sym._codegen.forms import channel_form
from fcgp_sym._methods.self_consistent_channels import Channels, Fields, Forms
from fcgp_sym.derive._narrow.self_consistent import self_consistent_equations

SUPPORTED = {
    "plain": fc.LinearCNN(N=2, S=3, C=2, var_a=1.5, var_w=0.8),
    "overlapping": fc.LinearCNN(N=3, S=2, C=2, stride=1),
    "biases": fc.LinearCNN(N=2, S=2, C=3, var_b=0.5),
    "pooling": fc.LinearCNN(N=3, S=2, C=2, pooling=True),
    "image": fc.LinearCNN2D(N=2, S=2, C=2, stride=1),
    "outputs": fc.LinearCNN(N=2, S=2, C=3, outputs=2, var_b=0.3),
    "quadratic FCN": fc.QuadraticFCN(d=3, M=2, var_w=1.3),
}


def alphas(result, X, y, a, w, norm):
    return 1 - y @ result.predict(X) / (y @ y), 1 - result.predict([np.outer(a, w)])[0] / norm


def read(net, X):
    """The forms as the solver holds them, as whole matrices, and the terms beside them."""
    R, b, offset = channel_form(net)(X)
    A = Forms(R, channel_form(net).sizes)
    return A, np.array([A("source", u=unit) for unit in np.eye(len(R))]), b, offset


@pytest.mark.parametrize("name", SUPPORTED)
def test_form_gives_the_prior_mean_and_kernel(name):
    net = SUPPORTED[name]
    X = np.random.default_rng(0).normal(size=(3, *net.input_shape))
    (A, dense, b, offset), C = read(net, X), channel_form(net).channels
    identity = np.eye(dense.shape[1])
    _, mean, kernel, _ = dense_cgf(net, X)(np.zeros(len(dense)))
    np.testing.assert_allclose(C * A("mean", M=identity) + offset, mean, atol=1e-12)
    np.testing.assert_allclose(
        A.response((C,), [identity]) @ A.flat.T + b @ b.T, kernel, atol=1e-12
    )


@pytest.mark.parametrize("name", ["plain", "quadratic FCN"])
def test_equations_make_the_free_energy_stationary(name):
    net, rng = SUPPORTED[name], np.random.default_rng(0)
    (A, dense, _, _), y = read(net, rng.normal(size=(5, *net.input_shape))), rng.normal(size=5)
    size = dense.shape[1]
    identity = np.eye(size)

    def parts(m, *G):
        K = np.eye(5) + sum(2 * np.einsum("aij,bji->ab", dense @ g, dense @ g) for g in G)
        return y - np.tensordot(dense, np.outer(m, m) + sum(G), 2), K, 2 * dense @ m

    def free_energy(m, *G):
        error, K, J = parts(m, *G)
        entropy = sum(np.linalg.slogdet(g[1:, 1:])[1] for g in G)
        loop = np.linalg.slogdet(K)[1] + np.trace(J.T @ np.linalg.solve(K, J) @ G[0])
        return (m @ m + np.trace(sum(G)) - entropy + error @ error + loop) / 2

    start = Fields(np.zeros(5), np.zeros((2, size, size)), np.zeros(size))
    solution = Channels(A, y, (1, 1), identity[:, 1:], 1.5 * identity[0]).solve(start)
    point = [solution.moments.m, *solution.moments.G]
    assert solution.free_energy == pytest.approx(free_energy(*point))
    for _ in range(5):
        m, *G = (np.pad(rng.normal(size=np.subtract(p.shape, 1)), (1, 0)) for p in point)
        step = [1e-5 * m, *(1e-5 * (g + g.T) for g in G)]
        up, down = (free_energy(*map(move, point, step)) for move in (np.add, np.subtract))
        assert abs(up - down) / 2e-5 < 0.01

    # The printed equations hold there too, across the pinned direction.
    (m, G, _), (u, K, J) = point, parts(*point)
    D = np.linalg.inv(K)
    arrays = {"A": dense, "D": D, "G": G, "J": J, "W": D - D @ J @ G @ J.T @ D, "m": m, "u": u}
    for backend in ("numpy", "mpmath"):
        P, mean = self_consistent_equations(net).lambdify(backend)(**arrays)
        np.testing.assert_allclose((P @ G)[1:, 1:].astype(float), identity[1:, 1:], atol=3e-3)
        np.testing.assert_allclose(mean[1:].astype(float), m[1:], atol=3e-3)


def test_derivation_marks_what_it_assumes():
    derivation = self_consistent_equations(fc.QuadraticFCN())
    assert [bool(step.assumed) for step in derivation.steps] == [0, 0, 1, 0, 1, 0, 1, 0]
    assert str(pickle.loads(pickle.dumps(derivation))) == str(derivation)
    with pytest.raises(ValueError, match="not polynomial"):
        self_consistent_equations(fc.FCN(activation="erf"))


@pytest.mark.parametrize("name", [*SUPPORTED, "pinned"])
def test_weight_covariance_without_data_is_the_prior(name):
    net = SUPPORTED.get(name, fc.LinearCNN(2, 3, 1, var_w=0.3, var_b=2))
    X, hidden = np.ones((1, *net.input_shape)), net.layers.hidden
    found = self_consistent(net, X, np.ones((1, *net.output_shape)), noise=1e9).weight_covariance
    prior = float(hidden.fan_in * hidden.weights.variance)
    np.testing.assert_allclose(found, prior * np.eye(int(hidden.fan_in)), atol=0.01 * prior)


@pytest.mark.parametrize("name", ["image", "biases", "pooling"])
def test_weight_covariance_of_a_wide_network_is_one_loop(name):
    net = {
        "image": fc.LinearCNN2D(N=2, S=2, C=200, stride=1, var_w=0.6),
        "biases": fc.LinearCNN(N=2, S=3, C=200, var_w=1.7, var_b=0.5, outputs=2),
        "pooling": fc.LinearCNN(N=3, S=2, C=200, var_a=2, var_w=0.4, pooling=True),
    }[name]
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8, *net.input_shape)), 2 * rng.normal(size=(8, *net.output_shape))
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        expected = fc.solve(net, X, y, one_loop=True).weight_covariance
    prior = fc.solve(net, X, 0 * y, noise=1e12).weight_covariance
    found = self_consistent(net, X, y).weight_covariance
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected - prior)


@pytest.mark.parametrize("name", ["two channels", "biases", "pooling", "quadratic FCN"])
def test_near_quadrature_even_with_one_or_two_channels(name):
    net, rng = POLYNOMIAL[name], np.random.default_rng(1)
    X, y = rng.normal(size=(6, *net.input_shape)), rng.normal(size=3) + 1
    theta, p = gauss_hermite(net, 24 if name == "quadratic FCN" else 8)
    f = forward(net, theta, X)
    p = p * np.exp(-np.sum((f[:, :3] - y) ** 2, 1) / 4)
    exact = p @ f / p.sum()
    found = self_consistent(net, X[:3], y, noise=2).predict(X)
    deviation = np.sqrt(p @ (f - exact) ** 2 / p.sum())
    assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(deviation)


# Exact values, by Gibbs sampling with a separate program; they are good to about 0.003.
@pytest.mark.parametrize(
    ("S", "n", "norm", "C", "train", "test", "Q"),
    [
        (15, 62, 1, 2, 0.407, 0.610, 4.42),
        (15, 62, 1, 8, 0.451, 0.794, 1.59),
        (15, 62, 1, 128, 0.444, 0.848, 1.03),
        (30, 200, 3, 2, 0.104, 0.156, 54.1),
        pytest.param(30, 200, 3, 8, 0.182, 0.353, 21.1, marks=pytest.mark.slow),
        pytest.param(30, 200, 3, 32, 0.311, 0.651, 6.10, marks=pytest.mark.slow),
        pytest.param(60, 650, 3, 8, 0.100, 0.166, 53.6, marks=pytest.mark.slow),
        pytest.param(60, 650, 3, 32, 0.184, 0.368, 20.6, marks=pytest.mark.slow),
    ],
)
def test_within_three_percent_of_exact_sampling(S, n, norm, C, train, test, Q):
    X, y, a, w = teacher_data(S, n, norm)
    found = self_consistent(fc.LinearCNN(S, S, C), X, y)
    assert alphas(found, X, y, a, w, norm) == pytest.approx((train, test), rel=0.03)
    assert w @ found.weight_covariance @ w == pytest.approx(Q, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 5))
def test_other_data(seed):
    net, (X, y, a, w) = fc.LinearCNN(15, 15, 2), teacher_data(15, 62, seed=seed)
    exact = alphas(fc.sample(net, X, y, draws=4000), X, y, a, w, 1)
    assert alphas(self_consistent(net, X, y), X, y, a, w, 1) == pytest.approx(exact, rel=0.03)


def test_wide_network_is_the_gp():
    X, y, _, _ = teacher_data(3, 6)
    K = np.einsum("nis,mis->nm", X, X) / 9
    found = pickle.loads(pickle.dumps(self_consistent(fc.LinearCNN(3, 3, 10**5), X, y, noise=0.3)))
    expected = 0.3 * np.linalg.solve(K + 0.3 * np.eye(6), y)
    np.testing.assert_allclose(found.discrepancy, expected, atol=1e-4)


def test_repeated_points_tiny_noise_and_zero_targets():
    net, (X, y, _, _) = fc.LinearCNN(3, 3, 4), teacher_data(3, 5)
    twice = self_consistent(net, np.r_[X, X], np.r_[y, y], noise=2e-10)
    once = self_consistent(net, X, y, noise=1e-10)
    np.testing.assert_allclose(once.discrepancy, 0, atol=1e-5)
    np.testing.assert_allclose(twice.predict(X.mT), once.predict(X.mT), atol=1e-4)
    np.testing.assert_allclose(self_consistent(net, X[:1], [0]).predict(X), 0, atol=1e-6)


def test_warns_when_features_outnumber_channels():
    X, _, _, _ = teacher_data(5, 30)
    with pytest.warns(fc.ApproximationWarning, match="several features from few channels"):
        self_consistent(fc.LinearCNN(5, 5, 2), X, 2 * np.trace(X[:, :3, :3], axis1=1, axis2=2))


@pytest.mark.parametrize("name", ["deep FCN", "weights with a mean", "diagonal", "erf"])
def test_refuses_other_networks(name):
    net = (POLYNOMIAL | SMOOTH)[name]
    with pytest.raises(ValueError, match="net must be a sum over identical channels"):
        self_consistent(net, np.ones((2, *net.input_shape)), [1, 2])


@pytest.mark.parametrize("size", [1e-2, 1e-12])
def test_small_targets_get_the_linear_response(size):
    X, y, _, _ = teacher_data(S=4, n=50, norm=size)
    net = fc.LinearCNN(4, 4, 16)
    expected = fc.solve(net, X, y, one_loop=True).predict(X)
    found = fc.self_consistent(net, X, y).predict(X)
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def test_warns_when_the_data_only_squeeze_the_weights():
    X, y, _, _ = teacher_data(S=4, n=40, norm=0.01)
    with pytest.warns(fc.ApproximationWarning, match="squeeze"):
        fc.self_consistent(fc.LinearCNN(4, 4, 4), X, y, noise=1e-3)
