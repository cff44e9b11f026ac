"""The variance of the tangent kernel at one input, from layer to layer."""

from typing import Any

import sympy as sp

from ..._formulas.activations import ActivationLike
from ..._formulas.symbols import Scalar
from ..._numerics.gaussian_table import normal_mean
from .._core.derivation import Derivation, Step, equation, recorded
from .cumulants import cumulant
from .sphere import effective, first_layer, q
from .unit import K, Unit, along_K, mean, next_layer, primed, square, steepness

Theta, A = sp.symbols("Theta A", nonnegative=True)
V, B, xi = cumulant(2), sp.Symbol("B", real=True), sp.Symbol("xi", real=True)
g, chi = primed("g", 0), primed("chi", 0)
c2, c_uv, c_vv = (primed("c", 0, index) for index in ("2", "uv", "vv"))


class TangentVariance(Derivation):
    """``expr`` gives the next layer's K, Theta, V, B and A in terms of this layer's.

    Theta is the tangent kernel. For layers of n units, ``V = n Var(K)``, ``B = n Cov(K, Theta)``
    and ``A = n Var(Theta)``.
    """

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        forward, backward = sp.symbols("u v", real=True)
        moments = {forward: g, backward: chi, forward**2: c2 + g**2}
        moments |= {forward * backward: c_uv + g * chi, backward**2: c_vv + chi**2}

        def average(polynomial: sp.Expr) -> sp.Expr:
            terms = sp.Poly(normal_mean(sp.expand(polynomial), xi), forward, backward).terms()
            return sp.Add(*(c * moments.get(forward**a * backward**b, 1) for (a, b), c in terms))

        parts = sp.Matrix([unit.var_b + forward, unit.var_b + forward + Theta * backward * xi**2])
        means = parts.applyfunc(average)
        own = (parts * parts.T).applyfunc(average) - means * means.T
        in_K = means.diff(g) * primed("g", 1) + means.diff(chi) * primed("chi", 1)
        jacobian = in_K.row_join(means.diff(Theta))
        spread = (own + jacobian * sp.Matrix([[V, B], [B, A]]) * jacobian.T).applyfunc(sp.expand)
        self._rule = {
            K: means[0],
            Theta: means[1],
            V: spread[0, 0],
            B: spread[0, 1],
            A: spread[1, 1],
        }
        expr = next_layer(self._rule)
        steps = [
            unit.step(),
            Step(
                "The tangent kernel is the sum over layers of K times the squared gradient of the "
                "output there. At leading order that gradient is independent of the forward pass. "
                "So with u = var_w phi(z)^2, v = var_w phi'(z)^2 and a standard normal xi, the "
                "next K and Theta are the means over units of",
                tuple(parts),
                assumed="gradient independence",
            ),
            Step(
                "Take Gaussian weights first. "
                * unit.orthogonal
                + "Let g and chi be the means of u and v, and c_2, c_uv and c_vv their "
                "covariances; a prime is a derivative in K. The units' own scatter adds to what "
                "the layer inherits, which passes through the Jacobian of the means:",
                expr,
            ),
        ]
        if unit.orthogonal:
            (less,) = effective(2)
            shifts = {V: less.subs(q, K - unit.var_b), A: less.xreplace({V: A, q: Theta - K})}
            self._rule = {name: formula.xreplace(shifts) for name, formula in self._rule.items()}
            expr = next_layer(self._rule)
            steps += [
                Step(
                    "These hold for a layer of Gaussian weights on top, such as the readout. Such "
                    "a layer is an orthogonal one times a random scale, chi^2_n / n. One scale "
                    "multiplies K - var_b on the way forward, and another Theta - K, the part of "
                    "the layers below, on the way back. Take their variances off:",
                    tuple(equation(f"{name}_eff", less) for name, less in shifts.items()),
                ),
                Step("So orthogonal hidden layers under a Gaussian readout give", expr),
            ]
        super().__init__("The variance of the tangent kernel through depth", expr, steps)

    def evaluate(
        self, depth: int, K0: Scalar = 1, *, aspect: Scalar = 1, dps: int | None = None
    ) -> tuple[Any, ...]:
        """``(K, Theta, V, B, A)`` after ``depth`` hidden layers; the first has the variance K0.

        ``aspect`` is as in ``DepthRecursion.evaluate``.
        """
        u, v = self._unit.var_w * square, self._unit.var_w * steepness
        covariances = (mean(a * b) - mean(a) * mean(b) for a, b in [(u, u), (u, v), (v, v)])
        found = mean(self._unit.next_kernel) - self._unit.var_b, mean(v), *covariances
        values = dict(zip((g, chi, c2, c_uv, c_vv), found, strict=True))
        values |= {primed("g", 1): along_K(mean(u)), primed("chi", 1): along_K(mean(v))}
        rule = {name: formula.xreplace(values) for name, formula in self._rule.items()}
        first, spread = first_layer(self._unit, K0, aspect, 2)
        return self._unit.iterate(rule, [first, first, spread, 0, 0], depth, dps)


@recorded("derive.tangent_variance")
def tangent_variance(
    activation: ActivationLike | None = None,
    *,
    var_w: Scalar = 1,
    var_b: Scalar = 0,
    orthogonal: bool = False,
) -> TangentVariance:
    """Derive the leading variance of an MLP's tangent kernel at one input, layer by layer.

    The kernel is taken in weights of unit variance, and the readout's variance is ``var_w`` too.
    ``orthogonal`` is as in ``fc.MLP``: it is for the hidden layers, and the readout stays Gaussian.

    It assumes that the backward pass is independent of the forward one, as it is at this order.

    >>> found = fc.derive.tangent_variance("relu", var_w=2).evaluate(depth=3)
    >>> np.round(found, 6).tolist()  # K, Theta, V, B, A
    [1.0, 4.0, 15.0, 36.0, 160.0]
    """
    return TangentVariance(Unit.of(activation, var_w, var_b, orthogonal))
