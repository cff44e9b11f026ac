"""The covariance of the hidden weights, ``Sigma_W = (S/C) W W'``."""

import contextlib
from functools import cached_property, lru_cache
from typing import Any

import sympy as sp

from ..._algebra.wick.calculus import from_sympy
from ..._algebra.wick.sectors import Sector, sectors
from ..._algebra.wick.tensors import Polynomial, einsum
from ..._algebra.wick.terms import expand
from ..._codegen.features import Features
from ..._codegen.tensors import FunctionEvaluator
from ..._networks.hidden import hidden_layer
from ..._networks.network import Network, require_network
from .._core.common import OnData, sources
from .._core.derivation import Derivation, Step, equation
from .._cumulants.cgf import cgf, ring_matrix, ring_series
from .._cumulants.series import of_matrix, only_root, unit_denominator, z
from .._large_data.average import alpha, in_data, lam, q, s, teacher_norm, x
from .._large_data.equations import ek_equations
from .._large_data.linear import LinearEK

SLOPE = "dF/d"


@lru_cache(maxsize=256)
def stein_identity(net: Network) -> tuple[sp.Expr, Polynomial]:
    """``Sigma_W = prior I + change``, where ``change`` is bilinear in T and in ``dF/dT``.

    The hidden weights only meet the data through their fan-in, so stretching their covariance is
    the same as stretching the legs of T that they meet. This holds for any polynomial network.
    """
    w, axes = hidden_layer(net)
    fan_in = tuple(w.shape[axis] for axis in axes)
    parts = []
    for feature in expand(net).features:
        T, slope = feature.letter, feature.letter.renamed(SLOPE + feature.letter.name)
        legs = tuple(range(len(T.shape)))
        for met in feature.hidden:
            moved = tuple(leg + len(legs) if leg in met else leg for leg in legs)
            operands = [(Polynomial.of(T), legs), (Polynomial.of(slope), moved)]
            parts.append(einsum(operands, met + tuple(leg + len(legs) for leg in met)))
    prior, channels = sp.Mul(*fan_in) * w.variance, sp.Mul(*w.shape) / sp.Mul(*fan_in)
    return prior, Polynomial.total(fan_in + fan_in, parts) * (prior / channels)


def _hidden_side(net: Network) -> tuple[Sector, int]:
    w, axes = hidden_layer(net)
    if (degree := expand(net).degree) > 2:
        raise ValueError(
            f"net has degree {degree} in its weights, so their covariance has no closed form; "
            "fc.solve(..., order=4).weight_covariance evaluates it on data."
        )
    for sector in sectors(expand(net)):
        if (w,) in sector.sides and sector.axes[w] == axes and sector.linear is None:
            return sector, sector.sides.index((w,))
    raise ValueError(
        f"net couples {w.name} to a bias or a linear term, so its covariance has no form of its "
        "own; fc.solve(...).weight_covariance evaluates it on data."
    )


def _value(net: Network, backend: str, X: Any, u: Any) -> Any:
    F = cgf(net)
    features = Features(net, F.matrices, backend)
    evaluate = FunctionEvaluator(from_sympy(weight_covariance(net).expr, F.letters), backend)
    return evaluate(features.unpack_one(sources(net, features, X, u, backend)))


class WeightCovariance(OnData):
    """``expr`` is the mean of ``Sigma_W`` at the saddle point, to all orders in 1/C.

    ``prior`` is its value without data, over the identity. ``gain`` is ``expr`` over ``prior`` as
    a function of an eigenvalue z of the matrix in the log determinant.
    """

    def __init__(self, net: Network) -> None:
        sector, side = _hidden_side(net)
        self.prior, self.fan_in = stein_identity(net)[0], ring_matrix(sector, side).rows
        # Each factor M of a ring has two legs that meet the hidden layer.
        self.gain = unit_denominator(1 + 2 * z * ring_series(sector).sum.diff(z), z)
        expr = self.prior * of_matrix(self.gain, ring_matrix(sector, side))
        self._others = ring_matrix(sector, 1 - side).rows
        steps = [
            *cgf(net).steps,
            Step(
                "A source on the hidden weights' covariance stretches the two legs by which they "
                "meet each factor of a ring. So Sigma_W = (S/C) W W' is its prior value times "
                "1 + 2 z h'(z), taken at the ring's matrix:",
                equation(1 + 2 * z * sp.Function("h")(z).diff(z), self.gain),
            ),
            Step(
                "To all orders in 1/C, at the saddle point:",
                equation(sp.MatrixSymbol("Sigma_W", *expr.shape), expr),
            ),
        ]
        super().__init__("Covariance of the hidden weights", expr, steps, net, _value)

    def _linear(self) -> LinearEK:
        found = ek_equations(self.net)
        if not isinstance(found, LinearEK):
            raise ValueError("This large-data form needs a net that is linear in its input.")
        return found

    @cached_property
    def along_teacher(self) -> Derivation:
        """``Q = w*' Sigma_W w*`` in the large-data limit, to all orders in 1/C."""
        ek, Q = self._linear(), self.prior * self.gain.subs(z, x)
        step = Step(
            "In the large-data limit the ring's matrix has the one eigenvalue x, along the "
            "teacher's filter w*. So Q = w*' Sigma_W w* is",
            (equation("Q", Q), equation(x, ek.load)),
        )
        return Derivation(
            "Overlap with the teacher", in_data(Q.subs(x, ek.load).subs(lam, ek.eigenvalue)), [step]
        )

    @cached_property
    def leading(self) -> Derivation:
        """``(diagonal, spike)`` in ``Sigma_W = diagonal I + spike w* w*' + O(1/C^2)`` (Eq. 17)."""
        ek, slope = self._linear(), self.gain.diff(z).subs(z, 0)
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
        )
        expr = in_data(sp.Tuple(diagonal, spike).subs(lam, ek.eigenvalue))
        return Derivation("Covariance of the hidden weights, to order 1/C", expr, [step])


@lru_cache(maxsize=256)
def _weight_covariance(net: Network) -> WeightCovariance:
    derivation = WeightCovariance(net)
    with contextlib.suppress(ValueError):  # not every network has a large-data form
        derivation.steps += derivation.along_teacher.steps + derivation.leading.steps
    return derivation


def weight_covariance(net: Network) -> WeightCovariance:
    """Derive the hidden weights' covariance (Naveh & Ringel, Eq. 17 and App. G).

    Lambdifies to ``function(X, u)``. For a network that is linear in its input, ``.along_teacher``
    and ``.leading`` give the large-data forms.
    """
    return _weight_covariance(require_network(net))
