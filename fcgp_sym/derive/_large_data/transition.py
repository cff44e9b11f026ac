"""The condition for a feature to stand out of the hidden weights' spectrum."""

from functools import lru_cache

import sympy as sp

from ..._base.checks import choice
from ..._formulas.activations import ActivationLike
from ..._networks.builtin import LinearCNN
from ..._networks.network import Network, require_network
from ..._networks.teacher import Teacher, as_teacher
from .._core.derivation import Derivation, Step, equation, recorded
from .._cumulants.series import only_root, z
from .._matrices import spiked
from .equations import linear_equation
from .hermite_modes import Coexistence, single_index
from .opening import windows
from .symbols import alpha, in_data, lam, x
from .weights import weight_covariance

r = spiked.r
CRITERIA = {
    "spike": "an outlier leaves the Marchenko-Pastur bulk (Baik, Ben Arous & Peche)",
    "edge": "Q meets the upper edge of the Marchenko-Pastur bulk",
}


def _threshold(criterion: str) -> sp.Expr:
    """What Q over its prior value must reach, with r^2 the fan-in over the number of channels."""
    law = spiked.spiked_spectrum()
    if criterion == "edge":
        return law.edges[1]
    factors = sp.factor_list(sp.numer(sp.together(law.margin)))[1]
    roots = (only_root(factor, spiked.Q) for factor, _ in factors if factor.has(spiked.Q))
    (above,) = (root for root in roots if (root - 1).is_positive)
    return above


class Transition(Derivation):
    """``expr`` is a polynomial equation in r, where the critical width is ``fan_in / r^2``.

    ``coefficients`` are the polynomial's, from the highest power down.
    """

    def __init__(self, net: Network, criterion: str) -> None:
        ek, plain = linear_equation(net), LinearCNN(**windows(net).values)
        covariance, threshold = weight_covariance(plain), _threshold(criterion)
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
                f"criterion '{criterion}', the transition is where {CRITERIA[criterion]}:",
                (equation("Q", covariance.prior * threshold), equation(x, critical_load)),
                assumed="Sigma_W as a spiked Wishart matrix, Naveh and Ringel, Sec. IV.4",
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
        underfit = [in_data(gp.subs(lam, ek.eigenvalue)) > 0]
        super().__init__(
            "Feature-learning transition", equation(expr, 0), steps, conditions=underfit
        )


_transition = lru_cache(maxsize=256)(Transition)


@recorded("derive.critical_channels")
def critical_channels(
    net: Network, *, teacher: Teacher | ActivationLike | None = None, criterion: str = "spike"
) -> Transition | Coexistence:
    """Derive the condition on the width at the transition (compare Naveh & Ringel, Eq. 18).

    With a ``teacher``'s link, it is the condition for channels to specialise, by "coexistence".
    """
    require_network(net).layers.require_gaussian("The large-data theory")
    if teacher is not None:
        choice("criterion", "coexistence" if criterion == "spike" else criterion, ["coexistence"])
        return Coexistence(*single_index(net.layers.windows, as_teacher(teacher)))
    return _transition(net, choice("criterion", criterion, CRITERIA))
