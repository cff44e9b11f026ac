"""``fc.kernel`` against closed forms in NumPy and mpmath, and against sampled networks."""

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy as sp
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym._kernels.kernel import Sampled

i, j, c, s, k = sp.symbols("i j c s k", integer=True)


def averages(activation, K, v):
    """E phi phi and E phi' phi', from Williams, from Cho and Saul, or by Gauss-Hermite."""
    v1, v2 = v[:, None], v
    if activation == "erf":
        det = (1 + 2 * v1) * (1 + 2 * v2)
        return 2 / np.pi * np.arcsin(2 * K / np.sqrt(det)), 4 / np.pi / np.sqrt(det - 4 * K**2)
    norms = np.sqrt(v1 * v2)
    rho = np.clip(K / np.where(norms, norms, 1), -1, 1)
    if activation == "relu":
        rest = np.pi - np.arccos(rho)
        return norms * (np.sin(rest) + rest * rho) / (2 * np.pi), rest / (2 * np.pi)
    x, p = scipy.special.roots_hermitenorm(130)
    mixed = rho[..., None, None] * x[:, None] + np.sqrt(1 - rho**2)[..., None, None] * x
    a, b = np.tanh(np.sqrt(v1)[..., None] * x), np.tanh(np.sqrt(v2)[:, None, None] * mixed)
    return [(f * (g @ p)) @ p / (2 * np.pi) for f, g in [(a, b), (1 - a**2, 1 - b**2)]]


def mlp(activation, X, depth, var_w, var_a, var_b, residual=False):
    K = T = var_w * X @ X.T / X.shape[1] + var_b
    for layer in range(depth):
        G, D = averages(activation, K, K.diagonal())
        last = layer == depth - 1
        var, skip = var_a if last else var_w, residual and not last
        K, T = var * G + var_b + skip * K, var * (G + D * T) + var_b + skip * T
    return {"nngp": K, "ntk": T}


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize(
    ("activation", "n", "depth", "scale", "var_b", "residual", "tolerance"),
    [
        ("erf", 400, 6, 1, 0.1, False, 1e-10),
        ("erf", 12, 3, 100, 0, True, 1e-10),
        ("erf", 12, 2, 1e-6, 0, False, 1e-10),
        ("relu", 400, 6, 1, 0.1, False, 1e-7),
        ("relu", 12, 3, 1e6, 0, True, 1e-7),
        ("tanh", 8, 3, 0.6, 0.05, False, 1e-9),
    ],
)
def test_fully_connected(kind, activation, n, depth, scale, var_b, residual, tolerance):
    X = scale * np.random.default_rng(0).normal(size=(n, 5))
    X[0], X[1], X[2], X[3] = 0, X[-1], -2 * X[4], X[4] + 1e-4 * X[5]
    options = {"var_w": 1.5, "var_a": 0.7, "var_b": var_b, "residual": residual}
    net = fc.MLP(5, [7] * depth, activation=activation, **options)
    exact = mlp(activation, X, depth, **options)[kind]
    close = {"rtol": tolerance, "atol": tolerance * np.median(exact.diagonal())}
    found = fc.kernel(net, X, kind=kind)
    np.testing.assert_allclose(found, exact, **close)
    np.testing.assert_array_equal(found, found.T)
    np.testing.assert_allclose(fc.kernel(net, X[:7], X[2:], kind=kind), exact[:7, 2:], **close)


def test_nearly_equal_points():
    """Floats cannot judge these: the angle between them is the root of a rounding error."""
    x = np.random.default_rng(0).normal(size=300)
    X = x + np.outer([0, 0, 1e-13, 1e-9, 3e-8, 1e-7, 1e-6, 1e-4], np.roll(x, 1))
    found = fc.kernel(fc.MLP(300, [4] * 6, activation="relu", var_w=2, var_a=2), X, kind="ntk")
    with mpmath.workdps(50):
        for row, value in zip(X, found[0], strict=True):
            norm = 2 * mpmath.sqrt(mpmath.fdot(x, x) * mpmath.fdot(row, row)) / 300
            rho = tangent = 2 * mpmath.fdot(x, row) / 300 / norm
            for _ in range(6):
                rest = mpmath.pi - mpmath.acos(min(rho, 1))
                rho = (mpmath.sin(rest) + rest * rho) / mpmath.pi
                tangent = rho + tangent * rest / mpmath.pi
            assert value == pytest.approx(float(norm * tangent), rel=1e-7)


@pytest.mark.parametrize("activation", ["erf", "tanh", sp.sign])
def test_a_repeated_point_survives_a_hundred_chaotic_layers(activation):
    X = np.random.default_rng(0).normal(size=(3, 200))[[0, 1, 2, 0]]
    net = fc.MLP(200, [5] * 100, activation=activation, var_w=4)
    K = fc.kernel(net, X)
    assert K[0, 3] == pytest.approx(K[0, 0], rel=1e-12) == fc.kernel(net, X[:1], X)[0, 3]
    assert abs(K[0, 1]) < 1e-3


def cnn(X, depth, stride, wraps, pooling, residual):
    """All pairs of positions, for erf, windows of 2 and var_b = 0.1. X is (n, H, W, channels)."""

    def convolved(K):
        total, (H, W) = 0, K.shape[1:3]
        offsets = [(a, b) for a in range(2) for b in range(min(W, 2))]
        for a, b in offsets:
            rows = (np.arange(0, H - (not wraps), stride) + a) % H
            columns = (np.arange(0, max(W - (not wraps), 1), stride) + b) % W
            total += K.take(rows, 1).take(columns, 2).take(rows, 4).take(columns, 5)
        return total / len(offsets)

    K = T = convolved(np.tensordot(X, X, (3, 3)) / X.shape[3]) + 0.1
    for layer in range(depth):
        flat = K.reshape(int(np.sqrt(K.size)), -1)
        G, D = (part.reshape(K.shape) for part in averages("erf", flat, flat.diagonal()))
        if layer < depth - 1:
            K, T = (
                convolved(a) + 0.1 + (b if residual else 0) for a, b in [(G, K), (G + D * T, T)]
            )
    P, sums = K.shape[1] * K.shape[2], "mabncd->mn" if pooling else "mabnab->mn"
    return [np.einsum(sums, part) / P ** (1 + pooling) + 0.1 for part in (G, G + D * T)]


@pytest.mark.parametrize(
    ("size", "stride", "wraps", "pooling", "residual"),
    [
        (9, 2, False, False, False),
        (5, 1, True, True, True),
        ((5, 4), 1, False, True, False),
        ((3, 4), 1, True, False, True),
    ],
)
def test_convolutions(size, stride, wraps, pooling, residual):
    options = {"stride": stride, "pooling": pooling, "residual": residual, "var_b": 0.1}
    padding = "circular" if wraps else "valid"
    net = fc.DeepCNN(
        size, (3, 3, 3), activation="erf", window=2, in_channels=2, padding=padding, **options
    )
    X = np.random.default_rng(0).normal(size=(20, *net.input_shape))
    exact = cnn(X.reshape(20, X.shape[1], -1, 2), 3, stride, wraps, pooling, residual)
    for kind, K in zip(["nngp", "ntk"], exact, strict=True):
        np.testing.assert_allclose(fc.kernel(net, X, kind=kind), K, rtol=1e-11)


def test_zero_padding_by_a_mask():
    x, over, S = fc.inputs("x", (4,)), (j, 0, 2), (s, -1, 1)
    w, v, a = fc.weights("w", (3,)), fc.weights("v", (3, 3, 3)), fc.weights("a", (3,))
    inside = sp.Heaviside(i + s, 1) * sp.Heaviside(3 - i - s, 1)
    z = Sum(inside * v[c, j, s + 1] * sp.erf(w[j] * x[sp.Mod(i + s, 4)]), over, S)
    net = fc.Network(Sum(a[c] * sp.erf(z), (c, 0, 2), (i, 0, 3)))
    X = np.random.default_rng(0).normal(size=(3, 4))
    G = averages("erf", np.outer(X, X), X.ravel() ** 2)[0]
    K = 3 * sum(M @ G @ M.T for M in (np.kron(np.eye(3), np.eye(4, k=k)) for k in (-1, 0, 1)))
    exact = 3 * averages("erf", K, K.diagonal())[0].reshape(3, 4, 3, 4).sum(axis=(1, 3))
    np.testing.assert_allclose(fc.kernel(net, X), exact, rtol=1e-11)


def spellings(C=48):
    x, S, over = fc.inputs("x", (2, 2)), (s, 0, 1), [(index, 0, C - 1) for index in (c, j)]
    a, w = fc.weights("a", (C,), variance=1 / C), fc.weights("w", (2, C), variance=0.5)
    v, b = fc.weights("v", (C, C), variance=1.5 / C), fc.weights("b", (C,), variance=0.3)

    def first(channel, patch=0):
        return Sum(w[s, channel] * x[patch, s], S)

    def second(below):
        return Sum(v[j, c] * below, over[1])

    def read(unit):
        return fc.Network(Sum(a[c] * unit, over[0]))

    relu, pool = lambda t: sp.Max(t, 0), lambda body: Sum(body, (i, 0, 1))
    heads = fc.weights("h", (2, C), variance=1 / C)
    return {
        "a weight used twice": read(sp.tanh(w[0, c] * x[0, 0] + w[0, c] * x[0, 1] + w[1, c])),
        "weights with a mean": read(relu(Sum((w[s, c] + 0.5) * x[0, s], S))),
        "a gain in the input": read(pool(sp.cos(x[i, 0]) * sp.erf(first(c, i) + b[c]) / (i + 1))),
        "one filter on two patches": read(relu(first(c)) - sp.sin(2 * first(c, 1))),
        "a shared bias": read(relu(first(c) + fc.weights("t", ()))),
        "channels of unequal gain": read(relu(first(c)) * (c + 1) / C),
        "a readout with a mean": fc.Network(Sum((a[c] + 0.1) * relu(first(c)), over[0])),
        "no readout": fc.Network(Sum(first(c) ** 2, over[0]) / 7 + x[0, 0]),
        "a function after the skip": read(relu(first(c)) + relu(second(relu(first(j))))),
        "a skip to the same unit": read(first(c) + sp.tanh(first(c) + second(sp.tanh(first(j))))),
        "pooling between layers": read(sp.erf(second(pool(relu(first(j, i)))) + b[c])),
        "a skip from the input": read(relu(second(relu(first(j))) + b[c] * x[1, 1])),
        "two branches, one set of weights": read(
            sp.tanh(second(relu(first(j)))) + sp.tanh(second(relu(first(j, 1))))
        ),
        "outputs with one bias": fc.Network(
            Sum(heads[k, c] * relu(first(c)), over[0]) + fc.weights("t", ()) * (k + 1),
            output=(k, 0, 1),
        ),
    }


@pytest.mark.parametrize("name", spellings())
def test_a_users_formula_against_sampled_wide_networks(name, stored):
    X = np.random.default_rng(1).normal(size=(3, 2, 2))

    def run():
        draws = 2**11 if any(w.name == "v" for w in spellings()[name].weights) else 2**14
        sampled = (Sampled(spellings(96)[name], kind, 4 * draws, 0) for kind in ("nngp", "ntk"))
        mean, error = zip(*(one.with_error(X)[:2] for one in sampled), strict=True)
        return {"mean": mean, "error": error}

    reference, net = stored(run), spellings(96)[name]
    for kind, mean, error in zip(["nngp", "ntk"], *reference.values(), strict=True):
        K, none = fc.kernel(net, X, kind=kind, return_error=True)
        assert not none.any()
        assert np.all(abs(K.reshape(mean.shape) - mean) < 4 * error + 0.01 * mean.max())
        assert error.max() < 0.05 * mean.max()


def test_monte_carlo_and_its_error():
    """A gated unit has no recursion here, but its kernel is a product of two that do."""
    a, x = fc.weights("a", (40,), variance=1 / 40), fc.inputs("x", (8,))
    w, v = (fc.weights(name, (40, 8), variance=1 / 8) for name in "wv")
    gate, line = (Sum(t[c, s] * x[s], (s, 0, 7)) for t in (w, v))
    net = fc.Network(Sum(a[c] * sp.erf(gate) * line, (c, 0, 39)) + 1e6 * x[0])
    X = np.random.default_rng(0).normal(size=(12, 8))
    L = X @ X.T / 8
    G, D = averages("erf", L, L.diagonal())
    for kind, exact, draws in [("nngp", G * L, None), ("ntk", (2 * G + D * L) * L, 4096)]:
        K, error = fc.kernel(net, X, kind=kind, return_error=True, draws=draws)
        assert 0.6 < np.std((K - exact) / error) < 1.5
        assert np.linalg.norm(error) < 0.07 * np.linalg.norm(exact)
    np.testing.assert_allclose(
        fc.kernel(net, X[:2], X[1:], draws=8192), fc.kernel(net, X, draws=8192)[:2, 1:], atol=1e-8
    )
    with pytest.warns(fc.ApproximationWarning, match="raise draws"):
        fc.kernel(net, X, kind="ntk", draws=64)


def test_several_outputs_share_a_kernel():
    X = np.random.default_rng(0).normal(size=(4, 3))
    one, three = (fc.MLP(3, (4, 4), var_b=0.2, outputs=count) for count in (None, 3))
    np.testing.assert_array_equal(fc.kernel(three, X), fc.kernel(one, X))


def test_bad_input():
    net, X = fc.MLP(2, (3, 3)), np.ones((2, 2))
    for call, message in [
        (lambda: fc.kernel("tanh", X), "net must be a Network"),
        (lambda: fc.kernel(net, X, np.ones((2, 3))), "X2 must have shape"),
        (lambda: fc.kernel(net, X * np.nan), "X contains NaN"),
        (lambda: fc.kernel(net, X, kind="gp"), "kind must be one of"),
        (lambda: fc.kernel(net, X, draws=1), "draws must be"),
        (lambda: fc.kernel(fc.MLP(None, (3, 3)), X), "symbolic d"),
        (lambda: fc.kernel(net, np.ones((10**6, 2))), "GB of memory"),
        (lambda: fc.kernel(net, 1e200 * X), "rescale"),
        (lambda: fc.kernel(fc.MLP(2, [3] * 4, activation=sp.exp), X), "rescale"),
        (lambda: fc.kernel(fc.MLP(2, (3,), activation=sp.sign), X, kind="ntk"), "jumps"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_leaky_relu_of_a_sum_with_float_factors_has_a_recursion():
    x, w, b, a = fc.inputs("x", (3,)), fc.weights("w", (5, 3)), *(fc.weights(n, (5,)) for n in "ba")
    z = Sum(w[c, s] * x[s], (s, 0, 2)) / sp.sqrt(3) + 0.3 * b[c]
    X = np.random.default_rng(0).normal(size=(4, 3))
    K = X @ X.T / 3 + 0.09
    expected = 5 * (0.81 * averages("relu", K, K.diagonal())[0] + 0.1 * K)
    net = fc.Network(Sum(a[c] * sp.Max(z, 0.1 * z), (c, 0, 4)))
    np.testing.assert_allclose(fc.kernel(net, X), expected, rtol=1e-12)


@pytest.mark.parametrize("residual", [False, True])
def test_one_tensor_may_stack_the_layers(residual):
    def network(slices):
        x, w = fc.inputs("x", (3,)), fc.weights("w", (8, 3), variance=sp.S(1) / 3)
        v, a = fc.weights("v", (2, 8, 8), variance=0.125), fc.weights("a", (8,), variance=0.125)
        h = [sp.IndexedBase(f"h{n}", (8,)) for n in range(3)]
        steps = {h[0][c]: Sum(w[c, s] * x[s], (s, 0, 2))}
        for n, at in enumerate(slices):
            total = Sum(v[at, c, j] * sp.erf(h[n][j]), (j, 0, 7))
            steps[h[n + 1][c]] = total + int(residual) * h[n][c]
        return fc.Network(Sum(a[c] * sp.erf(h[2][c]), (c, 0, 7)), where=steps)

    X = np.random.default_rng(0).normal(size=(4, 3))
    for kind, K in mlp("erf", X, 3, 1, 1, 0, residual).items():
        np.testing.assert_allclose(fc.kernel(network([0, 1]), X, kind=kind), K, rtol=1e-11)
    with pytest.raises(ValueError, match="weights v are used"):
        fc.derive.kernel_recursion(network([1, 1]))


@pytest.mark.parametrize("scale", [1e5, 1e9])
def test_hard_tanh_on_large_and_nearly_parallel_points(scale):
    """There it is a sign, but for the 1 / scale of the points that fall between its kinks."""
    z, angles = sp.Symbol("z"), np.array([0, 0.01, 0.03, 3.1])
    X = scale * np.sqrt(2) * np.column_stack([np.cos(angles), np.sin(angles)])
    expected = 1 - 2 / np.pi * abs(angles[:, None] - angles)
    expected -= np.eye(4) * 4 / (3 * np.sqrt(2 * np.pi) * scale)
    net = fc.MLP(2, (4,), activation=sp.Max(-1, sp.Min(z, 1)))
    np.testing.assert_allclose(fc.kernel(net, X), expected, atol=1e-8, rtol=0)


def test_a_large_mean_does_not_swallow_the_covariance_of_tiny_inputs():
    x, w = fc.inputs("x", (3,)), fc.weights("w", (4, 3))
    net = fc.Network(Sum(1 / (1 + sp.exp(-Sum(w[c, s] * x[s], (s, 0, 2)))), (c, 0, 3)))
    X = 1e-7 * np.random.default_rng(0).normal(size=(4, 3))
    np.testing.assert_allclose(fc.kernel(net, X), 4 * X @ X.T / 16, rtol=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shifted_square(sign):
    """Its closed form is a sum that shares two terms with one of its products."""
    X = np.random.default_rng(0).normal(size=(4, 3))
    K = X @ X.T / 3
    expected = np.outer(1 + K.diagonal(), 1 + K.diagonal()) + 4 * K + 2 * K**2
    net = fc.FCN(3, 5, activation=lambda z: (z + sign) ** 2)
    np.testing.assert_allclose(fc.kernel(net, X), expected, rtol=1e-12)
