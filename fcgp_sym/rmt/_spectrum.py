"""The limiting spectrum of an expression: its bands, atoms and outliers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._algebra.pencil import RandomMatrix, linearize
from .._base.axes import axes
from .._base.checks import fits_in_memory, integer, plain, positive, real_array
from .._base.precision import handed_back, to_mpf, working
from .._base.progress import progress
from ._arrays import array_of, drawn, eigenvalues, length, number_at, on_arrays, single_values
from ._discrete import atoms_of, is_exact
from ._evaluation import CompiledPencil
from ._law import Law, not_real
from ._outliers import Outlier, outliers
from ._singular import refined
from ._support import Panel, Support, density_of
from ._trace import matrix_expression


class Atom(NamedTuple):
    """An eigenvalue that a share ``mass`` of all the eigenvalues have."""

    position: Any
    mass: Any


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of an expression for large sizes. Make it with ``rmt.spectrum``.

    - ``edges``: the ends of the bands in rising order, two for each; ``bands`` has them in pairs.
    - ``atoms``: a ``(position, mass)`` for each eigenvalue that a share of all eigenvalues have.
    - ``outliers``: a ``(position, overlap)`` for each eigenvalue that a part of low rank puts
      outside the bands. The overlap is the squared length of its eigenvector's projection on the
      directions of low rank. Outliers have no mass.

    An overlap is zero if those directions lie in another space, as a spike of B does for
    ``X.T * B * X``. One Haar matrix carries them along: in ``A + U * B * U.T``, a spike of B along
    v counts as ``U v``. For a product that is not symmetric, the overlap is the product of the left
    and the right eigenvector's projections.
    """

    edges: tuple[Any, ...]
    atoms: tuple[Atom, ...]
    outliers: tuple[Outlier, ...]
    _panels: tuple[Panel, ...] = field(repr=False)  # those with a density, counted from _shift
    _shift: float = field(repr=False)
    _expr: sp.MatrixExpr = field(repr=False)
    _values: dict[Any, Any] = field(repr=False)  # exact numbers, and the fixed matrices

    @property
    def bands(self) -> tuple[tuple[Any, Any], ...]:
        """The intervals on which the density is positive."""
        return tuple(zip(self.edges[::2], self.edges[1::2], strict=True))

    def density(self, x: ArrayLike) -> np.ndarray:
        """The density of the bands at the points x. It integrates to one minus the atoms' mass."""
        points = np.atleast_1d(real_array("x", x)) - self._shift
        return density_of(self._panels, points).reshape(np.shape(plain(x)))[()]

    def sample(self, draws: int = 1, *, seed: int = 0) -> np.ndarray:
        """The eigenvalues of sampled matrices of the given sizes, in a rising row for each draw."""
        number = partial(number_at, self._values)
        generator = np.random.default_rng(integer("seed", seed, minimum=0))
        matrices = sorted(self._expr.atoms(sp.MatrixSymbol), key=str)
        shapes = {x: [length(size, number) for size in x.shape] for x in matrices}
        longest = max([length(self._expr.rows, number), *map(max, shapes.values())])
        fits_in_memory("A sample", (len(matrices) + 5) * longest**2, "lower the sizes")
        random = [x for x in matrices if isinstance(x, RandomMatrix)]
        known = {x: array_of(x, self._values, number).matrix for x in matrices if x not in random}
        rows = []
        for _ in progress(range(integer("draws", draws)), desc="draws"):
            known |= {x: drawn(x, number, generator) for x in random}
            rows.append(eigenvalues(on_arrays(self._expr, known, self._scalar)).real)
        return np.sort(rows)

    def _scalar(self, scalar: sp.Expr) -> complex:
        value = sp.Add(scalar).xreplace(self._values)
        is_complex = value.is_finite and not value.is_real
        return complex(value) if is_complex else number_at(self._values, scalar)

    def plot(self, **options: Any) -> Any:
        """Draw the law over a sampled histogram; see ``plots.spectrum``."""
        return draw(self, **options)


def draw(law: Spectrum, *, draws: int = 5, bins: int = 60, seed: int = 0, ax: Any = None) -> Any:
    """Draw a result of ``rmt.spectrum`` over a histogram of eigenvalues at the sizes it was given.

    The line is the density. A dashed line marks each atom, whose eigenvalues the histogram leaves
    out, and a triangle each outlier. ``draws=0`` samples nothing. Returns the axes.
    """
    if not isinstance(law, Spectrum):
        raise ValueError(f"law must be a result of rmt.spectrum, not {type(law).__name__}.")
    bins, draws = integer("bins", bins), integer("draws", draws, minimum=0)
    sampled = law.sample(draws, seed=seed).ravel() if draws else np.empty(0)
    ax, heights = axes(ax), np.empty(0)
    atoms = np.array([float(atom.position) for atom in law.atoms])
    rounding = 1e-9 * np.ptp(sampled) + 1e-13 * abs(sampled).max() if draws else 0
    off = (abs(sampled[:, None] - atoms) > rounding).all(axis=1)
    if off.any():
        counts, cuts = np.histogram(sampled[off], bins)
        heights = counts / np.diff(cuts) / len(sampled)
        ax.stairs(heights, cuts, fill=True, color="0.8", label="sampled")
    # The points crowd towards the edges, as the density's changes do.
    shares = (1 - np.cos(np.pi * np.linspace(0, 1, 300))) / 2
    for k, (low, high) in enumerate(law.bands):
        x = float(low) + float(high - low) * shares
        density = law.density(x)
        heights = np.append(heights, density[(shares > 0.01) & (shares < 0.99)])
        ax.plot(x, np.ma.masked_invalid(density), color="C0", label=None if k else "limit")
    for x, mass in law.atoms:
        ax.axvline(
            float(x), color="C1", linestyle="dashed", label=f"atom of mass {float(mass):.3g}"
        )
    if law.outliers:
        x = np.array([outlier.position for outlier in law.outliers])
        ax.plot(x, 0 * x, "^", color="C3", clip_on=False, zorder=3, label="outliers")
    ax.set(xlabel="eigenvalue", ylabel="density", ylim=(0, 1.15 * heights.max(initial=0) or 1))
    ax.legend()
    return ax


def _check_digits(law: Law) -> None:
    """A decomposition in floats has no further digits, but the bulk needs none of a thin matrix."""
    if basis := law.solution.basis:
        thin, arrays = basis.sizes[basis.thin], basis.arrays.values()
        if not (
            law.solution.fits_mpmath and all(A.diagonal or min(A.shape) in thin for A in arrays)
        ):
            raise ValueError(
                "dps needs fixed matrices that are diagonal; pass np.diag of the eigenvalues, or "
                "leave dps out."
            )


def _of_fixed_matrices(expr: sp.MatrixExpr, values: Any, dps: int | None) -> Spectrum:
    solution = CompiledPencil(linearize(expr)).at(values)  # refuses what a trace would
    if solution.is_complex:
        raise not_real()
    at = single_values(expr, values)
    if dps is not None and not is_exact(expr):
        raise ValueError(
            "dps needs a random matrix in expr, or covariances alone; give the eigenvalues to "
            "rmt.covariance, or leave dps out."
        )
    with working((dps or 0) + 2):
        number = float if dps is None else to_mpf
        pairs = [tuple(map(number, pair)) for pair in atoms_of(expr, at).items()]
    atoms = tuple(Atom(*handed_back(pair)) for pair in pairs)
    return Spectrum((), atoms, (), (), 0.0, expr, at)


def spectrum(
    expr: sp.MatrixExpr,
    values: Mapping[Any, Any] | None = None,
    *,
    dps: int | None = None,
    max_rank: int | None = None,
    max_work: float | None = None,
) -> Spectrum:
    """The spectrum of an expression for large sizes: its density, edges, atoms and outliers.

    - ``expr``: as in ``trace``. Its spectrum must be real and bounded: that of a symmetric or
      Hermitian matrix, or of its product with a positive one.
    - ``values``: a number for each symbol, and an array for each fixed matrix.
    - ``dps``: give the edges and the atoms to that many digits.
    - ``max_rank``: parts up to this rank leave the bands as they are and may cause outliers. Such a
      part is a matrix with so few columns, or so few eigenvalues of a fixed matrix that stand apart
      from its others. The default is under half the square root of the size, and at most 10. With
      0, they keep their share of the mass, as narrow bands. So they do in ``trace``, ``density``
      and ``average`` of an expression.
    - ``max_work``: the most steps of the solver, past which it raises ``ConvergenceError``. The
      default is 10,000, and 300 more for each block of the pencil and distinct eigenvalue of a
      fixed matrix. A step in mpmath counts as many.

    Returns a ``Spectrum``. Its density may diverge, at an edge or inside a band.

    With a Haar matrix, a band or an atom of mass under 2e-8 can be missed, or under 1e-6 beside
    fixed matrices that do not commute. Near a divergence or a projection's atom, details finer than
    about 1e-3 of the spectrum need mpmath, which is slow, and a band narrower than about 1e-7 is
    taken for an atom. Without a random matrix, computed eigenvalues count as one if they differ by
    under 1e-11 of the largest.

    >>> X = fc.rmt.gaussian("X", 400, 100)
    >>> law = fc.rmt.spectrum(X * X.T / 100)
    >>> np.round(law.edges, 4).tolist(), np.round(law.atoms, 4).tolist()
    ([1.0, 9.0], [[0.0, 0.75]])
    """
    dps = None if dps is None else integer("dps", dps)
    max_rank = None if max_rank is None else integer("max_rank", max_rank, minimum=0)
    max_work = None if max_work is None else float(positive("max_work", max_work))
    if not matrix_expression(expr).has(RandomMatrix):
        return _of_fixed_matrices(expr, values, dps)
    law = Law(expr, values, max_rank)
    if dps is not None:
        _check_digits(law)
    support = Support(law, max_work)
    edges, masses = support.edges, support.atoms
    positions = {x: float(x + law.shift) for x in (*edges, *masses)}
    if dps is not None:
        for x in progress(positions, desc="edges"):
            position, mass = refined(law.stieltjes, law.precise, support.singular[x], dps + 3)
            with working(dps + 2):
                positions[x] = position + law.shift
                masses |= {x: +mass} if x in masses else {}
    return Spectrum(
        handed_back(tuple(positions[x] for x in edges)),
        tuple(Atom(*handed_back((positions[x], mass))) for x, mass in masses.items()),
        outliers(law, support.gaps) if law.spiked else (),
        tuple(panel for panel in support.panels if panel.coefficients.size),
        law.shift,
        expr,
        single_values(expr, values),
    )
