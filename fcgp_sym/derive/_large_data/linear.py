"""The equivalent-kernel equation of a network that is linear in its input."""

import sympy as sp

from ..._algebra.wick.sectors import sectors
from ..._algebra.wick.terms import expand
from ..._base.display import factors, terms
from ..._networks.builtin import LinearCNN
from ..._networks.network import Network
from .._core.derivation import Derivation, Step, equation
from .._cumulants.cgf import ring_series
from .._cumulants.series import unit_denominator, z
from .average import ANSATZ, alpha, average, dot, in_data, input_letter, lam, q, s, x
from .fluctuating import FluctuatingEK, fluctuating
from .spectrum import best_mode
from .teacher import GaussianInputs, outer_product, scalar
from .windows import Windows, opening


def _as_printed(unfitted: sp.Expr, shift: sp.Expr, load: sp.Expr) -> sp.Eq:
    """The right side in the paper's three terms: the plain kernel's, the factor's and the shift."""
    plain, cube = sp.factor(unfitted.subs(q, 1)), sp.Pow(alpha / s, 3, evaluate=False)
    gap = terms(1, factors(-1, load / (alpha / s) ** 2, sp.Pow(alpha / s, 2, evaluate=False)))
    size = sp.cancel(shift * (1 - x)).subs(x, load) / cube.doit()
    last = factors(terms(1 - unfitted, -1), size, cube, sp.Pow(gap, -1, evaluate=False))
    return equation(alpha, terms(plain, factors(terms(1, -q), -unfitted.diff(q)), last))


class LinearEK(Derivation):
    """The equation for ``alpha`` in ``discrepancy = alpha g``, for a network linear in its input.

    ``expr`` is that equation, or a tuple with one for each channel of the teacher. ``eigenvalue``
    is the kernel's, ``features`` its multiplicity, and ``channels`` the network's. For the first
    channel, ``load`` is x, which reaches 1 at the pole, and ``rhs`` is the equation's right side
    in terms of the symbols x, s and lambda.
    """

    def __init__(self, net: Network, shape: Windows, teachers: int) -> None:
        plain = LinearCNN(**shape.values)
        (sector,) = sectors(expand(plain))
        (term,), inputs = sector.terms, GaussianInputs(input_letter(plain), sp.S.One)
        tags = [""] if teachers == 1 else [f"_{k}" for k in range(1, teachers + 1)]
        alphas = [sp.Symbol(f"alpha{tag}", real=True) for tag in tags]
        norms = [sp.Symbol(f"teacher_norm{tag}", positive=True) for tag in tags]
        directions = [outer_product(sector, term, tag) for tag in tags]
        units = [dot(direction, inputs.feature(term.feature)) for direction in directions]
        length = sp.sqrt(scalar(inputs.mean_of_product(units[0], units[0])))
        basis = [unit * (norm / length) for unit, norm in zip(units, norms, strict=True)]
        found = average(plain, sector, inputs, basis, alphas, directions)

        self.eigenvalue, self.channels = found.kernel[0, 0], sector.channels
        self.features = sp.Mul(*term.feature.letter.shape)
        shifts = found.mean.xreplace(found.gaps) - found.kernel * sp.Matrix(alphas) / s
        loads = [1 - gap for gap in found.gaps.values()]

        def short(expr: sp.Expr, degree: int) -> sp.Expr:
            """Write a term of the given degree in the kernel with lambda."""
            return sp.factor(expr / self.eigenvalue**degree) * lam**degree

        def in_load(k: int) -> sp.Expr:
            """The shift, as the kernel's term times a function of x alone."""
            ratio = sp.factor(shifts[k] * s / (self.eigenvalue * alphas[k]))
            ratio = ratio.subs(alphas[k], sp.sqrt(x / loads[k].subs(alphas[k], 1)))
            return lam * alphas[k] / s * unit_denominator(ratio, x)

        unfitted = 1 - q * best_mode().fraction
        sides = [unfitted * (1 - in_load(k)) for k in range(teachers)]
        self.rhs, self.load = sides[0], short(loads[0], 1)
        equations = tuple(
            equation(unknown, side.subs(x, short(load, 1)))
            for unknown, side, load in zip(alphas, sides, loads, strict=True)
        )
        teacher = "one channel" if teachers == 1 else f"{teachers} orthogonal channels g_k"
        rings = sector.channels * ring_series(sector).sum.subs(z, x)
        steps = [
            *opening(net),
            Step(
                f"Let the inputs be standard normal, and the teacher g the same network with "
                f"{teacher}, of root mean square teacher_norm. For many points, a sum over them is "
                "n times an average. Take the discrepancy to be alpha g, and s = noise / n. The "
                "kernel acts on g as the number",
                equation(lam, self.eigenvalue),
                assumed=ANSATZ,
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
                "These are the terms of the series of rings, in one number x for each channel of "
                "the teacher:",
                (equation(x, self.load), equation("F", rings)),
            ),
            Step(
                "Its derivative is the mean output. Less the kernel's part, that shifts the target "
                "by alpha_Delta g:",
                equation("alpha_Delta", in_load(0)),
            ),
            Step(
                "A Gaussian process fits the fraction q lambda / (lambda + s) of the shifted "
                "target, where q corrects for finite n. For teacher_norm = 1 this is Naveh & "
                "Ringel, Eq. 16:",
                _as_printed(unfitted, in_load(0), self.load) if teachers == 1 else equations,
                assumed="the factor q, Naveh and Ringel, Sec. E.2",
            ),
        ]
        spelled = [equation(e.lhs, in_data(e.rhs.subs(lam, self.eigenvalue))) for e in equations]
        expr = spelled[0] if teachers == 1 else sp.Tuple(*spelled)
        below_pole = [in_data(load) < 1 for load in loads]
        super().__init__("Equivalent-kernel equation", expr, steps, conditions=below_pole)

    @property
    def fluctuations(self) -> FluctuatingEK:
        """The finer theory from which ``ek.solve`` takes this equation's error."""
        return fluctuating()
