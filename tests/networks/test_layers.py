"""net.layers computes what the formula computes, and says the right things about it."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from formulas import random_network
from oracles import POLYNOMIAL, SMOOTH, c, forward, i, j, s, t, weight_symbols, write_out
from sympy import Sum

import fcgp_sym as fc

z = sp.Symbol("z", real=True)
x = fc.inputs("x", (2,))
a, b = fc.weights("a", (3,)), fc.weights("b", (3,))
w, v = fc.weights("w", (3, 2)), fc.weights("v", (3, 2))
C, S = (c, 0, 2), (s, 0, 1)
wx, vx = Sum(w[c, s] * x[s], S), Sum(v[c, s] * x[s], S)

DEEP = {
    "MLP": fc.MLP(2, (2, 3), activation="gelu", var_b=0.5, outputs=2),
    "residual": fc.MLP(2, (2, 2, 2), residual=True, var_b=1),
    "kinked": fc.MLP(1, (1, 1), activation="elu"),
    "strided": fc.DeepCNN(7, (2, 1), window=2, stride=2, pooling=True, activation="relu"),
    "circular": fc.DeepCNN(3, (1, 1, 1), window=2, padding="circular", residual=True),
    "image": fc.DeepCNN((3, 3), (1, 1), window=2, in_channels=1),
    "attention": fc.Attention(2, 2, 2),
}


def run_layers(net, theta, point):
    """Evaluate the layers one entry at a time, with every sum written out."""
    values = dict(zip(weight_symbols(net), map(sp.Float, theta), strict=True))
    values |= {net.input[at]: sp.Float(point[at]) for at in np.ndindex(*net.input_shape)}
    for layer in net.layers:
        found = []
        for at in np.ndindex(*map(int, layer.entry.base.shape)):
            rule = {k: sp.Integer(n) for k, n in zip(layer.entry.indices, at, strict=True)}
            formula = layer.preactivation.xreplace({k: n for k, n in rule.items() if k.is_Symbol})
            found.append(float(write_out(formula).xreplace(values)))
            values[layer.entry.base[at]] = sp.Float(found[-1])
    return found


def assert_exact(net, seed=0):
    rng = np.random.default_rng(seed)
    theta, X = rng.normal(size=len(weight_symbols(net))), rng.normal(size=(1, *net.input_shape))
    theta *= [entry.base.variance != 0 for entry in weight_symbols(net)]
    expected = forward(net, theta[None], X).ravel()
    np.testing.assert_allclose(run_layers(net, theta, X[0]), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", POLYNOMIAL | SMOOTH | DEEP)
def test_the_layers_compute_the_formula(name):
    assert_exact((POLYNOMIAL | SMOOTH | DEEP)[name])


@pytest.mark.parametrize("seed", range(30))
def test_the_layers_compute_a_random_formula(seed):
    assert_exact(random_network(seed), seed)


@pytest.mark.parametrize("name", DEEP)
def test_a_typed_copy_of_a_deep_network_has_its_layers(name):
    net = DEEP[name]
    copy = fc.Network(net.expr, output=net.output)
    assert_exact(copy)
    for ours, theirs in zip(net.layers, copy.layers, strict=True) if name != "attention" else ():
        assert (ours.weights, ours.width) == (theirs.weights, theirs.width)
        assert (len(ours.patches), len(ours.links)) == (len(theirs.patches), len(theirs.links))
    assert pickle.loads(pickle.dumps(net)) == net


def test_deep_built_ins_against_numpy():
    rng = np.random.default_rng(0)

    def drawn(net):
        W = {w.name: rng.normal(size=tuple(map(int, w.shape))) for w in net.weights}
        point = rng.normal(size=net.input_shape)
        return W, point, run_layers(net, np.concatenate([*map(np.ravel, W.values())]), point)

    W, h, f = drawn(fc.MLP(2, (3, 3), residual=True, var_b=1))
    h = W["w1"] @ h + W["b1"]
    assert f == pytest.approx(W["a"] @ np.tanh(h + W["w2"] @ np.tanh(h) + W["b2"]) + W["b_out"])

    W, h, f = drawn(fc.DeepCNN(9, (2, 3), stride=2, pooling=True))
    windows = np.lib.stride_tricks.sliding_window_view
    h = np.tanh(W["w1"] @ windows(h, 3)[::2].T)
    h = np.tanh(np.einsum("cjs,jis->ci", W["w2"], windows(h, 3, axis=1)[:, ::2]))
    assert f == pytest.approx([W["a"] @ h.mean(axis=1)])

    W, h, f = drawn(fc.Attention(3, 2, 2, size=2))
    Q, K, V = (W[name] @ h.T for name in ("w_Q", "w_K", "w_V"))
    p = np.exp(Q.mT @ K / math.sqrt(2))
    assert f == pytest.approx([np.einsum("hr,htu,hru->", W["a"], p / p.sum(2)[..., None], V) / 3])


def test_each_variance_is_over_its_fan_in():
    def variances(net):
        return {w.name: w.variance for w in net.weights}

    C1, C2 = sp.symbols("C1 C2", integer=True, positive=True)
    assert variances(fc.MLP(4, var_w=2, var_a=3, var_b=5)) == (
        {"w1": sp.S(2) / 4, "w2": 2 / C1, "a": 3 / C2, "b1": 5, "b2": 5, "b_out": 5}
    )
    assert variances(fc.DeepCNN((6, 7), in_channels=2)) == (
        {"w1": sp.S(1) / 18, "w2": 1 / (9 * C1), "a": 1 / (6 * C2)}
    )
    assert variances(fc.DeepCNN(6, pooling=True))["a"] == 1 / C2
    assert fc.MLP(var_b=1).subs(d=2, C1=3, C2=4) == fc.MLP(2, (3, 4), var_b=1)


def test_a_convolution_reads_the_layer_below_at_one_position():
    layers = fc.Network(fc.DeepCNN(21, (2, 3, 4), stride=2).expr).layers
    assert [layer.entry.base.shape for layer in layers] == [(2, 7), (3, 3), (4, 1), (1,)]


@pytest.mark.parametrize("activation", ["gelu", "silu", "elu", z + z**2 / 2, sp.cos(z + 1)])
def test_an_activation_that_repeats_its_argument_is_one_layer(activation):
    layers = fc.CNN(2, 3, 4, activation=activation, var_b=1).layers
    ridge = layers.channels.readout.ridge
    assert len(layers) == 2
    unit = fc.CNN(1, 1, 1, activation=activation).layers.channels.readout.ridge
    assert (ridge.gain, ridge.activation) == (unit.gain, unit.activation)


@pytest.mark.parametrize(
    ("formula", "count", "shared", "readout", "degree", "linear_in"),
    [
        (Sum(a[c] * sp.tanh(wx + b[c]), C), 3, "", "a", math.inf, "a"),
        (Sum(a[c] * sp.tanh(wx) * vx, C), 3, "", "a", math.inf, "av"),
        (Sum(sp.tanh(a[c]) * sp.tanh(wx), C), 3, "", None, math.inf, ""),
        (Sum((a[c] + 1) * wx**2, C), 3, "", None, 3, "a"),
        (Sum(a[c] * sp.tanh(wx) + b[c] * sp.erf(vx), C), 3, "", None, math.inf, "ab"),
        (Sum(a[c] * sp.tanh(b[c] * Sum(w[0, s] * x[s], S)), C), 3, "w", "a", math.inf, "a"),
        (Sum(a[c] * sp.tanh(a[c] * wx), C), 3, "", None, math.inf, ""),
        (sp.tanh(Sum(a[c] * wx, C)), None, None, None, math.inf, ""),
        (Sum(a[c] * wx * (c + 1), C), None, None, None, 2, "aw"),
        (Sum(a[c] * wx, (c, 0, 1)), None, None, None, 2, "aw"),
        (Sum(a[c] * wx, C) ** 2, None, None, None, 4, ""),
    ],
)
def test_channels_and_degrees(formula, count, shared, readout, degree, linear_in):
    layers = fc.Network(formula).layers
    assert (layers.degree, {w.name for w in layers.linear_in}) == (degree, {*linear_in})
    channels = layers.channels
    assert (channels and channels.count) == count
    if channels:
        assert "".join(w.name for w in channels.shared) == shared
        assert (channels.readout and channels.readout.entry.base.name) == readout


def test_heads_are_the_channels_of_attention():
    channels = fc.Attention(3, 2, 4, size=5).layers.channels
    assert (channels.count, channels.shared, len(channels.weights)) == (4, (), 4)


def test_two_channel_indices_count_as_their_product():
    a2, w2 = fc.weights("a", (2, 2)), fc.weights("w", (2, 2, 2))
    f = Sum(a2[j, c] * sp.tanh(Sum(w2[c, j, s] * x[s], S)), (c, 0, 1), (j, 0, 1))
    layers = fc.Network(f).layers
    assert layers.channels.count == layers.hidden.channels == layers[0].width == 4


def test_hidden_settles_a_formula_that_reads_two_ways():
    a2, w2, x2 = fc.weights("a", (3, 4)), fc.weights("w", (4, 6)), fc.inputs("x", (6, 3))
    f = Sum(a2[i, c] * w2[c, s] * x2[s, i], (i, 0, 2), (c, 0, 3), (s, 0, 5))
    for hidden, expected, fan_in in [(None, a2, 3), (w2, w2, 6), ("w", w2, 6), (a2, a2, 3)]:
        net = fc.Network(f, hidden=hidden)
        assert (net.layers.hidden.weights, net.layers.hidden.fan_in) == (expected, fan_in)
        assert net.layers[0].weights == (expected,)
        assert f"hidden weights: {expected.name}" in repr(net.layers)
    assert fc.Network(f, hidden=w2) != fc.Network(f)
    assert fc.Network(fc.LinearCNN().expr, hidden="a").subs(N=2).layers.hidden.fan_in == 2


@pytest.mark.parametrize("hidden", [b, v, "q", 3, w[0, 0], np.ones(2)])
def test_hidden_must_read_the_input(hidden):
    with pytest.raises(ValueError, match="hidden must be one of"):
        fc.Network(Sum(a[c] * (wx + b[c]), C), hidden=hidden)


def test_named_steps_are_the_same_network():
    h, g = sp.IndexedBase("h", (3,)), sp.IndexedBase("g", (3,))
    net = fc.Network(Sum(a[c] * g[c], C), where={h[c]: wx + b[c], g[t]: sp.tanh(h[t])})
    assert net.expr == Sum(a[c] * sp.tanh(wx + b[c]), C)
    assert [layer.activation for layer in net.layers] == [sp.tanh(z), z]
    for where, message in [
        ({g[t]: sp.tanh(h[t]), h[c]: wx}, "declare it"),
        ({g[c]: wx, g[t]: vx}, "each tensor once"),
        ({g[0]: wx}, "distinct indices"),
        ({g[c]: "w[c]"}, "SymPy object"),
        ({g[t]: wx}, "index"),
    ]:
        with pytest.raises(ValueError, match=message):
            fc.Network(Sum(a[c] * g[c], C), where=where)


@pytest.mark.parametrize("residual", [False, True])
def test_a_hundred_layers_print_as_a_line_each(residual):
    net = fc.MLP(3, (8,) * 100, residual=residual)
    lines = repr(net).splitlines()[1:-1]
    assert len(lines) == len(net.layers) == 101
    assert max(map(len, lines)) < 100
    with pytest.raises(ValueError, match="too deep"):
        _ = net.expr


@pytest.mark.parametrize(
    "call",
    [
        lambda text: fc.Network(Sum(a[c] * wx, C), output=(text, 0, 1)),
        lambda text: fc.Network(Sum(a[c] * wx, C), output=text),
        lambda text: w[text, 0],
        lambda text: a[text],
        lambda text: fc.weights("w", (text,)),
        lambda text: fc.weights("w", 2, variance=text),
        lambda text: fc.LinearCNN().subs(N=text),
        lambda text: fc.MLP(2, (text,)),
    ],
)
def test_a_string_is_never_run(call, tmp_path):
    with pytest.raises(ValueError, match="must be"):
        call(f"open({str(tmp_path / 'ran')!r}, 'w').close() or 2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.MLP(2, (3, 4), residual=True), "equal widths"),
        (lambda: fc.MLP(2, ()), "widths must list"),
        (lambda: fc.DeepCNN(4, (2, 2)), "too small"),
        (lambda: fc.DeepCNN(8, residual=True), "circular"),
        (lambda: fc.DeepCNN((4, 4, 4)), "a length or a pair"),
    ],
)
def test_bad_deep_networks(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_named_sum_of_activations_is_a_layer():
    """So each block of ``h -> h + tanh(V h)`` has two links, however deep it stands."""
    h = sp.IndexedBase("h0", (3,))
    steps = {h[c]: wx}
    for number in range(1, 4):
        V, above = fc.weights(f"V{number}", (3, 3)), sp.IndexedBase(f"h{number}", (3,))
        steps[above[c]], h = h[c] + sp.tanh(Sum(V[c, j] * h[j], (j, 0, 2))), above
    net = fc.Network(Sum(a[c] * h[c], C), where=steps)
    assert [len(layer.links) for layer in net.layers] == [1, 1, 2, 1, 2, 1, 2, 1]
    typed = fc.Network(net.expr)
    np.testing.assert_allclose(fc.kernel(net, np.eye(2)), fc.kernel(typed, np.eye(2)), atol=1e-9)


def test_a_factor_stays_in_the_branch_where_it_has_a_value():
    entropy = sp.Piecewise((z * sp.log(z), z > 0), (0, True))
    assert fc.FCN(2, 3, activation=entropy).layers[0].activation == entropy
