"""What the derivations for a network share: their opening steps, and their arguments."""

from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp

from ..._algebra.wick.notation import entry, index_symbols
from ..._algebra.wick.terms import Feature, expand
from ..._networks.network import Network
from .derivation import Derivation, Step, equation
from .on_data import on_data

mu = sp.Symbol("mu", integer=True)
n = sp.Symbol("n", positive=True)
u = sp.IndexedBase("u")


def network_step(net: Network) -> Step:
    variances = (equation(sp.Function("Var")(w.label), w.variance) for w in net.weights)
    text = "The network, with independent Gaussian weights of mean zero:"
    if orthogonal := ", ".join(w.name for w in net.layers.orthogonal):
        text = (
            f"The network, with independent tensors of mean zero: {orthogonal} uniformly random "
            "and orthogonal, with the first axis as rows, and any others Gaussian:"
        )
    return Step(
        text,
        (*(equation(head, formula) for head, formula, _ in net._lines()), *variances),
    )


def on_point(net: Network, feature: Feature, point: sp.Symbol) -> tuple[list[sp.Symbol], sp.Expr]:
    """A feature's open indices, and its formula on the data point with this number."""
    indices = [index for index, _ in zip(index_symbols(net), feature.sizes, strict=False)]
    data = sp.IndexedBase(net.input.name)
    formula = feature.formula(indices).replace(
        lambda node: isinstance(node, sp.Indexed), lambda node: data[point, *node.indices]
    )
    return indices[: len(feature.letter.shape)], formula


def sources_step(net: Network, with_aliases: bool = False) -> Step:
    """A tensor that repeats another is left out, or ``with_aliases`` set equal to it."""
    definitions, aliases = [], expand(net).aliases
    for feature in expand(net).features:
        indices, formula = on_point(net, feature, mu)
        if feature.letter in aliases:
            same = (entry(letter, indices) for letter in (feature.letter, aliases[feature.letter]))
            definitions += [equation(*same)] * with_aliases
            continue
        source = u[mu] if net.output is None else u[mu, net.output[0]]
        limits = [(mu, 1, n), *([] if net.output is None else [net.output])]
        definitions.append(
            equation(entry(feature.letter, indices), sp.Sum(source * formula, *limits))
        )
    return Step(
        "Weight each data point by a source u and sum. The data then enter only through:",
        tuple(definitions),
    )


class OnData(Derivation):
    """A derivation in the source tensors, which lambdifies to a function of data and sources."""

    def __init__(
        self,
        title: str,
        expr: sp.Expr,
        steps: Iterable[Step],
        net: Network,
        evaluate: Callable[..., Any],
    ) -> None:
        super().__init__(title, expr, steps)
        self.net, self._evaluate = net, evaluate

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """X and u, then the network's symbols, which are passed by name."""
        return (*sp.symbols("X u"), *sorted(self.net.free_symbols, key=str))

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """Compile to ``function(X, u, **values of the network's symbols)``."""
        return on_data(self.net, self._evaluate, backend)
