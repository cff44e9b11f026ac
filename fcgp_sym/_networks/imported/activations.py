"""PyTorch's functions of one entry, as formulas in z. The arguments are the operator's own."""

from collections.abc import Callable

import sympy as sp

from ..._formulas.activations import NAMED, z
from .tensor import number

_SMOOTH_FROM = 20  # PyTorch's softplus is z beyond a threshold; from its default on, within 2e-9
_SELU = 1.6732632423543772, 1.0507009873554805  # Klambauer et al., arXiv 1706.02515


def _clamp(min: float | None = None, max: float | None = None) -> sp.Expr:
    above = z if min is None or min == -sp.oo else sp.Max(z, number(min))
    return above if max is None or max == sp.oo else sp.Min(above, number(max))


def _elu(alpha: float = 1, scale: float = 1, input_scale: float = 1) -> sp.Expr:
    below = number(alpha) * (sp.exp(number(input_scale) * z) - 1)
    return number(scale) * sp.Piecewise((z, z > 0), (below, True))


def _gelu(approximate: str = "none") -> sp.Expr:
    inner = sp.sqrt(2 / sp.pi) * (z + number(0.044715) * z**3)
    return NAMED["gelu"] if approximate == "none" else z * (1 + sp.tanh(inner)) / 2


def _leaky_relu(negative_slope: float = 0.01) -> sp.Expr:
    return sp.Piecewise((z, z > 0), (number(negative_slope) * z, True))


def _softplus(beta: float = 1, threshold: float = _SMOOTH_FROM) -> sp.Expr:
    smooth = NAMED["softplus"].subs(z, number(beta) * z) / number(beta)
    if threshold >= _SMOOTH_FROM:
        return smooth
    return sp.Piecewise((z, number(beta) * z > number(threshold)), (smooth, True))


def _threshold(threshold: float, value: float) -> sp.Expr:
    return sp.Piecewise((z, z > number(threshold)), (number(value), True))


def _hardshrink(lambd: float = 0.5) -> sp.Expr:
    return sp.Piecewise((z, z > number(lambd)), (z, z < -number(lambd)), (0, True))


_HARDSIGMOID = _clamp(-3, 3) / 6 + sp.S.Half

FIXED: dict[str, sp.Expr] = {
    **{name: NAMED[name] for name in ("relu", "tanh", "erf", "sigmoid", "silu")},
    **{name: getattr(sp, name)(z) for name in ("exp", "log", "sqrt", "sign", "erfc")},
    **{
        name: getattr(sp, name)(z)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "atan", "asinh")
    },
    "abs": sp.Abs(z),
    "expm1": sp.exp(z) - 1,
    "hardsigmoid": _HARDSIGMOID,
    "hardswish": z * _HARDSIGMOID,
    "log1p": sp.log(1 + z),
    "log2": sp.log(z, 2),
    "log_sigmoid": -sp.log(1 + sp.exp(-z)),
    "mish": z * sp.tanh(NAMED["softplus"]),
    "reciprocal": 1 / z,
    "relu6": _clamp(0, 6),
    "rsqrt": 1 / sp.sqrt(z),
    "selu": _elu(*_SELU),
    "square": z**2,
}

WITH_ARGUMENTS: dict[str, Callable[..., sp.Expr]] = {
    "celu": lambda alpha=1: _elu(alpha, 1, 1 / number(alpha)),
    "clamp": _clamp,
    "clamp_max": lambda max: _clamp(None, max),
    "clamp_min": _clamp,
    "clip": _clamp,
    "elu": _elu,
    "gelu": _gelu,
    "hardshrink": _hardshrink,
    "hardtanh": lambda min_val=-1, max_val=1: _clamp(min_val, max_val),
    "leaky_relu": _leaky_relu,
    "softplus": _softplus,
    "softshrink": lambda lambd=0.5: z - _clamp(-lambd, lambd),
    "threshold": _threshold,
}
