"""The learning curve from a kernel's spectrum, against known spectra and against regression."""

import architectures as nets
import numpy as np
import pytest
import sympy as sp
from sklearn.datasets import load_diabetes
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import fcgp_sym as fc
from fcgp_sym._base.errors import TooLargeError
from fcgp_sym._curves.kernel import THEORY
from fcgp_sym._curves.question import DataSet, Learning
from fcgp_sym._kernels.modes import has_harmonics
from fcgp_sym._numerics import sphere

z1, z2, z3 = sp.symbols("z1:4")


def curve(net, data, n, noise, **options):
    question = Learning(net, data, np.array(n, float), noise)
    assert THEORY.why_not(question) is None
    return THEORY.curve(question, **options)


def on_draws(net, teacher, n, noise, kind, draws):
    """The test and training errors of kernel regression, and their standard errors."""
    found = []
    for seed in range(draws):
        X, y, X_test, y_test = teacher.draw(net, n, n_test=200, seed=seed)
        K, cross = (fc.kernel(net, points, X, kind=kind) for points in (X, X_test))
        fit = KernelRidge(alpha=noise, kernel="precomputed").fit(K, y)
        found.append([np.mean((fit.predict(k) - t) ** 2) for k, t in ((cross, y_test), (K, y))])
    return np.mean(found, axis=0), np.std(found, axis=0) / np.sqrt(draws - 1)


@pytest.mark.parametrize("dimension", [2, 3, 4, 50])
def test_harmonics_split_a_polynomial_by_degree(dimension):
    (u, v), p = sphere.grid(dimension, 8, 2)
    coefficients, degrees = sphere.harmonics(3 + u * v + 2 * v, dimension, 8, 2, 5)
    expected = [9, 4 / dimension, 1 / (dimension * (dimension + 2)), 0, 0, 0]
    assert np.bincount(degrees, coefficients**2) == pytest.approx(expected, abs=1e-12)
    assert p @ u**4 == pytest.approx(3 / (dimension * (dimension + 2)))


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_linear_kernel_has_its_known_spectrum(noise):
    n, teacher = [300, 20, 1e9], fc.Teacher(z1 + z2 * z3 / 2, noise=0.1)
    found = curve(fc.LinearCNN(5, 10, 3, var_a=2), teacher, n, noise)
    known = fc.ek.learning_curve(
        [2 / 50, 0], [1, 0.5], multiplicities=[50, 1], n=n, noise=noise, label_noise=0.1
    )
    assert found.test == pytest.approx(known.error, rel=1e-9)
    assert found.info["modes"]["learned"] == pytest.approx(known.learned)


def test_least_squares():
    net = nets.unit(10, lambda z: z)
    found = curve(net, fc.Teacher(z1, noise=0.5), [5, 10, 40], 0)
    assert found.test == pytest.approx([0.5 + 0.5, np.inf, 0.5 / 3])
    assert found.train == pytest.approx([0, 0, 0.5 * 3 / 4])
    assert curve(net, fc.Teacher(z1), [5, 10, 40], 0).test == pytest.approx([0.5, 0, 0])


def test_the_modes_of_a_quadratic_kernel():
    """It is ``2 (x . x')^2 / M``: a trace, and the harmonics of degree two."""
    d, M = 7, 4
    modes = curve(fc.QuadraticFCN(d, M), fc.Teacher(z1 * z2), [10], 0.1).info["modes"]
    assert modes["eigenvalues"] == pytest.approx([2 * (d + 2) / M, 4 / M, 0])
    assert modes["multiplicities"].tolist() == [1, d * (d + 1) / 2 - 1, 1]
    assert modes["powers"] == pytest.approx([0, 1, 0])


CASES = {
    "biases": (fc.CNN(3, 8, 9, activation="relu", var_b=1), fc.Teacher("relu", noise=0.1), "ntk"),
    "pooling": (fc.CNN(2, 12, 9, activation="erf", pooling=True), fc.Teacher(z1 + z2 * z3), "nngp"),
    "prior": (
        fc.FCN(25, 9, activation="relu"),
        fc.Teacher(fc.FCN(25, 30, activation="erf")),
        "nngp",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_against_regression_on_drawn_data(case):
    net, teacher, kind = CASES[case]
    assert has_harmonics(net, teacher, kind)
    found = curve(net, teacher, [80], 0.1, kind=kind)
    mean, spread = on_draws(net, teacher, 80, 0.1, kind, 40)
    assert np.all(abs(np.append(found.test, found.train) - mean) < 0.04 * mean + 2 * spread)


@pytest.mark.parametrize(
    "teacher", [fc.Teacher(sp.tanh(z1) + 1, noise=0.1), fc.Teacher(nets.committee(6, 2))]
)
def test_a_pool_of_points_agrees_with_the_harmonics(teacher):
    net = nets.committee(6, 2, lambda z: sp.Max(z, 0))  # its prior has a mean
    exact, pooled = (curve(net, teacher, [10, 60], 0.05, points=p) for p in (None, 400))
    assert np.all(abs(pooled.test / exact.test - 1) < 0.03 + 3 * pooled.info["error"]["test"])
    assert pooled.train == pytest.approx(exact.train, rel=0.1)


def test_a_sampled_kernel_cannot_learn_what_its_network_cannot():
    """The gated units are even, and the target is odd."""
    found = curve(nets.glu(4, 2), fc.Teacher(z1), [60], 0.1, points=200)
    assert 0.9 < found.test[0] < 1.5


def test_windows_that_interact_or_differ_have_no_harmonics():
    i, s, w = *sp.symbols("i s", integer=True), fc.weights("w", (4,))
    field = sp.Sum(w[s] * fc.inputs("x", (3, 4))[i, s], (s, 0, 3))
    teacher = fc.Teacher(z1)
    assert has_harmonics(fc.Network(sp.Sum(sp.erf(field), (i, 0, 2))), teacher, "nngp")
    for f in sp.Sum((i + 1) * sp.erf(field), (i, 0, 2)), sp.erf(sp.Sum(field, (i, 0, 2))):
        assert not has_harmonics(fc.Network(f), teacher, "nngp")
    assert not has_harmonics(fc.LinearCNN(3, 4, 2, stride=2), teacher, "nngp")


@pytest.mark.parametrize("noise", [0, 0.5])
def test_subsets_of_gaussian_features_against_ridge(noise):
    rng, (P, d) = np.random.default_rng(0), (400, 60)
    X = rng.normal(size=(P, d)) * np.arange(1, d + 1) ** -0.5
    y = X @ rng.normal(size=d) + rng.normal(size=P)
    found = curve(nets.unit(d, lambda z: z), DataSet(X, y), [30, 150], noise)
    for n, test, train in zip((30, 150), found.test, found.train, strict=True):
        errors = []
        for order in (rng.permutation(P) for _ in range(150)):
            ridge = Ridge(d * noise + 1e-9, fit_intercept=False).fit(X[order[:n]], y[order[:n]])
            squares = (ridge.predict(X) - y)[order] ** 2
            errors.append([squares[n:].mean(), squares[:n].mean()])
        assert [test, train] == pytest.approx(np.mean(errors, axis=0), rel=0.05, abs=1e-9)


def test_subsets_of_real_data_against_kernel_ridge():
    X, y = load_diabetes(return_X_y=True)
    X, y, rng = X / X.std(), (y - y.mean()) / y.std(), np.random.default_rng(0)
    net = fc.MLP(10, (9, 9), activation="relu", var_b=1)
    K, found = fc.kernel(net, X), curve(net, DataSet(X, y), [100, 441], 0.3)
    errors = []
    for order in (rng.permutation(len(X)) for _ in range(100)):
        used = order[:100]
        fit = KernelRidge(alpha=0.3, kernel="precomputed").fit(K[used][:, used], y[used])
        squares = (fit.predict(K[:, used]) - y)[order] ** 2
        errors.append([squares[100:].mean(), squares[:100].mean()])
    assert [found.test[0], found.train[0]] == pytest.approx(np.mean(errors, axis=0), rel=0.03)
    whole = KernelRidge(alpha=0.3, kernel="precomputed").fit(K, y).predict(K)
    assert found.train[1] == pytest.approx(np.mean((whole - y) ** 2), rel=1e-3)


def test_outputs_with_their_own_readouts_are_averaged():
    X, Y = np.split(np.random.default_rng(0).normal(size=(40, 1, 8)), [6], axis=2)
    one, two = (fc.CNN(1, 6, 3, activation="relu", outputs=k) for k in (None, 2))
    each = [curve(one, DataSet(X, y), [10], 0.1).test for y in Y[:, 0].T]
    assert curve(two, DataSet(X, Y[:, 0]), [10], 0.1).test == pytest.approx(np.mean(each))


def test_the_answer_meets_the_printed_equations():
    found = curve(fc.FCN(8, 9, activation="erf"), fc.Teacher(z1**3, noise=0.2), [50], 0.1)
    modes, law = found.info["modes"], fc.derive.learning_curve()
    lam, count, share = modes["eigenvalues"], modes["multiplicities"], modes["learned"][0]
    at = {"n": 50, "noise": 0.1, "label_noise": 0.2, "s": lam[0] / share[0] - lam[0]}
    at |= {"V": count @ (lam * (1 - share)) + modes["unlearned"], "D": count @ share**2}
    at["B"] = modes["powers"] @ (1 - share) ** 2
    printed = sp.Tuple(*law.fixed_point.args, law.expr[2], law.training_error.expr[0])
    left, right, test, train = map(
        float, printed.subs({x: at[x.name] for x in printed.free_symbols})
    )
    assert [left, test, train] == pytest.approx([right, found.test[0], found.train[0]])


def test_refusals():
    net, teacher, n = fc.FCN(4, 9, activation="relu"), fc.Teacher(z1), np.array([5.0])
    assert "cross-entropy" in THEORY.why_not(Learning(net, teacher, n, 1, loss="cross-entropy"))
    assert "posterior mean" in THEORY.why_not(Learning(net, teacher, n, 1, estimate="minimum"))
    with pytest.raises(TooLargeError, match="points=200000"):
        curve(fc.LinearCNN(3, 4, 2, stride=2), teacher, [1e5], 1)
    causes = {
        z2 * sp.log(z1): "must be real",
        1 / z1: "pole at z = 0",
        sp.exp(z1**2): "grows too fast to have",
        sp.sin(z1**6): "quadrature cannot",
    }
    for link, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            curve(net, fc.Teacher(link), [5], 1)


def test_a_pool_that_would_take_too_long_is_refused():
    X = np.random.default_rng(0).normal(size=(4000, 2))
    net = fc.FCN(2, 100, activation="erf")
    with pytest.raises(ValueError, match="would take 6 s or more"):
        fc.learning_curve(net, (X, X[:, 0]), 10, method="kernel", seconds=1)
