"""The printed Edgeworth series (App. B), and moments in terms of cumulants (F.23, F.24)."""

import itertools
from collections.abc import Callable

import sympy as sp

from ..._base.claim import Claim
from ...derive._cumulants.edgeworth import edgeworth
from ...derive._cumulants.moments import cumulants_from_moments, moments_from_cumulants
from . import arbiters

y, y1, y2 = sp.symbols("y y1 y2", real=True)
kappa = {r: sp.Symbol(f"kappa_{r}", real=True) for r in range(1, 7)}
a, b = sp.symbols("a b", positive=True)
_COVARIANCE = sp.Matrix([[a + b, b], [b, a + b]])


def _hermite(r: int) -> sp.Expr:
    """B.4."""
    return sp.expand((-1) ** r * sp.exp(y**2 / 2) * sp.exp(-(y**2) / 2).diff(y, r))


def scalar_series() -> Claim:
    """Cumulants past the sixth add to both sides alike, or only at higher orders in 1/N."""
    higher = [kappa[r] for r in range(3, 7)]
    series = edgeworth([0, 1, *higher], order=2)
    return Claim(
        about="the density over the Gaussian, in its last form, to order 1/N^2",
        printed=1 + sum(kappa[r] / sp.factorial(r) * _hermite(r) for r in range(3, 7)),
        derived=sp.Add(*series.terms.values()),
        arbiter=arbiters.sum_of_exponentials(),
        note="Expanding the exponential also gives products of cumulants, from kappa_3^2 H_6 / 72 "
        "on. For the even densities that the paper uses, the first is kappa_4^2 H_8 / 1152, of "
        "order 1/N^2. The later results start from the exponential form, which is right.",
    )


def hermite_polynomial() -> Claim:
    return Claim(
        about="the fourth Hermite polynomial",
        printed=[_hermite(4), y**4 - 6 * y**2 + 3],
        derived=2 * [edgeworth([0, 1], order=0).hermite(0, 0, 0, 0)],
    )


def gaussian() -> Claim:
    point = sp.Matrix([y1, y2])
    exponent = sp.factor((point.T * _COVARIANCE.inv() * point)[0])
    return Claim(
        about="the Gaussian density, in two variables",
        printed=sp.exp(-exponent / 2) / (2 * sp.pi * sp.factor(_COVARIANCE.det())),
        derived=edgeworth([[0, 0], _COVARIANCE], order=0).gaussian,
        arbiter=arbiters.gaussian_density(),
        note="The determinant needs a square root. The normalisation cancels from every result.",
    )


def hermite_tensor() -> Claim:
    inverse, indices = _COVARIANCE.inv(), (0, 0, 1, 1)
    H, orders = inverse * sp.Matrix([y1, y2]), list(itertools.permutations(indices))
    # The 24 orders of the indices give each of the [6] terms 4 times, and each of the [3] 8 times.
    six = sum(H[i] * H[j] * inverse[k, l] for i, j, k, l in orders) / 4
    three = sum(inverse[i, j] * inverse[k, l] for i, j, k, l in orders) / 8
    return Claim(
        about="the fourth Hermite tensor's entry 1122, in two variables",
        printed=sp.factor(sp.Mul(*(H[i] for i in indices)) - six + three),
        derived=sp.factor(edgeworth([[0, 0], _COVARIANCE], order=0).hermite(*indices)),
    )


_MOMENTS = [
    kappa[2],
    kappa[4] + 3 * kappa[2] ** 2,
    kappa[6] + 15 * kappa[4] * kappa[2] + 15 * kappa[2] ** 3,
]


def moments() -> Claim:
    return Claim(
        about="the even moments in terms of cumulants, summed against u",
        names=("second", "fourth", "sixth"),
        printed=_MOMENTS,
        derived=moments_from_cumulants([0, kappa[2], 0, kappa[4], 0, kappa[6]])[1::2],
    )


def sixth_cumulant() -> Claim:
    moment = sp.Symbol("moment_6", real=True)
    return Claim(
        about="the sixth cumulant in terms of its moment, summed against u",
        printed=moment - 15 * kappa[4] * kappa[2] - 15 * kappa[2] ** 3,
        derived=cumulants_from_moments([0, _MOMENTS[0], 0, _MOMENTS[1], 0, moment])[-1],
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    "B.3": scalar_series,
    "B.4": hermite_polynomial,
    "B.5": gaussian,
    "B.6": hermite_tensor,
    "F.23": moments,
    "F.24": sixth_cumulant,
}
