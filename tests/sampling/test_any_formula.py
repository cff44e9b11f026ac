"""Normalisation, attention, gates, depth and classes, against importance sampling."""

import math

import numpy as np
import pytest
import sympy as sp
from oracles import forward, weight_symbols
from scipy import special, stats
from sympy import Sum, exp

import fcgp_sym as fc
from fcgp_sym._codegen.network import compiled
from fcgp_sym._fitting.state import restore, state
from fcgp_sym._posterior.task import Task
from fcgp_sym._sampling.likelihood import likelihood

c, e, k, s, t = sp.symbols("c e k s t", integer=True)
C, E, S = (c, 0, 2), (e, 0, 2), (s, 0, 1)
a, x = fc.weights("a", (3,), variance=0.6), fc.inputs("x", (2,))
w, v = fc.weights("w", (3, 2), variance=0.8), fc.weights("v", (3, 2), variance=0.5)
NOISE, N = 0.4, 3


def z(unit, weights=w):
    return Sum(weights[unit, s] * x[s], S)


def layer_norm():
    mean = Sum(z(t), (t, 0, 2)) / 3
    return Sum(a[c] * (z(c) - mean) / sp.sqrt(Sum((z(e) - mean) ** 2, E) / 3 + 0.1), C)


NETWORKS = {
    "attention": fc.Attention(2, 2, 1, size=2, var_w=2),
    "experts": fc.Network(Sum(z(c, v) * exp(2 * z(c)) / Sum(exp(2 * z(e)), E), C)),
    "RMSNorm": fc.Network(Sum(a[c] * z(c) / sp.sqrt(Sum(z(e) ** 2, E) / 3), C)),
    "LayerNorm": fc.Network(layer_norm()),
    "gated": fc.Network(Sum(a[c] * z(c, v) / (1 + exp(-z(c))), C) + sp.sin(z(0))),
    "tied": fc.Network(Sum(w[c, 0] * sp.tanh(z(c)), C)),
    "Piecewise": fc.Network(Sum(a[c] * sp.Piecewise((z(c), z(c) > 0), (z(c) ** 2 / 4, True)), C)),
    "maxout": fc.Network(Sum(a[c] * sp.Max(z(c), z(c, v)), C)),
    "residual": fc.MLP(2, (2, 2), activation="tanh", residual=True, var_b=0.3),
    "two outputs": fc.MLP(2, (2,), activation="erf", var_b=0.3, outputs=2),
    "mixed outputs": fc.Network(Sum(a[c] * sp.tanh(z(c) + k), C), output=(k, 0, 1)),
}


def data(net, n=N):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n + 2, *net.input_shape))
    return X, 1 + rng.normal(size=(n, *net.output_shape)) / 2


def weighted(net, X, log_likelihood, draws=150_000):
    """Prior draws of f, a function for weighted averages, and the evidence; with errors."""
    scales = np.sqrt([float(entry.base.variance) for entry in weight_symbols(net)])
    f = forward(net, scales * np.random.default_rng(0).normal(size=(draws, len(scales))), X)
    p = np.exp(log_likelihood(f[:, :N]).reshape(draws, -1).sum(1))
    evidence, p = (math.log(p.mean()), stats.sem(p) / p.mean()), p / p.sum()

    def average(values):
        mean = np.tensordot(p, values, 1)
        return mean, np.sqrt(np.tensordot(p**2, (values - mean) ** 2, 1))

    return f, average, evidence


def assert_close(found, error, expected, its_error):
    assert np.all(np.abs(found - expected) < 4 * np.hypot(error, its_error))


@pytest.mark.parametrize("name", NETWORKS)
def test_posterior_matches_importance_sampling(name):
    net = NETWORKS[name]
    X, y = data(net)
    f, average, _ = weighted(net, X, lambda f: stats.norm.logpdf(f, y, math.sqrt(NOISE)))
    draws = fc.sample(net, X[:N], y, noise=NOISE, draws=700)
    mean, std = draws.predict(X, return_std=True)
    expected = average(f)
    assert_close(mean, draws.standard_error(X), *expected)
    variance = average((f - expected[0]) ** 2)
    assert_close(std**2, 2 * std * draws.standard_error(X, of="std"), *variance)
    np.testing.assert_allclose(draws.discrepancy, y - mean[:N])
    np.testing.assert_allclose(draws.outputs(X).std(axis=(0, 1)), std, rtol=0.15)

    flat = (f - expected[0]).reshape(len(f), -1)[:, : y.size]
    covariance = average(flat[:, :, None] * flat[:, None, :])[0]
    np.testing.assert_allclose(draws.covariance, covariance, atol=0.12 * covariance.max())
    np.testing.assert_allclose(draws.covariance.diagonal(), std[:N].ravel() ** 2)

    prior = fc.sample_prior(net, X, draws=20_000) ** 2
    assert_close(prior.mean(0), stats.sem(prior), np.mean(f**2, 0), stats.sem(f**2))


@pytest.mark.parametrize("name", ["RMSNorm", "tied", "two outputs"])
def test_evidence_matches_importance_sampling(name):
    net = NETWORKS[name]
    X, y = data(net)
    evidence = weighted(net, X, lambda f: stats.norm.logpdf(f, y, math.sqrt(NOISE)))[2]
    draws = fc.sample(net, X[:N], y, noise=NOISE, draws=600)
    assert_close(draws.log_evidence, draws.log_evidence_error, *evidence)
    assert draws.log_evidence_error < 0.1


def test_evidence_of_a_linear_network_is_a_mixture_over_the_kernel_scale():
    """Given w, f is a GP; for a linear network its kernel is chi^2 / C times the mean kernel."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, 4))
    y = X[:, 0] + 0.2 * rng.normal(size=10)
    scales = stats.chi2.ppf((np.arange(400) + 0.5) / 400, 3) / 3
    logs = [
        stats.multivariate_normal.logpdf(y, cov=q * X @ X.T / 4 + 0.05 * np.eye(10)) for q in scales
    ]
    draws = fc.sample(fc.LinearCNN(1, 4, 3), X, y, noise=0.05, draws=400)
    assert_close(
        draws.log_evidence, draws.log_evidence_error, special.logsumexp(logs, b=1 / 400), 0
    )
    assert draws.log_evidence_error < 0.15


@pytest.mark.parametrize("outputs", [None, 3])
def test_classes_match_importance_sampling(outputs):
    net = fc.MLP(2, (2,), activation="tanh", var_a=2, outputs=outputs)
    X, numbers = data(net)[0], np.array([1, 0, 2 if outputs else 1])

    def log_probabilities(f):
        return special.log_softmax(f if outputs else np.stack([0 * f, f], -1), axis=-1)

    f, average, evidence = weighted(
        net, X, lambda f: log_probabilities(f)[:, range(N), numbers] / 0.5
    )
    labels = np.array(["ant", "bee", "cat"])
    draws = fc.sample(net, X[:N], labels[numbers], noise=0.5, loss="cross-entropy", draws=800)
    p, error = draws.predict_proba(X, return_error=True)
    assert_close(p, error, *average(np.exp(log_probabilities(f))))
    assert_close(draws.decision_function(X), draws.standard_error(X), *average(f))
    assert_close(draws.log_evidence, draws.log_evidence_error, *evidence)
    assert list(draws.predict(X)) == list(labels[p.argmax(1)])
    missed = np.eye(p.shape[1])[numbers] - p[:N]
    np.testing.assert_allclose(draws.discrepancy, missed if outputs else missed[:, 1])


@pytest.mark.parametrize("noise", [0.3, 1e-11])
@pytest.mark.parametrize("n", [2, 9])
@pytest.mark.parametrize("name", ["gated", "experts", "residual", "two outputs", "mixed outputs"])
def test_integrated_likelihood_is_the_gaussian_of_the_written_out_formula(name, n, noise):
    net, rng = NETWORKS[name], np.random.default_rng(0)
    (X, y), model = data(net, n), compiled(net)
    loss = likelihood(Task(net, X[:n], y, noise), net)
    z = rng.normal(size=(3, loss.size))
    (found, *_), (gradient, *_) = loss(z)

    # The columns of J are the outputs with one readout weight at its prior deviation.
    spans, rows = model.spans, [np.zeros(model.size)]
    for tensor, value in loss.weights(z[:1]).items():
        rows[0][spans[tensor]] = value.ravel()
    for tensor in model.readout:
        rows += list(rows[0] + model.scales[tensor] * np.eye(model.size)[spans[tensor]])
    offset, *columns = forward(net, np.array(rows), X[:n]).reshape(len(rows), -1)
    U, singular, _ = np.linalg.svd((columns - offset).T)
    variances = np.pad(singular**2, (0, y.size - len(singular))) + noise
    expected = -stats.norm.logpdf(U.T @ (y.ravel() - offset), 0, np.sqrt(variances)).sum()
    assert found + loss.constant == pytest.approx(expected, rel=1e-7)

    step = 1e-6 * rng.normal(size=loss.size)
    change = np.diff(loss(z[0] + np.array([-step, step]))[0])[0] / 2
    assert gradient @ step == pytest.approx(change, rel=1e-4)


def test_the_readout_is_found_from_the_layers():
    readouts = {name: compiled(net).readout for name, net in NETWORKS.items()}
    assert (readouts["attention"], readouts["experts"], readouts["tied"]) == (["a"], ["v"], [])
    assert len(readouts["two outputs"]) == 2  # with its bias
    assert compiled(NETWORKS["two outputs"]).affine.own
    assert not compiled(NETWORKS["mixed outputs"]).affine.own


@pytest.mark.parametrize("n", [3, 12])
def test_a_linear_model_has_no_monte_carlo_error_in_its_covariance(n):
    net = fc.Network(Sum(w[c, s] * sp.cos(c * x[s] + s), C, S))
    X, y = data(net, n)
    features = np.cos(np.arange(3)[:, None] * X[:, None, :] + np.arange(2)).reshape(n + 2, -1)
    K = 0.8 * features @ features.T
    observed = K[:n, :n] + NOISE * np.eye(n)
    draws = fc.sample(net, X[:n], y, noise=NOISE, method="nuts", draws=200)
    mean, covariance = draws.predict(X, return_cov=True)
    np.testing.assert_allclose(mean, K[:, :n] @ np.linalg.solve(observed, y))
    np.testing.assert_allclose(covariance, K - K[:, :n] @ np.linalg.solve(observed, K[:n]))
    assert draws.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(y, cov=observed))


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
@pytest.mark.parametrize("net", [NETWORKS["two outputs"], fc.LinearCNN(2, 2, 9)])
def test_state_restores_the_draws(net):
    X, y = data(net)
    draws = fc.sample(net, X[:N], y, draws=10, warmup=10)
    saved = state(draws)
    copy = restore(saved)
    np.testing.assert_array_equal(
        copy.predict(X, return_std=True), draws.predict(X, return_std=True)
    )
    np.testing.assert_array_equal(copy.weight_covariance, draws.weight_covariance)
    np.testing.assert_array_equal(copy.weight_spectra, draws.weight_spectra)
    name = next(key for key in saved["found"] if key.startswith("draws/"))
    with pytest.raises(ValueError, match="shapes of the network's weights"):
        restore(saved | {"found": saved["found"] | {name: saved["found"][name][..., 1:]}})


def test_estimated_errors_match_the_scatter_between_seeds():
    net = NETWORKS["RMSNorm"]
    X, y = data(net, 6)
    runs = [fc.sample(net, X[:6], 2 * y, noise=NOISE, draws=300, seed=seed) for seed in range(8)]
    found = np.array([run.predict(X, return_std=True) for run in runs])
    for scatter, name in zip(found.var(axis=0, ddof=1), ("mean", "std"), strict=True):
        stated = np.mean([run.standard_error(X, of=name) ** 2 for run in runs], axis=0)
        assert 0.6 < math.sqrt(np.mean(scatter / stated)) < 1.6
    relative = np.sqrt(found.var(axis=0, ddof=1).sum(1) / (found.mean(axis=0) ** 2).sum(1))
    stated = np.mean([list(run.info["error"].values()) for run in runs], axis=0)
    assert np.all((relative < stated) & (stated < 5 * relative))
