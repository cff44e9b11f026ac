"""The table of PyTorch's operators that have a formula, by their names in ``torch.ops.aten``."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import sympy as sp

from ..._formulas.activations import NAMED, z
from ..._formulas.structure import renamed
from ..._formulas.structure.fields import Refused
from . import layers, shapes
from .activations import FIXED, WITH_ARGUMENTS
from .tensor import Operand, Tensor, entrywise, lifted, number

Dims = Sequence[int] | None


def _through(f: sp.Expr, x: Tensor) -> Tensor:
    return x.map(lambda value: renamed(f, {z: value}))


def _activation(f: Callable[..., sp.Expr], x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return _through(f(*arguments, **options), x)


def _of_two(f: Callable[..., sp.Expr], a: Operand, b: Operand) -> Tensor:
    return entrywise(f, lifted(a).closed(), lifted(b).closed())


def _sum(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: object = None) -> Tensor:
    return x.sum(dim or range(len(x.axes)))


def _mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: object = None) -> Tensor:
    return x.mean(dim or range(len(x.axes)))


def _var(
    x: Tensor,
    dim: Dims | bool = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Tensor:
    if isinstance(dim, bool):  # the form without axes
        return _var(x, None, dim)
    dims = dim or range(len(x.axes))
    x, count = layers.centred(x, dims), math.prod(x.shape[at] for at in dims)
    return (x * x).sum(dims) / (count - number(unbiased if correction is None else correction))


def _vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: object = None
) -> Tensor:
    power = number(ord)
    if power <= 0:
        raise Refused(f"its order is {ord}, and must be positive")
    sizes = x.map(lambda value: (value if power.is_even else sp.Abs(value)) ** power)
    return _sum(sizes, dim).map(lambda value: value ** (1 / power))


def _norm(x: Tensor, ord: float | None = None, dim: Dims = None, *rest: Any) -> Tensor:
    if ord is not None and len(dim or x.axes) > 1:
        raise Refused("it is a norm of matrices")
    return _vector_norm(x, 2 if ord is None else ord, dim)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = shapes.split(x, x.shape[dim] // 2, dim)
    return value * _through(NAMED["sigmoid"], gate)


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    x, slope = x.closed(), slope.reshaped([slope.shape[0]] + [1] * (len(x.axes) - 2))
    above = _through(NAMED["relu"], x)
    return above + slope * (x - above)


def _added_product(c: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return c * beta + layers.matmul(a, b) * alpha


def _same(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return x


def _each(names: str, f: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names.split(), f)


# These give True or False, as one or zero.
COMPARISONS: dict[str, Callable[..., Any]] = {
    "gt": partial(_of_two, lambda a, b: sp.Heaviside(a - b, 0)),
    "ge": partial(_of_two, lambda a, b: sp.Heaviside(a - b, 1)),
    "lt": partial(_of_two, lambda a, b: sp.Heaviside(b - a, 0)),
    "le": partial(_of_two, lambda a, b: sp.Heaviside(b - a, 1)),
    "bitwise_not": lambda a: a * -1 + 1,
    **_each("bitwise_and __and", operator.mul),
    **_each("bitwise_or __or", lambda a, b: a + b - a * b),
}

# The result of each is reshaped to the shape that the graph records. So a reshape has nothing left
# to do, and a sum need not drop its axes.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(_through, f) for name, f in FIXED.items()},
    **{name: partial(_activation, f) for name, f in WITH_ARGUMENTS.items()},
    **COMPARISONS,
    "glu": _glu,
    "prelu": _prelu,
    "where": layers.where,
    "masked_fill": lambda x, mask, value: layers.where(mask, value, x),
    # Arithmetic
    "add": lambda a, b, alpha=1: a + lifted(b) * alpha,
    "sub": lambda a, b, alpha=1: a - lifted(b) * alpha,
    "rsub": lambda a, b, alpha=1: lifted(b) - a * alpha,
    "neg": lambda a: a * -1,
    "mul": operator.mul,
    "div": operator.truediv,
    "addcmul": lambda c, a, b, value=1: c + a * b * value,
    "pow": partial(_of_two, operator.pow),
    "maximum": partial(_of_two, partial(sp.Max, evaluate=False)),
    "minimum": partial(_of_two, partial(sp.Min, evaluate=False)),
    # Sums
    "sum": _sum,
    "mean": _mean,
    "var": _var,
    "std": lambda *arguments, **options: _var(*arguments, **options).map(sp.sqrt),
    "linalg_norm": _norm,
    "linalg_vector_norm": _vector_norm,
    **_each("matmul mm bmm mv", layers.matmul),
    **_each("addmm baddbmm", _added_product),
    "einsum": layers.einsum,
    # Layers
    "linear": layers.linear,
    **_each("conv1d conv2d", layers.convolution),
    "avg_pool1d": partial(layers.average_pool, 1),
    "avg_pool2d": partial(layers.average_pool, 2),
    "adaptive_avg_pool1d": partial(layers.adaptive_average_pool, 1),
    "adaptive_avg_pool2d": partial(layers.adaptive_average_pool, 2),
    "layer_norm": layers.layer_norm,
    "rms_norm": layers.rms_norm,
    "batch_norm": layers.batch_norm,
    **_each("dropout feature_dropout alpha_dropout feature_alpha_dropout", layers.dropout),
    "softmax": layers.softmax,
    "log_softmax": layers.log_softmax,
    "scaled_dot_product_attention": layers.attention,
    # Shapes
    **_each("view view_as reshape reshape_as flatten unflatten squeeze unsqueeze", _same),
    **_each("alias clone contiguous to type_as", _same),
    **_each("transpose t", shapes.transposed),
    "mT": lambda x: shapes.transposed(x, -2),
    "numpy_T": lambda x: x.permuted(range(len(x.axes))[::-1]),
    "permute": Tensor.permuted,
    "movedim": shapes.moved,
    "expand": lambda x, sizes: shapes.expanded(x, [1 if size < 0 else size for size in sizes]),
    "expand_as": lambda x, other: shapes.expanded(x, other.shape),
    "slice": shapes.sliced,
    "narrow": lambda x, dim, start, n: shapes.sliced(x, dim, start, start % x.shape[dim] + n),
    "select": shapes.selected,
    **_each("split split_with_sizes", shapes.split),
    "chunk": lambda x, count, dim=0: shapes.split(x, math.ceil(x.shape[dim] / count), dim),
    "unbind": shapes.unbound,
    "cat": shapes.joined,
    "repeat": shapes.repeated,
    "embedding": shapes.first_rows,
    "stack": shapes.stacked,
    "pad": shapes.pad,
}

_OTHER_NAMES = {
    "cat": "concat concatenate",
    "div": "divide true_divide",
    "erf": "special_erf",
    "movedim": "moveaxis",
    "mul": "multiply",
    "neg": "negative",
    "sigmoid": "special_expit",
    "sub": "subtract",
    "transpose": "swapaxes swapdims",
}
for _name, _others in _OTHER_NAMES.items():
    OPERATORS |= _each(_others, OPERATORS[_name])
