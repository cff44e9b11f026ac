"""The built-in deep and attention networks. Each is only a formula, in named steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy as sp

from .._base.checks import choice, flag
from .._formulas.activations import ActivationLike
from .._formulas.structure import Activity, summed
from .._formulas.symbols import Scalar, Size, as_size, as_variance, inputs, weights
from .builtin import activate, hidden_widths, size_or_symbol
from .network import Network

c, j, k, h, r, s, t, u = sp.symbols("c j k h r s t u", integer=True)
_POSITIONS, _OFFSETS = sp.symbols("i l", integer=True), (s, t)


def _total(body: sp.Expr, indices: Sequence[sp.Symbol], sizes: Sequence[sp.Expr]) -> sp.Expr:
    return summed(body, [sp.Tuple(i, 0, size - 1) for i, size in zip(indices, sizes, strict=True)])


def _heads(outputs: Size | None) -> tuple[tuple[sp.Symbol, ...], tuple[sp.Expr, ...], tuple | None]:
    """The output's index and its range, as tuples that are empty for one output; and ``output``."""
    if outputs is None:
        return (), (), None
    return (k,), (count := as_size("outputs", outputs),), (k, 0, count - 1)


class DeepCNN(Network):
    """Convolutions in one or two dimensions, each followed by the activation, and a readout.

    - ``size``: the length of a line, or the (height, width) of an image.
    - ``widths``: each layer's number of channels. None stays a symbol.
    - ``activation``: as for ``FCN``.
    - ``in_channels``: gives the input a last axis of that length.
    - ``var_w``, ``var_a``: the variances of the filters and of the readout, times their fan-in. The
      fan-in counts the padding's zeros too.
    - ``window``, ``stride``: of each filter, along each axis.
    - ``padding``: "valid" keeps the windows that fit; "circular" wraps around; "same" reads zeros
      outside, and leaves ``ceil(size / stride)`` positions. An odd zero goes at the far end.
    - ``pooling``: averages the last layer over positions; else each has its own readout.
    - ``residual``: each layer after the first is added to the preactivation below it. This needs
      equal widths, stride 1, and "same" or "circular" padding.
    - ``var_b``: a bias of that variance on every layer and on the output.
    - ``outputs``: that many outputs, each with its own readout.
    - ``orthogonal``: each layer's filters, flattened, are the rows of an orthogonal matrix, as in
      ``fc.weights``. The readout and the biases stay Gaussian.

    >>> net = fc.DeepCNN((8, 8), (16, 32), in_channels=3, pooling=True)
    >>> net.input_shape, [(w.name, w.shape) for w in net.weights]
    ((8, 8, 3), [('a', (32,)), ('w1', (16, 3, 3, 3)), ('w2', (32, 16, 3, 3))])
    """

    def __init__(
        self,
        size: Size | Sequence[Size],
        widths: Sequence[Size | None] = (None, None),
        *,
        activation: ActivationLike = "tanh",
        window: Size = 3,
        stride: Size = 1,
        padding: str = "valid",
        in_channels: Size | None = None,
        pooling: bool = False,
        residual: bool = False,
        var_w: Scalar = 1,
        var_a: Scalar = 1,
        var_b: Scalar | None = None,
        outputs: Size | None = None,
        orthogonal: bool = False,
    ) -> None:
        grid = [as_size("size", n) for n in (size if isinstance(size, tuple | list) else [size])]
        if len(grid) not in (1, 2):
            raise ValueError(f"size must be a length or a pair (height, width), not {size!r}.")
        window, stride = as_size("window", window), as_size("stride", stride)
        choice("padding", padding, ("valid", "same", "circular"))
        if residual and (padding == "valid" or stride != 1):
            raise ValueError("residual=True needs stride=1, and padding='same' or 'circular'.")
        below = () if in_channels is None else (as_size("in_channels", in_channels),)
        variances = var_w, var_a, var_b
        stack = _Stack(
            grid,
            below,
            widths,
            activation,
            residual,
            orthogonal,
            *variances,
            window,
            stride,
            padding,
        )
        super().__init__(**stack.readout(flag("pooling", pooling), outputs))


class MLP(Network):
    """A fully connected network of any depth: ``f = a . phi(W_L ... phi(W_1 x))``.

    - ``d``, ``widths``: the numbers of inputs and of each layer's units. None stays a symbol.
    - ``activation``: phi, as for ``FCN``.
    - ``var_w``, ``var_a``: the variances of each W and of a, times their fan-in.
    - ``var_b``: a bias of that variance on every layer and on the output.
    - ``residual``: ``z -> z + W phi(z)`` in each layer after the first; the widths must be equal.
    - ``outputs``: that many outputs, each with its own readout.
    - ``orthogonal``: each hidden layer's matrix is orthogonal, as in ``fc.weights``. The readout
      and the biases stay Gaussian.

    >>> fc.MLP(3, (5,), orthogonal=True)
    Network(
      z1[c] = Sum(w1[c, j]*x[j], (j, 0, 2)); w1 ~ Orthogonal(variance=1/3)
      f = Sum(tanh(z1[c])*a[c], (c, 0, 4)); a ~ N(0, 1/5)
    )
    """

    def __init__(
        self,
        d: Size | None = None,
        widths: Sequence[Size | None] = (None, None),
        *,
        activation: ActivationLike = "tanh",
        var_w: Scalar = 1,
        var_a: Scalar = 1,
        var_b: Scalar | None = None,
        residual: bool = False,
        outputs: Size | None = None,
        orthogonal: bool = False,
    ) -> None:
        below = (size_or_symbol("d", d),)
        stack = _Stack([], below, widths, activation, residual, orthogonal, var_w, var_a, var_b)
        super().__init__(**stack.readout(False, outputs))


class _Axis(NamedTuple):
    """The ``place`` that a filter reads, a mask for the ``inside``, and the windows' count."""

    place: sp.Expr
    inside: sp.Expr
    positions: sp.Expr


def _axis(place: sp.Expr, length: sp.Expr, window: Size, stride: Size, padding: str) -> _Axis:
    if padding == "valid":
        return _Axis(place, sp.S.One, sp.floor((length - window) / stride) + 1)
    positions = sp.floor((length - 1) / stride) + 1
    if padding == "circular":
        return _Axis(sp.Mod(place, length), sp.S.One, positions)
    zeros = sp.Max((positions - 1) * stride + window - length, 0)
    if zeros == 0:
        return _Axis(place, sp.S.One, positions)
    place -= sp.floor(zeros / 2)
    inside = sp.Heaviside(place, 1) * sp.Heaviside(length - 1 - place, 1)
    return _Axis(sp.Mod(place, length), inside, positions)


class _Stack:
    """Convolutional layers on a ``grid``. With no axes, they are fully connected."""

    def __init__(
        self,
        grid: list[sp.Expr],
        below: tuple[sp.Expr, ...],
        widths: Sequence[Size | None],
        activation: ActivationLike,
        residual: bool,
        orthogonal: bool,
        var_w: Scalar,
        var_a: Scalar,
        var_b: Scalar | None,
        window: Size = 1,
        stride: Size = 1,
        padding: str = "valid",
    ) -> None:
        var_w, self._var_a = as_variance("var_w", var_w), as_variance("var_a", var_a)
        self._var_b = None if var_b is None else as_variance("var_b", var_b)
        self._activation, sizes = activation, hidden_widths(widths)
        if flag("residual", residual):
            if len({*widths} - {None}) > 1:
                raise ValueError(f"residual=True needs equal widths, not {widths!r}.")
            sizes = [next((n for n in sizes if n.is_number), sizes[0])] * len(sizes)
        at, offsets = _POSITIONS[: len(grid)], _OFFSETS[: len(grid)]
        self._steps: dict[sp.Indexed, sp.Expr] = {}
        z: Any = None
        for number, width in enumerate(sizes, start=1):
            axes = [
                _axis(stride * i + offset, n, window, stride, padding)
                for i, offset, n in zip(at, offsets, grid, strict=True)
            ]
            places, inside = [axis.place for axis in axes], sp.Mul(*(axis.inside for axis in axes))
            fan_in, summed_over = (*below, *[window] * len(grid)), (*[j] * len(below), *offsets)
            if z is None:
                source = inputs("x", (*grid, *below))[*places, *[j] * len(below)]
            else:
                source = activate(activation, z[j, *places])
            grid = [axis.positions for axis in axes]
            if any(n.is_nonpositive for n in grid):
                raise ValueError(
                    f"size is too small for {len(sizes)} layers of this window and stride; use "
                    "fewer layers, or padding='same'."
                )
            variance = var_w / sp.Mul(*fan_in)
            w = weights(f"w{number}", (width, *fan_in), variance=variance, orthogonal=orthogonal)
            value = _total(inside * w[c, *summed_over] * source, summed_over, fan_in)
            value += self._bias(f"b{number}", (width,), (c,))
            value += z[c, *at] if residual and z is not None else 0
            z, below = Activity(f"z{number}", (width, *grid)), (width,)
            self._steps[z[c, *at]] = value
        self._top = z[c, *at]

    def _bias(self, name: str, shape: tuple, indices: tuple) -> Scalar:
        if self._var_b is None:
            return 0
        return weights(name, shape or (1,), variance=self._var_b)[indices or 0]

    def readout(self, pooling: bool, outputs: Size | None) -> dict[str, Any]:
        """The arguments of ``Network``."""
        head, count, output = _heads(outputs)
        indices, shape = self._top.indices, self._top.base.shape
        own = 1 if pooling else len(indices)
        a = weights("a", (*count, *shape[:own]), variance=self._var_a / sp.Mul(*shape[:own]))
        term = a[*head, *indices[:own]] * activate(self._activation, self._top)
        f = _total(term, indices, shape) / sp.Mul(*shape[own:]) + self._bias("b_out", count, head)
        return {"expr": f, "output": output, "where": self._steps}


class Attention(Network):
    """One layer of softmax attention, averaged over the tokens, and a readout.

    - ``T``, ``d``, ``heads``: the numbers of tokens, of entries in a token, and of heads. A size
      that is left out stays a symbol.
    - ``size``: the length of a head's queries, keys and values. Its scores are
      ``q . k / sqrt(size)``.
    - ``var_w``, ``var_a``: their weights have the variance ``var_w / d``, and the readout's
      ``var_a / (heads size)``.
    - ``outputs``: that many outputs, each with its own readout.

    >>> [(w.name, w.shape) for w in fc.Attention(T=5, d=4, heads=2, size=3).weights]
    [('a', (2, 3)), ('w_K', (2, 3, 4)), ('w_Q', (2, 3, 4)), ('w_V', (2, 3, 4))]
    """

    def __init__(
        self,
        T: Size | None = None,
        d: Size | None = None,
        heads: Size | None = None,
        *,
        size: Size = 1,
        var_w: Scalar = 1,
        var_a: Scalar = 1,
        outputs: Size | None = None,
    ) -> None:
        T, d, H = size_or_symbol("T", T), size_or_symbol("d", d), size_or_symbol("H", heads)
        size, x = as_size("size", size), inputs("x", (T, d))
        var_w, var_a = as_variance("var_w", var_w), as_variance("var_a", var_a)
        query, key, value = tensors = [Activity(name, (H, size, T)) for name in ("Q", "K", "V")]
        steps = {}
        for tensor in tensors:
            w = weights(f"w_{tensor.name}", (H, size, d), variance=var_w / d)
            steps[tensor[h, r, t]] = _total(w[h, r, s] * x[t, s], [s], [d])

        def weight(token: sp.Symbol) -> sp.Expr:
            return sp.exp(_total(query[h, j, t] * key[h, j, token], [j], [size]) / sp.sqrt(size))

        head, count, output = _heads(outputs)
        a = weights("a", (*count, H, size), variance=var_a / (H * size))
        term = a[*head, h, r] * weight(u) / _total(weight(c), [c], [T]) * value[h, r, u]
        f = _total(term, [h, r, t, u], [H, size, T, T]) / T
        super().__init__(f, output=output, where=steps)
