"""The Gaussian constants of an activation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import mpmath
import numpy as np
import sympy as sp

from .._base.errors import ConvergenceError
from .._codegen import activation as _activation
from .._codegen.activation import Activation, Piece
from .._codegen.scalar import lambdify, to_mpf
from .._networks.activations import z
from .._numerics.roots import to_digits
from ._exact import NoClosedForm, expectation
from ._quadrature import sample

_NEGLIGIBLE = 1e-23  # a squared rounding error, as a share of the mean square


@dataclass(frozen=True)
class Constants:
    """For z ~ N(0, 1), and with ``mean = E sigma(z)`` taken off the activation sigma:

    ``eta = E sigma(z)^2``, ``zeta = (E z sigma(z))^2`` and ``eta_prime = E sigma'(z)^2``.
    """

    mean: Any
    eta: Any
    zeta: Any
    eta_prime: Any


class Moments(NamedTuple):
    """The constants as the theory uses them: the two differences are integrated, not subtracted."""

    mean: Any
    zeta: Any
    delta: Any  # eta - zeta
    gap: Any  # eta' - zeta


def constants(activation: Any, *, dps: int | None = None) -> Constants:
    """The Gaussian constants of a name, a SymPy expression in one symbol, or a NumPy callable.

    They are SymPy numbers: exact if there is a closed form, else Floats from quadrature. With
    ``dps`` they are mpmath numbers. A nonzero mean is removed first. An activation with a jump has
    an infinite ``eta_prime``.
    """
    sigma = _activation.activation("activation", activation)

    def public(mean: Any, zeta: Any, delta: Any, gap: Any) -> list[Any]:
        return [mean, zeta + delta, zeta, zeta + gap]

    if dps is None:
        return Constants(
            *map(sp.sympify, public(*(_closed_form(sigma.pieces) or in_floats(sigma))))
        )
    if np.isinf(in_floats(sigma).gap):
        mean, eta, zeta = to_digits(lambda: public(*in_mpmath(sigma))[:3], dps)
        return Constants(mean, eta, zeta, mpmath.inf)
    return Constants(*to_digits(lambda: public(*in_mpmath(sigma)), dps))


def _moments(mean_of: Callable[[Callable[[Any, Any, Any], Any]], Any], jumps: bool) -> Moments:
    """The moments, given the expectation of any function of z, sigma(z) and sigma'(z)."""
    mean = mean_of(lambda z, f, df: f)
    slope = mean_of(lambda z, f, df: z * (f - mean))
    delta = mean_of(lambda z, f, df: (f - mean - slope * z) ** 2)
    gap = np.inf if jumps else mean_of(lambda z, f, df: (df - slope) ** 2)
    return Moments(mean, slope**2, delta, gap)


def _without_noise(moments: Moments, share: Any) -> Moments:
    """Make exact zeros of rounding errors, as for an odd, even or linear activation."""
    mean, *squares = moments
    floor = share * (mean**2 + moments.zeta + moments.delta)
    return Moments(mean * int(mean**2 > floor), *(x * int(x > floor) for x in squares))


def _jumps(pieces: tuple[Piece, ...]) -> bool:
    gaps = ((f - g).subs(z, end) for (f, _, end), (g, _, _) in pairwise(pieces))
    return not all(gap.equals(0) for gap in gaps)


@lru_cache(maxsize=64)
def _closed_form(pieces: tuple[Piece, ...] | None) -> Moments | None:
    if pieces is None:
        return None

    def mean_of(g: Callable[..., sp.Expr]) -> sp.Expr:
        return expectation((g(z, f, f.diff(z)), low, high) for f, low, high in pieces)

    try:
        return Moments(*(sp.expand(x) for x in _moments(mean_of, _jumps(pieces))))
    except NoClosedForm:
        return None


def in_floats(sigma: Activation) -> Moments:
    if exact := _closed_form(sigma.pieces):
        return Moments(*(float(x.n(20)) for x in exact))
    at = sample(sigma)
    jumps = at.jumps or bool(sigma.pieces and _jumps(sigma.pieces))
    moments = _moments(lambda g: float(at.weight @ g(at.z, at.value, at.slope)), jumps)
    return _without_noise(moments, _NEGLIGIBLE)


def in_mpmath(sigma: Activation) -> Moments:
    """The moments at mpmath's working precision."""
    if sigma.pieces is None:
        raise ValueError(
            f"dps needs {sigma.name} as a name or a SymPy expression: a callable gives only floats."
        )
    return _integrate(sigma.pieces, mpmath.mp.dps, bool(np.isinf(in_floats(sigma).gap)))


@lru_cache(maxsize=64)
def _integrate(pieces: tuple[Piece, ...], dps: int, jumps: bool) -> Moments:
    if exact := _closed_form(pieces):
        return Moments(*(mpmath.mpf(x.n(dps + 5)) for x in exact))
    panels, density = [], sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi)
    for f, low, high in pieces:
        cuts = [low, *(sp.Integer(x) for x in (-8, -3, -1, 0, 1, 3, 8) if low < x < high), high]
        ends = [to_mpf(x) if x.is_finite else float(x) for x in cuts]
        panels.append((lru_cache(None)(lambdify([z], [density, f, f.diff(z)], "mpmath")), ends))

    def mean_of(g: Callable[..., Any]) -> Any:
        total = mpmath.mpf(0)
        for f, ends in panels:
            part, error = mpmath.quad(lambda x, f=f: f(x)[0] * g(x, *f(x)[1:]), ends, error=True)
            if error > 1e10 * mpmath.eps * max(1, abs(part)):
                raise ConvergenceError(f"The activation's integrals did not reach {dps} digits.")
            total += part
        return total

    return _without_noise(_moments(mean_of, jumps), (1e5 * mpmath.eps) ** 2)
