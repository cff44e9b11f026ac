"""The equations of Gaussian channels that are solved together with the kernel that they make."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._algebra.wick.calculus import Resolvent, TensorFunction
from ..._algebra.wick.canonical import Symmetry
from ..._algebra.wick.notation import entry, index_symbols
from ..._algebra.wick.tensors import SYMMETRIC_MATRIX, Letter, Polynomial, einsum
from ..._algebra.wick.terms import summed_over
from ..._base.checks import choice, real_array
from ..._base.precision import handed_back, to_mpf, working
from ..._codegen.forms import Contractions
from ..._codegen.scalar import BACKENDS, by_name
from ..._networks.network import Network, require_network
from .._core.common import network_step
from .._core.derivation import Derivation, Step, equation, recorded
from .._cumulants.series import chains, quadratic_rings

n, p = sp.symbols("n p", integer=True, positive=True)
_FORMS = Symmetry(((0,), (1, 2)))
A, Z = (Letter(name, (n, p, p), _FORMS) for name in "AZ")
G, M, P, V, Sigma = (Letter(name, (p, p), SYMMETRIC_MATRIX) for name in (*"GMPV", "Sigma"))
D, K, W = (Letter(name, (n, n), SYMMETRIC_MATRIX) for name in "DKW")
J, Y, m, u = Letter("J", (n, p)), Letter("Y", (n, p)), Letter("m", (p,)), Letter("u", (n,))
_HALF = sp.S.Half


def _sum(*factors: tuple[Letter | Polynomial, str], to: str = "") -> Polynomial:
    """``einsum``, with a character for each index."""
    operands = [
        (Polynomial.of(part) if isinstance(part, Letter) else part, tuple(map(ord, legs)))
        for part, legs in factors
    ]
    return einsum(operands, tuple(map(ord, to)))


def _gradient(function: TensorFunction, letter: Letter) -> Polynomial:
    probe = letter.renamed("probe")
    return function.derivative({letter: probe}).polynomial.opened(probe)


def _with_log_det(
    polynomial: Polynomial, inverse: Letter, of: Polynomial, weight: sp.Expr
) -> TensorFunction:
    """``polynomial + weight log det(of)``, where the polynomial calls its inverse ``inverse``."""
    size = inverse.shape[0]
    resolvent = Resolvent(Polynomial.identity(size) - of, sp.Identity(size), weight)
    return TensorFunction(polynomial, {inverse: resolvent})


@dataclass(frozen=True)
class Pieces:
    """The equations, cut where the solver reuses a result.

    One channel adds ``mean`` at ``M = G + m m'`` to f, and A times ``response`` to K. With
    ``Z = W A``, its ``Sigma`` is ``feedback``, plus ``stiffness`` if it has the mean. With
    V the ``source`` u.A, its inverse covariance is ``precision``. ``force`` is the loop's
    derivative in m, from ``Y``, its derivative in J.
    """

    source: Polynomial
    mean: Polynomial
    response: Polynomial
    J: Polynomial
    W: Polynomial
    Y: Polynomial
    feedback: Polynomial
    stiffness: Polynomial
    force: Polynomial
    precision: Polynomial


@cache
def pieces() -> Pieces:
    # Wick's theorem, for a channel m + G^(1/2) xi: the rings and the chain of the first two orders.
    rings, chain = quadratic_rings(), chains().coefficient(0)
    mean = _sum((A, "aij"), (M, "ij"), to="a") * rings.coefficient(1)
    response = _sum((G, "ik"), (A, "akl"), (G, "lj"), to="aij") * (2 * rings.coefficient(2))
    slope = _sum((A, "aij"), (m, "i"), (m, "j"), to="a").opened(m)

    spread = _sum((J, "ai"), (D, "ab"), (J, "bj"), (G, "ij")) * chain
    loop = _with_log_det(spread, D, Polynomial.identity(n) + Polynomial.of(K), _HALF)
    # The free energy changes with G by tr(Sigma dG) / 2, and with K by tr(W dK) / 2.
    through_K = _sum((Z, "aij"), (response, "aij")) * _HALF
    pull = _sum((V, "ij"), (G, "ij")) * rings.coefficient(1)
    own = (Polynomial.of(G).trace() + _sum((Sigma, "ij"), (G, "ij"))) * _HALF - pull
    stationary = _gradient(_with_log_det(own, P, Polynomial.of(G), -_HALF), G) * 2
    return Pieces(
        source=_sum((u, "a"), (A, "aij"), to="ij"),
        mean=mean,
        response=response,
        J=slope,
        W=_gradient(loop, K) * 2,
        Y=_gradient(loop, J),
        feedback=through_K.opened(G) * 2,
        stiffness=_gradient(loop, G) * 2,
        force=_sum((Y, "ai"), (slope, "ai")).opened(m),
        precision=stationary + Polynomial.of(P),
    )


def _written(polynomial: Polynomial, net: Network) -> tuple[list[sp.Symbol], sp.Expr]:
    """Indices for a polynomial's open legs, and its entry there."""
    greek = sp.symbols("mu nu rho tau", integer=True)
    total, outer = sp.S.Zero, []
    for (factors, legs), coefficient in polynomial.terms.items():
        sizes = dict(zip(legs, polynomial.shape, strict=True))
        sizes |= {a: size for f, at in factors for a, size in zip(at, f.shape, strict=True)}
        supply = {n: iter(greek), p: index_symbols(net)}
        outer = [next(supply[size]) for size in polynomial.shape]
        names = dict(zip(legs, outer, strict=True))
        deltas = [sp.KroneckerDelta(index, names[a]) for a, index in zip(legs, outer, strict=True)]
        inner = {a: next(supply[size]) for a, size in sizes.items() if a not in names}
        body = sp.Mul(*(entry(f, [(names | inner)[a] for a in at]) for f, at in factors), *deltas)
        total += coefficient * summed_over(body, {i: sizes[a] for a, i in inner.items()})
    return outer, total


class SelfConsistentEquations(Derivation):
    """``expr`` holds the equations for a channel's inverse covariance P and for its mean m.

    They lambdify to a function of the arrays ``A, D, G, J, W, m, u`` that gives their right sides.
    """

    def __init__(self, net: Network) -> None:
        channels, part = net.layers.channels, pieces()
        assert channels is not None

        def stated(name: str, polynomial: Polynomial) -> sp.Eq:
            indices, value = _written(polynomial, net)
            return equation(sp.IndexedBase(name)[tuple(indices)], value)

        moments = Polynomial.of(G) + _sum((m, "i"), (m, "j"), to="ij")
        feedback = part.feedback.substitute({Z: _sum((W, "ab"), (A, "bij"), to="aij")})
        self_energy = feedback + part.stiffness
        precision = part.precision.substitute({V: part.source, Sigma: self_energy})
        fit = _sum((u, "a"), (part.mean.substitute({M: moments}), "a"))
        self._sides = precision, fit.opened(m) - part.force.substitute({Y: part.Y})
        expr = sp.Tuple(*map(stated, "Pm", self._sides))

        G_, J_, K_ = (sp.MatrixSymbol(a.name, *a.shape) for a in (G, J, K))
        m_, u_ = sp.MatrixSymbol("m", p, 1), sp.MatrixSymbol("u", n, 1)
        D_, theta = sp.MatrixSymbol("D", n, n), sp.IndexedBase("theta")
        (mu, i, j), form = _written(Polynomial.of(A), net)
        quadratic = summed_over(form * theta[i] * theta[j], {i: p, j: p})
        entropy = sp.Trace(G_) - sp.log(sp.Determinant(G_)) + sp.Trace(m_.T * m_) - p
        loop = sp.log(sp.Determinant(sp.Identity(n) + K_)) + sp.Trace(J_.T * D_ * J_ * G_)
        steps = [
            network_step(net),
            Step(
                f"It is a sum over {channels.count} independent channels g, each a quadratic form "
                "in its own p weights theta, which are scaled to variance one. Any weights beside "
                "the channels are Gaussian and count as noise; the data are whitened so that all "
                "of the noise has variance one. On the observation mu:",
                (equation("g", channels.output), equation(sp.IndexedBase("g")[mu], quadratic)),
            ),
            Step(
                "Take the channels to be independent and Gaussian, each with a covariance G of its "
                "own. One of them may have a mean m.",
                assumed="an ansatz",
            ),
            Step(
                "By Wick's theorem, a channel adds these terms to the mean output f and to the "
                "kernel K. J is the slope of its output at its mean:",
                (
                    stated("f", part.mean.substitute({M: moments})),
                    stated("K", _sum((A, "aij"), (part.response, "bij"), to="ab")),
                    stated("J", part.J),
                ),
            ),
            Step(
                "The free energy has a term for each channel, the misfit u = y - f, and the loop, "
                "with D the inverse of I + K. Without the loop its minimum is the saddle point; "
                "here the loop is minimised with the rest, and not added afterwards:",
                (
                    equation("F_channel", entropy / 2),
                    equation("F_misfit", sp.Trace(u_.T * u_) / 2),
                    equation("F_loop", loop / 2),
                ),
                assumed="the two-particle-irreducible action, to next-to-leading order in 1/C",
            ),
            Step("The loop changes with the kernel by tr(W dK) / 2, where", stated("W", part.W)),
            Step(
                "The C channels' joint amplitude r along their widest direction v is far from "
                "Gaussian. By symmetry one channel carries all of it, as its mean. So fix r, solve "
                "the equations below across v, and integrate over log r with the weight "
                "r^(C/2) exp(-F). The evidence is that integral.",
                assumed="that no other direction is as wide",
            ),
            Step(
                "The free energy is stationary where each channel's inverse covariance P and the "
                "mean are as follows. J is zero for a channel without a mean:",
                expr,
            ),
        ]
        super().__init__("Self-consistent channels", expr, steps)

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        return sp.symbols("A D G J W m u")

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """Compile to a function of the arrays in ``arguments``, which gives both right sides."""
        choice("backend", backend, BACKENDS)
        names, sides = [a.name for a in self.arguments], list(map(Contractions, self._sides))

        def function(*arrays: ArrayLike, **named: ArrayLike) -> tuple[np.ndarray, ...]:
            given = dict(zip(names, by_name(names, arrays, named), strict=True))
            numbers = {name: real_array(name, array) for name, array in given.items()}
            with working():
                if backend == "mpmath":
                    numbers = {a: np.frompyfunc(to_mpf, 1, 1)(x) for a, x in given.items()}
                results = tuple(side(numbers) for side in sides)
            return handed_back(results)

        return function


_equations = lru_cache(maxsize=64)(SelfConsistentEquations)


@recorded("derive.self_consistent_equations")
def self_consistent_equations(net: Network) -> SelfConsistentEquations:
    """Derive the equations that ``method="self-consistent"`` solves.

    ``net`` is a sum over identical channels, each quadratic in its own weights.
    """
    require_network(net).layers.require_gaussian("The self-consistent theory")
    if reason := net.layers.why_not("self-consistent"):
        raise ValueError(f"{reason}. For other networks see derive.cavity_equations.")
    return _equations(net)
