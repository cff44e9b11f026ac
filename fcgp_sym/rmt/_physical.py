"""The physical root of the fixed point.

For any pencil Q, the matrix ``[[t, Q], [-Q*, t]]`` has a positive real part, and its fixed point
has exactly one root that does too (Helton, Rashidi Far and Speicher 2007). That root is followed as
t falls. It reaches a root G of Q's own fixed point if and only if the map that carries
fluctuations, ``a -> E[g* H(a) g]``, contracts at G. So the contraction proves that G is physical.
With Haar matrices all this holds for G and the cavity K together.
"""

import contextlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._algebra.pencil import Place, Port, RandomLetter, SelfEnergy
from ._layout import Cells, Dense
from ._newton import FixedPoint, extrapolate
from ._self_energy import Image

_MARGIN = 1e-10
_SMALLEST_T = 1e-80
_POLE = 1e3  # a cavity this much larger than G leaves half the digits of a float


class PoleError(ValueError):
    """The cavity is infinite at some ``ports``, though G need not be; see ``_charts``.

    Each port comes with whether its matrix reads the block, or else its adjoint writes to it.
    """

    def __init__(self, ports: list[tuple[Port, bool]]) -> None:
        super().__init__(
            "The cavity K of a Haar matrix is infinite at these values, or nearly so, as it is for "
            "the inverse of U + c with abs(c) < 1. Its equations have no finite solution there, "
            "but evaluate gives the trace."
        )
        self.ports = ports


@dataclass(frozen=True)
class NumericPencil:
    """A pencil in numbers. ``weights`` has the weight of each letter and of its adjoint."""

    Z: np.ndarray
    layout: Cells
    random: dict[Place, complex]
    weights: dict[RandomLetter, float]

    @property
    def order(self) -> int:
        return len(self.layout.dims)

    @cached_property
    def energy(self) -> SelfEnergy:
        return SelfEnergy.of(self.order, self.random, self.weights.__getitem__)

    def fixed_point(self, entries: np.ndarray | bool = False) -> FixedPoint:
        return FixedPoint(self.Z, self.layout, self.energy, entries)

    def ladder(self, twisted: bool) -> FixedPoint:
        """The links of Q with its adjoint, or if twisted with its transpose."""
        energy = SelfEnergy.ladder(self.order, self.random, self.weights.__getitem__, twisted)
        return FixedPoint(self.Z, self.layout, energy, True)

    @cached_property
    def _ladder(self) -> FixedPoint:
        return self.ladder(twisted=False)

    def contraction(self, g: np.ndarray, image: Image) -> np.ndarray:
        """The spectral radius of the map that carries fluctuations, at the resolvent g."""
        T = image.carried(self._ladder.energy, self._ladder.jacobian(g, g.conj().mT), False)
        if not np.isfinite(T).all():  # fluctuations grow past the range of floats
            return np.full(T.shape[:-2], np.inf)
        return abs(np.linalg.eigvals(T)).max(axis=-1, initial=0)

    def doubled(self) -> "NumericPencil":
        """``[[0, Q], [-Q*, 0]]``."""
        n, random, zero = self.order, {}, np.zeros_like(self.Z)
        for (letter, i, j), c in self.random.items():
            random[letter, i, n + j] = c
            random[letter.adjoint(), n + j, i] = -np.conj(c)
        Z = np.block([[zero, self.Z], [-self.Z.conj().mT, zero]])
        layout = self.layout.take(np.arange(2 * n) % n)
        return NumericPencil(Z, layout, random, self.weights)

    def magnitudes(self) -> np.ndarray:
        """The rough norm of each block."""
        norms = self.layout.norms(self.Z)
        for (letter, i, j), c in self.random.items():
            longer = max(self.weights[letter], self.weights[letter.adjoint()])
            norms[i, j] += abs(c) * longer**0.5
        return norms

    def part(self, blocks: np.ndarray, left: np.ndarray, right: np.ndarray) -> "NumericPencil":
        """The rows and columns ``blocks``, scaled from the left and the right."""
        at = {block: k for k, block in enumerate(blocks)}
        random = {
            (letter, at[i], at[j]): left[at[i]] * c * right[at[j]]
            for (letter, i, j), c in self.random.items()
            if i in at and j in at
        }
        rows, layout = self.layout.rows(blocks), self.layout.take(blocks)
        Z = left[layout.owner, None] * self.Z[:, rows[:, None], rows] * right[layout.owner]
        return NumericPencil(Z, layout, random, self.weights)


def _places(energy: SelfEnergy, blocks: np.ndarray, among: SelfEnergy) -> np.ndarray:
    """Where the blocks and ports of one self-energy are in another, in which those are ``blocks``.

    A port that the other lacks is never read.
    """
    index = {port: among.order + k for k, port in enumerate(among.ports)}
    ports = (index.get(port._replace(block=blocks[port.block]), 0) for port in energy.ports)
    return np.array([*blocks, *ports])


def physical_start(pencil: NumericPencil, patient: bool = True) -> np.ndarray:
    """The physical G and K on the diagonal of the pencil's block triangular form, and zero off it.

    The equations for the rest are linear, so Newton's method has no other root to go to. Unless
    ``patient``, it raises ``PoleError`` as soon as K is large.
    """
    present = np.count_nonzero(pencil.layout.weights, axis=0) > 0
    norms = pencil.magnitudes() * present * present[:, None]
    labels = connected_components(norms > 0, connection="strong")[1]
    state = np.zeros((pencil.energy.size,) * 2, dtype=pencil.Z.dtype)
    roots = {}
    for label in np.unique(labels[present]):
        blocks = np.flatnonzero(labels == label)
        left, right = _balance(norms[np.ix_(blocks, blocks)])
        part = pencil.part(blocks, left, right)
        # An inverse often appears twice.
        key = part.Z.tobytes(), part.layout.weights.tobytes(), tuple(part.random.items())
        if key not in roots:
            roots[key] = _follow(part, blocks, patient)
        at = _places(part.energy, blocks, pencil.energy)
        own = [*range(part.order), *(port.block for port in part.energy.ports)]
        state[np.ix_(at, at)] = right[own, None] * roots[key] * left[own]
    return state


def _singular() -> ValueError:
    return ValueError(
        "expr is singular at these values, or too nearly so to resolve: it inverts a matrix whose "
        "singular values reach zero. Add a ridge, such as gamma * Identity(size), or change the "
        "sizes."
    )


def _balance(norms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales for rows and columns that bring each to unit sum, whatever the user's units."""
    n, (i, j) = len(norms), norms.nonzero()
    if not (norms.any(axis=0).all() and norms.any(axis=1).all()):
        raise _singular()
    incidence = np.eye(2 * n)[i] + np.eye(2 * n)[n + j]
    left, right = np.exp(np.linalg.lstsq(incidence, -np.log(norms[i, j]))[0]).reshape(2, n)
    for _ in range(30):
        left = 1 / (norms @ right)
        right = 1 / (left @ norms)
    return left, right


def _is_positive(G: np.ndarray) -> bool:
    real_part = G + G.conj().T
    diagonal = real_part.diagonal().real
    if not (diagonal > 0).all():
        return False
    return np.linalg.eigvalsh(real_part / diagonal**0.5 / diagonal[:, None] ** 0.5)[0] > -1e-6


def _contracting(
    pencil: NumericPencil, plain: FixedPoint, guess: np.ndarray, patient: bool
) -> np.ndarray | None:
    """G and K at the root near a guess, if it is the physical one."""
    if (u := plain.search(guess, 1e-9)) is None:
        return None
    image = plain.image(u, g := plain.resolvent(u))
    tame = patient or image.gain < _POLE**2
    return image.state if tame and pencil.contraction(g, image) < 1 - _MARGIN else None


def _guess(pencil: NumericPencil, plain: FixedPoint, patient: bool) -> np.ndarray | None:
    """The root that plain iteration nears, if it contracts: large blocks are dear to double."""
    u = np.zeros(len(plain.energy.j), dtype=pencil.Z.dtype)
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        for _ in range(4):
            u = (u + plain.image(u, plain.resolvent(u)).value) / 2
        return _contracting(pencil, plain, u, patient)
    return None


def _check_cavity(doubled: SelfEnergy, state: np.ndarray, blocks: np.ndarray) -> None:
    """The doubled diagonal has the squared lengths of the inverse's rows and columns."""
    n, lengths = len(blocks), state.diagonal().real
    gains = lengths[2 * n :] / lengths[[port.block for port in doubled.ports]]
    if gains.max(initial=0) > _POLE**2:
        large = [doubled.ports[k] for k in np.argsort(-gains) if gains[k] > _POLE]
        raise PoleError([(p._replace(block=int(blocks[p.block % n])), p.block >= n) for p in large])


def _follow(pencil: NumericPencil, blocks: np.ndarray, patient: bool) -> np.ndarray:
    """Lower t until Newton's method, run from there at t = 0, finds a root that contracts."""
    n, plain = pencil.order, pencil.fixed_point()
    if not pencil.random:
        if plain.newton(np.zeros(0), 1) is None:
            raise _singular()
        return plain.mean(plain.resolvent(np.zeros(0)))
    if isinstance(pencil.layout, Dense) and (root := _guess(pencil, plain, patient)) is not None:
        return root
    twice = pencil.doubled()
    doubled, identity = twice.fixed_point(), np.eye(twice.Z.shape[-1])
    rows, cols = (_places(pencil.energy, np.arange(n) + shift, twice.energy) for shift in (n, 0))
    t, step, last_step = 4.0, 1.0, np.inf  # each stage divides t by exp(step)
    zero = np.zeros(len(doubled.energy.j), dtype=twice.Z.dtype)
    before = now = doubled.energy.at(zero, np.eye(2 * n, dtype=zero.dtype) / t).value
    while t > _SMALLEST_T and step > 0.01:
        doubled.Z = twice.Z + t * np.exp(-step) * identity
        u = doubled.search(extrapolate(before, now, step / last_step), min(t, 1e-3))
        if u is None or not _is_positive(state := doubled.image(u, doubled.resolvent(u)).state):
            step /= 2
            continue
        t, before, now, last_step, step = t * np.exp(-step), now, u, step, min(1.5 * step, 10)
        # t G on the diagonal is the share of singular values below t.
        if t * state.diagonal()[: 2 * n].real.max() < 0.5:
            guess = plain.unknowns(state[np.ix_(rows, cols)])
            if (root := _contracting(pencil, plain, guess, patient)) is not None:
                return root
        if not patient:
            _check_cavity(twice.energy, state, blocks)
    raise _singular()
