"""The replica curves of the linear CNN and the quadratic FCN, on their own prior."""

import architectures as nets
import numpy as np
import pytest
import sympy as sp
from _harness import report_gap

import fcgp_sym as fc
from fcgp_sym import rmt
from fcgp_sym._curves.matrix_models import THEORY, Denoiser
from fcgp_sym._curves.question import Learning
from fcgp_sym.derive._matrices.denoising import MatrixModel, matrix_model, rho


def question(net, n, noise):
    return Learning(net, fc.Teacher(net, noise=noise), np.array(n, float), noise)


def curve(net, n, noise):
    assert THEORY.why_not(question(net, n, noise)) is None
    return THEORY.curve(question(net, n, noise))


def model(symmetric, *sizes):
    return MatrixModel(symmetric, *map(sp.Integer, sizes), sp.S.One)


@pytest.mark.parametrize(
    ("symmetric", "sizes"), [(False, (400, 600, 100)), (True, (600, 600, 300))]
)
@pytest.mark.parametrize("blur", [10, 1000])
def test_against_the_best_estimate_from_one_large_look(symmetric, sizes, blur):
    (N, S, C), rng = sizes, np.random.default_rng(0)
    W, Z = rng.normal(size=(C, S)), np.sqrt(blur) * rng.normal(size=(N, S))
    if symmetric:
        B = W.T @ W - C * np.eye(S)
        left = right = np.linalg.eigh(B + (Z + Z.T) / np.sqrt(8))[1]
    else:
        B = rng.normal(size=(N, C)) @ W
        left, _, right = np.linalg.svd(B + Z, full_matrices=False)
        right = right.T
    kept = np.sum(left * (B @ right), axis=0)
    missed = (1 + symmetric) * (np.sum(B**2) - kept @ kept)
    assert Denoiser(model(symmetric, *sizes)).mse(blur)[0] == pytest.approx(missed, rel=0.02)


@pytest.mark.parametrize(
    ("net", "noise", "n", "expected"),
    [
        (fc.LinearCNN(16, 24, 4), 0.05, [100, 200, 400], [0.565, 0.111, 0.0276]),
        (fc.QuadraticFCN(60, 30), 6, [540, 1080, 1800], [137, 48.1, 12.6]),
    ],
)
def test_reference_values(net, noise, n, expected):
    """They come from one large draw each, and are good to 2%."""
    assert curve(net, n, noise).test == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("net", "prior", "freedom"),
    [
        (fc.LinearCNN(30, 12, 4, var_a=3, var_w=2), 6, 4 * (30 + 12 - 4)),
        (fc.LinearCNN(12, 12, 20), 1, 144),
        (fc.QuadraticFCN(20, 8, var_w=3), 2 * 9 * 400 / 8, 8 * 20 - 32),
        (fc.QuadraticFCN(20, 40), 2 * 400 / 40, 200),
    ],
)
def test_limits(net, prior, freedom):
    """Without noise, B is known once the points outnumber its degrees of freedom."""
    below, above = curve(net, [0.99 * freedom, 1.01 * freedom], 0).test
    assert below > 0 == above
    assert curve(net, [1], 1e12).test == pytest.approx(prior)
    found = curve(net, [1e15], 0.5)
    assert [found.test[0] * 1e15, found.train[0]] == pytest.approx([0.5 * freedom, 0.5], rel=1e-4)


def test_many_channels_give_the_gaussian_process():
    wide = fc.ek.learning_curve(
        [1 / 200], [1], multiplicities=[200], n=300, noise=0.1, label_noise=0.1
    )
    assert curve(fc.LinearCNN(10, 20, 10**6), [300], 0.1).test == pytest.approx(wide.error)


def test_random_shapes_resolve():
    rng = np.random.default_rng(0)
    for _ in range(12):
        N, S, C = np.exp(rng.uniform(0, 6, 3)).astype(int).tolist()
        symmetric = bool(rng.integers(2))
        denoiser = Denoiser(model(symmetric, max(N, S) if symmetric else min(N, S), max(N, S), C))
        mse, error = np.transpose([denoiser.mse(C * 10.0**k) for k in range(-9, 10, 2)])
        assert np.all(np.diff(mse) > 0)
        assert np.all(error < 1e-4 * mse)


@pytest.mark.slow
@pytest.mark.parametrize("net", [fc.LinearCNN(24, 16, 4, var_a=2), fc.QuadraticFCN(20, 10)])
def test_the_answer_meets_the_printed_equations_with_the_engines_spectrum(net):
    teacher, n = fc.Teacher(net, noise=0.25), 130
    own, mse = matrix_model(net, teacher), curve(net, [n], 0.25).test[0]
    law, blur = fc.derive.replica_equations(net, teacher), (0.25 + mse) / n
    W = rmt.gaussian("W", own.C, own.S, variance=own.v)
    Z = rmt.gaussian("Z", own.N, own.S, variance=blur / 8 if own.symmetric else blur)
    if own.symmetric:
        spectrum = rmt.spectrum(W.T * W + Z + Z.T)
    else:
        Y = rmt.gaussian("A", own.N, own.C, variance=own.v) * W + Z
        spectrum = rmt.spectrum(Y * Y.T)
    at = {"e": blur, "n": n, "mse": mse}
    for stated in (f for step in law.steps for f in step.formulas if f.has(sp.Integral)):
        (x,) = stated.rhs.variables
        f = sp.lambdify(x, stated.rhs.function / rho(x), {"rho": spectrum.density})
        at[stated.lhs.name] = rmt.average(lambda y, f=f: f(y), spectrum)
    for stated in law.expr[::2]:
        left, right = (
            side.subs({x: at[x.name] for x in side.free_symbols}) for side in stated.args
        )
        assert float(left) == pytest.approx(float(right), rel=1e-6)


@pytest.mark.parametrize(
    ("net", "noise", "n", "slack"),
    [
        (fc.LinearCNN(20, 12, 5, var_a=2), 0.1, 300, 0.03),
        (fc.QuadraticFCN(30, 20, var_w=2), 20, 400, 0.2),
    ],
    ids=["linear", "quadratic"],
)
def test_against_sampling(net, noise, n, slack, stored):
    """On the network's own prior, the posterior's variance has the mean of the test error.

    The slack is for the finite sizes.
    """

    def run():
        found = []
        for seed in range(6):
            X, y, X_test, _ = fc.Teacher(net, noise=noise).draw(net, n, n_test=500, seed=seed)
            draws = fc.sample(net, X, y, noise=noise, draws=300, seed=seed)
            variance = np.mean(draws.predict(X_test, return_std=True)[1] ** 2)
            found.append([variance, np.mean((draws.predict(X) - y) ** 2)])
        return {"mean": np.mean(found, axis=0), "se": np.std(found, axis=0) / np.sqrt(5)}

    real, found = stored(run), curve(net, [n], noise)
    report_gap("test error", found.test[0], real["mean"][0], real["se"][0])
    gaps = abs(np.append(found.test, found.train) - real["mean"])
    assert np.all(gaps < slack * real["mean"] + 2 * real["se"])


def test_it_reads_the_structure_and_names_what_is_in_the_way():
    d, M = 12, 6
    squares = fc.Network(nets.over_channels(nets.filters("w", d, M) ** 2, M) * M / d)
    same = fc.QuadraticFCN(d, M, var_w=sp.Rational(M, d) ** 2)
    assert curve(squares, [40], 0.1).test == pytest.approx(curve(same, [40], 0.1).test)

    net, n = fc.LinearCNN(8, 8, 4), np.ones(1)
    for teacher, reason in [
        (fc.Teacher(net, noise=2), "differs from the teacher's 2"),
        (fc.Teacher(fc.LinearCNN(8, 8, 5), noise=1), "own prior"),
        (fc.Teacher("linear", noise=1), "own prior"),
    ]:
        assert reason in THEORY.why_not(Learning(net, teacher, n, 1))
    assert "too few" in THEORY.why_not(question(fc.LinearCNN(2, 500, 1), [1], 1))
    assert "neither" in THEORY.why_not(question(fc.CNN(8, 8, 4, activation="relu"), [1], 1))
