"""The simulated curves, against closed forms, scikit-learn and loops written by hand."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from architectures import biased, unit
from sklearn.linear_model import LogisticRegression, Ridge

import fcgp_sym as fc
from fcgp_sym._curves.question import Learning
from fcgp_sym._curves.real import estimates, learning
from fcgp_sym._curves.real.data import error

z = sp.Symbol("z")
LINE = unit(8, lambda h: h)
SIMULATION = {"method": "simulation"}


def assert_near(curve, name, expected, spread=0.0):
    """Within four standard errors."""
    allowed = 4 * np.hypot(curve.info["standard_error"][name], spread) + 1e-9
    assert np.all(abs(getattr(curve, name) - expected) <= allowed)


def test_least_squares_has_the_inverse_wisharts_mean():
    n = np.array([40, 20, 40])
    curve = fc.learning_curve(LINE, fc.Teacher(z, noise=0.5), n, noise=0, error=0.1, **SIMULATION)
    assert_near(curve, "test", 0.5 * 8 / (n - 9))
    assert_near(curve, "train", 0.5 * (1 - 8 / n))
    assert curve.n.tolist() == [40, 20, 40]
    assert curve.info["error"]["test"].max() <= 0.1
    assert curve.overlaps["m"].ravel() == pytest.approx(1, abs=0.08)
    assert curve.overlaps["V"].max() < 1e-8
    assert curve.overlaps["q"].ravel() == pytest.approx(1 + curve.test, abs=0.16)


def test_a_fraction_of_a_point_interpolates():
    """Each noiseless point takes one of the eight dimensions away."""
    curve = fc.learning_curve(LINE, z, 1.5, noise=0, runs=400, **SIMULATION)
    assert_near(curve, "test", 1 - 1.5 / 8)


def real_data(points=60):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(points, 8)) - 1
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=points)


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_the_minimum_on_subsets_is_scikit_learns(loss):
    X, y = real_data()
    peer = Ridge(0.2 * 8, fit_intercept=False)
    if loss != "mse":
        y, peer = np.where(y > 0, "up", "down"), LogisticRegression(C=5 / 8, fit_intercept=False)
    options = {"noise": 0.2, "estimate": "minimum", "loss": loss, "runs": 100}
    curve = fc.learning_curve(LINE, (pd.DataFrame(X), list(y)), 25, **options, **SIMULATION)
    errors = []
    for order in np.random.default_rng(1).permuted(np.tile(np.arange(60), (100, 1)), axis=1):
        f = peer.fit(X[order[:25]], y[order[:25]]).predict(X[order])
        each = (f - y[order]) ** 2 if loss == "mse" else f != y[order]
        errors.append([each[25:].mean(), each[:25].mean()])
    for name, values in zip(["test", "train"], np.transpose(errors), strict=True):
        assert_near(curve, name, values.mean(), values.std() / 10)


def problem(net, n, noise, **options):
    question = Learning(net, fc.Teacher(z, noise=0.1), np.array([n]), noise, **options)
    return learning.Problem(question, n, np.random.default_rng(0))


def test_the_minimum_is_global_and_the_mean_is_the_integral():
    one = problem(unit(1, lambda h: sp.sin(2 * h)), 5, 0.5)
    (X, y), w = (one.task.points, one.task.targets), np.linspace(-7, 7, 14_001)[:, None]
    energy = np.sum((np.sin(2 * w * X.T) - y) ** 2, axis=1) + w[:, 0] ** 2 / 2
    lowest = estimates.minimum(one.task, np.inf).weights["w"]
    assert lowest.item() == pytest.approx(w[energy.argmin(), 0], abs=1e-3)
    mean = np.average(np.sin(2 * w * X.T), axis=0, weights=np.exp(-energy))
    found = estimates.posterior_mean(one.task, time.monotonic() + 60).outputs(X)
    assert found.mean(axis=0) == pytest.approx(mean, abs=0.12)


def test_the_minimum_without_noise_has_the_least_norm():
    task = problem(unit(8, sp.sinh), 4, 0).task
    least = np.linalg.pinv(task.points) @ np.arcsinh(task.targets)
    assert estimates.minimum(task, np.inf).weights["w"].ravel() == pytest.approx(least, abs=1e-3)


def test_the_noise_of_a_sampled_mean_does_not_bias_the_error():
    one, rng = problem(LINE, 5000, 1), np.random.default_rng(0)
    noisy = estimates.Estimate(lambda X: 0.5 * X[:, 0] + rng.normal(size=(2, len(X))))
    assert one.errors(noisy)["test"] == pytest.approx(0.25, abs=0.05)


def test_a_control_variate_shrinks_the_error_and_keeps_the_mean(monkeypatch):
    """The line is sampled here, and its exact curve is the oracle."""
    options = {"data": fc.Teacher(z, noise=0.3), "n": 12, "noise": 0.3} | SIMULATION
    exact = fc.learning_curve(LINE, runs=1000, **options)
    for module in (estimates, learning):
        monkeypatch.setattr(module, "exact_method", lambda task: None)
    curve, spread = fc.learning_curve(LINE, runs=6, **options), exact.info["standard_error"]["test"]
    assert_near(curve, "test", exact.test, spread)
    assert curve.info["standard_error"]["test"] < spread * (1000 / 6) ** 0.5 / 2


def test_a_tie_between_classes_is_a_guess():
    assert error(np.zeros(4), np.array([0, 0, 0, 1]), "cross-entropy") == 0.5


@pytest.mark.slow
def test_a_million_units_are_the_gaussian_process():
    net, teacher = fc.FCN(4, 10**6, activation="erf"), fc.Teacher(z, noise=0.1)
    curve = fc.learning_curve(net, teacher, 6, noise=0.3, error=0.2, **SIMULATION)
    errors = []
    for seed in range(60):
        X, y, X_test, y_test = teacher.draw(net, 6, n_test=200, seed=seed)
        f = fc.solve(net, X, y, noise=0.3, method="gp").predict(X_test)
        errors.append(np.mean((f - y_test) ** 2))
    assert_near(curve, "test", np.mean(errors), np.std(errors) / 60**0.5)


@pytest.mark.parametrize("batch", [None, 3])
def test_online_steps_of_a_linear_unit(batch):
    """The mean square distance to the teacher follows a linear recursion, exactly."""
    rate, b, steps = 0.05, batch or 1, np.array([30, 0, 5])
    options = {"start": {"w": np.zeros(8)}, "batch": batch, "runs": 100} | SIMULATION
    curve = fc.training_curve(LINE, fc.Teacher(z, noise=0.2), rate=rate, steps=steps, **options)
    factor = (1 - rate) ** 2 + rate**2 * 9 / b
    floor = rate**2 * 8 * 0.2 / b / (1 - factor)
    assert_near(curve, "test", floor + (1 - floor) * factor**steps)
    assert_near(curve, "train", 0.2 + floor + (1 - floor) * factor**steps)
    assert curve.overlaps["M"].ravel() == pytest.approx(1 - (1 - rate) ** steps, abs=0.06)
    distance = 1 - 2 * curve.overlaps["M"] + curve.overlaps["Q"]
    assert distance.ravel() == pytest.approx(curve.test, rel=0.03)


def test_drawn_starts_add_the_priors_variance_to_the_error():
    X, y = real_data()
    curve = fc.training_curve(LINE, (X, y), rate=0.1, steps=[0, 10], runs=40, **SIMULATION)
    left = np.linalg.matrix_power(np.eye(8) - 0.1 * X.T @ X / 60, 10)
    mean = (np.eye(8) - left) @ np.linalg.lstsq(X, y)[0]
    expected = [
        np.mean(y**2) + np.mean(X**2),
        np.mean((X @ mean - y) ** 2) + np.mean((X @ left) ** 2),
    ]
    assert_near(curve, "train", expected)
    assert curve.info["error"]["train"][0] < 0.08


def test_overlaps_with_a_teacher_network_are_those_of_its_draw():
    curve = fc.training_curve(LINE, LINE, rate=0.5, steps=100, n=80, runs=3, **SIMULATION)
    assert curve.test[0] < 1e-9
    assert curve.overlaps["M"] == pytest.approx(curve.overlaps["Q"])


def test_on_a_data_set_it_is_fc_train():
    net, (X, y) = biased(8, 3), real_data()
    options = {"rate": 0.1, "momentum": 0.5, "weight_decay": 0.01}
    options["start"] = fc.train(net, X, y, rate=1, steps=0).weights
    data, test = (X[:40], y[:40]), (X[40:], y[40:])
    curve = fc.training_curve(net, data, steps=[7, 3], test=test, **options, **SIMULATION)
    squares = (fc.train(net, *data, steps=7, **options).predict(X) - y) ** 2
    assert (curve.train[0], curve.test[0]) == pytest.approx(
        (squares[:40].mean(), squares[40:].mean())
    )
    assert curve.info["runs"].tolist() == [1, 1]
    assert not curve.info["error"]["test"].any()
    untested = fc.training_curve(net, data, steps=[7, 3], **options, **SIMULATION)
    assert untested.test is None
    assert untested.train == pytest.approx(curve.train)


def test_an_executor_changes_nothing_and_a_seed_does():
    def curve(**options):
        return fc.learning_curve(LINE, z, [3, 5], error=0.2, **options, **SIMULATION).test

    with ThreadPoolExecutor(2) as pool:
        assert np.all(curve(executor=pool) == curve())
    assert np.all(curve(seed=1) != curve())


def test_control_variates_end_with_the_time(monkeypatch):
    """The clock counts the searches, so the fourth ends too late."""
    deadlines = []

    def search(task, deadline):
        deadlines.append(deadline)
        return estimates.rough_mode(task, np.inf)

    monkeypatch.setattr(learning, "rough_mode", search)
    monkeypatch.setattr(learning, "time", SimpleNamespace(monotonic=lambda: len(deadlines)))
    monkeypatch.setattr(learning, "_whole", lambda *_: {})
    one = problem(unit(3, sp.tanh), 5, 0.5)
    assert learning._controlled(one, -1) == {}
    assert learning._controlled(one, 3.5).keys() == {"control test", "control train"}
    assert deadlines == [3.5] * 4


def test_too_little_time_warns_or_refuses():
    with pytest.warns(fc.ApproximationWarning, match="ran out of time"):
        fc.learning_curve(LINE, z, 3, error=1e-5, seconds=1, **SIMULATION)
    with pytest.raises(fc.ConvergenceError, match="Raise seconds"):
        fc.training_curve(LINE, z, rate=0.01, steps=10**12, **SIMULATION)


def test_divergence_names_the_rate():
    with pytest.raises(fc.ConvergenceError, match=r"rate=0\.9"):
        fc.training_curve(LINE, z, rate=0.9, steps=500)


def test_a_network_too_wide_to_run_needs_one_run_of_a_copy():
    """Its wide limit is ridge regression, with the weights' variance 1/d."""
    net, teacher = fc.FCN(4, 10**6, activation=lambda h: h + h**3 / 10**4), fc.Teacher(z, noise=0.5)
    found = fc.learning_curve(net, teacher, 8, noise=1, method="simulation", error=0.1)
    X = np.random.default_rng(0).normal(size=(4000, 8, 4))
    doubt = np.linalg.inv(X.mT @ X + 4 * np.eye(4))
    errors = 16 * np.sum(doubt[:, 0] ** 2, axis=1) + 0.5 * np.sum((X @ doubt) ** 2, axis=(1, 2))
    assert found.test == pytest.approx(errors.mean(), rel=0.12)
    assert found.info["runs"] == 1
