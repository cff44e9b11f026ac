"""Independent references, and the networks and data that several test files share."""

import itertools

import numpy as np
import sympy as sp
from sympy import Sum

import fcgp_sym as fc

i, j, c, s, t = sp.symbols("i j c s t", integer=True)


def teacher_data(S, n, norm=1.0, seed=0):
    """Gaussian inputs, labelled by a one-channel linear CNN with N = S. Returns X, y, a, w."""
    rng = np.random.default_rng(seed)
    a, w = rng.normal(size=S), rng.normal(size=S)
    a, w = a / np.linalg.norm(a), w / np.linalg.norm(w)
    X = rng.normal(size=(n, S, S))
    return X, norm * np.einsum("i,nis,s->n", a, X, w), a, w


def weight_symbols(net):
    """Each weight of a small network, as an entry of its tensor."""
    return [
        w[index] for w in net.weights for index in itertools.product(*map(range, map(int, w.shape)))
    ]


def forward(net, theta, X):
    """f at (draws, points[, outputs]), with every sum written out. theta is (draws, weights)."""
    entries = [net.input[index] for index in np.ndindex(*net.input_shape)]
    symbols = {entry: sp.Dummy() for entry in weight_symbols(net) + entries}
    heads = [{}] if net.output is None else [{net.output[0]: k} for k in range(net.output[2] + 1)]
    written = [write_out(net.expr.subs(head)).xreplace(symbols) for head in heads]
    function = sp.lambdify(list(symbols.values()), written, modules=["scipy", "numpy"])
    flat = np.reshape(X, (len(X), -1))
    values = function(*theta.T[:, :, None], *flat.T[:, None, :])
    values = np.stack([np.broadcast_to(v, (len(theta), len(X))) for v in values], axis=-1)
    return values.reshape(len(theta), len(X), *net.output_shape)


def write_out(expr):
    if isinstance(expr, Sum):
        indices = [limits[0] for limits in expr.limits]
        ranges = [range(first, last + 1) for _, first, last in expr.limits]
        body = write_out(expr.function)
        return sp.Add(
            *(
                body.xreplace(dict(zip(indices, map(sp.Integer, at), strict=True)))
                for at in itertools.product(*ranges)
            )
        )
    if not expr.has(Sum):
        return expr
    return expr.func(*map(write_out, expr.args))


def gauss_hermite(net, nodes):
    """A product rule for the prior: theta (draws, weights) and its probabilities."""
    scales = np.sqrt([float(entry.base.variance) for entry in weight_symbols(net)])
    x, p = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.array(list(itertools.product(range(nodes), repeat=len(scales))))
    return x[grid] * scales, np.prod(p[grid] / p.sum(), axis=1)


def quadratic_form(net, X):
    """A, b, c in f = z' A z + b' z + c for white z, one row for each point and output."""
    scales = np.sqrt([float(entry.base.variance) for entry in weight_symbols(net)])
    size, unit = len(scales), np.diag(scales)
    probes = [np.zeros((1, size)), unit, -unit, (unit[:, None] + unit).reshape(-1, size)]
    f = forward(net, np.vstack(probes), X).reshape(1 + 2 * size + size**2, -1).T
    c, plus, minus, both = np.split(f, np.cumsum([1, size, size]), axis=1)
    A = both.reshape(-1, size, size) - plus[:, None] - plus[:, :, None] + c[:, :, None]
    return A / 2, (plus - minus) / 2, c[:, 0]


def dense_cgf(net, X):
    """u -> F, its gradient, its Hessian and E[z z'], by the Gaussian integral over all weights."""
    A, b, c = quadratic_form(net, X)

    def F(u):
        u = np.ravel(u)
        precision = np.eye(b.shape[1]) - 2 * np.tensordot(u, A, 1)
        factor = np.linalg.cholesky(precision)  # fails beyond the pole
        R = np.linalg.inv(precision)
        mean = R @ (u @ b)
        value = -np.log(np.diag(factor)).sum() + (u @ b) @ mean / 2 + u @ c
        second, slope, AR = R + np.outer(mean, mean), 2 * A @ mean + b, A @ R
        hessian = 2 * np.einsum("mij,nji->mn", AR, AR) + slope @ R @ slope.T
        return value, np.tensordot(A, second) + b @ mean + c, hessian, second

    return F


def _custom():
    a, b = fc.weights("a", (2,), variance=0.5), fc.weights("b", (), variance=0.3)
    w, v = fc.weights("w", (2,), variance=0.7), fc.weights("v", (2, 2), variance=0.4)
    u, x = fc.weights("u", (3,), variance=0.6), fc.inputs("x", (2,))
    S, T = (s, 0, 1), (t, 0, 1)
    wx = Sum(w[s] * x[s], S)
    return {
        "diagonal": Sum(a[s] * w[s] * x[s], S),
        "weights with a mean": Sum((a[s] + 1) * (w[s] - sp.Rational(1, 2)) * x[s], S),
        "square with a bias": (wx + b) ** 2 + sp.sin(x[0]),
        "explicit entries": a[0] * w[1] * x[0] + a[1] * w[1] * x[1] ** 2 + 2 * w[0] * x[1] + 3,
        "shifted weights": Sum(u[s + 1] * u[s] * x[s] * (s + 1), S),
        "matrix square": Sum(v[s, t] * v[t, s] * x[s], S, T) + Sum(v[s, s], S) * x[1],
        "unshared channels": Sum(v[t, s] * x[s], S, T) ** 2,
        "asymmetric": wx * Sum(w[s] * sp.tanh(x[s]), S),
        "skip connection": b * wx + Sum(a[s] * x[s], S),
        "sum from one": Sum(a[s - 1] * w[s - 1] * x[2 - s], (s, 1, 2)),
        "causal mask": Sum(sp.Piecewise((1, t <= s), (0, True)) * a[s] * w[t] * x[t], S, T),
        "nested mask": Sum(a[s] * x[s] * Sum(sp.Heaviside(s - t, 1) * w[t] * x[t], T), S),
        "gated by the input": Sum(sp.Piecewise((a[s] * w[s], x[s] > 0), (w[s] * x[s], True)), S),
        "cubic": wx**3 - b * wx,
    }


# Small enough for a product quadrature over all weights.
QUADRATIC = {
    "linear CNN": fc.LinearCNN(N=2, S=2, C=1, var_a=1.5, var_w=0.8),
    "two channels": fc.LinearCNN(N=1, S=2, C=2),
    "quadratic FCN": fc.QuadraticFCN(d=2, M=2, var_w=1.3),
    "overlapping": fc.LinearCNN(N=2, S=2, C=1, stride=1),
    "biases": fc.LinearCNN(N=2, S=1, C=1, var_b=0.5),
    "pooling": fc.LinearCNN(N=3, S=2, C=2, pooling=True),
    "image": fc.LinearCNN2D(N=1, S=2, C=1),
    "two outputs": fc.LinearCNN(N=1, S=2, C=1, outputs=2),
} | {name: fc.Network(expr) for name, expr in _custom().items() if name != "cubic"}
POLYNOMIAL = QUADRATIC | {
    "cubic": fc.Network(_custom()["cubic"]),
    "deep FCN": fc.DeepLinearFCN(d=2, widths=(1, 2)),
    "deep CNN": fc.DeepLinearCNN(N=2, S=1, widths=(2, 1)),
    "quadratic CNN": fc.CNN(N=2, S=2, C=1, activation="quadratic"),
    "polynomial FCN": fc.FCN(d=1, C=2, activation=lambda z: z + z**2 / 2),
}
SMOOTH = {name: fc.CNN(N=2, S=2, C=1, activation=name) for name in ("erf", "tanh", "relu")}
