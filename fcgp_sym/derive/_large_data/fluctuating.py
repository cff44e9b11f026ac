"""The linear CNN on a finite data set, with the fluctuations that Eq. 16 leaves out."""

from functools import cache

import sympy as sp

from .._core.derivation import Derivation, Step, equation
from .._matrices import spiked
from . import spectrum
from .spectrum import best_mode, e, lam, n, noise, s

N, S, C, g = sp.symbols("N S C teacher_norm", positive=True)
mse_beside, V_beside = sp.symbols("mse_beside V_beside", nonnegative=True)
power, y, left, right, bulk = sp.symbols("power y left right bulk", positive=True)
p_a, p_w, t, A, W, M, A_0, W_0 = sp.symbols("p_a p_w t A W M A_0 W_0", positive=True)
UNKNOWNS = p_a, p_w, A_0, W_0, t, s, e


def _spike() -> tuple[sp.Eq, ...]:
    """The first singular value and vectors of the teacher's matrix with its errors."""
    law, (rows, columns) = spiked.spiked_spectrum(), sp.symbols("rows columns", positive=True)
    at = {spiked.Q: 1 + power / (rows * e), spiked.r: sp.sqrt(columns / rows)}
    value, overlap = (sp.cancel(f.xreplace(at)) for f in (rows * e * law.outlier, law.overlap))
    (threshold,) = sp.solve(sp.numer(overlap), power, simplify=False)
    square = value + e  # the entry along the teacher itself adds e
    found = {
        power: sp.Max(g**2, threshold),
        y: sp.sqrt(square),
        left: overlap.xreplace({rows: columns, columns: rows}),
        right: overlap,
        bulk: g**2 + N * S * e - square,
    }
    return tuple(equation(k, v.xreplace({rows: N - 1, columns: S - 1})) for k, v in found.items())


class FluctuatingEK(Derivation):
    """The finer theory against which ``ek.solve`` holds Eq. 16, in symbols for all sizes.

    ``expr`` joins ``definitions``, each of which gives one symbol from those before it, and
    ``balances``, one for each of the ``UNKNOWNS``. ``results`` maps names to what they give,
    with Q over its prior value.
    """

    def __init__(self) -> None:
        mode, per_mode = best_mode(), sp.Symbol("per_mode", positive=True)
        counts = 1, S - 1, N - 1, (N - 1) * (S - 1)
        kernel = [lam * v for v in (A * W + M**2, A * W_0, A_0 * W, A_0 * W_0)]
        mean = sp.sqrt(lam * C) * M
        energy = sum(count * sp.log(s + k) for count, k in zip(counts, kernel, strict=True))
        energy += (y - mean) ** 2 / s + counts[3] * per_mode / (s + kernel[3])

        def precision(variance: sp.Symbol, count: sp.Expr = sp.S.One) -> sp.Expr:
            slopes = sp.Add.make_args(energy.diff(variance))
            return 1 + sum(sp.factor(slope / (C * count)) for slope in slopes)

        coupling = sp.sqrt(p_a * p_w * t / (1 + t))  # t > 0 keeps the precision matrix positive
        G = sp.Matrix([[p_a, -coupling], [-coupling, p_w]]).adjugate() * (1 + t) / (p_a * p_w)
        channel = equation(A, G[0, 0]), equation(W, G[1, 1]), equation(M, G[0, 1])
        slope = coupling + sum(term / (2 * C) for term in sp.Add.make_args(energy.diff(M)))
        # That is zero at the root, and linear in y.
        fitted = sp.Add(*(-term / slope.diff(y) for term in sp.Add.make_args(slope.subs(y, 0))))
        stationary = (
            equation(p_a, precision(A)),
            equation(p_w, precision(W)),
            equation(1, A_0 * precision(A_0, N - 1)),
            equation(1, W_0 * precision(W_0, S - 1)),
            equation(fitted, y),
        )

        cosine, shrink = sp.sqrt(left * right), mode.fraction.subs(lam, kernel[3])
        along = mean * cosine + shrink * (g - y * cosine)
        mse = g**2 - 2 * g * along + mean**2 + shrink**2 * bulk

        def total(summand: sp.Expr) -> sp.Expr:
            return sum(m * summand.subs(lam, k) for m, k in zip(counts, kernel, strict=True))

        V, alpha = total(mode.spread), 1 - along / g
        effective = spectrum.learning_curve().fixed_point.rhs.subs(spectrum.V, V + V_beside)
        closing = equation(s, effective), equation(e, (mse + mse_beside) / n)
        self.results = {
            "alpha_train": alpha * noise / (n * s),
            "alpha_test": alpha,
            "Q": W * right + W_0 * (1 - right),
            "mse": mse + mse_beside,
            "D": total(mode.fraction**2),
            "mse_own": mse - N * S * e * shrink**2,
            "V_own": V - N * S * mode.spread.subs(lam, kernel[3]),
        }

        spike = *_spike(), equation(per_mode, bulk / sp.Max(counts[3], 1))
        self.definitions, self.balances = (*spike, *channel), (*stationary, *closing)
        steps = [
            Step(
                "Let the n points act as one look at the teacher's N x S matrix, with Gaussian "
                "errors of variance e, which the posterior takes to be s. That look is a spiked "
                "matrix. Its first singular value is y, the squared overlaps of its first vectors "
                "with the teacher's are left and right, and its other squared singular values sum "
                "to bulk:",
                spike,
                assumed="Gaussian features, and large N and S",
            ),
            Step(
                "Let each channel be Gaussian. In units of the prior's, its readout and filter "
                "have the variances A and W along those first vectors, with the covariance M, and "
                "A_0 and W_0 across them. Its precisions along them are p_a and p_w:",
                channel,
                assumed="Gaussian channels",
            ),
            Step(
                "With lambda the prior kernel's eigenvalue, the data add half of this to the free "
                "energy, where the logarithms are the one-loop term:",
                energy,
                assumed="one loop",
            ),
            Step(
                "A channel's precisions are the prior's, plus the derivatives of that in its "
                "covariances:",
                stationary,
            ),
            Step(
                "The mean output shrinks the rest of the look as a Gaussian process does. D is "
                "the number of modes that are fitted. Each channel of a teacher adds mse_own and "
                "V_own to the test error and the variance, and the others' are 'beside':",
                tuple(equation(*pair) for pair in self.results.items()),
                assumed="a teacher's channels meet only through those two",
            ),
            Step("The posterior's variance and the test error close the equations:", closing),
        ]
        expr = sp.Tuple(*self.definitions, *self.balances)
        super().__init__("The linear CNN with fluctuations", expr, steps)


fluctuating = cache(FluctuatingEK)
