"""The poles in a network that reach its output, and leave its prior without moments.

A function of several values is searched along lines, which finds a pole on a surface, as that of
``1 / (z1 z2 - 1)``. It misses one at a single point, one that needs a sum of over 16 terms to
vanish, and one that only some inputs have. Those show only in a sampled kernel's standard error.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from .._formulas.activations import slope, z
from .._formulas.structure import Activity, Layer, Link, entries, renamed
from .._formulas.structure.layer import only_entry
from .._formulas.symbols import Inputs
from .activation import compiled
from .singular import has_moment, may_be_singular, require_moment, singular_points

_FAR = np.array([-1e12, 1e12])
_MOST_TERMS, _MOST_LINES = 16, 3


def require_moments(layers: Sequence[Layer], power: int, *, tangent: bool = False) -> None:
    """Raise if a pole makes the mean of ``|f|^power`` infinite, or that of its gradient's.

    This holds at any width. A pole is passed over if a later function may bound it, as tanh does.
    """
    links = (link for layer in layers for link in layer.links if link.reads != 1)
    if all(_is_plain(f, tangent) for f in {link.activation for link in links}):
        return
    free, unbounded = _full_range(layers)
    reaching = {layers[-1].name}
    for layer in reversed(layers):
        for link in layer.links if layer.name in reaching else ():
            groups = sp.sift(sp.Mul.make_args(link.reads), only_entry)
            mixed = sp.Mul(*groups.pop(None, ()))
            beside = {entry.base for entry in entries(mixed, Activity)}
            for entry, factors in groups.items():
                f = renamed(sp.Mul(*factors), {entry: z})
                if entry.base in beside or f.free_symbols != {z}:
                    continue
                if entry.base.name in unbounded:
                    require_moment(f, power, f"The activation {f}")
                    if tangent:
                        require_moment(slope(f), power, f"The derivative of the activation {f}")
                if np.any(abs(compiled(f)(_FAR)) > 1e-3 * _FAR[1]):
                    reaching.add(entry.base.name)
            for entry, lines in _lines(layer, link, free) if _is_suspect(mixed) else ():
                if not any(has_moment(line, power) for line in lines):
                    what = f"{link.reads}, as a function of z = {entry} with the rest fixed,"
                    require_moment(lines[0], power, what)


def _is_plain(f: sp.Expr | None, tangent: bool) -> bool:
    """Whether this is a function of one value that has no singular point, nor has its slope."""
    return f is not None and not singular_points(f) and not (tangent and singular_points(slope(f)))


def _is_suspect(expr: sp.Expr) -> bool:
    return any(map(may_be_singular, sp.preorder_traversal(expr)))


def _may_meet(first: sp.Indexed, second: sp.Indexed) -> bool:
    """Whether two entries can be the same weight."""
    pairs = zip(first.indices, second.indices, strict=False)
    apart = (a.is_Integer and b.is_Integer and a != b for a, b in pairs)
    return first.base == second.base and not any(apart)


def _full_range(layers: Sequence[Layer]) -> tuple[set[str], set[str]]:
    """The layers with weights of their own, and all those that take every real value."""
    free, unbounded, used = set[str](), set[str](), list[sp.Indexed]()
    for layer in layers:
        own = [link.weight for link in layer.links if link.weight is not None]
        if any(not any(_may_meet(weight, other) for other in used) for weight in own):
            free.add(layer.name)
        skips = {
            x.source.base.name for x in layer.links if x.source is not None and x.activation == z
        }
        linear = any(x.weight is not None and x.reads == 1 for x in layer.links)
        if layer.name in free or linear or (skips & unbounded and not layer.weights):
            unbounded.add(layer.name)
        used += own
    return free, unbounded


def _lines(layer: Layer, link: Link, free: set[str]) -> Iterator[tuple[sp.Expr, list[sp.Expr]]]:
    """One term of a function of several values, along one of them: for inputs of either sign.

    The others stand at arbitrary values. So a pole on such a line lies on a whole surface.
    """
    last = {index: end for index, _, end in (*layer.channels, *layer.patches, *link.over)}
    term = renamed(link.reads, last)
    count = math.prod(end + 1 for total in term.atoms(sp.Sum) for *_, end in total.limits)
    if not sp.sympify(count).is_number or count > _MOST_TERMS or link.gain.xreplace(last) == 0:
        return
    term = term.replace(lambda node: isinstance(node, sp.Sum), lambda s: s.doit(deep=False))
    values, data = entries(term, Activity), entries(term, Inputs)
    fixed = {entry: sp.Rational((-1) ** k * 3, 7 + k) for k, entry in enumerate(values + data)}
    for entry in values[:_MOST_LINES] if all(v.base.name in free for v in values) else ():
        signs = [{x: sign * abs(fixed[x]) for x in data} for sign in (1, -1)]
        yield entry, [term.xreplace(fixed | inputs | {entry: z}) for inputs in signs]
