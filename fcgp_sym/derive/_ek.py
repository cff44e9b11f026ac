"""The equivalent-kernel (EK) equations: the saddle point in the limit of many data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp

from .._checks import integer
from .._derivation import Derivation, Step, equation
from .._networks.network import Network, require_network
from .._wick.sectors import Sector
from .._wick.tensors import Letter, Polynomial, einsum
from .._wick.terms import expand
from ._cgf import ring_series, series_term
from ._common import n, network_step
from ._series import z
from ._teacher import GaussianInputs, outer_product, scalar, single_layer

noise, teacher_norm, q, s, lam, x = sp.symbols("noise teacher_norm q s lambda x", positive=True)
alpha, beta = sp.symbols("alpha beta", real=True)
_CHECKED_ORDERS = 6


@dataclass(frozen=True)
class Averaged:
    """The theory of a discrepancy ``sum_i unknowns[i] basis[i]``, in terms of ``s = noise / n``."""

    eigenvalues: dict[sp.Expr, sp.Expr]  # of the matrix in the log determinant, with multiplicity
    terms: list[sp.Expr]  # the averaged diagrams over their factorials, from order 1 on
    F: sp.Expr
    mean: sp.Matrix  # the mean output's coefficients in the basis
    kernel: sp.Matrix  # the kernel's action on the basis


def _average(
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
    along = [sp.factor(scalar(_dot(T, direction))) for direction in directions]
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
    F = constant + sector.channels * sum(c * h.sum.subs(z, v) for v, c in eigenvalues.items())

    # Moving an unknown moves u along a basis function, so dF is the mean's overlap with it.
    gram = sp.Matrix([[scalar(inputs.mean_of_product(a, b)) for b in basis] for a in basis])
    to_basis = s * gram.inv().applyfunc(sp.factor)
    gaps = {value: sp.Dummy() for value in eigenvalues}
    slopes = [
        sp.diff(constant, unknown)
        + sum(
            sector.channels * count * h.sum.diff(z).subs(z, 1 - gaps[value]) * value.diff(unknown)
            for value, count in eigenvalues.items()
        )
        for unknown in unknowns
    ]
    mean = (to_basis * sp.Matrix(slopes)).applyfunc(sp.factor)
    kernel = (s * to_basis * sp.hessian(terms[1], unknowns)).applyfunc(sp.factor)
    mean = mean.xreplace({gap: 1 - value for value, gap in gaps.items()})
    return Averaged(eigenvalues, terms, F, mean, kernel)


def _dot(first: Polynomial, second: Polynomial) -> Polynomial:
    legs = tuple(range(len(first.shape)))
    return einsum([(first, legs), (second, legs)], ())


def _input_letter(net: Network) -> Letter:
    return Letter("x", tuple(net.input.shape))


def in_data(expr: Any) -> Any:
    """Write s out as the noise over the number of points."""
    return expr.subs(s, noise / n)


class LinearEK(Derivation):
    """The equation for ``alpha`` in ``discrepancy = alpha g``, for a network linear in its input.

    ``expr`` is that equation, or a tuple with one for each channel of the teacher. ``eigenvalue``
    is the kernel's, ``features`` its multiplicity, and ``channels`` the network's. For the first
    channel, ``load`` is x, which reaches 1 at the pole, and ``rhs`` is the equation's right side
    in terms of the symbols x, s and lambda.
    """

    def __init__(self, net: Network, sector: Sector, teachers: int) -> None:
        (term,), inputs = sector.terms, GaussianInputs(_input_letter(net), sp.S.One)
        tags = [""] if teachers == 1 else [f"_{k}" for k in range(1, teachers + 1)]
        alphas = [sp.Symbol(f"alpha{tag}", real=True) for tag in tags]
        norms = [sp.Symbol(f"teacher_norm{tag}", positive=True) for tag in tags]
        directions = [outer_product(sector, term, tag) for tag in tags]
        units = [_dot(direction, inputs.feature(term.feature)) for direction in directions]
        length = sp.sqrt(scalar(inputs.mean_of_product(units[0], units[0])))
        basis = [unit * (norm / length) for unit, norm in zip(units, norms, strict=True)]
        found = _average(net, sector, inputs, basis, alphas, directions)

        self.eigenvalue, self.channels = found.kernel[0, 0], sector.channels
        self.features = sp.Mul(*term.feature.letter.shape)
        shifts = found.mean - found.kernel * sp.Matrix(alphas) / s
        loads = list(found.eigenvalues)

        def short(expr: sp.Expr, degree: int) -> sp.Expr:
            """Write a term of the given degree in the kernel with lambda."""
            return sp.factor(expr / self.eigenvalue**degree) * lam**degree

        def in_load(k: int) -> sp.Expr:
            """The shift, as the kernel's term times a function of x alone."""
            ratio = sp.factor(shifts[k] * s / (self.eigenvalue * alphas[k]))
            unit_load = loads[k].subs(alphas[k], 1)
            return lam * alphas[k] / s * sp.factor(ratio.subs(alphas[k], sp.sqrt(x / unit_load)))

        unfitted = 1 - q * lam / (lam + s)
        sides = [unfitted * (1 - in_load(k)) for k in range(teachers)]
        self.rhs, self.load = sides[0], short(loads[0], 1)
        equations = [
            equation(unknown, in_data(side.subs(x, load).subs(lam, self.eigenvalue)))
            for unknown, side, load in zip(alphas, sides, loads, strict=True)
        ]
        steps = [
            network_step(net),
            Step(
                "Let the inputs be standard normal, and the teacher g the same network with "
                + ("one channel" if teachers == 1 else f"{teachers} orthogonal channels g_k")
                + ", of root mean square teacher_norm. For many points, a sum over them is n times "
                "an average. With the discrepancy alpha g and s = noise / n, the kernel acts on g as",
                equation(lam, self.eigenvalue),
            ),
            Step(
                "Averaging each diagram over the inputs, by Wick's theorem, gives",
                tuple(
                    equation(sp.Symbol(f"kappa_{r}") / sp.Symbol(f"{r}!"), short(value, r // 2))
                    for r, value in enumerate(found.terms, start=1)
                    if value != 0
                ),
            ),
            Step(
                "These are the terms of the series of rings in one number x for each channel:",
                (
                    equation(x, self.load),
                    equation("F", sector.channels * ring_series(sector).sum.subs(z, x)),
                ),
            ),
            Step(
                "Its derivative is the mean output. Less the kernel's part, it shifts the target by "
                "alpha_Delta g:",
                equation("alpha_Delta", in_load(0)),
            ),
            Step(
                "A Gaussian process fits the fraction q lambda / (lambda + s) of the shifted target, "
                "where q corrects for finite n. For teacher_norm = 1 this is Naveh & Ringel, Eq. 16:",
                tuple(
                    equation(unknown, side.subs(x, short(load, 1)))
                    for unknown, side, load in zip(alphas, sides, loads, strict=True)
                ),
            ),
        ]
        expr = equations[0] if teachers == 1 else sp.Tuple(*equations)
        super().__init__("Equivalent-kernel equation", expr, steps)


class QuadraticEK(Derivation):
    """The equations for ``discrepancy = alpha g + beta E[sum of squares]``.

    ``expr`` is the pair of equations. ``eigenvalues`` are the kernel's ``(lambda_0, lambda_2)``, on
    ``|x|^2`` and on the traceless quadratics. ``gaps`` are ``(e_0, e_1)``, the eigenvalues of the
    matrix under the log determinant across and along the teacher; both are positive on the
    physical branch. ``objective`` is the convex function whose minimum that branch is.
    """

    def __init__(self, net: Network, sector: Sector) -> None:
        assert sector.quadratic is not None
        (term,), size = sector.terms, sector.quadratic.letter.shape[0]
        if size == 1:
            raise ValueError("net needs an input of at least two dimensions to have a teacher.")
        inputs = GaussianInputs(_input_letter(net), 1 / size)
        feature, direction = inputs.feature(term.feature), outer_product(sector, term, "")
        total = sector.channels * sector.quadratic.scale
        g = _dot(direction, feature) * (teacher_norm * total * size)
        for constant in (t for t in expand(net).terms if not t.weights):
            g += inputs.feature(constant.feature) * constant.coefficient
        basis, unknowns = [g, feature.trace() * total], sp.Matrix([alpha, beta])
        found = _average(net, sector, inputs, basis, [alpha, beta], [direction])

        self.eigenvalues = (found.kernel[1, 1], found.kernel[0, 0])
        self.gaps = tuple(in_data(1 - value) for value in found.eigenvalues)
        discrepancy = basis[0] * alpha + basis[1] * beta
        loss = scalar(inputs.mean_of_product(discrepancy, discrepancy * sp.S.Half - g)) / s
        self.objective = in_data(found.F + loss)

        names = sp.symbols("e_0 e_1", positive=True)
        in_gaps = found.mean.xreplace(
            {1 - v: e for v, e in zip(found.eigenvalues, names, strict=True)}
        )
        fitted = sp.Matrix([1, 0]) - unknowns
        # In the first equation the gaps' difference is a multiple of alpha.
        difference = sp.factor(list(found.eigenvalues)[1] - list(found.eigenvalues)[0])
        first = sp.factor(in_gaps[0] / (names[0] - names[1])) * difference
        second = sp.factor(in_gaps[1] - in_gaps[0] * sp.factor(_pole_ratio(in_gaps, names[1])))
        weight = sp.factor(_pole_ratio(in_gaps, names[1]))
        self.in_gaps = (
            equation(fitted[0], first),
            equation(fitted[1] - weight * fitted[0], sp.apart(second, names[0])),
        )
        spelled = dict(zip(names, self.gaps, strict=True))
        expr = sp.Tuple(*(equation(e.lhs, in_data(e.rhs).xreplace(spelled)) for e in self.in_gaps))
        steps = [
            network_step(net),
            Step(
                f"Let the inputs be N(0, 1/{size}), and the teacher g the same network with one unit, "
                "whose squared norm is teacher_norm times that of all the student's units under the "
                "prior. For many points, a sum over them is n times an average. The kernel has one "
                "eigenvalue on |x|^2 and one on the traceless quadratics:",
                tuple(map(equation, ("lambda_0", "lambda_2"), self.eigenvalues)),
            ),
            Step(
                "Take the discrepancy to be alpha g plus beta times the prior mean of the sum of "
                "squares, and s = noise / n. By Wick's theorem the averaged source tensor has one "
                "eigenvalue across the teacher and one along it, and so has I - 2M:",
                tuple(equation(e, 1 - v) for e, v in zip(names, found.eigenvalues, strict=True)),
            ),
            Step(
                "The averaged diagrams are the Taylor terms of the log determinant in these two. Its "
                "derivative is the mean output, which must equal g less the discrepancy. The "
                "physical solution has both gaps positive (compare Naveh & Ringel, I.13):",
                self.in_gaps,
            ),
        ]
        super().__init__("Equivalent-kernel equations", expr, steps)


def _pole_ratio(mean: sp.Matrix, gap: sp.Symbol) -> sp.Expr:
    """The multiple of the first equation that clears one gap from the second."""
    return mean[1].diff(gap) / mean[0].diff(gap)


@lru_cache(maxsize=256)
def _ek_equations(net: Network, teachers: int) -> LinearEK | QuadraticEK:
    sector = single_layer(net)
    assert sector.quadratic is not None
    if sector.bilinear and any(
        (size - teachers).is_negative for size in sector.quadratic.letter.shape
    ):
        raise ValueError(
            f"A teacher of net has at most {sp.Min(*sector.quadratic.letter.shape)} orthogonal "
            f"channels, not {teachers}; lower teacher_channels, or shorten teacher_norm."
        )
    if sector.bilinear:
        return LinearEK(net, sector, teachers)
    if teachers > 1:
        raise ValueError(
            "A teacher with several channels needs a network that is linear in its input."
        )
    return QuadraticEK(net, sector)


def ek_equations(net: Network, *, teacher_channels: int = 1) -> LinearEK | QuadraticEK:
    """Derive the large-data equations (Naveh & Ringel, Eq. 16 and App. I).

    A teacher with several channels gives one equation for each of its singular values. The result
    lambdifies to the residual of each equation, as a function of its symbols by name.
    """
    return _ek_equations(require_network(net), integer("teacher_channels", teacher_channels))
