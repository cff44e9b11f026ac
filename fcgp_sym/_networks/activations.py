"""The activations that have names."""

import sympy as sp

z = sp.Symbol("z", real=True)

NAMED = {
    "linear": z,
    "quadratic": z**2,
    "relu": sp.Max(z, 0),
    "tanh": sp.tanh(z),
    "erf": sp.erf(z),
    "sigmoid": 1 / (1 + sp.exp(-z)),
    "softplus": sp.log(1 + sp.exp(z)),
    "gelu": z * (1 + sp.erf(z / sp.sqrt(2))) / 2,
    "silu": z / (1 + sp.exp(-z)),
    "elu": sp.Piecewise((z, z > 0), (sp.exp(z) - 1, True)),
}
