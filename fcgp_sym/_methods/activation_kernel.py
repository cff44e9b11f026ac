"""The kernel of a two-layer network, from ``E phi(z1) phi(z2)`` for jointly Gaussian z1 and z2.

Mehler's series in the correlation gives most pairs in a few dozen terms, with a bound on the rest.
Pairs that are too nearly parallel for it are integrated on panels that end at phi's kinks.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from .._base.progress import progress
from .._codegen.activation import activation
from .._codegen.channel import WhiteFormula
from .._networks.activations import pieces
from .._networks.network import Network
from ..derive._cumulants.fourth_cumulant import fourth_cumulant
from ..derive._cumulants.two_layer import ridge, two_layer

TOLERANCE = 1e-12
_ROUNDING = 1e-14
_REACH = 12.0
_COARSE = np.array([-_REACH, -9, -6, -4, -2, 0, 2, 4, 6, 9, _REACH])
_FINE = np.unique(np.concatenate([_COARSE, np.arange(-9, 9, 0.25)]))
_OCTAVES = np.outer([-1, 0, 1], 2.0 ** np.arange(64)).ravel()
_AROUND_KINK = np.array([-8, -4, -2, 2, 4, 8])
_NODES, _WEIGHTS = legendre.leggauss(12)
_MOST_TERMS, _MOST_PANELS = 1024, 2000
_BLOCK_UNITS, _BLOCK_ENTRIES = 512, 2**19


class Units(NamedTuple):
    """Preactivations ``mean + slopes . white``, and their gains, by (point, unit, pooled index)."""

    gain: np.ndarray
    mean: np.ndarray
    slopes: np.ndarray


def _rule(panels: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal nodes and weights on ``panels``, further cut at each row of ``cuts``."""
    cuts = np.clip(np.nan_to_num(cuts), -_REACH, _REACH)
    ends = np.concatenate([np.broadcast_to(panels, (*cuts.shape[:-1], len(panels))), cuts], -1)
    ends.sort()
    half = np.diff(ends)[..., None] / 2
    x = ends[..., :-1, None] + half * (1 + _NODES)
    weights = half * (_WEIGHTS / math.sqrt(2 * math.pi)) * np.exp(-0.5 * x * x)
    return x.reshape(*cuts.shape[:-1], -1), weights.reshape(*cuts.shape[:-1], -1)


class Kernel:
    """The part of ``K(x, x')`` that the channels give; the same for each output."""

    def __init__(self, net: Network) -> None:
        layers = two_layer(net)
        form = ridge(layers)
        free = (*layers.units, *form.pooled)
        self._gain, self._z = (WhiteFormula(f, free, net.input.name) for f in (form.gain, form.z))
        self.pooled = math.prod(int(last - first + 1) for _, first, last in form.pooled)
        self._factor = float(fourth_cumulant(net).kernel_coefficient * layers.readout.base.variance)
        phi = activation("net's activation", form.activation)
        self._phi = phi.value
        parts = pieces(form.activation)
        assert parts is not None
        self._kinks = np.array([float(end) for _, _, end in parts[:-1]])
        # Far from its bend a saturating phi looks flat, so panels start out graded around zero.
        curved = not all(piece.is_polynomial() for piece, _, _ in parts)
        self._first_cuts = np.concatenate([self._kinks, _OCTAVES if curved else []])

    def units(self, X: np.ndarray, name: str) -> Units:
        shape = (len(X), self._z.width // self.pooled, self.pooled)
        mean, slopes = self._z.affine(X, name)
        gain = self._gain.affine(X, name)[0]
        return Units(gain.reshape(shape), mean.reshape(shape), slopes.reshape(*shape, -1))

    def __call__(self, left: Units, right: Units | None = None) -> np.ndarray:
        """The kernel matrix; without ``right``, the symmetric one."""
        other, step = left if right is None else right, max(1, _BLOCK_UNITS // self.pooled)
        K = np.zeros((len(left.gain), len(other.gain)))
        blocks = [
            (slice(a, a + step), slice(b, b + step), unit)
            for a in range(0, K.shape[0], step)
            for b in range(a if right is None else 0, K.shape[1], step)
            for unit in range(left.gain.shape[1])
        ]
        for rows, columns, unit in progress(blocks, desc="kernel"):
            a, b = np.indices(K[rows, columns].shape).reshape(2, -1)
            if right is None and rows == columns:
                a, b = a[a <= b], b[a <= b]
            sides = (Units(*(x[at, unit] for x in s)) for s, at in [(left, rows), (other, columns)])
            K[rows, columns][a, b] += self._entries(*sides, a=a, b=b)
        return K + np.triu(K, 1).T if right is None else K

    def diagonal(self, units: Units) -> np.ndarray:
        """``K(x, x)`` for each point."""
        flat = Units(*(x.reshape(-1, *x.shape[2:]) for x in units))
        step, parts = max(1, _BLOCK_UNITS // self.pooled), []
        for start in range(0, len(flat.gain), step):
            block = Units(*(x[start : start + step] for x in flat))
            each = np.arange(len(block.gain))
            parts.append(self._entries(block, block, a=each, b=each))
        return np.concatenate(parts).reshape(len(units.gain), -1).sum(axis=1)

    def _entries(self, *sides: Units, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """One unit's part of the kernel, between the points ``a`` and ``b`` of the two sides."""
        gain, mean, slopes = (np.concatenate(x) for x in zip(*sides, strict=True))
        gain, mean, slopes = gain.ravel(), mean.ravel(), slopes.reshape(gain.size, -1)
        P, split = self.pooled, sides[0].gain.size
        i, j = np.broadcast_arrays(
            a[:, None, None] * P + np.arange(P)[:, None], b[:, None, None] * P + np.arange(P)
        )
        i, j = i.ravel(), j.ravel() + split
        with np.errstate(all="ignore"):
            scale = np.linalg.norm(slopes, axis=1)
            axes = slopes / np.where(scale, scale, 1)[:, None]
            rho = np.clip((axes[:split] @ axes[split:].T)[i, j - split], -1, 1)
            products = self._products(mean, scale, i, j, rho)
        return self._factor * (gain[i] * gain[j] * products).reshape(len(a), -1).sum(axis=1)

    def _products(
        self, mean: np.ndarray, scale: np.ndarray, i: np.ndarray, j: np.ndarray, rho: np.ndarray
    ) -> np.ndarray:
        """``E phi(z_i) phi(z_j)`` for pairs of preactivations with the correlation ``rho``."""
        cuts = self._panels(mean, scale)
        x, weights = _rule(_FINE, (cuts - mean[:, None]) / scale[:, None])
        values = self._phi(mean[:, None] + scale[:, None] * x)
        squares = weights * values**2
        energy = squares.sum(axis=1)
        if not np.all(np.sum(squares * (abs(x) > _REACH - 1), axis=1) <= TOLERANCE * energy):
            raise ValueError(
                "net's activation grows too fast for inputs of this size; rescale the inputs."
            )
        total, left = _mehler(x, weights * values, energy, i, j, rho)
        parallel = 1 - abs(rho[left]) < _ROUNDING
        for pairs, flat in [(left[parallel], True), (left[~parallel], False)]:
            each = (len(_NODES) * (2 * len(cuts) + len(_COARSE))) ** (1 if flat else 2)
            chunks = np.array_split(
                pairs, min(len(pairs), 1 + len(pairs) * each // _BLOCK_ENTRIES) or 1
            )
            for chunk in progress(chunks if len(pairs) else [], desc="kernel, near pairs"):
                moments = (m[side[chunk], None] for side in (i, j) for m in (mean, scale))
                total[chunk] = self._integrate(cuts, rho[chunk, None], flat, *moments)
        return total

    def _integrate(
        self, cuts: np.ndarray, rho: np.ndarray, parallel: bool, *moments: np.ndarray
    ) -> np.ndarray:
        """Integrate over z1, and unless the two are parallel, over z2 given z1."""
        m1, s1, m2, s2 = moments
        spread = s2 * np.sqrt(1 - rho**2)
        near = np.repeat(self._kinks, len(_AROUND_KINK)) + spread * np.tile(
            _AROUND_KINK, len(self._kinks)
        )
        found = [(cuts - m1) / s1, (cuts - m2) / (s2 * rho), (near - m2) / (s2 * rho)]
        x, weights = _rule(_COARSE, np.hstack(found[:2] if parallel else found))
        centre = m2 + s2 * rho * x
        if parallel:
            second = self._phi(centre)
        else:
            centre, spread = centre[..., None], spread[..., None]
            y, inner = _rule(_COARSE, (cuts - centre) / spread)
            second = np.sum(inner * self._phi(centre + spread * y), axis=-1)
        return np.sum(weights * self._phi(m1 + s1 * x) * second, axis=1)

    def _panels(self, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Values of z between which phi is as good as a polynomial of low degree."""
        reach = np.max(abs(mean) + _REACH * scale)
        cuts = np.unique([-reach, *self._first_cuts[abs(self._first_cuts) < reach], reach])
        points = chebyshev.chebpts1(2 * len(_NODES))
        last = np.linalg.inv(chebyshev.chebvander(points, len(points) - 1))[-8:]
        while len(cuts) < _MOST_PANELS:
            half = np.diff(cuts) / 2
            values = self._phi(cuts[:-1, None] + half[:, None] * (1 + points))
            if not np.isfinite(values).all():
                raise ValueError("net's activation overflows on these inputs; rescale them.")
            size = np.maximum(abs(values).max(axis=1), np.median(abs(values)) if reach else 0)
            rough = (abs(values @ last.T).max(axis=1) > 1e-9 * size) & (half > TOLERANCE * reach)
            if not rough.any():
                return cuts[1:-1]
            cuts = np.sort(np.concatenate([cuts, (cuts[:-1] + half)[rough]]))
        raise ValueError("net's activation varies too fast for inputs of this size; rescale them.")


def _mehler(
    x: np.ndarray,
    term: np.ndarray,
    energy: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    rho: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """``sum_k c_k[i] c_k[j] rho^k``, and the pairs for which it has not converged.

    ``c_k`` is the coefficient of the k-th orthonormal Hermite polynomial: the sum of ``term`` times
    that polynomial at ``x``. The squares of all of them sum to ``energy``.
    """
    total, left, power = np.zeros(len(rho)), np.arange(len(rho)), np.ones(len(rho))
    before, tail, alive, given_up = np.zeros_like(term), energy.copy(), np.arange(len(x)), []
    for start in range(0, _MOST_TERMS, 16):
        c, part = np.zeros(len(energy)), np.zeros(len(left))
        for k in range(start, start + 16):
            c[alive] = term.sum(axis=1)
            part += c[i] * c[j] * power
            tail, power = tail - c**2, power * rho
            before, term = term, (x * term - math.sqrt(k) * before) / math.sqrt(k + 1)
        total[left] += part
        share = np.sqrt(np.maximum(tail / np.where(energy, energy, 1), _ROUNDING))
        unfinished = abs(power) * share[i] * share[j] > TOLERANCE
        slow = unfinished & (abs(rho) > 1 - _ROUNDING)
        given_up.append(left[slow])
        left, i, j, rho, power = (v[unfinished & ~slow] for v in (left, i, j, rho, power))
        if not len(left):
            break
        kept = np.isin(alive, np.concatenate([i, j]))
        alive, x, term, before = (v[kept] for v in (alive, x, term, before))
    return total, np.concatenate([*given_up, left])
