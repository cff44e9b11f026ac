"""The cavity method's equations for one network."""

import sympy as sp

from ..._formulas.structure import Channels, tensors, total
from ..._networks.network import Network, require_network
from .._core.common import network_step
from .._core.derivation import Derivation, Step, equation
from . import theory


def _channel_steps(net: Network, parts: Channels) -> list[Step]:
    layers = [equation(layer.head, layer.preactivation) for layer in parts.layers]
    output = (*layers, equation("g", total(parts.links)))
    if parts.axes:
        steps = [Step(f"It is a sum of {parts.count} independent channels. One of them is", output)]
    else:
        text = (
            "Its channels share weights, so that none is independent. They are all leaders, and "
            "with the weights that they share they make up the one site. The bulk is empty: C = 0."
        )
        steps = [Step(text, equation("g", total(parts.links)))]
    if parts.beside:
        text = "Beside the channels stands r. Take its mean from the targets y" + (
            ", and add its covariance to the noise's, N." if tensors(parts.beside) else "."
        )
        steps.append(Step(text, equation("r", total(parts.beside))))
    return [network_step(net), *steps]


def cavity_equations(net: Network) -> Derivation:
    """Derive the equations that ``solve(method="cavity")`` runs on.

    The largest k channels, the leaders, are treated exactly. The other C make up the bulk. The
    leaders together, and each channel of the bulk, see all other channels as Gaussian. ``expr``
    holds the equations for the fields b and D that a channel of the bulk sees, and for the
    leaders' ``b_L`` and ``D_L``. Sizes may be symbolic.
    """
    if reason := require_network(net).layers.why_not("cavity"):
        raise ValueError(f"net has no cavity equations: {reason}. Use fc.sample.")
    parts = net.layers.split
    steps = _channel_steps(net, parts) + theory.cavities().steps
    if parts.linear_in:
        steps.append(Step(f"A channel is linear in its readout, {', '.join(parts.linear_in)}."))
    steps += (theory.readout() if parts.linear_in else theory.no_readout()).steps
    steps += theory.labels().steps if parts.axes else []
    steps += theory.predictions().steps + theory.evidence().steps
    of = theory.cavities().formulas
    fields = [(theory.b_L, "lead_field"), (theory.D_L, "lead_precision")]
    fields += [(theory.b, "bulk_field"), (theory.d, "cavity"), (theory.s, "site")]
    expr = sp.Tuple(*(equation(symbol, of[name]) for symbol, name in fields))
    last = Step(
        "In all, the fields follow from the sites' moments, and those from the fields:", expr
    )
    return Derivation("Cavity equations", expr, [*steps, last])
