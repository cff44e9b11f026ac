"""The fourth cumulant of deep networks, and the posterior that follows from it."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.stats
import sympy as sp
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym import derive
from fcgp_sym._kernels.fluctuation import DeepChannels
from fcgp_sym._numerics.sobol import Nodes
from fcgp_sym.derive._kernels.notation import Average, mu, nu

c, j, s, k = sp.symbols("c j s k", integer=True)
WIDTH = 300


def kernels(name, X, draws, width, rng):
    """Draws of the finite network's kernel, given its hidden weights. X is (n, positions, d)."""

    def dense(h, var_b=0.0):
        """Given h, a layer's channels are exactly Gaussian. h is (draws, n, positions, fan-in)."""
        flat = h.reshape(len(h), -1, h.shape[-1])
        values, vectors = np.linalg.eigh(1.5 * flat @ flat.mT / h.shape[-1] + var_b)
        white = rng.standard_normal((draws, flat.shape[1], width))
        z = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ white
        return z.reshape(draws, *h.shape[1:3], width)

    def conv(h):
        return dense(np.concatenate([h, np.roll(h, -1, axis=2)], axis=3))

    def relu(z):
        return np.maximum(z, 0)

    bias = 0.2 * (name == "tanh with biases")
    if bias:
        top = np.tanh(dense(np.tanh(dense(np.tanh(dense(X[None], bias)), bias)), bias))
    elif name == "residual":
        z = dense(X[None])
        z = z + dense(relu(z))
        top = relu(z + dense(relu(z)))
    elif name == "pooling":
        top = relu(conv(relu(conv(X[None])))).mean(axis=2, keepdims=True)
    else:
        h = relu(dense(X[None]))
        h = h + relu(dense(h) + 0.5)
        top = h + relu(dense(h) + 0.5)
    return top[:, :, 0] @ top[:, :, 0].mT / width + bias


def skips_after_the_activation(width):
    x, over, where = fc.inputs("x", (2,)), (j, 0, width - 1), {}
    w = fc.weights("w", (width, 2), variance=0.75)
    h = sp.IndexedBase("h0", (width,))
    where[h[c]] = sp.Max(Sum(w[c, s] * x[s], (s, 0, 1)), 0)
    for layer in 1, 2:
        v = fc.weights(f"v{layer}", (width, width), variance=sp.Rational(3, 2 * width))
        below, h = h, sp.IndexedBase(f"h{layer}", (width,))
        where[h[c]] = below[c] + sp.Max(Sum(v[c, j] * below[j], over) + 0.5, 0)
    a = fc.weights("a", (width,), variance=sp.Rational(1, width))
    return fc.Network(Sum(a[j] * h[j], over), where=where)


NETS = {
    "tanh with biases": lambda C: fc.MLP(2, [C] * 3, var_w=1.5, var_b=0.2),
    "residual": lambda C: fc.MLP(2, [C] * 3, activation="relu", var_w=1.5, residual=True),
    "pooling": lambda C: fc.DeepCNN(
        3, (C, C), activation="relu", window=2, padding="circular", pooling=True, var_w=1.5
    ),
    "skips after the activation": skips_after_the_activation,
}


def points(net, n):
    X = np.random.default_rng(3).normal(size=(n, *net.input_shape))
    return X, X[..., None] if net.input_shape == (3,) else X[:, None]


@pytest.mark.parametrize("name", NETS)
def test_cumulant_against_prior_draws(name, stored):
    """f is Gaussian given the hidden weights, so its cumulant is a covariance of their kernels."""
    net, u = NETS[name](WIDTH), np.array([1, -1, 0.5, -0.7])
    X, shaped = points(net, 4)

    def run():
        rng, found = np.random.default_rng(0), []
        for _ in range(30):
            K = kernels(name, shaped, 1000, WIDTH, rng)
            pairings = [(0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)]
            joint = sum(np.cov(K[:, a, b], K[:, d, e])[0, 1] for a, b, d, e in pairings)
            found.append([joint, 3 * np.var(K @ u @ u, ddof=1)])
        return {"mean": np.mean(found, axis=0), "error": scipy.stats.sem(found)}

    reference, derived = stored(run), derive.fourth_cumulant(net)
    found = derived(*X, rtol=0.005), derived.contract(X, u, rtol=0.005)
    assert np.all(abs(found - reference["mean"]) < 3 * reference["error"] + 0.02 * np.abs(found))
    assert np.all(reference["error"] < 0.05 * np.abs(found))


def test_one_point_follows_the_recursion_of_the_variance():
    """V / K^2 after 3 and 10 tanh layers from K = 1, by an independent quadrature."""
    for depth, K, ratio in (3, 0.16665635, 1.8055009), (10, 0.05220008, 6.15915812):
        derived = derive.fourth_cumulant(fc.MLP(1, [50] * depth))
        assert derived(*np.ones((4, 1)), return_error=True)[0] == pytest.approx(
            3 * ratio * K**2 / 50, rel=2e-3
        )


def test_unequal_widths_and_outputs_against_the_wick_engine():
    net = fc.MLP(2, (10**5, 3 * 10**5), activation="linear", var_b=0.3, outputs=2)
    X = points(net, 4)[0]
    found, exact = derive.fourth_cumulant(net), derive.cumulant(net, 4)
    assert found(*X, outputs=[0, 1, 1, 0]) == pytest.approx(exact(*X, outputs=[0, 1, 1, 0]), 5e-3)
    assert found(*X, outputs=[0, 1, 1, 1]) == 0
    assert found.contract(X, X) == pytest.approx(exact.contract(X, X), 5e-3)


@pytest.mark.parametrize(("depth", "width"), [(6, 16), (30, 16), (3, 300), (3, 10**4)])
def test_the_error_covers_the_higher_orders(depth, width):
    """On one point, each ReLU layer multiplies the kernel's mean square by 1 + 5 / width."""
    derived = derive.fourth_cumulant(fc.MLP(3, [width] * depth, activation="relu", var_w=2))
    value, error = derived(*np.ones((4, 3)), return_error=True)
    assert abs(value - 3 * ((1 + 5 / width) ** depth - 1)) < 2 * error
    assert width == 16 or error < 15 * value / width + 0.01 * value


def test_a_narrow_networks_cumulant_warns():
    with pytest.warns(fc.ApproximationWarning, match="higher orders") as caught:
        derive.fourth_cumulant(fc.MLP(3, [16] * 6, activation="relu"))(*np.ones((4, 3)))
    assert caught[0].filename == __file__


def test_printing():
    derived = derive.fourth_cumulant(fc.MLP(activation="tanh"))
    assert {*map(str, sp.denom(derived.expr.args[0]).free_symbols)} in ({"C1"}, {"C2"})
    assert "Assumed" in repr(derived)
    assert derived.latex() == pickle.loads(pickle.dumps(derived)).latex()


def test_the_printed_response():
    """The mean of z^2 z'^2 is K11 K22 + 2 K12^2, so its change is known."""
    steps = derive.fourth_cumulant(fc.MLP(activation="quadratic")).steps
    (change,) = (step.expr[-1].rhs for step in steps if "Differentiate" in step.text)
    dK, z2 = sp.IndexedBase("dK_2"), sp.IndexedBase("z2", real=True)
    assert change.coeff(dK[mu, nu]) == 4 * Average(z2[mu] * z2[nu])
    K = sp.IndexedBase("K_2")
    moments = {
        Average(z2[mu] * z2[nu]): K[mu, nu],
        Average(z2[mu] ** 2 * z2[nu] ** 2): K[mu, mu] * K[nu, nu] + 2 * K[mu, nu] ** 2,
    }
    assert sp.simplify(change.coeff(dK[mu, mu]).xreplace(moments)) == K[nu, nu]


def test_the_mean_response_is_the_derivative_in_the_weights_variance():
    """Scaling every variance above the first layer scales every average over channels."""

    def net(scale):
        x, over = fc.inputs("x", (2,)), (j, 0, 6)
        w, h = fc.weights("w", (7, 2)), sp.IndexedBase("h", (7,))
        v, r, a = (fc.weights(n, (7, 7)[: 1 + (n != "a")], variance=scale / 7) for n in "vra")
        first = sp.erf(Sum(w[c, s] * x[s], (s, 0, 1)))
        second = Sum(v[c, j] * sp.cos(x[0]) * first.subs(c, j), over) + x[1]
        third = Sum(r[c, j] * x[1] * h[j], over) - x[0]
        where = {
            h[c]: sp.Max(second, 0) + sp.cos(Sum(fc.weights("b", (7, 2))[c, s] * x[s], (s, 0, 1)))
        }
        return fc.Network(Sum(a[c] * sp.Max(third, 0), (c, 0, 6)), where=where)

    X, step = points(net(1), 3)[0], sp.Rational(1, 10**4)
    exact = (fc.kernel(net(1 + step), X) - fc.kernel(net(1 - step), X)) / float(2 * step)
    channels = DeepChannels(net(1), X)
    blocks = list(itertools.islice(Nodes(channels, X).blocks(0), 16))
    found = sum(B.count * B.summed(p) for white, p in blocks for B in channels.on_points(white))
    assert distance(found / 16, exact) < 0.005


def squared_top(f, outputs, C=3000):
    x, over = fc.inputs("x", (2,)), (j, 0, C - 1)
    w = fc.weights("w", (C, 2), variance=0.5)
    v = fc.weights("v", (C, C), variance=sp.Rational(1, C))
    a = fc.weights("a", (outputs, C), variance=sp.Rational(1, C))
    top = f(Sum(v[c, j] * Sum(w[j, s] * x[s], (s, 0, 1)), over))
    return fc.Network(Sum(a[k, c] * top, (c, 0, C - 1)), output=(k, 0, outputs - 1))


def distance(found, exact):
    return np.linalg.norm(np.subtract(found, exact)) / np.linalg.norm(exact)


@pytest.mark.parametrize(("one_loop", "outputs"), [(False, 1), (True, 2)])
def test_a_disguised_polynomial_matches_the_wick_solver(one_loop, outputs):
    """Each quantity moves from the Gaussian process's by the same amount."""
    plain = squared_top(lambda z: z**2, outputs)
    disguised = squared_top(lambda z: sp.Max(z, 0) ** 2 + sp.Min(z, 0) ** 2, outputs)
    rng = np.random.default_rng(0)
    X, y, X_test = (
        rng.normal(size=(2, 2)),
        3 * rng.normal(size=(2, outputs)),
        rng.normal(size=(5, 2)),
    )
    options = {"noise": 0.5, "order": 4, "one_loop": one_loop}
    posts = [
        fc.solve(disguised, X, y, noise=0.5, method="gp"),
        fc.solve(plain, X, y, **options),
        post := fc.solve(disguised, X, y, nodes=2**18, **options),
    ]
    results = [(p.discrepancy, p.covariance, *p.predict(X_test, return_std=True)) for p in posts]
    for gp, exact, found in zip(*results, strict=True):
        assert distance(found - gp, exact - gp) < 0.05
    np.testing.assert_allclose(post.predict(X), y - post.discrepancy, atol=1e-9)
    mean, covariance = pickle.loads(pickle.dumps(post)).predict(X_test[:3], return_cov=True)
    np.testing.assert_allclose(mean, post.predict(X_test)[:3], atol=1e-9)
    assert np.linalg.eigvalsh(covariance)[0] > -1e-3 * covariance.max()


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
@pytest.mark.parametrize("name", ["tanh with biases", "residual"])
def test_one_loop_against_importance_sampling(name, stored):
    net, y, noise = NETS[name](48), np.array([1.5, -2, 1]), 0.5
    X, shaped = points(net, 6)

    def run():
        rng, found = np.random.default_rng(0), []
        for _ in range(20):
            K = kernels(name, shaped, 5000, 48, rng)
            total = K[:, :3, :3] + noise * np.eye(3)
            u = np.linalg.solve(total, y[:, None])[..., 0]
            weight = np.exp(-u @ y / 2) / np.sqrt(np.linalg.det(total))
            found.append(weight @ np.matvec(K[:, 3:, :3], u) / weight.sum())
        return {"mean": np.mean(found, axis=0), "error": scipy.stats.sem(found)}

    exact = stored(run)["mean"]
    gp = fc.solve(net, X[:3], y, noise=noise, method="gp").predict(X[3:])
    loop = fc.solve(net, X[:3], y, noise=noise, order=4, one_loop=True).predict(X[3:])
    assert distance(loop, exact) < distance(gp, exact) / (4 if name == "residual" else 7)
