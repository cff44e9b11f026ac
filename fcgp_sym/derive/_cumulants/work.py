"""What the cumulants of a high power would cost, known before anything is multiplied out."""

import math

from ..._formulas.activations import z
from ..._networks.network import Network

_SLACK = 10


def _log_multigraphs(vertices: int, degree: int) -> float:
    """The log of the number of regular multigraphs with loops, by the entropy of their edges."""
    mean = degree / (vertices + 1)
    entropy = (1 + mean) * math.log1p(mean) - mean * math.log(mean)
    spread = 2 * math.pi * (vertices + 3) * mean * (1 + mean)
    return math.log(2) + vertices * ((vertices + 1) * entropy - math.log(spread)) / 2


def affordable(net: Network, order: int, max_work: float) -> float:
    """Refuse work that would pass ``max_work``, or return the limit to run under.

    For low powers the search foresees its own work from the lower orders. From the third power on,
    even those are slow. There a diagram is a multigraph with a vertex for each copy, and the work
    for each is about a quarter of the cube of its legs, times a factor for the formula's terms.
    Orthogonal weights lay a second multigraph over it, as their columns pair apart from their rows.
    """
    degree, terms = 1, 1.0
    for layer in net.layers if math.isfinite(net.layers.degree) else ():
        power = layer.activation.as_poly(z) if layer.activation is not None else None
        if power is not None and power.degree() > 1:
            degree *= power.degree()
            terms *= max(len(power.terms()), degree + 1 if len(layer.links) > 1 else 1)
    channels = net.layers.channels
    if degree < 3 or (order % 2 and channels and channels.readout):  # odd in the readout: no work
        return max_work
    graphs = 1 + any(w.orthogonal for w in net.layers[0].weights)
    work = graphs * _log_multigraphs(order, degree) - math.lgamma(order + 1)
    work += math.log((degree * order) ** 3 / 4) + order / 2 * math.log(max(1, 0.65 * terms))
    if work > math.log(max_work):
        raise ValueError(
            f"order={order} is past the limit max_work={max_work:g} for an activation of degree "
            f"{degree}: it takes about 1e{work / math.log(10):.0f}, and 1e5 takes a few seconds. "
            "Lower order, or raise max_work."
        )
    return _SLACK * max_work  # so that an estimate that is a little low ends in no late refusal
