"""Generated code for any formula: values, gradients, large scores and shared work."""

import numpy as np
import pytest
import sympy as sp
from formulas import random_network
from oracles import forward
from scipy import special
from sympy import Sum, exp, log

import fcgp_sym as fc
from fcgp_sym._codegen.indexed import Program
from fcgp_sym._codegen.network import compiled
from fcgp_sym._formulas.functions import FUNCTIONS

c, e, s, t = sp.symbols("c e s t", integer=True)
C, E, S, T = (c, 0, 2), (e, 0, 2), (s, 0, 1), (t, 0, 1)
a, w, x = fc.weights("a", (3,)), fc.weights("w", (3, 2)), fc.inputs("x", (2,))
pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture
def quiet():
    with np.errstate(all="ignore"):
        yield


def z(unit):
    return Sum(w[unit, s] * x[s], S)


def drawn(net, rng, draws=2, n=3):
    weights = {v.name: rng.normal(size=(draws, *map(int, v.shape))) for v in net.weights}
    return weights, rng.normal(size=(n, *net.input_shape))


def check_gradient(program, weights, X, rng):
    value, gradient = program.with_gradient(weights | {"x": X})
    v = rng.normal(size=value.shape)
    for name, found in gradient(v, list(weights)).items():
        step = 1e-6 * rng.normal(size=found.shape)
        up, down = (program(weights | {name: weights[name] + h, "x": X}) for h in (step, -step))
        expected = np.sum(v * (up - down)) / 2
        assert np.sum(found * step) == pytest.approx(expected, rel=1e-5, abs=1e-13)
    return value


def check(net, seed=0):
    """From the layers and from the formula as typed, against the sums written out."""
    rng = np.random.default_rng(seed)
    weights, X = drawn(net, rng)
    expected = forward(net, np.hstack([v.reshape(2, -1) for v in weights.values()]), X)
    free = {} if net.output is None else {net.output[0]: net.output_shape[0]}
    for program in (compiled(net).program, Program(net.expr, free)):
        value = check_gradient(program, weights, X, rng)
        np.testing.assert_allclose(np.broadcast_to(value, expected.shape), expected, 1e-9, 1e-11)


def random_formula(rng, depth, units):
    """A formula that is finite everywhere; ``units`` are the indices in scope, of range 3."""

    def part(*more):
        return random_formula(rng, depth - 1, [*units, *more])

    if depth == 0:
        unit = units[rng.integers(len(units))] if units else sp.Integer(rng.integers(3))
        leaves = [z(unit), z(unit), a[unit] + x[0], w[sp.Mod(unit + 1, 3), 1] * x[1], z(2 - unit)]
        return leaves[rng.integers(len(leaves))]
    new, other = sp.symbols(f"i{depth} j{depth}", integer=True)

    def softmax():
        score = part(new)
        total = Sum(exp(score.xreplace({new: other})), (other, 0, 2))
        return Sum(a[new] * exp(score) / total, (new, 0, 2))

    kinds = [
        lambda: part() - part() / 3,
        lambda: part() * part(),
        lambda: part() / (1 + part() ** 2),
        lambda: part() / sp.sqrt(1 + Sum(part(new) ** 2, (new, 0, 2))),
        lambda: Sum(a[new] * part(new), (new, 0, 2)),
        lambda: log(Sum(exp(part(new)), (new, 0, 2))),
        lambda: [sp.tanh, sp.erf, sp.sin, sp.atan][rng.integers(4)](part()),
        lambda: (1 + a[0] ** 2) ** sp.atan(part()),
        lambda: sp.Max(part(), part(), evaluate=False),
        lambda: part() / (1 + exp(-part())),
        lambda: log(3 + 2 * exp(part())),
        softmax,
    ]
    return kinds[rng.integers(len(kinds))]()


@pytest.mark.parametrize("seed", range(24))
def test_random_formula(seed):
    formula = random_formula(np.random.default_rng(seed), 2, [c])
    check(fc.Network(Sum(a[c] * formula, C) + x[0]), seed)


@pytest.mark.parametrize("seed", range(12))
def test_random_network_with_tables_and_special_functions(seed):
    net = random_network(seed, special=True)
    check(net, seed)
    weights, _ = drawn(net, np.random.default_rng(seed), draws=1)
    weights = {name: tensor[0] for name, tensor in weights.items()}
    assert net([[0, 0]], weights) == pytest.approx(net([[1e-9, 2e-9]], weights), abs=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        Sum(a[c] * sp.Piecewise((sp.sqrt(z(c)), z(c) > 0), (log(1 - z(c)), True)), C),
        Sum(
            a[c] * sp.Piecewise((z(c) * log(z(c)), (z(c) > 0) & (z(c) < 1 + a[c] ** 2)), (0, True)),
            C,
        ),
        Sum(a[c] * sp.Piecewise((z(c), (z(c) > 1) | sp.Eq(c, 0)), (sp.Min(z(c), a[c]), True)), C),
        Sum(a[c] * sp.hermite(c, z(c)) + sp.legendre(c, z(c) / 4) + sp.besselj(c, z(c)), C),
        Sum(a[c] * (sp.floor(z(c)) + sp.Mod(z(c), 2) + sp.Abs(z(c))), C),
        Sum(w[c, sp.floor(c / 2)] * x[sp.Mod(c, 2)] * (-1) ** c * 2 ** a[c], C),
        Sum(w[s, s] * sp.tanh(w[s + t, s] * x[t]) + sp.KroneckerDelta(s, t) * a[s], S, T),
        sp.sinh(z(0)) / sp.cosh(z(1)) + log(sp.cosh(z(2))) + 1 / z(0),
        sp.tanh(Sum(a[0] + Sum(t * w[c, t] + 1, (t, 0, 0)) * x[0], C, E)),
    ],
    ids=str,
)
def test_awkward_formula(formula):
    check(fc.Network(formula))


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        (sp.polylog(3, x[0]), "polylog has no form"),
        (sp.DiracDelta(z(0)), "DiracDelta has no form"),
        (sp.fibonacci(sp.floor(x[0])), "fibonacci has no form"),
        (sp.legendre(sp.S(1) / 3, x[0]), "degree is not an integer"),
        (sp.besselj(z(0), x[0]), "order or parameter of besselj"),
        (sp.mathieuc(1, 2, 3), "mathieuc has no form"),
        (sp.sqrt(sp.sqrt(2) - 2), "must be real"),
        (sp.Piecewise((1, sp.Q.positive(z(0))), (0, True)), "has no form"),
    ],
)
def test_what_cannot_run_is_refused_by_name(piece, message):
    with pytest.raises(ValueError, match=message):
        fc.Network(z(1) * piece)


def test_other_spellings_of_indices_and_factors():
    k, X = sp.Idx("k", 2), np.array([[1.0, 2.0]])
    net = fc.Network(Sum(sp.UnevaluatedExpr(2) * w[0, k] * x[k], k))
    assert fc.kernel(net, X, kind="ntk") == pytest.approx(20)


def test_a_kink_at_the_root_of_a_quintic():
    u = sp.Symbol("u", real=True)
    net = fc.FCN(1, 2, activation=sp.Piecewise((1, u**5 - u > 1), (0, True)))
    assert fc.kernel(net, [[1]]) == pytest.approx(special.ndtr(-1.1673039782614187))


Z, seen = Sum(exp(z(e)), E), sp.Heaviside(1 - e, 1)


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        (Sum((c + 1) * exp(z(c)) / Z, C), lambda z: special.softmax(z, -1) @ [1, 2, 3]),
        (Sum((c + 1) * exp(z(c)), C) / Z, lambda z: special.softmax(z, -1) @ [1, 2, 3]),
        (Sum((exp(z(c)) / Z) ** 2, C), lambda z: (special.softmax(z, -1) ** 2).sum(-1)),
        (
            exp(z(0)) / (exp(z(0)) + exp(z(1)) + exp(z(2))),
            lambda z: special.softmax(z, -1)[..., 0],
        ),
        (
            Sum(seen * (e + 1) * exp(z(e)), E) / Sum(seen * exp(z(e)), E),
            lambda z: special.softmax(z[..., :2], -1) @ [1, 2],
        ),
        (log(Z), lambda z: special.logsumexp(z, -1)),
        (log(exp(z(0)) / Z), lambda z: special.log_softmax(z, -1)[..., 0]),
        (log(1 + Z), lambda z: np.logaddexp(0, special.logsumexp(z, -1))),
        (Sum(1 / (1 + exp(-z(c))), C), lambda z: special.expit(z).sum(-1)),
        (Sum(exp(z(c)) / (1 + exp(z(c))), C), lambda z: special.expit(z).sum(-1)),
        (Sum(z(c) / (1 + exp(-z(c))), C), lambda z: (z * special.expit(z)).sum(-1)),
        (Sum(log(1 + exp(z(c))), C), lambda z: np.logaddexp(0, z).sum(-1)),
        (Sum(log(1 / (1 + exp(-z(c)))), C), lambda z: special.log_expit(z).sum(-1)),
        (Sum(log(2 * sp.cosh(z(c))), C), lambda z: np.logaddexp(z, -z).sum(-1)),
        (
            Sum((exp(z(c)) - exp(-z(c))) / (exp(z(c)) + exp(-z(c))), C),
            lambda z: np.tanh(z).sum(-1),
        ),
    ],
)
def test_large_scores(formula, exact):
    rng = np.random.default_rng(0)
    W, X = rng.normal(size=(4, 3, 2)), rng.normal(size=(6, 2)) * np.logspace(0, 5, 6)[:, None]
    program = compiled(fc.Network(formula)).program
    value, gradient = program.with_gradient({"w": W, "x": X})
    np.testing.assert_allclose(value, exact(np.einsum("dcs,ns->dnc", W, X)), 1e-9, 1e-12)
    step = 1e-8 * rng.normal(size=W.shape)
    up, down = (exact(np.einsum("dcs,ns->dnc", W + h, X)) for h in (step, -step))
    found = np.sum(gradient(np.ones(value.shape), ["w"])["w"] * step)
    assert found == pytest.approx(np.sum(up - down) / 2, rel=1e-4, abs=1e-14)


def test_a_mask_guards_a_logarithm_and_a_norm_of_zero_has_a_gradient():
    guarded = Sum(w[0, s] * sp.Piecewise((log(x[s]), x[s] > 0), (0, True)), S)
    program = compiled(fc.Network(guarded + sp.sqrt(Sum(z(c) ** 2, C)))).program
    value, gradient = program.with_gradient({"w": np.ones((1, 3, 2)), "x": np.zeros((1, 2))})
    assert not value.any()
    assert not gradient(np.ones((1, 1)), ["w"])["w"].any()


@pytest.mark.parametrize(
    "net",
    [
        fc.MLP(2, (2, 2), activation="tanh", residual=True, var_b=0.5, outputs=2),
        fc.DeepCNN(4, (2, 1), activation="erf", window=2, padding="circular"),
        fc.DeepCNN((3, 3), (1, 1), activation="tanh", window=2),
        fc.Attention(2, 2, 2, size=2),
    ],
    ids=["residual", "circular", "image", "attention"],
)
def test_built_in_layers(net):
    check(net)


def test_a_hundred_residual_layers():
    net, rng = fc.MLP(2, (2,) * 100, activation="tanh", residual=True), np.random.default_rng(0)
    weights, X = drawn(net, rng)
    check_gradient(compiled(net).program, {name: v / 10 for name, v in weights.items()}, X, rng)


@pytest.mark.parametrize(
    ("net", "function"), [(fc.Attention(3, 2, 2), exp), (fc.FCN(2, 3, activation="tanh"), sp.tanh)]
)
def test_a_shared_subexpression_is_computed_once(net, function, monkeypatch):
    calls, rng = [], np.random.default_rng(0)
    row = FUNCTIONS[function]
    counted = row._replace(floats=lambda v: calls.append(0) or row.floats(v))
    monkeypatch.setitem(FUNCTIONS, function, counted)
    weights, X = drawn(net, rng)
    value, gradient = compiled(net).program.with_gradient(weights | {"x": X})
    gradient(value, list(weights))
    assert len(calls) == 1


def test_a_weight_with_one_draw_is_shared():
    net, rng = fc.MLP(2, (3, 2), activation="tanh"), np.random.default_rng(0)
    (weights, X), program = drawn(net, rng, draws=4), compiled(net).program
    shared = weights | {"w1": weights["w1"][:1]}
    value = check_gradient(program, shared, X, rng)
    repeated = shared | {"w1": np.repeat(shared["w1"], 4, axis=0), "x": X}
    np.testing.assert_allclose(value, program(repeated))
    run = program.bind({"x": X}, {name: len(v) for name, v in shared.items()})
    (bound,), pullback = run(*shared.values())
    np.testing.assert_allclose(bound, value)
    expected = program.with_gradient(shared | {"x": X})[1](value, list(shared))
    for found, wanted in zip(pullback(value), expected.values(), strict=True):
        np.testing.assert_allclose(found, wanted)


@pytest.mark.parametrize(
    "net",
    [
        fc.MLP(3, (4, 5), activation="relu", var_b=1),
        fc.DeepCNN(6, (2, 3), activation="gelu", padding="same", stride=2),
        fc.Attention(3, 2, 2),
        fc.FCN(3, 40, activation="erf", var_w=9),
    ],
    ids=["mlp", "cnn", "attention", "erf"],
)
def test_single_precision_follows_double(net):
    (weights, X), program = drawn(net, np.random.default_rng(0), draws=1), compiled(net).program
    found = []
    for single in (False, True):
        run = program.bind({"x": X}, dict.fromkeys(weights, 1), single=single)
        (value,), pullback = run(*weights.values())
        found.append([value, *pullback(np.ones(value.shape))])
    for double, single in zip(*found, strict=True):
        assert (double.dtype, single.dtype) == (np.float64, np.float32)
        np.testing.assert_allclose(single, double, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("step", [sp.floor, sp.ceiling])
@pytest.mark.parametrize("size", [49, 75, 98, 103])
def test_a_quotient_of_indices_is_not_rounded_across_a_step(step, size):
    i, count = sp.Symbol("i", integer=True), 3 * size + 1
    w, x = fc.weights("w", (count,)), fc.inputs("x", (4,))
    net = fc.Network(sp.Sum(w[i] * x[step(i / size)], (i, 0, count - 1)))
    places = np.arange(count) // size if step is sp.floor else -(-np.arange(count) // size)
    counts = np.bincount(places)
    assert np.array_equal(net(np.eye(4), {"w": np.ones(count)}), counts)
    assert np.allclose(fc.kernel(net, np.eye(4)), np.diag(counts))
