"""The cavity method's equations for one network."""

import sympy as sp

from ..._formulas.structure import Channels, tensors, total
from ..._networks.network import Network, require_network
from .._core.common import network_step
from .._core.derivation import Derivation, Step, equation
from . import theory

LEADERS = 8
FEWEST_IN_BULK = 4  # fewer channels than this are far from Gaussian together
WIDE = 512  # past this many channels, none leads


def has_bulk(net: Network) -> bool:
    """Whether the network has independent channels enough to leave some to the cavity."""
    parts = net.layers.split
    return bool(parts.axes) and not (parts.count - LEADERS - FEWEST_IN_BULK).is_negative


def _channel_steps(net: Network, parts: Channels) -> list[Step]:
    layers = [equation(layer.head, layer.preactivation) for layer in parts.layers]
    output = (*layers, equation("g", total(parts.links)))
    steps = [Step(f"It is a sum of {parts.count} independent channels. One of them is", output)]
    if parts.beside:
        text = "Beside the channels stands r. Take its mean from the targets y" + (
            ", and add its covariance to the noise's, N." if tensors(parts.beside) else "."
        )
        steps.append(Step(text, equation("r", total(parts.beside))))
    return [network_step(net), *steps]


def _without_bulk(net: Network) -> Derivation:
    cause = "Its channels share weights, so that none is independent"
    if net.layers.split.axes:
        cause = f"It has fewer than {LEADERS + FEWEST_IN_BULK} channels"
    misfit = (theory.y - theory.g).T * (theory.y - theory.g)
    energy = equation("E", -sp.Trace(misfit) / (2 * sp.Symbol("sigma", positive=True) ** 2))
    text = (
        f"{cause}. So there is no bulk, and no cavity: method='cavity' samples the network. With "
        "its outputs g on the training points, the weights follow their prior times exp(E), where"
    )
    return Derivation("Cavity equations", energy, [network_step(net), Step(text, energy)])


def cavity_equations(net: Network) -> Derivation:
    """Derive the equations that ``solve(method="cavity")`` runs on.

    The largest k channels, the leaders, are treated exactly. The other C make up the bulk. The
    leaders together, and each channel of the bulk, see all other channels as Gaussian. ``expr``
    holds the equations for the fields b and D that a channel of the bulk sees, and for the
    leaders' ``b_L`` and ``D_L``. Sizes may be symbolic. A network without a bulk is sampled,
    and the derivation says so.
    """
    require_network(net).layers.require_gaussian("The cavity method")
    if reason := net.layers.why_not("cavity"):
        raise ValueError(f"net has no cavity equations: {reason}. Use fc.sample.")
    if not has_bulk(net):
        return _without_bulk(net)
    parts = net.layers.split
    steps = _channel_steps(net, parts) + theory.cavities().steps
    if parts.linear_in:
        steps.append(Step(f"A channel is linear in its readout, {', '.join(parts.linear_in)}."))
    steps += (theory.readout() if parts.linear_in else theory.no_readout()).steps
    if (parts.count - WIDE).is_positive:
        steps.append(Step(f"Of more than {WIDE} channels none leads: l, S_L and Sigma_L are zero."))
        steps += theory.tilt().steps if parts.linear_in else []
    else:
        steps += theory.labels().steps
    steps += theory.predictions().steps + theory.evidence().steps
    of = theory.cavities().formulas
    fields = [(theory.b_L, "lead_field"), (theory.D_L, "lead_precision")]
    fields += [(theory.b, "bulk_field"), (theory.d, "cavity"), (theory.s, "site")]
    expr = sp.Tuple(*(equation(symbol, of[name]) for symbol, name in fields))
    last = Step(
        "In all, the fields follow from the sites' moments, and those from the fields:", expr
    )
    return Derivation("Cavity equations", expr, [*steps, last])
