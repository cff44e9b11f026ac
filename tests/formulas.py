"""Small random networks, drawn from the grammar."""

import itertools

import numpy as np
import sympy as sp
from sympy import Sum

import fcgp_sym as fc

SMOOTH = [sp.tanh, sp.erf, sp.sin, lambda z: z * sp.tanh(z / 2), lambda z: sp.Max(z, 0), sp.Abs]
POWERS = [lambda z: z, lambda z: z, lambda z: z**2, lambda z: z + z**2 / 2]


def random_network(seed, depth=None):
    """Layers of two units on two inputs, with biases, gates, skips, norms and shared weights."""
    rng, count = np.random.default_rng(seed), itertools.count()
    x, matrices = fc.inputs("x", (2,)), []
    polynomial = rng.random() < 0.4

    def pick(options):
        return options[rng.integers(len(options))]

    def tensor(*shape):
        return fc.weights(f"w{next(count)}", shape, variance=pick([1, 0.5, 0.25]))

    def total(term):
        index, first = sp.Symbol(f"i{next(count)}", integer=True), pick([0, 0, 1])
        return Sum(term(index - first), (index, first, first + 1))

    def dense(below):
        W = pick(matrices) if matrices and rng.random() < 0.15 else tensor(2, 2)
        matrices.append(W)
        bias, mean, gain = pick([None, tensor(2)]), pick([0, 0, 0, 1]), pick([1, 1, -sp.S.Half])
        return lambda c: (
            gain * total(lambda j: (W[c, j] + mean) * below(j)) + (0 if bias is None else bias[c])
        )

    def block(below):
        first, phi = dense(below), pick(POWERS if polynomial else SMOOTH + POWERS[:1])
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
