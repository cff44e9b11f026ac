"""The large-data equations of any two-layer network on a single-index teacher."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import sympy as sp

from ..._networks.network import Network
from .._core.derivation import Derivation, Step, equation
from . import tilt as theory
from .average import ANSATZ, alpha, in_data, s
from .hermite_modes import weak_learning
from .spectrum import learning_curve, source_variance
from .tilt import J, coefficient, j, p, r, sine, t, tilt
from .windows import Windows, opening

_SHOWN = 3  # the highest degree that is printed
_u, _y, _feature, _c = map(sp.IndexedBase, ("u", "y", "phi", "c"))
_mean = sp.Function("E")


class SingleIndexEK(Derivation):
    """``expr`` is the equation of each mode of the source u, which ``ek.solve`` solves.

    For a linear network it is the one equation for alpha and s, in closed form. ``weak`` is the
    expansion in Hermite modes, and ``coefficient(m)`` the activation's, as a function of r.
    """

    def __init__(self, net: Network, shape: Windows, link: sp.Expr, finite_n: bool) -> None:
        law, self._shape, self._link = tilt(), shape, link
        sizes = {getattr(theory, name): value for name, value in shape.values.items()}
        exponent, mean, along = (e.xreplace(sizes) for e in (law.exponent, law.mean, law.along))
        one = shape.N == 1
        radial = theory.SHARE.subs(theory.l, 0).subs(theory.S, shape.S)
        prior = theory.LOG_PRIOR.xreplace(sizes)
        powers = {base: prior.coeff(sp.log(base)) for base in (r, sine)}
        weight = sp.exp(exponent + prior.xreplace({sp.log(base): 0 for base in powers}))
        weight *= sp.Mul(*(base**power for base, power in powers.items()))
        feature = (_c[j + p] * law.angular * sp.sqrt(radial)).subs(sine, sp.sqrt(1 - t**2))
        modes = (j, 0, sp.oo), (p, 0, sp.oo)
        result = equation(s * _u[j, p], _y[j, p] - _mean(mean * _feature[j, p]))
        steps = [
            *opening(net),
            Step(
                "Let the inputs be standard normal, and z their part along the teacher's filter. "
                + ("The target is" if one else "The target sums this over the windows, / sqrt(N):"),
                equation("y", link),
            ),
            Step(
                "For many points, a sum over them is n times an average. The source becomes a "
                "function u(x), and the discrepancy is s u with s = noise / n. It acts on a filter "
                "w through the field J = <u(x) phi(w.x)>"
                + ("." if one else ", which is J / sqrt(N) in each window."),
                assumed=ANSATZ,
            ),
            Step(
                "Integrating out the readout multiplies a filter's prior by exp(g(J)). So the "
                "generating function is F = C log <exp g> over the prior, with",
                equation("g", exponent),
            ),
            Step(
                "The source minimises F + s <u^2>/2 - <u y>. That is convex, so u has the "
                "teacher's symmetry, and J depends only on the filter's norm r and its cosine t "
                "with the teacher's. Up to a constant, their density is",
                equation("P", weight.subs(sine, sp.sqrt(1 - t**2))),
                assumed="the saddle point, Naveh and Ringel, Eq. 7",
            ),
            Step(
                "Expand the link, and phi(r z), in Hermite polynomials of unit norm. The first "
                "coefficients are below" + ("." if one else "; y_0 and c_0 count sqrt(N) times."),
                tuple(
                    equation(f"{name}_{m}", value)
                    for name, f, scale in (("y", link, sp.S.One), ("c", shape.activation, r))
                    for m in range(_SHOWN + 1)
                    if (value := coefficient(f, m, scale)) != 0
                ),
            ),
            Step(
                "A mode of u has the Hermite degree j along the teacher's filter, and is a "
                "Laguerre polynomial of even degree p in the norm across it. The target has only "
                "y[j, 0]. The filter's feature on a mode, and so the field, are",
                (
                    equation(_feature[j, p], feature),
                    equation(J, sp.Sum(_u[j, p] * _feature[j, p], *modes)),
                ),
                assumed="the Funk-Hecke formula",
            ),
            Step(
                "With E the mean under P, the second derivatives of F give the learned kernel on "
                "two modes as below, less the product of the mean outputs over C. "
                + (
                    "At finite n, its modes' posterior variance V adds to the noise:"
                    if finite_n
                    else "The plain equivalent kernel leaves its variance out of s:"
                ),
                (
                    equation(
                        "K_ab", _mean(sp.expand(along) * sp.Symbol("phi_a") * sp.Symbol("phi_b"))
                    ),
                    learning_curve(finite_n=finite_n).fixed_point,
                ),
                assumed="Gaussian features",
            ),
            Step(
                "At the next order in 1/C, which gives the error of ek.solve, the source varies by "
                "G on a mode of that kernel, with e = mse / n. The field then has a variance h = "
                "phi' G phi, along the teacher's combination of the windows and across it:",
                (
                    equation("G", source_variance()),
                    equation("Delta_g", law.changes[0].xreplace(sizes)),
                ),
                assumed="one loop, with Gaussian features",
            ),
            Step("The first derivatives of F are the mean output, so each mode obeys", result),
        ]
        conditions: list[sp.Basic] = []
        if shape.linear:
            result, step, conditions = self._for_a_line(exponent)
            steps.append(step)
            if not finite_n:
                result = equation(alpha, in_data(result.rhs))
                conditions = [in_data(condition) for condition in conditions]
        super().__init__("Large-data equations", result, steps, conditions=conditions)

    def coefficient(self, degree: int) -> sp.Expr:
        return coefficient(self._shape.activation, degree, r)

    def _for_a_line(self, exponent: sp.Expr) -> tuple[sp.Eq, Step, list[sp.Basic]]:
        """Only the first mode has a feature, ``w = r t``, and its tilted density is Gaussian."""
        (w, u), shape = sp.symbols("w u", real=True), self._shape
        if (y := coefficient(self._link, 1)) == 0:
            raise ValueError("teacher has no linear part, so a linear net learns none of it.")
        feature = (self.coefficient(1) * tilt().angular.subs({j: 1, p: 0})).subs(t, w / r)
        prior = shape.S * w**2 / (2 * shape.var_w)
        gap = sp.expand((prior - exponent.subs(J, u * feature)).diff(w, 2) / prior.diff(w, 2))
        F = -shape.C * sp.log(gap) / 2
        result = equation(alpha, 1 - (F.diff(u) / y).subs(u, alpha * y / s))
        step = Step(
            "A linear activation has only the mode j = 1, and P is Gaussian. With s u = alpha y_1, "
            "this is Naveh & Ringel, Eq. 16 at q = 1, in s:",
            (equation("F", F), result),
        )
        return result, step, [gap.subs(u, alpha * y / s) > 0]

    @cached_property
    def weak(self) -> Derivation:
        """Each Hermite mode's learned share, and Q, to first order in 1/C at a large fan-in."""
        return weak_learning(self._shape, self._link)

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        if not self._shape.linear:
            raise ValueError(
                "These are equations for a function, and do not lambdify. fc.ek.solve solves them, "
                "and their expansion .weak lambdifies."
            )
        return super().lambdify(backend)
