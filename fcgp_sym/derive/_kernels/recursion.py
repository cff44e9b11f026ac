"""The layer-to-layer recursion of a wide network's kernel, or of its tangent kernel."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._base.checks import choice
from ..._codegen.poles import require_moments
from ..._formulas.activations import z
from ..._formulas.structure.wide import (
    COV,
    NTK,
    Field,
    Gaussian,
    Node,
    Total,
    WideGraph,
    inputs,
)
from ..._formulas.symbols import Scalar
from ..._kernels.kernel import KINDS, kernel
from ..._networks.network import Network, require_network
from ..._numerics import gaussian_table as table
from .._core.common import network_step
from .._core.derivation import Derivation, Step, equation, recorded
from .notation import Average, entry, mu, nu, primed, shown, total

_LONGEST = 12  # terms of a closed form that is worth printing


def _graph(net: Network, kind: str) -> WideGraph:
    if isinstance(graph := net.layers.wide(kind), str):
        raise ValueError(
            f"net has no recursion for its kernel: {graph}. fc.kernel and method='gp' take it by "
            "Monte Carlo over the prior, and fc.sample takes any network."
        )
    return graph


def _needed(graph: WideGraph) -> list[Node]:
    wanted = {graph.target}
    for node, rule in reversed(graph.rules.items()):
        if node in wanted:
            wanted |= {*inputs(rule)}
            wanted |= {Node(COV, *2 * [Field(side.layer)]) for side in node[1:] if side.f != z}
    return [node for node in graph.rules if node in wanted]


def layer_equations(graph: WideGraph, kind: str) -> tuple[sp.Eq, ...]:
    """One equation for each layer, or pair of layers, that the output depends on."""
    found = []
    for node in _needed(graph):
        rule, (_, a, b) = graph.rules[node], node
        if isinstance(rule, Total) and node.kind == kind and a.f == b.f == z:
            left = [over[0] for over in graph.positions[a.layer]]
            right = [*primed(graph.positions[b.layer]).values()]
            found.append(equation(entry(graph, node, left, right), total(graph, rule, left, right)))
    return tuple(found)


def _averages_step(graph: WideGraph) -> list[Step]:
    """The closed forms of the averages, from the table."""
    pairs = {}
    for node in _needed(graph):
        if isinstance(rule := graph.rules[node], Gaussian):
            centred = not any(graph.has_mean(Field(side.layer)) for side in rule[:2])
            pairs[rule.left.f, rule.right.f, centred] = shown(node)
    values, found = sp.IndexedBase("z", real=True), []
    for (f, g, centred), (a, b) in pairs.items():
        closed = table.closed_pair(f, g, centred) if (f * g).free_symbols <= {z} else None
        if closed is not None and len(sp.Add.make_args(closed)) <= _LONGEST:
            closed = sp.factor_terms(closed.xreplace({table.sine: sp.sqrt(1 - table.rho**2)}))
            product = a.f.xreplace({z: values[mu]}) * b.f.xreplace({z: values[nu]})
            found.append(equation(Average(product), closed))
    text = (
        "Each <.> is an average over two Gaussian preactivations, with the standard deviations s1 "
        "and s2 and the correlation rho that their K gives"
    )
    text += "." if all(centred for *_, centred in pairs) else ", and with the means m1 and m2."
    text += " The table of Gaussian integrals has" if found else " It is taken by quadrature."
    return [Step(text, tuple(found))] if pairs else []


class KernelRecursion(Derivation):
    """``expr`` has one equation for each layer. ``K_l[mu, nu, i, i']`` is the covariance of one
    channel of layer l, between position i on data point mu and position i' on data point nu.
    """

    def __init__(self, net: Network, kind: str) -> None:
        graph, self.net, self.kind = _graph(net, KINDS[kind]), net, kind
        steps = [network_step(net)]
        if not graph.exact or (kind == "ntk" and len(graph.layers) > 2):
            steps.append(
                Step(
                    "As the widths grow, a weighted sum over channels becomes Gaussian, and an "
                    "average over channels stops fluctuating.",
                    assumed="the central limit theorem, layer by layer",
                )
            )
        if graph.spheres:
            text = "An orthogonal tensor's entries are uncorrelated, so they pair as Gaussian ones."
            steps.append(Step(text, assumed="the second moments of a Haar matrix"))
        expr = layer_equations(graph, COV)
        steps += _averages_step(graph)
        steps.append(
            Step(
                "By Wick's theorem each weight pairs only with itself, so different channels are "
                "uncorrelated. Between the data points mu and nu, one channel has the covariance",
                expr,
            )
        )
        if kind == "ntk":
            expr += layer_equations(graph, NTK)
            steps.append(
                Step(
                    "Theta is the dot product of two gradients, in weights of unit variance. A "
                    "layer's own weights add their part of K, and the chain rule brings in the "
                    "layers below:",
                    layer_equations(graph, NTK),
                )
            )
        title = "Tangent kernel" if kind == "ntk" else "Kernel"
        super().__init__(f"{title} of the wide network", sp.Tuple(*expr), steps)

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """X and X2, then the network's symbols, which are passed by name."""
        return (*sp.symbols("X X2"), *sorted(self.net.free_symbols, key=str))

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """Compile to ``function(X, X2=None, **values of the network's symbols)``: ``fc.kernel``."""
        choice("backend", backend, ["numpy"])

        def function(X: ArrayLike, X2: ArrayLike | None = None, **values: Scalar) -> np.ndarray:
            return kernel(self.net.subs(values) if values else self.net, X, X2, kind=self.kind)

        return function


_kernel_recursion = lru_cache(maxsize=64)(KernelRecursion)


@recorded("derive.kernel_recursion")
def kernel_recursion(net: Network, *, kind: str = "nngp") -> KernelRecursion:
    """Derive the recursion that ``fc.kernel`` runs, for ``kind`` "nngp" or "ntk".

    It serves any depth, biases, weights with a mean, convolutions with strides and masks, average
    pooling, skip connections, factors that depend on the input, weights that parallel branches
    share, and one tensor that stacks the layers. Sizes and variances may be symbols.

    Each nonlinearity must be a function of one preactivation, which becomes Gaussian as the widths
    grow. A formula without a recursion is refused, with the piece that is in the way. So is a sum
    without a readout over channels with orthogonal weights, as those depend on each other.

    >>> fc.derive.kernel_recursion(fc.MLP(3, (64,), activation="tanh")).expr[-1]
    Eq(K[mu, nu], <tanh(z1[mu])*tanh(z1[nu])>)
    """
    require_moments(require_network(net).layers, 2, tangent=choice("kind", kind, KINDS) == "ntk")
    return _kernel_recursion(net, kind)
