"""Read a formula as a linear Gaussian readout of independent, identical channels.

f(x) = sum_c sum_i a[i, c] phi_i(x; theta_c) + rest(x)
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from ..._codegen.indexed import degree
from ..._networks.grammar import range_of
from ..._networks.hidden import find_hidden_layer
from ..._networks.network import Network
from ..._networks.symbols import Weights

Limits = tuple[sp.Tuple, ...]
_MARK = sp.IndexedBase(sp.Dummy())
z = sp.Symbol("z", real=True)


@dataclass(frozen=True)
class TwoLayer:
    """``unit`` is ``phi_i`` in one channel's weights, which have lost their ``channel_axes``.

    ``units`` has the range of each of its free indices. ``rest`` is at most linear in weights of
    its own. With several outputs, each has its own readout.
    """

    readout: sp.Indexed
    channels: sp.Expr
    unit: sp.Expr
    units: Limits
    rest: sp.Expr
    channel_axes: dict[str, int]


@dataclass(frozen=True)
class Ridge:
    """A unit as ``gain * activation(z)`` summed over ``pooled``, with z affine in the weights."""

    gain: sp.Expr
    activation: sp.Expr
    z: sp.Expr
    pooled: Limits


def _weight_entries(expr: sp.Basic) -> list[sp.Indexed]:
    return [entry for entry in expr.atoms(sp.Indexed) if isinstance(entry.base, Weights)]


def _is_affine(expr: sp.Basic) -> bool:
    """Whether a formula is of degree at most one in all of its weights together."""
    marks = {entry: _MARK[number] for number, entry in enumerate(_weight_entries(expr))}
    return degree(expr.xreplace(marks), _MARK) <= 1


def summed(body: sp.Expr, limits: Collection[sp.Tuple]) -> sp.Expr:
    return sp.Sum(body, *limits) if limits else body


def _terms(expr: sp.Expr, a: Weights, limits: Limits = ()) -> Iterator[tuple[sp.Expr, Limits]]:
    """Multiply out a formula that is linear in ``a``, only as far as ``a`` needs."""
    if expr.is_Add:
        for term in expr.args:
            yield from _terms(term, a, limits)
    elif isinstance(expr, sp.Sum) and expr.has(a):
        body, limits = _opened(expr, limits)
        yield from _terms(body, a, limits)
    elif expr.is_Mul and expr.has(a):
        (inner,) = (factor for factor in expr.args if factor.has(a))
        beside = sp.Mul(*(factor for factor in expr.args if factor != inner))
        yield from ((beside * term, over) for term, over in _terms(inner, a, limits))
    else:
        yield expr, limits


def _opened(total: sp.Sum, outer: Limits) -> tuple[sp.Expr, Limits]:
    """A sum's body, with its limits added to the outer ones. An index already in use is renamed."""
    used = {limits[0] for limits in outer}
    total = total.xreplace({i: sp.Dummy(i.name, integer=True) for i in used & {*total.variables}})
    return total.function, (*outer, *total.limits)


def _one_channel(unit: sp.Expr, c: sp.Symbol) -> tuple[sp.Expr, dict[str, int]] | None:
    """Drop the channel axis of each weight; None unless every channel has weights of its own."""
    rule = {}
    axes: dict[str, int] = {}
    for entry in _weight_entries(unit):
        w = entry.base
        if c not in entry.indices:
            return None
        axis = entry.indices.index(c)
        if axes.setdefault(w.name, axis) != axis:
            return None
        shape, indices = ((*t[:axis], *t[axis + 1 :]) for t in (w.shape, entry.indices))
        rule[entry] = Weights(w.label, shape or (1,), w.variance)[indices or 0]
    rebound = any(c in total.variables for total in unit.atoms(sp.Sum))
    unit = unit.xreplace(rule)
    return None if rebound or unit.has(c) or not rule else (unit, axes)


def _with_readout(net: Network, a: Weights) -> TwoLayer | None:
    entries = [entry for entry in _weight_entries(net.expr) if entry.base == a]
    if degree(net.expr, a) != 1 or len(entries) != 1:
        return None
    readout, heads = entries[0], {*(net.output or ())[:1]}
    bodies: dict[Limits, sp.Expr] = {}
    rest, ranges = sp.S.Zero, set()
    for term, limits in _terms(net.expr, a):
        if not term.has(a):
            rest += summed(term, limits)
            continue
        if term.xreplace({readout: sp.S.Zero}) != 0:
            return None
        ranges |= {over for over in limits if over[0] in readout.indices}
        inner = tuple(over for over in limits if over[0] not in readout.indices)
        bodies[inner] = bodies.get(inner, 0) + term.xreplace({readout: sp.S.One})
    unit = sp.Add(*(summed(body, inner) for inner, body in bodies.items()))
    indices = [over[0] for over in ranges] + [*heads]
    if (
        sorted(indices, key=str) != sorted(readout.indices, key=str)
        or any(over[1] != 0 for over in ranges)
        or unit.free_symbols & heads
        or not _is_affine(rest)
        or rest.atoms(Weights) & unit.atoms(Weights)
    ):
        return None
    ordered = sorted(ranges, key=lambda over: readout.indices.index(over[0]))
    for channel in reversed(ordered):
        if (single := _one_channel(unit, channel[0])) is not None:
            units = tuple(over for over in ordered if over != channel)
            return TwoLayer(readout, range_of(channel), single[0], units, rest, single[1])
    return None


@lru_cache(maxsize=256)
def two_layer(net: Network) -> TwoLayer:
    """Find the readout and the channels. Where either layer could read out, the outer one does."""
    hidden = (find_hidden_layer(net) or (None,))[0]
    for a in sorted(net.weights, key=lambda w: w == hidden):
        if (found := _with_readout(net, a)) is not None:
            return found
    raise ValueError(
        "net must have two layers: Sum(a[i, c] * phi, ...) over channels c, where a has mean zero "
        "and a row for each output, and every weight in phi carries the index c. Terms beside it "
        "may be linear in weights of their own. Otherwise use derive.cumulant if net is polynomial "
        "in its weights; fc.sample takes any network."
    )


def _factors(expr: sp.Expr, limits: Limits) -> tuple[sp.Expr, Limits]:
    """Pull the sums that stand around the activation out of a product."""
    if isinstance(expr, sp.Sum) and not _is_affine(expr):
        return _factors(*_opened(expr, limits))
    if not expr.is_Mul:
        return expr, limits
    product = sp.S.One
    for factor in expr.args:
        factor, limits = _factors(factor, limits)
        product *= factor
    return product, limits


def ridge(layers: TwoLayer) -> Ridge:
    """Find the one preactivation that a unit depends on."""
    body, limits = _factors(layers.unit, layers.units)
    gain, body = body.as_independent(*body.atoms(Weights), as_Add=False)
    indices = {over[0] for over in limits}
    parts: dict[sp.Basic, sp.Symbol] = {}
    walk = sp.preorder_traversal(body)
    for part in walk:
        if isinstance(part, sp.Sum | sp.Indexed) or part in indices:
            parts.setdefault(part, sp.Dummy(real=True))
            walk.skip()
    formula = body.xreplace(parts).replace(
        lambda f: f.is_Relational, lambda f: f.func(f.lhs - f.rhs, 0)
    )
    named = {symbol: part for part, symbol in parts.items()}
    random = [symbol for symbol, part in named.items() if part.has(Weights)]
    # SymPy spreads numbers over sums, so z is known only up to a factor: try each candidate.
    for node in sp.preorder_traversal(formula):
        if isinstance(node, sp.Expr) and node.has(*random) and _is_affine(node.xreplace(named)):
            inside = sp.Add(*(term for term in sp.Add.make_args(node) if not term.is_number))
            first = next(symbol for symbol in random if inside.has(symbol))
            solved = (z - inside.subs(first, 0)) / inside.diff(first)
            activation = formula.subs(first, solved).replace(
                lambda f: f.is_Add, lambda f: sp.expand_mul(f, deep=False)
            )
            if activation.free_symbols == {z}:
                return Ridge(gain, activation, inside.xreplace(named), limits[len(layers.units) :])
    raise ValueError(
        "net's units must each be one function of one preactivation that is linear in the weights, "
        f"and {layers.unit} is not. derive.fourth_cumulant and fc.sample take this network."
    )
