"""Small random networks, drawn from the grammar."""

import itertools

import numpy as np
import sympy as sp
from sympy import Sum

import fcgp_sym as fc

SMOOTH = [sp.tanh, sp.erf, sp.sin, lambda z: z * sp.tanh(z / 2), lambda z: sp.Max(z, 0), sp.Abs]
POWERS = [lambda z: z, lambda z: z, lambda z: z**2, lambda z: z + z**2 / 2]
SPECIAL = [
    sp.sinc,
    lambda z: sp.sin(z) / z,
    lambda z: sp.tanh(z) / z,
    lambda z: sp.sin(z - 1) / (z - 1),
    lambda z: sp.besselj(1, z),
    sp.Si,
    sp.fresnels,
    sp.erfc,
]


def random_network(seed, depth=None, special=False):
    """Layers of two units on two inputs, with biases, gates, skips, norms and shared weights.

    ``special`` brings in special functions, removable points and tables of numbers.
    """
    rng, count = np.random.default_rng(seed), itertools.count()
    x, matrices = fc.inputs("x", (2,)), []
    polynomial, smooth = rng.random() < 0.4, SPECIAL if special else SMOOTH + POWERS[:1]

    def pick(options):
        return options[rng.integers(len(options))]

    def tensor(*shape):
        return fc.weights(f"w{next(count)}", shape, variance=pick([1, 0.5, 0.25]))

    def total(term):
        index, first = sp.Symbol(f"i{next(count)}", integer=True), pick([0, 0, 1])
        return Sum(term(index - first), (index, first, first + 1))

    def table():
        mask, floats = sp.Array([[1, 0], [1, 1]]), sp.Matrix(rng.normal(size=(2, 2)))
        line, order = sp.Array(rng.integers(1, 4, 3).tolist()), sp.Array([1, 0])
        return pick(
            [
                lambda c, j: mask[c, j],
                lambda c, j: floats[1 - j, c],
                lambda c, j: line[c + j] / 2,
                lambda c, j: line[order[j]] / 2,
                lambda c, j: 1,
            ]
        )

    def dense(below):
        W = pick(matrices) if matrices and rng.random() < 0.15 else tensor(2, 2)
        matrices.append(W)
        bias, mean, gain = pick([None, tensor(2)]), pick([0, 0, 0, 1]), pick([1, 1, -sp.S.Half])
        factor = table() if special else lambda c, j: 1
        return lambda c: (
            gain * total(lambda j: (W[c, j] + mean) * factor(c, j) * below(j))
            + (0 if bias is None else bias[c])
        )

    def block(below):
        first, phi = dense(below), pick(POWERS if polynomial else smooth)
        kind = pick(["plain"] * 4 + ["skip", "gate"] + ([] if polynomial else ["norm", "softmax"]))
        second = dense(below)
        return {
            "plain": lambda c: phi(first(c)),
            "skip": lambda c: below(c) + phi(first(c)),
            "gate": lambda c: phi(first(c)) * second(c),
            "norm": lambda c: first(c) / sp.sqrt(1 + total(lambda j: first(j) ** 2)),
            "softmax": lambda c: sp.exp(first(c)) / total(lambda j: sp.exp(first(j))),
        }[kind]

    features = pick([lambda s: x[s], lambda s: x[s], lambda s: x[1 - s] + sp.cos(x[s])])
    for _ in range(depth or pick([1, 1, 2])):
        features = block(features)
    a = tensor(2)
    return fc.Network(total(lambda c: a[c] * features(c)) + pick([0, 0, x[0], tensor()]))
