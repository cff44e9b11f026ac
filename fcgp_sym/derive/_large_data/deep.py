"""The large-data limit of a linear network of any depth, on inputs with any covariance."""

from functools import cache
from typing import NamedTuple

import sympy as sp

from ..._networks.network import Network
from .._core.derivation import Derivation, Step, equation
from .._cumulants.series import only_root
from .average import ANSATZ, in_data, teacher_norm
from .spectrum import best_mode, f, g, lam
from .windows import Windows, opening

c, U = sp.Symbol("c", positive=True), sp.Symbol("U", real=True)
e = sp.Symbol("e", nonnegative=True)
width = sp.Symbol("width", positive=True)


class Scale(NamedTuple):
    """The kernel is c times the prior's, and each layer gives c the factor ``layer``.

    That depends on U, the sum over the modes of ``signal``, less ``spread`` at finite n. There g^2
    also gains the variance e, the test error over n.
    """

    cost: sp.Expr
    energy: sp.Expr
    layer: sp.Expr
    signal: sp.Expr
    spread: sp.Expr


@cache
def scale() -> Scale:
    mode, own = best_mode(), sp.Symbol("c_l", positive=True)
    energy = sp.factor((mode.misfit + mode.prior).subs(f, mode.fraction * g)).subs(lam, c * lam)
    volume = -sp.log(mode.spread / lam).subs(lam, c * lam) / 2
    cost = width * (own - sp.log(own)) / 2
    layer = sp.expand(only_root(sp.together(2 * own * cost.diff(own) - U), own))
    pulls = (sp.factor(2 * c * part.diff(c)) for part in (-energy, volume))
    return Scale(cost, energy, layer, *pulls)


class DeepLinearEK(Derivation):
    """``expr`` is the equation for the factor c by which the data scale the kernel.

    For white inputs it is in c alone. With a covariance it is in the sum U over the modes.
    """

    def __init__(self, net: Network, shape: Windows, covariance: bool) -> None:
        law, mode = scale(), best_mode()
        eigenvalue = shape.var_a * shape.var_w / (shape.N * shape.S)
        product = sp.Mul(*(law.layer.subs(width, size) for size in shape.widths))
        steps = [
            *opening(net),
            Step(
                "Let each window be Gaussian, with a covariance that has the eigenvalues Lambda_k. "
                "The teacher has one channel, and the coefficient g on the mode k. For many "
                "points, a sum over them is n times an average; let s = noise / n. The kernel's "
                "eigenvalues are",
                equation(lam, eigenvalue * sp.Symbol("Lambda_k")),
                assumed=ANSATZ,
            ),
            Step(
                "Along the teacher's combination of the windows, the prior is a mixture of "
                "Gaussian processes with the kernel c K. Each hidden layer gives c a factor c_l, "
                "a chi-squared variable over its width, which adds to the negative log posterior",
                law.cost,
                assumed="Hanin and Zlokapa",
            ),
            Step("At its best mean, each mode adds", law.energy),
            Step(
                "The sum is stationary in each log c_l. With U the sum over the modes of U_k:",
                (equation("U_k", law.signal), equation("c_l", law.layer)),
            ),
            Step(
                "At finite n, s takes up the modes' variance as in derive.learning_curve. A mode "
                "is seen with an error of variance e = mse / n, and its own variance counts too:",
                equation("U_k", law.signal * (g**2 + e) / g**2 - law.spread),
                assumed="Gaussian features, and far fewer windows than channels",
            ),
        ]
        result = equation(c, product)
        if not covariance:
            result = equation(c, product.subs(U, law.signal.subs(g, teacher_norm)))
        text = "for any covariance" if covariance else "for white inputs and many points"
        steps.append(
            Step(
                f"So a mode is learned to the share below, where {text} c solves",
                (equation("share", mode.fraction.subs(lam, c * lam)), result),
            )
        )
        expr = equation(c, in_data(result.rhs.subs(lam, eigenvalue)))
        positive = [law.layer.subs(width, size) > 0 for size in shape.widths if covariance]
        super().__init__("Large-data limit of a linear network", expr, steps, conditions=positive)
