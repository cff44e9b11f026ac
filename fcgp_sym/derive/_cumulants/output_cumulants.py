"""The joint cumulants of a network's outputs on a few points, with its widths left as symbols."""

import math
from functools import partial
from typing import Any

from ..._codegen.channel import ChannelUnits, gaussian_rest
from ..._networks.network import Network
from .cumulant import cumulant_polynomial
from .forms import fitted_tensors
from .fourth_cumulant import fourth_cumulant
from .joint import Contraction, by_diagrams, by_quadrature, require_numbers_in
from .moments import Forms
from .work import affordable


def points_of(net: Network, X: Any) -> tuple[Any, int]:
    """Checked points, and the number of outputs at each."""
    require_numbers_in(net, net.input.shape, net.output or 0)
    sized = net.subs(dict.fromkeys(net.free_symbols, 1))
    return sized.points(X), math.prod(sized.output_shape)


def _through_the_fourth(net: Network, points: Any, heads: int) -> Contraction:
    if (found := net.layers.two_layers) is None:
        raise ValueError(
            "net must be polynomial in its weights, or a linear readout of independent channels "
            "beside terms that are linear in theirs; for its prior's density use fc.sample_prior."
        )
    (channels, readout), derived = found, fourth_cumulant(net)
    require_numbers_in(net, readout.unit, channels.rest, *readout.units)
    variance = readout.entry.base.variance
    coefficients = derived.kernel_coefficient * variance, derived.coefficient * variance**2
    units = ChannelUnits(net, readout.unit, readout.units)
    return by_quadrature(
        units, gaussian_rest(net).linear_model(points), coefficients, points, heads
    )


def output_cumulants(net: Network, points: Any, heads: int, highest: int, max_work: float) -> Forms:
    """The cumulants through an order."""
    if math.isfinite(net.layers.degree):
        for order in (highest, highest - 1):  # one of them may vanish, and cost nothing
            affordable(net, order, max_work)
        cumulant = partial(cumulant_polynomial, net, max_work=max_work)
        contract = by_diagrams(net, cumulant, points, heads)
    elif highest > 4:
        raise ValueError(
            "order must be at most 1 for a net that is not polynomial in its weights: only its "
            "cumulants through the fourth are derived."
        )
    else:
        contract = _through_the_fourth(net, points, heads)
    dimension = len(points) * heads
    return Forms.of(fitted_tensors(contract, dimension, highest), dimension, dimension == 1)
