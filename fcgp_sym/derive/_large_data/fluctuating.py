"""The linear CNN on a finite data set, with the fluctuations that Eq. 16 leaves out.

It is the check on Eq. 16, and rests on three assumptions:

- As in ``spectrum``, the points act as one look at the teacher's N x S matrix, with Gaussian errors
  of variance ``e = mse / n``, which the posterior takes to be ``s = (noise + V) / n``.
- That look is a spiked matrix. Its first pair of singular vectors is the feature that is learned.
- Each channel is Gaussian, and minimises the free energy with its one-loop term. Its readout and
  filter have the variances A and W along that pair, with the covariance M, and A_0 and W_0 across.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from .._cumulants.series import only_root
from .._matrices import spiked
from . import spectrum
from .spectrum import best_mode, lam, n, noise, s

N, S, C, g = sp.symbols("N S C teacher_norm", positive=True)
beside = sp.Symbol("beside", nonnegative=True)  # the test error from the teacher's other channels
e, power, y, left, right, bulk = sp.symbols("e power y left right bulk", positive=True)
_ROUNDING = sp.Rational(1, 10**14)


class Fluctuating(NamedTuple):
    """Positive ``unknowns``, and the ``ratios`` by which each falls short; they are 1 at the root.

    ``results`` are ``alpha_train``, ``alpha_test``, Q over its prior value, and the test error.
    Both depend on the four numbers of ``spike``.
    """

    unknowns: tuple[sp.Symbol, ...]
    ratios: sp.Tuple
    results: sp.Tuple


def spike() -> tuple[sp.Expr, sp.Tuple]:
    """The ``power`` below which a teacher stays in the bulk, and ``(y, left, right, bulk)``.

    Those are the first singular value, its two vectors' squared overlaps with the teacher's, and
    the sum of the other squared singular values. ``power`` is ``g^2``, or that threshold if larger.
    """
    law, (rows, columns) = spiked.spiked_spectrum(), sp.symbols("rows columns", positive=True)
    at = {spiked.Q: 1 + power / (rows * e), spiked.r: sp.sqrt(columns / rows)}
    value, overlap = (sp.cancel(f.xreplace(at)) for f in (rows * e * law.outlier, law.overlap))
    (threshold,) = sp.solve(sp.numer(overlap), power, simplify=False)
    square = value + e  # the entry along the teacher itself adds e
    overlaps = overlap.xreplace({rows: columns, columns: rows}), overlap
    found = sp.Tuple(sp.sqrt(square), *overlaps, g**2 + N * S * e - square)
    return threshold.xreplace(sizes := {rows: N - 1, columns: S - 1}), found.xreplace(sizes)


@cache
def fluctuating() -> Fluctuating:
    unknowns = p_a, p_w, A_0, W_0, t = sp.symbols("p_a p_w A_0 W_0 t", positive=True)
    A, W, M, per_mode = sp.symbols("A W M per_mode", positive=True)
    counts = 1, S - 1, N - 1, (N - 1) * (S - 1)
    kernel = [lam * v for v in (A * W + M**2, A * W_0, A_0 * W, A_0 * W_0)]
    mean = sp.sqrt(lam * C) * M
    energy = sum(count * sp.log(s + k) for count, k in zip(counts, kernel, strict=True))
    energy += (y - mean) ** 2 / s + counts[3] * per_mode / (s + kernel[3])

    # A channel's precisions are the prior's, plus the energy's derivatives in its covariances.
    def precision(variance: sp.Symbol, count: sp.Expr = sp.S.One) -> sp.Expr:
        slopes = sp.Add.make_args(energy.diff(variance))
        return 1 + sum(sp.factor(slope / (C * count)) for slope in slopes)

    coupling = sp.sqrt(p_a * p_w * t / (1 + t))  # t > 0 keeps the precision matrix positive
    G = sp.Matrix([[p_a, -coupling], [-coupling, p_w]]).adjugate() * (1 + t) / (p_a * p_w)
    fitted = sp.expand(only_root(sp.together(coupling + energy.diff(M) / (2 * C)), y))

    mode, cosine = best_mode(), sp.sqrt(left * right)
    shrink = mode.fraction.subs(lam, kernel[3])
    along = mean * cosine + shrink * (g - y * cosine)
    mse = g**2 - 2 * g * along + mean**2 + shrink**2 * bulk + beside
    V = sum(count * mode.spread.subs(lam, k) for count, k in zip(counts, kernel, strict=True))
    effective = spectrum.learning_curve().fixed_point.rhs.subs(spectrum.V, V)
    ratios = sp.Tuple(
        precision(A) / p_a,
        precision(W) / p_w,
        sp.exp(1 - A_0 * precision(A_0, N - 1)),
        sp.exp(1 - W_0 * precision(W_0, S - 1)),
        y / fitted,
        effective / s,
        (mse / n + _ROUNDING * g**2 / n) / e,
    )
    alpha = 1 - along / g
    results = sp.Tuple(alpha * noise / (n * s), alpha, W * right + W_0 * (1 - right), mse)
    known = {
        A: G[0, 0],
        W: G[1, 1],
        M: G[0, 1],
        per_mode: bulk * counts[3] / (counts[3] ** 2 + _ROUNDING),
    }
    return Fluctuating((*unknowns, s, e), ratios.xreplace(known), results.xreplace(known))
