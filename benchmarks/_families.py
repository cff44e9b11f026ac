"""Families of random networks, which ``_problems.py`` gives their data.

Each family gives its network twice: as a formula for the package, and as a forward pass in NumPy
for the reference. In a forward pass, each tensor of weights has a leading axis of chains.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp
from _tape import value_of
from scipy.special import erf
from sympy import Sum

import fcgp_sym as fc

MILLION = 10**6
REST = "rest"
ACTIVATIONS = {  # for NumPy and for SymPy
    "linear": (lambda z: z, lambda z: z),
    "polynomial": (lambda z: z + z * z / 4, lambda z: z + z**2 / 4),
    "tanh": (np.tanh, sp.tanh),
    "erf": (erf, sp.erf),
    "relu": (lambda z: np.maximum(z, 0), lambda z: sp.Max(z, 0)),
}
c, i, j, k, s, t = sp.symbols("c i j k s t", integer=True)

Priors = dict[str, tuple[tuple[int, ...], Fraction | float]]


class Model(NamedTuple):
    """A network, the shape and variance of each tensor, and its forward pass.

    ``forward(weights, x)`` takes flat points. For each tensor of the ``readout`` it returns the
    features that this multiplies, by (chain, point, entry), and under ``REST`` what is added to
    those products, by (chain, point, 1). With several ``outputs``, each has its own readout.
    """

    net: fc.Network
    priors: Priors
    forward: Callable
    readout: tuple[str, ...] = ("a",)
    outputs: int = 1
    noise_scale: float = 1


class Limit(NamedTuple):
    """A million units in each of ``depth`` layers, which the reference takes to be infinitely many.

    ``shared`` maps a standard normal weight to the gain and the shift of all preactivations.
    """

    net: fc.Network
    activation: str
    depth: int = 1
    shared: Callable | None = None
    outputs: int = 1
    noise_scale: float = 1


class Draw:
    """The choices that most families share: an input size, a width and an activation."""

    def __init__(self, rng: np.random.Generator, classify: bool = False) -> None:
        self.rng, self.classify = rng, classify
        self.d = self.pick(2, 3, 4, 6, 10)
        self.C = self.pick(2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
        self.activation = self.pick("tanh", "erf", "relu")
        self.phi, self.symbolic_phi = ACTIVATIONS[self.activation]
        self.x = fc.inputs("x", (self.d,))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def layer(self, *names: str) -> Priors:
        """The priors of a readout ``a`` over C units, and of these tensors of filters."""
        filters = dict.fromkeys(names, ((self.C, self.d), Fraction(1, self.d)))
        return {"a": ((self.C,), Fraction(1, self.C)), **filters}

    def dot(self, w: sp.IndexedBase, unit: sp.Symbol = c) -> sp.Expr:
        return Sum(w[unit, s] * self.x[s], (s, 0, self.d - 1))

    def over_units(self, term: sp.Expr, unit: sp.Symbol = c) -> sp.Expr:
        return Sum(term, (unit, 0, self.C - 1))


def tensors(priors: Priors) -> list:
    return [fc.weights(name, shape, variance=sp.S(v)) for name, (shape, v) in priors.items()]


def row(weights):
    """A vector or a scalar of each chain, shaped to broadcast over the points."""
    return weights.reshape(weights.shape[0], 1, -1)


def total(h):
    """The sum over the last axis, which is kept."""
    return h @ np.ones((h.shape[-1], 1), value_of(h).dtype)


def softmax(z):
    weights = np.exp(z - value_of(z).max(axis=-1, keepdims=True))
    return weights / total(weights)


def ones(x: np.ndarray) -> np.ndarray:
    return np.ones((1, len(x), 1), x.dtype)


# Built-in networks


def mlp(d: int, widths: tuple, activation: str, var_a=1, var_w=1, var_b=None, outputs=1) -> Model:
    phi, symbolic_phi = ACTIVATIONS[activation]
    heads = (outputs,) if outputs > 1 else ()
    priors = {"a": ((*heads, widths[-1]), var_a / widths[-1])}
    for layer, (fan_in, width) in enumerate(zip((d, *widths), widths, strict=False), start=1):
        priors[f"w{layer}"] = (width, fan_in), var_w / fan_in
        if var_b:
            priors |= {f"b{layer}": ((width,), var_b), "b_out": ((outputs,), var_b)}

    def forward(w, x):
        h = x
        for layer in range(1, len(widths) + 1):
            z = h @ w[f"w{layer}"].mT
            h = phi(z + row(w[f"b{layer}"]) if var_b else z)
        return {"a": h, "b_out": ones(x)}

    options = {
        "var_a": var_a,
        "var_w": var_w,
        "var_b": var_b,
        "outputs": heads[0] if heads else None,
    }
    net = fc.MLP(d, widths, activation=symbolic_phi, **options)
    return Model(net, priors, forward, ("a", "b_out") if var_b else ("a",), outputs)


def cnn(N: int, S: int, C: int, activation: str, stride=None, pooling=False, var_b=None) -> Model:
    phi, symbolic_phi = ACTIVATIONS[activation]
    priors = {"a": ((C,), 1 / C) if pooling else ((N, C), 1 / (N * C)), "w": ((C, S), 1 / S)}
    if var_b:
        priors |= {"b": ((C,), var_b), "b_out": ((1,), var_b)}

    def forward(w, x):
        windows = np.lib.stride_tricks.sliding_window_view(x, S, 1)[:, :: stride or S]
        z = windows.reshape(-1, S) @ w["w"].mT
        h = phi(z + row(w["b"]) if var_b else z).reshape(-1, len(x), N * C)
        if pooling:
            h = h @ np.tile(np.eye(C, dtype=x.dtype) / N, (N, 1))
        return {"a": h, "b_out": ones(x)}

    net = fc.CNN(N, S, C, activation=symbolic_phi, stride=stride, pooling=pooling, var_b=var_b)
    return Model(net, priors, forward, ("a", "b_out") if var_b else ("a",))


def deep_linear_cnn(N: int, S: int, first: int, second: int) -> Model:
    priors = {
        "a": ((N, second), 1 / (N * second)),
        "w1": ((first, S), 1 / S),
        "w2": ((second, first), 1 / first),
    }

    def forward(w, x):
        return {"a": (x.reshape(-1, S) @ (w["w2"] @ w["w1"]).mT).reshape(-1, len(x), N * second)}

    return Model(fc.DeepLinearCNN(N, S, (first, second)), priors, forward)


def two_layers(draw: Draw, mean_field: bool = False) -> Model:
    d, C = draw.pick(draw.d, draw.d, 16), draw.C
    var_a = Fraction(1, C if mean_field else 1)
    net = fc.FCN(d, C, activation=draw.activation, var_a=sp.S(var_a))
    priors = {"a": ((C,), var_a / C), "w": ((C, d), 1 / d)}
    return Model(net, priors, lambda w, x: {"a": draw.phi(x @ w["w"].mT)}, noise_scale=float(var_a))


def biases(draw: Draw) -> Model:
    outputs, var_a = (3, 4) if draw.classify else (draw.pick(1, 1, 2), 1)
    var_b = draw.pick(0.25, 1)
    return mlp(draw.d, (draw.C,), draw.activation, var_a, var_b=var_b, outputs=outputs)


def deep(draw: Draw, mean_field: bool = False) -> Model:
    widths = draw.C, draw.pick(2, 4, 8, 16, 32)
    var_a = 1 / widths[1] if mean_field else 1
    var_w = 2 if draw.activation == "relu" else 1
    outputs = draw.pick(1, 3) if draw.classify else 1
    model = mlp(draw.d, widths, draw.activation, var_a, var_w, outputs=outputs)
    return model._replace(noise_scale=var_a)


def linear(draw: Draw, depths: tuple[int, ...]) -> Model:
    d = draw.pick(4, 10, 30)
    widths = tuple(draw.pick(2, 4, 8, 16, 32) for _ in range(draw.pick(*depths)))
    return mlp(d, widths, "linear")._replace(net=fc.DeepLinearFCN(d, widths))


def convolutional(draw: Draw, is_linear: bool = False) -> Model:
    N, S = draw.pick((2, 2), (2, 5), (3, 3), (4, 4), (3, 8), (6, 2))
    options = draw.pick({}, {}, {"stride": 1}, {"var_b": 0.25}, {"pooling": True})
    return cnn(N, S, draw.C, "linear" if is_linear else draw.activation, **options)


def deep_convolutional(draw: Draw) -> Model:
    widths = draw.pick(2, 4, 12, 32), draw.pick(2, 4, 12, 32)
    return deep_linear_cnn(draw.pick(2, 3), draw.pick(3, 4), *widths)


def quadratic(draw: Draw) -> Model:
    def forward(w, x):
        z = x @ w["w"].mT
        return {REST: total(z * z) - total(x * x)}

    return Model(
        fc.QuadraticFCN(draw.d, draw.C), {"w": ((draw.C, draw.d), 1 / draw.C)}, forward, ()
    )


def million(draw: Draw) -> Limit:
    depth = draw.pick(1, 1, 2)
    outputs = draw.pick(1, 3) if draw.classify else 1
    options = {"activation": draw.activation, "outputs": outputs if outputs > 1 else None}
    net = fc.MLP(draw.d, (MILLION,) * depth, **options)
    return Limit(net, draw.activation, depth, outputs=outputs)


# Formulas that are written out


def million_shared(draw: Draw) -> Limit:
    draw.C = MILLION
    a, w, b = tensors(draw.layer("w") | {"b": ((1,), 1)})
    shared = draw.pick(lambda b: (1, b), lambda b: (1 + b / 2, 0))
    gain, shift = shared(b[0])
    f = draw.over_units(a[c] * draw.symbolic_phi(gain * draw.dot(w) + shift))
    return Limit(fc.Network(f), draw.activation, shared=shared)


def shared_bias(draw: Draw) -> Model:
    priors = draw.layer("w") | {"b": ((1,), 1)}
    a, w, b = tensors(priors)
    phi, symbolic_phi = ACTIVATIONS[draw.pick(draw.activation, draw.activation, "linear")]
    f = draw.over_units(a[c] * symbolic_phi(draw.dot(w) + b[0]))
    return Model(fc.Network(f), priors, lambda w, x: {"a": phi(x @ w["w"].mT + row(w["b"]))})


def shared_filter(draw: Draw) -> Model:
    """All channels share a gain for each entry of the input, or a part of their filter."""
    gains = draw.pick(True, False)
    priors = draw.layer("w") | {"v": ((draw.d,), Fraction(1, 1 if gains else draw.d))}
    a, w, v = tensors(priors)
    entry = w[c, s] * v[s] if gains else w[c, s] + v[s]
    f = draw.over_units(a[c] * draw.symbolic_phi(Sum(entry * draw.x[s], (s, 0, draw.d - 1))))

    def forward(w, x):
        filters = w["w"] * row(w["v"]) if gains else w["w"] + row(w["v"])
        return {"a": draw.phi(x @ filters.mT)}

    return Model(fc.Network(f), priors, forward)


def unequal_channels(draw: Draw) -> Model:
    priors = draw.layer("w") | {"a": ((draw.C,), 1)}
    a, w = tensors(priors)
    power = draw.pick(1, 2)
    phi, symbolic_phi = ACTIVATIONS[draw.pick(draw.activation, draw.activation, "linear")]
    f = draw.over_units(a[c] * symbolic_phi(draw.dot(w)) / (c + 1) ** power)

    def forward(w, x):
        return {"a": phi(x @ w["w"].mT) / np.arange(1, draw.C + 1, dtype=x.dtype) ** power}

    return Model(fc.Network(f), priors, forward)


def readout_twice(draw: Draw) -> Model:
    """The readout also weighs a second set of units, or is also the bias of its own unit."""
    if draw.pick(True, False):
        priors = draw.layer("w", "v")
        a, w, v = tensors(priors)
        f = draw.over_units(a[c] * draw.symbolic_phi(draw.dot(w)))
        f += draw.over_units(a[j] * draw.dot(v, j), j)
        return Model(
            fc.Network(f), priors, lambda w, x: {"a": draw.phi(x @ w["w"].mT) + x @ w["v"].mT}
        )
    priors = draw.layer("w")
    a, w = tensors(priors)
    f = draw.over_units(a[c] * draw.symbolic_phi(draw.dot(w) + sp.sqrt(draw.C) * a[c]))

    def forward(w, x):
        return {REST: draw.phi(x @ w["w"].mT + draw.C**0.5 * row(w["a"])) @ row(w["a"]).mT}

    return Model(fc.Network(f), priors, forward, ())


def committee(draw: Draw) -> Model:
    priors = {"w": draw.layer("w")["w"]}
    phi, symbolic_phi = ACTIVATIONS[draw.pick("tanh", "erf")]
    f = draw.over_units(symbolic_phi(draw.dot(*tensors(priors)))) / sp.sqrt(draw.C)
    return Model(
        fc.Network(f), priors, lambda w, x: {REST: total(phi(x @ w["w"].mT)) / draw.C**0.5}, ()
    )


def squashed_output(draw: Draw) -> Model:
    priors = draw.layer("w")
    a, w = tensors(priors)
    f = 2 * sp.tanh(draw.over_units(a[c] * draw.symbolic_phi(draw.dot(w))))

    def forward(w, x):
        return {REST: 2 * np.tanh(draw.phi(x @ w["w"].mT) @ row(w["a"]).mT)}

    return Model(fc.Network(f), priors, forward, ())


def gated(draw: Draw) -> Model:
    priors = draw.layer("w", "v")
    a, w, v = tensors(priors)
    phi, symbolic_phi = ACTIVATIONS[draw.pick(draw.activation, draw.activation, "linear")]
    shift = draw.pick(0, 1)
    f = draw.over_units(a[c] * (shift + symbolic_phi(draw.dot(w))) * draw.dot(v))
    return Model(
        fc.Network(f), priors, lambda w, x: {"a": (shift + phi(x @ w["w"].mT)) * (x @ w["v"].mT)}
    )


def product(draw: Draw) -> Model:
    """One network times one plus another."""
    priors = draw.layer("w", "v") | {"b": draw.layer()["a"]}
    a, w, v, b = tensors(priors)
    factor = 1 + draw.over_units(b[j] * sp.tanh(draw.dot(v, j)), j)
    f = factor * draw.over_units(a[c] * draw.symbolic_phi(draw.dot(w)))

    def forward(w, x):
        return {"a": (1 + np.tanh(x @ w["v"].mT) @ row(w["b"]).mT) * draw.phi(x @ w["w"].mT)}

    return Model(fc.Network(f), priors, forward)


def weights_with_a_mean(draw: Draw) -> Model:
    priors = draw.layer("w")
    a, w = tensors(priors)
    mean_w, mean_a = draw.pick((0.5, 0), (0, 1), (0.25, 2))
    z = Sum((w[c, s] + mean_w) * draw.x[s], (s, 0, draw.d - 1))
    f = draw.over_units((a[c] + sp.Rational(mean_a, draw.C)) * draw.symbolic_phi(z))

    def forward(w, x):
        h = draw.phi(x @ (w["w"] + mean_w).mT)
        return {"a": h, REST: total(h) * (mean_a / draw.C)}

    return Model(fc.Network(f), priors, forward)


def tied_layers(draw: Draw) -> Model:
    """One square matrix acts twice, above a first layer."""
    C = draw.C = min(draw.C, 16)
    priors = draw.layer("w") | {"u": ((C, C), Fraction(1, C))}
    a, w, u = tensors(priors)
    first, second = (sp.IndexedBase(name, (C,)) for name in ("h1", "h2"))
    steps = {
        first[c]: draw.over_units(u[c, j] * draw.dot(w, j), j),
        second[c]: draw.over_units(u[c, j] * draw.symbolic_phi(first[j]), j),
    }
    net = fc.Network(draw.over_units(a[c] * draw.symbolic_phi(second[c])), where=steps)
    return Model(
        net, priors, lambda w, x: {"a": draw.phi(draw.phi(x @ (w["u"] @ w["w"]).mT) @ w["u"].mT)}
    )


def skips(draw: Draw) -> Model:
    """A residual block, and a linear path from the input to the output."""
    C = draw.C = min(draw.C, 24)
    priors = draw.layer("w") | {
        "u": ((C, C), Fraction(1, C)),
        "v": ((draw.d,), Fraction(1, draw.d)),
    }
    a, w, u, v = tensors(priors)
    block = draw.dot(w) + draw.over_units(u[c, j] * draw.symbolic_phi(draw.dot(w, j)), j)
    f = draw.over_units(a[c] * block) + Sum(v[s] * draw.x[s], (s, 0, draw.d - 1))

    def forward(w, x):
        z = x @ w["w"].mT
        return {"a": z + draw.phi(z) @ w["u"].mT, "v": x[None]}

    return Model(fc.Network(f), priors, forward, ("a", "v"))


def norm(draw: Draw) -> Model:
    priors = draw.layer("w")
    a, w = tensors(priors)
    size = sp.sqrt(draw.over_units(draw.dot(w, j) ** 2, j) / draw.C + sp.Rational(1, 10))
    f = draw.over_units(a[c] * draw.symbolic_phi(draw.dot(w) / size))

    def forward(w, x):
        z = x @ w["w"].mT
        return {"a": draw.phi(z / np.sqrt(total(z * z) / draw.C + 0.1))}

    return Model(fc.Network(f), priors, forward)


def softmax_units(draw: Draw) -> Model:
    priors = draw.layer("w") | {"a": ((draw.C,), draw.C)}
    a, w = tensors(priors)
    f = draw.over_units(a[c] * sp.exp(draw.dot(w)) / draw.over_units(sp.exp(draw.dot(w, j)), j))
    return Model(fc.Network(f), priors, lambda w, x: {"a": softmax(x @ w["w"].mT)})


def attention(draw: Draw) -> Model:
    """One head, whose scores are a bilinear form of the tokens, with C values."""
    T, d, C = draw.pick(2, 3), draw.pick(2, 3, 4), min(draw.C, 16)
    priors = {
        "a": ((T, C), Fraction(1, T * C)),
        "m": ((d, d), Fraction(1, d * d)),
        "v": ((C, d), Fraction(1, d)),
    }
    a, m, v = tensors(priors)
    x = fc.inputs("x", (T, d))

    def weight(token):
        return sp.exp(Sum(x[i, s] * m[s, t] * x[token, t], (s, 0, d - 1), (t, 0, d - 1)))

    value = Sum(v[c, s] * x[j, s], (s, 0, d - 1))
    term = a[i, c] * weight(j) / Sum(weight(k), (k, 0, T - 1)) * value
    f = Sum(term, (i, 0, T - 1), (j, 0, T - 1), (c, 0, C - 1))

    def forward(w, x):
        tokens = x.reshape(-1, T, d)
        queries = (x.reshape(-1, d) @ w["m"]).reshape(-1, len(x), T, d)
        mixed = (softmax(queries @ tokens.mT) @ tokens).reshape(-1, len(x) * T, d)
        return {"a": (mixed @ w["v"].mT).reshape(-1, len(x), T * C)}

    return Model(fc.Network(f), priors, forward)


def two_branches(draw: Draw) -> Model:
    """Beside the C units there are a few of another kind."""
    few = draw.pick(1, 2, 4)
    priors = draw.layer("w")
    priors |= {"b": ((few,), Fraction(1, few)), "v": ((few, draw.d), Fraction(1, draw.d))}
    a, w, b, v = tensors(priors)
    phi, symbolic_phi = ACTIVATIONS[
        draw.pick(*(name for name in ACTIVATIONS if name != draw.activation))
    ]
    f = draw.over_units(a[c] * draw.symbolic_phi(draw.dot(w)))
    f += Sum(b[j] * symbolic_phi(draw.dot(v, j)), (j, 0, few - 1))

    def forward(w, x):
        return {"a": draw.phi(x @ w["w"].mT), "b": phi(x @ w["v"].mT)}

    return Model(fc.Network(f), priors, forward, ("a", "b"))


def shared_output_bias(draw: Draw) -> Model:
    K = draw.pick(2, 3)
    priors = draw.layer("w") | {"a": ((K, draw.C), Fraction(1, draw.C)), "b": ((1,), 1)}
    a, w, b = tensors(priors)
    f = draw.over_units(a[k, c] * draw.symbolic_phi(draw.dot(w))) + b[0]

    def forward(w, x):
        return {"a": draw.phi(x @ w["w"].mT), REST: row(w["b"]) * ones(x)}

    return Model(fc.Network(f, output=(k, 0, K - 1)), priors, forward, outputs=K)


ORDINARY = {
    "linear FCN": partial(linear, depths=(1,)),
    "deep linear FCN": partial(linear, depths=(2, 3)),
    "linear CNN": partial(convolutional, is_linear=True),
    "deep linear CNN": deep_convolutional,
    "CNN": convolutional,
    "quadratic FCN": quadratic,
    "two layers": two_layers,
    "two layers, mean-field": partial(two_layers, mean_field=True),
    "two layers, biases": biases,
    "deep": deep,
    "deep, mean-field": partial(deep, mean_field=True),
    "million units": million,
}
UNUSUAL = {
    "million units, shared weight": million_shared,
    "shared bias": shared_bias,
    "shared filter": shared_filter,
    "unequal channels": unequal_channels,
    "readout used twice": readout_twice,
    "committee": committee,
    "squashed output": squashed_output,
    "gated": gated,
    "product": product,
    "weights with a mean": weights_with_a_mean,
    "tied layers": tied_layers,
    "skips": skips,
    "norm": norm,
    "softmax": softmax_units,
    "attention": attention,
    "two branches": two_branches,
    "shared output bias": shared_output_bias,
}
FAMILIES = ORDINARY | UNUSUAL
