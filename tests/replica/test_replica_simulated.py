"""The replica curves against the real network, and against scikit-learn."""

import numpy as np
import pytest
import sympy as sp
from _harness import report_gap
from architectures import biased, committee, one_filter, unit
from sklearn.linear_model import LogisticRegression, Ridge

import fcgp_sym as fc

z, z1, z2, z3 = sp.symbols("z z1 z2 z3")
MINIMUM, CLASSES = {"estimate": "minimum"}, {"loss": "cross-entropy"}


def relu(x):
    return sp.Max(x, 0)


def gate(d):
    return fc.Network((1 + sp.erf(one_filter("w", d))) * one_filter("v", d))


# The network, the link, the label noise, the points, the runs, and the question.
CASES = {
    "bias and readout": (lambda: biased(100, 1), sp.tanh(z + 1), 0.05, [200], 24, {"noise": 0.1}),
    "gate": (
        lambda: gate(200),
        (1 + sp.tanh(2 * z1)) * z2,
        0.1,
        [2000],
        24,
        {"noise": 0.5, **MINIMUM},
    ),
    "relu on windows": (
        lambda: fc.CNN(2, 100, 1, activation="relu"),
        relu(z),
        0.05,
        [1000],
        24,
        {"noise": 1},
    ),
    "classes": (
        lambda: unit(100, lambda x: 3 * sp.tanh(x)),
        z1 + z2**2 / 4,
        0.1,
        [200],
        24,
        {"noise": 1, **CLASSES},
    ),
    "two readouts": (
        lambda: biased(150, 2, activation=sp.erf),
        sp.erf(z1) - sp.erf(2 * z2 + 1) / 2,
        0.05,
        [3000],
        12,
        {"noise": 0.2, **MINIMUM},
    ),
    "softplus": (
        lambda: unit(300, lambda x: sp.log(1 + sp.exp(2 * x))),
        relu(z1) + z1 * z2 / 2,
        0.1,
        [150, 1200],
        40,
        {"noise": 0.5, **MINIMUM},
    ),
    "three units": (
        lambda: committee(100, 3, sp.tanh),
        sp.sin(z1) + z2 / 2,
        0.1,
        [200],
        16,
        {"noise": 0.3},
    ),
    "five units": (lambda: committee(80, 5, relu), relu(z), 0.1, [160], 16, {"noise": 0.5}),
}
QUICK = "bias and readout", "softplus"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CASES]
)
def test_against_the_real_network(name, stored):
    make, link, label_noise, n, runs, question = CASES[name]
    net, teacher = make(), fc.Teacher(link, noise=label_noise)

    def run():
        real = fc.learning_curve(net, teacher, n, method="simulation", runs=runs, **question)
        errors = {f"{key} error": value for key, value in real.info["standard_error"].items()}
        return {"test": real.test, "train": real.train, **errors}

    real, theory = stored(run), fc.learning_curve(net, teacher, n, method="replica", **question)
    for size, *values in zip(n, theory.test, real["test"], real["test error"], strict=True):
        report_gap(f"test error at n = {size}", *values)
    for key in "test", "train":
        gap = abs(getattr(theory, key) - real[key])
        assert np.all(gap < 3 * real[f"{key} error"] + 0.02 * real[key])


def fitted(make, teacher, net, n, labels, runs):
    """The means and standard errors of a peer's test and training errors."""
    rows = []
    for seed in range(runs):
        X, y, X_test, y_test = teacher.draw(net, n, n_test=2000, seed=seed)
        model = make().fit(X, labels(y))
        misses = (model.predict(at) - labels(to) for at, to in [(X_test, y_test), (X, y)])
        rows.append([np.mean(miss**2) for miss in misses])
    return np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1) / np.sqrt(runs)


@pytest.mark.parametrize("n", [100, 600])
@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_against_scikit_learn(loss, n):
    """Its intercept has no penalty, as a bias with a wide prior has none."""
    d, noise, classes = 200, 0.05, loss == "cross-entropy"
    net = fc.Network(one_filter("w", d) + fc.weights("b", (1,), variance=10**4)[0])
    teacher = fc.Teacher(z + z**3 / 5 + 0.5, noise=0.2)

    def make():
        return LogisticRegression(C=1 / (noise * d)) if classes else Ridge(alpha=noise * d)

    mean, error = fitted(make, teacher, net, n, lambda y: 1 * (y > 0) if classes else y, 24)
    found = fc.learning_curve(
        net, teacher, [n], noise=noise, loss=loss, method="replica", **MINIMUM
    )
    assert np.all(abs(np.r_[found.test, found.train] - mean) < 3 * error + 0.015 * mean + 1e-3)
