"""The mean of any function over a spectrum."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import exact, plain, real_array
from .._base.progress import progress
from .._codegen.scalar import lambdify
from .._formulas.formula import Formula
from ._arrays import named
from ._spectrum import Spectrum, spectrum
from ._support import Panel
from ._trace import matrix_expression

_NODES = (1 - np.cos(np.pi * np.arange(33) / 32)) / 2
_CUTS = np.r_[0, 8.0 ** np.arange(-9, -1), np.arange(1, 9) / 8]  # of t: a panel's edge is at zero
_LEVELS, _MOST_INTERVALS = 50, 50_000
_GRID = np.concatenate([np.geomspace(1e-9, 0.01, 40), np.linspace(0.02, 1, 99)])
_TOLERANCE, _LEAST_ACCURACY = 1e-12, 1e-6


def average(f: Any, expr: sp.MatrixExpr | Spectrum, values: Mapping[Any, Any] | None = None) -> Any:
    """The mean of f over the eigenvalues of an expression, ``tr f(expr) / size``, for large sizes.

    ``f`` is a SymPy expression, whose variable is its one symbol that ``values`` leaves out, or a
    function of arrays. ``expr`` and ``values`` are as in ``spectrum``; ``expr`` may also be its
    result. Arrays of numbers broadcast, and those for symbols of f alone share one spectrum. At an
    atom, a formula such as ``z * log(z)`` has its limit. A function that is not finite at an
    atom, or whose mean diverges, is refused.

    >>> X, (z, t) = fc.rmt.gaussian("X", 1000, 500), sp.symbols("z t")
    >>> fc.rmt.average(sp.exp(-t * z), X * X.T / 500, {t: [1, 10]}).round(4)
    array([0.6338, 0.5033])
    """
    given = named(values)
    if isinstance(f, sp.FunctionClass | sp.Lambda):
        f = f(sp.Dummy("z"))
    usable = isinstance(f, sp.Expr) or (callable(f) and not isinstance(f, Formula))
    if not usable or getattr(f, "is_Matrix", False):
        raise ValueError(
            f"f must be a SymPy expression such as log(z + 1), or a function, not {f!r}."
        )
    own = []
    if not isinstance(expr, Spectrum):
        own = [x.name for x in matrix_expression(expr).atoms(sp.Symbol) if x.name in given]
    symbols = sorted(f.free_symbols, key=str) if isinstance(f, sp.Expr) else []
    parameters = [x for x in symbols if x.name in given]
    variables = [x for x in symbols if x not in parameters]
    if len(variables) != 1 and symbols:
        raise ValueError(
            f"f must have one symbol that values leaves out, the eigenvalue; it has {variables}."
        )

    outer = [np.asarray(plain(given[name]), dtype=object) for name in own]
    inner = [real_array(f"values[{x}]", given[x.name]) for x in parameters]
    try:
        laws = np.broadcast_shapes(*(array.shape for array in outer))
        shape = np.broadcast_shapes(laws, *(array.shape for array in inner))
    except ValueError:
        raise ValueError("The arrays in values do not broadcast together.") from None
    which = np.broadcast_to(np.arange(np.prod(laws, dtype=int)).reshape(laws), shape)
    result = np.empty(shape)
    for k, point in enumerate(progress([*np.ndindex(laws)], desc="spectra")):
        at = {name: np.broadcast_to(x, laws)[point] for name, x in zip(own, outer, strict=True)}
        law = expr if isinstance(expr, Spectrum) else spectrum(expr, given | at, max_rank=0)
        columns = [np.broadcast_to(array, shape)[which == k] for array in inner]
        if (which == k).any():
            function = _Function(f, (variables or [sp.Dummy()])[0], parameters, columns)
            result[which == k] = _mean(function, law)
    return result if shape else result.item()


class _Function:
    """f on a row of eigenvalues, with a column of results for each set of its parameters."""

    def __init__(
        self, f: Any, z: sp.Symbol, parameters: list[sp.Symbol], columns: list[np.ndarray]
    ) -> None:
        self.f, self.z, self.parameters, self.columns = f, z, parameters, columns
        if isinstance(f, sp.Expr):  # NumPy takes a Piecewise whole, and a step entry by entry
            f = lambdify([z, *parameters], f.rewrite(sp.Heaviside, sp.Piecewise))
        self.raw = f

    def __call__(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.asarray(self.raw(x[:, None], *self.columns))
        values = np.where(values.imag == 0, values.real, np.nan)
        return values + np.zeros((len(x), 1))

    def at_atom(self, x: float) -> np.ndarray:
        (values,) = self(np.array([x]))
        for k in np.flatnonzero(np.isnan(values)) if isinstance(self.f, sp.Expr) else ():
            at = {
                p: exact(p.name, c[k]) for p, c in zip(self.parameters, self.columns, strict=True)
            }
            step = sp.Dummy(positive=True)
            limit = sp.limit(self.f.xreplace(at | {self.z: exact("x", x) + step}), step, 0)
            values[k] = float(limit) if limit.is_real and limit.is_number else np.nan
        if not np.isfinite(values).all():
            raise ValueError(
                f"f is infinite or undefined at {x:g}, where the spectrum has an atom. Add a "
                "ridge, or give f its value there with a Piecewise."
            )
        return values


def _mean(f: _Function, law: Spectrum) -> np.ndarray:
    total = sum(float(mass) * f.at_atom(float(x)) for x, mass in law.atoms)
    if not law._panels:
        return np.asarray(total)

    def term(panel: Panel, t: np.ndarray) -> np.ndarray:
        """No point is rounded onto an edge, where f may be infinite."""
        start, stop, x = (x + law._shift for x in (panel.start, panel.stop, panel.x(t)))
        values = f(np.where(x == start, np.nextafter(start, stop), x))
        if not np.isfinite(values).all():
            low, high = float(law.edges[0]), float(law.edges[-1])
            raise ValueError(
                f"f must be real and finite on the spectrum, from {low:g} to {high:g}, and no "
                "part of its formula may overflow there."
            )
        return values * panel.mass(t)[:, None]

    scale = np.max([abs(term(p, _GRID)) * _GRID[:, None] for p in law._panels], axis=(0, 1))
    scale[scale == 0] = 1
    estimate, error = np.sum([_integral(partial(term, p), scale) for p in law._panels], axis=0)
    diverges = (error > _LEAST_ACCURACY * scale).any()
    for panel in law._panels:  # rounding cuts off a divergence at an edge that is not zero
        closest = 10 * np.spacing(abs(panel.start + law._shift)) / abs(panel.stop - panel.start)
        if 1e-30 < closest < 1e-6:
            t = np.array([closest, 1e3 * closest]) ** (1 / panel.order)
            values, shares = term(panel, t), panel.mass(t) * t
            near, far = abs(values) * t[:, None]
            change = shares[0] * abs(np.subtract(*values / panel.mass(t)[:, None]))
            diverges |= ((near > far / 3) & (change > _LEAST_ACCURACY * scale)).any()
    if diverges:
        raise ValueError(
            "The mean of f does not converge: f has a pole on the spectrum or at one of its edges, "
            "or varies too fast. Add a ridge, or smooth f."
        )
    return total + estimate


def _weights(x: np.ndarray) -> np.ndarray:
    """Of the rule with these nodes in (0, 1) that is exact for polynomials."""
    return np.linalg.inv(np.polynomial.legendre.legvander(2 * x - 1, len(x) - 1))[0]


def _integral(integrand: Callable[[np.ndarray], np.ndarray], scale: np.ndarray) -> np.ndarray:
    """The integral from 0 to 1 of each column, and its error, by halving intervals.

    SciPy's adaptive rules have no nodes at the ends of an interval, and so step over a jump there.
    """
    fine, coarse = _weights(_NODES), _weights(_NODES[::2])
    low, width, total = _CUTS[:-1], np.diff(_CUTS), np.zeros((2, len(scale)))
    for levels_left in reversed(range(_LEVELS)):
        t = np.maximum(low[:, None] + width[:, None] * _NODES, 1e-6 * width[:, None])
        values = integrand(t.ravel()).reshape(*t.shape, -1) * width[:, None, None]
        parts = np.array([fine @ values, abs(fine @ values - coarse @ values[:, ::2])])
        rough = (parts[1] > _TOLERANCE * scale).any(axis=1)
        rough &= levels_left > 0 and rough.sum() * len(scale) < _MOST_INTERVALS
        total += parts[:, ~rough].sum(axis=1)
        if not rough.any():
            break
        low, width = np.append(low[rough], (low + width / 2)[rough]), np.tile(width[rough] / 2, 2)
    return total
