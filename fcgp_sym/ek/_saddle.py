"""The large-data saddle point of a two-layer network with any activation."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import sympy as sp

from .._base.errors import ConvergenceError
from .._numerics.newton import Local, Minimum, newton
from ._filters import Filters, Mesh, filters, formulas, link_table
from ._spectrum import Spectrum

_SOFT = 1e-2  # the kernel's trace, over s, on the modes that Newton's matrix leaves out
_MASS, _TAIL = 1e-8, 5e-5  # what may lie on an edge or between nodes, and in the highest modes
_MOST_NODES, _MOST_DEGREE = 800_000, 128
_MANY_NODES, _SETTLED = 30_000, 3e-3  # see _grain
_S_TOLERANCE = 3e-5
INFINITE = 1e100  # channels, for the Gaussian process
_FAR = 100  # past this preactivation, an activation has settled to its growth
_ADVICE = "Raise noise or the number of channels, or bring the teacher and var_w nearer to 1."


@dataclass(frozen=True)
class Student:
    """A network's numbers, and its teacher's link."""

    N: int
    S: int
    C: float
    var_a: float
    var_w: float
    activation: sp.Expr
    link: sp.Expr

    @cached_property
    def target(self) -> tuple[np.ndarray, float]:
        """The target's coefficients on the Hermite modes, and its mean square."""
        y, square = link_table(self.link, _MOST_DEGREE)
        square += (self.N - 1) * y[0] ** 2
        y[0] *= math.sqrt(self.N)
        return y, square

    def filters(self, mesh: Mesh) -> Filters:
        return filters(self.activation, self.N, self.S, self.var_w, mesh)

    def of_field(self, name: str, J: np.ndarray) -> np.ndarray:
        return formulas()[name](J, self.N, self.C, self.var_a)[0]


class Grain(NamedTuple):
    """The relative ``change`` in the results that the last refinement made, at this s and C."""

    change: float
    s: float
    C: float


class Block(NamedTuple):
    """The learned ``kernel`` on each of the ``harmonics`` of one degree; its lower triangle.

    Its modes are those at ``own`` in its sector's list, and ``scale`` is the root of their shares.
    """

    degree: int
    harmonics: float
    own: np.ndarray
    scale: np.ndarray
    kernel: np.ndarray


class Sector(NamedTuple):
    """The learned kernel in each of ``copies`` combinations of the windows.

    ``square`` is the squared norm of a filter's features there. The modes that count are at
    ``rows`` and ``p`` in the filters' table; the kernel is far below s on all others.
    """

    copies: int
    weights: np.ndarray
    square: np.ndarray
    rows: np.ndarray
    p: np.ndarray
    blocks: list[Block]


class Tilted:
    """The filters' distribution under the source u, and the mean output ``f`` in each mode.

    It has a ``grain`` if its peaks are narrower than the mesh.
    """

    grain: Grain | None = None

    def __init__(self, student: Student, mesh: Mesh, s: float, u: np.ndarray) -> None:
        self.student, self.mesh, self.s, self.u = student, mesh, s, u
        self.nodes = nodes = student.filters(mesh)
        self.y = np.where(nodes.p == 0, student.target[0][nodes.j], 0)
        self.J = nodes.field(u)
        exponent = student.of_field("exponent", self.J)
        self.log_weight = nodes.log_prior + exponent
        self.peak = self.log_weight.max()
        self.weight = np.exp(np.maximum(self.log_weight - self.peak, -80))
        self.log_total = self.peak + math.log(total := self.weight.sum())
        self.weight /= total
        self.f = nodes.means(self.weight * student.of_field("mean", self.J))
        if (F := self.log_total - nodes.log_norm) < 0.1:  # with many channels, that cancels
            F = -math.log1p(np.vdot(self.weight, np.expm1(-exponent)))
        self.terms = [student.C * F, s * u @ u / 2, -u @ self.y]

    @cached_property
    def along(self) -> np.ndarray:
        return self.weight * self.student.of_field("along", self.J)

    def moment(self, power: int, about: float = 0) -> float:
        """A moment of the overlap with the teacher."""
        return float(np.vdot(self.weight, (self.nodes.overlap - about) ** power))

    @cached_property
    def missed(self) -> tuple[float, float]:
        """The discrepancy's product with the target, and its mean square."""
        square, discrepancy = self.student.target[1], self.s * self.u
        outside = square - self.y @ self.y
        outside *= outside > 1e-12 * square
        return discrepancy @ self.y + outside, discrepancy @ discrepancy + outside

    def stiff(self) -> tuple[np.ndarray, np.ndarray]:
        """The symmetric modes on which the kernel is not far below s, and the kernel on them."""
        nodes = self.nodes
        diagonal = (nodes.squares(self.along)[:, ::2] * nodes.shares**2)[nodes.present]
        order = diagonal.argsort()
        kept = np.sort(order[np.cumsum(diagonal[order]) > _SOFT * self.s])
        rows, half = (index[kept] for index in np.nonzero(nodes.present))
        shares, f = nodes.shares[half], self.f[kept]
        products = nodes.products(self.along, rows, 2 * half) * np.outer(shares, shares)
        return kept, products - np.outer(f, f) / self.student.C

    @cached_property
    def sectors(self) -> list[Sector]:
        """The learned kernel along the teacher's combination of the windows, and across it."""
        N, nodes = self.student.N, self.nodes
        sectors = [self._sector(1, self.along, nodes.square + (N - 1) * nodes.constant)]
        if N > 1:
            across = self.weight * self.student.of_field("across", self.J)
            sectors.append(self._sector(N - 1, across, nodes.square - nodes.constant))
        return sectors

    def _sector(self, copies: int, weights: np.ndarray, square: np.ndarray) -> Sector:
        """Rotations about the teacher split the kernel by harmonic degree."""
        nodes, S = self.nodes, self.student.S
        means = np.zeros(nodes.angular.shape[:2])
        means[:, ::2][nodes.present] = self.f
        l, p = np.ogrid[: means.shape[1], : means.shape[1]]
        with np.errstate(all="ignore"):
            shares = np.where((p >= l) & ((p - l) % 2 == 0), formulas()["share"](p, l, S), 0)
            counts = formulas()["count"](l[:, 0], S)
        diagonals = nodes.squares(weights) * shares[:, None]
        diagonals[:, nodes.degrees == 0] *= weights is self.along
        # A mode counts if its harmonics are learned at all, and add to the variance.
        counted = diagonals * copies * counts[:, None, None] > 1e-3 * self.s
        totals = diagonals.sum(axis=(1, 2), keepdims=True)
        counted &= (totals > 1e-5 * self.s) & (diagonals > 1e-4 * totals.clip(max=self.s))
        rows, p = np.nonzero(counted.any(axis=0))
        products, blocks = nodes.products(weights, rows, p), []
        for degree in np.flatnonzero(counted.any(axis=(1, 2))):
            own = np.flatnonzero(counted[degree, rows, p])
            scale, f = np.sqrt(shares[degree, p[own]]), means[rows[own], p[own]]
            kernel = products[np.ix_(own, own)] * np.outer(scale, scale)
            kernel -= np.outer(f, f) / self.student.C * (degree == 0 and weights is self.along)
            blocks.append(Block(int(degree), counts[degree], own, scale, kernel))
        return Sector(copies, weights, square, rows, p, blocks)

    @cached_property
    def spectrum(self) -> Spectrum:
        """The learned kernel's."""
        values, counts = [np.zeros(1)], [np.ones(1)]
        trace = -self.f @ self.f / self.student.C
        for sector in self.sectors:
            trace += sector.copies * sector.weights.sum(1) @ sector.square
            for block in sector.blocks:
                values.append(np.maximum(np.linalg.eigvalsh(block.kernel), 0))
                counts.append(np.full(len(block.own), sector.copies * block.harmonics))
        lam, count = np.concatenate(values), np.concatenate(counts)
        return Spectrum(lam, count, max(trace - lam @ count, 0))

    @cached_property
    def mass(self) -> np.ndarray:
        """Each node's share in the means that are taken over the filters."""
        nodes = self.nodes
        parts = self.weight, self.weight * nodes.overlap**4, self.along * nodes.square[:, None]
        return np.sum([part / part.sum() for part in parts], axis=0)

    @cached_property
    def too_coarse(self) -> list[float]:
        """By what factor each step is, for a Gaussian with the curvature at each node."""
        factors = []
        for axis, inner in enumerate((self.mass[1:-1], self.mass[:, 1:-1])):
            bend, factor = np.maximum(-np.diff(self.log_weight, 2, axis), 0.1), 1.0
            while np.vdot(inner, np.exp(-2 * (math.pi * factor) ** 2 / bend)) > 100 * _MASS:
                factor *= 1.5
            factors.append(factor)
        return factors

    @cached_property
    def truncation(self) -> tuple[float, float]:
        """The shares of the test error from the highest degrees, in all and across the teacher."""
        nodes, mesh = self.nodes, self.mesh
        effect = abs(self.f * (2 * self.y - self.f)) / max(self.missed[1], 1e-300)
        highest = nodes.j + nodes.p > 0.75 * mesh.degree, nodes.p > 0.75 * mesh.across
        return effect @ highest[0], effect @ highest[1]


class _Source(Local):
    tilted: Tilted


class _ConvexFunctional(Minimum):
    """Newton's matrix is the kernel on the stiff modes, plus s."""

    tolerance, advice = 1e-9, _ADVICE

    def step(self, point: Any, t: float, residual: np.ndarray, rtol: float) -> np.ndarray:
        (kept, kernel), step = point.tilted.stiff(), residual / point.tilted.s
        # The shift by a trace's rounding matters only for the least s.
        kernel += (point.tilted.s + 1e-14 * np.trace(kernel)) * np.eye(len(kept))
        step[kept] = scipy.linalg.cho_solve(
            scipy.linalg.cho_factor(kernel, lower=True), residual[kept]
        )
        return step


def _minimum(student: Student, mesh: Mesh, s: float, start: Tilted | None) -> Tilted:
    def at(u: np.ndarray) -> _Source:
        tilted = Tilted(student, mesh, s, u)
        point = _Source(u, tilted.terms, tilted.f + s * u - tilted.y, lambda: np.empty(0))
        point.tilted = tilted
        return point

    nodes = student.filters(mesh)
    known = np.zeros((_MOST_DEGREE + 1,) * 2)
    if start is not None:
        known[start.nodes.j, start.nodes.p] = start.u * math.sqrt(
            min(student.C / start.student.C, 1)
        )
    best = at(u := known[nodes.j, nodes.p])
    for factor in (0.97, 0.9, 0.7, 0.4, 0.1, 0) if best.terms[0] > -best.terms[2] / 2 else ():
        if sum((smaller := at(factor * u)).terms) >= sum(best.terms):
            break
        best = smaller
    return newton(_ConvexFunctional(at, math.sqrt(student.target[1])), best).point.tilted


def _reach(found: Tilted) -> float:
    """The largest r beyond the mesh at which filters may count, on a coarse mesh; else zero."""
    student, mesh = found.student, found.mesh
    far = _FAR / math.sqrt(student.var_w)
    coarse = replace(mesh, lowest=mesh.highest, highest=max(far, 8 * mesh.highest), r_step=0.15)
    nodes = student.filters(replace(coarse, thinnest=0.3, t_step=0.1))
    known = np.zeros((_MOST_DEGREE + 1,) * 2)
    known[found.nodes.j, found.nodes.p] = found.u
    exponent = student.of_field("exponent", nodes.field(known[nodes.j, nodes.p]))
    # A narrow peak can stand between these nodes, a few percent of the exponent above them.
    margin = 0.03 * (nodes.log_r < math.log(far))[:, None]
    counts = nodes.log_prior + (1 + margin) * exponent > found.peak + math.log(_MASS) - 5
    return math.exp(nodes.log_r[counts.any(axis=1)].max(initial=-math.inf))


def _better(found: Tilted) -> Mesh:
    """A mesh that mends what this solution shows to be wrong with its own."""
    mesh, mass = found.mesh, found.mass
    changes: dict[str, Any] = {}
    # Far out, ReLU's exponent grows as the prior's does. It then seems to win at any r, between
    # angles that are too far apart, and only closer ones mend that.
    between = mesh.highest * math.sqrt(found.student.var_w) > _FAR and found.too_coarse[1] > 1
    if mass[-1].sum() > _MASS or (not between and _reach(found)):
        changes["highest"] = 2 * mesh.highest
    if mass[0].sum() > _MASS:
        changes["lowest"] = mesh.lowest / 1.5
    if found.student.S > 1 and mass[:, [0, -1]].sum() > _MASS:
        changes["thinnest"] = mesh.thinnest / 3
    if not changes:
        changes |= {"r_step": mesh.r_step / 1.5} if found.too_coarse[0] > 1 else {}
        changes |= {"t_step": mesh.t_step / 1.5} if found.too_coarse[1] > 1 else {}
    if found.truncation[0] > _TAIL:
        changes["degree"] = min(2 * mesh.degree, _MOST_DEGREE)
    if found.truncation[1] > _TAIL:
        changes["across"] = min(2 * mesh.across, mesh.degree, _MOST_DEGREE // 2)
    mesh = replace(mesh, **changes)
    return replace(mesh, t_step=min(mesh.t_step, 0.8 / math.sqrt(mesh.degree)))


def _grain(found: Tilted, coarser: Tilted | None) -> Grain | None:
    """The grain, if no mesh within the limit resolves the peaks and the results have settled.

    Under a strong source the filters gather in a few narrow peaks. The means over them settle long
    before a mesh resolves their shape, since the source sets each peak's weight.
    """
    size, mesh = found.J.size, found.mesh
    if size < _MANY_NODES or size * math.prod(found.too_coarse) < 0.9 * _MOST_NODES:
        return None
    wider = replace(mesh, r_step=1.5 * mesh.r_step, t_step=1.5 * mesh.t_step)
    coarser = coarser or _minimum(found.student, wider, found.s, found)
    old, new = (np.array([*one.missed, one.moment(2)]) for one in (coarser, found))
    change = float(np.max(abs(old - new) / np.maximum(abs(new), 1e-300)))
    return Grain(change, found.s, found.student.C) if change < _SETTLED else None


def saddle(student: Student, s: float, start: Tilted | None = None) -> Tilted:
    """Solve at ``s``, and mend the mesh until the solution has no complaint of it."""
    mesh, grain = (Mesh.of_prior(student.S), None) if start is None else (start.mesh, start.grain)
    if grain and not (grain.C == student.C and 0.5 < s / grain.s < 2):
        grain = None
    coarser = None
    while True:
        if math.prod(map(len, mesh.axes(student.S))) > _MOST_NODES:
            raise ConvergenceError(f"The filters spread too far for the quadrature. {_ADVICE}")
        start = _minimum(student, mesh, s, start)
        if (mesh := _better(start)) == start.mesh:
            return start
        if replace(mesh, r_step=start.mesh.r_step, t_step=start.mesh.t_step) != start.mesh:
            coarser = grain = None
        elif grain := grain or _grain(start, coarser):
            start.grain = grain
            return start
        else:
            coarser = start


def at_n(student: Student, n: float, noise: float, finite_n: bool, start: Tilted | None) -> Tilted:
    """Solve for n points. With ``finite_n``, s takes up the learned kernel's posterior variance."""
    if not finite_n:
        return saddle(student, noise / n, start)
    first = (noise or student.var_a * student.var_w) / n  # any s will do for a first kernel
    found = [start or saddle(replace(student, C=INFINITE), first)]

    @cache
    def excess(log_s: float) -> float:
        found.append(saddle(student, math.exp(log_s), found.pop()))
        gap = log_s - math.log(found[0].spectrum.effective(n, noise))
        return gap * (abs(gap) > _S_TOLERANCE)

    # Step the way that the equation points, ever further, until it points back.
    here = math.log(found[0].spectrum.effective(n, noise))
    step = -excess(here)
    while step and excess(here + step) * step < 0:
        here, step = here + step, math.copysign(abs(step) / 2 + abs(excess(here + step)), step)
    if step and excess(here + step):
        scipy.optimize.brentq(excess, here, here + step, xtol=_S_TOLERANCE)
    return found[0]
