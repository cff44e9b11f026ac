"""What the derivations for a network share: their opening steps, and evaluation on data."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ..._algebra.wick.notation import entry, index_symbols
from ..._algebra.wick.terms import Feature, expand
from ..._base.checks import choice
from ..._base.precision import handed_back, to_mpf, working
from ..._codegen.features import Features
from ..._codegen.scalar import BACKENDS
from ..._networks.network import Network
from .derivation import Derivation, Step, equation

mu = sp.Symbol("mu", integer=True)
n = sp.Symbol("n", positive=True)
u = sp.IndexedBase("u")


def network_step(net: Network) -> Step:
    variances = (equation(sp.Function("Var")(w.label), w.variance) for w in net.weights)
    return Step(
        "The network, with independent Gaussian weights of mean zero:",
        (equation("f", net.expr), *variances),
    )


def on_point(net: Network, feature: Feature, point: sp.Symbol) -> tuple[list[sp.Symbol], sp.Expr]:
    """A feature's open indices, and its formula on the data point with this number."""
    indices = [index for index, _ in zip(index_symbols(net), feature.sizes, strict=False)]
    data = sp.IndexedBase(net.input.name)
    formula = feature.formula(indices).replace(
        lambda node: isinstance(node, sp.Indexed), lambda node: data[point, *node.indices]
    )
    return indices[: len(feature.letter.shape)], formula


def sources_step(net: Network) -> Step:
    definitions = []
    for feature in expand(net).features:
        indices, formula = on_point(net, feature, mu)
        source = u[mu] if net.output is None else u[mu, net.output[0]]
        limits = [(mu, 1, n), *([] if net.output is None else [net.output])]
        definitions.append(
            equation(entry(feature.letter, indices), sp.Sum(source * formula, *limits))
        )
    return Step(
        "Weight each data point by a source u and sum. The data then enter only through:",
        tuple(definitions),
    )


def sources(net: Network, features: Features, X: Any, u: Any, backend: str) -> np.ndarray:
    """The flat source tensors for a user's data."""
    points = net.points(X)
    values = net.targets(u, len(points), "u").ravel()
    if backend == "mpmath":  # keep the digits that a conversion to floats would drop
        values = np.frompyfunc(to_mpf, 1, 1)(np.asarray(u, dtype=object).ravel())
    return values @ table(net, features, X, backend)


def table(net: Network, features: Features, X: Any, backend: str, name: str = "X") -> np.ndarray:
    """The table of features for a user's data."""
    points = net.points(X, name)
    if backend == "mpmath":
        points = np.asarray(X, dtype=object).reshape(points.shape)
    return features(points, name)


def joint_arguments(
    net: Network, order: int, points: Sequence[Any], outputs: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The checked points of a joint cumulant, and the output that is meant at each."""
    if len(points) != order:
        raise ValueError(f"A cumulant of order {order} takes {order} points, not {len(points)}.")
    X = np.vstack([net.points([x], f"x{number}") for number, x in enumerate(points, start=1)])
    heads = math.prod(net.output_shape)
    picked = np.zeros(order, dtype=int) if outputs is None and heads == 1 else np.asarray(outputs)
    if picked.shape != (order,) or picked.dtype.kind not in "iu" or {*picked} - {*range(heads)}:
        raise ValueError(
            f"outputs must list {order} integers from 0 to {heads - 1}, not {outputs!r}."
        )
    return X, picked


class OnData(Derivation):
    """A derivation in the source tensors, which lambdifies to a function of data and sources."""

    def __init__(
        self,
        title: str,
        expr: Any,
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
        choice("backend", backend, BACKENDS)

        def function(X: Any, u: Any, *more: Any, **values: Any) -> Any:
            net = self.net.subs(values) if values else self.net
            net.require_numbers()
            with working() if backend == "mpmath" else np.errstate(over="ignore", invalid="ignore"):
                result = np.asarray(self._evaluate(net, backend, X, u, *more))
            if backend == "numpy" and not np.isfinite(result).all():
                raise ValueError("The result overflows; rescale X or u, or use the mpmath backend.")
            return handed_back(result[()])

        return function
