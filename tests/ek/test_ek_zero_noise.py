"""Zero noise, against least squares of minimal norm and against the limit of small noise."""

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc

z = sp.Symbol("z")
MODES = np.arange(1, 81)
LAM, G = np.where(MODES <= 70, MODES**-1.5, 0), np.cos(MODES) / MODES**0.75
rough = pytest.mark.filterwarnings("ignore:At n=.* the large-data equations")


def least_squares(lam, g, n, label_noise, sets=300):
    """The two alphas, the error, the variance and the modes' means, averaged over data sets."""
    rng, rows, root = np.random.default_rng(0), [], np.sqrt(lam)
    for _ in range(sets):
        X = rng.normal(size=(n, len(lam)))
        inverse, target = np.linalg.pinv(X * root), X @ g
        f = root * (inverse @ target)
        scatter = label_noise * lam @ (inverse**2).sum(axis=1)  # the mean over the labels' noise
        alphas = np.array([target @ (target - X @ f) / n, g @ (g - f)]) / (g @ g)
        variance = lam @ (1 - np.diag(inverse @ (X * root)))
        rows.append([*alphas, np.sum((f - g) ** 2) + scatter, variance, *f])
    return np.split(np.mean(rows, axis=0), [4])


@pytest.mark.parametrize(("n", "label_noise"), [(20, 0), (35, 0.1), (120, 0), (150, 0.1)])
def test_any_spectrum_on_both_sides_of_the_threshold(n, label_noise):
    curve = fc.ek.learning_curve(LAM, G, n=n, noise=0, label_noise=label_noise)
    measured, means = least_squares(LAM, G, n, label_noise)
    found = [curve.alpha_train, curve.alpha_test, curve.error, curve.variance]
    # The part outside the kernel scatters alpha_test from one data set to the next.
    assert np.allclose(found, measured, rtol=0.06, atol=[1e-9, 2e-3, 0, 1e-9])
    assert curve.learned * G == pytest.approx(means, abs=0.05)


def test_a_flat_spectrum_in_closed_form():
    options = {"multiplicities": [100], "n": [50, 100, 200], "noise": 0}
    noisy = fc.ek.learning_curve([0.01], [1], label_noise=0.1, **options)
    assert noisy.error == pytest.approx([0.6, np.inf, 0.1])
    assert fc.ek.learning_curve([0.01], [1], **options).error == pytest.approx([0.5, 0, 0])


def test_at_the_threshold_only_the_kernels_own_labels_have_a_finite_error():
    inside = np.where(LAM > 0, G, 0)
    assert least_squares(LAM, inside, 70, 0, sets=3)[0][2] < 1e-15
    assert fc.ek.learning_curve(LAM, inside, n=70, noise=0).error == 0
    assert fc.ek.learning_curve(LAM, G, n=70, noise=0).error == np.inf


@pytest.mark.parametrize("n", [66, 74])
def test_it_warns_beside_the_threshold(n):
    with pytest.warns(fc.ApproximationWarning, match=f"At n={n} .* the test error"):
        fc.ek.learning_curve(LAM, G, n=n, noise=0)


def test_rounded_zeros_of_a_singular_kernel_are_no_modes():
    features = np.random.default_rng(0).normal(size=(60, 20))
    lam = np.linalg.eigvalsh(features @ features.T)
    curve = fc.ek.learning_curve(lam, lam > 1e-6, n=60, noise=0, label_noise=1)
    assert curve.error == pytest.approx(20 / (60 - 20))


def test_a_wide_linear_network_is_least_squares():
    S, n = 80, np.array([35, 120])
    found = fc.ek.solve(fc.LinearCNN(1, S, 10**12), n=n, noise=0)
    exact = [least_squares(np.ones(S), G, at, 0, sets=100)[0][1] for at in n]
    assert found.alpha_test == pytest.approx(exact, rel=0.03, abs=1e-9)


@rough
@pytest.mark.parametrize(
    ("net", "options", "names"),
    [
        (fc.LinearCNN(5, 8, 20), {"teacher_norm": [2, 1]}, "alpha_train alpha_test Q q_test"),
        (fc.DeepLinearCNN(4, 10, (30, 30)), {"teacher_norm": 2}, "mse Q scale scale_across"),
        (fc.DeepLinearFCN(30, (30, 30)), {"teacher": z + z**2}, "mse alpha_train Q"),
        (fc.LinearCNN(9, 4, 90), {"spectrum": [1, 0.5, 0.1, 0]}, "mse gp_mse Q learned"),
        (fc.FCN(10, 2000, activation="erf"), {"teacher": sp.sin(z)}, "mse gp_mse Q"),
    ],
)
def test_a_network_is_its_limit_of_small_noise(net, options, names):
    zero, small = (fc.ek.solve(net, n=[20, 80], noise=noise, **options) for noise in (0, 1e-9))
    for name in names.split():
        assert getattr(zero, name) == pytest.approx(getattr(small, name), rel=1e-3, abs=1e-6)
