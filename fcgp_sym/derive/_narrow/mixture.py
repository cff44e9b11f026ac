"""The prior as a mixture of Gaussian processes over the kernel's scale."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import sympy as sp

from ..._networks.network import Network, require_network
from ..._networks.structure import Activity, Layer, Limits, Link, entries, summed
from ..._networks.symbols import Weights
from .._core.common import network_step
from .._core.derivation import Derivation, Step, equation

a, b, c, sigma = sp.symbols("a b c sigma", positive=True)
s, y, theta, ell = sp.symbols("s y theta ell", real=True)


@dataclass(frozen=True)
class Scales:
    """The layers that rescale the output, from the top down.

    ``counts`` says how many weights of each feed one unit above, and ``channels`` how many
    independent units they read. ``beside`` is the part of the output that none of them rescales.
    Where the mixture is exact, ``first`` is one unit of the first layer, with the others' gains and
    variances, and ``axes`` has the channel axes that its weights have lost. Else it is None.
    """

    counts: tuple[sp.Expr, ...]
    channels: tuple[sp.Expr, ...]
    beside: sp.Expr
    first: sp.Expr | None
    axes: dict[str, tuple[int, ...]]


def _spanned(*limits: sp.Tuple) -> dict[sp.Symbol, sp.Expr]:
    """The indices that take several values, with their ranges."""
    return {index: last + 1 for index, _, last in limits if last != 0}


def _count(link: Link) -> sp.Expr:
    assert link.weight is not None
    return sp.Mul(*(size for i, size in _spanned(*link.over).items() if link.weight.has(i)))


def _lone_weight(layer: Layer) -> sp.Expr | None:
    """The variance of a layer that is one weight times a number."""
    link, *others = layer.links
    if others or link.weight is None or link.reads != 1 or link.gain.has(sp.Indexed):
        return None
    spans = _spanned(*layer.channels, *layer.patches, *link.over)
    return None if spans else link.gain**2 * link.weight.base.variance


def _is_dense(link: Link, layer: Layer, source: sp.Expr, below: Layer) -> bool:
    """Whether each unit reads all of the layer below, linearly and through weights of its own."""
    if link.weight is None or not isinstance(source, sp.Indexed):
        return False
    over, own = _spanned(*link.over), _spanned(*layer.channels)
    places = [index for index in link.weight.indices if index.has(*over, *own)]
    reads = [index for index in source.indices if index.has(*over, *own)]
    indices = (limits[0] for limits in (*link.over, *layer.channels, *layer.patches))
    return (
        Counter(places) == Counter([*over, *own])
        and Counter(reads) == Counter(list(over))
        and sp.Mul(*over.values()) == below.width
        and not link.gain.has(sp.Indexed, *indices)
        and not _spanned(*layer.patches, *below.patches)
    )


def _one_unit(layer: Layer) -> tuple[sp.Expr, dict[str, tuple[int, ...]]] | None:
    """A unit of a layer that reads only the input, if its units are independent and alike."""
    own, terms = _spanned(*layer.channels), []
    axes: dict = {}
    for link in layer.links:
        if link.weight is None or link.reads != 1 or link.gain.has(*own):
            return None
        w, indices = link.weight.base, link.weight.indices
        found = tuple(axis for axis, index in enumerate(indices) if index.has(*own))
        if Counter(indices[axis] for axis in found) != Counter(list(own)):
            return None
        if axes.setdefault(w.name, found) != found:
            return None
        shape, at = (
            [part for axis, part in enumerate(parts) if axis not in found]
            for parts in (w.shape, indices)
        )
        entry = w.func(w.label, tuple(shape) or (1,), *w.args[2:])[tuple(at) or 0]
        terms.append(summed(link.gain * entry, link.over))
    single: Limits = (*layer.channels, *layer.patches)
    return sp.Add(*terms).xreplace({limits[0]: 0 for limits in single}), axes


@lru_cache(maxsize=64)
def scales(net: Network) -> Scales:
    """Walk down from the output, for as long as all of it passes through one layer."""
    named, layer = {layer.name: layer for layer in net.layers}, net.layers[-1]
    uses = Counter(w for each in net.layers for w in each.weights)
    beside, links = sp.sift(
        layer.links,
        lambda link: (
            link.reads == 1
            and not any(
                uses[e.base] > 1 or any(k.reads != 1 and k.body.has(e.base) for k in layer.links)
                for e in entries(link.body, Weights)
            )
        ),
        binary=True,
    )
    outputs, variance = layer.width, sp.S.One
    counts: list[sp.Expr] = []
    channels, exact = [], outputs == 1 and max(uses.values(), default=1) == 1
    while reading := [link for link in links if link.reads != 1]:
        weighted = [link for link in reading if link.weight is not None]
        if not weighted or (counts and len(weighted) < len(reading)):
            exact = False
            break
        # A factor that is a lone weight is a layer of width one.
        link, source, lone = weighted[0], sp.S.One, 0
        for factor in sp.Mul.make_args(link.reads):
            single = isinstance(factor, sp.Indexed) and _lone_weight(named[factor.base.name])
            source, variance = (
                (source, variance * single) if single else (source * factor, variance)
            )
            lone += bool(single)
        read = {
            e.base.name
            for k in reading
            for e in entries(source if k is link else k.reads, Activity)
        }
        below = named[max(read, key=list(named).index)] if read else layer
        counts += [sum(map(_count, weighted)) * (1 if counts else outputs), *[sp.S.One] * lone]
        channels += [below.width, *[sp.S.One] * lone]
        exact = exact and len(links) == 1 and _is_dense(link, layer, source, below)
        if len(read) != 1:
            exact = False
            break
        variance *= link.gain**2 * link.weight.base.variance * below.width
        layer, links = below, list(below.links)
    rest = sp.Add(*(summed(link.body, link.over) for link in beside))
    unit = _one_unit(layer) if exact and counts else None
    if not counts and not any(link.reads != 1 for link in links):  # no hidden layer: a GP
        return Scales((), (), rest, sp.S.Zero, {})
    first, axes = (None, {}) if unit is None else (sp.sqrt(variance) * unit[0], unit[1])
    return Scales(tuple(counts), tuple(channels), rest, first, axes)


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


def why_not(net: Network) -> str | None:
    found = scales(net)
    if found.counts or found.first is not None:
        return None
    return "its output is not a weighted sum of a layer, so no layer sets the kernel's scale"


def scale_mixture(net: Network) -> Derivation:
    """Derive the mixture over the kernel's scale c that ``method="renormalised"`` integrates.

    ``expr`` holds ``log E c^s`` under the prior, and then, for a mode of the kernel with the
    eigenvalue ``sigma^2`` and the target y in units of the noise: its log density at the scale c,
    less that of the noise at zero, and the mean and the variance of f along it.
    """
    if reason := why_not(require_network(net)):
        raise ValueError(f"net has no mixture over its scale: {reason}.")
    found, w, one = scales(net), sp.Symbol("w", positive=True), mode()
    layer = log_moment().subs(b, a + s).subs(a, w / 2)
    kappa = sp.Add(*(times * layer.subs(w, k) for k, times in Counter(found.counts).items()))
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
    factors = Counter(found.counts).items()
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
