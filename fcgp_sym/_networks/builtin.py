"""The built-in networks. Each is only a formula: a user's copy of it behaves the same."""

from collections.abc import Sequence
from typing import Any

import sympy as sp
from sympy import Sum

from .._formulas.activations import ActivationLike, formula
from .._formulas.activations import z as _z
from .._formulas.symbols import Scalar, Size, as_size, as_variance, inputs, weights
from .network import Network

i, j, c, s, t, k, m = sp.symbols("i j c s t k m", integer=True)


def size_or_symbol(name: str, value: Size | None) -> sp.Expr:
    return sp.Symbol(name, integer=True, positive=True) if value is None else as_size(name, value)


def hidden_widths(widths: Sequence[Size | None]) -> list[sp.Expr]:
    if isinstance(widths, str) or not isinstance(widths, Sequence) or not widths:
        raise ValueError(f"widths must list the hidden layers, such as (32, 16), not {widths!r}.")
    return [size_or_symbol(f"C{layer}", width) for layer, width in enumerate(widths, start=1)]


def _over(index: sp.Symbol, size: sp.Expr) -> tuple[sp.Symbol, int, sp.Expr]:
    return (index, 0, size - 1)


def activate(activation: ActivationLike, z: sp.Expr) -> sp.Expr:
    """Apply an activation, in any of its spellings."""
    return formula(activation).xreplace({_z: z})


class CNN(Network):
    """A CNN with one hidden layer: ``f = sum_ic a[i, c] phi(w_c . x_i)`` over the windows x_i.

    - ``N``, ``S``, ``C``: the numbers of windows, of entries in a window, and of channels. A size
      that is left out stays a symbol.
    - ``activation``: phi, as for ``FCN``.
    - ``var_a``, ``var_w``: ``a ~ N(0, var_a / (C N))`` and ``w ~ N(0, var_w / S)`` (Naveh & Ringel,
      Eqs. 12 and F.1).
    - ``stride``: the input is a line of ``(N - 1) stride + S`` entries, and window i starts at
      ``i stride``. Without it the input has shape ``(N, S)``.
    - ``var_b``: adds a bias of that variance to each channel and to the output.
    - ``pooling``: averages over the windows, with one readout weight ``N(0, var_a / C)`` a channel.
    - ``outputs``: that many outputs, each with its own readout.

    >>> net = fc.CNN(N=2, S=2, C=1, activation="relu", stride=1)
    >>> net([[1, 2, -5]], {"w": [[1, 1]], "a": [[1], [1]]})
    array([3.])
    """

    def __init__(
        self,
        N: Size | None = None,
        S: Size | None = None,
        C: Size | None = None,
        *,
        activation: ActivationLike,
        var_a: Scalar = 1,
        var_w: Scalar = 1,
        var_b: Scalar | None = None,
        stride: Size | None = None,
        pooling: bool = False,
        outputs: Size | None = None,
    ) -> None:
        N, S, C = size_or_symbol("N", N), size_or_symbol("S", S), size_or_symbol("C", C)
        var_a, var_w = as_variance("var_a", var_a), as_variance("var_w", var_w)
        K, head = ((), ()) if outputs is None else ((as_size("outputs", outputs),), (k,))
        w = weights("w", (C, S), variance=var_w / S)
        if stride is None:
            window = inputs("x", (N, S))[i, s]
        else:
            stride = as_size("stride", stride)
            window = inputs("x", ((N - 1) * stride + S,))[i * stride + s]
        if pooling:
            readout = weights("a", (*K, C), variance=var_a / C)[*head, c] / N
        else:
            readout = weights("a", (*K, N, C), variance=var_a / (C * N))[*head, i, c]
        z, offset = Sum(w[c, s] * window, _over(s, S)), 0
        if var_b is not None:
            var_b = as_variance("var_b", var_b)
            z += weights("b", (C,), variance=var_b)[c]
            offset = weights("b_out", K or (1,), variance=var_b)[head or 0]
        f = Sum(readout * activate(activation, z), _over(i, N), _over(c, C)) + offset
        super().__init__(f, output=_over(k, *K) if K else None)


class LinearCNN(CNN):
    """The linear CNN ``f = sum_ic a[i, c] w_c . x_i`` of Naveh & Ringel (Eq. 12).

    - ``N``, ``S``, ``C``: the numbers of windows, of entries in a window, and of channels. A size
      that is left out stays a symbol.
    - ``options``: those of ``CNN``, but for the activation.

    >>> [(w.name, w.shape, w.variance) for w in fc.LinearCNN(N=4, S=3).weights]
    [('a', (4, C), 1/(4*C)), ('w', (C, 3), 1/3)]
    """

    def __init__(
        self, N: Size | None = None, S: Size | None = None, C: Size | None = None, **options: Any
    ) -> None:
        super().__init__(N, S, C, activation="linear", **options)


class LinearCNN2D(Network):
    """The linear CNN on square images.

    - ``N``, ``S``, ``C``: there are N x N windows of S x S pixels, and C channels. A size that is
      left out stays a symbol.
    - ``stride``: the distance between windows, which is S by default.
    - ``var_a``, ``var_w``: the variances of the readout and of the filters, times their fan-in.

    >>> fc.LinearCNN2D(N=6, S=3, C=16, stride=1).input_shape
    (8, 8)
    """

    def __init__(
        self,
        N: Size | None = None,
        S: Size | None = None,
        C: Size | None = None,
        *,
        stride: Size | None = None,
        var_a: Scalar = 1,
        var_w: Scalar = 1,
    ) -> None:
        N, S, C = size_or_symbol("N", N), size_or_symbol("S", S), size_or_symbol("C", C)
        stride = S if stride is None else as_size("stride", stride)
        a = weights("a", (N, N, C), variance=as_variance("var_a", var_a) / (C * N**2))
        w = weights("w", (C, S, S), variance=as_variance("var_w", var_w) / S**2)
        x = inputs("x", 2 * ((N - 1) * stride + S,))
        z = Sum(w[c, s, t] * x[i * stride + s, j * stride + t], _over(s, S), _over(t, S))
        super().__init__(Sum(a[i, j, c] * z, _over(i, N), _over(j, N), _over(c, C)))


class FCN(Network):
    """A fully connected network with one hidden layer: ``f = sum_c a[c] phi(w_c . x)``.

    - ``d``, ``C``: the numbers of inputs and of hidden units. One that is left out stays a symbol.
    - ``activation``: phi, as a SymPy expression in one symbol, a function that returns one, a ufunc
      such as ``numpy.tanh``, or a name: "linear", "quadratic", "relu", "tanh", "erf", "sigmoid",
      "softplus", "gelu", "silu" or "elu".
    - ``var_a``, ``var_w``: ``a ~ N(0, var_a / C)`` and ``w ~ N(0, var_w / d)``. Mean-field scaling
      is ``var_a = 1 / C``.

    >>> net = fc.FCN(d=2, C=2, activation="relu")
    >>> net([[3, 4]], {"w": [[1, 0], [0, -1]], "a": [2, 2]})
    array([6.])
    """

    def __init__(
        self,
        d: Size | None = None,
        C: Size | None = None,
        *,
        activation: ActivationLike,
        var_a: Scalar = 1,
        var_w: Scalar = 1,
    ) -> None:
        d, C = size_or_symbol("d", d), size_or_symbol("C", C)
        a = weights("a", (C,), variance=as_variance("var_a", var_a) / C)
        w = weights("w", (C, d), variance=as_variance("var_w", var_w) / d)
        z = Sum(w[c, s] * inputs("x", (d,))[s], _over(s, d))
        super().__init__(Sum(a[c] * activate(activation, z), _over(c, C)))


class QuadraticFCN(Network):
    """The sum of squares ``f = sum_m (w_m . x)^2 - var_w |x|^2`` of Naveh & Ringel (Sec. IV.5).

    - ``d``, ``M``: the numbers of inputs and of hidden units. One that is left out stays a symbol.
    - ``var_w``: ``w ~ N(0, var_w / M)``, so that the prior's mean is zero.

    >>> fc.QuadraticFCN(d=2, M=1)([[1, 2]], {"w": [[1, 1]]})
    array([4.])
    """

    def __init__(self, d: Size | None = None, M: Size | None = None, *, var_w: Scalar = 1) -> None:
        d, M, var_w = size_or_symbol("d", d), size_or_symbol("M", M), as_variance("var_w", var_w)
        w = weights("w", (M, d), variance=var_w / M)
        x = inputs("x", (d,))
        hidden = Sum(Sum(w[m, s] * x[s], _over(s, d)) ** 2, _over(m, M))
        super().__init__(hidden - var_w * Sum(x[s] ** 2, _over(s, d)))


def _linear_layers(
    z: sp.Expr, size: sp.Expr, widths: Sequence[Size | None], var_w: Scalar, orthogonal: bool
) -> tuple[sp.Expr, sp.Symbol, sp.Expr]:
    """Apply linear layers to ``z``, indexed by s. Returns the result, its index and its size."""
    index = s
    for layer, width in enumerate(hidden_widths(widths), start=1):
        unit = sp.Symbol(f"c{layer}", integer=True)
        variance = as_variance("var_w", var_w) / size
        w = weights(f"w{layer}", (width, size), variance=variance, orthogonal=orthogonal)
        z, index, size = Sum(w[unit, index] * z, _over(index, size)), unit, width
    return z, index, size


class DeepLinearFCN(Network):
    """A deep linear network: ``f = a . W_L ... W_1 x``.

    - ``d``, ``widths``: the numbers of inputs and of each layer's units. None stays a symbol.
    - ``var_a``, ``var_w``: the variances of a and of each W, times their fan-in.
    - ``orthogonal``: makes each W orthogonal, as in ``fc.weights``.

    >>> [(w.name, w.shape) for w in fc.DeepLinearFCN(3, (8, None)).weights]
    [('a', (C2,)), ('w1', (8, 3)), ('w2', (C2, 8))]
    """

    def __init__(
        self,
        d: Size | None = None,
        widths: Sequence[Size | None] = (None, None),
        *,
        var_a: Scalar = 1,
        var_w: Scalar = 1,
        orthogonal: bool = False,
    ) -> None:
        d = size_or_symbol("d", d)
        z, unit, C = _linear_layers(inputs("x", (d,))[s], d, widths, var_w, orthogonal)
        a = weights("a", (C,), variance=as_variance("var_a", var_a) / C)
        super().__init__(Sum(a[unit] * z, _over(unit, C)))


class DeepLinearCNN(Network):
    """The same linear layers on each window x_i: ``f = sum_i a_i . W_L ... W_1 x_i``.

    - ``N``, ``S``, ``widths``: the numbers of windows, of entries in a window, and of each layer's
      channels. None stays a symbol.
    - ``var_a``, ``var_w``: the variances of a and of each W, times their fan-in.
    - ``orthogonal``: makes each W orthogonal, as in ``fc.weights``.

    >>> [(w.name, w.shape) for w in fc.DeepLinearCNN(4, 3, (8, 6)).weights]
    [('a', (4, 6)), ('w1', (8, 3)), ('w2', (6, 8))]
    """

    def __init__(
        self,
        N: Size | None = None,
        S: Size | None = None,
        widths: Sequence[Size | None] = (None, None),
        *,
        var_a: Scalar = 1,
        var_w: Scalar = 1,
        orthogonal: bool = False,
    ) -> None:
        N, S = size_or_symbol("N", N), size_or_symbol("S", S)
        z, unit, C = _linear_layers(inputs("x", (N, S))[i, s], S, widths, var_w, orthogonal)
        a = weights("a", (N, C), variance=as_variance("var_a", var_a) / (C * N))
        super().__init__(Sum(a[i, unit] * z, _over(i, N), _over(unit, C)))
