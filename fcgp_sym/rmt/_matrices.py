"""The matrices that users build expressions from."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import ComplexGaussian, CovarianceMatrix, Gaussian, Orthogonal, Unitary
from .._base.checks import plain, positive, rationalise


def gaussian(
    name: str, rows: Any, cols: Any, *, variance: Any = 1, field: str = "real"
) -> sp.MatrixExpr:
    """A SymPy matrix of independent N(0, variance) entries, "real" or "complex" by ``field``.

    Sizes and variance are numbers or SymPy expressions. Matrices with different names are
    independent. For a variance profile, ``rows`` and ``cols`` list the sizes of the blocks and
    ``variance`` is the table of their variances; the result is a ``BlockMatrix``. A complex entry
    has ``E |x|^2 = variance`` and ``E x^2 = 0``.

    >>> Z = fc.rmt.gaussian("Z", 100, 100, variance=1 / 200, field="complex")
    >>> np.round(fc.rmt.spectrum(Z + Z.adjoint()).edges, 4)
    array([-2.,  2.])
    """
    kind = Gaussian if _is_real(field) else ComplexGaussian
    if np.ndim(np.asarray(rows, dtype=object)) or np.ndim(np.asarray(cols, dtype=object)):
        return _profile(_name(name), rows, cols, variance, field)
    return kind(
        _name(name),
        _scalar("rows", rows),
        _scalar("cols", cols),
        _scalar("variance", variance, or_zero=True),
    )


def haar(name: str, n: Any, *, field: str = "real") -> sp.MatrixSymbol:
    """A uniformly random n by n matrix: orthogonal if ``field`` is "real", unitary if "complex".

    The size is a number or a SymPy expression. Matrices with different names are independent.

    A slice truncates it, as it does any expression. Its ends may be symbols, and its step is 1. If
    one side is cut at two symbols, their order must follow from the formulas, as for k and k + j.

    >>> corner = fc.rmt.haar("U", 100)[:80, :50]
    >>> np.round(fc.rmt.spectrum(corner * corner.T).atoms, 4).tolist()
    [[0.0, 0.375], [1.0, 0.375]]
    """
    size = _scalar("n", n)
    return (Orthogonal if _is_real(field) else Unitary)(_name(name), size, size)


def _is_real(field: str) -> bool:
    if not isinstance(field, str) or field not in ("real", "complex"):
        raise ValueError(f"field must be 'real' or 'complex', not {field!r}.")
    return field == "real"


def _profile(name: str, rows: Any, cols: Any, variance: Any, field: str) -> sp.BlockMatrix:
    rows, cols = (np.asarray(sizes, dtype=object).ravel() for sizes in (rows, cols))
    table = np.asarray(plain(variance), dtype=object)
    if not rows.size * cols.size or table.shape not in ((), (len(rows), len(cols))):
        raise ValueError(
            f"variance must be one number or a {len(rows)} by {len(cols)} table, with an entry for "
            f"each block, not of shape {table.shape}."
        )
    table = np.broadcast_to(table, (len(rows), len(cols)))
    return sp.BlockMatrix(
        [
            [
                gaussian(f"{name}_{i + 1},{j + 1}", r, c, variance=table[i, j], field=field)
                for j, c in enumerate(cols)
            ]
            for i, r in enumerate(rows)
        ]
    )


def covariance(
    name: str, size: Any, spectrum: Iterable[Any], *, weights: Iterable[Any] | None = None
) -> sp.MatrixSymbol:
    """A deterministic covariance matrix with the eigenvalues ``spectrum``.

    Each eigenvalue fills a share of the diagonal in proportion to its weight, in the order given,
    so covariances commute. They may be raised to any power, as in ``Sigma ** Rational(1, 2)``.
    Beside a fixed matrix or across blocks, the shares are rounded to whole rows.

    >>> Sigma = fc.rmt.covariance("Sigma", 100, [1, 5], weights=[3, 1])
    >>> fc.rmt.trace(Sigma).evaluate()
    2.0
    """
    values = _numbers("spectrum", spectrum)
    shares = [sp.S.One] * len(values) if weights is None else _numbers("weights", weights)
    if len(shares) != len(values) or not any(shares):
        raise ValueError(
            f"weights must have one entry for each of the {len(values)} eigenvalues, not all zero."
        )
    total = sum(shares)
    pairs = [pair for pair in zip(values, shares, strict=True) if pair[1]]
    runs = [
        (value, sum(s for _, s in run) / total) for value, run in groupby(pairs, lambda p: p[0])
    ]
    size = _scalar("size", size)
    return CovarianceMatrix(_name(name), size, size, *zip(*runs, strict=True))


def _name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError(f"name must be a string such as 'X', not {name!r}.")
    return name


def _scalar(name: str, value: Any, *, or_zero: bool = False) -> sp.Expr:
    if isinstance(value, sp.Expr) and value.free_symbols and not value.is_Matrix:
        return rationalise(value)
    return positive(name, value, or_zero=or_zero)


def _numbers(name: str, values: Any) -> list[sp.Expr]:
    values = plain(values)
    array = np.asarray(list(values) if isinstance(values, Iterable) else values, dtype=object)
    if array.ndim != 1 or not array.size:
        raise ValueError(
            f"{name} must be a list of one or more numbers, not of shape {array.shape}."
        )
    return [positive(f"Each entry of {name}", value, or_zero=True) for value in array]
