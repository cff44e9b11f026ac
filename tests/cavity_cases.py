"""Networks that a user might type, and small data on which they learn features."""

import numpy as np
import sympy as sp

import fcgp_sym as fc

c, s, h = sp.symbols("c s h", integer=True)


def typed(channel, d=4, C=24, beside=0):
    """``channel(a, z, v)`` of a readout weight and two preactivations, summed over C channels."""
    a, x = fc.weights("a", (C,), variance=sp.Rational(1, C)), fc.inputs("x", (d,))
    z, v = (
        sp.Sum(fc.weights(name, (C, d), variance=sp.Rational(1, d))[c, s] * x[s], (s, 0, d - 1))
        for name in "wv"
    )
    return fc.Network(sp.Sum(channel(a[c], z, v), (c, 0, C - 1)) + (beside and beside(x)))


def skip(x):
    """A linear term, a bias, and a term without weights."""
    u = fc.weights("u", x.shape, variance=sp.Rational(1, 8))
    return sp.Sum(u[s] * x[s], (s, 0, x.shape[0] - 1)) + fc.weights("b", ()) + sp.sin(x[1])


def second_branch(x):
    e, p = fc.weights("e", (2,), variance=sp.Rational(1, 4)), fc.weights("p", (2, *x.shape))
    return sp.Sum(e[h] * sp.erf(sp.Sum(p[h, s] * x[s], (s, 0, x.shape[0] - 1))), (h, 0, 1))


NETWORKS = {
    "convolution": lambda: fc.CNN(3, 2, 16, activation="relu", stride=1, var_b=0.25),
    "pooling": lambda: fc.CNN(2, 3, 20, activation="erf", pooling=True),
    "linear CNN": lambda: fc.LinearCNN(2, 4, 16),
    "quadratic": lambda: fc.QuadraticFCN(4, 24),
    "gated": lambda: typed(lambda a, z, v: a * (1 + sp.tanh(z)) * v / 2),
    "nonlinear readout": lambda: typed(lambda a, z, v: sp.tanh(2 * a * sp.Max(z, 0))),
    "Gaussian terms": lambda: typed(lambda a, z, v: a * sp.Max(z, 0), beside=skip),
    "two branches": lambda: typed(lambda a, z, v: a * sp.Max(z, 0), C=6, beside=second_branch),
    "two outputs": lambda: fc.MLP(4, (16,), activation="relu", var_b=0.25, outputs=2),
    "attention": lambda: fc.Attention(2, 2, 12, size=2),
    "residual": lambda: fc.MLP(4, (6, 6), activation="tanh", residual=True),
    "few channels": lambda: fc.FCN(4, 4, activation="tanh"),
    "wide": lambda: fc.FCN(4, 600, activation="relu", var_a=1 / 100),
}


def data(net, n=20, tests=30):
    """Training points and targets, and test points."""
    X = np.random.default_rng(1).normal(size=(n + tests, *net.input_shape))
    flat = X.reshape(len(X), -1)[:n]
    targets = [1.5 * flat[:, 0] + np.abs(flat[:, 2]), flat[:, 0] * flat[:, 1]]
    return X[:n], np.transpose(targets) if net.output_shape else targets[0], X[n:]


def error(found, reference, standard_error=0):
    """The relative 2-norm of the difference, less what the reference's own error explains."""
    excess = np.sum((found - reference) ** 2) - np.sum(np.square(standard_error))
    return np.sqrt(max(excess, 0)) / np.linalg.norm(reference)
