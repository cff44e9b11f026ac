"""Each answer of the series solves the equation that ``derive`` prints."""

import itertools

import numpy as np
import pytest
import sympy as sp
from oracles import QUADRATIC, dense_cgf

import fcgp_sym as fc
from fcgp_sym.derive._kernels.notation import Average, mu, nu

pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")


def evaluated(expr, arrays, **symbols):
    """A printed formula, with its sums written out and its entries looked up by name."""
    expr = expr.subs({s: symbols[s.name] for s in expr.free_symbols if str(s) in symbols}).doit()
    entries = expr.atoms(sp.Indexed)
    return expr.xreplace({e: arrays[e.base.name][tuple(map(int, e.indices))] for e in entries})


def data(net, n):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, *net.input_shape)), rng.normal(size=(n, *net.output_shape))


def printed_mean(shift, K, X, u):
    return (K @ u.ravel()).reshape(u.shape) + shift.lambdify()(X, u)


@pytest.mark.parametrize(
    ("net", "order"),
    [
        (fc.LinearCNN(2, 3, 4), None),
        (fc.QuadraticFCN(3, 5), None),
        (fc.LinearCNN(2, 3, 40), 6),
        (fc.DeepLinearCNN(2, 3, (30, 20)), 4),
    ],
)
def test_the_saddle_point(net, order):
    (X, y), shift = data(net, 4), fc.derive.target_shift(net, order=order)
    post = fc.solve(net, X, y, method="saddle", order=order)
    arrays = {"u": post.discrepancy, "y": y}
    arrays["f"] = printed_mean(shift, fc.kernel(net, X), X, post.discrepancy)
    for point in range(4):
        assert abs(evaluated(shift.source.lhs - shift.source.rhs, arrays, mu=point, sigma=1)) < 1e-9
    np.testing.assert_allclose(post.predict(X), arrays["f"], atol=1e-9)


@pytest.mark.parametrize("outputs", [None, 3])
def test_cross_entropy(outputs):
    net = fc.LinearCNN(2, 3, 4, **({"outputs": outputs} if outputs else {}))
    X, labels = data(net, 5)[0], np.arange(5) % (outputs or 2)
    u = fc.solve(net, X, labels, method="saddle", loss="cross-entropy").discrepancy
    shift = fc.derive.target_shift(net, loss="cross-entropy")
    K = dense_cgf(net, X)(0 * u)[2]
    arrays = {"u": u, "f": printed_mean(shift, K, X, u)}
    arrays["y"] = np.eye(3)[labels] if outputs else labels
    logit = next(step for step in shift.steps if "logit" in step.text).formulas[0].rhs
    arrays["s"] = {
        (point, j): evaluated(logit, arrays, mu=point, j=j)
        for point, j in itertools.product(range(5), range(outputs or 2))
    }
    residual = shift.source.lhs - shift.source.rhs
    for point, *k in np.ndindex(u.shape):
        head = {str(net.output[0]): k[0]} if k else {}
        assert abs(evaluated(residual, arrays, mu=point, sigma=1, **head)) < 1e-9


@pytest.mark.parametrize("net", [fc.LinearCNN(2, 3, 4), fc.QuadraticFCN(3, 5)])
def test_one_loop(net):
    """The derivatives are differences of a dense Hessian. Printed indices start at 1."""
    (X, y), derivation = data(net, 3), fc.derive.target_shift(net, one_loop=True)
    post = fc.solve(net, X[:2], y[:2], method="one-loop")
    u = np.append(fc.solve(net, X[:2], y[:2], method="saddle").discrepancy, 0)
    F, steps = dense_cgf(net, X), 1e-3 * np.eye(3)

    def third(u):
        return np.array([F(u + h)[2] - F(u - h)[2] for h in steps]) / 2e-3

    value, slope, hessian, _ = F(u)
    H = np.eye(2) + hessian[:2, :2]
    arrays = {"u": u, "y": y, "G": np.linalg.inv(H), "F_1": slope, "F_2": hessian, "F_3": third(u)}
    arrays["F_4"] = np.array([third(u + h) - third(u - h) for h in steps]) / 2e-3
    arrays = {name: np.pad(array, (1, 0)) for name, array in arrays.items()}
    means = [float(evaluated(derivation.expr, arrays, n=2, nu=point)) for point in (1, 2, 3)]
    np.testing.assert_allclose(post.predict(X), means, atol=1e-5)
    evidence = derivation.log_evidence.replace(
        sp.Function("det"), lambda _: np.linalg.det(2 * np.pi * H)
    )
    expected = float(evaluated(evidence, arrays, n=2, sigma=1, F=value))
    assert post.log_evidence == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", QUADRATIC)
def test_one_loop_as_it_lambdifies(name):
    X, y = data(net := QUADRATIC[name], 5)
    u = fc.solve(net, X[:3], y[:3], method="saddle").discrepancy
    found = fc.derive.target_shift(net, one_loop=True).lambdify()(X[:3], u, 1, X)
    expected = fc.solve(net, X[:3], y[:3], method="one-loop").predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-8)


def on_two_points(formula, arrays, p):
    """A printed right side, by (mu, nu, node). The fields z have nodes of probability p."""

    def value(expr, at):
        parts = {e: sp.Dummy() for e in expr.atoms(Average)}
        expr = expr.xreplace(parts)
        values = {name: value(e.args[0], at) @ p for e, name in parts.items()}
        entries = {e: sp.Dummy() for e in expr.atoms(sp.Indexed)}
        for e, name in entries.items():
            values[name] = arrays[e.base.name][tuple(at.get(i, i) for i in e.indices)]
        return sp.lambdify([*values], expr.xreplace(entries))(*values.values()) + 0 * p

    return np.array([[value(formula, {mu: a, nu: b}) for b in (0, 1)] for a in (0, 1)])


def test_order_four_of_a_deep_network():
    """The printed recursions give K, B and Delta K, by Gauss-Hermite quadrature on two points."""
    widths, net = (20, 30), fc.MLP(2, (20, 30), activation="tanh", var_b=0.2)
    X, y = np.array([[1, 0.5], [-0.4, 1.2]]), np.array([1.5, -1])
    steps = fc.derive.fourth_cumulant(net).steps
    kernel, change, deviation, disturbed = (
        [line.rhs for line in next(step for step in steps if words in step.text).formulas]
        for words in ("covariance between", "Differentiate", "deviates", "a little of")
    )
    x, p = np.polynomial.hermite_e.hermegauss(30)
    white, p = np.reshape(np.meshgrid(x, x), (2, -1)), np.outer(p, p).ravel() / p.sum() ** 2
    arrays = {"z1": np.linalg.cholesky(X @ X.T / 2 + 0.2) @ white}

    def through_layer_two(K):
        return arrays | {"K_2": K, "z2": np.linalg.cholesky(K) @ white}

    arrays = through_layer_two(on_two_points(kernel[1], arrays, p) @ p)
    K = on_two_points(kernel[2], arrays, p) @ p
    # Both recursions are followed along each entry of K_2, in which dK is linear.
    units = np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
    own = on_two_points(change[1], arrays | {"dK_2": np.zeros((2, 2))}, p)
    gains = [(on_two_points(change[1], arrays | {"dK_2": e}, p) - own) @ p for e in units]
    below = np.einsum("kab,kn->abn", gains, on_two_points(change[0], arrays, p)[np.triu_indices(2)])
    D = on_two_points(deviation[0], arrays, p)[np.triu_indices(2)]
    curvature = 0
    for direction in np.tensordot(np.linalg.cholesky(D * p @ D.T).T, units, 1):
        for size in (-0.01, 0.01):
            moved = through_layer_two(arrays["K_2"] + size * direction)
            curvature += (on_two_points(disturbed[2], moved, p) @ p - K) / size**2
    term = next(step for step in steps if "curvature" in step.text).expr.rhs
    bias = float(term.replace(Average, lambda _: 1)) * curvature

    u = fc.solve(net, X, y, noise=0.2, method="saddle", order=4).discrepancy / 0.2
    shift = bias @ u
    for B, width in zip((below, own), widths, strict=True):
        Bu = np.tensordot(u, B, 1)
        shift += (Bu * (u @ Bu) @ p - (Bu @ p) * (u @ Bu @ p)) / (2 * width)
    residual = np.linalg.norm(y - 0.2 * u - K @ u - shift)
    assert residual < 0.01 * np.linalg.norm(shift) < np.linalg.norm(bias @ u) / 2


def test_the_derivations_refuse_what_they_lack():
    net = fc.LinearCNN(2, 3, 4)
    with pytest.raises(ValueError, match="loss='mse' only"):
        fc.derive.target_shift(net, one_loop=True, loss="cross-entropy")
    with pytest.raises(ValueError, match="loss must be one of"):
        fc.derive.target_shift(net, loss="hinge")
    with pytest.raises(TypeError, match="noise variance"):
        fc.derive.target_shift(net, one_loop=True).lambdify()(*data(net, 2))
