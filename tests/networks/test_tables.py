"""Fixed tables of numbers in a formula, against the same matrices in NumPy."""

import pickle

import numpy as np
import pytest
import sympy as sp
from sympy import Sum

import fcgp_sym as fc

c, i, j = sp.symbols("c i j", integer=True)
C, I, J = (c, 0, 2), (i, 0, 2), (j, 0, 2)
a, w, x = fc.weights("a", (3,)), fc.weights("w", (3, 3), variance=0.25), fc.inputs("x", (3,))
LINKS, FLOATS = (
    np.array([[1, 1, 0], [0, 1, 1], [0, 1, 2]]),
    np.random.default_rng(0).normal(size=(3, 3)),
)
X, y = np.random.default_rng(1).normal(size=(4, 3)), np.array([1.2, -0.7, 0.4, 1.0])


@pytest.mark.parametrize(
    ("entry", "matrix"),
    [
        (sp.Array(LINKS)[i, j], LINKS),
        (sp.Array(LINKS > 0)[j, i], 1.0 * (LINKS > 0).T),
        (sp.Matrix(FLOATS)[2 - i, j] ** 2, FLOATS[::-1] ** 2),
        (sp.SparseMatrix(LINKS)[i, sp.Mod(j + 1, 3)], np.roll(LINKS, -1, axis=1)),
        (sp.Array([1, 2, 0.5, sp.pi, 0])[i + j], [[1, 2, 0.5], [2, 0.5, np.pi], [0.5, np.pi, 0]]),
        (sp.Array(FLOATS)[sp.Array([2, 0, 0])[i], j], FLOATS[[2, 0, 0]]),
    ],
    ids=["links", "mask", "floats", "sparse", "line", "nested"],
)
def test_a_linear_network(entry, matrix):
    net, features = fc.Network(Sum(a[i] * entry * x[j], I, J)), X @ np.transpose(matrix)
    K = features @ features.T
    assert net(X, {"a": [1, 2, 3]}) == pytest.approx(features @ [1, 2, 3])
    assert fc.kernel(net, X) == pytest.approx(K)
    assert fc.derive.cumulant(net, 2)(X[0], X[1]) == pytest.approx(K[0, 1])


@pytest.mark.parametrize(
    ("activation", "options"),
    [
        (sp.erf, {"method": "gp"}),
        (sp.erf, {"method": "renormalised"}),
        (lambda z: z, {"method": "saddle"}),
        (lambda z: z, {"method": "self-consistent"}),
    ],
)
@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_fixed_features_equal_other_data(activation, options, tmp_path):
    mixed = Sum(w[c, i] * sp.Matrix(FLOATS / 2)[i, j] * x[j], I, J)
    net, plain = (fc.Network(Sum(a[c] * activation(z), C)) for z in (mixed, Sum(w[c, i] * x[i], I)))
    fc.save(fc.solve(net, X[:3], y[:3], noise=0.5, **options), path := tmp_path / "post.fcgp")
    U = X @ FLOATS.T / 2
    expected = fc.solve(plain, U[:3], y[:3], noise=0.5, **options).predict(U)
    assert fc.load(path).predict(X) == pytest.approx(expected, rel=1e-6)


def test_gains_in_the_fourth_cumulant_and_the_prior():
    gains = np.array([0.5, 1, 2])
    net = fc.Network(Sum(a[c] * sp.Array(gains)[c] * w[c, j] * x[j], C, J))
    variance = X[0] @ X[0] / 4
    exact = 6 * variance**2 * np.sum(gains**4)
    assert fc.derive.cumulant(net, 4)(*[X[0]] * 4) == pytest.approx(exact)
    f = fc.sample_prior(net, X[:1], draws=40_000, seed=0)
    assert np.var(f) == pytest.approx(variance * gains @ gains, rel=0.06)


def test_entries_that_are_formulas():
    g = sp.Symbol("g")
    net = fc.Network(Sum(a[i] * sp.Array([g, x[1] ** 2, 3])[i], I)).subs(g=2)
    assert net(X, {"a": [1, 1, 1]}) == pytest.approx(5 + X[:, 1] ** 2)


def test_a_large_table_prints_pickles_and_saves(tmp_path):
    rng = np.random.default_rng(0)
    matrix, points = rng.normal(size=(100, 100)), rng.normal(size=(2, 100))
    term = fc.weights("T", (100,))[i] * sp.Array(matrix)[i, j] * fc.inputs("x", (100,))[j]
    net = fc.Network(Sum(term, (i, 0, 99), (j, 0, 99)))
    assert "T1 = a table of 100 x 100" in repr(net)
    assert len(net._repr_latex_() + fc.derive.kernel_recursion(net).latex()) < 3000
    fc.save(net, path := tmp_path / "net.fcgp")
    assert fc.load(path) == net == pickle.loads(pickle.dumps(net)) == fc.Network(net.expr)
    assert fc.kernel(fc.load(path), points) == pytest.approx(points @ matrix.T @ matrix @ points.T)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (sp.Array([1, 2])[i], "reaches 2"),
        (sp.Array([1, 2, 3])[i - 1], "reaches -1"),
        (x[sp.Array([0, 5, 1])[i]], "reaches 5"),
        (x[sp.Array([0, 0.5, 1])[i]], "reaches 1/2"),
        (sp.Array([1, np.nan, 3])[i], "finite real"),
        (sp.Array([1, 2, 3])[sp.floor(x[0])], "KroneckerDelta"),
        (sp.MatrixSymbol("B", 3, 3)[i, 0], "symbolic matrix"),
    ],
)
def test_bad_tables(entry, message):
    with pytest.raises(ValueError, match=message):
        fc.Network(Sum(a[i] * entry * x[i], I))
