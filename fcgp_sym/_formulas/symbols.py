"""The two kinds of tensor that a network's formula is written in."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import sympy as sp

from .._base.checks import exact, flag, rationalise, symbolic

Size: TypeAlias = int | sp.Expr
Scalar: TypeAlias = float | sp.Expr
Shape: TypeAlias = Size | Sequence[Size]


def as_size(name: str, value: Size) -> sp.Expr:
    """Return a positive integer or a symbolic size."""
    size = value if isinstance(value, sp.Expr) and not value.is_number else exact(name, value)
    if size.is_integer is False or size.is_positive is False or isinstance(value, bool):
        raise ValueError(f"{name} must be a positive integer or a SymPy symbol, not {value!r}.")
    return size


def as_variance(name: str, value: Scalar) -> sp.Expr:
    """Return a non-negative number or a symbolic variance."""
    symbolic = isinstance(value, sp.Expr) and not value.is_number
    variance = rationalise(value) if symbolic else exact(name, value)
    if variance.is_negative or variance.has(sp.Indexed):
        raise ValueError(
            f"{name} must be one non-negative number or symbolic expression, not {value!r}."
        )
    return variance


class _Tensor(sp.IndexedBase):
    """An indexed base that insists on its rank."""

    def __getitem__(self, indices: Any, **options: Any) -> sp.Indexed:
        count = len(indices) if isinstance(indices, tuple | list | sp.Tuple) else 1
        if count != len(self.shape):
            raise ValueError(
                f"{self.name} has shape {self.shape}: give it {len(self.shape)} indices, "
                f"not {count}."
            )
        checked = symbolic(f"an index of {self.name}", indices)
        return super().__getitem__(
            tuple(checked) if isinstance(checked, sp.Tuple) else checked, **options
        )


def _shape(name: str | sp.Symbol, shape: Shape) -> sp.Tuple:
    if not isinstance(name, str | sp.Symbol):
        raise ValueError(f"name must be a string, not {name!r}.")
    sizes = shape if isinstance(shape, tuple | list | sp.Tuple) else (shape,)
    return sp.Tuple(*(as_size(f"each size in the shape of {name}", size) for size in sizes))


class Inputs(_Tensor):
    """One data point."""

    def __new__(cls, label: str | sp.Symbol, shape: Shape) -> "Inputs":
        return super().__new__(cls, label, _shape(label, shape), real=True)


class Weights(_Tensor):
    """Independent Gaussian weights of mean zero.

    The variance is one of the SymPy arguments, so it follows substitution, hashing and pickling.
    """

    orthogonal = False

    def __new__(cls, label: str | sp.Symbol, shape: Shape, variance: Scalar) -> "Weights":
        tensor = super().__new__(cls, label, _shape(label, shape), real=True)
        tensor._args += (as_variance(f"the variance of {label}", variance),)
        return tensor

    @property
    def variance(self) -> sp.Expr:
        return self.args[2]


class OrthogonalWeights(Weights):
    """A corner of a Haar orthogonal matrix, scaled so that each entry has the variance.

    Its rows are the first axis, and its columns all the others together.
    """

    orthogonal = True

    @property
    def dimension(self) -> sp.Expr:
        """The size of that Haar matrix: the longer side."""
        return sp.Max(self.shape[0], sp.Mul(*self.shape[1:]))


def weights(
    name: str, shape: Shape, *, variance: Scalar = 1, orthogonal: bool = False
) -> Weights | sp.Indexed:
    """Declare a tensor of random weights, which are independent and Gaussian by default.

    - ``name``: how the tensor prints, and its key in a dict of weights.
    - ``shape``: its sizes, as integers or symbols. ``()`` gives one weight, used without an index.
    - ``variance``: that of each entry, as a number or a formula. The mean is zero; for another, add
      it in the network's formula, as ``w[c, s] + mean``. The theories leave out a tensor of
      variance zero.
    - ``orthogonal``: makes the tensor a uniformly random matrix whose rows are orthogonal and of
      equal length, or its columns if those are fewer. Each entry keeps the ``variance``. As in
      ``torch.nn.init.orthogonal_``, the rows are the first axis, and all other axes are flattened.
      So a vector is uniform on a sphere, and a single weight is a random sign.

    Returns a SymPy tensor, to be indexed from zero.

    >>> w, x = fc.weights("w", (3,), variance=1 / 3), fc.inputs("x", (3,))
    >>> s = sp.Symbol("s", integer=True)
    >>> fc.Network(sp.tanh(sp.Sum(w[s] * x[s], (s, 0, 2))))
    Network(tanh(Sum(w[s]*x[s], (s, 0, 2))); w ~ N(0, 1/3))
    """
    kind = OrthogonalWeights if flag("orthogonal", orthogonal) else Weights
    return kind(name, (1,), variance)[0] if shape == () else kind(name, shape, variance)


def inputs(name: str, shape: Shape) -> Inputs | sp.Indexed:
    """Declare the network's input: one data point. A formula has one such tensor.

    - ``name``: how the tensor prints.
    - ``shape``: that of one point, as integers or symbols. ``()`` gives a scalar, used without an
      index.

    Returns a SymPy tensor, to be indexed from zero.

    >>> x = fc.inputs("x", (2,))
    >>> net = fc.Network(fc.weights("w", ()) * x[0] * x[1])
    >>> net([[2, 3]], {"w": 10})
    array([60.])
    """
    return Inputs(name, (1,))[0] if shape == () else Inputs(name, shape)
