"""A network: a formula that can be evaluated."""

from collections.abc import Mapping

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.checks import exact
from .._codegen.network import compiled, require_finite
from .._formulas.formula import Formula
from .._formulas.symbols import Scalar
from .state import State


class Network(Formula):
    """The function ``f(x)`` given by a SymPy formula in ``weights`` and ``inputs``.

    The formula may hold sums over ranges, products, quotients, powers and SymPy's functions.
    ``layers`` shows what was read in it, and which methods apply.

    - ``output``: a network with several outputs leaves one index unsummed and names it, with its
      range, as ``(k, 0, K - 1)``.
    - ``hidden``: the weights that count as the hidden layer, where the formula leaves that open.
    - ``where``: named steps, as ``{h[c]: formula, ...}`` with ``h = IndexedBase("h", shape)``. Each
      may use those before it. They keep a deep formula short.
    """

    state = State()

    def __call__(self, X: ArrayLike, weights: Mapping[str, ArrayLike]) -> np.ndarray:
        """The outputs at the points X, of shape ``(n, *outputs)``, for one value of each tensor.

        ``weights`` holds an array for each of ``net.weights``, by name. A single weight may be a
        number.

        >>> net = fc.FCN(2, 1, activation="relu")
        >>> net([[1, 2], [-1, 0]], {"w": [[1, 1]], "a": [2]})
        array([6., 0.])
        """
        points = self.points(X)
        arrays = checked_weights(self, weights)
        one_draw = {name: array[None] for name, array in arrays.items()}
        return require_finite(compiled(in_use(self, arrays)).outputs(one_draw, points)[0])

    def subs(
        self, values: Mapping[str | sp.Symbol, Scalar] | None = None, **by_name: Scalar
    ) -> "Network":
        """Give values to symbols, matched by name: ``{N: 4}``, ``{"N": 4}`` or ``N=4``."""
        symbols = {symbol.name for symbol in self.free_symbols}
        given = {str(key): value for key, value in {**(values or {}), **by_name}.items()}
        if unknown := sorted(set(given) - symbols):
            raise ValueError(
                f"values names {', '.join(unknown)}, but the network's symbols are: "
                f"{', '.join(sorted(symbols)) or 'none'}."
            )
        rule = {
            symbol: value if isinstance(value, sp.Expr) else exact(symbol.name, value)
            for symbol in self.free_symbols
            if symbol.name in given
            for value in [given[symbol.name]]
        }
        return self._replaced(rule)

    def _replaced(self, rule: Mapping[sp.Basic, sp.Basic]) -> "Network":
        output = None if self.output is None else self.output.xreplace(rule)
        where = {e.xreplace(rule): f.xreplace(rule) for e, f in self.where.items()}
        hidden = self.hidden and self.hidden.name
        net = Network(self.formula.xreplace(rule), output=output, hidden=hidden, where=where)
        net.state = self.state
        return net


def checked_weights(
    net: Network, weights: Mapping[str, ArrayLike], what: str = "weights"
) -> dict[str, np.ndarray]:
    """An array for each tensor. ``what`` is the argument's name."""
    return net.state.checked(weights, compiled(net).shapes, what)


def in_use(
    net: Network, weights: Mapping[str, np.ndarray], rate: Mapping[str, float] | None = None
) -> Network:
    """The formula to evaluate at these weights, or to train from them.

    ``net.layers`` leaves out a tensor of variance zero. Here it is back if it is not zero or moves.
    """
    absent = (w for w in net.weights if w.variance == 0)
    used = (w for w in absent if weights[w.name].any() or (rate and rate[w.name]))
    rule = {w: w.func(w.label, w.shape, 1) for w in used}
    return net._replaced(rule) if rule else net


def require_network(net: object) -> Network:
    """Return ``net`` if it is a network."""
    if not isinstance(net, Network):
        raise ValueError(
            "net must be a Network, such as fc.Network(formula) or fc.from_torch(model, "
            f"input_shape), not {net!r}."
        )
    return net
