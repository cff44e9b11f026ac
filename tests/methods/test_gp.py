"""``method="gp"`` against a Gaussian process in NumPy."""

import pickle

import numpy as np
import pytest
import scipy.stats
import sympy as sp
from sklearn.datasets import load_wine
from sympy import Sum

import fcgp_sym as fc

c, s, k = sp.symbols("c s k", integer=True)


def data(net, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n + 4, *net.input_shape)), rng.normal(size=(n, *net.output_shape))


def exact(K, mean, y, noise):
    """The mean and the covariance at all points, and the evidence; y is on the first ones."""
    n, y = y.size, y.ravel()
    total = K[:n, :n] + noise * np.eye(n)
    gain = np.linalg.solve(total, K[:n]).T
    evidence = scipy.stats.multivariate_normal(mean[:n], total).logpdf(y)
    return mean + gain @ (y - mean[:n]), K - gain @ K[:n], evidence


def shared_bias():
    a, w, x = fc.weights("a", (2, 5)), fc.weights("w", (5, 3)), fc.inputs("x", (3,))
    hidden = Sum(a[k, c] * sp.tanh(Sum(w[c, s] * x[s], (s, 0, 2))), (c, 0, 4))
    return fc.Network(hidden + fc.weights("b", ()) + (k + 1) * x[0], output=(k, 0, 1))


@pytest.mark.parametrize(
    ("net", "prior"),
    [
        (fc.MLP(3, (9, 9, 9), var_b=0.1), 0),
        (fc.MLP(3, (9, 9), activation="relu", outputs=3), 0),
        (fc.DeepCNN(5, (4, 4), activation="erf", pooling=True), 0),
        (fc.LinearCNN(2, 3, 4), 0),
        (fc.FCN(40, 9, activation=lambda z: z**3), 0),
        (shared_bias(), [1, 2]),
    ],
    ids=["deep", "outputs", "pooling", "features", "cubic", "shared bias"],
)
def test_every_member(net, prior):
    (X, y), noise, H = data(net, 7), 0.2, int(np.prod(net.output_shape))
    K = fc.kernel(net, X)
    K = K.reshape(11 * H, -1) if K.ndim == 4 else np.kron(K, np.eye(H))
    offset = np.outer(X.reshape(11, -1)[:, 0], np.broadcast_to(prior, H)).ravel()
    mean, covariance, evidence = exact(K, offset, y, noise)
    post = pickle.loads(pickle.dumps(fc.solve(net, X[:7], y, noise=noise, method="gp")))
    old, new = slice(7 * H), slice(7 * H, None)
    for found, wanted in [
        (post.predict(X), mean),
        (post.predict(X[7:], return_std=True)[1] ** 2, covariance.diagonal()[new]),
        (post.predict(X[7:], return_cov=True)[1], covariance[new, new]),
        (post.covariance, covariance[old, old]),
        (y - post.discrepancy, mean[old]),
        (post.shift, offset[old]),
        (post.log_evidence, evidence),
    ]:
        np.testing.assert_allclose(np.ravel(found), np.ravel(wanted), rtol=1e-8, atol=1e-10)
    assert post.info["method"] == "gp"
    assert post.validity().correction == 0


def test_no_noise():
    net = fc.FCN(3, 8, activation="erf")
    X, y = data(net, 8)
    post = fc.solve(net, X[:8], y, noise=0, order=2)
    mean, std = post.predict(X, return_std=True)
    np.testing.assert_allclose(mean, exact(fc.kernel(net, X), np.zeros(12), y, 0)[0], rtol=1e-8)
    assert std[:8].max() < 1e-6 < std[8:].min()
    twice = fc.solve(net, X[[0, 0, 1]], y[[0, 0, 1]], noise=0, method="gp")
    np.testing.assert_allclose(twice.predict(X[:2]), y[:2])
    with pytest.raises(ValueError, match="full rank"):
        fc.solve(net, X[[0, 0, 1]], y[:3], noise=0, method="gp")


def test_a_repeated_point_at_tiny_noise():
    """It acts as one point, with the mean of the two targets and half the noise."""
    net, noise = fc.MLP(3, (4, 4)), 1e-14
    X, y = data(net, 3)
    with pytest.warns(fc.ApproximationWarning, match="raise noise"):
        post = fc.solve(net, X[[0, 0, 1]], y, noise=noise, method="gp")
    mean = exact(fc.kernel(net, X), np.zeros(7), np.array([y[:2].mean(), y[2]]), 0)[0]
    np.testing.assert_allclose(post.predict(X), mean, rtol=1e-7)
    assert post.log_evidence == pytest.approx(-((y[0] - y[1]) ** 2) / (4 * noise), rel=1e-6)


def test_order_two_of_a_deep_polynomial_is_its_exact_covariance():
    net, x = fc.MLP(1, (2, 2), activation="quadratic"), np.ones((1, 1))
    # The second layer has the variance v = mean of two z^4, and E f^2 = 3 E v^2.
    for options, K in ({"order": 2}, 3 * (9 + 96 / 2)), ({"method": "gp"}, 3 * 9):
        assert fc.solve(net, x, [1], **options).discrepancy == pytest.approx(1 / (K + 1))


@pytest.mark.parametrize("activation", ["erf", "tanh", "softplus", sp.cos])
def test_unscaled_data(activation):
    X, label = load_wine(return_X_y=True)
    X, y, net = X[::6], label[::6], fc.FCN(13, 99, activation=activation)
    function = {"erf": scipy.special.erf, "tanh": np.tanh, "softplus": lambda h: np.logaddexp(0, h)}
    z = X @ np.random.default_rng(0).normal(size=(13, 40_000)) / np.sqrt(13)
    units, K = function.get(activation, np.cos)(z), fc.kernel(net, X)
    np.testing.assert_allclose(K, units @ units.T / 40_000, atol=0.03 * K.max())
    assert np.linalg.eigvalsh(K)[0] > 0
    np.testing.assert_allclose(
        fc.solve(net, X, y, order=2).predict(X), exact(K, 0 * y, y, 1)[0], atol=1e-7
    )


def test_a_polynomial_needs_no_table_of_features():
    X = np.random.default_rng(0).normal(size=(20, 3000))
    K = 2 / 900 * (X @ X.T) ** 2
    post = fc.solve(fc.QuadraticFCN(3000, 900), X, X[:, 0], order=2)
    np.testing.assert_allclose(post.predict(X), exact(K, np.zeros(20), X[:, 0], 1)[0], atol=1e-8)


def test_floor():
    net = fc.FCN(3, 4, activation=sp.floor)
    X = data(net, 2)[0]
    units = np.floor(X @ np.random.default_rng(1).normal(size=(3, 200_000)) / np.sqrt(3))
    np.testing.assert_allclose(fc.kernel(net, X), units @ units.T / 200_000, atol=0.015)


def test_monte_carlo_reports_its_error():
    """Over seeds, the predictions scatter as much as it says."""
    net = fc.Attention(3, 2, 2)
    X, y = data(net, 12)
    y = X[:12, :, 0].mean(axis=1) + y / 5
    posts = [
        fc.solve(net, X[:12], y, noise=0.05, method="gp", draws=2048, seed=i) for i in range(6)
    ]
    means = np.array([post.predict(X[12:]) for post in posts])
    scatter = np.linalg.norm(means.std(axis=0, ddof=1)) / np.linalg.norm(means.mean(axis=0))
    assert posts[0].info["draws"] == 2048
    assert 0.01 < posts[0].info["kernel_error"] < 0.1
    assert 0.3 < scatter / posts[0].info["integration_error"] < 2
    np.testing.assert_allclose(posts[0].predict(X[:12]), y - posts[0].discrepancy, atol=1e-9)
    with pytest.raises(ValueError, match=r"exp.* is not a function of one preactivation.*'gp'"):
        fc.derive.kernel_recursion(net)
