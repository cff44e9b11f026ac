"""The results of every method survive a file, and the files of this format stay readable.

Each sample was written by the first release that had its kind of result. Never write one
again: a later release must open them as they are.
``python tests/storage/test_results.py`` adds those that are missing.
"""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._fitting.table import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
SAMPLES = Path(__file__).parent / "samples"
X, X_TEST = np.random.default_rng(0).normal(size=(2, 8, 4))
y = np.sin(X[:, 0])
LABELS = np.where(y > 0, "yes", "no")


def linear(**options):
    return fc.LinearCNN(2, 2, 20, **options)


def smooth():
    return fc.FCN(4, 20, activation="erf")


def shared_bias():
    (c, s), C = sp.symbols("c s", integer=True), 10**6
    a, w = fc.weights("a", (C,), variance=1 / C), fc.weights("w", (C, 4), variance=1 / 4)
    z = sp.Sum(w[c, s] * fc.inputs("x", (4,))[s], (s, 0, 3)) + fc.weights("b", (), variance=0.1)
    return fc.Network(sp.Sum(a[c] * sp.erf(z), (c, 0, C - 1)))


FITS = {
    "gp": lambda: fc.solve(fc.MLP(4, (30, 30), activation="relu"), X, y, method="gp"),
    "saddle": lambda: fc.solve(linear(), X, y, noise=0.5, method="saddle"),
    "saddle-erf": lambda: fc.solve(smooth(), X, y, order=4),
    "saddle-classes": lambda: fc.solve(
        linear(outputs=2), X, LABELS, loss="cross-entropy", method="saddle"
    ),
    "one-loop": lambda: fc.solve(fc.QuadraticFCN(4, 50), X, y, method="one-loop"),
    "self-consistent": lambda: fc.self_consistent(linear(), X, y),
    "gp-classes": lambda: fc.solve(linear(outputs=2), X, LABELS, loss="cross-entropy", method="gp"),
    "renormalised": lambda: fc.solve(smooth(), X, y, method="renormalised"),
    "sample-classes": lambda: fc.sample(
        linear(outputs=2), X, LABELS, loss="cross-entropy", draws=20, chains=2
    ),
    "cavity": lambda: fc.solve(smooth(), X, y, method="cavity"),
    "auto": lambda: fc.solve(fc.FCN(4, 2000, activation="erf"), X, y, method="auto"),
    # These two are cut short, to keep their files small.
    "copy": lambda: fc.solve(shared_bias(), X, y, seconds=1e-6),
    "wide-classes": lambda: fc.solve(
        fc.MLP(4, (10**6,), activation="erf"), X, LABELS, loss="cross-entropy", seconds=1e-6
    ),
    "second-order": lambda: fc.solve(fc.MLP(4, (3, 3), activation="quadratic"), X, y, order=2),
    "sample-linear": lambda: fc.sample(linear(), X, y, draws=20, chains=2),
    "sample-erf": lambda: fc.sample(fc.FCN(4, 3, activation="erf"), X, y, draws=20, chains=2),
}


def resolvent():
    N, z = sp.symbols("N z", positive=True)
    A, B = fc.rmt.gaussian("A", N, N, variance=1 / N), fc.rmt.covariance("B", N, spectrum=[1, 2])
    return fc.rmt.trace(sp.Inverse(B * A * A.T * B + z * sp.Identity(N))).diff(z)


# Each with a use that gives numbers.
OTHERS = {
    "network": (
        lambda: fc.MLP(4, (3, 3), activation="elu", var_b=0.5, outputs=2),
        lambda net: fc.kernel(net, X[:2]),
    ),
    "derivation-on-data": (
        lambda: fc.derive.cgf(fc.LinearCNN(2, 2)),
        lambda F: F.lambdify()(X, y / 9, C=5),
    ),
    "derivation-equation": (
        lambda: fc.derive.ek_equations(fc.LinearCNN(2, 2, 3)),
        lambda equation: equation.lambdify()(*[0.5] * len(equation.arguments)),
    ),
    "derivation-trace": (resolvent, lambda trace: trace.evaluate({"N": 5, "z": 1})),
    "derivation-plain": (
        lambda: fc.derive.ek_equations(fc.QuadraticFCN(3, 4)).asymptotics,
        lambda limit: limit.lambdify()(*[0.5] * len(limit.arguments)),
    ),
}


def predictions(post):
    if post.info["loss"] != "mse":
        return post.predict_proba(X_TEST)
    return np.array(post.predict(X_TEST, return_std=True))


KINDS = {name: (fit, predictions) for name, fit in FITS.items()} | OTHERS


def test_every_method_has_a_sample():
    assert all(any(name.startswith(method) for name in FITS) for method in METHODS)


def test_results_predict_the_same_in_a_new_process(tmp_path):
    posts = {name: fit() for name, fit in FITS.items()}
    for name, post in posts.items():
        fc.save(post, tmp_path / name)
        loaded = fc.load(tmp_path / name)
        assert type(loaded) is type(post), name
        assert repr(loaded.info | {"error": 0}) == repr(post.info | {"error": 0}), name
        assert (
            not isinstance(post.info["error"], dict) or loaded.info["error"] == post.info["error"]
        )
        np.testing.assert_allclose(loaded.discrepancy, post.discrepancy, rtol=1e-12, atol=1e-14)
    run = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for name, post in posts.items():
        there = json.loads(run.stdout)[name]
        np.testing.assert_allclose(there, predictions(post), rtol=1e-12, atol=1e-14, err_msg=name)


def test_a_fit_on_100_points_is_small(tmp_path):
    points = np.random.default_rng(0).normal(size=(100, 4))
    fc.save(fc.solve(smooth(), points, points[:, 0], order=4), tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 10**5


@pytest.mark.parametrize("name", KINDS)
def test_the_stored_samples_open(name):
    loaded = fc.load(SAMPLES / f"{name}.fcgp")
    expected = json.loads((SAMPLES / f"{name}.json").read_text())
    # Another machine rounds otherwise, and an iteration may stop a step sooner.
    np.testing.assert_allclose(KINDS[name][1](loaded), expected, rtol=1e-6, atol=1e-9)
    assert str(loaded)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fc.ApproximationWarning)
    if sys.argv[1:]:
        found = {name: predictions(fc.load(Path(sys.argv[1]) / name)).tolist() for name in FITS}
        print(json.dumps(found))
    else:
        SAMPLES.mkdir(exist_ok=True)
        for name, (make, use) in KINDS.items():
            if not (path := SAMPLES / f"{name}.fcgp").exists():
                fc.save(made := make(), path)
                path.with_suffix(".json").write_text(f"{np.asarray(use(made)).tolist()}\n")
