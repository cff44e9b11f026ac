"""A network: a checked SymPy formula in Gaussian weights and one input."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import exact, rationalise, real_array
from .grammar import check_formula, range_of
from .masks import with_masks
from .symbols import Inputs, Weights


class Network:
    """The function ``f(x)`` given by a SymPy formula in ``weights`` and ``inputs``.

    The formula may hold sums over ranges, products, powers and any function of the input. If it
    is polynomial in the weights, all of the theory applies. Activations of the weights such as
    ``erf``, ``tanh`` or ``Max(z, 0)`` can be sampled, and solved in two-layer networks.

    A network with several outputs leaves one index unsummed and names it, with its range, as
    ``output=(k, 0, K - 1)``.
    """

    def __init__(self, expr: Any, *, output: Any = None) -> None:
        if not isinstance(expr, sp.Expr) or expr.is_Matrix:
            raise ValueError(
                f"expr must be a scalar SymPy expression in fc.weights and fc.inputs, not {expr!r}."
            )
        self.expr: sp.Expr = with_masks(rationalise(expr))
        self.output: sp.Tuple | None = None if output is None else sp.Tuple(*output)
        check_formula(self.expr, self.output)
        self.weights: tuple[Weights, ...] = tuple(sorted(self.expr.atoms(Weights), key=str))
        (input_,) = self.expr.atoms(Inputs)
        self.input: Inputs = input_

    @cached_property
    def free_symbols(self) -> frozenset[sp.Symbol]:
        """The sizes, variances and other parameters that are still symbols."""
        output = self.output or sp.Tuple()
        labels = {tensor.label for tensor in (*self.weights, self.input)}
        found = {
            s for s in self.expr.free_symbols | output.free_symbols if type(s) is not sp.Indexed
        }
        return frozenset(found - labels - set(output[:1]))

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one data point, once all sizes are numbers."""
        self.require_numbers()
        return tuple(int(size) for size in self.input.shape)

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        """``()`` for a scalar network, ``(K,)`` for one with K outputs."""
        self.require_numbers()
        return () if self.output is None else (int(range_of(self.output)),)

    def subs(self, values: Mapping[Any, Any] | None = None, **by_name: Any) -> "Network":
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
        output = None if self.output is None else self.output.xreplace(rule)
        return Network(self.expr.xreplace(rule), output=output)

    def require_numbers(self) -> None:
        """Raise unless every size and variance is a number."""
        if names := sorted(symbol.name for symbol in self.free_symbols):
            example = ", ".join(f"{name}=..." for name in names)
            raise ValueError(
                f"net still has the symbolic {', '.join(names)}; give values with "
                f"net.subs({example})."
            )

    def points(self, X: Any, name: str = "X") -> np.ndarray:
        """Return checked data of shape ``(n, *input_shape)``; each point may come flat."""
        shape, size = self.input_shape, math.prod(self.input_shape)
        array = real_array(name, X)
        allowed = [shape, (size,), ()] if size == 1 else [shape, (size,)]
        if array.ndim == 0 or array.shape[1:] not in allowed or len(array) == 0:
            forms = dict.fromkeys(f"(n, {', '.join(map(str, form))})" for form in allowed[:2])
            raise ValueError(
                f"{name} must have shape {' or '.join(forms)} with n >= 1, not {array.shape}; "
                f"a single point is {name}[None]."
            )
        return array.reshape(len(array), *shape)

    def targets(self, y: Any, n: int, name: str = "y") -> np.ndarray:
        """Return checked values of shape ``(n, *output_shape)``, one for each point and output."""
        array, shape = real_array(name, y), (n, *self.output_shape)
        if array.shape != shape and not (math.prod(shape) == n and array.shape in [(n,), (n, 1)]):
            raise ValueError(
                f"{name} must have shape {shape}, one row for each point of X, not {array.shape}."
            )
        return array.reshape(shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and (self.expr, self.output) == (other.expr, other.output)

    def __hash__(self) -> int:
        return hash((self.expr, self.output))

    def __repr__(self) -> str:
        priors = ", ".join(f"{w.name} ~ N(0, {w.variance})" for w in self.weights)
        return f"Network({self.expr}; {priors})"

    def _repr_latex_(self) -> str:
        priors = (
            rf"{sp.latex(w.label)} \sim \mathcal{{N}}\left(0, {sp.latex(w.variance)}\right)"
            for w in self.weights
        )
        return "$$f = " + r", \quad ".join([sp.latex(self.expr), *priors]) + "$$"


def require_network(net: Any) -> Network:
    """Return ``net`` if it is a network."""
    if not isinstance(net, Network):
        raise ValueError(f"net must be a Network, such as fc.Network(formula), not {net!r}.")
    return net
