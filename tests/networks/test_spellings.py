"""However a formula orders, nests, names or splits its sums, each entry point gives one result."""

import functools

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc

N, S, C = 3, 6, 4
pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
X = np.random.default_rng(0).normal(size=(9, N, S))
y = X[:6, 0, 0] / 2


class Spelling:
    """Random choices that leave a network's meaning as it is."""

    def __init__(self, seed):
        self.rng, self.sizes = np.random.default_rng(seed), {}
        self.names = iter(self.rng.permutation(list("abcdeghijklmnpqrstuv")))

    def indices(self, *splits):
        """One index, or the several that it is split into."""
        sizes = splits[self.rng.integers(len(splits))]
        found = [sp.Symbol(str(next(self.names)), integer=True) for _ in sizes]
        self.sizes |= dict(zip(found, sizes, strict=True))
        return found

    def weights(self, variance, *groups):
        groups = [groups[at] for at in self.rng.permutation(len(groups))]
        indices = [index for group in groups for index in group]
        shape = [self.sizes[index] for index in indices]
        return fc.weights(str(next(self.names)).upper(), shape, variance=variance)[*indices]

    def inputs(self, i, s):
        """The entry, and what turns points of shape (N, S) into this input."""
        swapped = self.rng.random() < 0.5
        indices = [*s, *i] if swapped else [*i, *s]
        entry = fc.inputs("x", [self.sizes[index] for index in indices])[*indices]
        return entry, lambda X: (X.mT if swapped else X).reshape(len(X), -1)

    def total(self, factors, indices):
        """Sum in a random order; each sum takes all the factors, or only those that it must."""
        for at in self.rng.permutation(len(indices)):
            index, first = indices[at], int(self.rng.integers(2))
            narrow = self.rng.random() < 0.5
            inside = [f for f in factors if index in f.free_symbols or not narrow]
            body = sp.Mul(*inside).xreplace({index: index - first})
            total = sp.Sum(body, (index, first, first + self.sizes[index] - 1))
            factors = [total, *(f for f in factors if f not in inside)]
        return sp.Mul(*factors)


def respelled(kind, seed):
    spell = Spelling(seed)
    i, s, c = spell.indices([N]), spell.indices([S], [2, 3]), spell.indices([C], [2, 2])
    x, arrange = spell.inputs(i, s)
    w, a = spell.weights(sp.S.One / S, c, s), spell.weights(sp.S.One / (C * N), i, c)
    if kind == "linear":
        f = spell.total([a, w, x], [*i, *s, *c])
    elif kind == "deep linear":
        j = spell.indices([C], [2, 2])
        w, v = spell.weights(sp.S.One / S, j, s), spell.weights(sp.S.One / C, c, j)
        f = spell.total([a, v, w, x], [*i, *s, *c, *j])
    else:
        f = spell.total([a, sp.erf(spell.total([w, x], s))], [*i, *c])
    return fc.Network(f, hidden=None if kind == "erf" else w.base), arrange


BUILT_IN = {
    "linear": fc.LinearCNN(N, S, C),
    "deep linear": fc.DeepLinearCNN(N, S, (C, C)),
    "erf": fc.CNN(N, S, C, activation="erf"),
}


def results(kind, net, arrange):
    train, test = arrange(X[:6]), arrange(X[6:])

    def fitted(post):
        return *post.predict(test, return_std=True), post.discrepancy, post.weight_covariance

    layers = net.layers
    found = {
        "layers": [len(layers), layers.channels.count, layers.hidden.fan_in, layers[0].width],
        "kernel": [fc.kernel(net, train, test), fc.kernel(net, train, kind="ntk")],
        "gp": fc.solve(net, train, y, method="gp").predict(test, return_std=True),
        "renormalised": fc.solve(net, train, y, method="renormalised").predict(test),
    }
    if kind != "erf":
        order = None if kind == "linear" else 4
        found["cumulant"] = [fc.derive.cumulant(net, 4)(*train[:4].reshape(4, *net.input_shape))]
        found["saddle"] = fitted(fc.solve(net, train, y, method="saddle", order=order))
        found["one loop"] = fitted(fc.solve(net, train, y, order=order, one_loop=True))
    if kind == "linear":
        ek = fc.ek.solve(net, n=100)
        found["ek"] = [ek.Q, ek.alpha_train, ek.alpha_test]
        found["critical"] = [fc.transition.critical_channels(net, n=100)]
        found["spectrum"] = fc.transition.spectrum(net, n=100).edges
        found["self-consistent"] = fitted(fc.self_consistent(net, train, y))
    return {key: np.hstack([*map(np.ravel, value)]).astype(float) for key, value in found.items()}


@functools.cache
def expected(kind):
    return results(kind, BUILT_IN[kind], np.asarray)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", BUILT_IN)
def test_theory(kind, seed):
    for key, value in results(kind, *respelled(kind, seed)).items():
        rtol = 1e-4 if key == "self-consistent" else 1e-8
        np.testing.assert_allclose(value, expected(kind)[key], rtol, 1e-10, err_msg=key)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", BUILT_IN)
def test_sampling(kind, seed, stored):
    def measured(net, arrange, draws):
        post, test = fc.sample(net, arrange(X[:6]), y, draws=draws, seed=seed), arrange(X[6:])
        spread = np.trace(post.weight_covariance)
        return {"mean": post.predict(test), "error": post.standard_error(test), "spread": spread}

    reference = stored(lambda: measured(BUILT_IN[kind], np.asarray, 2000))
    found = measured(*respelled(kind, seed), 200)
    error = np.hypot(found["error"], reference["error"])
    np.testing.assert_array_less(abs(found["mean"] - reference["mean"]), 4 * error)
    assert found["spread"] == pytest.approx(reference["spread"], rel=0.1)


def test_a_formula_that_reads_two_ways_says_which_it_took():
    a, w = (
        fc.weights("a", (N, C), variance=1 / sp.S(C * N)),
        fc.weights("w", (C, S), variance=1 / sp.S(S)),
    )
    i, s, c = sp.symbols("i s c", integer=True)
    term = a[i, c] * w[c, s] * fc.inputs("x", (S, N))[s, i]
    f = sp.Sum(term, (i, 0, N - 1), (s, 0, S - 1), (c, 0, C - 1))
    for hidden, name, Q in [(None, "a", 0.63), (w, "w", 2.52)]:
        net = fc.Network(f, hidden=hidden)
        solution = fc.ek.solve(net, n=100)
        assert (solution.info["hidden"], round(solution.Q, 2)) == (name, Q)
        assert fc.solve(net, X[:6].mT, y).info["hidden"] == name
