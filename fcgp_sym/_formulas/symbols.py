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
    """Declare a tensor of independent N(0, variance) weights, to be indexed from zero.

    Sizes and the variance may be symbolic. The shape ``()`` gives one weight, used without an
    index. For weights with a mean, add it in the formula: ``w[c, s] + mean``.

    ``orthogonal`` makes the tensor a uniformly random matrix whose rows are orthogonal and of equal
    length, or its columns if those are fewer. Each entry keeps the ``variance``. As in
    ``torch.nn.init.orthogonal_``, the rows are the first axis, and all other axes are flattened. So
    a vector is uniform on a sphere, and a single weight is a random sign.

    >>> w = fc.weights("w", (4, 2), variance=1 / 4, orthogonal=True)  # w' w = 1
    >>> w.orthogonal
    True
    """
    kind = OrthogonalWeights if flag("orthogonal", orthogonal) else Weights
    return kind(name, (1,), variance)[0] if shape == () else kind(name, shape, variance)


def inputs(name: str, shape: Shape) -> Inputs | sp.Indexed:
    """Declare one data point, to be indexed from zero; ``()`` gives a scalar input."""
    return Inputs(name, (1,))[0] if shape == () else Inputs(name, shape)
