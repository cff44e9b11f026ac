"""Cumulants with orthogonal weights, against quadrature over the group and SciPy's draws."""

import itertools
import math

import numpy as np
import pytest
import scipy.stats
import sympy as sp
from _harness import report_gap
from orthogonal import outputs, tensors
from scipy.spatial.transform import Rotation
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym import derive
from fcgp_sym._codegen.network import compiled

c, j, k = sp.symbols("c j k", integer=True)


def group_rule(size, degree):
    """Matrices and probabilities that are exact for polynomials on O(1), O(2) or O(3)."""
    angles = 2 * np.pi * np.arange(degree + 1) / (degree + 1)
    cosines, p = np.polynomial.legendre.leggauss(degree // 2 + 1)
    first, tilts = (angles if size > 1 else [0]), np.arccos(cosines) if size == 3 else [0]
    grid = list(itertools.product(tilts, first, angles if size == 3 else [0]))
    turns = Rotation.from_euler("zyz", np.array(grid)[:, [1, 0, 2]]).as_matrix()[:, :size, :size]
    p = np.tile(np.repeat(p if size == 3 else [1], len(grid) // len(tilts)), 2)
    return np.concatenate([turns, turns * [-1, 1, 1][:size]]), p / p.sum()


def rule(w, degree):
    shape = tuple(map(int, w.shape))
    if w.orthogonal:
        matrices, p = group_rule(size := int(w.dimension), degree)
        nodes = math.sqrt(size) * matrices[:, : shape[0], : math.prod(shape[1:])]
    else:
        x, p = np.polynomial.hermite_e.hermegauss(degree // 2 + 1)
        nodes, p = (np.array([*itertools.product(v, repeat=math.prod(shape))]) for v in (x, p))
        p = p.prod(axis=1) / p.prod(axis=1).sum()
    return math.sqrt(w.variance) * nodes.reshape(-1, *shape), p


def by_quadrature(net, X, u, order, power):
    """The cumulants through an order, if no tensor has more than this power in the formula."""
    rules = [rule(w, order * power) for w in net.weights]
    picks = np.indices([len(p) for _, p in rules]).reshape(len(rules), -1)
    nodes = {w.name: x[at] for w, (x, _), at in zip(net.weights, rules, picks, strict=True)}
    p = math.prod(p[at] for (_, p), at in zip(rules, picks, strict=True))
    f = compiled(net).outputs(nodes, X).reshape(len(p), -1) @ u.ravel()
    return derive.cumulants_from_moments([p @ f**r for r in range(1, order + 1)])


def data(net, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, *net.input_shape)), rng.normal(size=(n, *net.output_shape))


def haar(name, *shape):
    return fc.weights(name, shape, variance=0.7, orthogonal=True)


def over(body, **sizes):
    return Sum(body, *((sp.Symbol(i, integer=True), 0, n - 1) for i, n in sizes.items()))


def polynomial_networks():
    """Each with the highest order to check, and the highest power of one tensor."""
    x, image = fc.inputs("x", (3,)), fc.inputs("x", (3, 3))
    W, tall, flat, b = haar("w", 3, 3), haar("w", 3, 2), haar("w", 2, 1, 3), fc.weights("b", ())
    z, window = over(W[c, j] * x[j], j=3), over(tall[c, j] * x[j + k], j=2)
    formulas = {
        "entries, past the size": (over(W[c, j] * image[c, j], c=3, j=3), 8, 1),
        "a trace and an entry": (over(W[c, c] * x[c], c=3) + W[0, 1] * W[1, 0] * x[0], 3, 2),
        "one matrix twice": (over(W[k, c] * z * x[k], c=3, k=3) + b * x[0], 4, 2),
        "some of the rows": (over(z**2, c=2), 4, 2),
        "cubes with a bias": (over((z + b) ** 3, c=3), 3, 3),
        "a convolution": (over(window**2 * x[c], c=3, k=2), 3, 2),
        "three axes": (over(over(flat[c, 0, j] * x[j], j=3) ** 2 * (c + 1), c=2), 3, 2),
        "a sphere and a sign": (over(haar("a", 3)[j] * x[j], j=3) * (haar("g", 1)[0] + 2), 6, 1),
    }
    found = {name: (fc.Network(f), *rest) for name, (f, *rest) in formulas.items()}
    return found | {
        "narrowing": (fc.DeepLinearFCN(3, (2, 1), orthogonal=True), 6, 1),
        "windows": (fc.DeepLinearCNN(2, 2, (2, 1), orthogonal=True), 6, 1),
        "outputs": (fc.MLP(2, (2,), activation="quadratic", outputs=2, orthogonal=True), 4, 2),
    }


@pytest.mark.parametrize("name", polynomial_networks())
def test_polynomial_networks_are_exact(name):
    net, order, power = polynomial_networks()[name]
    X, u = data(net, 3)
    exact = np.array(by_quadrature(net, X, u, order, power), dtype=float)
    found = [derive.cumulant(net, r).contract(X, u) for r in range(1, order + 1)]
    scales = exact[1] ** (np.arange(1, order + 1) / 2)
    np.testing.assert_allclose(found / scales, exact / scales, atol=1e-9)


@pytest.mark.slow
def test_two_nonlinear_layers_against_scipys_draws():
    net = fc.MLP(3, (5, 4), activation=lambda z: z + z**2 / 4, var_b=0.2, orthogonal=True)
    X, u = data(net, 3)
    squares = (outputs(net, X, 10_000) @ u) ** 2
    gap = derive.cumulant(net, 2).contract(X, u) - squares.mean()
    assert abs(gap) < 4 * scipy.stats.sem(squares) < 0.1 * squares.mean()


def test_square_layers_leave_a_linear_network_gaussian():
    C = sp.Symbol("C", integer=True, positive=True)
    net = fc.DeepLinearFCN(C, (C, C), orthogonal=True)
    assert derive.cumulant(net, 4).expr == derive.cumulant(net, 6).expr == 0
    assert derive.cumulant(net, 2).expr == derive.cumulant(fc.DeepLinearFCN(C, (C, C)), 2).expr


def test_symbolic_sizes_print_save_and_expand(tmp_path):
    found = derive.cumulant(fc.DeepLinearFCN(orthogonal=True), 4)
    assert "Weingarten" in repr(found)
    fc.save(found, tmp_path / "cumulant")
    assert fc.load(tmp_path / "cumulant").latex() == found.latex()

    # A layer that keeps C of M directions scales the squared norm by a Beta(C/2, (M - C)/2).
    (diagram,), (C1, C2, d) = found.diagrams, found.arguments[2:]
    for sizes in (7, 5, 3), (3, 5, 4), (2, 2, 6):
        kept = [(C, max(C, fan_in)) for fan_in, C in itertools.pairwise(sizes)]
        excess = math.prod(sp.Rational((C + 2) * M, C * (M + 2)) for C, M in kept) - 1
        values = dict(zip((d, C1, C2), sizes, strict=True))
        assert diagram.coefficient.subs(values) == 3 * excess / sizes[0] ** 2

    wide = {d: 3, C1: 2000, C2: 1000}
    for terms in 1, 2, 3:
        series = found.in_width("C1", "C2", terms=terms).expr.subs(diagram.contraction, 1)
        gap = series.subs(wide) / diagram.coefficient.subs(wide) - 1
        assert abs(gap) == pytest.approx(1e-3**terms, rel=1e-6)


def test_a_symbolic_size_is_bounded_and_a_number_is_not():
    d = sp.Symbol("d", integer=True, positive=True)
    net = fc.Network(over(haar("w", d, d)[c, j] * fc.inputs("x", (d, d))[c, j], c=d, j=d))
    found, X = derive.cumulant(net, 6), np.random.default_rng(0).normal(size=(1, 2, 2))
    assert found.conditions == (d >= 3,)
    exact = by_quadrature(net.subs(d=2), X, np.ones(1), 6, 1)[-1]
    assert found.lambdify()(X, [1], d=2) == pytest.approx(float(exact))


def test_the_series_take_the_exact_cumulants():
    net = fc.DeepLinearFCN(3, (2, 1), orthogonal=True)
    X, u = data(net, 1)
    exact = np.array(by_quadrature(net, X, np.ones(1), 4, 1), dtype=float)
    F = exact[1] * u[0] ** 2 / 2 + exact[3] * u[0] ** 4 / 24
    assert derive.cgf(net, order=4).lambdify()(X, u) == pytest.approx(F)
    assert np.array(derive.edgeworth(net, X).cumulants, float) == pytest.approx(exact, abs=1e-9)


def test_too_much_work_is_refused():
    with pytest.raises(ValueError, match="raise max_work"):
        derive.cumulant(fc.MLP(4, (4,), activation=lambda z: z**5, orthogonal=True), 4)


def wide_networks(C=4000):
    x = fc.inputs("x", (3,))
    z, turned = over(haar("w", C, 3)[c, j] * x[j], j=3), over(haar("w", 3, C)[j, c] * x[j], j=3)
    beside = over(fc.weights("v", (C, 3))[c, j] * x[2 - j], j=3)
    linear = {"activation": "linear", "orthogonal": True}
    return {
        "a readout and a bias": fc.Network(
            over(haar("a", C)[c] * (turned + haar("b", C)[c]) ** 2, c=C)
        ),
        "two outputs": fc.Network(
            over(haar("a", 2, C)[k, c] * (z + 1) ** 2, c=C), output=(k, 0, 1)
        ),
        "beside Gaussian weights": fc.Network(over(fc.weights("a", C)[c] * (z + beside) ** 2, c=C)),
        "unequal widths": fc.MLP(3, (2 * C, C, 3 * C), var_b=0.5, **linear),
        "skips": fc.MLP(3, (C, C, C), residual=True, **linear),
        "pooling": fc.DeepCNN(3, (C, C), window=2, padding="same", pooling=True, **linear),
    }


@pytest.mark.parametrize("name", wide_networks())
def test_the_leading_order_is_that_of_the_exact_cumulant(name):
    net = wide_networks()[name]
    X, u = data(net, 4)
    value, error = derive.fourth_cumulant(net).contract(X, u, return_error=True)
    exact = derive.cumulant(net, 4).contract(X, u)
    assert abs(value - exact) < 3 * error < 0.15 * abs(exact)


def of_width(C):
    return {
        "tanh": fc.MLP(3, (C, C), var_w=2, orthogonal=True),
        "narrowing ReLU": fc.MLP(3, (2 * C, C), activation="relu", var_b=0.2, orthogonal=True),
        "residual erf": fc.MLP(3, (C, C), activation="erf", residual=True, orthogonal=True),
        "convolutions": fc.DeepCNN(3, (C, C), window=2, activation="gelu", orthogonal=True),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", of_width(1))
def test_any_activation_against_scipys_draws(name, stored):
    """The readout is averaged out: given the rest, u . f has the variance q."""
    net = of_width(48)[name]
    X, u = data(net, 3)

    def run():
        q, model = [], compiled(net)
        for seed in range(100):
            drawn = tensors(net, 100, seed)
            top = {name: drawn[name].shape[1:] for name in drawn if name in ("a", "b_out")}
            zeros = {name: np.zeros((1, *shape)) for name, shape in top.items()}
            q.append(0)
            for name, shape in top.items():
                for unit in np.eye(math.prod(shape)) * model.scales[name]:
                    weights = drawn | zeros | {name: unit.reshape(1, *shape)}
                    q[-1] += (model.outputs(weights, X) @ u) ** 2
        samples = np.array([q := np.ravel(q), 3 * (q - q.mean()) ** 2])
        return {"value": samples.mean(axis=1), "error": scipy.stats.sem(samples, axis=1)}

    (variance, cumulant), errors = stored(run).values()
    assert u @ fc.kernel(net, X) @ u == pytest.approx(variance, rel=0.03)
    value, error = derive.fourth_cumulant(net).contract(X, u, return_error=True)
    report_gap("kernel", u @ fc.kernel(net, X) @ u, variance, errors[0])
    report_gap(f"fourth cumulant, which states {error / value:.0%}", value, cumulant, errors[1])
    assert abs(value - cumulant) < min(error + 3 * errors[1], 0.15 * cumulant)


def test_the_fourth_cumulant_prints_saves_and_names_what_it_lacks(tmp_path):
    fc.save(derive.fourth_cumulant(fc.MLP(widths=(None,), orthogonal=True)), tmp_path / "fourth")
    assert "layer of -M channels" in " ".join(repr(fc.load(tmp_path / "fourth")).split())
    z = over(haar("w", 2, 8, 3)[k, c, j] * fc.inputs("x", (2, 3))[k, j], k=2, j=3)
    with pytest.raises(ValueError, match="orthogonal w does not have one row, or one column"):
        derive.fourth_cumulant(fc.Network(over(fc.weights("a", 8)[c] * sp.tanh(z), c=8)))
