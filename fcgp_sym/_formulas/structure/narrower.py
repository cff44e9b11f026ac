"""A copy of a network with fewer of its interchangeable units, and the same kernel.

A sum of terms of mean zero keeps its variance, so it is scaled by the root of the ratio of the
widths. An average keeps its mean, and is scaled by the ratio itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import sympy as sp

from ..symbols import Weights
from .groups import Group
from .layer import Activity, Layer, Limits, Link, entries, renamed, total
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
    small = link.gain.is_number and abs(link.gain) * group.size <= 1
    return bool(small or (link.weight is None and link.reads.is_nonnegative))


def narrower(layers: Reading, width: int, ratio: int) -> Narrower | None:
    """With ``width`` units in each group that has ``ratio`` times as many or more; or None."""
    wide = [g for g in layers.groups if g.split == 1 and g.size >= ratio * width]
    axes: dict[str, set[int]] = {}
    for group in wide:
        for name, own in (group.axes | group.layers).items():
            axes.setdefault(name, set()).update(own)

    def resized(expr: sp.Expr) -> sp.Expr:
        rule = {}
        for base in {entry.base for entry in entries(expr) if entry.base.name in axes}:
            shape = [width if at in axes[base.name] else n for at, n in enumerate(base.shape)]
            rule[base] = base.func(base.label, tuple(shape), *base.args[2:])
        return renamed(expr, rule)

    steps, averaging, centred = {}, True, True
    for number, layer in enumerate(layers):
        links, is_output = [], number == len(layers) - 1
        units = {index for group in wide for index in _indices(layer.entry, group)}
        for link in layer.links:
            over: Limits = link.over
            factor, free = sp.S.One, {limits[0] for limits in (*layer.channels, *layer.patches)}
            for group in wide:
                summed = _indices(link.body, group) - free
                if summed - {limits[0] for limits in link.over}:  # a sum inside a function
                    return None
                over = tuple(sp.Tuple(i, 0, width - 1 if i in summed else n) for i, _, n in over)
                if not summed:
                    continue
                random = _has_mean_zero(link, group, layers[:number])
                if not (random or is_output or _is_average(link, group)):
                    return None
                centred &= random or not is_output
                power = sp.S.Half if random or is_output else 1
                factor *= (group.size / width) ** (power * len(summed))
            if is_output:
                averaging &= link in layers.beside or over != link.over
            else:
                averaging &= bool(units) and (link.weight is None or link.weight.has(*units))
            links.append(replace(link, over=over, gain=factor * link.gain))
        indices = (
            index if index.is_Symbol else sp.Dummy(integer=True) for index in layer.entry.indices
        )
        steps[resized(layer.entry.base[*indices])] = resized(total(links))
    formula = steps.popitem()[1]
    ratios = tuple(float(group.size / width) for group in wide)
    return Narrower(formula, steps, ratios, averaging, centred) if wide else None
