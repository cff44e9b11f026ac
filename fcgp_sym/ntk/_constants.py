"""The Gaussian constants of an activation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .._base.precision import mp, to_mpf
from .._codegen import activation as _activation
from .._codegen.activation import Activation
from .._codegen.singular import peaks
from .._formulas.activations import jumps, slope, z
from .._numerics.gaussian import expectation, precise
from .._numerics.gaussian_table import closed_form
from .._numerics.roots import to_digits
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


class ActivationMoments(NamedTuple):
    """The constants as the theory uses them: the two differences are integrated, not subtracted."""

    mean: Any
    zeta: Any
    delta: Any  # eta - zeta
    gap: Any  # eta' - zeta


def constants(activation: Any, *, dps: int | None = None) -> Constants:
    """The Gaussian constants of an activation, which may also be any function of NumPy arrays.

    They are SymPy numbers: exact if there is a closed form, else Floats from quadrature. With
    ``dps`` they are mpmath numbers. A nonzero mean is removed first. An activation with a jump has
    an infinite ``eta_prime``.

    >>> fc.ntk.constants("relu")
    Constants(mean=sqrt(2)/(2*sqrt(pi)), eta=1/2 - 1/(2*pi), zeta=1/4, eta_prime=1/2)
    """
    sigma = _activation.activation("activation", activation)

    def public(mean: Any, zeta: Any, delta: Any, gap: Any) -> list[Any]:
        return [mean, zeta + delta, zeta, zeta + gap]

    if dps is None:
        return Constants(
            *map(sp.sympify, public(*(_closed_form(sigma.formula) or in_floats(sigma))))
        )
    return Constants(*to_digits(lambda: public(*in_mpmath(sigma)), dps))


def _moments(
    mean_of: Callable[[Callable[[Any, Any, Any], Any]], Any], broken: bool
) -> ActivationMoments:
    """The moments, given the expectation of any function of z, sigma(z) and sigma'(z)."""
    mean = mean_of(lambda z, f, df: f)
    linear = mean_of(lambda z, f, df: z * (f - mean))
    delta = mean_of(lambda z, f, df: (f - mean - linear * z) ** 2)
    gap = np.inf if broken else mean_of(lambda z, f, df: (df - linear) ** 2)
    return ActivationMoments(mean, linear**2, delta, gap)


def _without_noise(moments: ActivationMoments, share: Any) -> ActivationMoments:
    """Make exact zeros of rounding errors, as for an odd, even or linear activation."""
    mean, *squares = moments
    floor = share * (mean**2 + moments.zeta + moments.delta)
    return ActivationMoments(mean * int(mean**2 > floor), *(x * int(x > floor) for x in squares))


@lru_cache(maxsize=64)
def _closed_form(f: sp.Expr | None) -> ActivationMoments | None:
    if f is None:
        return None

    def mean_of(g: Callable[..., sp.Expr]) -> sp.Expr:
        found = closed_form(g(z, f, slope(f)))
        return sp.nan if found is None else found

    moments = sp.Tuple(*_moments(mean_of, jumps(f)))
    return None if moments.has(sp.nan) else ActivationMoments(*map(sp.expand, moments))


def in_floats(sigma: Activation) -> ActivationMoments:
    if exact := _closed_form(sigma.formula):
        return ActivationMoments(*(float(x.n(20)) for x in exact))
    if (f := sigma.formula) is not None and peaks(f):  # its slope then has a pole
        moments = _moments(lambda g: float(expectation(g(z, f, sp.S.Zero))), True)
        return _without_noise(moments, _NEGLIGIBLE)
    at = sample(sigma)
    broken = at.jumps or (sigma.formula is not None and jumps(sigma.formula))
    moments = _moments(lambda g: float(at.weight @ g(at.z, at.value, at.slope)), broken)
    return _without_noise(moments, _NEGLIGIBLE)


def in_mpmath(sigma: Activation) -> ActivationMoments:
    """The moments at the working precision."""
    if sigma.formula is None:
        raise ValueError(
            f"dps needs {sigma.name} as a name or a SymPy expression: a callable gives only floats."
        )
    return _integrate(sigma.formula, mp.dps, bool(np.isinf(in_floats(sigma).gap)))


@lru_cache(maxsize=64)
def _integrate(f: sp.Expr, dps: int, broken: bool) -> ActivationMoments:
    if exact := _closed_form(f):
        return ActivationMoments(*(to_mpf(x) if x.is_finite else mp.inf for x in exact))

    def mean_of(g: Callable[..., sp.Expr]) -> Any:
        return precise([g(z, f, slope(f))])[0]

    return _without_noise(_moments(mean_of, broken), (1e5 * mp.eps) ** 2)
