"""The mixture over the kernel's scale, against direct convolution and quadrature over weights."""

import pickle
import warnings

import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats
import sympy as sp
from oracles import forward, gauss_hermite
from sklearn.datasets import load_breast_cancer, load_diabetes
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym._methods.renormalised.scale import Prior
from fcgp_sym.derive import scale_mixture

quiet = pytest.mark.filterwarnings("ignore:The fit strains the weights")


def solve(net, X, y, **options):
    return fc.solve(net, X, y, method="renormalised", **options)


def scale_prior(widths, step=0.1, low=-130, high=8):
    """Nodes log c and their log probabilities, by convolving the layers' own densities."""
    t = step * np.arange(round(low / step), round(high / step))
    p, start = np.ones(1), 0.0
    for w in widths:
        own = np.exp(scipy.stats.chi2.logpdf(w * np.exp(t), w) + t + np.log(w * step))
        kept = np.flatnonzero(own > 1e-200)
        p, start = np.convolve(p, own[kept]), start + t[kept[0]]
        kept = np.flatnonzero(p > 1e-200)
        p, start = p[kept], start + step * kept[0]
    return start + step * np.arange(len(p)), np.log(p)


def mixture(K, fixed, y, noise, t, log_p):
    """Mean, covariance and evidence on all the points of K, of which the first are observed."""
    n, (t, log_p) = len(y), (part[t < 28] for part in (t, log_p))
    kernels = np.exp(t)[:, None, None] * K + fixed
    seen = kernels[:, :n, :n] + noise * np.eye(n)
    u = np.linalg.solve(seen, y)
    logs = log_p - (u @ y + np.linalg.slogdet(2 * np.pi * seen)[1]) / 2
    p, means = scipy.special.softmax(logs), np.einsum("tan,tn->ta", kernels[:, :, :n], u)
    within = kernels - kernels[:, :, :n] @ np.linalg.solve(seen, kernels[:, :n])
    shifts = means - p @ means
    covariance = np.tensordot(p, within, 1) + (p * shifts.T) @ shifts
    return p @ means, covariance, scipy.special.logsumexp(logs)


def assert_same(post, X, mean, covariance, evidence, tolerance=1e-6):
    found, spread = post.predict(X, return_cov=True)
    assert np.linalg.norm(found - mean) <= tolerance * np.linalg.norm(mean)
    assert np.linalg.norm(spread - covariance) <= tolerance * np.linalg.norm(covariance)
    std = post.predict(X, return_std=True)[1].ravel()
    np.testing.assert_allclose(std, np.sqrt(covariance.diagonal()), rtol=tolerance)
    assert post.log_evidence == pytest.approx(evidence, abs=tolerance)


@pytest.mark.parametrize(
    ("widths", "n", "d", "size", "noise", "step"),
    [
        ((1,), 5, 8, 1, 0.1, 0.1),
        ((1, 1), 6, 3, 1e-3, 1, 0.1),
        ((2,), 1, 2, 300, 1, 0.01),
        ((3, 1, 40), 7, 9, 1e-4, 1e-12, 0.1),
        ((400, 2, 7), 8, 4, 20, 0.3, 0.025),
        ((3000,), 6, 9, 18, 1e-3, 0.004),
        ((3000, 5000), 6, 9, 0.01, 1e-6, 0.004),
        ((6,) * 30, 5, 8, 1, 0.01, 0.2),
        ((1,) * 12, 4, 6, 0.1, 1, 0.2),
    ],
)
def test_exact_for_linear_networks(widths, n, d, size, noise, step):
    rng = np.random.default_rng(len(widths) + n)
    X, y = rng.normal(size=(n + 3, d)), size * rng.normal(size=n)
    post = solve(fc.DeepLinearFCN(d, widths, var_a=0.7, var_w=1.1), X[:n], y, noise=noise)
    K = 0.7 * 1.1 ** len(widths) * X @ X.T / d
    mean, covariance, evidence = mixture(K, 0, y, noise, *scale_prior(widths, step))
    assert_same(post, X[n:], mean[n:], covariance[n:, n:], evidence)
    np.testing.assert_allclose(post.discrepancy, y - mean[:n], atol=1e-6 * size)
    assert post.info["error"] == {"mean": 0, "std": 0}


@pytest.mark.parametrize(
    "widths", [(1,) * 100, (2, 10**6, 1), (10**15,) * 100, tuple(range(1, 60))]
)
def test_density_of_the_scale_has_the_known_moments(widths):
    """``E c = 1``, and ``E c^2`` is the product of ``1 + 2/w``. They lie far in the tail."""
    w = np.array(widths, dtype=float)
    spread = np.sqrt(scipy.special.polygamma(1, w / 2).sum())
    t = np.linspace(-25 * spread, 9 * spread, 700)
    logs = Prior(w).log_density(t, exact=True) + np.log(t[1] - t[0])
    logs = logs[None] + np.arange(3)[:, None] * t
    expected = [0, 0, np.log1p(2 / w).sum()]
    np.testing.assert_allclose(scipy.special.logsumexp(logs, axis=1), expected, atol=2e-8)


@pytest.mark.slow
def test_a_hundred_layers():
    rng = np.random.default_rng(0)
    X, y, widths = rng.normal(size=(7, 5)), rng.normal(size=4), (8, 30) * 50
    post = solve(fc.DeepLinearFCN(5, widths), X[:4], y, noise=0.05)
    assert_same(post, X, *mixture(X @ X.T / 5, 0, y, 0.05, *scale_prior(widths, 0.1, low=-25)))


@pytest.mark.parametrize("width", [10**9, 10**13, 10**30])
def test_huge_widths_give_the_gp(width):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(7, 5)), rng.normal(size=4)
    post = solve(fc.DeepLinearFCN(5, (width, 2 * width)), X[:4], y, noise=0.05)
    assert_same(post, X, *mixture(X @ X.T / 5, 0, y, 0.05, np.zeros(1), np.zeros(1)))


def test_more_points_than_inputs_at_tiny_noise():
    """The kernel is singular, so the reference needs more digits than a float has."""
    rng, noise = np.random.default_rng(0), 1e-14
    X = rng.normal(size=(6, 2)) * [1e3, 1e-2]
    y = X[:4] @ [1e-3, 50] + 1e-7 * rng.normal(size=4)
    post, rows = solve(fc.DeepLinearFCN(2, (5,)), X[:4], y, noise=noise), []
    with mpmath.workdps(50):
        A, B, y_ = (mpmath.matrix(part.tolist()) for part in (X[:4], X[4:], y))
        for t, log_p in zip(*scale_prior([5], 0.08, low=-2), strict=True):
            prior = mpmath.exp(t) / 2
            S = (A.T * A / noise + mpmath.eye(2) / prior) ** -1
            K = prior * A * A.T + noise * mpmath.eye(4)
            misfit = (y_.T * K**-1 * y_)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * K))
            mean, spread = B * S * A.T * y_ / noise, B * S * B.T
            rows.append([log_p - misfit / 2, *mean, spread[0, 0], spread[1, 1]])
    rows = np.array(rows, dtype=float)
    mean, std = post.predict(X[4:], return_std=True)
    expected = scipy.special.softmax(rows[:, 0]) @ rows[:, 1:]
    np.testing.assert_allclose([*mean, *std**2], expected, rtol=1e-6)
    assert post.log_evidence == pytest.approx(scipy.special.logsumexp(rows[:, 0]), abs=1e-6)


@pytest.mark.parametrize(("load", "noise"), [(load_breast_cancer, 0.1), (load_diabetes, 3000)])
def test_unscaled_data_with_biases(load, noise):
    X, y = load(return_X_y=True)
    X, y, d = X[::40], y[::40][:8].astype(float), X.shape[1]
    post = solve(fc.LinearCNN(1, d, 4, var_b=0.5), X[:8], y, noise=noise)
    t, log_p = scale_prior([4], 0.05, low=-40)
    assert_same(post, X, *mixture(X @ X.T / d + 0.5, 0.5, y, noise, t, log_p))


def test_published_values():
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(30, 60)), rng.normal(size=(100, 60))
    for widths, std, evidence in [((30,), 0.414656, -17.277874), ((30, 30), 0.342118, -13.696842)]:
        post = solve(fc.DeepLinearFCN(60, widths), X, 0.3 * X[:, 0], noise=0.01)
        found = post.predict(X_test, return_std=True)[1].mean(), post.log_evidence
        assert found == pytest.approx((std, evidence), abs=1e-6)


def spellings():
    """Small linear networks, and whether each is a mixture over one scale."""
    i, j, c, s = sp.symbols("i j c s", integer=True)
    x, I, J, S = fc.inputs("x", (2,)), (i, 0, 1), (j, 0, 0), (s, 0, 1)

    def W(name, *shape):
        return fc.weights(name, shape, variance=sp.Rational(2 + len(shape), 5))

    a, w, v, g = W("a", 2), W("w", 2, 2), W("v", 2), W("g")
    exact = {
        "flat": Sum(3 * x[s] * W("u", 2, 2)[s, i] * a[i] / 4, S, I),
        "split": Sum(W("p", 2, 1)[i, j] * W("u", 1, 2, 2)[j, i, s] * x[s], I, J, S),
        "scalars": g * W("h") * Sum(v[s] * x[s], S),
        "width one": W("p", 1)[0] * W("q", 1, 1)[0, 0] * Sum(W("u", 1, 2)[0, s] * x[s], S),
        "written out": Sum(a[i] * (w[i, 0] * (x[0] + x[1]) + w[i, 1] * sp.sin(x[1])), I),
        "beside": g * Sum(v[s] * x[s], S) + W("h") * x[0] + x[1] ** 2,
        "no layer": Sum(v[s] * x[s], S) + g,
    }
    others = {
        "diagonal": Sum(a[s] * v[s] * x[s], S),
        "tied": Sum(v[i] * v[s] * x[s], I, S),
        "uneven": Sum((c + 1) * a[c] * w[c, s] * x[s], (c, 0, 1), S),
        "shifted": g * (Sum(v[s] * x[s], S) + 1),
        "skip": g * Sum(v[s] * x[s], S) + Sum(v[s] * x[s], S),
    }
    return exact, others


@pytest.mark.parametrize("name", spellings()[0])
def test_any_spelling_against_quadrature_over_the_weights(name):
    net, rng = fc.Network(spellings()[0][name]), np.random.default_rng(2)
    X, y, noise = rng.normal(size=(4, 2)), np.array([3.0, -2.0]), 20
    theta, p = gauss_hermite(net, 8 if name in ("flat", "split", "written out") else 20)
    f = forward(net, theta, X)
    p = p * scipy.stats.norm.pdf(y, f[:, :2], noise**0.5).prod(axis=1)
    mean, covariance = p @ f / p.sum(), np.cov(f.T, aweights=p, ddof=0)
    post = solve(net, X[:2], y, noise=noise)
    assert post.info["exact"]
    assert_same(post, X, mean, covariance, np.log(p.sum()), tolerance=5e-3)
    if name == "flat":
        u = theta[:, 2:].reshape(-1, 2, 2)
        expected = np.einsum("d,dsi,dti->st", p / p.sum(), u, u)
        np.testing.assert_allclose(post.weight_covariance, expected, atol=2e-4)


@quiet
@pytest.mark.parametrize("name", spellings()[1])
def test_other_formulas_are_not_called_exact(name):
    net = fc.Network(spellings()[1][name])
    if net.layers.why_not("renormalised") is None:
        post = solve(net, np.eye(2), [1, 2])
        assert not post.info["exact"]
        assert min(post.info["error"].values()) > 0


@quiet
@pytest.mark.parametrize(
    ("net", "counts", "beside"),
    [
        (fc.MLP(3, (5, 9), activation="tanh", var_b=0.4), (9, 5), 0.4),
        (fc.CNN(2, 3, 4, activation="relu"), (8,), 0),
        (fc.MLP(3, (4, 4), activation="erf", residual=True), (4,), 0),
        (fc.MLP(3, (6,), activation="erf", var_b=0.2, outputs=2), (12,), 0.2),
    ],
)
def test_other_networks_rescale_their_kernel(net, counts, beside):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8, *net.input_shape)), rng.normal(size=(5, *net.output_shape))
    X[4] = X[0]
    post, copies = solve(net, X[:5], y, noise=0.2), np.eye(y[0].size)
    K, fixed = np.kron(fc.kernel(net, X) - beside, copies), np.kron(np.full((8, 8), beside), copies)
    mean, covariance, evidence = mixture(K, fixed, y.ravel(), 0.2, *scale_prior(counts, low=-30))
    assert_same(post, X, mean.reshape(8, *net.output_shape), covariance, evidence)
    np.testing.assert_allclose(post.covariance, covariance[: y.size, : y.size], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(post)).predict(X), post.predict(X))


@pytest.mark.parametrize(("x", "y"), [(0, 1), (1, 0), (1e-6, 1e6), (1e6, 1e-6), (1e6, 1e6)])
def test_any_scale(x, y):
    X = x * np.random.default_rng(0).normal(size=(6, 3))
    with warnings.catch_warnings(action="error"):
        post = solve(fc.DeepLinearFCN(3, (2, 50)), X, y * np.ones(6), noise=1e-6)
    assert np.isfinite([*post.predict(X + 1, return_std=True), np.full(6, post.log_evidence)]).all()
    assert np.linalg.norm(post.discrepancy) <= y * 6**0.5 * (1 + 1e-9)


def test_the_answer_is_the_integral_of_the_printed_formulas():
    net, noise, rng = fc.DeepLinearFCN(3, (5,)), 0.3, np.random.default_rng(0)
    X, y = rng.normal(size=(3, 3)), rng.normal(size=3)
    post, printed = solve(net, X, y, noise=noise), scale_mixture(net).lambdify()
    values, modes = np.linalg.eigh(fc.kernel(net, X) / noise)
    c, step = np.linspace(1e-6, 15, 30_000, retstep=True)
    given = {"c": c[:, None], "sigma": values**0.5, "y": y @ modes / noise**0.5}
    _, log_density, mean, variance = printed(s=0, **given)
    prior = 5 * scipy.stats.chi2.pdf(5 * c, 5) * step
    assert np.log(prior @ c**2) == pytest.approx(printed(s=2, **given)[0][0, 0], abs=1e-6)
    p = prior * np.exp(log_density.sum(axis=1))
    assert post.log_evidence == pytest.approx(np.log(p.sum()) - 1.5 * np.log(2 * np.pi * noise))
    p /= p.sum()
    np.testing.assert_allclose(post.predict(X) @ modes, noise**0.5 * p @ mean, rtol=1e-6)
    spread = noise * (p @ (variance + mean**2) - (p @ mean) ** 2)
    np.testing.assert_allclose((modes.T @ post.covariance @ modes).diagonal(), spread, rtol=1e-6)


def test_derivation():
    derivation = scale_mixture(fc.DeepLinearFCN(widths=(None, 4)))
    kappa, *mode = derivation.lambdify()(C1=3, s=2, c=2, sigma=3, y=1)
    assert np.exp(kappa) == pytest.approx((1 + 2 / 3) * (1 + 2 / 4))
    density = scipy.stats.norm.pdf(1, scale=19**0.5) / scipy.stats.norm.pdf(0)
    assert mode == pytest.approx([np.log(density), 18 / 19, 18 / 19])
    assert "exact" in str(derivation)
    assert "[Assumed: an ansatz" in str(scale_mixture(fc.MLP(3, (4,), activation="tanh")))
    with pytest.raises(ValueError, match="not a weighted sum"):
        scale_mixture(fc.QuadraticFCN())
