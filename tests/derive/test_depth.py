"""The depth recursions against known values, an exact law, and drawn networks."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats
import sympy as sp
from _harness import report_gap
from orthogonal import haar

import fcgp_sym as fc

z = sp.Symbol("z", real=True)
ARRAYS = {
    "tanh": (np.tanh, lambda z: np.cosh(z) ** -2),
    "relu": (lambda z: np.maximum(z, 0), lambda z: 1.0 * (z > 0)),
    "sigmoid": (scipy.special.expit, lambda z: 0.25 * np.cosh(z / 2) ** -2),
}


@pytest.mark.parametrize(
    ("depth", "expected"),
    [
        (1, (0.39429449, 0.62729081, 0.16444926)),
        (2, (0.23645041, 1.21282335, 1.73933415)),
        (3, (0.16665635, 1.80550090, 4.88495568)),
        (10, (0.05220008, 6.15915812, 78.4724925)),
        (100, (0.00506902, 65.4676992, 10131.679)),
    ],
)
def test_tanh(depth, expected):
    K, V, T = fc.derive.depth_recursion("tanh").evaluate(depth=depth, K0=1)
    found = K, V / K**2, T / K**3
    assert found == pytest.approx(expected, rel=1e-7, abs=5e-9)


def test_the_recursion_for_any_activation():
    equations = fc.derive.depth_recursion(sp.Function("f"), var_b=sp.Symbol("b")).expr
    s = {symbol.name: symbol for symbol in equations.free_symbols}
    g1, V = s["gprm"], s["V"]
    third = s["c_3"] + 3 * s["cprm_2"] * g1 * V + 3 * g1**2 * s["gprmprm"] * V**2 + g1**3 * s["T"]
    assert [e.rhs for e in equations] == [s["b"] + s["g"], s["c_2"] + g1**2 * V, third]


def test_a_linear_network_is_a_product_of_chi_squares():
    e, depth = sp.Symbol("e"), 3  # e = 1 / n
    moments = [sp.prod(1 + 2 * j * e for j in range(r)) ** depth for r in range(1, 7)]
    exact = fc.derive.cumulants_from_moments([sp.expand(m) for m in moments])
    leading = [float(sp.expand(kappa).coeff(e, r)) for r, kappa in enumerate(exact)]
    assert fc.derive.depth_recursion("linear", order=6).evaluate(depth) == pytest.approx(leading)


def test_a_quadratic_network_against_its_exact_moments():
    """With phi = z^2 the next kernel is K^2 times an independent mean of fourth powers."""
    e, order = sp.Symbol("e"), 4
    unit = [sp.factorial2(4 * r - 1) for r in range(1, 2 * order + 1)]
    own = fc.derive.cumulants_from_moments(unit)
    mean = fc.derive.moments_from_cumulants([c * e**r for r, c in enumerate(own)])
    moments = [sp.expand(mean[r - 1] * mean[2 * r - 1]) for r in range(1, order + 1)]
    exact = fc.derive.cumulants_from_moments(moments)
    leading = [float(sp.expand(kappa).coeff(e, r)) for r, kappa in enumerate(exact)]
    assert fc.derive.depth_recursion(z**2, order=order).evaluate(2) == pytest.approx(leading)


def test_digits():
    K, V = fc.derive.depth_recursion("erf", order=2, var_w=1.5, var_b=0.1).evaluate(2, dps=30)
    with mpmath.workdps(40):
        exact = mpmath.mpf(1)
        for _ in range(2):
            exact = mpmath.mpf("0.1") + 3 / mpmath.pi * mpmath.asin(2 * exact / (1 + 2 * exact))
        assert abs(K - exact) < 1e-30
    floats = fc.derive.depth_recursion("erf", order=2, var_w=1.5, var_b=0.1).evaluate(2)
    assert (float(K), float(V)) == pytest.approx(floats, rel=1e-12)


def drawn_networks(name, var_w, var_b, depth, n, draws, inputs=None):
    """K and the tangent kernel at one input of variance one, by backpropagation.

    With a number of ``inputs``, the hidden layers are orthogonal.
    """
    rng, (phi, slope), found = np.random.default_rng(0), ARRAYS[name], []
    for _ in range(draws // 100):
        pre, kernels, matrices = [rng.normal(size=(100, n))], [np.ones(100)], []
        if inputs:
            pre = [math.sqrt(1 - var_b) * haar(n, inputs, 100, rng)[..., 0] + var_b**0.5 * pre[0]]
        for layer in range(depth):
            h, rows = phi(pre[-1]), n if layer < depth - 1 else 1
            orthogonal = inputs and layer < depth - 1
            W = haar(n, n, 100, rng) if orthogonal else rng.standard_normal((100, rows, n), "f4")
            matrices.append(W * math.sqrt(var_w / n))
            kernels.append(var_b + var_w * np.mean(h**2, axis=1))
            bias = math.sqrt(var_b) * rng.normal(size=(100, rows))
            pre.append(np.einsum("dij,dj->di", matrices[-1], h) + bias)
        back, tangent = np.ones((100, 1)), kernels[-1]
        for layer in reversed(range(depth)):
            back = np.einsum("di,dij->dj", back, matrices[layer]) * slope(pre[layer])
            tangent = tangent + kernels[layer] * np.sum(back**2, axis=1)
        found.append([kernels[-1], tangent])
    return np.hstack(found)


def statistics(K, Theta, n):
    """K, Theta, V, B, A and T."""
    a, b = K - K.mean(), Theta - Theta.mean()
    samples = np.array([K, Theta, n * a * a, n * a * b, n * b * b, n**2 * a**3])
    return {"value": samples.mean(axis=1), "error": scipy.stats.sem(samples, axis=1)}


def report_gaps(theory, sampled):
    names = "K", "Theta", "V", "B", "A", "T"
    for row in zip(names, theory, sampled["value"], sampled["error"], strict=True):
        report_gap(*row)


@pytest.mark.parametrize(
    ("name", "var_w", "var_b"), [("tanh", 1, 0), ("relu", 1.5, 0.3), ("sigmoid", 30, 0.1)]
)
def test_against_drawn_networks(name, var_w, var_b, stored):
    n, depth = 128, 3

    def run():
        return statistics(*drawn_networks(name, var_w, var_b, depth, n, 30_000), n)

    sampled, options = stored(run), {"var_w": var_w, "var_b": var_b}
    K, V, T = fc.derive.depth_recursion(name, **options).evaluate(depth)
    theory = np.array([*fc.derive.tangent_variance(name, **options).evaluate(depth), T])
    assert theory[[0, 2]] == pytest.approx([K, V], rel=1e-10)
    report_gaps(theory, sampled)
    # The next order in 1/n is a few times depth / n.
    allowed = 4 * sampled["error"] + np.array([0.01, 0.01, 0.05, 0.05, 0.05, 0.1]) * abs(theory)
    np.testing.assert_array_less(abs(theory - sampled["value"]), allowed)


@pytest.mark.parametrize(
    ("name", "var_w", "var_b", "aspect"),
    [("tanh", 1, 0, 1), ("relu", 1.5, 0.3, 1), ("tanh", 2, 0.2, 2)],
)
def test_against_scipys_orthogonal_networks(name, var_w, var_b, aspect, stored):
    n, depth = 64, 3

    def run():
        return statistics(*drawn_networks(name, var_w, var_b, depth, n, 20_000, aspect * n), n)

    sampled, options = stored(run), {"var_w": var_w, "var_b": var_b, "orthogonal": True}
    K, V, T = fc.derive.depth_recursion(name, **options).evaluate(depth, aspect=aspect)
    tangent = fc.derive.tangent_variance(name, **options).evaluate(depth, aspect=aspect)
    theory = np.array([*tangent, T])
    assert theory[[0, 2]] == pytest.approx([K, V], rel=1e-10)
    report_gaps(theory, sampled)
    allowed = 4 * sampled["error"] + np.array([0.02, 0.02, 0.05, 0.05, 0.05, 0.1]) * abs(theory)
    np.testing.assert_array_less(abs(theory - sampled["value"]), allowed)


def test_orthogonal_tanh(tmp_path):
    recursion = fc.derive.depth_recursion("tanh", order=2, orthogonal=True)
    ratios = [V / K**2 for K, V in map(recursion.evaluate, (1, 3, 10, 100))]
    assert ratios == pytest.approx([0.20211818, 0.22014555, 0.14195404, 0.02384949], abs=1e-8)
    assert all(recursion.evaluate(1, K0=10.0**-k)[1] >= 0 for k in range(9, 20))
    for found in recursion, fc.derive.tangent_variance("tanh", orthogonal=True):
        fc.save(found, tmp_path / "recursion")
        assert fc.load(tmp_path / "recursion").evaluate(3) == found.evaluate(3)
        assert "sphere" in found.latex()


def test_an_orthogonal_linear_network_keeps_the_norm_that_its_first_layer_leaves():
    recursion = fc.derive.depth_recursion("linear", order=5, orthogonal=True)
    assert recursion.evaluate(7) == (1, 0, 0, 0, 0)
    # With 3n inputs, that is three times a Beta(n / 2, n) variable.
    n = 10**6
    factors = [3 * sp.Rational(n + 2 * j, 3 * n + 2 * j) for j in range(5)]
    exact = fc.derive.cumulants_from_moments([sp.prod(factors[:r]) for r in range(1, 6)])
    leading = [float(kappa * n**r) for r, kappa in enumerate(exact)]
    assert recursion.evaluate(7, aspect=3) == pytest.approx(leading, rel=1e-4)
    # Each hidden layer adds the readout's squared norm to the tangent kernel.
    assert fc.derive.tangent_variance("linear", orthogonal=True).evaluate(7) == (1, 8, 0, 0, 98)


def law(recursion, depth):
    values = {"L": depth, "K0": 1}
    return [
        float(e.rhs.subs({s: values[s.name] for s in e.rhs.free_symbols}))
        for e in recursion.asymptotics.expr
    ]


def test_tanh_at_large_depth():
    recursion = fc.derive.depth_recursion("tanh", order=5)
    assert law(recursion, 1) == pytest.approx([1 / 2, 2 / 3, 16 / 15, 96 / 35, 1024 / 105])
    universal = fc.derive.depth_recursion(order=5).asymptotics.expr[1:]
    assert universal == recursion.asymptotics.expr[1:]


@pytest.mark.parametrize(
    ("activation", "var_w", "order", "depth", "rel"),
    [
        ("tanh", 1, 5, 400, 0.06),
        ("erf", math.pi / 4, 3, 400, 0.03),
        ("relu", 2, 5, 2000, 0.005),
        (sp.Max(z, z / 5), 1.9, 3, 500, 0.005),
        ("elu", 1, 2, 1000, 0.05),
        (sp.sin(z), 1, 2, 400, 0.03),
    ],
)
def test_the_large_depth_law_is_where_the_recursion_goes(activation, var_w, order, depth, rel):
    recursion = fc.derive.depth_recursion(activation, order=order, var_w=var_w)
    K, *others = recursion.evaluate(depth)
    ratios = [kappa / K**r for r, kappa in enumerate(others, start=2)]
    assert [K, *ratios] == pytest.approx(law(recursion, depth), rel=rel)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "var_w", "order", "depth", "rel"),
    [
        ("tanh", 1, 3, 1000, 0.08),
        ("relu", 2, 4, 2000, 0.005),
        (sp.sin(z) + sp.sin(z) ** 2 / 4, 1, 2, 1000, 0.05),
    ],
)
def test_the_orthogonal_law_is_where_its_recursion_goes(activation, var_w, order, depth, rel):
    recursion = fc.derive.depth_recursion(activation, order=order, var_w=var_w, orthogonal=True)
    K, *others = recursion.evaluate(depth)
    ratios = [kappa / K**r for r, kappa in enumerate(others, start=2)]
    assert [K, *ratios] == pytest.approx(law(recursion, depth), rel=rel)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.derive.depth_recursion("erf").asymptotics, "critical at var_w = pi/4"),
        (lambda: fc.derive.depth_recursion("tanh", var_b=1).asymptotics, "var_b > 0"),
        (lambda: fc.derive.depth_recursion("sigmoid").asymptotics, "vanish at zero"),
        (lambda: fc.derive.depth_recursion("gelu", var_w=4).asymptotics, "does not fall"),
        (lambda: fc.derive.depth_recursion().evaluate(3), "need an activation"),
        (lambda: fc.derive.depth_recursion("relu").evaluate(1000), "pass dps"),
        (lambda: fc.derive.depth_recursion("tanh").evaluate(3, K0=-1), "K0 must be positive"),
        (lambda: fc.derive.depth_recursion("erf", var_b=2, orthogonal=True).evaluate(1), "K0 is"),
        (lambda: fc.derive.depth_recursion("tanh", order=40), "raise max_order"),
        (lambda: fc.derive.depth_recursion("tanh", var_w=-1), "var_w must be"),
        (lambda: fc.derive.tangent_variance(sp.sign(z)).evaluate(1), "continuous"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
