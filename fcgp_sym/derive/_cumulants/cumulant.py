"""Cumulants of a network's output, as Wick pairings and as merged diagrams."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._algebra.wick.calculus import TensorFunction
from ..._algebra.wick.diagrams import MAX_WORK, connected
from ..._algebra.wick.labelled import Pairing, labelled
from ..._algebra.wick.notation import to_sympy
from ..._algebra.wick.orthogonal import from_moments
from ..._algebra.wick.tensors import Factors, Monomial, Polynomial
from ..._algebra.wick.terms import expand
from ..._base.checks import integer, positive
from ..._base.display import Verbatim
from ..._base.latex import latex
from ..._base.rounding import inline
from ..._networks.network import Network, require_network
from .._core.common import OnData, network_step, sources_step
from .._core.derivation import Derivation, Step, equation, recorded
from .._core.on_data import joint_arguments, polarised, value
from .work import affordable

_SHOWN_TERMS = 6


@dataclass(frozen=True)
class Diagram:
    """``count`` pairings that give the same contraction, with their summed ``coefficient``."""

    coefficient: sp.Expr
    contraction: sp.Expr
    count: int
    factors: Factors

    @property
    def expr(self) -> sp.Expr:
        return self.coefficient * self.contraction

    def __repr__(self) -> str:
        return f"Diagram({inline(self.expr)}, count={self.count})"

    def _repr_latex_(self) -> str:
        return f"${latex(self.expr)}$"


def _connected(net: Network, order: int, max_work: float) -> list[tuple[Polynomial, int]]:
    limit = affordable(net, order, max_work)
    return (from_moments if net.layers.orthogonal else connected)(expand(net), order, limit)


@lru_cache(maxsize=256)
def cumulant_polynomial(net: Network, order: int, max_work: float = MAX_WORK) -> Polynomial:
    """``kappa_order[u]`` in the source tensors."""
    return Polynomial.total((), (diagram for diagram, _ in _connected(net, order, max_work)))


def _contract(
    order: int, max_work: float, net: Network, backend: str, X: ArrayLike, u: ArrayLike
) -> np.ndarray:
    return value(TensorFunction(cumulant_polynomial(net, order, max_work)), (), net, backend, X, u)


def _weingarten_steps(net: Network) -> list[Step]:
    if not net.layers.orthogonal:
        return []
    sizes = tuple(equation(sp.Function("M")(w.label), w.dimension) for w in net.layers.orthogonal)
    text = (
        "In a moment, the rows of an orthogonal tensor's entries pair up, and so do their columns. "
        "Two pairings of 2k entries have the weight (M Var)^k times their Weingarten function of "
        "O(M). Products of lower moments are then taken off, to leave the cumulant. A symbolic M "
        "must be at least k, and a number may be any:"
    )
    return [Step(text, sizes, assumed="Collins & Sniady, math-ph/0402073")]


def _large_enough(net: Network, order: int) -> tuple[sp.Basic, ...]:
    """Where the Weingarten functions of symbolic sizes hold. Numbers are put in before them."""
    found = []
    for w in (w for w in net.layers.orthogonal if not w.dimension.is_number):
        power = max((sum(v == w for v, _ in term.weights) for term in expand(net).terms), default=0)
        found.append(w.dimension >= order * power // 2)
    return tuple(dict.fromkeys(condition for condition in found if condition != sp.true))


class Cumulant(OnData):
    """The cumulant of ``sum_mu u_mu f(x_mu)`` of one ``order``.

    ``n_terms`` counts the connected pairings, and ``diagrams`` lists them merged. With orthogonal
    weights, disconnected pairings count too, and rows pair apart from columns.
    """

    def __init__(self, net: Network, order: int, max_work: float) -> None:
        found = _connected(net, order, max_work)
        self.order, self._max_work = order, max_work
        self.n_terms: int = sum(count for _, count in found)
        self.diagrams = tuple(
            Diagram(
                sp.factor(c), to_sympy(Polynomial((), [(monomial, 1)]), net), count, monomial[0]
            )
            for diagram, count in sorted(found, key=lambda pair: -pair[1])
            for monomial, c in diagram.terms.items()
        )
        expr = to_sympy(Polynomial.total((), (diagram for diagram, _ in found)), net)
        kind = "pairing" if net.layers.orthogonal else "connected pairing"
        self.result = Step(
            f"Order {order} has {_plural(self.n_terms, kind)}, merged into "
            f"{_plural(len(self.diagrams), 'diagram')}:",
            equation(f"kappa_{order}", expr),
        )
        steps = [network_step(net), sources_step(net), *_weingarten_steps(net), self.result]
        title = f"Cumulant of order {order}"
        super().__init__(title, expr, steps, net, partial(_contract, order, max_work))
        self.conditions = _large_enough(net, order)

    def contract(self, X: ArrayLike, u: ArrayLike) -> float:
        """The cumulant with each of its data indices summed against ``u``."""
        return float(self.lambdify()(X, u))

    def __call__(
        self, *points: ArrayLike, outputs: Sequence[int] | None = None, max_order: int = 16
    ) -> float:
        """The joint cumulant of ``f(x1), ..., f(xr)``; ``outputs`` picks each one's output.

        It takes ``2^(r-1)`` contractions, by polarisation, so r is limited to ``max_order``.
        """
        net, r = self.net, self.order
        X, picked = joint_arguments(net, r, points, outputs)
        if r > max_order:
            raise ValueError(
                f"Order {r} on distinct points takes 2^{r - 1} contractions, past the limit "
                f"max_order={max_order}; raise max_order, or use .contract(X, u)."
            )
        return polarised(net, cumulant_polynomial(net, r, self._max_work), X, picked)

    def in_width(self, *widths: str | sp.Symbol, terms: int | None = None) -> Derivation:
        """Expand in powers of 1/width, all ``widths`` (symbols or names) being large together.

        ``terms`` keeps only that many of the leading powers. The result's ``expr`` is their sum,
        and each step states one power. With orthogonal weights the powers do not end, and ``terms``
        is 1 by default.
        """
        symbols = {symbol.name: symbol for symbol in self.net.free_symbols}
        if not widths or any(str(width) not in symbols for width in widths):
            raise ValueError(
                f"widths must name sizes that are still symbols ({', '.join(sorted(symbols))}), "
                f"not {widths}."
            )
        endless = bool(self.net.layers.orthogonal)
        kept = int(endless) if terms is None else integer("terms", terms)
        small = sp.Dummy(positive=True)
        large = {symbols[str(width)]: symbols[str(width)] / small for width in widths}
        by_power: dict[sp.Expr, list[tuple[Monomial, sp.Expr]]] = {}
        for monomial, c in cumulant_polynomial(self.net, self.order, self._max_work).terms.items():
            scaled = _in_powers(c.xreplace(large), small, kept) if endless else c.xreplace(large)
            for part in sp.Add.make_args(sp.expand(scaled)):
                coefficient, power = part.as_coeff_exponent(small)
                if coefficient.has(small):
                    raise ValueError(f"The coefficient {c} is not a sum of powers of {widths}.")
                by_power.setdefault(power, []).append((monomial, coefficient))
        powers = sorted(by_power)[: kept or None]
        parts = [to_sympy(Polynomial((), by_power[power]), self.net) for power in powers]
        steps = [
            Step(f"At order 1/width^{p}:", part) for p, part in zip(powers, parts, strict=True)
        ]
        return Derivation(f"{self.title}, in powers of 1/width", sp.Add(*parts), steps)


def _in_powers(coefficient: sp.Expr, small: sp.Symbol, count: int) -> sp.Expr:
    """The first ``count`` terms in the series of a rational function of the sizes and their Max."""

    def longer(*sides: sp.Expr) -> sp.Expr:
        power = min(side.leadterm(small)[1] for side in sides)
        growing = (side for side in sides if side.leadterm(small)[1] == power)
        return small**power * sp.Max(*(sp.expand(side / small**power) for side in growing))

    rest, bottom = sp.fraction(sp.together(coefficient.replace(sp.Max, longer)))
    (factor, lowest), found = bottom.leadterm(small), sp.S.Zero
    for _ in range(count):  # long division
        if (rest := sp.expand(rest)) == 0:
            break
        leading, power = rest.leadterm(small)
        term = sp.cancel(leading / factor) * small ** (power - lowest)
        found, rest = found + term, rest - term * bottom
    return found


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@recorded("derive.cumulant")
def cumulant(net: Network, order: int, *, max_work: float = MAX_WORK) -> Cumulant:
    """Derive the cumulant of any order for a network that is polynomial in its weights.

    - ``net``: the network. Its sizes and variances may be symbols.
    - ``order``: that of the cumulant, which is of ``sum_mu u_mu f(x_mu)`` under the prior.
    - ``max_work``: the most tensors in all the partial diagrams tried. Their number grows
      factorially with the order in most networks, and steeply with an activation's degree. Work
      past the limit is refused before it starts. From the third power on that rests on an estimate,
      and a run may go up to ten times past it.

    Returns a ``Cumulant``. Call it on points, or use ``.contract(X, u)``.

    Orthogonal weights are exact too, by the Weingarten functions of O(M), where M is a tensor's
    longer side. With 2k of its entries in a moment, a formula in a symbolic M holds for ``M >= k``,
    as ``.conditions`` says. Numbers may be smaller, also in the lambdified function. Disconnected
    pairings do not cancel here, so ``max_work`` is reached at a lower order.

    >>> kappa = fc.derive.cumulant(fc.LinearCNN(), 6)
    >>> kappa.n_terms, kappa.expr
    (120, 120*Trace((T.T*T)**3)/(C**2*N**3*S**3))

    Square orthogonal layers keep the input's norm, and so leave the output Gaussian:

    >>> C = sp.Symbol("C", integer=True, positive=True)
    >>> fc.derive.cumulant(fc.DeepLinearFCN(C, (C, C), orthogonal=True), 4).expr
    0
    """
    limit = float(positive("max_work", max_work))
    return Cumulant(require_network(net), integer("order", order), limit)


class Pairings(Derivation):
    """The labelled terms of a cumulant. Iterate to get them, one ``Pairing`` at a time."""

    def __init__(self, net: Network, order: int, max_terms: int) -> None:
        self.net, self.order, self._max_terms, self._taken = net, order, max_terms, 0
        self.title = f"Connected Wick pairings of order {order}"

    def __iter__(self) -> Iterator[Pairing]:
        return labelled(self.net, self.order)

    @cached_property
    def _cursor(self) -> Iterator[Pairing]:
        return itertools.islice(self, self._taken, None)

    def __next__(self) -> Pairing:
        term = next(self._cursor)
        self._taken += 1
        return term

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in super().__getstate__().items() if name != "_cursor"}

    @cached_property
    def expr(self) -> sp.Expr:
        """The sum of all the terms, in the entries of x1, x2, ..."""
        terms = list(itertools.islice(self, self._max_terms + 1))
        if len(terms) > self._max_terms:
            raise ValueError(
                f"order={self.order} has more than max_terms={self._max_terms:,} pairings to write "
                "out; iterate over them, use derive.cumulant, or raise max_terms."
            )
        return sp.Add(*(term.expr for term in terms))

    @cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        first = list(itertools.islice(self, _SHOWN_TERMS + 1))
        count = "The first of them" if len(first) > _SHOWN_TERMS else "All of them"
        text = (
            f"Pair the weights of {self.order} copies of the network so that every copy is "
            "connected. In a term, (1_i 2_j) is the dot product of window i of input 1 with window "
            f"j of input 2, and repeated indices are summed. {count if first else 'There are none'}"
        )
        shown = tuple(
            sp.Mul(term.coefficient, Verbatim(str(term), term.latex()), evaluate=False)
            for term in first[:_SHOWN_TERMS]
        )
        return network_step(self.net), Step(text + (":" if first else "."), shown)

    def lambdify(self, backend: str = "numpy") -> Any:
        """The sum of the terms against a source: the same function as the cumulant's."""
        return cumulant(self.net, self.order).lambdify(backend)


@recorded("derive.pairings")
def pairings(net: Network, order: int, *, max_terms: int = 1000) -> Pairings:
    """List the connected Wick pairings of a cumulant, lazily. The weights must be Gaussian.

    In Naveh & Ringel's notation, ``(1_i 2_j)`` is the dot product of window i of input 1 with
    window j of input 2. Only ``.expr``, the sum of all pairings, is bound by ``max_terms``.

    >>> print(next(fc.derive.pairings(fc.LinearCNN(), 6)))
    (1_i 2_j)(3_j 4_k)(5_k 6_i)
    """
    require_network(net).layers.require_gaussian("A list of Wick pairings")
    expand(net)
    return Pairings(net, integer("order", order), integer("max_terms", max_terms))
