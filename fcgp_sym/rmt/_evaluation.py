"""From values of the parameters to the physical solution and its traces."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import Dyson, Letter, Pencil, joint_spectrum
from .._base.checks import exact
from .._base.errors import ConvergenceError
from .._base.precision import mp, to_mpf
from .._codegen.scalar import lambdify
from .._numerics.roots import to_digits
from ._newton import FixedPoint
from ._physical import NumericPencil, physical_start

_JITTER = 1e-13
_TRUSTED_GAIN = 1e3
_DIGITS_OF_ZERO = 330  # below this, relative to its terms, a sum is zero in any float

_compiled = lru_cache(maxsize=256)(lambdify)


def read_values(values: Any, parameters: tuple[sp.Symbol, ...]) -> list[np.ndarray]:
    """The value of each parameter, found by symbol or by name, as broadcast arrays of objects."""
    if not isinstance(values, Mapping | None):
        raise ValueError(f"values must be a dict from symbols to numbers, not {values!r}.")
    by_name = {str(key): value for key, value in (values or {}).items()}
    if missing := [p.name for p in parameters if p.name not in by_name]:
        raise ValueError(f"values lacks {', '.join(missing)}; give a number for each symbol.")
    arrays = [np.asarray(by_name[p.name], dtype=object) for p in parameters]
    try:
        return list(np.broadcast_arrays(*arrays))
    except ValueError:
        shapes = ", ".join(f"{p} {a.shape}" for p, a in zip(parameters, arrays, strict=True))
        raise ValueError(f"The arrays in values do not broadcast together: {shapes}.") from None


def _number(symbol: sp.Symbol, value: Any) -> tuple[sp.Expr, sp.Expr]:
    """The exact real and imaginary parts of a parameter's value."""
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
    return real, imag


class Problem:
    """A pencil and its fixed point, ready to take numbers."""

    def __init__(self, pencil: Pencil, system: Dyson) -> None:
        self.pencil, self.system = pencil, system
        self.matrices = list(dict.fromkeys(letter.matrix for letter, _, _ in pencil.random))
        groups = {
            "sizes": [*pencil.sizes, *(size for m in self.matrices for size in m.shape)],
            "variances": [matrix.variance for matrix in self.matrices],
            "pencil": pencil.constant.values(),
            "random": pencil.random.values(),
            "Z": system.constant.values(),
            "H": system.self_energy.values(),
            "outputs": [c for o in system.outputs for c in (o.offset, *o.coefficients.values())],
        }
        self.scalars = tuple(dict.fromkeys(e for group in groups.values() for e in group))
        self.places = {key: [self.scalars.index(e) for e in group] for key, group in groups.items()}
        eigenvalues = tuple(covariance.eigenvalue for covariance in pencil.covariances)
        free = set().union(*(scalar.free_symbols for scalar in self.scalars)) - set(eigenvalues)
        self.parameters = tuple(sorted(free, key=str))
        self.arguments = self.parameters + eigenvalues
        self.spectrum = joint_spectrum(pencil.covariances)
        self.float_spectrum = np.array([[w, *values] for w, values in self.spectrum], dtype=float).T
        self.compiled("numpy")  # now, so that the first evaluation is as fast as the rest

    def compiled(self, backend: str) -> Callable[..., Any]:
        return _compiled(self.arguments, self.scalars, backend)

    def matrix(self, entries: Mapping[Any, Any], rows: np.ndarray, order: int) -> np.ndarray:
        Z = np.zeros((rows.shape[1], order, order), dtype=rows.dtype)
        for (i, j), row in zip(entries, rows, strict=True):
            Z[:, i, j] = row
        return Z


class Solution:
    """The physical solution at one set of values."""

    def __init__(self, problem: Problem, values: list[Any]) -> None:
        self.problem = problem
        self.values = [_number(*pair) for pair in zip(problem.parameters, values, strict=True)]
        floats = [complex(real, imag) if imag else float(real) for real, imag in self.values]
        self.weights, *eigenvalues = problem.float_spectrum
        with np.errstate(all="ignore"):
            table = np.array(problem.compiled("numpy")(*floats, *eigenvalues))
        self.table = table.reshape(len(problem.scalars), -1)
        self.is_complex = np.iscomplexobj(table)
        self._check()

    def _check(self) -> None:
        problem, table = self.problem, self.table
        for key, wanted in (("sizes", "positive"), ("variances", "zero or positive")):
            for k in problem.places[key]:
                value = table[k, 0]
                if value.imag or not value.real >= 0 or (value == 0 and key == "sizes"):
                    raise ValueError(
                        f"values must make the {key} {wanted}, but {problem.scalars[k]} is {value}."
                    )
        for scalar, row in zip(problem.scalars, table, strict=True):
            if not np.isfinite(row).all():
                raise ValueError(
                    f"expr is singular or undefined at these values: its coefficient {scalar} is "
                    "not finite. Change the values, or add a ridge."
                )

    @cached_property
    def pencil(self) -> NumericPencil:
        problem, pencil = self.problem, self.problem.pencil
        number = dict(zip(problem.scalars, self.table[:, 0], strict=True))
        summed = {
            Letter(matrix, transposed): (number[matrix.variance] * number[size]).real
            for matrix in problem.matrices
            for transposed, size in ((True, matrix.rows), (False, matrix.cols))
        }
        Z = problem.matrix(pencil.constant, self.table[problem.places["pencil"]], len(pencil.sizes))
        random = {place: number[c] for place, c in pencil.random.items()}
        return NumericPencil(Z, self.weights, random, summed)

    @cached_property
    def start(self) -> np.ndarray:
        """A start for Newton's method that leads to the physical root."""
        copies = self.problem.system.order // self.pencil.order
        return np.kron(np.eye(copies), physical_start(self.pencil))

    def _solve(self, table: np.ndarray, weights: np.ndarray, start: np.ndarray) -> Any:
        """Return G, the resolvent at each eigenvalue, and the terms of each trace; or None."""
        problem, system = self.problem, self.problem.system
        Z = problem.matrix(system.constant, table[problem.places["Z"]], system.order)
        point = FixedPoint(Z, weights, list(system.self_energy), table[problem.places["H"], 0])
        u = point.newton(point.unknowns(start).astype(table.dtype), 40 + system.order)
        if u is None:
            return None
        g = point.resolvent(u)
        G, factors = point.mean(g), iter(table[problem.places["outputs"], 0])
        terms = [
            [next(factors), *(next(factors) * G[entry] for entry in output.coefficients)]
            for output in system.outputs
        ]
        return G, g, terms

    def precise_values(self) -> list[Any]:
        numbers = (mp.mpc(to_mpf(real), to_mpf(imag)) for real, imag in self.values)
        return [number if number.imag else number.real for number in numbers]

    def in_mpmath(self) -> tuple[np.ndarray, np.ndarray, list[list[Any]]]:
        """Solve at mpmath's working precision."""
        values, function = self.precise_values(), self.problem.compiled("mpmath")
        spectrum = [[mp.mpf(to_mpf(x)) for x in (w, *at)] for w, at in self.problem.spectrum]
        table = np.array([function(*values, *at) for _, *at in spectrum], dtype=object).T
        solved = self._solve(table, np.array([w for w, *_ in spectrum]), self.start)
        if solved is None:
            raise ConvergenceError(
                "Newton's method did not converge on the physical root; expr may be nearly "
                "singular at these values."
            )
        return solved

    def to_digits(self, compute: Callable[[], list[Any]], dps: int | None) -> list[Any]:
        """The numbers from ``compute``, right to ``dps`` digits, and complex if a value is."""
        return to_digits(lambda: [*map(mp.mpc if self.is_complex else mp.mpf, compute())], dps)

    def trace(self, dps: int | None) -> Any:
        """The first trace. Floats are kept only if a jitter of the coefficients barely moves it."""
        if dps is None and (solved := self._solve(self.table, self.weights, self.start)):
            G, _, (terms,) = solved
            value, moves = np.sum(terms), [_JITTER * sum(map(abs, terms))]
            for jitter in np.random.default_rng(0).normal(0, _JITTER, (2, *self.table.shape)):
                again = self._solve(self.table * (1 + jitter), self.weights, G)
                moves.append(abs(sum(again[2][0]) - value) if again else np.inf)
            if max(moves) <= _TRUSTED_GAIN * _JITTER * abs(value):
                return value.item()
        return self.to_digits(lambda: [self._sum()], dps)[0]

    def _sum(self) -> Any:
        for extra in (0, _DIGITS_OF_ZERO):
            with mp.extradps(extra):
                (terms,) = self.in_mpmath()[2]
                if abs(sum(terms)) > 1e10 * mp.eps * sum(map(abs, terms)):
                    return sum(terms)
        return mp.mpf(0)
