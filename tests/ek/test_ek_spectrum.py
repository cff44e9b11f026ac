"""Learning curves from a spectrum against Gaussian-process regression on sampled data."""

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym.derive._large_data import spectrum as theory
from fcgp_sym.ek import learning_curve
from fcgp_sym.ek._spectrum import effective_bracket

MODES = np.arange(1, 121)
LAM, G = 1 / MODES**1.5, np.cos(MODES) / MODES**0.75


def gaussian(rng, n):
    return rng.normal(size=(n, len(MODES)))


def fourier(rng, n):
    """The eigenfunctions of a stationary kernel on the circle, which are far from Gaussian."""
    angles = rng.uniform(0, 2 * np.pi, size=(n, 1)) * ((MODES + 1) // 2)
    return np.sqrt(2) * np.where(MODES % 2, np.cos(angles), np.sin(angles))


def regression(features, lam, n, noise, label_noise, sets):
    """The two alphas, the error, the variance and the modes' means, averaged over data sets."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(sets):
        X = features(rng, n)
        target = X @ G
        gain = np.linalg.solve(X * lam @ X.T + noise * np.eye(n), X * lam).T
        f = gain @ (target + np.sqrt(label_noise) * rng.normal(size=n))
        train, test = target @ (target - X @ f) / n, G @ (G - f)
        variance = lam.sum() - np.sum(gain.T * X * lam)
        rows.append([train / (G @ G), test / (G @ G), np.sum((f - G) ** 2), variance, *f])
    means = np.mean(rows, axis=0)
    return means[:4], means[4:]


def fields(curve):
    return np.array([curve.alpha_train, curve.alpha_test, curve.error, curve.variance])


@pytest.mark.parametrize(
    ("features", "n", "noise", "label_noise", "rel"),
    [
        (gaussian, 30, 0.1, 0, 0.04),
        (gaussian, 80, 1e-3, 0, 0.04),
        (gaussian, 200, 2, 0.3, 0.04),
        (fourier, 150, 1, 0.1, 0.04),
    ],
)
def test_against_regression(features, n, noise, label_noise, rel):
    curve = learning_curve(LAM, G, n=n, noise=noise, label_noise=label_noise)
    measured, means = regression(features, LAM, n, noise, label_noise, 250)
    assert fields(curve) == pytest.approx(measured, rel=rel)
    assert curve.learned * G == pytest.approx(means, abs=0.02)


def test_a_part_outside_the_kernel_acts_as_noise():
    lam = np.where(MODES > 20, 0, LAM)
    measured, _ = regression(gaussian, lam, 60, 0.5, 0, 400)
    assert fields(learning_curve(lam, G, n=60, noise=0.5)) == pytest.approx(measured, rel=0.03)


def test_plain_kernel_is_eq_15_and_needs_large_noise():
    plain = learning_curve(LAM, G, n=200, noise=20, q=1)
    assert plain.learned == pytest.approx(LAM / (LAM + 0.1))
    assert fields(plain) == pytest.approx(regression(gaussian, LAM, 200, 20, 0, 150)[0], rel=0.06)
    with pytest.warns(fc.ApproximationWarning, match="q='exact'"):
        rough = learning_curve(LAM, G, n=30, noise=0.01, q=1)
    assert rough.error < 0.1 * regression(gaussian, LAM, 30, 0.01, 0, 50)[0][2]


def test_flat_spectrum_gives_the_factors_of_the_cnn():
    curve = learning_curve([1 / 900], [3], multiplicities=[900], n=200)
    wide = fc.ek.solve(fc.LinearCNN(30, 30, 10**15), n=200)
    assert (curve.alpha_train, curve.alpha_test) == pytest.approx(
        (wide.alpha_train, wide.alpha_test)
    )
    spelled = learning_curve([1 / 900] * 900, [0.1] * 900, n=200)
    assert fields(spelled) == pytest.approx(fields(curve))


def test_ridgeless_double_descent():
    n = np.array([[25, 50], [200, 400]])
    curve = learning_curve([0.01], [1], multiplicities=[100], n=n, noise=1e-13, label_noise=0.2)
    expected = np.where(n < 100, 1 - n / 100 + 0.2 * n / (100 - n), 0.2 * 100 / (n - 100))
    assert curve.error == pytest.approx(expected)
    assert curve.learned.shape == (2, 2, 1)
    with pytest.raises(fc.ConvergenceError, match="peak"):
        learning_curve([0.01], [1], multiplicities=[100], n=100, noise=1e-30)


def test_scale_does_not_matter():
    one, tiny = (learning_curve(c * LAM, G, n=[1, 1e12], noise=c) for c in (1, 1e-100))
    assert tiny.error == pytest.approx(one.error, rel=1e-9, abs=0)


def test_derivation():
    law, t = theory.learning_curve(), theory
    assert sp.expand(law.fixed_point.rhs - (t.noise + t.V) / t.n) == 0
    assert sp.cancel(law.expr[2] - (t.n * t.B + t.label_noise * t.D) / (t.n - t.D)) == 0
    assert theory.learning_curve(finite_n=False).expr[0] == t.R


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eigenvalues": [1, -0.5]}, "eigenvalues must be zero or positive"),
        ({"eigenvalues": [[1, 2]]}, "eigenvalues must be a list"),
        ({"coefficients": [1]}, "coefficients must have one entry"),
        ({"coefficients": [0, 0]}, "all zero"),
        ({"coefficients": [1, np.nan]}, "NaN"),
        ({"coefficients": [1, 1e200]}, "overflows"),
        ({"multiplicities": [1, 0]}, "multiplicities must be at least 1"),
        ({"n": [10, 0]}, "n must be a positive"),
        ({"noise": 0, "q": 1}, "noise must be positive"),
        ({"label_noise": -1}, "label_noise must be"),
        ({"q": "series"}, "q must be"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        learning_curve(**{"eigenvalues": [1, 0.5], "coefficients": [1, 2], "n": 10} | change)


@pytest.mark.parametrize("start", [-200, 0.5, 30])
def test_the_effective_noise_is_bracketed_from_either_side(start):
    assert np.prod(np.subtract(effective_bracket(lambda x: np.tanh(x - 1), start), 1)) <= 0


def test_an_effective_noise_with_no_root_is_refused():
    with pytest.raises(fc.ConvergenceError, match="has no root"):
        effective_bracket(lambda x: 1.0, 0.0)
