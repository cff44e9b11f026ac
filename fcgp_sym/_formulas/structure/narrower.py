"""A copy of a network with fewer of its interchangeable units, and the same kernel.

A sum of terms of mean zero keeps its variance, so it is scaled by the root of the ratio of the
widths. An average keeps its mean, and is scaled by the ratio itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from ..symbols import Weights
from .groups import Group
from .layer import Activity, Layer, Link, entries, renamed, total
from .reading import Reading


@dataclass(frozen=True)
class Narrower:
    """The copy's ``formula`` and ``where``. ``ratios`` are the narrowed widths over the copy's.

    It is ``self_averaging`` if all weights below the output belong to narrowed units, so that the
    wide limit is a Gaussian process. It is ``centred`` unless the output sums terms that may have a
    mean, which the copy then has a smaller share of.
    """

    formula: sp.Expr
    where: dict[sp.Indexed, sp.Expr]
    ratios: tuple[float, ...]
    self_averaging: bool
    centred: bool


def _indices(expr: sp.Basic, group: Group) -> set[sp.Symbol]:
    """Those that run over the group's units."""
    axes = group.axes | group.layers
    return {e.indices[axis] for e in entries(expr) for axis in axes.get(e.base.name, ())}


def _sign(link: Link, flipped: set[Weights], signs: dict[str, int | None]) -> int | None:
    """The factor that a link takes when some tensors change sign; None if it is not a factor."""
    read = entries(link.reads, Activity)
    if any(signs[entry.base.name] is None for entry in read):
        return None
    turned = link.reads.xreplace({e: -e for e in read if signs[e.base.name] == -1})
    sign = -1 if link.weight is not None and link.weight.base in flipped else 1
    return {link.reads: sign, -link.reads: -sign}.get(turned)


def _has_mean_zero(link: Link, group: Group, below: Sequence[Layer]) -> bool:
    """Whether a unit's term is odd in its own weight, or in the unit's weights in one layer."""
    own = [() if link.weight is None else (link.weight.base,), *(z.weights for z in below)]
    for flipped in ({w for w in weights if w.name in group.axes} for weights in own):
        signs: dict[str, int | None] = {}
        for layer in below:
            found = {_sign(each, flipped, signs) for each in layer.links}
            allowed = ({1}, {-1}) if layer.name in group.layers else ({1},)
            signs[layer.name] = found.pop() if found in allowed else None
        if _sign(link, flipped, signs) == -1:
            return True
    return False


def _is_average(link: Link, group: Group) -> bool:
    """Whether a sum's scale is that of its mean: it has a factor 1/width, or terms of one sign."""
    small = link.gain.is_number and abs(link.gain) * group.size <= 1
    real = link.reads.xreplace({inner: sp.Dummy(real=True) for inner in link.reads.atoms(sp.Sum)})
    return bool(small or (link.weight is None and real.is_nonnegative))


class _NoCopyError(Exception):
    """A sum has both a mean and fluctuations that matter, and no one factor keeps the two."""


class _Narrowing:
    """Rewrites the links of one layer after another."""

    def __init__(self, wide: list[Group], width: int) -> None:
        self._wide, self._width = wide, width
        self.below: list[Layer] = []
        self.centred = True

    def link(self, link: Link, is_output: bool = False) -> Link:
        over, factor = link.over, sp.S.One
        for group in self._wide:
            units = _indices(link.body, group) & {limits[0] for limits in link.over}
            if not units:
                continue
            over = tuple(sp.Tuple(i, 0, self._width - 1 if i in units else n) for i, _, n in over)
            random = _has_mean_zero(link, group, self.below)
            if not (random or is_output or _is_average(link, group)):
                raise _NoCopyError
            self.centred &= random or not is_output
            power = sp.S.Half if random or is_output else 1
            factor *= (group.size / self._width) ** (power * len(units))
        return Link(link.weight, over, factor * link.gain, self._inner_sums(link.reads))

    def _inner_sums(self, expr: sp.Expr) -> sp.Expr:
        if isinstance(expr, sp.Sum):
            gain, reads = expr.function.as_coeff_Mul()
            return total([self.link(Link(None, tuple(expr.limits), gain, reads))])
        return expr.func(*map(self._inner_sums, expr.args)) if expr.has(sp.Sum) else expr

    def resized(self, expr: sp.Expr) -> sp.Expr:
        """With the tensors' new shapes."""
        rule = {}
        for base in {entry.base for entry in entries(expr)}:
            axes = {a for g in self._wide for a in (g.axes | g.layers).get(base.name, ())}
            if axes:
                shape = [self._width if at in axes else n for at, n in enumerate(base.shape)]
                rule[base] = base.func(base.label, tuple(shape), *base.args[2:])
        return renamed(expr, rule)


def _is_self_averaging(layers: Reading, wide: list[Group]) -> bool:
    def units(expr: sp.Expr) -> set[sp.Symbol]:
        return {index for group in wide for index in _indices(expr, group)}

    for layer in layers:
        own = units(layer.entry)
        for link in (link for link in layer.links if link not in layers.beside or own):
            meets = own | (units(link.body) & {limits[0] for limits in link.over})
            # A weight that lacks one of these indices is shared by the units that it counts.
            if not meets or (link.weight is not None and not meets <= units(link.weight)):
                return False
        if not own and layer is not layers[-1]:
            return False
    return True


def narrower(layers: Reading, width: int, ratio: int) -> Narrower | None:
    """With ``width`` units in each group that has ``ratio`` times as many or more; or None."""
    wide = [group for group in layers.groups if group.split == 1 and group.size >= ratio * width]
    if not wide:
        return None
    narrowing, steps = _Narrowing(wide, width), {}
    for layer in layers:
        try:
            links = [narrowing.link(link, layer is layers[-1]) for link in layer.links]
        except _NoCopyError:
            return None
        indices = (i if i.is_Symbol else sp.Dummy(integer=True) for i in layer.entry.indices)
        steps[narrowing.resized(layer.entry.base[*indices])] = narrowing.resized(total(links))
        narrowing.below.append(layer)
    formula, ratios = steps.popitem()[1], tuple(float(group.size / width) for group in wide)
    return Narrower(formula, steps, ratios, _is_self_averaging(layers, wide), narrowing.centred)
