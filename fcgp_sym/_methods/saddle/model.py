"""What the solver needs to know of a network: a table of features, and a potential on it."""

from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np

from ..._algebra.wick.calculus import TensorFunction
from ..._codegen.features import Features
from ..._codegen.potential import Potential
from ..._networks.network import Network
from ..._posterior.sigma_w import SigmaW
from ..._posterior.state import Stateful
from ...derive._cumulants.cgf import cgf, series_term


class Derivatives(Protocol):
    """A potential's value and derivatives at one point."""

    value: float
    gradient: np.ndarray

    def hessian(self, V: np.ndarray) -> np.ndarray:
        """The Hessian times each row of V."""

    def third(self, V: np.ndarray) -> np.ndarray:
        """The third derivative contracted twice with each row of V, summed over the rows."""


class Prior(Protocol):
    """A generating function G: all that Newton's method needs."""

    @property
    def convex(self) -> bool:
        """Whether G is convex on all of its domain."""

    def at(self, T: np.ndarray) -> Derivatives:
        """G at T. Raises OutsideDomainError beyond a pole."""


class Model(Prior, Protocol):
    """``F(u) = G(T)`` with ``T = table(X)' u``. A model is ``Stateful``."""

    @property
    def hessian_flops(self) -> int:
        """The cost of one product with G's Hessian."""

    def table(self, X: np.ndarray, name: str = "X") -> np.ndarray:
        """The features of checked points: one row for each point and output."""

    def term_gradients(self, T: np.ndarray) -> dict[int, np.ndarray]:
        """For a truncated series, the gradient of each order from 2 on that is not zero."""

    def incomplete_gradient(self, T: np.ndarray) -> np.ndarray:
        """That of the terms of which only a part is derived."""

    def weight_covariance(self, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Sigma_W, where ``sum_b outer(T[b], slopes[b])`` is the mean of ``outer(T, grad G)``."""


class PolynomialModel(Stateful):
    """The lambdified generating function of a network that is polynomial in its weights."""

    def __init__(self, net: Network, order: int | None, max_work: float) -> None:
        F = cgf(net, order=order, max_work=max_work)
        self._net, self._order, self._max_work = net, order, max_work
        self._features = Features(net, F.matrices)
        if not self._features.width:
            raise ValueError("net is zero for all weights; give its weights a positive variance.")
        self._potential = Potential(F.function, self._features)
        self.convex = order is None or order == 2
        self.table, self.at = self._features, self._potential.at

    def __getstate__(self) -> dict[str, Any]:
        return {"net": self._net, "order": self._order, "max_work": self._max_work}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(polynomial_model(**state)))

    @property
    def hessian_flops(self) -> int:
        return self._potential.hessian_flops

    @cached_property
    def _terms(self) -> dict[int, Potential]:
        orders = range(2, (self._order or 0) + 1)
        terms = {r: series_term(self._net, r, self._max_work) for r in orders}
        return {
            r: Potential(TensorFunction(p), self._features) for r, p in terms.items() if p.terms
        }

    def term_gradients(self, T: np.ndarray) -> dict[int, np.ndarray]:
        return {order: term.at(T).gradient for order, term in self._terms.items()}

    def incomplete_gradient(self, T: np.ndarray) -> np.ndarray:
        return np.zeros_like(T)

    def weight_covariance(self, T: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return SigmaW(self._net).from_sources(self._features, T, slopes)


@lru_cache(maxsize=64)
def polynomial_model(net: Network, order: int | None, max_work: float) -> PolynomialModel:
    return PolynomialModel(net, order, max_work)
