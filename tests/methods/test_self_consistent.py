"""The self-consistent solution against the written-out formula, quadrature and sampling."""

import pickle
import warnings

import numpy as np
import pytest
from oracles import POLYNOMIAL, SMOOTH, dense_cgf, forward, gauss_hermite, teacher_data
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine

import fcgp_sym as fc
from fcgp_sym import self_consistent
from fcgp_sym._codegen.forms import channel_form
from fcgp_sym._methods.self_consistent.channels import Channels, Fields, Forms
from fcgp_sym.derive import self_consistent_equations

quiet = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")

SUPPORTED = {
    "plain": fc.LinearCNN(N=2, S=3, C=2, var_a=1.5, var_w=0.8),
    "overlapping": fc.LinearCNN(N=3, S=2, C=2, stride=1),
    "biases": fc.LinearCNN(N=2, S=2, C=3, var_b=0.5),
    "pooling": fc.LinearCNN(N=3, S=2, C=2, pooling=True),
    "image": fc.LinearCNN2D(N=2, S=2, C=2, stride=1),
    "outputs": fc.LinearCNN(N=2, S=2, C=3, outputs=2, var_b=0.3),
    "quadratic FCN": fc.QuadraticFCN(d=3, M=2, var_w=1.3),
}


def alphas(result, X, y, a, w, norm):
    return 1 - y @ result.predict(X) / (y @ y), 1 - result.predict([np.outer(a, w)])[0] / norm


def read(net, X):
    """The forms as the solver holds them, as whole matrices, and the terms beside them."""
    R, b, offset = channel_form(net)(X)
    A = Forms(R, channel_form(net).sizes)
    return A, np.array([A("source", u=unit) for unit in np.eye(len(R))]), b, offset


@pytest.mark.parametrize("name", SUPPORTED)
def test_form_gives_the_prior_mean_and_kernel(name):
    net = SUPPORTED[name]
    X = np.random.default_rng(0).normal(size=(3, *net.input_shape))
    (A, dense, b, offset), C = read(net, X), int(net.layers.channels.count)
    identity = np.eye(dense.shape[1])
    _, mean, kernel, _ = dense_cgf(net, X)(np.zeros(len(dense)))
    np.testing.assert_allclose(C * A("mean", M=identity) + offset, mean, atol=1e-12)
    np.testing.assert_allclose(
        A.response((C,), [identity]) @ A.flat.T + b @ b.T, kernel, atol=1e-12
    )


@pytest.mark.parametrize("name", ["plain", "quadratic FCN"])
def test_equations_make_the_free_energy_stationary(name):
    net, rng = SUPPORTED[name], np.random.default_rng(0)
    (A, dense, _, _), y = read(net, rng.normal(size=(5, *net.input_shape))), rng.normal(size=5)
    size = dense.shape[1]
    identity = np.eye(size)

    def parts(m, *G):
        K = np.eye(5) + sum(2 * np.einsum("aij,bji->ab", dense @ g, dense @ g) for g in G)
        return y - np.tensordot(dense, np.outer(m, m) + sum(G), 2), K, 2 * dense @ m

    def free_energy(m, *G):
        error, K, J = parts(m, *G)
        entropy = sum(np.linalg.slogdet(g[1:, 1:])[1] for g in G)
        loop = np.linalg.slogdet(K)[1] + np.trace(J.T @ np.linalg.solve(K, J) @ G[0])
        return (m @ m + np.trace(sum(G)) - entropy + error @ error + loop) / 2

    start = Fields(np.zeros(5), np.zeros((2, size, size)), np.zeros(size))
    solution = Channels(A, y, (1, 1), identity[:, 1:], 1.5 * identity[0]).solve(start)
    point = [solution.moments.m, *solution.moments.G]
    assert solution.free_energy == pytest.approx(free_energy(*point))
    for _ in range(5):
        m, *G = (np.pad(rng.normal(size=np.subtract(p.shape, 1)), (1, 0)) for p in point)
        step = [1e-5 * m, *(1e-5 * (g + g.T) for g in G)]
        up, down = (free_energy(*map(move, point, step)) for move in (np.add, np.subtract))
        assert abs(up - down) / 2e-5 < 0.01

    # The printed equations hold there too, across the pinned direction.
    (m, G, _), (u, K, J) = point, parts(*point)
    D = np.linalg.inv(K)
    arrays = {"A": dense, "D": D, "G": G, "J": J, "W": D - D @ J @ G @ J.T @ D, "m": m, "u": u}
    for backend in ("numpy", "mpmath"):
        P, mean = self_consistent_equations(net).lambdify(backend)(**arrays)
        np.testing.assert_allclose((P @ G)[1:, 1:].astype(float), identity[1:, 1:], atol=3e-3)
        np.testing.assert_allclose(mean[1:].astype(float), m[1:], atol=3e-3)


def test_derivation_marks_what_it_assumes():
    derivation = self_consistent_equations(fc.QuadraticFCN())
    assert [bool(step.assumed) for step in derivation.steps] == [0, 0, 1, 0, 1, 0, 1, 0]
    assert str(pickle.loads(pickle.dumps(derivation))) == str(derivation)
    with pytest.raises(ValueError, match="not polynomial"):
        self_consistent_equations(fc.FCN(activation="erf"))


@pytest.mark.parametrize("name", [*SUPPORTED, "pinned"])
def test_weight_covariance_without_data_is_the_prior(name):
    net = SUPPORTED.get(name, fc.LinearCNN(2, 3, 1, var_w=0.3, var_b=2))
    X, hidden = np.ones((1, *net.input_shape)), net.layers.hidden
    found = self_consistent(net, X, np.ones((1, *net.output_shape)), noise=1e9).weight_covariance
    prior = float(hidden.fan_in * hidden.weights.variance)
    np.testing.assert_allclose(found, prior * np.eye(int(hidden.fan_in)), atol=0.01 * prior)


@pytest.mark.parametrize("name", ["image", "biases", "pooling"])
def test_weight_covariance_of_a_wide_network_is_one_loop(name):
    net = {
        "image": fc.LinearCNN2D(N=2, S=2, C=200, stride=1, var_w=0.6),
        "biases": fc.LinearCNN(N=2, S=3, C=200, var_w=1.7, var_b=0.5, outputs=2),
        "pooling": fc.LinearCNN(N=3, S=2, C=200, var_a=2, var_w=0.4, pooling=True),
    }[name]
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8, *net.input_shape)), 2 * rng.normal(size=(8, *net.output_shape))
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        expected = fc.solve(net, X, y, one_loop=True).weight_covariance
    prior = fc.solve(net, X, 0 * y, noise=1e12).weight_covariance
    found = self_consistent(net, X, y).weight_covariance
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected - prior)


@quiet
@pytest.mark.parametrize("name", ["two channels", "biases", "pooling", "quadratic FCN"])
def test_near_quadrature_even_with_one_or_two_channels(name):
    net, rng = POLYNOMIAL[name], np.random.default_rng(1)
    X, y = rng.normal(size=(6, *net.input_shape)), rng.normal(size=3) + 1
    theta, p = gauss_hermite(net, 24 if name == "quadratic FCN" else 8)
    f = forward(net, theta, X)
    p = p * np.exp(-np.sum((f[:, :3] - y) ** 2, 1) / 4) / (4 * np.pi) ** 1.5
    exact, covariance = p @ f / p.sum(), np.cov(f.T, aweights=p, ddof=0)
    post = self_consistent(net, X[:3], y, noise=2)
    mean, spread = post.predict(X, return_cov=True)
    assert np.linalg.norm(mean - exact) < 0.03 * np.trace(covariance) ** 0.5
    assert np.linalg.norm(spread - covariance) < 0.15 * np.linalg.norm(covariance)
    np.testing.assert_allclose(post.predict(X, return_std=True)[1] ** 2, spread.diagonal())
    np.testing.assert_allclose(post.covariance, spread[:3, :3], atol=1e-12)
    assert post.log_evidence == pytest.approx(np.log(p.sum()), abs=0.06)


@quiet
@pytest.mark.parametrize(
    ("load", "C", "noise", "rows"),
    [
        (load_breast_cancer, 4, 0.1, [26, 210, 73, 339, 198, 238, 401, 387, 517, 17]),
        (load_diabetes, 4, 1, slice(None)),
        (load_diabetes, 16, 0.1, slice(None, None, 44)),
        (load_iris, 2, 0.01, slice(None)),
        (load_wine, 8, 1, slice(None, None, 20)),
        pytest.param(load_wine, 2, 0.01, slice(None), marks=pytest.mark.slow),
        pytest.param(load_breast_cancer, 2, 0.01, slice(None), marks=pytest.mark.slow),
    ],
)
def test_data_sets_as_they_load_against_the_exact_mixture(load, C, noise, rows):
    X, y = load(return_X_y=True)
    net = fc.LinearCNN(1, X.shape[1], C, var_b=0.5 if load is load_iris else None)
    found, exact = (
        fc.solve(net, X[rows], y[rows], noise=noise, method=method)
        for method in ("self-consistent", "renormalised")
    )
    errors = relative_errors(found, X[1::9], *exact.predict(X[1::9], return_std=True))
    for name, target in [("mean", 0.01), ("std", 0.05)]:
        # Ten points of this set collapse the kernel's scale, and the estimate must show that.
        assert errors[name] < (2 * found.info["error"][name] if len(X[rows]) == 10 else target)
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=2.5 / C)


def relative_errors(post, X, mean, std):
    pairs = zip(("mean", "std"), post.predict(X, return_std=True), (mean, std), strict=True)
    return {name: np.linalg.norm(a - b) / np.linalg.norm(b) for name, a, b in pairs}


@pytest.mark.slow
@quiet
@pytest.mark.parametrize(
    ("N", "S", "n", "size"), [(12, 4, 120, 1), (4, 12, 120, 0.3), (2, 12, 20, 3), (12, 2, 120, 0.1)]
)
def test_converges_with_two_channels_and_precise_data(N, S, n, size):
    X = np.random.default_rng(N).normal(size=(n, N, S))
    post = self_consistent(fc.LinearCNN(N, S, 2), X, size * X[:, 0, 0], noise=0.01)
    assert np.std(post.discrepancy) < 0.05


@quiet
def test_mixing_that_wanders_turns_to_descent():
    """Left alone, Anderson's mixing circles for ever on one amplitude of this problem."""
    rng = np.random.default_rng(2)
    for _ in range(66):
        N, S = rng.choice([2, 4, 8, 12], 2)
        C, n = rng.choice([2, 2, 4, 8, 16, 32]), rng.choice([8, 20, 50, 120])
        noise, size = rng.choice([1, 1, 0.1, 0.01]), rng.choice([0.01, 0.1, 0.3, 0.6, 1, 3])
        X = rng.normal(size=(n, N, S))
    post = self_consistent(fc.LinearCNN(N, S, C), X, size * X[:, 0, 0], noise=noise)
    assert np.abs(post.discrepancy).max() < 0.1


@quiet
@pytest.mark.parametrize(
    ("N", "S", "C", "n", "noise", "rank", "size"),
    [
        (4, 5, 2, 30, 0.3, 1, 2),
        (3, 6, 3, 10, 0.1, 1, 1),
        (5, 3, 8, 40, 1, 2, 1),
        (4, 4, 2, 60, 0.05, 4, 1),
        pytest.param(4, 4, 3, 24, 0.01, 1, 0.02, marks=pytest.mark.slow),
    ],
)
def test_error_bars_and_their_error_against_sampling(stored, N, S, C, n, noise, rank, size):
    """A clear feature is within 1% and 5%. Too many features, or none, are worse and say so."""
    net, X = fc.LinearCNN(N, S, C), np.random.default_rng(n).normal(size=(n + 12, N, S))
    y = size * np.trace(X[:n, :rank, :rank], axis1=1, axis2=2) / rank**0.5

    def run():
        draws = fc.sample(net, X[:n], y, noise=noise, draws=6000)
        mean, std = draws.predict(X[n:], return_std=True)
        return {"mean": mean, "std": std, "error": draws.standard_error(X[n:])}

    sampled = stored(run)
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        post = self_consistent(net, X[:n], y, noise=noise)
    errors = relative_errors(post, X[n:], sampled["mean"], sampled["std"])
    floor = np.linalg.norm(sampled["error"]) / np.linalg.norm(sampled["mean"])
    for name, error in errors.items():
        estimate = post.info["error"][name]
        assert estimate / 8 < np.clip(error, 0.01, 0.5) < 2 * estimate + 0.015
    if rank < C and size >= 1 and n > N * S:
        assert errors["mean"] < np.hypot(0.01, 1.5 * floor)
        assert errors["std"] < 0.05


def sampled_teacher(X, y, a, w, C, draws, chains=16, warmup=60):
    """``y.f / y.y``, the overlap of f with the teacher, and Q, by Hamiltonian Monte Carlo.

    It shares no code with the package. Stein's identity gives quantities of mean zero, which take
    most of the noise out: each chain's are weighted by a regression on the other half's.
    """
    rng, S = np.random.default_rng(0), len(a)
    flat, y = np.float32(X.reshape(len(X), -1) / (S * C**0.5)), np.float32(y)
    fitted, teacher = (y @ flat / (y @ y)).reshape(S, S), np.outer(a, w) / (S * C**0.5)
    left, _, right = np.linalg.svd(fitted)
    leading = np.array([[a, left[:, 0]], [w, right[0]]]).mT

    def state(theta):  # by (chain, layer, fan-in, channel)
        error = y - (theta[:, 0] @ theta[:, 1].mT).reshape(chains, -1) @ flat.T
        T = (error @ flat).reshape(chains, S, S)
        force = np.stack([T @ theta[:, 1], T.mT @ theta[:, 0]], axis=1) - theta
        return theta, force, error

    def energy(now, momentum):
        parts = now[0], momentum, now[2]
        return sum(np.sum(part.reshape(chains, -1) ** 2, axis=1, dtype=float) for part in parts) / 2

    now, step, rows = state(rng.standard_normal((chains, 2, S, C), np.float32)), 0.05, []
    for draw in range(-warmup, draws):
        new, momentum = now, rng.standard_normal(now[0].shape, np.float32)
        before = energy(now, momentum)
        for _ in range(int(rng.uniform(1, 2) / step) + 1):
            momentum = momentum + step / 2 * new[1]
            new = state(new[0] + step * momentum)
            momentum += step / 2 * new[1]
        accepted = np.log(rng.random(chains)) < before - energy(new, momentum)
        for kept, moved in zip(now, new, strict=True):
            kept[accepted] = moved[accepted]
        if draw < 0:
            step *= float(np.exp(0.3 * (accepted.mean() - 0.8)))
            continue
        theta, force, _ = now
        B, zeros = theta[:, 0] @ theta[:, 1].mT, C * np.eye(S) + force @ theta.mT
        mixed = force[:, 0] @ theta[:, 1].mT, theta[:, 0] @ force[:, 1].mT
        columns = [np.tensordot(M, T, 2) for M in (B, *mixed) for T in (fitted, teacher)]
        columns.insert(2, np.sum((w @ theta[:, 1]) ** 2, axis=1) / C)
        zeros = [(M @ leading).reshape(chains, -1) for M in (zeros, zeros.mT)]
        rows.append(np.column_stack([*columns, *zeros]))
    means, halves = [], np.split(np.array(rows), 2, axis=1)
    for own, other in (halves, halves[::-1]):
        other = other.reshape(-1, other.shape[2]) - other.mean(axis=(0, 1))
        weights = np.linalg.lstsq(other[:, 3:], other[:, :3], rcond=1e-5)[0]
        means += list(own[..., :3].mean(axis=0) - own[..., 3:].mean(axis=0) @ weights)
    return {"mean": np.mean(means, axis=0), "error": np.std(means, axis=0, ddof=1) / chains**0.5}


@pytest.mark.parametrize(
    ("S", "n", "norm", "C", "draws"),
    [
        (15, 62, 1, 2, 10000),
        (15, 62, 1, 8, 2500),
        (15, 62, 1, 128, 600),
        (30, 200, 3, 2, 3000),
        pytest.param(30, 200, 3, 8, 1000, marks=pytest.mark.slow),
        pytest.param(30, 200, 3, 32, 500, marks=pytest.mark.slow),
        pytest.param(60, 650, 3, 8, 900, marks=pytest.mark.slow),
        pytest.param(60, 650, 3, 32, 300, marks=pytest.mark.slow),
    ],
)
def test_paper_cnns_against_sampling(stored, S, n, norm, C, draws):
    """The README's figure: alpha on training and test points is within 0.4%."""
    X, y, a, w = teacher_data(S, n, norm)
    sampled = stored(lambda: sampled_teacher(X, y, a, w, C, draws))
    expected = 1 - sampled["mean"][:2] / [1, norm]
    assert np.all(sampled["error"][:2] / [1, norm] < 0.001 * expected)
    found = self_consistent(fc.LinearCNN(S, S, C), X, y)
    assert alphas(found, X, y, a, w, norm) == pytest.approx(expected, rel=0.004)
    assert w @ found.weight_covariance @ w == pytest.approx(sampled["mean"][2], rel=0.01)


def test_wide_network_is_the_gp():
    X, y, _, _ = teacher_data(3, 6)
    K = np.einsum("nis,mis->nm", X, X) / 9
    found = pickle.loads(pickle.dumps(self_consistent(fc.LinearCNN(3, 3, 10**5), X, y, noise=0.3)))
    expected = 0.3 * np.linalg.solve(K + 0.3 * np.eye(6), y)
    np.testing.assert_allclose(found.discrepancy, expected, atol=1e-4)


@quiet
def test_repeated_points_tiny_noise_and_zero_targets():
    net, (X, y, _, _) = fc.LinearCNN(3, 3, 4), teacher_data(3, 5)
    twice = self_consistent(net, np.r_[X, X], np.r_[y, y], noise=2e-10)
    once = self_consistent(net, X, y, noise=1e-10)
    np.testing.assert_allclose(once.discrepancy, 0, atol=1e-5)
    np.testing.assert_allclose(twice.predict(X.mT), once.predict(X.mT), atol=1e-4)
    np.testing.assert_allclose(self_consistent(net, X[:1], [0]).predict(X), 0, atol=1e-6)


def test_warns_when_features_outnumber_channels():
    X, _, _, _ = teacher_data(5, 30)
    with pytest.warns(fc.ApproximationWarning) as caught:
        self_consistent(fc.LinearCNN(5, 5, 2), X, 2 * np.trace(X[:, :3, :3], axis1=1, axis2=2))
    assert "crowding" in str(caught[0].message)


@pytest.mark.parametrize("name", ["deep FCN", "weights with a mean", "diagonal", "erf"])
def test_refuses_other_networks(name):
    net = (POLYNOMIAL | SMOOTH)[name]
    with pytest.raises(ValueError, match="net must be a sum over identical channels"):
        self_consistent(net, np.ones((2, *net.input_shape)), [1, 2])


@pytest.mark.filterwarnings("ignore:Method .one-loop. may be off")
@pytest.mark.parametrize("size", [1e-2, 1e-12])
def test_small_targets_get_the_linear_response(size):
    X, y, _, _ = teacher_data(S=4, n=50, norm=size)
    net = fc.LinearCNN(4, 4, 16)
    expected = fc.solve(net, X, y, one_loop=True).predict(X)
    found = fc.self_consistent(net, X, y).predict(X)
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def test_warns_when_the_data_only_squeeze_the_weights():
    X, y, _, _ = teacher_data(S=4, n=40, norm=0.01)
    with pytest.warns(fc.ApproximationWarning) as caught:
        fc.self_consistent(fc.LinearCNN(4, 4, 4), X, y, noise=1e-3)
    assert "squeeze" in str(caught[0].message)


@quiet
def test_huge_targets_converge():
    """Far beyond the prior's scale the solution grows in proportion to the targets."""
    rng, net = np.random.default_rng(0), fc.LinearCNN(2, 3, 3, var_b=0.3)
    X = rng.normal(size=(8, 2, 3))
    y = X[:, 0, 0] + 0.1 * rng.normal(size=8)
    large, huge = (self_consistent(net, X, size * y).predict(X + 1) / size for size in (1e4, 1e6))
    np.testing.assert_allclose(huge, large, atol=1e-3)
