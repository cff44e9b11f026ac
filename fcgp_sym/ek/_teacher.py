"""A two-layer network on a single-index teacher: what ``solve`` returns, and how far it holds."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.interpolate
import sympy as sp
from numpy.typing import ArrayLike

from .._base.checks import real_array
from .._base.errors import ConvergenceError
from .._base.progress import progress
from .._codegen.activation import compiled
from .._formulas.activations import z
from ..derive._large_data.windows import Windows
from ._filters import formulas
from ._fluctuating import of_test_error
from ._one_loop import one_loop
from ._saddle import INFINITE, Student, Tilted, at_n
from ._spectrum import Averages, averages, few_points

_FAINT = 1e-5  # a smaller coefficient, relative to the target, is no mode of the teacher
_LISTED = 16
# The power of a step's modes past the degree m falls as m^(-1/2), and a smoother function's faster.
_BEYOND = 1 / (0.75**-0.5 - 1)  # that power, over the power of the last quarter of the degrees


class Overlap(NamedTuple):
    """The filters' log density over the prior's, on the nodes: all that ``density`` needs."""

    S: int
    var_w: float
    log_r: np.ndarray
    angle: np.ndarray
    tilt: np.ndarray
    reach: float  # the largest overlap that occurs
    thinnest: float  # the least norm across the teacher's filter
    resolved: bool  # whether the nodes show the shape of its peaks

    @classmethod
    def of(cls, found: Tilted) -> "Overlap":
        nodes, mesh, S = found.nodes, found.mesh, found.student.S
        cell = mesh.r_step * (mesh.t_step if S > 1 else 1)
        tilt = found.log_weight - nodes.log_prior - found.log_total - math.log(cell)
        reach = abs(nodes.overlap[found.weight > 1e-9]).max()
        thinnest = np.outer(np.exp(nodes.log_r), nodes.sine)[found.weight > 1e-14].min()
        axes = nodes.log_r, nodes.angle
        return cls(S, found.student.var_w, *axes, tilt, reach, thinnest, not found.grain)

    def density(self, overlap: np.ndarray) -> np.ndarray:
        """Integrate over the logarithm of the filter's norm across the teacher's."""
        if not self.resolved:
            raise ConvergenceError(
                "The overlap's density has peaks too narrow to resolve, though the other results "
                "hold. Raise noise or the number of channels, or lower n or the teacher."
            )
        unit, step = math.sqrt(self.var_w), self.log_r[1] - self.log_r[0]
        along = overlap.reshape(-1, 1) / (unit * math.sqrt(self.S))
        across = np.exp(np.arange(math.log(self.thinnest), self.log_r[-1], step))
        across, step = (across, step) if self.S > 1 else (np.array([1e-20]), 1)
        r = np.hypot(along, across)
        spline = scipy.interpolate.RectBivariateSpline(
            self.log_r, self.angle, self.tilt, kx=5, ky=5 if self.S > 1 else 1
        )
        # Past the nodes the spline keeps its last value, and the prior falls off.
        log_density = spline.ev(np.log(r), np.arcsinh(along / across))
        sine = across / r if self.S > 1 else 1 / np.cosh(self.angle[0])
        log_density += formulas()["log_prior"](unit * r, sine, self.S, self.var_w)
        inside = r <= math.exp(self.log_r[-1])
        total = np.sum(inside * np.exp(log_density) * sine**2, axis=1) * step
        return total.reshape(overlap.shape) / (unit * math.sqrt(self.S))


@dataclass(frozen=True, eq=False)
class Curve:
    """What ``ek.solve`` returns beyond Eq. 16. Each number has the shape of ``n``.

    ``mse`` is the mean of ``(f - y)^2`` on test points for the posterior mean f, and ``gp_mse``
    that of the infinitely wide network. The alphas are ``1 - <f y> / <y y>``. ``Q`` is the mean
    square of a channel's overlap ``sqrt(S) w.w*``, and ``s`` the effective ``noise / n``.

    ``info["hidden"]`` names the filters, and ``info["error"]`` estimates the relative errors of the
    ``"mean"`` output and of ``"mse"``.
    """

    n: np.ndarray
    mse: np.ndarray
    gp_mse: np.ndarray
    alpha_train: np.ndarray
    alpha_test: np.ndarray
    Q: np.ndarray
    s: np.ndarray
    info: dict[str, Any]


@dataclass(frozen=True, eq=False)
class TeacherSolution(Curve):
    """A ``Curve`` for a single-index teacher.

    ``learned`` maps the degree of each Hermite mode of the link, up to 16, to the share of it that
    the mean output has. ``kurtosis`` is the overlap's excess kurtosis: zero while it is Gaussian,
    and large once some channels have specialised.
    """

    learned: dict[int, np.ndarray]
    kurtosis: np.ndarray
    _overlaps: tuple[Overlap, ...] = field(repr=False)

    @property
    def overlaps(self) -> np.ndarray:
        """Values of the overlap that cover its density."""
        return np.linspace(-1, 1, 401) * max(overlap.reach for overlap in self._overlaps)

    def density(self, overlap: ArrayLike) -> np.ndarray:
        """The density of a channel's overlap ``sqrt(S) w.w*``. The axes of ``n`` come first."""
        at = real_array("overlap", overlap)
        found = [one.density(at) for one in self._overlaps]
        return np.reshape(found, (*np.shape(self.n), *at.shape))[()]


def student(shape: Windows, link: sp.Expr) -> Student:
    """Refuse an activation or a link for which the equations have no solution."""
    with np.errstate(all="ignore"):
        near, far = abs(compiled(shape.activation)(np.outer([1e6, 1e9], np.arange(-9.5, 10))))
    if not far.max() <= 1001 * near.max() < math.inf:
        raise ValueError(
            f"net's activation {shape.activation} grows faster than its argument. Then the "
            "generating function is infinite, and there is no saddle point; use fc.solve on data."
        )
    C, var_a, var_w = (float(shape.values[name]) for name in ("C", "var_a", "var_w"))
    return Student(int(shape.N), int(shape.S), C, var_a, var_w, shape.activation, link)


def kurtosis(found: Tilted) -> float:
    mean = found.moment(1)
    return found.moment(4, mean) / found.moment(2, mean) ** 2 - 3


def _averages(found: Tilted, n: float, noise: float, finite_n: bool) -> Averages:
    return averages(found.spectrum, *found.missed, found.s, n, noise, finite_n)


def _estimate(found: Tilted, n: float, noise: float, finite_n: bool) -> float:
    """The relative error of the test error, as a sum of the sizes of what is left out."""
    *_, mse, _, D = _averages(found, n, noise, finite_n)
    if not finite_n:
        exact = at_n(found.student, n, noise, True, found)
        gap = mse / _averages(exact, n, noise, True).mse - 1
        return abs(gap) + _estimate(exact, n, noise, True)
    if (net := found.student).activation == z:
        y, power = net.target
        values, gain = vars(net) | {"n": n, "noise": noise}, found.moment(2) / net.var_w
        return of_test_error(values, abs(y[1]), power - y[1] ** 2, mse, gain, D)
    # The term in modes over points is that of Gaussian features. These are not, so it counts whole.
    features = D / n
    numerical = _BEYOND * sum(found.truncation) + (found.grain.change if found.grain else 0)
    return abs(one_loop(found, n, mse)) + features + few_points(D, n)[1] + numerical


def solve_teacher(
    shape: Windows, points: np.ndarray, noise: float, finite_n: bool, link: sp.Expr
) -> TeacherSolution:
    net, rows, overlaps = student(shape, link), [], []
    if not noise and shape.linear and points.max() >= net.N * net.S:
        raise ValueError(
            f"With no noise, a linear net is least squares from n={net.N * net.S} on, which has no "
            f"source for these equations; add spectrum=np.ones({net.S}), or give some noise."
        )
    y, power = net.target
    degrees = [m for m in range(_LISTED + 1) if abs(y[m]) > _FAINT * math.sqrt(power)]
    wide = found = None
    for n in progress(points.ravel(), desc="learning curve", unit="point"):
        wide = at_n(replace(net, C=INFINITE), n, noise, finite_n, wide)
        found = at_n(net, n, noise, finite_n, found or wide)
        train, test, mse, *_ = _averages(found, n, noise, finite_n)
        along = np.zeros(len(y))
        along[found.nodes.j[found.nodes.p == 0]] = found.f[found.nodes.p == 0]
        error = _estimate(found, n, noise, finite_n)
        mean = error * math.sqrt(mse / max(found.f @ found.f, mse)) / 2
        numbers = mse, _averages(wide, n, noise, finite_n).mse, train / power, test / power
        shares = along[degrees] / y[degrees]
        rows.append([*numbers, found.moment(2), found.s, kurtosis(found), mean, error, *shares])
        overlaps.append(Overlap.of(found))
    columns = [column.reshape(points.shape)[()] for column in np.transpose(rows)]
    info = {"hidden": shape.hidden, "error": {"mean": columns[7], "mse": columns[8]}}
    learned = dict(zip(degrees, columns[9:], strict=True))
    fields: list[Any] = [points[()], *columns[:6], info, learned, columns[6], tuple(overlaps)]
    return TeacherSolution(*fields)
