"""From values of the parameters to the physical solution and its traces.

A result in floats is solved again with slightly changed coefficients. If it moves too much, mpmath
takes over, and its precision rises until two runs agree.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.linalg import block_diag

from .._algebra.pencil import Ginibre, Pencil, dyson, joint_spectrum
from .._base.errors import ConvergenceError
from .._base.precision import mp, to_mpf, working
from .._codegen.scalar import lambdify
from .._numerics.roots import to_digits
from ._arrays import Array, check_shapes, exact_value, fixed_symbols, number_at, read_values
from ._basis import Basis, Frame
from ._layout import Cells, Dense
from ._newton import FixedPoint
from ._physical import NumericPencil, physical_start

_JITTER = 1e-13
_TINY = np.finfo(float).tiny
_TRUSTED_GAIN = 1e3
_DENSE_GAIN = 1e9  # where mpmath would be too slow to take over
_MP_COST = 40**3
_DIGITS_OF_ZERO = 330  # below this, relative to its terms, a sum is zero in any float

_compiled = lru_cache(maxsize=256)(lambdify)


def _precise(value: sp.Expr) -> Any:
    real, imag = map(to_mpf, value.as_real_imag())
    return mp.mpc(real, imag) if imag else real


class Root(NamedTuple):
    """G and after it K, the resolvent in each cell, each trace's terms, and their equation."""

    G: np.ndarray
    g: np.ndarray
    terms: list[list[Any]]
    point: FixedPoint


class CompiledPencil:
    """A pencil and its fixed point, or that of its derivative ``by`` symbols, ready for numbers."""

    def __init__(self, pencil: Pencil, by: tuple[sp.Symbol, ...] = ()) -> None:
        self.pencil, self.by, self.system = pencil, by, dyson(pencil)
        for symbol in by:
            self.system = self.system.diff(symbol)
        letters = [letter for letter, _, _ in pencil.random]
        self.letters = list(dict.fromkeys([*letters, *(letter.adjoint() for letter in letters)]))
        self.matrices = list(dict.fromkeys(letter.matrix for letter in letters))
        leaves = {letter.matrix for letter, _, _ in pencil.fixed}
        self.symbols = fixed_symbols(*leaves)
        shaped = [*self.matrices, *sorted(sp.Tuple(*leaves).atoms(sp.MatrixSymbol), key=str)]
        system = self.system
        groups = {
            "sizes": [*pencil.sizes, *(size for m in shaped for size in m.shape)],
            "variances": [x.variance for x in self.matrices if isinstance(x, Ginibre)],
            "lengths beside a slice": pencil.margins,
            "weights": [letter.weight for letter in self.letters],
            "pencil": [*pencil.constant.values(), *pencil.fixed.values()],
            "random": pencil.random.values(),
            "Z": [*system.constant.values(), *system.fixed.values()],
            "H": system.self_energy.factors,
            "traced": [c for output in pencil.outputs for c in output.coefficients.values()],
            "outputs": [c for o in system.outputs for c in (o.offset, *o.coefficients.values())],
        }
        self.scalars = tuple(dict.fromkeys(e for group in groups.values() for e in group))
        self.places = {key: [self.scalars.index(e) for e in group] for key, group in groups.items()}
        eigenvalues = tuple(covariance.eigenvalue for covariance in pencil.covariances)
        # The symbols under a root, or at the ends of a slice, are parameters of no coefficient.
        self.inner = {x for x in sp.Tuple(*leaves).free_symbols if not x.is_Matrix}
        free = self.inner.union(*(scalar.free_symbols for scalar in self.scalars))
        self.parameters = tuple(sorted(free - set(eigenvalues), key=str))
        self.arguments = self.parameters + eigenvalues
        self.spectrum = joint_spectrum(pencil.covariances)
        self.float_spectrum = np.array([[w, *values] for w, values in self.spectrum], dtype=float).T
        self.compiled("numpy")  # now, so that the first evaluation is as fast as the rest

    def compiled(self, backend: str) -> Callable[..., Any]:
        return _compiled(self.arguments, self.scalars, backend)

    def read(self, values: Any) -> tuple[list[np.ndarray], dict[Any, Array]]:
        return read_values(values, self.parameters, self.symbols)

    def at(self, values: Any) -> "Solution":
        """The solution at values that must be single numbers."""
        arrays, fixed = self.read(values)
        if any(array.ndim for array in arrays):
            raise ValueError("values must hold single numbers here; only evaluate takes arrays.")
        return Solution(self, [array[()] for array in arrays], fixed)


class Solution:
    """The physical solution at one set of values. ``patient`` is as in ``physical_start``."""

    patient = False

    def __init__(self, problem: CompiledPencil, values: list[Any], fixed: Any = None) -> None:
        self.problem, self.fixed = problem, fixed or {}
        pairs = zip(problem.parameters, values, strict=True)
        self.values = {symbol: exact_value(symbol, value) for symbol, value in pairs}
        self.floats = [complex(x) if x.has(sp.I) else float(x) for x in self.values.values()]
        self.table = self._table(self.floats)
        self.is_complex = np.iscomplexobj(self.table)
        self._check()
        check_shapes(self.fixed, self.number)
        self.basis = None
        if not problem.pencil.commuting:
            self.basis = Basis(problem.pencil, self.fixed, self.number)

    def number(self, scalar: sp.Expr) -> float:
        return number_at(self.values, scalar)

    def _table(self, floats: list[complex] | np.ndarray) -> np.ndarray:
        """The scalars, with a column for each eigenvalue of the covariances."""
        problem = self.problem
        with np.errstate(all="ignore"):
            table = np.array(problem.compiled("numpy")(*floats, *problem.float_spectrum[1:]))
        return table.reshape(len(problem.scalars), -1)

    def _check(self) -> None:
        problem, table = self.problem, self.table
        for key in ("sizes", "variances", "lengths beside a slice"):
            wanted = "positive" if key == "sizes" else "zero or positive"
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
            if abs(row).max() < _TINY and scalar.xreplace(self.values).is_nonzero:
                row[:] = self.number(scalar)  # its terms cancel in floats
                if abs(row[0]) < _TINY:
                    raise ValueError(f"The coefficient {scalar} underflows; rescale the values.")

    @cached_property
    def frame(self) -> Frame:
        if self.basis:
            return self.basis.frame(self.number)
        return self._plain(self.problem.float_spectrum[0])

    def _plain(self, weights: np.ndarray) -> Frame:
        return Frame(Cells(np.repeat(weights[:, None], len(self.problem.pencil.sizes), 1)), {})

    @property
    def cost(self) -> int:
        """Roughly the operations in one inverse of the pencil."""
        layout = self.frame.layout
        return len(layout.weights) * len(layout.owner) ** (3 if isinstance(layout, Dense) else 2)

    def precise(self) -> tuple[np.ndarray, Frame]:
        """The table and the frame at the working precision."""
        problem = self.problem
        values, function = [*map(_precise, self.values.values())], problem.compiled("mpmath")
        table = [function(*values, *map(to_mpf, at)) for _, at in problem.spectrum]
        if self.basis:
            frame = self.basis.frame(lambda x: to_mpf(x.xreplace(self.values)), precise=True)
        else:
            frame = self._plain(np.array([to_mpf(weight) for weight, _ in problem.spectrum]))
        return np.array(table, dtype=object).T, frame

    def without_rounding(self) -> None:
        """Undo any decomposition of the fixed matrices, which is good only for floats."""
        if self.basis and not all(array.diagonal for array in self.basis.arrays.values()):
            self.basis = Basis(self.problem.pencil, self.fixed, self.number, exact=True)
            self.frame = self.basis.frame(self.number)
            if not self.fits_mpmath:
                raise ValueError(
                    "dps needs fixed matrices that are diagonal, or very small and under no root; "
                    "pass np.diag of the eigenvalues, or leave dps out."
                )

    @property
    def fits_mpmath(self) -> bool:
        roots = any(
            isinstance(letter.matrix, sp.MatPow) for letter, _, _ in self.problem.pencil.fixed
        )
        return not isinstance(self.frame.layout, Dense) or (self.cost <= _MP_COST and not roots)

    def _assemble(self, system: Any, rows: np.ndarray, frame: Frame) -> tuple[np.ndarray, Cells]:
        """Z and its layout, for the pencil or for a system that holds copies of it."""
        n = len(self.problem.pencil.sizes)
        layout = frame.layout.take(np.arange(getattr(system, "order", n)) % n)
        size, at = len(layout.owner), layout.slices
        Z = np.zeros((len(layout.weights), size, size), dtype=rows.dtype)
        for (*letter, i, j), row in zip([*system.constant, *system.fixed], rows, strict=True):
            block = (
                frame.letters[letter[0], i % n, j % n]
                if letter
                else np.eye(layout.dims[i], dtype=int)
            )
            Z[:, at[i], at[j]] += row[:, None, None] * block
        return Z, layout

    def numeric(self, table: np.ndarray, frame: Frame) -> NumericPencil:
        problem, pencil = self.problem, self.problem.pencil
        number = dict(zip(problem.scalars, table[:, 0], strict=True))
        rows = table[problem.places["weights"], 0]
        weights = {letter: row.real for letter, row in zip(problem.letters, rows, strict=True)}
        random = {place: number[c] for place, c in pencil.random.items()}
        Z, layout = self._assemble(pencil, table[problem.places["pencil"]], frame)
        return NumericPencil(Z, layout, random, weights)

    @cached_property
    def pencil(self) -> NumericPencil:
        return self.numeric(self.table, self.frame)

    @cached_property
    def start(self) -> np.ndarray:
        """A start for Newton's method that leads to the physical root."""
        return physical_start(self.pencil, self.patient)

    def _solve(
        self, table: np.ndarray, frame: Frame, near: np.ndarray | None = None
    ) -> Root | None:
        problem, system, n = self.problem, self.problem.system, len(self.problem.pencil.sizes)
        Z, layout = self._assemble(system, table[problem.places["Z"]], frame)
        energy = system.self_energy.with_factors(table[problem.places["H"], 0])
        point = FixedPoint(Z, layout, energy)
        if system.inverted:
            if near is None:
                copies, start = np.eye(system.order // n), self.start
                near = block_diag(np.kron(copies, start[:n, :n]), np.kron(copies, start[n:, n:]))
            u = point.newton(point.unknowns(near).astype(table.dtype), 40 + system.order)
            if u is None:
                return None
            g = point.resolvent(u)
        else:
            with np.errstate(all="ignore"):
                u, g = point.substitute(sorted(range(system.order), key=lambda i: (i % n, -i)))
        with np.errstate(all="ignore"):
            G, factors = point.image(u, g).state, iter(table[problem.places["outputs"], 0])
        terms = [
            [next(factors), *(next(factors) * G[entry] for entry in output.coefficients)]
            for output in system.outputs
        ]
        return Root(G, g, terms, point)

    @cached_property
    def root(self) -> Root | None:
        return self._solve(self.table, self.frame)

    def in_mpmath(self) -> Root:
        """Solve at the working precision."""
        if (solved := self._solve(*self.precise())) is None:
            raise ConvergenceError(
                "Newton's method did not converge on the physical root; expr may be nearly "
                "singular at these values."
            )
        return solved

    def to_digits(self, compute: Callable[[], list[Any]], dps: int | None) -> list[Any]:
        """The numbers from ``compute``, right to ``dps`` digits, and complex if a value is."""
        if self.problem.system.inverted:
            _ = self.start  # a singular expression is refused here, and not at each precision
        return to_digits(lambda: [*map(mp.mpc if self.is_complex else mp.mpf, compute())], dps)

    def _through(self, errors: np.ndarray) -> Any:
        """The error in the first trace that comes from these in G."""
        factors = self.table[self.problem.places["outputs"][1:], 0]
        entries = self.problem.system.outputs[0].coefficients
        return sum(errors[entry] * abs(c) for c, entry in zip(factors, entries, strict=False))

    def _error(self, root: Root) -> float:
        """The first trace's rounding error, from a jitter of the values and the coefficients."""
        value, generator = sum(root.terms[0]), np.random.default_rng(0)
        moves = [_JITTER * sum(map(abs, root.terms[0]))]
        for _ in range(2):
            table = self._table(self.floats * generator.normal(1, _JITTER, len(self.floats)))
            again = self._solve(
                table * generator.normal(1, _JITTER, table.shape), self.frame, root.G
            )
            moves.append(abs(sum(again.terms[0]) - value) if again else np.inf)
        if isinstance(self.frame.layout, Dense):  # no jitter of a coefficient probes a block's rank
            spread = root.point.spread(root.point.unknowns(root.G), root.g)
            moves.append(_JITTER * self._through(spread) / len(root.g[0]))
        return np.max(moves) * np.finfo(float).eps / _JITTER

    def estimate(self, accuracy: float) -> tuple[complex, float]:
        """The first trace and its error. It may be zero, and so have no relative ``accuracy``."""
        if not (root := self.root):
            return self.trace(None), 0
        value, error = np.sum(root.terms[0]).item(), self._error(root)
        if not error > accuracy * abs(value) or not self.fits_mpmath:
            return value, error
        with working(60):
            return type(value)(sum(self.in_mpmath().terms[0])), 1e-30 * min(error, 1 + abs(value))

    def trace(self, dps: int | None) -> Any:
        """The first trace. Floats are kept only if they are right to nearly their last digit."""
        if dps is not None:
            self.without_rounding()
        elif root := self.root:
            value, loss = np.sum(root.terms[0]), _TRUSTED_GAIN if self.fits_mpmath else _DENSE_GAIN
            if np.isfinite(value) and self._error(root) <= loss * np.finfo(float).eps * abs(value):
                return value.item()
        if not self.fits_mpmath:
            raise ConvergenceError(
                "Rounding leaves too few digits of this trace: expr is nearly singular, or its "
                "terms cancel. Raise the ridge, or take the traces of the terms one by one."
            )
        (value,) = self.to_digits(lambda: [self._sum()], dps)
        if dps is None and not np.isfinite(value):
            raise ValueError("The trace overflows a float; rescale the values, or pass dps.")
        return value

    def _sum(self) -> Any:
        for extra in (0, _DIGITS_OF_ZERO):
            with mp.extradps(extra):
                root = self.in_mpmath()
                (terms,), u = root.terms, root.point.unknowns(root.G)
                total, rounding = sum(terms), mp.eps * sum(map(abs, terms))
                if abs(total) < mp.eps**0.5 * self._through(0 * root.G + abs(root.G).max()):
                    # The entries of G may be what cancels.
                    errors = root.point.spread(u, root.g) * mp.eps + root.point.misfit(u, root.g)
                    rounding += self._through(errors)
                if abs(total) > 1e10 * rounding:
                    return total
        return mp.mpf(0)
