"""The samplers against quadrature, closed forms and each other."""

import functools
import math

import numpy as np
import pytest
import sympy as sp
from oracles import POLYNOMIAL, SMOOTH, forward, gauss_hermite, teacher_data, weight_symbols
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym._codegen.network import compiled
from fcgp_sym._numerics.walkers import Walkers
from fcgp_sym._posterior.task import Task
from fcgp_sym._sampling.conditional import conditional
from fcgp_sym._sampling.likelihood import Likelihood, likelihood
from fcgp_sym._sampling.symmetry import symmetries

i, c, s = sp.symbols("i c s", integer=True)
NOISE = 0.6


def _masked():
    a, w = fc.weights("a", (3,), variance=0.5), fc.weights("w", (3, 2), variance=0.7)
    x = fc.inputs("x", (2,))
    gated = sp.Piecewise((w[c, s] * x[s], x[s] > 0), (2 * w[c, 1 - s], True))
    return fc.Network(Sum(a[c] * gated, (c, 0, 2), (s, 0, 1)))


NETWORKS = (POLYNOMIAL | SMOOTH) | {
    "wide": fc.LinearCNN(N=2, S=3, C=5),
    "wide, biases": fc.LinearCNN(N=2, S=2, C=4, var_b=0.5, outputs=2),
    "wide, overlapping": fc.LinearCNN(N=3, S=2, C=4, stride=1),
    "wide, pooling": fc.LinearCNN(N=3, S=2, C=4, pooling=True, outputs=3),
    "wide image": fc.LinearCNN2D(N=2, S=2, C=5, stride=1),
    "wide deep FCN": fc.DeepLinearFCN(d=2, widths=(4, 3, 3)),
    "wide deep CNN": fc.DeepLinearCNN(N=2, S=2, widths=(3, 3)),
    "masked": _masked(),
}


def data(net, n, seed=0):
    rng = np.random.default_rng(seed)
    X, X_test = rng.normal(size=(2, n, *net.input_shape))
    return X, 1.5 * rng.normal(size=(n, *net.output_shape)), X_test


def problem(net, X, y):
    return Task(net, X, y, NOISE)


def flat(weights):
    return np.hstack([w.reshape(len(w), -1) for w in weights.values()])


@functools.cache
def quadrature(name, n=3):
    """The posterior's mean and deviation on train and test points, and its weights' moments."""
    net = NETWORKS[name]
    X, y, X_test = data(net, n)
    nodes = min(60, int(4e5 ** (1 / len(weight_symbols(net)))))
    theta, p = gauss_hermite(net, nodes)
    points = np.concatenate([X, X_test])
    f = forward(net, theta, points)
    p = p * np.exp(-((f[:, :n] - y) ** 2).reshape(len(p), -1).sum(1) / (2 * NOISE))
    p /= p.sum()
    mean = np.tensordot(p, f, 1)
    return points, mean, np.sqrt(np.tensordot(p, (f - mean) ** 2, 1)), (theta.T * p) @ theta


def check_against_quadrature(name, method, draws, slack=0.0, **options):
    net = NETWORKS[name]
    X, y, _ = data(net, 3)
    points, mean, std, _ = quadrature(name)
    found = fc.sample(net, X, y, noise=NOISE, method=method, draws=draws, **options)
    found_mean, found_std = found.predict(points, return_std=True)
    assert np.all(np.abs(found_mean - mean) < 4 * found.standard_error(points) + slack * std)
    np.testing.assert_allclose(found_std, std, rtol=5 / math.sqrt(found.info["ess"]) + slack)
    return found


@pytest.mark.parametrize(
    ("method", "draws", "slack"),
    [
        ("gibbs", 1000, 0),
        ("nuts", 300, 0),
        pytest.param("langevin", 300, 0.03, marks=pytest.mark.slow),
    ],
)
def test_each_method_matches_quadrature(method, draws, slack):
    found = check_against_quadrature("linear CNN", method, draws, slack)
    second_moments = quadrature("linear CNN")[3]
    expected = 2 * second_moments[2:, 2:]  # S / C = 2, and w follows the two entries of a
    assert np.abs(found.weight_covariance - expected).max() < 8 / math.sqrt(found.info["ess"])
    assert found.info["method"] == method


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("two channels", "gibbs"),
        ("two outputs", "gibbs"),
        ("weights with a mean", "gibbs"),
        ("quadratic FCN", "nuts"),
        pytest.param("erf", "nuts", marks=pytest.mark.slow),
    ],
)
def test_auto_matches_quadrature(name, method):
    found = check_against_quadrature(name, "auto", 300, slack=0.02)
    assert found.info["method"] == method


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SMOOTH, "biases", "deep FCN", "quadratic CNN", "overlapping"])
@pytest.mark.parametrize("method", ["auto", "langevin"])
def test_long_runs_match_quadrature(name, method):
    check_against_quadrature(name, method, 2000, slack=0.05)


@pytest.mark.parametrize("n", [2, 30])
@pytest.mark.parametrize("name", NETWORKS)
def test_conditional_is_the_gaussian_of_the_written_out_formula(name, n):
    net, rng = NETWORKS[name], np.random.default_rng(0)
    X, y, _ = data(net, n)
    model = compiled(net)
    weights = model.prior(rng)
    for tensor in model.shapes:
        span = model.spans[tensor]
        size = span.stop - span.start
        theta = np.repeat(flat(weights), size + 2, axis=0)
        theta[:, span] = np.vstack([np.zeros(size), rng.normal(size=size), np.eye(size)])
        offset, probe, *columns = forward(net, theta, X).reshape(size + 2, -1)
        J = (columns - offset).T
        if tensor not in model.linear:
            assert n == 2 or not np.allclose(probe, offset + J @ theta[1, span])
            continue
        precision = J.T @ J / NOISE + np.eye(size) / model.scales[tensor] ** 2
        mean = np.linalg.solve(precision, J.T @ (y.ravel() - offset) / NOISE)
        found = conditional(problem(net, X, y), model, weights, tensor, NOISE, rng)
        np.testing.assert_allclose(found.mean.ravel(), mean, atol=1e-10)

        # A draw is linear in its normal variates: feed it unit vectors to get its covariance.
        if n == 2:
            units = (Variates(unit) for unit in np.eye(size + y.size))
            runs = [
                conditional(problem(net, X, y), model, weights, tensor, NOISE, u) for u in units
            ]
            root = np.array([run.draw.ravel() - mean for run in runs])
            np.testing.assert_allclose(root.T @ root @ precision, np.eye(size), atol=1e-9)


@pytest.mark.parametrize("n", [2, 9])
def test_integrated_readout_is_drawn_from_its_gaussian(n):
    net = fc.CNN(N=2, S=2, C=2, activation="tanh", var_a=3, var_b=0.5, outputs=2)
    X, y, _ = data(net, n)
    loss = likelihood(problem(net, X, y), net)
    z = np.random.default_rng(0).normal(size=(1, loss.size))
    states = [loss.kept(z, Variates(unit)) for unit in np.eye(10 + y.size)]
    at_mean = loss.means(states[0], X).ravel()
    root = np.array([loss.outputs(state, X).ravel() - at_mean for state in states])

    w = loss.weights(z)
    h = np.tanh(X @ w["w"][0].T + w["b"][0]).reshape(n, -1)
    K = np.kron(0.75 * h @ h.T + 0.5, np.eye(2))
    gain = K @ np.linalg.inv(K + NOISE * np.eye(2 * n))
    np.testing.assert_allclose(at_mean, gain @ y.ravel())
    np.testing.assert_allclose(root.T @ root, K - gain @ K, atol=1e-12)


def test_trajectories_keep_a_gaussian_at_a_coarse_step():
    """For f = w x every step is far from exact, so only the right acceptance rule gives this."""
    net = fc.Network(fc.weights("w", ()) * fc.inputs("x", ()))
    loss = Likelihood(Task(net, np.array([[3.0]]), np.array([2.0]), 1.0), net)
    rng, z = np.random.default_rng(0), []
    chains = Walkers.from_prior(loss, 1, 100, rng)
    chains.steps[:], chains.betas[:], chains.speeds[:] = 0.9, 0.8, 0.7
    for _ in range(300):
        states = chains.move(loss, rng, count=2)
        z.append([states[0].z, states[-1].z])
    for states in np.swapaxes(z[50:], 0, 1):  # those on the way are draws too
        assert np.mean(states) == pytest.approx(0.8 * 6 / 8.2, abs=0.02)
        assert np.var(states) == pytest.approx(1 / 8.2, rel=0.06)

    chains.steps[:] = 0.01  # the error in the energy is of second order in the step
    assert chains.move(loss, rng)[0].chances.min() > 1 - 5 * 0.01**2


class Variates:
    """Hands out given numbers in place of normal variates."""

    def __init__(self, values):
        self.values = values

    def standard_normal(self, shape, dtype=float):
        taken, self.values = np.split(self.values, [int(np.prod(shape))])
        return taken.reshape(shape)


@pytest.mark.parametrize("name", [name for name in NETWORKS if name.startswith("wide")])
def test_stored_linear_map_is_the_network(name):
    net = NETWORKS[name]
    model, (X, _, _) = compiled(net), data(net, 4)
    weights = model.prior(np.random.default_rng(0))
    f = np.c_[np.ones(4), X.reshape(4, -1)] @ model.coefficients(weights).T
    np.testing.assert_allclose(f, forward(net, flat(weights), X)[0], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "count"),
    [("wide", 1), ("wide, biases", 1), ("wide deep FCN", 3), ("weights with a mean", 0)],
)
def test_symmetries_come_from_the_formula(name, count):
    net = NETWORKS[name]
    X = data(net, 5)[0]
    assert len(symmetries(compiled(net), X, np.random.default_rng(0))) == count


def test_symmetry_moves_keep_the_prior():
    net, rng = NETWORKS["wide, biases"], np.random.default_rng(0)
    model, X = compiled(net), data(net, 5)[0]
    (symmetry,) = symmetries(model, X, rng)
    moved = [symmetry.move(model, model.prior(rng), rng) for _ in range(3000)]
    for name, scale in model.scales.items():
        z = np.array([weights[name] for weights in moved]) / scale
        assert np.mean(z**2) == pytest.approx(1, abs=4 * math.sqrt(2 / z.size))


def test_one_layer_is_gp_regression_with_no_monte_carlo_error():
    w, x = fc.weights("w", (4,), variance=0.5), fc.inputs("x", (4,))
    net = fc.Network(Sum(w[s] * sp.cos(x[s]), (s, 0, 3)))
    X, y, X_test = data(net, 7)
    K, cross = 0.5 * np.cos(X) @ np.cos(X).T, 0.5 * np.cos(X_test) @ np.cos(X).T
    gain = cross @ np.linalg.inv(K + NOISE * np.eye(7))
    variance = 0.5 * np.sum(np.cos(X_test) ** 2, 1) - np.sum(gain * cross, 1)
    mean, std = fc.sample(net, X, y, noise=NOISE, draws=1000).predict(X_test, return_std=True)
    np.testing.assert_allclose(mean, gain @ y, rtol=1e-10)
    np.testing.assert_allclose(std, np.sqrt(variance), rtol=0.06)


@pytest.mark.slow
def test_methods_agree_on_a_teacher():
    X, y, _, w = teacher_data(S=4, n=12, norm=2)
    net, found = fc.LinearCNN(N=4, S=4, C=3), []
    for method in ("gibbs", "nuts", "langevin"):
        draws = fc.sample(net, X, y, method=method, draws=300)
        error = draws.standard_error(X, coefficients=y / (y @ y))
        found.append((y @ draws.predict(X) / (y @ y), error, w @ draws.weight_covariance @ w))
    (exact, exact_error, exact_Q), *others = found
    for fit, error, Q in others:
        assert fit == pytest.approx(exact, abs=4 * math.hypot(error, exact_error))
        assert pytest.approx(exact_Q, rel=0.15) == Q


@pytest.mark.slow
def test_standard_errors_match_the_scatter_between_seeds():
    X, y, _, _ = teacher_data(S=3, n=8, norm=2)
    runs = [fc.sample(fc.LinearCNN(3, 3, 2), X, y, draws=150, seed=seed) for seed in range(10)]
    scatter = np.var([run.predict(X) for run in runs], axis=0, ddof=1)
    stated = np.mean([run.standard_error(X) ** 2 for run in runs], axis=0)
    assert 0.7 < math.sqrt(np.mean(scatter / stated)) < 1.4


def test_deep_linear_network_mixes_when_the_data_pin_its_output():
    net = fc.DeepLinearFCN(d=3, widths=(4, 4))
    X, _, _ = data(net, 40)
    found = fc.sample(net, X, X @ [3.0, -2.0, 1.0], noise=1e-6, draws=300)
    assert found.info["ess"] > 100
    np.testing.assert_allclose(found.predict(np.eye(3)), [3, -2, 1], atol=1e-4)


def test_spectra_belong_to_the_weight_covariance():
    X, y, _, _ = teacher_data(S=4, n=6)
    found = fc.sample(fc.LinearCNN(4, 4, 3), X, y, draws=200)
    spectra = found.weight_spectra
    assert spectra.shape == (400, 4)
    assert np.all(spectra[:, 0] == 0)  # three channels span three dimensions
    assert np.all(np.diff(spectra) > 0)
    assert spectra.sum(1).mean() == pytest.approx(np.trace(found.weight_covariance))


def test_langevin_is_equation_one():
    """For f = w x, Eq. 1 is an autoregression, and its variance at a finite step is known."""
    net = fc.Network(fc.weights("w", (), variance=0.5) * fc.inputs("x", ()))
    decay, eta = 2 * NOISE / 0.5, 0.15
    curvature = decay + 2 * 1.5**2
    with pytest.warns(fc.ApproximationWarning, match="smaller step_size"):
        found = fc.sample(
            net, [1.5], [2], noise=NOISE, method="langevin", step_size=eta, thin=1, draws=4000
        )
    mean, std = found.predict([1.0], return_std=True)
    assert found.info["weight_decay"] == {"w": pytest.approx(decay)}
    assert mean[0] == pytest.approx(2 * 1.5 * 2 / curvature, abs=0.03)
    widened = 1 / (1 - eta * curvature / 2)
    assert std[0] ** 2 == pytest.approx(2 * NOISE / curvature * widened, rel=0.06)
    assert found.info["step_bias"] == pytest.approx(widened - 1, rel=1e-4)


@pytest.mark.parametrize("name", ["linear CNN", "tanh"])
@pytest.mark.parametrize(("draws", "step_size"), [(100, 30.0), (4, 1.5)])
def test_langevin_divergence_names_the_step_size(name, draws, step_size):
    X, y, _ = data(NETWORKS[name], 5)
    with pytest.raises(fc.ConvergenceError, match=f"step size {step_size:g} .*step_size"):
        fc.sample(NETWORKS[name], X, y, method="langevin", step_size=step_size, draws=draws)


def test_stuck_chains_warn_though_they_fit_the_training_set():
    X, y, _, _ = teacher_data(S=4, n=5)
    with pytest.warns(fc.ApproximationWarning, match="not mixed"):
        found = fc.sample(fc.LinearCNN(4, 4, 1), X, y, noise=1e-12, draws=100)
    assert not found.info["mixed"]
    assert "NOT MIXED" in repr(found)


@pytest.mark.parametrize("name", ["linear CNN", "two outputs", "quadratic FCN", "tanh"])
def test_prior_moments(name):
    net = NETWORKS[name]
    X, _, _ = data(net, 2)
    theta, p = gauss_hermite(net, 16)
    f, found = forward(net, theta, X), fc.sample_prior(net, X, draws=100_000)
    assert found.shape == (100_000, 2, *net.output_shape)
    for power in (1, 2, 4):
        error = np.abs(np.mean(found**power, 0) - np.tensordot(p, f**power, 1))
        assert np.all(error < 5 * np.std(found**power, 0) / math.sqrt(100_000))


def test_prior_seed_fixes_the_networks():
    net = NETWORKS["wide"]
    X, _, _ = data(net, 3000)
    few, many = fc.sample_prior(net, X[:2], draws=500), fc.sample_prior(net, X, draws=500)
    np.testing.assert_allclose(few, many[:, :2], atol=1e-12)
    assert not np.allclose(few, fc.sample_prior(net, X[:2], draws=500, seed=1))


def test_one_trajectory_that_never_turns_does_not_lengthen_all_later_ones():
    def flat(z):  # cancels the prior, so that a chain drifts for ever
        return -np.vecdot(z, z) / 2, -z

    rng = np.random.default_rng(0)
    walkers = Walkers.from_prior(flat, 5, 1, rng)
    usual = walkers.turns[0]
    walkers.move(flat, rng, patience=1000)
    assert usual < walkers.turns[0] < 2 * usual
