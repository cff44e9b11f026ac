"""``E f(z1) g(z2)`` for many pairs of jointly Gaussian variables at once.

The table's closed form is used wherever floats can evaluate it. Otherwise Mehler's series in the
correlation gives most pairs in a few dozen terms, with a bound on the rest. Pairs that are too
nearly parallel for it go to ``gaussian_near``.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np
import scipy.special
import sympy as sp
from scipy.linalg.blas import dger

from .._base.blocks import blocks
from .._codegen import printers
from .._codegen.activation import compiled
from .._formulas.activations import pieces, z
from . import gaussian_near, gaussian_table
from .gaussian import (
    REACH,
    Profile,
    expectation,
    hermite_coefficients,
    integrand,
    profile,
    require_integrable,
    rule,
    within_reach,
)
from .gaussian_near import OCTAVE, in_octaves
from .gaussian_table import Phi, closed_pair
from .orthant import sine_of

TOLERANCE = 1e-12
# A correlation within rounding of 1 counts as 1, since a kink would magnify that error to its root.
_ROUNDING = 1e-15
# Kinks away from zero make quadrature so slow that a closed form may then lose more digits.
_MOST_CANCELLATION, _WITH_KINKS = 1e5, 1e8
_TERMS, _GRADED_TERMS = 1024, 256


class Family:
    """A formula ``f`` in z, at each of a flat array of Gaussian variables."""

    def __init__(self, f: sp.Expr, variance: np.ndarray, mean: np.ndarray | float = 0.0) -> None:
        require_integrable(f, 2)
        self.f, self.std = f, np.sqrt(np.maximum(variance, 0))
        self.mean, self.centred = np.broadcast_to(mean, self.std.shape), not np.any(mean)
        if not np.isfinite(self.std).all():
            raise ValueError("The kernel overflows; rescale the inputs, or lower the variances.")
        self.fixed = self.std == 0
        self.std[self.fixed] = self.std.max() or 1  # any usable value: these are set apart

    @cached_property
    def average(self) -> np.ndarray:
        found = expectation(self.f, np.where(self.fixed, 0, self.std**2), self.mean)
        if self.fixed.any():
            found[self.fixed] = compiled(self.f)(self.mean[self.fixed])
            for place in np.intersect1d(self.profile.kinks, self.mean[self.fixed]):
                if (value := self.f.subs(z, place)).is_real:
                    found[self.fixed & (self.mean == place)] = value
        return found

    @cached_property
    @np.errstate(all="ignore")
    def accurate(self) -> bool:
        """Whether the closed form's terms keep their digits here, judged by ``E f^2``."""
        forms = [_closed(self.f, self.f, self.centred, sizes) for sizes in (False, True)]
        if forms[0] is None:
            return False
        law = self.mean, self.mean, self.std, self.std, np.ones(len(self.std))
        value, size = (form(*law).max() for form in forms)
        return self._keeps_digits(size, value)

    def _keeps_digits(self, size: float, value: float) -> bool:
        kinks = any(end.is_finite and end != 0 for _, _, end in pieces(self.f) or ())
        return bool(size <= (_WITH_KINKS if kinks else _MOST_CANCELLATION) * value < np.inf)

    @cached_property
    @np.errstate(all="ignore")
    def smoothed(self) -> Callable[..., np.ndarray] | None:
        """``E f`` for any centre and spread that another variable leaves, in closed form; or None.

        Its terms cancel only about half as many digits as those of a pair.
        """
        value, sizes = (_closed(sp.S.One, self.f, False, sizes) for sizes in (False, True))
        if value is None:
            return None
        centres = self.mean + self.std * np.arange(-4, 5, 2)[:, None]
        size = sizes(0, centres, 1, self.std, np.zeros(centres.shape)).max()
        if not self._keeps_digits(size, math.sqrt(self.series[:, 0].max())):
            return None
        return lambda centre, spread: value(0, centre, 1, spread, np.zeros(centre.shape))

    @cached_property
    def profile(self) -> Profile:
        return profile(self.f, np.max(abs(self.mean) + REACH * self.std))

    @cached_property
    def graded(self) -> bool:
        """Whether its integrals are smooth enough in ``log std`` to be interpolated."""
        plain = self.centred and self.profile.graded
        return plain and profile(self.f, 4 * REACH * self.std.max()).graded

    @cached_property
    def series(self) -> np.ndarray:
        """Rows of ``_hermite``: for each variable, or if graded, for each node of each octave."""
        if self.graded:
            parts = [_octave(self.f, int(e)) for e in np.unique(np.frexp(self.std)[1])]
        else:
            laws = np.array([self.mean, self.std])[..., None]
            some = (laws[:, part] for part in blocks(len(self.std), 8 * _TERMS))
            parts = [_hermite(self.f, self.profile.cuts, m, s, _TERMS) for m, s in some]
        most = max(part.shape[1] for part in parts)
        return np.vstack([np.pad(part, [(0, 0), (0, most - part.shape[1])]) for part in parts])

    @cached_property
    def shares(self) -> tuple[np.ndarray, np.ndarray]:
        """The largest share of ``E f^2`` in each term, and in all the terms after it."""
        squares = self.series[:, 1:] ** 2 / np.maximum(self.series[:, :1], 1e-300)
        tail = np.max((self.series[:, :1] > 1e-300) - np.cumsum(squares, axis=1), axis=0)
        return squares.max(axis=0), np.where(tail > 1e-14, tail, 0)

    @cached_property
    def _weights(self) -> np.ndarray:
        """They interpolate from the rows of a graded series to each variable."""
        octaves, weights = in_octaves(self.std)
        return np.vstack([weights.T * (octaves == e) for e in np.unique(octaves)])

    def columns(self, i: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Some columns of the series at the variables i, along a new first axis."""
        chosen = self.series[:, which].T
        return (chosen @ self._weights if self.graded else chosen).take(i, axis=1)


def _hermite(
    f: sp.Expr, cuts: np.ndarray, mean: np.ndarray | float, std: np.ndarray, most: int
) -> np.ndarray:
    """For each row, ``E f^2`` and then f's coefficients in orthonormal Hermite polynomials."""
    x, p = rule((cuts - mean) / std, step=8 / math.sqrt(most))
    values = integrand(f)(mean + std * x)
    with np.errstate(all="ignore"):
        squares = p * values**2
        if not (np.isfinite(squares).all() and within_reach(x, squares)):
            raise ValueError(f"The activation {f} grows too fast for these inputs; rescale them.")
    found, tail = [squares.sum(axis=1)], squares.sum(axis=1)
    for coefficient in islice(hermite_coefficients(x, p * values), most):
        found.append(coefficient)
        if np.all((tail := tail - found[-1] ** 2) <= 1e-14 * found[0]):
            break
    return np.transpose(found)


@lru_cache(maxsize=1024)
def _octave(f: sp.Expr, octave: int) -> np.ndarray:
    cuts = profile(f, REACH * 2.0**octave).cuts
    return _hermite(f, cuts, 0, np.ldexp(OCTAVE, octave)[:, None], _GRADED_TERMS)


class Pair:
    """Called with covariances, it gives ``E f(z1[i]) g(z2[j])``; i and j broadcast against them.

    The error is about ``TOLERANCE`` times the largest ``sqrt(E f^2 E g^2)``.
    """

    def __init__(self, left: Family, right: Family) -> None:
        self._left, self._right = left, right
        self._closed = _closed(left.f, right.f, left.centred and right.centred)
        if self._closed is not None and not (left.accurate and right.accurate):
            self._closed = None

    @np.errstate(all="ignore")
    def __call__(self, covariance: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        left, right = self._left, self._right
        rho = covariance * (1 / left.std[i])
        rho *= 1 / right.std[j]
        if max(rho.max(), -rho.min()) > 1 - _ROUNDING:
            np.sign(rho, out=rho, where=abs(rho) > 1 - _ROUNDING)
        if self._closed is None:
            found = self._by_series(rho, i, j)
        else:
            found = self._closed(left.mean[i], right.mean[j], left.std[i], right.std[j], rho)
        if left.fixed.any() or right.fixed.any():
            fixed = left.fixed[i] | right.fixed[j]
            found = np.where(fixed, left.average[i] * right.average[j], found)
        return found

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The terms that count, and by Cauchy-Schwarz what is left after each, at rho = 1."""
        (sizes, tail), (others, other_tail) = self._left.shares, self._right.shares
        count = min(len(sizes), len(others))
        active = np.flatnonzero(sizes[:count] * others[:count] > (TOLERANCE / 100) ** 2)
        return active, np.sqrt(tail[:count] * other_tail[:count])

    def _by_series(self, rho: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        left, right, (active, tail) = self._left, self._right, self._bounds
        size, same = abs(rho), None
        if (top := size.max()) == 1 and left.f == right.f:
            apart = abs(left.std[i] - right.std[j]) + abs(left.mean[i] - right.mean[j])
            same = (rho == 1) & (apart < 10 * _ROUNDING * left.std[i])
            size[same] = 0
            top = size.max()
        limit = (TOLERANCE / tail[-1]) ** (1 / len(tail))
        near = size > limit if top > limit else None
        top = top if near is None else np.where(near, 0, size).max()
        enough = top ** np.arange(1, len(tail) + 1) * tail <= TOLERANCE * (1 + 1e-9)
        ks = active[active <= enough.argmax()]

        total, term, powers = np.zeros(rho.shape), np.empty(rho.shape), {1: rho}
        outer = rho.ndim == 3 and (i.shape, j.shape) == ((1, i.size, 1), (1, 1, j.size))
        steps = np.diff(ks, prepend=0).tolist(), left.columns(i, ks + 1), right.columns(j, ks + 1)
        for gap, a, b in reversed(list(zip(*steps, strict=True))):
            if outer:  # one pass over the block in place of two
                dger(1, b.ravel(), a.ravel(), a=total[0].T, overwrite_a=True)
            else:
                total += np.multiply(a, b, out=term)
            if gap:
                total *= powers[gap] if gap in powers else powers.setdefault(gap, rho**gap)

        if near is not None:
            a, b = (np.broadcast_to(k, rho.shape)[near] for k in (i, j))
            if left.graded and right.graded:
                laws = left.std[a], right.std[b], rho[near]
                total[near] = gaussian_near.interpolated(left.f, right.f, *laws)
            else:
                moments = left.mean[a], left.std[a], right.mean[b], right.std[b], rho[near]
                total[near] = gaussian_near.integrated(
                    left.f, right.f, np.array(moments), right.smoothed
                )
        return total if same is None else np.where(same, left.columns(i, np.array([0]))[0], total)


def _numeric(name: str, function: Callable[..., np.ndarray]) -> type[sp.Function]:
    return type(name, (sp.Function,), {"_imp_": staticmethod(function)})


_ARCSIN = _numeric("safe_arcsin", lambda r: np.arcsin(np.clip(r, -1, 1)))
_LOG_PHI, _PHI = _numeric("log_phi", scipy.special.log_ndtr), _numeric("phi", scipy.special.ndtr)
_SINE = _numeric("sine_of", sine_of)


@lru_cache(maxsize=256)
def _closed(f: sp.Expr, g: sp.Expr, centred: bool, sizes: bool = False) -> Any:
    """The closed form as a function of (m1, m2, s1, s2, rho); or its terms' total size."""
    if (total := closed_pair(f, g, centred)) is None:
        return None
    t, terms = gaussian_table, []
    for term in sp.Add.make_args(total):
        # Exponentials and a probability are multiplied as logarithms: one may be huge, one tiny.
        parts = sp.sift(sp.Mul.make_args(term), lambda x: x.func if x.has(t.s1, t.s2) else None)
        logs = [x.exp for x in parts.pop(sp.exp, [])]
        logs += [_LOG_PHI(*x.args) for x in parts.pop(Phi, [])] if logs else []
        terms.append(sp.Mul(sp.exp(sp.Add(*logs)), *(x for part in parts.values() for x in part)))
    swaps = {x: _ARCSIN(*x.args) for x in total.atoms(sp.asin) if x.args[0] != t.rho}
    found = sp.Tuple(*terms).xreplace(swaps).replace(Phi, _PHI)
    if not sizes:
        shared = sp.Mul(*(s ** min(x.as_coeff_exponent(s)[1] for x in found) for s in (t.s1, t.s2)))
        found = [shared * sp.Add(*(x / shared for x in found))]
    found = [x.xreplace({t.sine: _SINE(t.rho)}) for x in found]
    raw = printers.compiled([t.m1, t.m2, t.s1, t.s2, t.rho], found, "numpy")

    def function(*law: np.ndarray) -> np.ndarray:
        values: Any = sum(map(abs, raw(*law))) if sizes else np.real(raw(*law)[0])
        return values if np.shape(values) == law[-1].shape else values + np.zeros(law[-1].shape)

    return function
