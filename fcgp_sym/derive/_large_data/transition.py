"""The condition for a feature to stand out of the hidden weights' spectrum."""

from functools import lru_cache

import sympy as sp

from ..._base.checks import choice
from ..._networks.network import Network, require_network
from .._core.derivation import Derivation, Step, equation
from .._cumulants.series import only_root, z
from .._shift.weights import weight_covariance
from .average import alpha, in_data, lam, x
from .equations import ek_equations
from .linear import LinearEK

r = sp.Symbol("r", positive=True)
# What Q over its prior value must reach, with r^2 the fan-in over the number of channels.
CRITERIA = {
    "spike": (1 + r, "an outlier leaves the Marchenko-Pastur bulk (Baik, Ben Arous & Peche)"),
    "edge": ((1 + r) ** 2, "Q meets the upper edge of the Marchenko-Pastur bulk"),
}


class Transition(Derivation):
    """``expr`` is a polynomial equation in r, where the critical width is ``fan_in / r^2``.

    ``coefficients`` are the polynomial's, from the highest power down.
    """

    def __init__(self, net: Network, criterion: str) -> None:
        ek = ek_equations(net)
        if not isinstance(ek, LinearEK):
            raise ValueError("The transition is derived for a net that is linear in its input.")
        covariance, (threshold, meaning) = weight_covariance(net), CRITERIA[criterion]
        self.fan_in = covariance.fan_in
        critical_load = sp.factor(only_root(covariance.gain.subs(z, x) - threshold, x))
        unfitted = sp.Symbol("alpha_GP", positive=True)
        gp = ek.rhs.subs(x, 0)
        short = sp.factor(only_root(alpha - unfitted * (ek.rhs / gp).subs(x, critical_load), alpha))
        load = ek.load * ek.channels * r**2 / self.fan_in
        condition = sp.numer(sp.factor((critical_load - load.subs(alpha, short)) / r))
        condition = sp.Poly(condition, r).as_expr().collect(r, sp.factor)
        steps = [
            *covariance.along_teacher.steps,
            Step(
                f"Let r^2 be the fan-in {self.fan_in} over the number of channels. By the "
                f"criterion '{criterion}', the transition is where {meaning}:",
                (equation("Q", covariance.prior * threshold), equation(x, critical_load)),
            ),
            Step(
                "At this x the equivalent-kernel equation is linear in alpha:",
                (equation(unfitted, gp), equation(alpha, short)),
            ),
            Step(
                "Putting that into the definition of x leaves a polynomial. Its smallest positive "
                f"root is the largest critical width, {self.fan_in} / r^2:",
                equation(condition, 0),
            ),
        ]
        spelled = sp.Tuple(condition, *sp.Poly(condition, r).all_coeffs())
        expr, *self.coefficients = in_data(spelled.subs(unfitted, gp).subs(lam, ek.eigenvalue))
        super().__init__("Feature-learning transition", equation(expr, 0), steps)


@lru_cache(maxsize=256)
def _transition(net: Network, criterion: str) -> Transition:
    return Transition(net, criterion)


def critical_channels(net: Network, *, criterion: str = "spike") -> Transition:
    """Derive the condition on the width at the transition (compare Naveh & Ringel, Eq. 18)."""
    return _transition(require_network(net), choice("criterion", criterion, CRITERIA))
