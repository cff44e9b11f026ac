"""The estimators, under scikit-learn's own checks and beside fc.solve."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fcgp_sym as fc
from fcgp_sym.estimators import NetworkClassifier, NetworkRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Method .* may be off")


@pytest.mark.parametrize(
    "estimator",
    [
        NetworkRegressor(),
        NetworkClassifier(method="gp"),
        pytest.param(NetworkClassifier(), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_default_regressor_is_a_gp_in_the_units_of_y():
    X, y = load_diabetes(return_X_y=True)
    fit = NetworkRegressor(noise=3000).fit(X[:40], y[:40])
    K = y[:40].var() * fc.kernel(fit.net_, StandardScaler().fit(X[:40]).transform(X[:45]))
    seen, excess = K[:40, :40] + 3000 * np.eye(40), y[:40] - y[:40].mean()
    covariance = K[40:, 40:] - K[40:, :40] @ np.linalg.solve(seen, K[:40, 40:])
    mean, std = fit.predict(X[40:45], return_std=True)
    np.testing.assert_allclose(mean, y[:40].mean() + K[40:, :40] @ np.linalg.solve(seen, excess))
    np.testing.assert_allclose(std**2, covariance.diagonal())
    np.testing.assert_allclose(fit.predict(X[40:45], return_cov=True)[1], covariance)
    assert fit.log_evidence_ == pytest.approx(
        scipy.stats.multivariate_normal(cov=seen).logpdf(excess)
    )


@pytest.mark.parametrize(
    ("net", "method", "order"),
    [
        (None, "auto", None),
        (fc.DeepLinearFCN(4, (3, 3)), "auto", None),
        (fc.LinearCNN(2, 2, 8, var_a=0.01), "one-loop", None),
        (fc.DeepLinearCNN(2, 2, (200, 200)), "saddle", 4),
    ],
)
def test_evidence_finds_the_noise(net, method, order):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    y = 2 * X[:, 0] + 0.3 * rng.normal(size=150)
    fit = NetworkRegressor(net, "evidence", method, order=order).fit(X, y)
    assert fit.noise_ == pytest.approx(0.09, rel=0.25)
    for factor in (0.85, 1.15):
        other = clone(fit).set_params(noise=factor * fit.noise_).fit(X, y)
        assert other.log_evidence_ < fit.log_evidence_


def test_the_default_chooses_each_targets_noise_in_its_own_units():
    X, y = load_diabetes(return_X_y=True)
    targets = np.c_[y, 1e-6 * X[:, 2] + 5]
    both, alone = (NetworkRegressor().fit(X[:150], each[:150]) for each in (targets, y))
    assert alone.score(X[150:], y[150:]) > 0.45
    assert both.noise_[0] == pytest.approx(alone.noise_)
    assert both.noise_[1] < 1e-4 * targets[:, 1].var()
    mean, covariance = both.predict(X[150:156], return_cov=True)
    assert covariance.shape == (6, 6, 2)
    np.testing.assert_allclose(covariance[..., 0], alone.predict(X[150:156], return_cov=True)[1])
    np.testing.assert_allclose(mean[:, 1] - 5, 1e-6 * X[150:156, 2], atol=1e-8)


def test_showing_an_estimator_computes_nothing():
    X, y = load_iris(return_X_y=True, as_frame=True)
    fit = NetworkRegressor(fc.FCN(4, 8, activation="tanh"), noise=1).fit(X[::15], y[::15])
    assert "noise_" in dir(fit)
    assert fit._repr_html_()
    assert "log_evidence_error" not in fit.posterior_.info
    np.testing.assert_array_equal(fit.posterior_.predict(X[X.columns[::-1]]), fit.predict(X))


def test_a_users_network_sees_the_data_as_they_are():
    rng, net = np.random.default_rng(0), fc.LinearCNN(2, 3, 4)
    X, y = 3 * rng.normal(size=(12, 2, 3)), 1 + rng.normal(size=12)
    expected = fc.solve(net, X, y, noise=0.3, method="saddle")
    for points in (X, X.reshape(12, 6)):
        fit = clone(NetworkRegressor(net, 0.3, "saddle")).fit(points, y)
        np.testing.assert_allclose(fit.predict(points, True), expected.predict(X, return_std=True))
        assert fit.log_evidence_ == pytest.approx(expected.log_evidence)


def test_pipeline_and_grid_search():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    grid = {
        "networkregressor__net": [fc.DeepLinearFCN(10, (width,)) for width in (2, 50)],
        "networkregressor__noise": [0.5, 5000],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), NetworkRegressor()), grid, cv=2)
    search.fit(X, (y - y.mean()) / y.std())
    assert search.best_params_["networkregressor__noise"] == 0.5
    assert search.best_score_ > 0.45
    assert search.best_estimator_.predict(X[:3], return_std=True)[1].shape == (3,)


def test_classifier_on_unscaled_data_with_names():
    X, y = load_wine(return_X_y=True, as_frame=True)
    names = pd.Series(np.array(["barolo", "grignolino", "barbera"])[y])
    assert cross_val_score(NetworkClassifier(), X, names, cv=3).mean() > 0.93
    fit = NetworkClassifier().fit(X, names)
    assert fit.classes_.tolist() == ["barbera", "barolo", "grignolino"]
    assert fit.decision_function(X[:2], return_std=True)[1].shape == (2, 3)
    np.testing.assert_array_equal(fit.predict_proba(X[X.columns[::-1]]), fit.predict_proba(X))
    with pytest.raises(ValueError, match="feature names"):
        fit.predict(X.rename(columns={"hue": "tint"}))


def test_two_outputs_for_two_classes_are_one_with_twice_the_variance():
    X, y = load_iris(return_X_y=True)
    X, y = X[50::5] - 3, y[50::5]
    nets = fc.MLP(4, (9,), activation="erf", outputs=2), fc.MLP(4, (9,), activation="erf", var_a=2)
    two, one = (NetworkClassifier(net, method="gp").fit(X, y) for net in nets)
    np.testing.assert_allclose(two.decision_function(X, True), one.decision_function(X, True), 1e-6)
    assert two.log_evidence_ == pytest.approx(one.log_evidence_)


def test_classifier_finds_the_scale_of_the_logits():
    """The labels come from a linear model whose weights are three prior deviations long."""
    rng, net = np.random.default_rng(0), fc.LinearCNN(1, 4, 10**6)
    X = rng.normal(size=(400, 4))
    y = 1.5 * X.sum(axis=1) + rng.logistic(size=400) > 0
    fit = NetworkClassifier(net, "evidence", "saddle").fit(X, y)
    assert fit.noise_ == pytest.approx(1 / 9, rel=0.3)
    assert fit.log_evidence_ > NetworkClassifier(net, 1, "saddle").fit(X, y).log_evidence_


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (NetworkRegressor(noise="best"), "noise must be one of 'evidence'"),
        (NetworkRegressor(noise=-1), "noise must be"),
        (NetworkRegressor(method="fast"), "method must be one of"),
        (NetworkRegressor(net="erf"), "net must be a Network"),
        (NetworkRegressor(fc.LinearCNN(2, 3, 2)), "X must have shape"),
        (NetworkClassifier(fc.LinearCNN(2, 2, 2)), "outputs=3"),
    ],
)
def test_bad_settings(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*load_iris(return_X_y=True))
    with pytest.raises(NotFittedError):
        estimator.log_evidence_  # noqa: B018
