"""The fourth cumulant for any activation: Naveh & Ringel's F.18, and its form in deep networks."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import scipy.special
import sympy as sp
from numpy.typing import ArrayLike
from sympy.utilities.iterables import multiset_partitions

from ..._algebra.wick.notation import index_symbols
from ..._base.errors import ApproximationWarning
from ..._codegen.channel import scaled_units
from ..._codegen.poles import require_moments
from ..._codegen.scalar import lambdify
from ..._formulas.structure import Channels, Readout, summed
from ..._kernels.fluctuation import DeepChannels, Units, covariance
from ..._networks.network import Network, require_network
from ..._numerics.sobol import Nodes
from .._core.common import OnData, mu, n, network_step, u
from .._core.derivation import Step, equation, recorded
from .._core.on_data import joint_arguments
from .._kernels.linearised import bias_steps, constraint, contribution, linearised_steps
from .._kernels.notation import Average, on_point

_DOUBTFUL = 0.1
PAIRINGS = [p for p in multiset_partitions(range(4), 2) if len(p[0]) == 2]
phi, q = sp.IndexedBase("phi"), sp.Symbol("q", positive=True)


@cache
def _one_channel() -> tuple[sp.Expr, ...]:
    """The second and fourth derivatives of ``log <exp(t^2 q / 2)>`` at t = 0."""
    t, moments = sp.Dummy(), {sp.Dummy(): Average(q**m) for m in (1, 2)}
    excess = sum(x * (t**2 / 2) ** m / sp.factorial(m) for m, x in enumerate(moments, start=1))
    series = sp.expand(sp.log(1 + t).series(t, 0, 3).removeO().subs(t, excess))
    return tuple(sp.factor(series.coeff(t, r) * sp.factorial(r)).xreplace(moments) for r in (2, 4))


def _polarised(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """One channel's fourth cumulant is quadratic in q. This is its bilinear form."""
    rule = {Average(q**2): Average(a * b), Average(q) ** 2: Average(a) * Average(b)}
    return sp.expand(_one_channel()[1]).xreplace(rule)


@cache
def _in_means() -> Callable[..., np.ndarray]:
    """``_polarised`` as a function of ``<a>``, ``<b>`` and ``<a b>``."""
    (a, b), means = sp.symbols("a b"), sp.symbols("m:3")
    rule = dict(zip(map(Average, (a, b, a * b)), means, strict=True))
    return lambdify(means, _polarised(a, b).xreplace(rule))


@cache
def quartic_slope() -> tuple[float, float]:
    """The derivative of one channel's ``kappa_4 / 4!`` in q at a node, over the node's probability.

    It is linear in q there and in ``<q>``, and these are its two coefficients.
    """
    means = {Average(q**power): sp.Dummy() for power in (1, 2)}
    term = _one_channel()[1].xreplace(means) / sp.factorial(4)
    slope = sp.Add(*(term.diff(mean) * average.args[0].diff(q) for average, mean in means.items()))
    return float(slope.diff(q)), float(slope.diff(means[Average(q)]))


def _paired(net: Network, form: Callable[[int, int, int], sp.Expr]) -> sp.Expr:
    """The mean over the ways to pair four points; ``form(side, a, b)`` stands for q."""
    terms = []
    for pairing in PAIRINGS:
        term = _polarised(*(form(side, a + 1, b + 1) for side, (a, b) in enumerate(pairing)))
        for head, pair in itertools.product((net.output or ())[:1], pairing):
            labels = (sp.Symbol(f"{head}{point + 1}", integer=True) for point in pair)
            term *= sp.KroneckerDelta(*labels)
        terms.append(sp.factor_terms(term / len(PAIRINGS)) if net.output else term / len(PAIRINGS))
    return sp.Add(*terms)


def _two_layer_steps(net: Network, channels: Channels, readout: Readout) -> list[Step]:
    heads = [] if net.output is None else [net.output]
    variance, first = readout.entry.base.variance, [over[0] for over in readout.units]
    source = sp.Sum(u[mu, *(head[0] for head in heads)] * phi[mu, *first], (mu, 1, n))
    second, fourth = (sp.factor_terms(channels.count * one) for one in _one_channel())
    names = index_symbols(net)
    sides = [[sp.Tuple(next(names), *over[1:]) for over in readout.units] for _ in range(2)]

    def units(side: int, *points: int) -> sp.Expr:
        return sp.Mul(*(phi[point, *(over[0] for over in sides[side])] for point in points))

    total = summed(_paired(net, units), sides[0] + sides[1])
    expr = sp.Mul(sp.factor(channels.count * variance**2), total, evaluate=False)
    aside = (
        "" if channels.rest == 0 else " The other terms are Gaussian, and only add to the kernel."
    )
    return [
        Step(
            f"The output is linear in the readout {readout.entry}, and the channels are "
            f"independent copies of one.{aside} On data point mu, a channel passes to the readout",
            equation(phi[mu, *first], on_point(readout.unit, mu)),
        ),
        Step(
            "Weight each data point by a source u and sum. With the hidden weights fixed, the "
            "result is Gaussian, and each channel adds to its variance",
            equation(q, variance * summed(source**2, [*readout.units, *heads])),
        ),
        Step(
            "Average over the readout, and then over one channel's weights, written <.>. The "
            "channels' generating functions add:",
            equation("F", channels.count * sp.log(Average(sp.exp(q / 2)))),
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


def _deep_steps(net: Network) -> list[Step]:
    if isinstance(found := net.layers.columns, str) and net.layers.orthogonal:
        raise ValueError(
            f"With orthogonal weights, net must be a stack of wide layers; but {found}. Use "
            "derive.cumulant if net is polynomial in its weights, and else fc.sample_prior."
        )
    if isinstance(found, str):
        raise ValueError(
            "net must have two layers, a linear readout of independent and identical channels, or "
            f"a stack of wide layers; but {found}. Use derive.cumulant if net is polynomial in its "
            "weights. fc.kernel, method='gp' and fc.sample take any network."
        )

    def term(B: sp.IndexedBase, count: sp.Expr) -> sp.Expr:
        return sp.Mul(1 / count, _paired(net, lambda _, a, b: B[a, b]), evaluate=False)

    graph, columns = found
    terms = [term(contribution(graph, column), column.count) for column in columns]
    terms += [term(constraint(w), -w.dimension) for w in graph.spheres]
    return [
        *linearised_steps(*found),
        *bias_steps(*found),
        Step(
            "Weight each data point by a source u and sum. With the hidden weights fixed, the "
            "result is Gaussian, and a channel adds q = u.B.u over the width to its variance. The "
            "generating function log <exp(q / 2)> of that channel has the fourth cumulant",
            equation("kappa_4", _one_channel()[1]),
        ),
        Step(
            "Add up the channels. On four distinct points, share the sum among the three ways to "
            "pair them:",
            equation(sp.Function("kappa_4")(1, 2, 3, 4), sp.Add(*terms)),
        ),
    ]


class FourthCumulant(OnData):
    """``expr`` is the cumulant on the points 1 to 4, where ``<.>`` averages over one channel.

    With two layers it is F.18, in that channel's units ``phi[point, ...]``. With every point summed
    against u it is then ``coefficient * Var(q)``, where q is the variance of ``u . f`` that one
    channel gives once its hidden weights are fixed. A deep network has a term for each layer.
    """

    def __init__(self, net: Network) -> None:
        if (found := net.layers.two_layers) is not None:
            second, fourth = (sp.expand(found[0].count * one) for one in _one_channel())
            self.kernel_coefficient: sp.Expr = sp.factor_terms(second.coeff(Average(q)))
            self.coefficient: sp.Expr = fourth.coeff(Average(q**2))
        steps = [network_step(net), *(_two_layer_steps(net, *found) if found else _deep_steps(net))]
        title = "for any activation" if found else "at leading order in the widths"
        super().__init__(f"Fourth cumulant {title}", steps[-1].expr.rhs, steps, net, _contract)

    def contract(
        self,
        X: ArrayLike,
        u: ArrayLike,
        *,
        rtol: float = 0.01,
        max_nodes: int = 2**23,
        return_error: bool = False,
    ) -> Any:
        """The cumulant with each of its data indices summed against ``u``.

        The average is by seeded quasi-Monte Carlo. Nodes are added until the standard error is
        below ``rtol`` times the result, or a warning says that ``max_nodes`` were too few.
        ``return_error`` gives the pair (result, error). That is the standard error, and for a deep
        network also the higher orders in 1/width. Without it, these warn past 10%.

        For those orders, let r be the relative mean square of a channel's term in the variance,
        over the width, summed over the layers. They are taken as ``(exp(r) - 1 - r) / r`` times the
        size that the cumulant would have if nothing in it cancelled.
        """
        points = self.net.points(X)
        sources = self.net.targets(u, len(points), "u").reshape(len(points), -1)
        return self._average(points, [[(sources, sources)] * 2], rtol, max_nodes, return_error)

    def __call__(
        self,
        *points: ArrayLike,
        outputs: Sequence[int] | None = None,
        rtol: float = 0.01,
        max_nodes: int = 2**23,
        return_error: bool = False,
    ) -> Any:
        """The joint cumulant of ``f(x1), ..., f(x4)``; ``outputs`` picks each one's output.

        The other options are those of ``contract``.
        """
        X, picked = joint_arguments(self.net, 4, points, outputs)
        sources = np.eye(4)[:, :, None] * (picked[:, None, None] == np.unique(picked))
        pairings = [[(sources[a], sources[b]) for a, b in pairing] for pairing in PAIRINGS]
        return self._average(X, pairings, rtol, max_nodes, return_error)

    def _average(
        self, X: np.ndarray, pairings: list, rtol: float, max_nodes: int, return_error: bool
    ) -> float | tuple[float, float]:
        """The mean over pairings, each of two pairs of sources by (point, output)."""
        found = self.net.layers.two_layers
        channel: Any = scaled_units(self.net) if found else DeepChannels(self.net, X)

        def forms(white: np.ndarray) -> Iterator[tuple]:
            if found:
                parts = [Units(found[0].count, channel(X, white))]
            else:
                parts = [*channel.on_points(white), *channel.constraints(white)]
            for B in parts:
                for pairing in pairings:
                    yield B.count / len(pairings), *(B.between(*pair) for pair in pairing)

        nodes = Nodes(channel, X)
        value, error, bound = covariance(nodes, forms, _in_means(), rtol, max_nodes)
        # Each layer multiplies the kernel's mean square by 1 + its share of r. So the orders add up
        # to at most exp(r) - 1, of which the first, r, is derived.
        r = 0.0 if found or not bound else channel.expansion_parameter(nodes)
        omitted = float(scipy.special.exprel(r)) - 1
        if return_error:
            return value, error + omitted * bound
        if omitted > _DOUBTFUL:
            warnings.warn(
                f"The fourth cumulant is {value:.3g} at leading order in 1/width, and the higher "
                f"orders may add {omitted * bound:.2g}. Widen the network, or use fc.sample_prior.",
                ApproximationWarning,
                stacklevel=3,
            )
        return value


def _contract(net: Network, backend: str, X: ArrayLike, u: ArrayLike) -> float:
    if backend != "numpy":
        raise ValueError("backend must be 'numpy': the average over a channel is taken in floats.")
    return fourth_cumulant(net).contract(X, u)


_fourth_cumulant = lru_cache(maxsize=256)(FourthCumulant)


@recorded("derive.fourth_cumulant")
def fourth_cumulant(net: Network) -> FourthCumulant:
    """Derive the fourth cumulant for any activation.

    For a linear Gaussian readout of independent, identical channels,
    ``f = sum_ic a[i, c] phi_i(x; w_c)``, plus any terms that are linear in other weights, it is
    exact (Naveh & Ringel, F.18):

    ``kappa_4 = C Var(a)^2 sum_ij (<phi_i^1 phi_i^2 phi_j^3 phi_j^4> - <phi_i^1 phi_i^2> <phi_j^3
    phi_j^4>)`` plus the two other pairings of the points.

    For a deep network, with convolutions, pooling and skip connections, it is the leading order in
    the inverse widths. That needs a recursion, a linear readout, and layers that each sum over all
    the channels below. No weights may be in two layers, and only the first activation may jump.

    With orthogonal weights it is the leading order at any depth, and has one negative term for each
    such tensor. A layer's channels must be the tensor's rows, or else all of its columns, and no
    activation may jump. The estimate of the higher orders is taken before the terms cancel, so it
    is too large, and in a nearly linear network can exceed the value.

    Call the result on four points, or use ``.contract(X, u)``, which is what it lambdifies to.

    >>> kappa = fc.derive.fourth_cumulant(fc.FCN(d=2, C=8, activation="relu"))
    >>> print(f"{kappa(*np.ones((4, 2))):.2f}")
    0.47
    """
    require_moments(require_network(net).layers, 4)
    return _fourth_cumulant(net)
