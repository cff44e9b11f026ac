"""The covariance of the hidden weights, ``Sigma_W = (S/C) W W'``."""

from functools import lru_cache

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._algebra.wick.calculus import from_sympy
from ..._algebra.wick.sectors import Sector, sectors
from ..._algebra.wick.tensors import Polynomial, einsum
from ..._algebra.wick.terms import expand
from ..._networks.network import Network
from .._core.common import OnData
from .._core.derivation import Step, equation
from .._core.on_data import value
from .._cumulants.cgf import cgf, ring_matrix, ring_series
from .._cumulants.series import of_matrix, only_root, unit_denominator, z

SLOPE = "dF/d"
_v = sp.Symbol("v", positive=True)  # the hidden weights' variance, over its value


def _second_moment(F: sp.Expr) -> sp.Expr:
    """A weight's mean square over its prior variance, from how its share of log Z depends on v.

    The derivative of log Z in v is the posterior mean of that of the log prior.
    """
    square = sp.Dummy()
    log_prior = -square / (2 * _v) - sp.log(_v) / 2
    return only_root((log_prior - F).diff(_v).subs(_v, 1).doit(), square)


@lru_cache(maxsize=256)
def stein_identity(net: Network) -> tuple[sp.Expr, Polynomial]:
    """``Sigma_W = prior I + change``, where ``change`` is bilinear in T and in ``dF/dT``.

    The hidden weights only meet the data through their fan-in, so stretching their covariance is
    the same as stretching the legs of T that they meet. This holds for any polynomial network.
    """
    hidden = net.layers.require_hidden()
    fan_in = tuple(hidden.weights.shape[axis] for axis in hidden.axes)
    parts = []
    for feature in expand(net).features:
        T, slope = feature.letter, feature.letter.renamed(SLOPE + feature.letter.name)
        legs = tuple(range(len(T.shape)))
        for met in feature.hidden:
            moved = tuple(leg + len(legs) if leg in met else leg for leg in legs)
            operands = [(Polynomial.of(T), legs), (Polynomial.of(slope), moved)]
            parts.append(einsum(operands, met + tuple(leg + len(legs) for leg in met)))
    prior, per_leg = hidden.fan_in * hidden.weights.variance, _second_moment(sp.sqrt(_v)) - 1
    return prior, Polynomial.total(fan_in + fan_in, parts) * (per_leg * prior / hidden.channels)


def _hidden_side(net: Network) -> tuple[Sector, int]:
    hidden = net.layers.require_hidden()
    w, axes = hidden.weights, hidden.axes
    if (degree := expand(net).degree) > 2:
        raise ValueError(
            f"net has degree {degree} in its weights, so their covariance has no closed form; "
            "fc.solve(..., order=4).weight_covariance evaluates it on data."
        )
    for sector in sectors(expand(net)):
        others = {*sector.axes.get(w, ())} ^ {*axes}
        same = all(w.shape[axis] == 1 for axis in others)
        if (w,) in sector.sides and same and sector.linear is None:
            return sector, sector.sides.index((w,))
    raise ValueError(
        f"net couples {w.name} to a bias or a linear term, so its covariance has no form of its "
        "own; fc.solve(...).weight_covariance evaluates it on data."
    )


def _value(net: Network, backend: str, X: ArrayLike, u: ArrayLike) -> np.ndarray:
    F = cgf(net)
    return value(from_sympy(_on_data(net).expr, F.letters), F.matrices, net, backend, X, u)


class CovarianceOnData(OnData):
    """``expr`` is the mean of ``Sigma_W`` at the saddle point, to all orders in 1/C.

    ``prior`` is its value without data, over the identity. ``gain`` is ``expr`` over ``prior`` as
    a function of an eigenvalue z of the matrix in the log determinant.
    """

    def __init__(self, net: Network) -> None:
        sector, side = _hidden_side(net)
        self.prior, self.fan_in = stein_identity(net)[0], ring_matrix(sector, side).rows
        # Each leg by which the ring's matrix meets the hidden layer brings it a factor sqrt(v).
        legs = len(sector.terms[0].feature.hidden) * (2 if sector.bilinear else 1)
        h = sp.Function("h")(z)
        rule = _second_moment(h.subs(z, sp.sqrt(_v) ** legs * z))
        self.gain = unit_denominator(rule.subs(h, ring_series(sector).sum).doit(), z)
        expr = self.prior * of_matrix(self.gain, ring_matrix(sector, side))
        self._others = ring_matrix(sector, 1 - side).rows
        steps = [
            *cgf(net).steps,
            Step(
                "A source on the hidden weights' covariance stretches the two legs by which they "
                "meet each factor of a ring. So Sigma_W = (S/C) W W' is its prior value times "
                "1 + 2 z h'(z), taken at the ring's matrix:",
                equation(rule, self.gain),
            ),
            Step(
                "To all orders in 1/C, at the saddle point:",
                equation(sp.MatrixSymbol("Sigma_W", *expr.shape), expr),
            ),
        ]
        super().__init__("Covariance of the hidden weights", expr, steps, net, _value)


_on_data = lru_cache(maxsize=256)(CovarianceOnData)
