"""The fourth cumulant of a two-layer network with any activation (Naveh & Ringel, F.18)."""

import itertools
import math
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.printing.pretty.stringpict import prettyForm, stringPict
from sympy.utilities.iterables import multiset_partitions

from ..._algebra.wick.notation import index_symbols
from ..._base.checks import integer, positive
from ..._base.errors import ApproximationWarning
from ..._base.progress import progress
from ..._codegen.channel import REPLICAS, Nodes, WhiteFormula, standard_error
from ..._networks.network import Network, require_network
from .._core.common import OnData, joint_arguments, mu, n, network_step, u
from .._core.derivation import Step, equation
from .two_layer import TwoLayer, summed, two_layer

PAIRINGS = [p for p in multiset_partitions(range(4), 2) if len(p[0]) == 2]
phi, q = sp.IndexedBase("phi"), sp.Symbol("q", positive=True)
_FIRST_NODES = 2**17
_CANCELLATION = 0.01


class Average(sp.Function):
    """The average over the weights of one channel."""

    def _sympystr(self, printer: Any) -> str:
        return f"<{printer._print(self.args[0])}>"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        power = "" if exp is None else f"^{{{exp}}}"
        return rf"\left\langle {printer._print(self.args[0])} \right\rangle{power}"

    def _pretty(self, printer: Any) -> Any:
        return prettyForm(*stringPict.next("<", printer._print(self.args[0]), ">"))


@cache
def _one_channel() -> tuple[sp.Expr, ...]:
    """The second and fourth derivatives of ``log <exp(t^2 q / 2)>`` at t = 0."""
    t, moments = sp.Dummy(), {sp.Dummy(): Average(q**m) for m in (1, 2)}
    excess = sum(x * (t**2 / 2) ** m / sp.factorial(m) for m, x in enumerate(moments, start=1))
    series = sp.expand(sp.log(1 + t).series(t, 0, 3).removeO().subs(t, excess))
    return tuple(sp.factor(series.coeff(t, r) * sp.factorial(r)).xreplace(moments) for r in (2, 4))


def _unit_step(net: Network, layers: TwoLayer) -> Step:
    data, indices = sp.IndexedBase(net.input.name), [over[0] for over in layers.units]
    on_point = layers.unit.replace(
        lambda node: isinstance(node, sp.Indexed) and node.base == net.input,
        lambda node: data[mu, *node.indices],
    )
    aside = "" if layers.rest == 0 else " The other terms are Gaussian, and only add to the kernel."
    return Step(
        f"The output is linear in the readout {layers.readout}, and the channels are independent "
        f"copies of one.{aside} On data point mu, a channel passes to the readout",
        equation(phi[mu, *indices], on_point),
    )


class FourthCumulant(OnData):
    """``expr`` is F.18, in the units ``phi[point, ...]`` of one channel; ``<.>`` averages over it.

    With every point summed against u it is ``coefficient * Var(q)``, where q is the variance of
    ``u . f`` that one channel gives once its hidden weights are fixed.
    """

    def __init__(self, net: Network) -> None:
        layers, heads = two_layer(net), [] if net.output is None else [net.output]
        variance, first = layers.readout.base.variance, [over[0] for over in layers.units]
        source = sp.Sum(u[mu, *(head[0] for head in heads)] * phi[mu, *first], (mu, 1, n))

        second, fourth = (sp.factor_terms(layers.channels * one) for one in _one_channel())
        self.kernel_coefficient: sp.Expr = second.coeff(Average(q))
        self.coefficient: sp.Expr = sp.expand(fourth).coeff(Average(q**2))

        names = index_symbols(net)
        sides = [[sp.Tuple(next(names), *over[1:]) for over in layers.units] for _ in range(2)]
        terms = []
        for pairing in PAIRINGS:
            left, right = (
                sp.Mul(*(phi[point + 1, *(over[0] for over in side)] for point in pair))
                for pair, side in zip(pairing, sides, strict=True)
            )
            term = Average(left * right) - Average(left) * Average(right)
            for head, pair in itertools.product(heads, pairing):
                labels = (sp.Symbol(f"{head[0]}{point + 1}", integer=True) for point in pair)
                term *= sp.KroneckerDelta(*labels)
            terms.append(term)
        factor = sp.factor(self.coefficient * variance**2 / len(PAIRINGS))
        expr = sp.Mul(factor, summed(sp.Add(*terms), sides[0] + sides[1]), evaluate=False)
        steps = [
            network_step(net),
            _unit_step(net, layers),
            Step(
                "Weight each data point by a source u and sum. With the hidden weights fixed, the "
                "result is Gaussian, and each channel adds to its variance",
                equation(q, variance * summed(source**2, [*layers.units, *heads])),
            ),
            Step(
                "Average over the readout, and then over one channel's weights, written <.>. The "
                "channels' generating functions add:",
                equation("F", layers.channels * sp.log(Average(sp.exp(q / 2)))),
            ),
            Step(
                "q is quadratic in u, so odd cumulants vanish, and the channels give",
                (equation("kappa_2", second), equation("kappa_4", fourth)),
            ),
            Step(
                "On four distinct points, share this among the three ways to pair them (Naveh & "
                "Ringel, F.18):",
                equation(sp.Function("kappa_4")(1, 2, 3, 4), expr),
            ),
        ]
        super().__init__("Fourth cumulant for any activation", expr, steps, net, _contract)

    def contract(
        self,
        X: Any,
        u: Any,
        *,
        rtol: float = 0.01,
        max_nodes: int = 2**23,
        return_error: bool = False,
    ) -> Any:
        """The cumulant with each of its data indices summed against ``u``.

        The average is by seeded quasi-Monte Carlo. Nodes are added until the standard error is
        below ``rtol`` times the result, or a warning says that ``max_nodes`` were too few.
        ``return_error`` gives the pair (result, standard error).
        """
        points = self.net.points(X)
        sources = self.net.targets(u, len(points), "u").reshape(len(points), -1)

        def forms(units: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
            q = np.sum(np.tensordot(sources.T, units, 1) ** 2, axis=(0, 2))
            return [(q, q)]

        result = self._covariance(points, forms, rtol, max_nodes)
        return result if return_error else result[0]

    def __call__(
        self,
        *points: Any,
        outputs: Any = None,
        rtol: float = 0.01,
        max_nodes: int = 2**23,
        return_error: bool = False,
    ) -> Any:
        """The joint cumulant of ``f(x1), ..., f(x4)``; ``outputs`` picks each one's output.

        The other options are those of ``contract``.
        """
        X, picked = joint_arguments(self.net, 4, points, outputs)

        def forms(units: np.ndarray) -> list[list[np.ndarray]]:
            return [
                [(picked[a] == picked[b]) * np.sum(units[a] * units[b], axis=1) for a, b in pairing]
                for pairing in PAIRINGS
            ]

        result = self._covariance(X, forms, rtol, max_nodes)
        return result if return_error else result[0]

    def _covariance(
        self, X: np.ndarray, forms: Callable[[np.ndarray], Any], rtol: Any, max_nodes: Any
    ) -> tuple[float, float]:
        """``coefficient`` times the mean covariance of some pairs of forms in the units."""
        rtol, max_nodes = float(positive("rtol", rtol)), integer("max_nodes", max_nodes)
        units = scaled_units(self.net)
        nodes = Nodes(units, X)
        streams = [nodes.blocks(replica) for replica in range(REPLICAS)]
        # The sums of left, right, left right and |left right| for each replica and pair of forms.
        sums: Any = 0
        blocks, goal = 0, min(_FIRST_NODES, max_nodes)
        with progress(desc="fourth cumulant", unit=" nodes") as bar, np.errstate(all="ignore"):
            while True:
                found = []
                for white, p in map(next, streams):
                    left, right = np.swapaxes(forms(units(X, white)), 0, 1)
                    found.append(np.array([left, right, left * right, abs(left * right)]) @ p)
                sums, blocks = sums + np.swapaxes(found, 0, 1), blocks + 1
                bar.update(REPLICAS * nodes.block)
                if (used := blocks * REPLICAS * nodes.block) < goal:
                    continue
                left, right, product, size = sums / blocks
                values = float(self.coefficient) * np.mean(product - left * right, axis=1)
                value, error = float(values.mean()), float(standard_error(values))
                if not math.isfinite(value + error):
                    raise ValueError("The cumulant overflows on these points; rescale them.")
                floor = _CANCELLATION * float(self.coefficient) * size.mean()
                if error <= rtol * max(abs(value), floor):
                    return value, error
                if used >= max_nodes:
                    warnings.warn(
                        f"With {used:,} nodes the fourth cumulant is {value:.3g} +- {error:.1g}, "
                        f"short of rtol={rtol:g}; raise max_nodes.",
                        ApproximationWarning,
                        stacklevel=3,
                    )
                    return value, error
                goal = min(2 * used, max_nodes)


def _contract(net: Network, backend: str, X: Any, u: Any) -> float:
    if backend != "numpy":
        raise ValueError("backend must be 'numpy': the average over a channel is taken in floats.")
    return fourth_cumulant(net).contract(X, u)


@lru_cache(maxsize=64)
def scaled_units(net: Network) -> WhiteFormula:
    """One channel's units, times the readout's standard deviation."""
    layers = two_layer(net)
    scaled = sp.sqrt(layers.readout.base.variance) * layers.unit
    return WhiteFormula(scaled, layers.units, net.input.name)


def gaussian_rest(net: Network) -> WhiteFormula:
    """The terms beside the channels, for each output."""
    heads = [] if net.output is None else [net.output]
    return WhiteFormula(two_layer(net).rest, heads, net.input.name)


_fourth_cumulant = lru_cache(maxsize=256)(FourthCumulant)


def fourth_cumulant(net: Network) -> FourthCumulant:
    """Derive the fourth cumulant for any activation (Naveh & Ringel, F.18).

    ``net`` must be a linear Gaussian readout of independent, identical channels,
    ``f = sum_ic a[i, c] phi_i(x; w_c)``, plus any terms that are linear in other weights. Then

    ``kappa_4 = C Var(a)^2 sum_ij (<phi_i^1 phi_i^2 phi_j^3 phi_j^4> - <phi_i^1 phi_i^2> <phi_j^3
    phi_j^4>)`` plus the two other pairings of the points.

    Call the result on four points, or use ``.contract(X, u)``, which is what it lambdifies to.
    """
    return _fourth_cumulant(require_network(net))
