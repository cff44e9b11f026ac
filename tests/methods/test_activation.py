"""``fc.solve`` with an activation that is not polynomial."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.special
import sympy as sp
from sympy import Sum

import fcgp_sym as fc


def closed_form(activation, X):
    """The kernels of Williams, and of Cho and Saul, for unit variances."""
    G = X @ X.T / X.shape[1]
    s = np.diag(G)
    if activation == "erf":
        return 2 / np.pi * np.arcsin(2 * G / np.sqrt(np.outer(1 + 2 * s, 1 + 2 * s)))
    norms = np.sqrt(np.outer(s, s))
    angle = np.arccos(np.clip(G / np.where(norms, norms, 1), -1, 1))
    return norms * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)


def problem(net, n, seed=0):
    rng = np.random.default_rng(seed)
    X, X_test = rng.normal(size=(n, *net.input_shape)), rng.normal(size=(6, *net.input_shape))
    return X, rng.normal(size=(n, *net.output_shape)), X_test


def distance(found, exact):
    return np.linalg.norm(np.subtract(found, exact)) / np.linalg.norm(exact)


@pytest.mark.parametrize("activation", ["erf", "relu"])
@pytest.mark.parametrize(
    ("n", "d", "scale"), [(20, 1, 1), (20, 2, 1e-6), (20, 3, 300), (600, 20, 1)]
)
def test_kernel_matches_closed_forms(activation, n, d, scale):
    X = scale * np.random.default_rng(0).normal(size=(n, d))
    X[0], X[1], X[2], X[3] = 0, X[4], -2 * X[4], X[4] + 1e-4 * X[5]
    net, exact = fc.FCN(d=d, C=3, activation=activation), closed_form(activation, X)
    close = {"rtol": 0, "atol": 1e-11 * exact.max()}
    np.testing.assert_allclose(fc.kernel(net, X), exact, **close)
    np.testing.assert_allclose(fc.kernel(net, X[:7], X), exact[:7], **close)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        (lambda z: sp.Min(1, sp.Max(z, -1)), lambda z: min(1, max(z, -1))),
        (
            lambda z: sp.Piecewise((z, z > 1), (sp.sin(3 * z), True)),
            lambda z: z if z > 1 else np.sin(3 * z),
        ),
        (lambda z: z + sp.tanh(2 * z + 1), lambda z: z + np.tanh(2 * z + 1)),
    ],
)
@pytest.mark.parametrize("angle", [1.0, 0.05])
def test_kernel_of_a_users_activation(activation, function, angle):
    """With a bias, the preactivations are 1.5 a and 1.5 (a cos + b sin) for white a and b."""
    net = fc.CNN(N=1, S=2, C=2, activation=activation, var_w=2, var_b=0.01)
    gram = 2.25 * np.array([[1, np.cos(angle)], [np.cos(angle), 1]]) - 0.01
    found = fc.kernel(net, np.linalg.cholesky(gram)[:, None])[0, 1] - 0.01

    def mean(g, centre, scale):
        kinks = [x for x in (np.array([-1, 1]) - centre) / scale if abs(x) < 9]
        density = lambda x: g(centre + scale * x) * np.exp(-x * x / 2)  # noqa: E731
        return scipy.integrate.quad(density, -9, 9, points=kinks, limit=200)[0] / np.sqrt(2 * np.pi)

    exact = mean(
        lambda z: function(z) * mean(function, z * np.cos(angle), 1.5 * np.sin(angle)), 0, 1.5
    )
    assert found == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_order_two_is_the_gaussian_process(activation):
    net = fc.FCN(d=3, C=5, activation=activation)
    X, y, X_test = problem(net, 12)
    X[0], X[1] = X[2], 0
    K = closed_form(activation, np.vstack([X, X_test]))
    gain = K[12:, :12] @ np.linalg.inv(K[:12, :12] + 1e-3 * np.eye(12))
    mean, std = fc.solve(net, X, y, noise=1e-3, order=2).predict(X_test, return_std=True)
    np.testing.assert_allclose(mean, gain @ y, rtol=1e-7)
    np.testing.assert_allclose(std**2, np.diag(K[12:, 12:] - gain @ K[:12, 12:]), rtol=1e-7)


def with_mean_and_skip(activation):
    i, c, s = sp.symbols("i c s", integer=True)
    a, w = fc.weights("a", (200,), variance=0.005), fc.weights("w", (2, 200), variance=0.5)
    skip, x = fc.weights("skip", (2,), variance=0.1), fc.inputs("x", (2, 2))
    z = Sum((w[s, c] + sp.Rational(1, 2)) * x[i, s], (s, 0, 1))
    pooled = Sum(activation(z) * sp.cos(x[i, 0]) / (i + 1), (i, 0, 1))
    return fc.Network(
        Sum(a[c] * pooled, (c, 0, 199)) + Sum(skip[s] * x[1, s], (s, 0, 1)) + x[0, 0] / 3
    )


TWINS = {
    "FCN": (2, lambda f: fc.FCN(d=3, C=400, activation=f, var_a=0.7)),
    "CNN": (1, lambda f: fc.CNN(N=3, S=2, C=600, activation=f, stride=1, var_b=0.3)),
    "pooling": (2, lambda f: fc.CNN(N=2, S=3, C=400, activation=f, pooling=True)),
    "outputs": (1, lambda f: fc.CNN(N=2, S=2, C=400, activation=f, outputs=2, var_b=0.2)),
    "mean and skip": (1, with_mean_and_skip),
}


def twins(name):
    """A polynomial network, and the same one written with kinks that cancel."""
    power, build = TWINS[name]
    return build(lambda z: z**power), build(lambda z: sp.Max(z, 0) ** power + sp.Min(z, 0) ** power)


@pytest.mark.parametrize("one_loop", [False, True])
@pytest.mark.parametrize("name", TWINS)
def test_a_disguised_polynomial_matches_the_wick_solver(name, one_loop):
    """Each quantity moves from the Gaussian process's by the same amount."""
    plain, disguised = twins(name)
    X, y, X_test = problem(plain, 5)
    gp = fc.solve(plain, X, y, noise=0.5, order=2)
    exact, found = (
        fc.solve(net, X, y, noise=0.5, order=4, one_loop=one_loop) for net in (plain, disguised)
    )
    for quantity in [
        lambda post: post.discrepancy,
        lambda post: post.shift,
        lambda post: post.covariance,
        lambda post: post.predict(X_test),
        lambda post: post.predict(X_test, return_std=True)[1],
        lambda post: post.predict(X_test, return_cov=True)[1],
    ]:
        assert distance(quantity(found) - quantity(gp), quantity(exact) - quantity(gp)) < 0.02
    assert found.info["last_term"] == pytest.approx(exact.info["last_term"], rel=0.02)
    prior = fc.solve(plain, X * 0, y * 0, order=2).weight_covariance
    assert distance(found.weight_covariance - prior, exact.weight_covariance - prior) < 0.05


@pytest.mark.filterwarnings("ignore:.*may be off")
def test_cross_entropy():
    """All three are saddle points, so they share the error that they warn of."""
    plain, disguised = twins("outputs")
    X, _, X_test = problem(plain, 6)
    gp, exact, found = (
        fc.solve(net, X, list("abbaba"), order=order, loss="cross-entropy", **more).predict_proba(
            X_test
        )
        for net, order, more in [(plain, 2, {}), (plain, 4, {}), (disguised, 4, {"nodes": 2**17})]
    )
    assert distance(found - gp, exact - gp) < 0.01


def test_streamed_nodes_mend_the_tables_error():
    """In 10 dimensions the table alone is several percent off, and says so."""
    plain, disguised = (
        fc.FCN(d=10, C=20_000, activation=f)
        for f in (lambda z: z**2, lambda z: sp.Max(z, 0) ** 2 + sp.Min(z, 0) ** 2)
    )
    X, y, X_test = problem(plain, 25)
    points, options = np.vstack([X, X_test]), {"noise": 0.3, "one_loop": True}
    gp, exact = (fc.solve(plain, X, y, order=r, **options).predict(points) for r in (2, 4))
    errors = []
    for nodes in (1, 2**20):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            post = fc.solve(disguised, X, y, order=4, nodes=nodes, **options)
        reported = post.info["integration_error"]
        assert any("raise nodes" in str(w.message) for w in caught) == (reported > 0.05)
        errors.append(distance(post.predict(points) - gp, exact - gp))
        assert errors[-1] < 3 * reported
    assert errors[1] < errors[0] / 3
    np.testing.assert_allclose(post.predict(X), y - post.discrepancy, atol=1e-9)
    np.testing.assert_allclose(post.predict(X[:3]), post.predict(X)[:3], atol=1e-9)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(post)).predict(X[:1]), post.predict(X[:1])
    )


def test_tabulated_units_and_turned_nodes():
    """They serve from 12 dimensions on. The output's bias is in the kernel, but in no channel."""
    options = {"noise": 0.3, "order": 4}
    plain, disguised = (
        fc.CNN(2, 12, 20_000, activation=f, var_b=0.5)
        for f in ("linear", lambda z: sp.Max(z, 0) + sp.Min(z, 0))
    )
    X, y, X_test = problem(plain, 14)
    post = fc.solve(disguised, X, y, nodes=2**20, **options)
    for points in X, X_test, 4 * X_test:  # the last are beyond the table's reach
        gp, exact = (fc.solve(plain, X, y, noise=0.3, order=r).predict(points) for r in (2, 4))
        assert distance(post.predict(points) - gp, exact - gp) < 0.015


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_the_evidence_follows_the_streamed_nodes():
    """In 50 dimensions the table's own nodes are too few."""
    X = np.random.default_rng(0).normal(size=(100, 50))
    exact, found = (
        fc.solve(fc.FCN(50, 1000, activation=f), X, 2 * X[:, 0], noise=0.3, order=4).log_evidence
        for f in ("linear", lambda z: sp.Max(z, 0) + sp.Min(z, 0))
    )
    assert found == pytest.approx(exact, abs=0.03)


def exact_mean(function, C, X, y, noise, X_test):
    """The posterior mean for two points in the plane, by a Fourier integral over their sources."""
    angle = 2 * np.pi * (np.arange(240) + 0.5) / 240
    r, p = np.polynomial.legendre.leggauss(24)
    r = 3.5 * (r + 1)
    p = np.tile(p * r * np.exp(-(r**2) / 2), len(angle))
    w = (np.stack([np.cos(angle), np.sin(angle)])[:, :, None] * r).reshape(2, -1) / np.sqrt(2)
    t = np.stack(np.meshgrid(*2 * [np.arange(-8, 8.1, 0.5)]), axis=-1).reshape(-1, 2)
    g = t @ function(X @ w)
    tilt = np.exp(-(g**2) / (2 * C)) * (p / p.sum())
    one = tilt.sum(axis=1)
    weight = one**C * np.exp(-noise * np.sum(t**2, axis=1) / 2)
    slope = (tilt * g) @ function(X_test @ w).T / one[:, None]
    return (weight * np.sin(t @ y)) @ slope / (weight @ np.cos(t @ y))


@pytest.mark.parametrize(
    ("activation", "function"),
    [("erf", scipy.special.erf), ("tanh", np.tanh), ("relu", lambda z: np.maximum(z, 0))],
)
def test_one_loop_leaves_an_error_of_second_order(activation, function):
    X, y = np.array([[1.0, 0.3], [-0.4, 1.2]]), np.array([1.3, -0.4])
    points = np.vstack([X, [[0.8, -1.0], [-1.5, -0.2]]])
    errors = []
    for C in (16, 64):
        net, exact = (
            fc.FCN(d=2, C=C, activation=activation),
            exact_mean(function, C, X, y, 0.5, points),
        )
        posts = (fc.solve(net, X, y, noise=0.5, order=r, one_loop=True) for r in (2, 4))
        errors.append([distance(post.predict(points), exact) for post in posts])
    gp, loop = np.divide(*errors)
    assert 3.3 < gp < 4.5
    assert loop > 10
    assert errors[1][1] < errors[1][0] / 10


@pytest.mark.filterwarnings("ignore:.*its standard deviation by")
def test_awkward_data():
    net = fc.FCN(d=2, C=200, activation="relu")
    X, y, X_test = problem(net, 4)
    for inputs, targets, noise in [
        (X[:1], y[:1], 1),
        (X[[0, 0, 1]], y[:3], 0.1),
        (X, y / 30, 1e-8),
    ]:
        post = fc.solve(net, inputs, targets, noise=noise, order=4, one_loop=True)
        gp = fc.solve(net, inputs, targets, noise=noise, order=2)
        found, near = (p.predict(X_test, return_std=True) for p in (post, gp))
        assert 0 < distance(found, near) < 0.1
    for inputs, targets in [(X, 0 * y), (0 * X, y)]:
        assert not fc.solve(net, inputs, targets, order=4, one_loop=True).predict(X_test).any()
    big = fc.solve(net, 1e5 * X, 1e5 * y, noise=1e10, order=4).predict(1e5 * X_test)
    np.testing.assert_allclose(big / 1e5, fc.solve(net, X, y, order=4).predict(X_test), rtol=1e-6)
    with pytest.warns(fc.ApproximationWarning, match="raise noise"):
        fc.solve(net, X[[0, 0]], y[[0, 0]], noise=1e-13, order=2)


def test_refusals():
    c, s = sp.symbols("c s", integer=True)
    a, w, x = fc.weights("a", (2,)), fc.weights("w", (2, 2)), fc.inputs("x", (2,))
    z, erf = Sum(w[c, s] * x[s], (s, 0, 1)), fc.FCN(d=2, C=2, activation="erf")
    X, y, _ = problem(erf, 3)
    for net, options, message in [
        (erf, {}, "Pass order=4"),
        (erf, {"order": 6}, "Pass order=4"),
        (erf, {"order": 4, "nodes": 0}, "nodes must be an integer"),
        (
            fc.FCN(d=2, C=900, activation="erf"),
            {"order": 4, "nodes": 10**15},
            "nodes must be at most",
        ),
        (fc.Network(sp.tanh(Sum(a[c] * z, (c, 0, 1)))), {"order": 4}, "two layers"),
        (
            fc.Network(Sum(a[c] * w[c, 0] * sp.tanh(z), (c, 0, 1))),
            {"order": 4},
            "two layers",
        ),
        (fc.FCN(d=2, C=2, activation=sp.exp, var_w=4000), {"order": 2}, "rescale"),
    ]:
        with pytest.raises(ValueError, match=message):
            fc.solve(net, X, y, method="saddle", **options)
    with pytest.raises(ValueError, match=r"Order 4 on 200,000 points would need about .* GB"):
        fc.solve(erf, np.ones((200_000, 2)), np.ones(200_000), order=4)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_against_sampling(activation):
    net = fc.CNN(N=2, S=3, C=16, activation=activation)
    X, y, X_test = problem(net, 6)
    exact = fc.sample(net, X, 1.5 * y, noise=0.5, draws=10_000).predict(X_test)
    gp, loop = (
        distance(
            fc.solve(net, X, 1.5 * y, noise=0.5, order=r, one_loop=True).predict(X_test), exact
        )
        for r in (2, 4)
    )
    assert loop < gp / 2
