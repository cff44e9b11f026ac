"""The transition at which channels specialise on a single-index teacher."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import scipy.optimize
import sympy as sp

from .._base.checks import choice, positive
from .._base.errors import ConvergenceError, NoRootError
from .._base.precision import mp
from .._base.progress import progress
from .._codegen.scalar import lambdify
from .._networks.network import require_network
from .._numerics.roots import bracketed_root, to_digits
from ..derive._large_data import hermite_modes, tilt
from ..derive._large_data.average import s as s_symbol
from ..derive._large_data.equations import link_of
from ..derive._large_data.windows import Windows, windows
from ..ek._error import IMPROVE, LIMIT, warn_past_limit
from ..ek._filters import hermite_table
from ..ek._saddle import at_n
from ..ek._spectrum import is_finite_n
from ..ek._teacher import kurtosis, solve_teacher, student

CRITERIA = "kurtosis", "coexistence"
KURTOSIS = 1
AT_ROOT = f"So the transition that they put there is rough. {IMPROVE}"
_MOST_POINTS = 1e12


@dataclass(frozen=True, eq=False)
class SpecialisationDiagram:
    """What ``phase_diagram`` returns for a ``teacher``: arrays of ``ek.solve``'s numbers.

    ``specialised`` is true from the first n at which the overlap's excess ``kurtosis`` is over 1;
    that falls again once many channels have specialised. ``in_range`` is false where ``ek.solve``
    would warn, and ``info["error"]`` has its estimates.
    """

    C: np.ndarray
    n: np.ndarray
    mse: np.ndarray
    gp_mse: np.ndarray
    Q: np.ndarray
    kurtosis: np.ndarray
    specialised: np.ndarray
    in_range: np.ndarray
    info: dict[str, Any]


def read(net: Any, teacher: sp.Expr, teacher_norm: Any, *, any_C: bool) -> tuple[Windows, sp.Expr]:
    """The network's numbers and the link. With ``any_C``, the width may be a symbol."""
    shape = windows(require_network(net))
    link = positive("teacher_norm", teacher_norm) * link_of(shape, teacher)
    if len(shape.widths) > 1:
        raise ValueError("net must have one hidden layer for its channels to specialise.")
    free = shape.C.free_symbols if any_C else set()
    if net.free_symbols - free or sp.Tuple(shape.var_w, shape.var_a, shape.activation).has(*free):
        net.require_numbers()
    return (replace(shape, widths=(sp.S.One,)) if any_C else shape), link


def diagram(
    shape: Windows, link: sp.Expr, C: np.ndarray, n: np.ndarray, noise: float, q: Any
) -> SpecialisationDiagram:
    """One learning curve for each width."""
    (C, n), names = np.broadcast_arrays(C, n), ("mse", "gp_mse", "Q", "kurtosis")
    found = np.empty((7, *C.shape))
    for width in progress(np.unique(C), desc="phase diagram", unit="width"):
        points, place = np.unique(n[width == C], return_inverse=True)
        narrow = replace(shape, widths=(sp.Float(width),))
        curve = solve_teacher(narrow, points, noise, is_finite_n(q), link)
        numbers = [*(getattr(curve, name) for name in names), *curve.info["error"].values()]
        numbers.append(np.maximum.accumulate(curve.kurtosis))
        found[:, width == C] = np.array(numbers)[:, place]
    info = {"hidden": shape.hidden, "error": {"mean": found[4], "mse": found[5]}}
    flags = found[6] > KURTOSIS, found[4:6].max(axis=0) <= LIMIT
    fields: list[Any] = [C[()], n[()], *found[:4], *flags, info]
    return SpecialisationDiagram(*fields)


def _first_crossing(margin: Callable[[float], float], start: float, end: float, what: str) -> float:
    """Double or halve from ``start`` until the margin is positive, and find where it turns so."""
    logs = np.arange(math.log(start), math.log(end), math.log(2 if end > start else 0.5))
    margin = cache(margin)
    for before, at in progress(list(zip(logs, [*logs[1:], math.log(end)], strict=True))):
        if margin(math.exp(at)) > 0 >= margin(math.exp(before)):
            root = scipy.optimize.brentq(lambda x: margin(math.exp(x)), before, at, xtol=1e-6)
            return math.exp(root)
    raise NoRootError(
        f"The channels do not specialise at any {what}. That needs a link with a nonlinear part "
        "that the activation has too; raise teacher_norm or n, or lower noise or the width."
    )


def _by_kurtosis(
    shape: Windows, link: sp.Expr, n: sp.Expr | None, noise: float, finite_n: bool
) -> float:
    net = student(shape, link)
    found: list[Any] = [None]  # the last solution, from which the next starts
    # No source has an exponent over 0.01 in the bulk while n^2 / C stays below this.
    square = hermite_table(net.activation, np.sqrt([net.var_w]), 0)[1][0]
    weak = 0.02 * noise**2 / (net.var_a * net.target[1] * square)

    def margin(C: float, n: float) -> float:
        found.append(at_n(replace(net, C=C), n, noise, finite_n, found.pop()))
        return kurtosis(found[0]) - KURTOSIS

    if n is None:
        least = math.sqrt(weak * net.C)
        return _first_crossing(lambda n: margin(net.C, n), least, _MOST_POINTS, "n")
    return _first_crossing(lambda C: margin(C, float(n)), max(float(n) ** 2 / weak, 2), 1, "width")


@lru_cache(maxsize=64)
def _coexistence(shape: Windows, link: sp.Expr) -> tuple[Callable[..., Any], ...]:
    law, u = hermite_modes.Coexistence(shape, link), hermite_modes.u_1
    arguments, residuals = [tilt.r, tilt.t, u, tilt.C, s_symbol], [e.lhs - e.rhs for e in law.expr]
    return (
        lambdify(arguments, [law.ratio, law.load, residuals[-1]]),
        lambdify(arguments, residuals, "mpmath"),
        lambdify([s_symbol, sp.Symbol("noise", positive=True)], law.points, "mpmath"),
    )


def _by_coexistence(
    shape: Windows,
    link: sp.Expr,
    n: sp.Expr | None,
    noise: sp.Expr,
    finite_n: bool,
    dps: int | None,
) -> Any:
    """Find the second peak on a grid in floats, and polish it with the equations themselves."""
    on_grid, residuals, points = _coexistence(shape, link)
    unit = math.sqrt(shape.var_w)
    r = np.geomspace(unit / 3, 100 * max(unit, 1), 200)[:, None]
    t = np.tanh(np.linspace(-6, 6, 160))

    def size(s: Any) -> Any:
        return points(s, noise) if finite_n else noise / s

    def effective() -> Any:
        least = mp.log(noise / n)
        return mp.exp(bracketed_root(lambda x: size(mp.exp(x)) / n - 1, least - 1, least + 200))

    def peak(C: float, s: float) -> tuple[Any, ...]:
        load, pull = on_grid(unit, 0.5, 1, C, s)[1], -on_grid(unit, 0.5, 0, C, s)[2]
        end = math.copysign(min(abs(pull) / s, (load or 1e-300) ** -0.5), pull) * (1 + 1e-12)
        u = pull and scipy.optimize.brentq(lambda u: on_grid(unit, 0.5, u, C, s)[2], 0, end)
        ratio = on_grid(r, t, u, C, s)[0]
        row, column = np.unravel_index(ratio.argmax(), ratio.shape)
        return math.log(max(ratio.max(), 1e-300)), r[row, 0], t[column], u

    if n is None:
        C = float(shape.C)
        s = _first_crossing(lambda s: peak(C, s)[0], 1e12, 1e-24, "n")
    else:
        (s,) = to_digits(lambda: [effective()], None)
        C = _first_crossing(lambda C: peak(C, s)[0], 1e40, 1, "width")
    _, radius, cosine, source = peak(C, s)
    if radius == r[-1, 0]:
        raise NoRootError(
            "The specialised filters of this net have no finite norm, so there is no second peak; "
            "use criterion='kurtosis'."
        )

    def polished() -> list[Any]:
        known, scale = shape.C if n is None else effective(), abs(source) or 1

        def equations(r: Any, angle: Any, u: Any, log: Any) -> Any:
            sizes = (known, s * mp.exp(log)) if n is None else (C * mp.exp(log), known)
            return residuals(radius * r, mp.tanh(angle), scale * u, *sizes)

        *_, log = mp.findroot(equations, (1, math.atanh(cosine), source / scale, 0), maxsteps=50)
        if abs(log) > 0.05:  # findroot has no bracket, so it is held to the grid's root
            raise ConvergenceError(
                "The second peak is too flat to place; use criterion='kurtosis'."
            )
        return [size(s * mp.exp(log)) if n is None else C * mp.exp(log)]

    return to_digits(polished, dps)[0]


def critical(
    shape: Windows,
    link: sp.Expr,
    n: sp.Expr | None,
    noise: Any,
    criterion: str,
    q: Any,
    dps: int | None,
) -> Any:
    """The width at which channels specialise on n points; or that n, if it is None."""
    noise, finite_n = positive("noise", noise), is_finite_n(q)
    if shape.linear:
        raise ValueError("The channels of a linear net do not specialise; leave teacher out.")
    student(shape, link)
    if choice("criterion", criterion, CRITERIA) == "coexistence":
        root = _by_coexistence(shape, link, n, noise, finite_n, dps)
    elif dps is not None:
        raise ValueError("criterion='kurtosis' rests on a quadrature; for dps use 'coexistence'.")
    else:
        root = _by_kurtosis(shape, link, n, float(noise), finite_n)
    C, points = np.array((shape.C, root) if n is None else (root, n), float)
    try:
        errors = diagram(shape, link, C, points, float(noise), q).info["error"]
    except ConvergenceError:  # the full equations cannot confirm the root of the simpler ones
        errors = {"mse": math.inf}
    warn_past_limit(errors, points, C=C, advice=AT_ROOT, stacklevel=3)
    return root
