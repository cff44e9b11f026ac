"""The saddle point averaged over Gaussian inputs, for a discrepancy with a few unknowns."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from ..._algebra.wick.sectors import Sector
from ..._algebra.wick.tensors import Letter, Polynomial, einsum
from ..._algebra.wick.terms import expand
from ..._networks.network import Network
from .._core.common import n
from .._cumulants.cgf import ring_series, series_term
from .._cumulants.series import z
from .teacher import GaussianInputs, scalar

noise, teacher_norm, q, s, lam, x = sp.symbols("noise teacher_norm q s lambda x", positive=True)
alpha, beta = sp.symbols("alpha beta", real=True)
ANSATZ = "the equivalent kernel, Naveh and Ringel, App. D"
_CHECKED_ORDERS = 6


@dataclass(frozen=True)
class Averaged:
    """The theory of a discrepancy ``sum_i unknowns[i] basis[i]``, in terms of ``s = noise / n``."""

    terms: list[sp.Expr]  # the averaged diagrams over their factorials, from order 1 on
    gaps: dict[sp.Symbol, sp.Expr]  # e_0, e_1, ...: the eigenvalues under the log determinant
    mean: sp.Matrix  # the mean output's coefficients in the basis, in terms of the gaps
    kernel: sp.Matrix  # the kernel's action on the basis
    gram: sp.Matrix  # the means of the basis functions' products


def average(
    net: Network,
    sector: Sector,
    inputs: GaussianInputs,
    basis: Sequence[Polynomial],
    unknowns: Sequence[sp.Symbol],
    directions: Sequence[Polynomial],
) -> Averaged:
    assert sector.quadratic is not None
    expansion, source = expand(net), sector.terms[0].feature.letter
    u = Polynomial.total((), (b * (c / s) for b, c in zip(basis, unknowns, strict=True)))
    sources = {f.letter: inputs.mean_of_product(u, inputs.feature(f)) for f in expansion.features}

    # The source tensor is a multiple of each teacher direction, plus one of the identity.
    T, scale = sources[source], sector.quadratic.scale
    along = [sp.factor(scalar(dot(T, direction))) for direction in directions]
    if sector.bilinear:
        eigenvalues = {sp.factor((scale * value) ** 2): sp.S.One for value in along}
    else:
        others = source.shape[0] - 1
        across = sp.factor((scalar(T.trace()) - along[0]) / others)
        eigenvalues = {scale * across: others, scale * along[0]: sp.S.One}
    h, constants = ring_series(sector), [t for t in expansion.terms if not t.weights]
    constant = sum(t.coefficient * scalar(sources[t.feature.letter]) for t in constants)

    terms, per_power = [], 2 if sector.bilinear else 1
    for order in range(1, (_CHECKED_ORDERS if len(basis) == 1 else 4) + 1):
        terms.append(sp.factor(scalar(series_term(net, order).substitute(sources))))
        power, odd = divmod(order, per_power)
        traced = sum(count * value**power for value, count in eigenvalues.items())
        summed = (1 - odd) * sector.channels * h.coefficient(power) * traced + int(
            order == 1
        ) * constant
        if sp.expand(terms[-1] - summed) != 0:
            raise RuntimeError(f"The averaged diagrams of order {order} do not match their sum.")

    # Moving an unknown moves u along a basis function, so dF is the mean's overlap with it.
    gram = sp.Matrix([[scalar(inputs.mean_of_product(a, b)) for b in basis] for a in basis])
    to_basis = s * gram.inv().applyfunc(sp.factor)
    gaps = {value: sp.Symbol(f"e_{k}", positive=True) for k, value in enumerate(eigenvalues)}
    (under_log,) = (log.args[0] for log in h.sum.atoms(sp.log))
    slopes = [
        sp.diff(constant, unknown)
        + sum(
            sector.channels
            * count
            * h.sum.diff(z).xreplace({under_log: gaps[value]})
            * value.diff(unknown)
            for value, count in eigenvalues.items()
        )
        for unknown in unknowns
    ]
    mean = (to_basis * sp.Matrix(slopes)).applyfunc(sp.factor)
    kernel = (s * to_basis * sp.hessian(terms[1], unknowns)).applyfunc(sp.factor)
    spelled = {gap: under_log.subs(z, value) for value, gap in gaps.items()}
    return Averaged(terms, spelled, mean, kernel, gram)


def dot(first: Polynomial, second: Polynomial) -> Polynomial:
    legs = tuple(range(len(first.shape)))
    return einsum([(first, legs), (second, legs)], ())


def input_letter(net: Network) -> Letter:
    return Letter("x", tuple(net.input.shape))


def in_data(expr: sp.Basic) -> sp.Basic:
    """Write s out as the noise over the number of points."""
    return expr.subs(s, noise / n)
