"""The cumulants of a deep network's kernel at one input, from layer to layer."""

from functools import cached_property
from typing import Any

import sympy as sp

from ..._base.checks import integer
from ..._base.rounding import inline
from ..._formulas.activations import ActivationLike
from ..._formulas.symbols import Scalar
from .._core.derivation import Derivation, Step, equation, recorded
from .._cumulants.moments import cumulants_from_moments
from .asymptotics import large_depth
from .cumulants import cumulant, next_cumulants, of_unit
from .sphere import first_layer, on_sphere, sphere_step
from .unit import Unit, along_K, mean, next_layer, square

MAX_ORDER = 10


class DepthRecursion(Derivation):
    """``expr`` gives the next layer's K, V, T, kappa_4, ... in terms of this layer's.

    The r-th of them is ``n^(r - 1)`` times the r-th cumulant of the kernel, for layers of n units.
    """

    def __init__(self, unit: Unit, order: int) -> None:
        self._unit, self.order = unit, order
        first, *others = next_cumulants(order)
        gaussian = [unit.var_b + first, *others]
        self._rule = dict(zip(self._state, on_sphere(gaussian, unit, order), strict=True))
        expr = next_layer(self._rule)
        moments = sp.symbols(f"m_1:{order + 1}", real=True)
        own = enumerate(cumulants_from_moments(moments), start=1)
        t, mu, other = sp.symbols("t mu Kprm", real=True)
        psi, Lambda = sp.Function("psi"), sp.Function("Lambda")
        steps = [
            unit.step(),
            Step(
                f"Let m_r(K) be the r-th moment of {inline(unit.var_w * unit.phi**2)} for "
                "z ~ N(0, K). Its "
                "cumulants, whose generating function is psi(t, K), are",
                tuple(equation(of_unit(r), sp.expand(c)) for r, c in own),
            ),
            Step(
                "Take Gaussian weights first. "
                * unit.orthogonal
                + "Let n Lambda(t) be the logarithm of the mean of exp(n t K). Given K the units "
                "are independent, and for large n the mean over K is the stationary value in K' "
                "and mu of",
                equation(
                    sp.Function("Lambda_next")(t),
                    unit.var_b * t + psi(t, other) - mu * other + Lambda(mu),
                ),
                assumed="Laplace's method",
            ),
            Step(
                "Solve for the stationary point order by order in t. With V = n Var(K), T = n^2 "
                "kappa_3(K) and so on, and a prime for each derivative in K:",
                next_layer(dict(zip(self._state, gaussian, strict=True))),
            ),
        ]
        if unit.orthogonal:
            steps += [sphere_step(unit, order), Step("So orthogonal weights give", expr)]
        super().__init__(f"The kernel's cumulants through depth, to order {order}", expr, steps)

    @property
    def _state(self) -> list[sp.Symbol]:
        return [cumulant(r) for r in range(1, self.order + 1)]

    def evaluate(
        self, depth: int, K0: Scalar = 1, *, aspect: Scalar = 1, dps: int | None = None
    ) -> tuple[Any, ...]:
        """``(K, V, T, ...)`` after ``depth`` hidden layers, the first of which has the variance K0.

        ``K0`` is ``var_b + var_w |x|^2 / d``. Under a Gaussian readout, the output's cumulant of
        order 2r is ``(2r - 1)!!`` times the r-th of K. ``aspect`` is the number of inputs over the
        width; it matters only above one, and only for orthogonal weights.

        With orthogonal weights and a nearly linear activation, the terms nearly cancel. Floats then
        do not resolve an r-th cumulant below about ``1e-12 K^r``; pass ``dps`` for smaller ones.
        """
        unit, powers = self._unit, range(1, self.order + 1)
        moments = sp.symbols(f"m:{self.order}", cls=sp.Dummy)
        averages = dict(zip(moments, (mean(square**r) for r in powers), strict=True))
        values = {}
        for r, value in zip(powers, cumulants_from_moments(moments), strict=True):
            values[of_unit(r)] = unit.var_w**r * value.xreplace(averages)
            for j in range(self.order - r):
                values[of_unit(r, j + 1)] = sp.expand(along_K(values[of_unit(r, j)]))
        values[of_unit(1)] += unit.var_w * unit.at_zero**2
        rule = {name: formula.xreplace(values) for name, formula in self._rule.items()}
        return unit.iterate(rule, first_layer(unit, K0, aspect, self.order), depth, dps)

    @cached_property
    def asymptotics(self) -> Derivation:
        """K, ``V / K^2``, ``T / K^3``, ... at large depth L, where the network is critical.

        That needs ``var_b = 0``, and an activation that vanishes at zero. One that is linear on
        each side of zero may have any ``var_w``. Any other must flatten, as tanh, erf and ELU do,
        so that K falls as a power of L.
        """
        return large_depth(self._unit, self.order)


@recorded("derive.depth_recursion")
def depth_recursion(
    activation: ActivationLike | None = None,
    *,
    order: int = 3,
    var_w: Scalar = 1,
    var_b: Scalar = 0,
    orthogonal: bool = False,
    max_order: int = MAX_ORDER,
) -> DepthRecursion:
    """Derive how the first ``order`` cumulants of an MLP's kernel pass through one layer.

    The kernel is that at one input, and the result is the leading order in 1/width (compare Hanin,
    arXiv 2204.01058). Without an ``activation`` it holds for any. The variances may be symbols.
    The number of terms grows quickly with the order; ``max_order`` is the limit.

    ``orthogonal`` is as in ``fc.MLP``. A layer then passes on the norm of its input, and that part
    of the fluctuations is gone. For hidden layers of unequal widths, use ``fourth_cumulant``.

    >>> fc.derive.depth_recursion("relu", order=2, var_w=2, orthogonal=True).evaluate(depth=10)
    (1.0, 30.0)
    """
    if integer("order", order) > integer("max_order", max_order):
        raise ValueError(f"order={order} is past the limit of {max_order}; raise max_order.")
    return DepthRecursion(Unit.of(activation, var_w, var_b, orthogonal), int(order))
