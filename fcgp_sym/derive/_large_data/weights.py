"""The covariance of the hidden weights in the large-data limit."""

from functools import cached_property, lru_cache

import sympy as sp

from ..._networks.network import Network, require_network
from .._core.derivation import Derivation, Step, equation, recorded
from .._cumulants.series import only_root, z
from .._shift.weights import CovarianceOnData
from .equations import linear_equation
from .symbols import alpha, in_data, lam, q, s, teacher_norm, x


class WeightCovariance(CovarianceOnData):
    """The covariance on data, and its forms for a linear network on many data."""

    def __init__(self, net: Network) -> None:
        super().__init__(net)
        shape = net.layers.windows
        if shape is not None and shape.linear and 0 not in (shape.var_a, shape.var_w):
            self.steps += self.along_teacher.steps + self.leading.steps

    @cached_property
    def along_teacher(self) -> Derivation:
        """``Q = w*' Sigma_W w*`` in the large-data limit, to all orders in 1/C."""
        ek, Q = linear_equation(self.net), self.prior * self.gain.subs(z, x)
        step = Step(
            "In the large-data limit the ring's matrix has the one eigenvalue x, along the "
            "teacher's filter w*. So Q = w*' Sigma_W w* is",
            (equation("Q", Q), equation(x, ek.load)),
        )
        load = in_data(ek.load.subs(lam, ek.eigenvalue))
        return Derivation(
            "Overlap with the teacher", Q.subs(x, load), [step], conditions=[load < 1]
        )

    @cached_property
    def leading(self) -> Derivation:
        """``(diagonal, spike)`` in ``Sigma_W = diagonal I + spike w* w*' + O(1/C^2)`` (Eq. 17)."""
        ek, slope = linear_equation(self.net), self.gain.diff(z).subs(z, 0)
        gp = only_root(alpha - ek.rhs.subs({x: 0, q: 1}), alpha)
        spike = sp.factor(self.prior * slope * ek.load.subs(alpha, gp))
        # By Eq. 9, u has the covariance -1/(K + noise), so each mode of it has -s^2/(lambda + s)
        # in the place of (alpha teacher_norm)^2. One mode for each row of T adds to the diagonal.
        per_mode = ek.load.subs({alpha: 1, teacher_norm: 1}) * -(s**2) / (lam + s)
        diagonal = self.prior * (1 + sp.factor(slope * self._others * per_mode))
        step = Step(
            "To first order in 1/C, Sigma_W = diagonal I + spike w* w*'. The spike comes from the "
            "Gaussian process's discrepancy, and the diagonal from its fluctuations, which are of "
            "the same order (compare Naveh & Ringel, Eq. 17):",
            (equation("diagonal", diagonal), equation("spike", spike)),
            assumed="Naveh and Ringel, Eq. 9, with each mode of the kernel apart",
        )
        expr = in_data(sp.Tuple(diagonal, spike).subs(lam, ek.eigenvalue))
        title = "Covariance of the hidden weights, to order 1/C"
        return Derivation(title, expr, [step], conditions=[expr[0] > 0])


_weight_covariance = lru_cache(maxsize=256)(WeightCovariance)


@recorded("derive.weight_covariance")
def weight_covariance(net: Network) -> WeightCovariance:
    """Derive the hidden weights' covariance (Naveh & Ringel, Eq. 17 and App. G).

    Lambdifies to ``function(X, u)``. For a network that is linear in its input, ``.along_teacher``
    and ``.leading`` give the large-data forms.
    """
    require_network(net).layers.require_gaussian("The weights' covariance")
    return _weight_covariance(net)
