"""The operators that sum: linear layers, convolutions, pooling, norms and attention.

Each function takes the arguments of PyTorch's operator, in its order.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp
from opt_einsum.parser import parse_einsum_input

from ..._formulas.structure.fields import Refused
from ..._formulas.symbols import Weights
from .indices import Axis, axis, fresh, place
from .shapes import padded, transposed
from .tensor import Operand, Tensor, constant, contracted, entrywise, is_mask, lifted, mask, total

IN_TRAINING = (
    "it is in training mode. Call model.eval(), and pass a function training=self.training"
)
_POSITIONS, _OFFSETS = "il", "st"


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The leading axes broadcast, and a vector has no row or no column."""
    left = [*range(2 - len(a.axes), 0), "row", "inner"][-len(a.axes) :]
    right = [*range(2 - len(b.axes), 0), "inner", "column"][: len(b.axes)]
    kept = [*range(2 - max(len(left), len(right)), 0), "row", "column"]
    return contracted([a, b], [left, right], [label for label in kept if label in left + right])


def einsum(equation: str, operands: Sequence[Tensor], path: object = None) -> Tensor:
    labels, kept, _ = parse_einsum_input([equation, *(x.shape for x in operands)], shapes=True)
    return contracted(operands, labels.split(","), kept)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x = x.closed()
    inner = fresh(x.axes[-1], "j")
    return matmul(x.along(-1, inner, place(inner)), transposed(weight)) + (bias or 0)


def _each(value: int | Sequence[int], rank: int) -> list[int]:
    return np.broadcast_to(value, rank).tolist()


def _windows(
    x: Tensor, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[Tensor, list[Axis]]:
    """The entries of each window that fits into the last axes, and the indices within it."""
    within = [axis(name, size) for name, size in zip(_OFFSETS, sizes, strict=False)]
    axes, positions = list(x.axes), list(map(place, x.axes))
    for at, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        dim = at - len(sizes)
        axes[dim] = axis(_POSITIONS[at], (x.shape[dim] - dilation * (size - 1) - 1) // stride + 1)
        positions[dim] = stride * place(axes[dim]) + dilation * place(within[at])
    return Tensor(tuple(axes), x.entry(positions)), within


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    channels, below, *sizes = weight.shape
    rank, x = len(sizes), x.closed()
    dilations = _each(dilation, rank)
    for at, size in enumerate(sizes):
        if isinstance(padding, str):
            zeros = dilations[at] * (size - 1) if padding == "same" else 0
        else:
            zeros = 2 * _each(padding, rank)[at]
        x = padded(x, at - rank, zeros // 2, zeros - zeros // 2)
    x, within = _windows(x, sizes, _each(stride, rank), dilations)
    group, inner = axis("g", groups), axis("j", below)
    out = (*group, *axis("c", channels // groups))
    x = x.along(-rank - 1, out, place((*group, *inner)))
    value = total(weight.at([out, inner, *within]) * x.expr, sum(within, inner))
    return Tensor(x.axes, value + (bias.at([out]) if bias else 0))


def average_pool(
    rank: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    sizes, strides = _each(kernel_size, rank), _each(stride or kernel_size, rank)
    counts, x = np.ones(()), x.closed()
    axes = zip(range(-rank, 0), sizes, strides, _each(padding, rank), strict=True)
    for dim, size, step, zeros in axes:
        end = x.shape[dim]
        # With ceil_mode a last window may hang over, if it starts inside the input.
        starts = np.arange(-zeros, min(end, end + zeros - size + (step if ceil_mode else 1)), step)
        low, high = (-zeros, end + zeros) if count_include_pad else (0, end)
        counts = np.multiply.outer(
            counts, np.minimum(starts + size, high) - np.maximum(starts, low)
        )
        x = padded(x, dim, zeros, max(int(starts[-1]) + size - end, 0))
    x, within = _windows(x, sizes, strides, [1] * rank)
    return Tensor(x.axes, total(x.expr, sum(within, ()))) / (divisor_override or constant(counts))


def adaptive_average_pool(rank: int, x: Tensor, output_size: Any) -> Tensor:
    counts = _each(output_size, rank)
    if all(size % count == 0 for size, count in zip(x.shape[-rank:], counts, strict=True)):
        return average_pool(rank, x, np.floor_divide(x.shape[-rank:], counts).tolist())
    for dim, count in enumerate(counts, start=-rank):
        size, window, entry = x.shape[dim], *np.ogrid[:count, : x.shape[dim]]
        inside = (window * size < (entry + 1) * count) & (entry * count < (window + 1) * size)
        shares = constant(inside / inside.sum(axis=1, keepdims=True))
        x = transposed(linear(transposed(x, dim), shares), dim)
    return x


def _rescaled(x: Tensor, gain: Operand, shift: Operand) -> Tensor:
    """The end of a norm. It is a step of its own, unless it continues an open layer."""
    x = x * gain + shift
    return x if x.expr.has(Weights) else x.named()


def centred(x: Tensor, dims: Sequence[int]) -> Tensor:
    x = x.closed()
    return (x - x.mean(dims)).named()


def _over_root_mean_square(x: Tensor, dims: Sequence[int], eps: float) -> Tensor:
    x = x.closed()
    return x / ((x * x).mean(dims) + eps).map(sp.sqrt)


def rms_norm(
    x: Tensor, shape: Sequence[int], gain: Tensor | None = None, eps: float | None = None
) -> Tensor:
    eps = math.ulp(1) if eps is None else eps  # as PyTorch has it in double precision
    return _rescaled(_over_root_mean_square(x, range(-len(shape), 0), eps), gain or 1, 0)


def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    gain: Tensor | None = None,
    shift: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    dims = range(-len(shape), 0)
    return _rescaled(_over_root_mean_square(centred(x, dims), dims, eps), gain or 1, shift or 0)


def batch_norm(
    x: Tensor,
    gain: Tensor | None,
    shift: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Tensor:
    if mean is None or variance is None:
        raise Refused("it keeps no running statistics, and so mixes the points of a batch")
    if training:
        raise Refused(IN_TRAINING)
    parts: list[Any] = [mean, variance, gain or constant(1), shift or constant(0)]
    if any(part.values is None for part in parts):
        raise Refused("its gain, shift or statistics depend on the points")
    mu, var, gamma, beta = (part.values.reshape(-1, *[1] * (len(x.axes) - 2)) for part in parts)
    scale = gamma / np.sqrt(var + eps)
    return _rescaled(x, constant(scale), constant(beta - scale * mu))


def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if train and p:
        raise Refused(IN_TRAINING)
    return x


def softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    # A mask of minus infinity stays out of the scores' layer, and so becomes a factor.
    masks, scores = sp.sift(sp.Add.make_args(x.expr), is_mask, binary=True)
    scores = Tensor(x.axes, sp.Add(*scores)).closed().expr
    weights = Tensor(x.axes, sp.exp(sp.Add(scores, *masks)))
    return weights / weights.sum([dim])


def log_softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    x = x.closed()
    return x - x.map(sp.exp).sum([dim]).map(sp.log)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """``attn_mask`` is added to the scores."""
    scores = matmul(query, transposed(key, -2))
    scores *= 1 / sp.sqrt(query.shape[-1]) if scale is None else scale
    scores += attn_mask or 0
    if is_causal:
        row, column = axes = axis("i", query.shape[-2]), axis("l", key.shape[-2])
        scores += Tensor(axes, sp.log(sp.Heaviside(place(row) - place(column), 1)))
    return matmul(dropout(softmax(scores, -1), dropout_p, train=True), value)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """A ``condition`` is zero or one. With minus infinity on one side, it masks the other."""
    if a == -math.inf:
        condition, a, b = condition * -1 + 1, b, a
    if b == -math.inf:
        return mask(condition) + a
    a, b = lifted(a).closed(), lifted(b).closed()
    if condition.values is not None:  # with one table, a fill of -1e9 would cancel against itself
        return a * condition + b * constant(1 - condition.values)
    return entrywise(_cases, condition, a, b)


def _cases(condition: sp.Expr, yes: sp.Expr, no: sp.Expr) -> sp.Expr:
    holds = condition > sp.S.Half
    if isinstance(condition, sp.Heaviside):
        gap, at_zero = condition.args
        holds = gap >= 0 if at_zero else gap > 0
    return sp.Piecewise((yes, holds), (no, True))
