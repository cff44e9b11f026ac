"""Classification, against the dense Gaussian integral and scikit-learn."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import sympy as sp
from oracles import dense_cgf
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression

import fcgp_sym as fc
from fcgp_sym._posterior.softmax import Softmax, logits

pytestmark = pytest.mark.filterwarnings("ignore:Method .* may be off")


@pytest.mark.parametrize("n", [2, 15])
def test_solution_is_stationary_in_the_dense_integral(n):
    net, rng = fc.LinearCNN(2, 2, 1, outputs=3), np.random.default_rng(0)
    X, y = 3 * rng.normal(size=(n, 2, 2)), np.arange(n) % 3
    post = fc.solve(net, X, y, loss="cross-entropy", noise=0.5, method="saddle")
    f = dense_cgf(net, X)(post.discrepancy / 0.5)[1].reshape(n, 3)
    np.testing.assert_allclose(post.decision_function(X), f, atol=1e-7)
    np.testing.assert_allclose(
        post.discrepancy, np.eye(3)[y] - scipy.special.softmax(f, axis=1), atol=1e-8
    )


@pytest.mark.parametrize(("classes", "outputs"), [(4, 4), (2, None)])
def test_wide_limit_is_logistic_regression(classes, outputs):
    X, y = load_digits(n_class=classes, return_X_y=True)
    net = fc.LinearCNN(8, 8, 10**10, outputs=outputs)
    post = fc.solve(net, X[:200], y[:200], loss="cross-entropy", method="saddle")
    # The peer's default penalty is a prior of variance one; the inputs carry the 1 / 64.
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    peer.fit(X[:200] / 8, y[:200])
    expected = peer.predict_proba(X[200:] / 8)
    np.testing.assert_allclose(post.predict_proba(X[200:], averaged=False), expected, atol=1e-6)
    assert np.mean(post.predict(X[200:]) == peer.predict(X[200:] / 8)) > 0.99


def test_labels_come_back_as_given():
    X, labels = 5 * np.eye(3).repeat(2, axis=0), np.array(["owl", "cat", "elk"]).repeat(2)
    post = fc.solve(
        fc.LinearCNN(1, 3, 2, outputs=3), X, labels.tolist(), loss="cross-entropy", method="saddle"
    )
    assert post.classes.tolist() == ["cat", "elk", "owl"]
    np.testing.assert_array_equal(post.predict(X), labels)


def test_separable_data_with_a_weak_prior():
    X, y = load_digits(n_class=3, return_X_y=True)
    post = fc.solve(
        fc.LinearCNN(8, 8, 2, outputs=3),
        X[:90],
        y[:90],
        loss="cross-entropy",
        noise=1e-6,
        method="saddle",
    )
    assert np.abs(post.discrepancy).max() < 1e-4
    assert np.mean(post.predict(X[90:]) == y[90:]) > 0.85


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 3], {}, "outputs=4"),
        ([0, 1, 2], {}, "one class label for each"),
        ([0, 1, np.nan, 2], {}, "missing labels"),
        (["a", None, "b", "c"], {}, "missing labels"),
        ([0, 1, 2, 0], {"method": "one-loop", "one_loop": True}, "loss='mse' only"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        fc.solve(
            fc.LinearCNN(2, 2, 2, outputs=3),
            np.eye(4),
            y,
            loss="cross-entropy",
            **{"method": "saddle"} | options,
        )


def test_a_class_has_no_spread():
    post = fc.solve(
        fc.LinearCNN(2, 2, 2), np.eye(4), [0, 1, 1, 0], loss="cross-entropy", method="saddle"
    )
    with pytest.raises(ValueError, match="predict_proba"):
        post.predict(np.eye(4), return_std=True)
    with pytest.raises(ValueError, match="averaged must be"):
        post.predict_proba(np.eye(4), averaged="yes")


def laplace(K, f, y, noise):
    """The covariance on all of K's rows, and the loss and log determinant, at the mode f."""
    p = scipy.special.softmax(logits(f), axis=1)
    W = scipy.linalg.block_diag(
        *((np.diag(q) - np.outer(q, q))[-f.shape[1] :, -f.shape[1] :] for q in p)
    )
    B = np.eye(f.size) + W @ K[: f.size, : f.size] / noise
    covariance = K - K[:, : f.size] @ np.linalg.solve(B, W / noise) @ K[: f.size]
    return covariance, np.log(p[np.arange(len(y)), y]).sum() / noise - np.linalg.slogdet(B)[1] / 2


def assert_spread(post, X, covariance):
    mean, found = post.decision_function(X, return_cov=True)
    np.testing.assert_allclose(found, covariance, atol=1e-7)
    std = post.decision_function(X, return_std=True)[1]
    np.testing.assert_allclose(std.ravel() ** 2, covariance.diagonal(), atol=1e-7)
    rows = post.discrepancy.size
    np.testing.assert_allclose(post.covariance, covariance[:rows, :rows], atol=1e-7)
    draws = np.random.default_rng(0).multivariate_normal(mean.ravel(), covariance, 40_000)
    p = scipy.special.softmax(logits(draws.reshape(40_000 * len(X), -1)), axis=1)
    expected = p.reshape(40_000, len(X), -1).mean(axis=0)
    np.testing.assert_allclose(post.predict_proba(X, averaged=True), expected, atol=0.008)


@pytest.mark.parametrize(("n", "outputs"), [(3, 3), (9, 3), (6, None)])
def test_saddle_has_the_gaussian_integral_around_it(n, outputs):
    net, rng = fc.LinearCNN(2, 2, 2, outputs=outputs, var_b=0.3), np.random.default_rng(0)
    X, y = 2 * rng.normal(size=(n + 2, 2, 2)), np.arange(n) % (outputs or 2)
    post = fc.solve(net, X[:n], y, loss="cross-entropy", noise=0.5, method="saddle")
    u = np.zeros((n + 2, outputs or 1))
    u[:n] = post.discrepancy.reshape(n, -1) / 0.5
    F, f, K, _ = dense_cgf(net, X)(u)
    covariance, evidence = laplace(K, f.reshape(u.shape)[:n], y, 0.5)
    assert_spread(post, X, covariance)
    assert post.log_evidence == pytest.approx(F - u.ravel() @ f + evidence, abs=1e-7)
    plain = scipy.special.softmax(logits(f.reshape(u.shape)), axis=1)
    np.testing.assert_allclose(post.predict_proba(X, averaged=False), plain, atol=1e-7)


def correlated_outputs():
    k, c, s = sp.symbols("k c s", integer=True)
    a, w, x = fc.weights("a", (5,), variance=0.5), fc.weights("w", (5, 3)), fc.inputs("x", (3,))
    hidden = sp.Sum(a[c] * sp.erf(sp.Sum(w[c, s] * x[s], (s, 0, 2))), (c, 0, 4))
    return fc.Network((k - 1) * hidden + fc.weights("b", (3,))[k] + k * x[0], output=(k, 0, 2))


@pytest.mark.parametrize("name", ["one output", "two outputs", "deep", "correlated"])
def test_gp_is_laplaces_approximation(name):
    net = {
        "one output": lambda: fc.FCN(3, 9, activation="relu", var_a=4),
        "two outputs": lambda: fc.MLP(3, (9,), activation="erf", outputs=2),
        "deep": lambda: fc.MLP(3, (9, 9), activation="tanh", var_a=9, var_b=0.2, outputs=4),
        "correlated": correlated_outputs,
    }[name]()
    X, outputs = np.random.default_rng(0).normal(size=(10, 3)), int(np.prod(net.output_shape))
    X[1], y = X[0], np.arange(8) % max(outputs, 2)
    post = fc.solve(net, X[:8], y, loss="cross-entropy", noise=0.4, method="gp")
    K = fc.kernel(net, X)
    K = np.kron(K, np.eye(outputs)) if K.ndim == 2 else K.reshape(10 * outputs, -1)
    prior = np.outer(X[:, 0], np.arange(outputs)) * (name == "correlated")
    f, u = post.decision_function(X).reshape(10, -1), post.discrepancy.ravel() / 0.4
    missed = np.eye(max(outputs, 2))[y] - scipy.special.softmax(logits(f[:8]), axis=1)
    np.testing.assert_allclose(0.4 * u, missed[:, -outputs:].ravel(), atol=1e-8)
    np.testing.assert_allclose((f - prior).ravel(), K[:, : u.size] @ u, atol=1e-7)
    covariance, evidence = laplace(K, f[:8], y, 0.4)
    assert_spread(post, X, covariance)
    assert post.log_evidence == pytest.approx(evidence - u @ (f - prior)[:8].ravel() / 2, abs=1e-7)
    copy = pickle.loads(pickle.dumps(post))
    np.testing.assert_array_equal(copy.predict_proba(X), post.predict_proba(X, averaged=True))


@pytest.mark.parametrize("n", [60, 400])
def test_gp_against_scikit_learn(n):
    X, y = load_breast_cancer(return_X_y=True)
    net, X = fc.FCN(30, 50, activation="erf", var_a=20), (X - X.mean(0)) / X.std(0)
    post, K = fc.solve(net, X[:n], y[:n], loss="cross-entropy", method="gp"), fc.kernel(net, X)

    class Given(RBF):
        def __call__(self, rows, columns=None, eval_gradient=False):
            sides = rows, rows if columns is None else columns
            return K[np.ix_(*(side[:, 0].astype(int) for side in sides))]

        def diag(self, rows):
            return K.diagonal()[rows[:, 0].astype(int)]

    index = np.arange(len(X))[:, None]
    peer = GaussianProcessClassifier(Given(), optimizer=None)
    peer.fit(index[:n], y[:n])
    assert post.log_evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-6)
    np.testing.assert_allclose(post.predict_proba(X[n:]), peer.predict_proba(index[n:]), atol=1e-3)


@pytest.mark.parametrize("noise", [1e-8, 1e6])
def test_gp_on_unscaled_data_at_any_noise(noise):
    X, y = load_wine(return_X_y=True)
    net = fc.MLP(13, (32,), activation="relu", var_b=1, outputs=3)
    post = fc.solve(net, X[::4], y[::4], loss="cross-entropy", noise=noise, method="gp")
    assert np.allclose(post.predict_proba(X).sum(axis=1), 1)
    assert (np.abs(post.discrepancy).max() < 1e-4) == (noise < 1)
    assert -np.inf < post.log_evidence < 0


def test_skew_is_the_first_correction_to_the_mean_discrepancy():
    rng = np.random.default_rng(0)
    for outputs in (1, 3):
        f, root = rng.normal(size=(1, outputs)), 1e-2 * rng.normal(size=(outputs, outputs))
        moved = Softmax(f + np.vstack([root, -root]), np.zeros(2 * outputs, int)).discrepancy
        at = Softmax(f, np.zeros(1, int))
        expected = (moved - at.discrepancy).sum(axis=0) / 2
        np.testing.assert_allclose(at.skew((root.T @ root)[None])[0], expected, rtol=1e-3)


@pytest.mark.parametrize("scale", [0.2, 0.4])
def test_the_error_is_the_losses_first_correction(scale):
    """On one input a wide network is one Gaussian slope, whose posterior is a plain integral."""
    x, y = scale * np.array([1, -2, 3, 1.5, -1]), np.array([1, 0, 1, 1, 0])
    slopes = np.linspace(-10, 10, 2001)
    p = np.exp(-(slopes**2) / 2) * scipy.special.expit(np.outer(slopes, x * (2 * y - 1))).prod(1)
    mean = np.average(slopes, weights=p)
    exact = {"mean": mean, "std": np.average((slopes - mean) ** 2, weights=p) ** 0.5}
    post = fc.solve(fc.LinearCNN(1, 1, 10**8), x[:, None], y, loss="cross-entropy", method="saddle")
    for key, found in zip(exact, post.decision_function([[1]], return_std=True), strict=True):
        assert post.info["error"][key] == pytest.approx(abs(exact[key] / found[0] - 1), rel=0.4)


DIGITS = {
    "C = 4": lambda: fc.LinearCNN(8, 8, 4, outputs=10),
    "C = 32": lambda: fc.LinearCNN(8, 8, 32, outputs=10),
    "erf": lambda: fc.MLP(64, (32,), activation="erf", var_a=4, outputs=10),
}


@pytest.mark.parametrize(
    ("name", "method", "figures"),
    [
        pytest.param("C = 4", "saddle", (32, 26.5, 15, 10.3), id="C=4"),
        pytest.param("C = 32", "saddle", (8, 6.3, 4, 1.9), id="C=32"),
        pytest.param("erf", "gp", (24.6, 13.5, 3.2, 6.4), id="erf"),
    ],
)
def test_digits_against_sampling(stored, name, method, figures):
    """The errors of the logits' mean and std, and of the plain and the averaged probabilities."""
    X, y = load_digits(return_X_y=True)
    net, X, y, X_test = DIGITS[name](), X[:100] / 8, y[:100], X[1000:1030] / 8

    def run():
        draws = fc.sample(net, X, y, loss="cross-entropy", draws=1000)
        mean, std = draws.decision_function(X_test, return_std=True)
        p, error = draws.predict_proba(X_test), draws.standard_error(X_test)
        found = {"mean": mean, "std": std, "p": p, "error": error}
        return {key: value.round(4) for key, value in found.items()}

    sampled, post = stored(run), fc.solve(net, X, y, loss="cross-entropy", method=method)
    latent = zip(("mean", "std"), post.decision_function(X_test, return_std=True), strict=True)
    errors = {k: np.linalg.norm(v - sampled[k]) / np.linalg.norm(sampled[k]) for k, v in latent}
    distances = [
        np.abs(post.predict_proba(X_test, averaged=flag) - sampled["p"]).sum(axis=1).mean() / 2
        for flag in (False, True)
    ]
    percents = 100 * np.array([*errors.values(), *distances])
    print("logits {:.1f}%, their std {:.1f}%, softmax {:.1f}%, averaged {:.1f}%".format(*percents))
    assert percents == pytest.approx(figures, abs=0.3)
    assert all(error / 2 < post.info["error"][key] < 6 * error for key, error in errors.items())


def test_evidence_of_a_wide_network_against_the_integral():
    """With two points and one output the evidence is an integral in two dimensions."""
    net, X = fc.MLP(2, (10**6,), activation="erf", var_b=0.2), np.array([[1, 0.5], [-0.3, 2]])
    x, p = np.polynomial.hermite_e.hermegauss(40)
    f = np.linalg.cholesky(fc.kernel(net, X)) @ np.reshape(np.meshgrid(x, x), (2, -1))
    likelihood = (scipy.special.expit(-f[0]) * scipy.special.expit(f[1])) ** 2
    exact = np.log(np.outer(p, p).ravel() @ likelihood / p.sum() ** 2)
    post = fc.solve(net, X, [0, 1], loss="cross-entropy", noise=0.5, method="gp")
    assert post.log_evidence == pytest.approx(exact, abs=0.015)
