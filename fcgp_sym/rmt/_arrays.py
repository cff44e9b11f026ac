"""The values that users give, and matrix expressions on arrays."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.matrices.expressions.slice import MatrixSlice

from .._algebra.pencil import CovarianceMatrix, Ginibre, RandomMatrix
from .._base.checks import exact, fits_in_memory, plain, real_array

Number = Callable[[sp.Expr], Any]


class Array(NamedTuple):
    """A fixed matrix, by content, so that its decomposition can be cached.

    A diagonal one keeps only its diagonal. ``digits`` has the entries that floats would round.
    """

    shape: tuple[int, ...]
    diagonal: bool
    data: bytes
    digits: tuple[tuple[float, sp.Expr], ...] = ()

    @classmethod
    def of(cls, matrix: np.ndarray, given: Iterable[Any] = ()) -> "Array":
        """From a matrix, or from a diagonal."""
        if matrix.shape == (len(matrix),) * 2 and not np.any(matrix - np.diag(matrix.diagonal())):
            matrix = matrix.diagonal()
        digits = tuple((float(x), exact("Each entry", x)) for x in {*given})
        shape = matrix.shape * (3 - matrix.ndim)
        return cls(shape, matrix.ndim == 1, matrix.astype(float).tobytes(), digits)

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.data).reshape(-1 if self.diagonal else self.shape)

    @property
    def matrix(self) -> np.ndarray:
        return np.diag(self.values) if self.diagonal else self.values


def fixed_symbols(*expressions: sp.Basic) -> tuple[sp.MatrixSymbol, ...]:
    """The matrices that need an array, in order of name."""
    found = set().union(*(expression.atoms(sp.MatrixSymbol) for expression in expressions))
    return tuple(
        sorted((x for x in found if not isinstance(x, RandomMatrix | CovarianceMatrix)), key=str)
    )


def named(values: Any) -> dict[str, Any]:
    if not isinstance(values, Mapping | None):
        raise ValueError(f"values must be a dict from symbols to numbers, not {values!r}.")
    return {str(key): value for key, value in (values or {}).items()}


def _array(symbol: sp.MatrixSymbol, value: Any) -> Array:
    array = real_array(f"values[{symbol}]", value)
    if array.ndim == 1 and 1 in symbol.shape:
        array = array[:, None] if symbol.cols == 1 else array[None]
    if array.ndim != 2 or not array.size:
        raise ValueError(
            f"values[{symbol}] must be a matrix, not of shape {array.shape}; for a diagonal one, "
            "pass np.diag of its entries."
        )
    given = np.asarray(plain(value))
    if given.dtype == np.float32 and array.shape == array.T.shape:
        return _from_single(Array.of(array))
    return Array.of(array, given.flat if given.dtype == object else ())


@lru_cache(maxsize=8)
def _from_single(array: Array) -> Array:
    """Give back the symmetry and the repeated eigenvalues that single precision has rounded away.

    Otherwise the zeros of a projection would be hundreds of tiny eigenvalues of either sign.
    """
    A, eps = array.matrix, np.finfo(np.float32).eps
    if array.diagonal or abs(A - A.T).max() > 10 * eps * abs(A).max():
        return array
    values, vectors = np.linalg.eigh(A := (A + A.T) / 2)
    rounding = 4 * eps * np.mean(values**2) ** 0.5
    runs = np.split(values, np.flatnonzero(np.diff(values) > rounding) + 1)
    equal = np.concatenate(
        [
            run
            if np.ptp(run) > 4 * rounding
            else np.full(len(run), run.mean() if abs(run.mean()) > rounding else 0)
            for run in runs
        ]
    )
    return Array.of(A if (equal == values).all() else vectors * equal @ vectors.T)


def read_values(
    values: Any, parameters: Iterable[sp.Symbol], matrices: Iterable[sp.MatrixSymbol] = ()
) -> tuple[list[np.ndarray], dict[sp.MatrixExpr, Array]]:
    """The parameters as broadcast arrays of objects, and the fixed matrices, by symbol or name.

    A size that is left out is read from the array of a matrix that has it.
    """
    by_name = named(values)
    if missing := [x.name for x in matrices if x.name not in by_name]:
        raise ValueError(
            f"values lacks {', '.join(missing)}; give an array for each MatrixSymbol, or make a "
            "random one with rmt.gaussian."
        )
    fixed = {x: _array(x, by_name[x.name]) for x in matrices}
    for matrix, array in fixed.items():
        for size, length in zip(matrix.shape, array.shape, strict=True):
            if size.is_Symbol:
                by_name.setdefault(size.name, length)
    if missing := [p.name for p in parameters if p.name not in by_name]:
        raise ValueError(f"values lacks {', '.join(missing)}; give a number for each symbol.")
    arrays = [np.asarray(plain(by_name[p.name]), dtype=object) for p in parameters]
    try:
        return list(np.broadcast_arrays(*arrays)), fixed
    except ValueError:
        shapes = ", ".join(f"{p} {a.shape}" for p, a in zip(parameters, arrays, strict=True))
        raise ValueError(f"The arrays in values do not broadcast together: {shapes}.") from None


def exact_value(symbol: sp.Symbol, value: Any) -> sp.Expr:
    """A parameter's exact value, real or complex."""
    name = f"values[{symbol}]"
    if isinstance(value, complex | np.complexfloating) or hasattr(value, "_mpc_"):
        parts = value.real, value.imag
    else:
        parts = value.as_real_imag() if isinstance(value, sp.Expr) else (value, 0)
    real, imag = (exact(name, part) for part in parts)
    if (imag and symbol.is_real) or (real < 0 and symbol.is_nonnegative):
        raise ValueError(
            f"{name} is {value}, against the assumptions of the symbol, which SymPy may have used; "
            f"declare it as Symbol('{symbol}')."
        )
    return real + sp.I * imag


def single_values(expr: sp.MatrixExpr, values: Any) -> dict[sp.Expr, Any]:
    """An exact number for each symbol of an expression, and an array for each fixed matrix."""
    symbols = sorted(expr.atoms(sp.Symbol), key=str)
    arrays, fixed = read_values(values, symbols, fixed_symbols(expr))
    pairs = zip(symbols, arrays, strict=True)
    return {x: exact_value(x, array[()]) for x, array in pairs} | fixed


def number_at(values: Mapping[sp.Expr, Any], scalar: sp.Expr | int) -> float:
    return float(exact(str(scalar), sp.Add(scalar).xreplace(values)))


def check_shapes(fixed: Mapping[sp.MatrixExpr, Array], number: Number) -> None:
    for matrix, array in fixed.items():
        if (wanted := tuple(map(number, matrix.shape))) != array.shape:
            raise ValueError(
                f"values[{matrix}] has the shape {array.shape}, but the sizes make {matrix} "
                f"{wanted[0]:g} by {wanted[1]:g}."
            )


def length(size: sp.Expr, number: Number) -> int:
    value = float(number(size))
    if value < 1 or value % 1:
        raise ValueError(f"values must make the size {size} a whole number here, not {value:g}.")
    return int(value)


def array_of(node: sp.MatrixExpr, fixed: Mapping[sp.MatrixExpr, Array], number: Number) -> Array:
    """The value of an expression in fixed matrices. A covariance's shares go to whole rows."""
    if node in fixed:
        return fixed[node]
    shape = [length(size, number) for size in node.shape]
    if isinstance(node, CovarianceMatrix):
        fits_in_memory(node.name, 4 * shape[0], "lower its size")
        spectrum, shares = (np.array(part, dtype=float) for part in node.args[3:])
        counts = np.diff(np.rint(shape[0] * shares.cumsum()).astype(int), prepend=0)
        return Array.of(np.repeat(spectrum, counts), node.args[3])
    fits_in_memory(str(node), 4 * shape[0] * shape[1], "lower its size")
    known = {x: array_of(x, fixed, number).matrix for x in node.atoms(sp.MatrixSymbol)}
    given = node if isinstance(node, sp.MatrixBase) else ()
    return Array.of(on_arrays(node, known, number), given)


def drawn(matrix: RandomMatrix, number: Number, generator: np.random.Generator) -> np.ndarray:
    """A sample of a random matrix."""
    shape = [length(size, number) for size in matrix.shape]
    entries = generator.normal(size=shape)
    if matrix.field == "complex":
        entries = (entries + 1j * generator.normal(size=shape)) / 2**0.5
    if isinstance(matrix, Ginibre):
        return entries * number(matrix.variance) ** 0.5
    # Gram and Schmidt's basis is uniform. LAPACK's differs from it by the phases on R's diagonal.
    Q, R = np.linalg.qr(entries)
    return Q * np.sign(R.diagonal())


def is_symmetric(A: np.ndarray) -> bool:
    """For a complex matrix, whether it is Hermitian."""
    return A.shape == A.T.shape and abs(A - A.conj().T).max() <= 1e-14 * len(A) * abs(A).max()


def eigenvalues(A: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(A) if is_symmetric(A) else np.linalg.eigvals(A)


def cleaned(values: np.ndarray, rounding: float = 0) -> np.ndarray:
    """Computed eigenvalues, with those that differ by rounding made equal, and zeros exact."""
    rounding = rounding or 4 * len(values) ** 0.5 * np.finfo(float).eps * abs(values).max()
    order = np.argsort(values)
    ordered = np.where(abs(values) <= rounding, 0, values)[order]
    group = np.cumsum(np.diff(ordered, prepend=ordered[0]) > rounding)
    result = np.empty_like(values)
    result[order] = (np.bincount(group, ordered) / np.bincount(group))[group]
    return result


def _power(node: sp.MatPow, base: np.ndarray, exponent: Any) -> np.ndarray:
    whole, scalar = exponent == int(exponent), base.shape[-1] == 1
    if whole and not scalar:
        if exponent < 0 and np.linalg.matrix_rank(base) < len(base):
            raise ValueError(f"expr is singular at these values: it inverts {node.base}.")
        return np.linalg.matrix_power(base, int(exponent))
    if scalar or is_symmetric(base):
        values, vectors = (base, None) if scalar else np.linalg.eigh(base)
        values = values if scalar else cleaned(values)
        if (whole or (values >= 0).all()) and (exponent > 0 or (values != 0).all()):
            return values**exponent if vectors is None else vectors * values**exponent @ vectors.T
    raise ValueError(
        f"expr has {node}, so values must make {node.base} symmetric with no negative eigenvalue, "
        "and not singular if the power is negative."
    )


def on_arrays(
    node: sp.MatrixExpr, known: Mapping[Any, np.ndarray], number: Number, size: Any = None
) -> np.ndarray:
    """Evaluate an expression, given some of its parts. With ``size=1`` those are eigenvalues."""
    if node in known:
        return known[node]
    if isinstance(node, sp.MatrixBase):
        return np.array(node, dtype=float)
    if isinstance(node, sp.Identity | sp.ZeroMatrix | sp.OneMatrix):
        rows, cols = (size or length(side, number) for side in node.shape)
        return np.eye(rows) if node.is_Identity else np.full((rows, cols), 1.0 - node.is_ZeroMatrix)

    def value(part: sp.MatrixExpr) -> np.ndarray:
        return on_arrays(part, known, number, size)

    if isinstance(node, sp.BlockMatrix):
        return np.block([[value(block) for block in row] for row in node.blocks.tolist()])
    if isinstance(node, MatrixSlice):
        rows, cols = (slice(*(int(number(x)) for x in cut)) for cut in node.args[1:])
        return value(node.parent)[rows, cols]
    if isinstance(node, sp.Transpose):
        return value(node.arg).mT
    if isinstance(node, sp.Adjoint):
        return value(node.arg).conj().mT
    if isinstance(node, sp.MatPow):
        return _power(node, value(node.base), number(node.exp))
    parts = [value(part) for part in node.args if part.is_Matrix]
    if isinstance(node, sp.MatAdd):
        return reduce(np.add, parts)
    return reduce(np.matmul, parts) * number(sp.Mul(*(x for x in node.args if not x.is_Matrix)))
