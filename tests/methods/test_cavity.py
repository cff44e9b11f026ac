"""The cavity method against sampling and against exact results."""

from functools import cache

import numpy as np
import pytest
import sympy as sp
from cavity_cases import NETWORKS, data, error, skip, typed
from scipy.special import logsumexp
from scipy.stats import chi2, norm
from sklearn.datasets import load_breast_cancer

import fcgp_sym as fc
from fcgp_sym._codegen.network import compiled


def sampled(net, X, y, X_test, noise, draws, **options):
    post = fc.sample(net, X, y, noise=noise, draws=draws, **options)
    mean, std = post.predict(X_test, return_std=True)
    errors = {f"{of}_error": post.standard_error(X_test, of=of) for of in ("mean", "std")}
    return {"mean": mean, "std": std} | errors


@cache
def case(name):
    """The cavity's result, and the problem as ``sampled`` takes it."""
    net, noise = NETWORKS[name](), 0.02 if name == "wide" else 0.2
    X, y, X_test = data(net)
    return fc.solve(net, X, y, noise=noise, method="cavity"), (net, X, y, X_test, noise)


@pytest.mark.parametrize("name", NETWORKS)
def test_cavity_follows_sampling(name, stored):
    post, problem = case(name)
    X_test, reference = problem[3], stored(lambda: sampled(*problem, 1500))
    mean, std = post.predict(X_test, return_std=True)
    assert error(mean, reference["mean"], reference["mean_error"]) < 0.02
    assert error(std, reference["std"], reference["std_error"]) < 0.05


@pytest.mark.parametrize("name", ["quadratic", "Gaussian terms", "two outputs", "wide"])
def test_weights_and_kernels_follow_sampling(name, stored):
    post, (net, X, y, X_test, noise) = case(name)
    points, draws = np.concatenate([X, X_test]), 20 if name == "wide" else 80

    def from_sampling():
        run = fc.sample(net, X, y, noise=noise, draws=1000)
        mean, std = run.predict(points, return_std=True)
        squares = {name: np.mean(w**2) for name, w in run.weights(1000).items()}
        return {"mean": mean, "std": std, "kernel": run.kernel(X_test[:10])} | squares

    reference, weights = stored(from_sampling), post.weights(draws, seed=1)
    assert error(post.kernel(X_test[:10]), reference["kernel"]) < 0.04
    for tensor, w in weights.items():
        assert np.mean(w**2) == pytest.approx(reference[tensor], rel=0.03 + 5 / w.size**0.5)
    # Each draw is one network, which fits the training points as closely as a sampled one.
    f = np.array([net(points, {name: w[at] for name, w in weights.items()}) for at in range(draws)])
    scores = (f - reference["mean"]) / reference["std"]
    assert np.mean(scores[:, : len(X)] ** 2) == pytest.approx(1, abs=2.2 / draws**0.5)
    assert np.mean(scores[:, len(X) :] ** 2) == pytest.approx(1, abs=2.2 / draws**0.5)


@pytest.mark.slow
def test_many_points_and_many_inputs(stored):
    """Single precision, threads, the metric of many weights, and rare large channels."""
    X = np.random.default_rng(0).normal(size=(360, 260)) / np.sqrt(np.arange(1, 261) / 42)
    X, X_test = X[:260], X[260:]
    y = np.abs(X[:, 0]) / 6.5 - 0.8 + X[:, 1] / 9
    net = fc.FCN(260, 600, activation="relu", var_a=0.05)
    reference = stored(
        lambda: sampled(net, X, y, X_test, 0.01, None, method="kinetic", seconds=240)
    )
    post = fc.solve(net, X, y, noise=0.01, method="cavity")
    mean, std = post.predict(X_test, return_std=True)
    gp = fc.solve(net, X, y, noise=0.01, method="gp").predict(X_test)
    assert error(gp, reference["mean"], reference["mean_error"]) > 0.15
    assert error(mean, reference["mean"], reference["mean_error"]) < 0.04
    assert error(std, reference["std"], reference["std_error"]) < 0.1


def test_cavity_on_real_data(stored):
    """One of the 16 channels carries most of the target."""
    X, y = load_breast_cancer(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))[:100]
    X, y = ((X - X.mean(0)) / X.std(0))[rows, :12], ((y - y.mean()) / y.std())[rows]
    net, (X, y, X_test) = fc.FCN(12, 16, activation="tanh"), (X[:70], y[:70], X[70:])
    reference = stored(lambda: sampled(net, X, y, X_test, 0.1, 1000))
    post = fc.solve(net, X, y, noise=0.1, method="cavity")
    mean, std = post.predict(X_test, return_std=True)
    assert error(mean, reference["mean"], reference["mean_error"]) < 0.02
    assert error(std, reference["std"], reference["std_error"]) < 0.07


def test_a_linear_network_against_its_exact_mixture():
    """f is a GP with the kernel c K, where c is chi-squared over the width."""
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(30, 60)), rng.normal(size=(100, 60))
    y, K, side = 0.3 * X[:, 0], X @ X.T / 60, X_test @ X.T / 60
    scales = np.linspace(0.01, 3, 600)
    inverses = np.linalg.inv(scales[:, None, None] * K + 0.01 * np.eye(30))
    logs = chi2.logpdf(30 * scales, 30) + np.log(30 * (scales[1] - scales[0]))
    logs += (np.linalg.slogdet(inverses / (2 * np.pi))[1] - y @ inverses @ y) / 2
    p, means = np.exp(logs - logsumexp(logs)), scales[:, None] * (inverses @ y) @ side.T
    covariance = (p @ scales) * X_test @ X_test.T / 60 + np.cov(means.T, aweights=p, bias=True)
    covariance -= side @ np.tensordot(p * scales**2, inverses, 1) @ side.T

    post = fc.solve(fc.DeepLinearFCN(60, (30,)), X, y, noise=0.01, method="cavity")
    mean, found = post.predict(X_test, return_cov=True)
    assert error(mean, p @ means) < 0.03
    assert error(np.sqrt(found.diagonal()), np.sqrt(covariance.diagonal())) < 0.04
    assert error(found, covariance) < 0.1
    assert post.predict(X_test, return_std=True)[1] == pytest.approx(found.diagonal() ** 0.5)
    assert post.log_evidence == pytest.approx(logsumexp(logs), abs=0.5)


def weighted_prior(net, X, y, noise, draws=200_000):
    """Importance sampling, with nothing of the method's: log evidence, weights and their shares."""
    rng, program = np.random.default_rng(0), compiled(net).program
    weights = {
        w.name: float(w.variance) ** 0.5 * rng.normal(size=(draws, *map(int, w.shape)))
        for w in net.weights
    }
    logs = norm.logpdf(y, program(weights | {net.input.name: X}), noise**0.5).sum(1)
    return logsumexp(logs) - np.log(draws), weights, np.exp(logs - logsumexp(logs))


@pytest.mark.parametrize(
    "build",
    [
        lambda: typed(lambda a, z, v: a * sp.Max(z, 0), d=2, C=12, beside=skip),
        lambda: fc.QuadraticFCN(2, 12),
        lambda: fc.FCN(2, 3, activation="tanh"),
    ],
    ids=["Gaussian terms", "no readout", "leaders alone"],
)
def test_evidence_and_weights_against_importance_sampling(build):
    net, X, y = build(), np.array([[2.0, 0.5], [-2, 0.3], [1, -1]]), np.array([3.0, -0.5, 1])
    log_evidence, weights, shares = weighted_prior(net, X, y, 0.3)
    post = fc.solve(net, X, y, noise=0.3, method="cavity")
    assert post.log_evidence == pytest.approx(log_evidence, abs=0.25)
    assert post.info["log_evidence_error"] < 0.2
    w = weights["w"]
    second = np.einsum("d,dci,dcj->ij", shares, w, w) / w.shape[1]
    assert error(post.weight_covariance, 2 * second) < 0.03
    drawn = post.channels(20_000)
    assert error(drawn["w"].T @ drawn["w"] / 20_000, second) < 0.05
    if "a" in weights:
        a = weights["a"]
        assert np.mean(drawn["a"] ** 2) == pytest.approx(shares @ np.mean(a**2, 1), rel=0.06)
        product = np.einsum("d,dc,dci->i", shares, a, w) / w.shape[1]
        assert error(drawn["a"] @ drawn["w"] / 20_000, product) < 0.2
