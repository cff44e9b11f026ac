"""The prior as a mixture of Gaussian processes over the kernel's scale."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import sympy as sp

from ..._formulas.functions import loggamma
from ..._networks.network import Network, require_network
from .._core.common import network_step
from .._core.derivation import Derivation, Step, equation

a, b, c, sigma = sp.symbols("a b c sigma", positive=True)
s, y, theta, ell = sp.symbols("s y theta ell", real=True)


@cache
def log_moment() -> sp.Expr:
    """``log E (chi^2 / w)^s`` for ``w = 2 a`` weights, in terms of ``b = a + s``."""
    x = sp.Dummy(positive=True)  # the mean square of the weights, whose shell has volume x^(a - 1)
    shell = sp.integrate(x ** (b - 1) * sp.exp(-a * x), (x, 0, sp.oo), meijerg=True)
    moment = sp.expand_log(sp.log(sp.powsimp(shell / shell.subs(b, a))), force=True)
    return moment.subs({sp.log(sp.gamma(at)): sp.loggamma(at) for at in (a, b)})


@cache
def log_moment_of_wide() -> sp.Expr:
    """The same by Stirling's series, with ``ell = log(b / a)``: its large terms cancel exactly."""
    stirling = sp.expand_log(sp.series(sp.loggamma(b), b, sp.oo, 4).removeO())
    wide = log_moment().subs({sp.loggamma(at): stirling.subs(b, at) for at in (a, b)})
    terms = sp.Add.make_args(sp.expand(wide.subs(sp.log(b), sp.log(a) + ell)))
    large, small = sp.sift(terms, lambda term: term.is_polynomial(b), binary=True)
    return sp.expand(sp.Add(*large).subs(b, a + s)) + sp.Add(*small)


class Mode(NamedTuple):
    """One mode ``y = sqrt(c) sigma theta + noise``: its log density, and theta's moments."""

    log_density: sp.Expr
    mean: sp.Expr
    variance: sp.Expr


@cache
def mode() -> Mode:
    energy = (theta**2 + (y - sp.sqrt(c) * sigma * theta) ** 2) / 2
    precision = sp.expand(energy.diff(theta, 2))
    mean = sp.factor(-energy.diff(theta).subs(theta, 0) / precision)
    least = sp.factor(energy.subs(theta, mean))
    return Mode(-least - sp.log(precision) / 2, mean, 1 / precision)


def scale_mixture(net: Network) -> Derivation:
    """Derive the mixture over the kernel's scale c that ``method="renormalised"`` integrates.

    ``expr`` holds ``log E c^s`` under the prior, and then, for a mode of the kernel with the
    eigenvalue ``sigma^2`` and the target y in units of the noise: its log density at the scale c,
    less that of the noise at zero, and the mean and the variance of f along it.
    """
    require_network(net).layers.require_gaussian("The mixture over the scale")
    if reason := net.layers.why_not("renormalised"):
        raise ValueError(f"net has no mixture over its scale: {reason}.")
    found, w, one = net.layers.scales, sp.Symbol("w", positive=True), mode()
    layer = log_moment().subs(b, a + s).subs(a, w / 2).replace(sp.loggamma, loggamma)
    factors = Counter(found.counts).items()
    kappa = sp.Add(*(times * layer.subs(w, k) for k, times in factors))
    f = sp.sqrt(c) * sigma
    expr = sp.Tuple(kappa, one.log_density, f * one.mean, f**2 * one.variance)
    names = [sp.Function("kappa")(s), "log_density", "mean", "variance"]
    if found.first is None:
        text = (
            "Let the mean square of each layer's weights rescale the wide network's kernel K, and "
            "change nothing else. This learns no features."
        )
        source = "an ansatz; compare Pacelli et al."
    else:
        text = (
            "Given the later layers, f is linear in the first, and so Gaussian. Each layer "
            "multiplies the squared length of the vector that comes down to it by the mean square "
            "of w weights, whatever its direction. So the following is exact."
        )
        source = "that Gaussian weights are invariant under rotations"
    product = sp.Mul(*(sp.Function("m")(k) ** times for k, times in factors))
    steps = [
        network_step(net),
        Step(
            f"{text} Given c, f is a Gaussian process with the kernel c K, and c is a product of "
            "independent factors m(w), each the mean square of w standard normal numbers:",
            equation(c, product),
            assumed=source,
        ),
        Step(
            "Integrating over the shell of w weights gives the moments of one factor:",
            equation(sp.log(sp.Function("E")(sp.Function("m")(w) ** s)), layer),
        ),
        Step(
            "Their sum over the layers is kappa, the Laplace transform that the density of log c "
            "is recovered from. Terms beside the layers count as noise; whiten that, and the "
            "kernel's modes are independent. Completing the square in one with the eigenvalue "
            "sigma^2 and the target y gives its log density, and the mean and variance of f along "
            "it. The evidence and the posterior's moments are integrals of these over c:",
            tuple(map(equation, names, expr)),
        ),
    ]
    return Derivation("Mixture over the kernel's scale", expr, steps)
