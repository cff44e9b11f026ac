"""The equivalent-kernel equations of a network that is a sum of squares."""

from functools import cached_property

import sympy as sp

from ..._algebra.wick.sectors import sectors
from ..._algebra.wick.terms import expand
from ..._formulas.symbols import inputs as input_tensor
from ..._formulas.symbols import weights
from ..._networks.network import Network
from .._core.derivation import Derivation, Step, equation
from .average import ANSATZ, alpha, average, beta, dot, in_data, input_letter, s, teacher_norm
from .spectrum import lam, source_variance
from .teacher import GaussianInputs, outer_product
from .windows import Windows, opening


def _plain(shape: Windows) -> Network:
    """The same sum of squares, with one index for the units and one for the input."""
    unit, entry = sp.symbols("m s", integer=True)
    w = weights("w", (shape.C, shape.S), variance=shape.var_w / shape.S)
    x = input_tensor("x", shape.S)
    units, entries = (unit, 0, shape.C - 1), (entry, 0, shape.S - 1)
    squares = sp.Sum(sp.Sum(w[unit, entry] * x[entry], entries) ** 2, units)
    return Network(shape.gain * squares + shape.offset * sp.Sum(x[entry] ** 2, entries))


class QuadraticEK(Derivation):
    """The equations for ``discrepancy = alpha g + beta E[sum of squares]``.

    ``expr`` is the pair of equations. ``eigenvalues`` are the kernel's ``(lambda_0, lambda_2)``, on
    ``|x|^2`` and on the traceless quadratics; ``features`` counts both kinds. ``gaps`` maps ``e_0``
    and ``e_1``, the eigenvalues under the log determinant across and along the teacher, to their
    values; both are positive on the physical branch. ``in_gaps`` are the equations in terms of
    those two and ``s = noise / n``. ``learned`` maps the learned kernel's eigenvalues to their
    counts, and ``gram`` has the means of the two basis functions' products.
    """

    def __init__(self, net: Network, shape: Windows) -> None:
        if (size := shape.S) == 1:
            raise ValueError("net needs an input of at least two dimensions to have a teacher.")
        (sector,) = sectors(expand(plain := _plain(shape)))
        assert sector.quadratic is not None
        (term,) = sector.terms
        inputs = GaussianInputs(input_letter(plain), 1 / size)
        feature, direction = inputs.feature(term.feature), outer_product(sector, term, "")
        total = sector.channels * sector.quadratic.scale
        g = dot(direction, feature) * (teacher_norm * total * size)
        for constant in (t for t in expand(plain).terms if not t.weights):
            g += inputs.feature(constant.feature) * constant.coefficient
        basis = [g, feature.trace() * total]
        found = average(plain, sector, inputs, basis, [alpha, beta], [direction])

        self.eigenvalues, self.gaps = (found.kernel[1, 1], found.kernel[0, 0]), found.gaps
        self.features = size * (size + 1) / 2
        self._size, (e0, e1), (first, second) = size, found.gaps, found.mean
        self.gram, self._mean, self._units = found.gram, found.mean, sector.channels
        # The mode x_i x_j has the weights' variances along both, which are one over the gaps.
        counts = {e1**2: 1, e0 * e1: size - 1, e0**2: size * (size - 1) / 2}
        self.learned = {self.eigenvalues[1] / gaps: count for gaps, count in counts.items()}
        # The first equation holds the gaps' difference, which is a multiple of alpha. A multiple
        # of it clears e_1 from the second.
        difference = sp.factor(self.gaps[e0] - self.gaps[e1])
        weight = sp.factor(second.diff(e1) / first.diff(e1))
        rest, pole = sp.expand(sp.factor(second - weight * first)).as_independent(e0, as_Add=True)
        self.in_gaps = (
            equation(1 - alpha, sp.factor(first / (e0 - e1)) * difference),
            equation(sp.expand(-beta - weight * (1 - alpha) - rest), pole),
        )
        expr = sp.Tuple(
            *(equation(e.lhs, in_data(e.rhs.xreplace(self.gaps))) for e in self.in_gaps)
        )
        steps = [
            *opening(net),
            Step(
                f"Let the inputs be N(0, 1/{size}), and the teacher g the same network with one "
                "unit, whose squared norm is teacher_norm times that of all the student's units "
                "under the prior. For many points, a sum over them is n times an average. The "
                "kernel has one eigenvalue on |x|^2 and one on the traceless quadratics:",
                tuple(map(equation, ("lambda_0", "lambda_2"), self.eigenvalues)),
            ),
            Step(
                "Take the discrepancy to be alpha g plus beta times the prior mean of the sum of "
                "squares, and s = noise / n. By Wick's theorem the averaged source tensor has one "
                "eigenvalue across the teacher and one along it, and so has I - 2Z:",
                tuple(equation(*gap) for gap in self.gaps.items()),
                assumed=ANSATZ,
            ),
            Step(
                "The averaged diagrams are the Taylor terms of the log determinant in these two. "
                "Its derivative is the mean output, which must equal g less the discrepancy. The "
                "physical solution has both gaps positive (compare Naveh & Ringel, I.13):",
                self.in_gaps,
            ),
        ]
        physical = [in_data(gap) > 0 for gap in self.gaps.values()]
        super().__init__("Equivalent-kernel equations", expr, steps, conditions=physical)

    @cached_property
    def next_term(self) -> sp.Tuple:
        """What one loop adds to ``(alpha, beta)``, in the gaps, s and ``e = mse / n``.

        The source varies on each mode x_i x_j. To first order in 1/M, that scales the weights'
        variances along i and j. ``|x|^2`` counts as any other mode.
        """
        own, mixed, rest = ((lam * source_variance()).subs(lam, k) for k in self.learned)
        scaled = sp.Matrix([mixed + self._size * rest, 2 * own + (self._size - 1) * mixed])
        by_gaps = self._mean.jacobian(list(self.gaps))
        direct = -by_gaps * sp.diag(*self.gaps) * scaled / self._units
        slopes = sp.eye(2) + by_gaps * sp.Matrix(list(self.gaps.values())).jacobian([alpha, beta])
        determinant = slopes[0, 0] * slopes[1, 1] - slopes[0, 1] * slopes[1, 0]
        return sp.Tuple(*(-slopes.adjugate() * direct / determinant))

    @cached_property
    def asymptotics(self) -> Derivation:
        """The leading ``(alpha, beta)`` for many points (compare Naveh & Ringel, I.22 and I.23)."""
        small, (a, b) = sp.Dummy(positive=True), sp.symbols("a b", real=True)
        ansatz = {alpha: a * small, beta: b * small, s: small**2}

        def leading(expr: sp.Expr) -> sp.Expr:
            top, bottom = sp.fraction(sp.together(expr.xreplace(self.gaps).xreplace(ansatz)))
            return sp.factor(sp.Poly(top, small).EC()) / sp.factor(sp.Poly(bottom, small).EC())

        balance = [sp.numer(sp.together(e.lhs - e.rhs)) for e in self.in_gaps]
        balance = [sp.numer(leading(residual)) for residual in balance]
        across = leading(next(iter(self.gaps)))
        roots = sp.solve(balance, [a, b], dict=True)
        (root,) = (r for r in roots if len(r) == 2 and sp.factor(across.subs(r)).is_positive)
        values = [sp.factor(root[unknown]) * sp.sqrt(s) for unknown in (a, b)]
        steps = [
            Step(
                "For many points the student matches its one-unit teacher, so e_0 grows without "
                "bound while e_1 does not. With alpha = a sqrt(s) and beta = b sqrt(s), the "
                "equations' leading terms balance:",
                tuple(equation(sp.factor_terms(e.collect([a, b], sp.factor)), 0) for e in balance),
                assumed="an ansatz for the powers of s",
            ),
            Step(
                "One solution has e_0 > 0. The discrepancy falls as one over the square root of n:",
                tuple(map(equation, (alpha, beta), values)),
            ),
        ]
        if self._size.is_Symbol:
            large = sp.Symbol("lambda_0", positive=True)
            ratios = (sp.sqrt(self.eigenvalues[0] / s) * value for value in values)
            wide = (sp.factor(sp.limit(r, self._size, sp.oo)) * sp.sqrt(s / large) for r in ratios)
            steps.append(
                Step(f"For large {self._size}:", tuple(map(equation, (alpha, beta), wide)))
            )
        return Derivation("The limit of many points", in_data(sp.Tuple(*values)), steps)
