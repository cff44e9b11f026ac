"""The one result of a learning or a training curve."""

import html
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base.axes import Axes, axes
from .._base.checks import choice, flag
from .._base.marks import dots, logarithmic
from .._fitting.scores import Estimate

ERRORS = ("test", "train")
_MOST_ROWS = 24
_WIDE_RANGE = 20  # an axis is logarithmic where its values differ by more than this factor


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """Errors against the number of points ``n``, or against the ``steps``; the other is None.

    ``test`` is the mean square distance to the labels without their noise, and ``train`` that to
    the training labels. With cross-entropy, both are shares of wrong classes. The arrays are in the
    order that was asked for. A curve prints as a table, and ``fc.save`` writes it.

    ``overlaps`` has arrays with the curve's axis first. These are for K filters and a teacher with
    k directions or filters. Filters are numbered by their tensors' names, and then in C order.

    - Along training, ``"M"`` (K, k) is between the filters and the teacher's directions, and
      ``"Q"`` (K, K) among the filters.
    - In a learning curve, ``"m"`` and ``"q"`` are the same for the mean filters. ``"V"`` (K, K) is
      the posterior's covariance of the fields, or for the minimum their response.
    - Readouts and biases stand under their tensors' names.
    - A simulation's are plain averages. So ``"m"`` is zero where the formula is even in a filter,
      and units that can be exchanged share their overlaps.
    - Those of "ek" are the ``overlaps`` of an ``ek.Solution``.

    Each ``info`` has:

    - ``"method"``, and in ``"warnings"`` a list of what is in doubt.
    - ``"error"``: the relative errors of ``"test"`` and ``"train"`` at each point. For a named
      theory that is its gap to the real network, which is simulated when it is first read. With
      orthogonal weights a learning curve has no simulation, and the error is infinite.

    The methods add:

    - "simulation": ``"standard_error"``, which is absolute and covers the overlaps, and ``"runs"``.
    - "auto": ``"why"``, and in ``"notes"`` the doubts of a theory that was confirmed anyway.
    - A theory that is not exact: ``"numerical_error"``, the relative errors of its own numerics and
      draws; and ``"simulation"``, the curve that it was held against, once there is one.
    - "ek": ``"gp"``, the test error of the Gaussian process. Its ``"numerical_error"`` is the whole
      estimate of ``ek.solve``.
    - "kernel": ``"modes"``, with the ``"eigenvalues"``, the target's ``"powers"`` in them, and the
      shares ``"learned"`` at each n. Spherical harmonics also have ``"degrees"`` and
      ``"multiplicities"``, and their last mode holds what cannot be learned.
    - "replica", on a few filters: the test errors ``"ignorant"`` and ``"informed"`` from its two
      starts, and ``"hard"`` where the equilibrium is better than the first. ``"free_energy"`` is
      for each entry of a filter, up to a constant. ``"replicon"`` is the growth factor of a
      difference between replicas. It is infinite where the minimum's fields jump, and past three
      fields it is rough and tends to be too high. It is given as 0 for the posterior on a teacher
      from the network's own prior and noise, where the symmetry is proven (Barbier et al., arXiv
      1708.03395).
    - "tangent": ``"best_step"`` and ``"best_test"``, at the lowest test error up to the last step
      asked; a mean over draws looks at four steps to an octave. ``"headroom"`` is the factor on all
      rates at which the steps would diverge.
    """

    test: np.ndarray
    train: np.ndarray
    n: np.ndarray | None = None
    steps: np.ndarray | None = None
    overlaps: dict[str, np.ndarray] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)

    @property
    def _axis(self) -> tuple[str, np.ndarray]:
        return ("n", self.n) if self.n is not None else ("steps", np.asarray(self.steps))

    @property
    def _simulated(self) -> bool:
        return self.info.get("method") == "simulation"

    def _rows(self) -> list[list[str]]:
        name, axis = self._axis
        columns = {name: [f"{value:,.{0 if value % 1 == 0 else 2}f}" for value in axis]}
        for key in ERRORS:
            if (values := getattr(self, key)) is not None:
                errors = self.info["standard_error"][key] if self._simulated else 0 * values
                known = np.where(np.isfinite(errors), errors, 0)
                columns[key] = [str(Estimate(*pair)) for pair in zip(values, known, strict=True)]
        rows, half = [*map(list, zip(*columns.values(), strict=True))], _MOST_ROWS // 2
        if len(rows) > _MOST_ROWS:
            rows[half:-half] = [["..."] * len(columns)]
        return [list(columns), *rows]

    def _title(self) -> str:
        overlaps = f", overlaps: {', '.join(self.overlaps)}" if self.overlaps else ""
        return f"Curve(method={self.info.get('method')!r}{overlaps})"

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([self._title(), *("  ".join(map(str.rjust, row, widths)) for row in rows)])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{cell}</{tag}>" for cell in row)
            for at, row in enumerate(self._rows())
            for tag in ["td" if at else "th"]
        )
        caption = f"<caption>{html.escape(self._title())}</caption>"
        return f"<table>{caption}<tr>{'</tr><tr>'.join(rows)}</tr></table>"

    def plot(
        self,
        quantity: str | None = None,
        *,
        simulation: "Curve | bool | None" = None,
        ax: Axes | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw a theory as lines, and a simulation as points with bars of two standard errors.

        - ``quantity``: "test", "train" or an overlap's name; by default both errors.
        - ``simulation``: a simulated curve to draw over the lines. By default it is the one that
          this curve was held against, if any. True runs that if need be, and False leaves it out.
        - ``label``: for the legend, in place of the method's name.

        Returns the axes.
        """
        names = [name for name in ERRORS if getattr(self, name) is not None]
        if quantity is not None:
            names = [choice("quantity", quantity, [*names, *self.overlaps])]
        if not isinstance(simulation, Curve):
            if simulation is not None and flag("simulation", simulation) and not self._simulated:
                dict(self.info["error"])
            simulation = None if simulation is False else self.info.get("simulation")
        elif simulation._axis[0] != self._axis[0]:
            raise ValueError(f"simulation must be a curve against {self._axis[0]}, as this one is.")
        ax = axes(ax)
        for name in names:
            own = label if label and len(names) == 1 else f"{label or self.info['method']}: {name}"
            colours = self._draw(ax, name, own, [])
            if simulation is not None:
                simulation._draw(ax, name, None if label else f"simulation: {name}", colours)
        ax.set(xlabel=self._axis[0], ylabel=quantity if names[0] not in ERRORS else "error")
        _scale(ax)
        ax.legend()
        return ax

    def _draw(self, ax: Axes, name: str, label: str | None, colours: list[Any]) -> list[Any]:
        """Each entry of a quantity, in these colours or else in the next ones. Returns them."""
        values = getattr(self, name) if name in ERRORS else self.overlaps.get(name)
        if values is None:
            return []
        order = np.argsort(self._axis[1])
        x, used = self._axis[1][order], []
        for at, y in enumerate(values[order].reshape(len(x), -1).T):
            colour = colours[at] if colours[at:] else None
            style: dict[str, Any] = {"label": None if at else label, "color": colour}
            if self._simulated:
                bars = 2 * self.info["standard_error"][name][order].reshape(len(x), -1)[:, at]
                used.append(dots(ax, x, y, np.where(np.isfinite(bars), bars, 0), **style))
            else:
                used.append(ax.plot(x, y, "-" if len(x) > 1 else "_", **style)[0].get_color())
        return used


def _scale(ax: Axes) -> None:
    """By all that the axes hold, since several curves may share them."""
    for name, at in ("x", 0), ("y", 1):
        values = np.concatenate([np.asarray(line.get_data()[at], float) for line in ax.lines])
        if values.max() > _WIDE_RANGE * values.min() > 0:
            logarithmic(ax, name)
        else:
            ax.set(**{f"{name}scale": "linear"})
            getattr(ax, f"{name}axis").get_major_locator().set_params(nbins=6)
