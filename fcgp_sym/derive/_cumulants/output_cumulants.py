"""The joint cumulants of a network's outputs on a few points, with its widths left as symbols."""

import math
from functools import partial
from typing import Any

from ..._algebra.wick.monomials import NotPolynomialError
from ..._codegen.channel import WhiteFormula
from ..._codegen.joint import Contraction, by_diagrams, by_quadrature, require_numbers_in
from ..._networks.network import Network
from ..._numerics.forms import fitted_tensors
from .cumulant import cumulant_polynomial
from .fourth_cumulant import fourth_cumulant, gaussian_rest
from .moments import Forms
from .two_layer import two_layer


def points_of(net: Network, X: Any) -> tuple[Any, int]:
    """Checked points, and the number of outputs at each."""
    require_numbers_in(net, net.input.shape, net.output or 0)
    sized = net.subs(dict.fromkeys(net.free_symbols, 1))
    return sized.points(X), math.prod(sized.output_shape)


def _through_the_fourth(net: Network, points: Any, heads: int) -> Contraction:
    layers, derived = two_layer(net), fourth_cumulant(net)
    require_numbers_in(net, layers.unit, layers.rest, *layers.units)
    variance = layers.readout.base.variance
    coefficients = derived.kernel_coefficient * variance, derived.coefficient * variance**2
    units = WhiteFormula(layers.unit, layers.units, net.input.name)
    return by_quadrature(units, gaussian_rest(net).affine(points), coefficients, points, heads)


def output_cumulants(net: Network, points: Any, heads: int, highest: int) -> Forms:
    """The cumulants through an order."""
    try:
        contract = by_diagrams(net, partial(cumulant_polynomial, net), points, heads)
    except NotPolynomialError:
        if highest > 4:
            raise ValueError(
                "order must be at most 1 for a net that is not polynomial in its weights: only its "
                "cumulants through the fourth are derived."
            ) from None
        contract = _through_the_fourth(net, points, heads)
    dimension = len(points) * heads
    return Forms.of(fitted_tensors(contract, dimension, highest), dimension, dimension == 1)
