"""A cumulant's diagrams, drawn as tensor networks."""

import math
from collections import Counter

import numpy as np
import sympy as sp

from .._algebra.wick.tensors import Factors
from .._base.axes import Axes, axes
from .._base.checks import integer
from .._base.latex import latex
from .._base.latex_width import points
from ..derive._cumulants.cumulant import Cumulant

_CELL = np.array([3.4, -4.1])
_INCHES = 0.42  # to a unit of those, in a new figure
_WIDEST = 120  # points, of a coefficient at 10 pt
_ARC = np.linspace(0, 1, 30)[:, None]


def _places(factors: Factors) -> np.ndarray:
    """Points on a circle, such that each tensor follows one that it shares an index with."""
    left, tour = list(range(1, len(factors))), [0]
    while left:
        last = set(factors[tour[-1]][1])
        tour.append(max(left, key=lambda place: len(last & set(factors[place][1]))))
        left.remove(tour[-1])
    angles = 2 * np.pi * (np.argsort(tour) + 0.5) / len(tour)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _lines(factors: Factors, places: np.ndarray) -> list[tuple[sp.Expr, np.ndarray]]:
    """A curve for each summed index, with that index's range."""
    ends: dict[tuple[int, sp.Expr], list[int]] = {}
    for place, (letter, legs) in enumerate(factors):
        for index in zip(legs, letter.shape, strict=True):
            ends.setdefault(index, []).append(place)
    parallel, drawn = Counter(map(tuple, ends.values())), Counter[tuple[int, ...]]()
    lines = []
    for (_, size), joined in ends.items():
        key, spots = tuple(joined), places[joined]
        drawn[key] += 1
        bend = 0.6 * (drawn[key] - (parallel[key] + 1) / 2)
        if len(key) != 2:  # an index on one tensor, or on more than two, meets in a junction
            hub = 0.6 * spots.mean(axis=0) + bend / 2
            curve = np.vstack([end for point in spots for end in (hub, point)])
        elif key[0] == key[1]:
            ring = np.hstack([np.cos(2 * np.pi * _ARC), np.sin(2 * np.pi * _ARC)])
            curve = spots[0] + 0.2 * drawn[key] * (spots[0] + ring)
        else:
            (x, y) = chord = spots[1] - spots[0]
            curve = spots[0] + _ARC * chord + _ARC * (1 - _ARC) * bend * np.array([-y, x])
        lines.append((size, curve))
    return lines


def _coefficient(coefficient: sp.Expr) -> str:
    """In Matplotlib's LaTeX. One that is too wide is cut after its numerator's highest term."""
    text = latex(coefficient)
    top, bottom = sp.fraction(sp.together(coefficient))
    if points(text) > _WIDEST and (top := sp.expand(top)).is_Add:
        text = rf"\frac{{{latex(top.as_ordered_terms('grlex')[0])} + \cdots}}{{{latex(bottom)}}}"
    return text.replace(r"\frac", r"\dfrac")


def diagrams(cumulant: Cumulant, *, most: int = 12, ax: Axes | None = None) -> Axes:
    """Draw a cumulant's diagrams, those with the most pairings first. Returns the axes.

    A dot is a source tensor, so one copy of the network. A line is a summed index, coloured by its
    range. Under each diagram stand its coefficient and the number of pairings that merge into it.
    The weights' own indices are summed into the coefficient, so a diagram may look disconnected.
    A long coefficient ends in dots. The title says so if there are more than ``most`` diagrams.
    """
    if not isinstance(cumulant, Cumulant):
        raise ValueError(f"cumulant must come from derive.cumulant, not {type(cumulant).__name__}.")
    shown = cumulant.diagrams[: integer("most", most)]
    if not shown:
        raise ValueError(
            f"cumulant is zero, so it has no diagrams; try order {cumulant.order + 1}."
        )
    columns = min(len(shown), math.ceil(math.sqrt(1.3 * len(shown))))
    width, height = _INCHES * abs(_CELL) * (columns, math.ceil(len(shown) / columns))
    ax = axes(ax, (max(width, 3.2) + 1.5, height + 0.6))  # room for the legend and the title
    colours: dict[sp.Expr, str] = {}
    for number, diagram in enumerate(shown):
        centre, places = _CELL * divmod(number, columns)[::-1], _places(diagram.factors)
        for size, curve in _lines(diagram.factors, places):
            label = None if size in colours else f"${sp.latex(size)}$"
            colour = colours.setdefault(size, f"C{len(colours)}")
            ax.plot(*(centre + curve).T, color=colour, label=label)
        xs, ys = (centre + places).T
        ax.scatter(xs, ys, s=150, c="w", edgecolors="k", zorder=3)
        for (letter, _), x, y in zip(diagram.factors, xs, ys, strict=True):
            ax.text(x, y, letter.name, ha="center", va="center_baseline", fontsize="x-small")
        caption = f"${_coefficient(diagram.coefficient)}$\n{diagram.count:,} pairings"
        ax.annotate(caption, centre - (0, 1.35), ha="center", va="top", fontsize="x-small")
        ax.update_datalim([centre + _CELL * (-0.5, 0.6), centre + _CELL * (0.5, -0.35)])
    total = len(cumulant.diagrams)
    ax.set_title(cumulant.title + (f": {len(shown)} of {total} diagrams" * (len(shown) < total)))
    if colours:
        ax.legend(title="index range", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    ax.set_axis_off()
    return ax
