"""Each answer of the series solves the equation that ``derive`` prints."""

import itertools

import numpy as np
import pytest
import sympy as sp
from oracles import QUADRATIC, dense_cgf

import fcgp_sym as fc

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
    [(fc.LinearCNN(2, 3, 4), None), (fc.QuadraticFCN(3, 5), None), (fc.LinearCNN(2, 3, 40), 6)]
    + [(fc.DeepLinearCNN(2, 3, (30, 20)), 4)],
)
def test_the_saddle_point(net, order):
    (X, y), shift = data(net, 4), fc.derive.target_shift(net, order=order)
    post = fc.solve(net, X, y, method="saddle", order=order)
    arrays = {"u": post.discrepancy, "y": y}
    arrays["f"] = printed_mean(shift, fc.kernel(net, X), X, post.discrepancy)
    for mu in range(4):
        assert abs(evaluated(shift.source.lhs - shift.source.rhs, arrays, mu=mu, sigma=1)) < 1e-9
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
        (mu, j): evaluated(logit, arrays, mu=mu, j=j)
        for mu, j in itertools.product(range(5), range(outputs or 2))
    }
    residual = shift.source.lhs - shift.source.rhs
    for mu, *k in np.ndindex(u.shape):
        head = {str(net.output[0]): k[0]} if k else {}
        assert abs(evaluated(residual, arrays, mu=mu, sigma=1, **head)) < 1e-9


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
    means = [float(evaluated(derivation.expr, arrays, n=2, nu=nu)) for nu in (1, 2, 3)]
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


def test_the_derivations_refuse_what_they_lack():
    net = fc.LinearCNN(2, 3, 4)
    with pytest.raises(ValueError, match="loss='mse' only"):
        fc.derive.target_shift(net, one_loop=True, loss="cross-entropy")
    with pytest.raises(ValueError, match="loss must be one of"):
        fc.derive.target_shift(net, loss="hinge")
    with pytest.raises(TypeError, match="noise variance"):
        fc.derive.target_shift(net, one_loop=True).lambdify()(*data(net, 2))
