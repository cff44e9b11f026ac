"""Where the units of a committee specialise, from the replica equations.

The specialised branch may fold back in n, so it is followed in s, its distance from the solutions
whose units are alike, and n/d is solved for. Its least n/d is the spinodal. It meets the other
branch at s = 0, and the free energies cross in between.
"""

import math
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from .._base.checks import choice, positive
from .._base.errors import ApproximationWarning, ConvergenceError, NoRootError
from .._base.progress import progress
from .._networks.network import Network
from .._networks.teacher import Teacher
from .._numerics.flow import Rest, settle, toward_rest
from .._replica.averages import rules_in_use
from .._replica.chart import Chart
from .._replica.model import Model
from .._replica.rules import LATTICE_FIELDS, Levels
from .._replica.solver import Solver
from ..derive._few.symmetry import alone
from ..derive._replica import equations
from ..derive._replica.theory import MEAN, MINIMUM

_DOUBLINGS, _APART = 14, 0.5
_ROUGH, _LOST = 1e-3, 1e-2  # of the move that is left
_AIM, _ROUNDS, _COSTLY, _MOST_NODES = 5e-3, 12, 6e6, 300_000_000
_SHARES = np.array(
    [0.005, 0.02, 0.06, 0.12, 0.2, 0.3, 0.4, 0.55, 0.7, 0.85, 1, 1.1]
)  # of the largest s
_SMALL, _DOUBTFUL = 0.5, 0.05


class Specialisation(NamedTuple):
    """Numbers of points. All three are equal at a continuous transition.

    At ``n`` the equilibrium specialises. The specialised branch exists from the ``spinodal`` on,
    and the other is ``unstable`` from there on, which may be never. ``error`` is relative, of n.
    """

    n: float
    spinodal: float
    unstable: float
    error: float


def why_not(net: Network, teacher: Teacher, estimate: str = MEAN) -> str | None:
    """A clause that names the piece in the way, or None."""
    if reason := equations.why_not(net, teacher, estimate):
        return reason
    pair = equations.pair_of(net, teacher)
    if not alone(pair):
        return "it has no units that can be exchanged"
    if pair.teacher.scalars:
        return "the teacher draws readouts or biases, which move the transition; give its link"
    return None


def _checked(rest: Rest) -> Rest:
    if not rest.residual < _LOST:
        raise ConvergenceError(
            "The specialised branch could not be followed. Raise noise, or read the transition "
            "from the overlaps of fc.learning_curve."
        )
    return rest


class _Path:
    """The specialised branch. A point u on it is one of the chart, with ``log(n/d)`` along ``e``.

    That is the direction in which the units of a specialised equilibrium differ, by ``largest``.
    """

    def __init__(self, model: Model) -> None:
        self.solver, self.levels = Solver(model, max_nodes=_MOST_NODES), Levels()
        alike = Chart(model, alone(model.pair), alike=True).basis
        overlap = self.solver.chart.basis.T @ alike
        values, vectors = np.linalg.eigh(overlap @ overlap.T)
        self._alike = vectors[:, values > 1 - 1e-9]
        x, alpha = self._specialised()
        self.largest = float(np.linalg.norm(self._apart(x)))
        self.e = self._apart(x) / self.largest
        self.start = self.alike(x, alpha) + math.log(alpha) * self.e

    def _apart(self, x: np.ndarray) -> np.ndarray:
        return x - self._alike @ (x @ self._alike)

    def _specialised(self) -> tuple[np.ndarray, float]:
        solver = self.solver
        for alpha in len(solver.model.v) * 2.0 ** np.arange(-1, _DOUBLINGS):
            x = solver.chart.coordinates(solver.informed)
            x = settle(partial(solver.move, alpha=alpha, levels=self.levels), x, _ROUGH).x
            apart = np.linalg.norm(self._apart(x))
            if apart > _APART and self.lead(x, self.alike(x, alpha), alpha, self.levels) > 0:
                return x, alpha
        raise NoRootError(
            f"The units are still alike at n/d = {alpha:g}. Lower noise, or give a teacher whose "
            "units differ."
        )

    def alike(self, x: np.ndarray, alpha: float) -> np.ndarray:
        """The solution next to x whose units are alike. Phi is stationary, so a rough one does."""

        def move(u: np.ndarray) -> np.ndarray:
            return self.solver.move(self._alike @ u, alpha, self.levels) @ self._alike

        return self._alike @ _checked(settle(move, x @ self._alike, _ROUGH)).x

    def lead(self, x: np.ndarray, other: np.ndarray, alpha: float, levels: Levels) -> float:
        """How far Phi at x is above that at the other point."""
        solver = self.solver
        first, second = (
            solver.free_entropy(solver.chart.state(at), solver.step(at, alpha, levels)[1], alpha)
            for at in (x, other)
        )
        return first - second

    def place(self, u: np.ndarray, s: float) -> tuple[np.ndarray, float]:
        """The point of the chart, and its n/d."""
        return u + (s - u @ self.e) * self.e, np.exp(u @ self.e)

    def _move(self, u: np.ndarray, s: float, levels: Levels) -> np.ndarray:
        """n/d falls if s would grow. Units that are alike stay so, but for the rules' ``bias``."""
        (x, alpha), e = self.place(u, s), self.e
        found = self.solver.move(x, alpha, levels)
        bias = self.solver.move(x - self._apart(x), alpha, levels) @ e if s < _SMALL else 0
        return found - (found @ e + (found @ e - bias * (1 - s / _SMALL)) / s) * e

    def at(self, s: float, u: np.ndarray, jacobian: np.ndarray | None = None) -> Rest:
        move = partial(self._move, s=s, levels=self.levels)
        return settle(move, u, _ROUGH / 5, jacobian=jacobian)

    def refined(self, s: float) -> tuple[Rest, dict[str, float]]:
        """Refine the rules at one s. Each one's error in ``log(n/d)`` halves with a level."""
        rest, names = self.at(s, self.start), rules_in_use(self.solver.model)
        gaps = dict.fromkeys(names, math.inf)
        for _ in range(_ROUNDS):
            for name in (name for name in names if gaps[name] > _AIM / len(names) / 4):
                move = self._move(rest.x, s, self.levels.finer(name)) - rest.left
                gaps[name] = 2 * abs(toward_rest(rest.jacobian, move) @ self.e)
            nodes = self.solver.step(*self.place(rest.x, s), self.levels)[1].nodes
            if sum(gaps.values()) < _AIM or nodes > _COSTLY:
                break
            self.levels = self.levels.finer(*(n for n in names if gaps[n] > max(gaps.values()) / 3))
            rest = self.at(s, rest.x, rest.jacobian)
        return rest, gaps


def _thresholds(s: np.ndarray, alpha: np.ndarray, lead: np.ndarray) -> tuple[float, float, float]:
    """The transition, the spinodal and the instability, from rising s."""
    fine = np.linspace(0, s[-1], 2001)
    inverse = CubicSpline(s, 1 / alpha)(fine)
    fold, unstable = inverse.argmax(), 1 / inverse[0] if inverse[0] > 0 else math.inf
    spinodal = 1 / inverse[fold]
    if not fold:
        return spinodal, spinodal, spinodal
    leads = np.maximum.accumulate(CubicSpline(s, lead)(fine[fold:]))
    return min(1 / np.interp(0, leads, inverse[fold:]), unstable), spinodal, unstable


def _followed(path: _Path) -> tuple[np.ndarray, float]:
    """The thresholds in n/d, and the error of the first."""
    # Quasi-Monte Carlo cannot resolve the smallest distances.
    shares = _SHARES[2:] if len(path.solver.model.v) > LATTICE_FIELDS else _SHARES
    rest, gaps = path.refined(path.largest * shares[2])
    rows, points = [], []
    for s in progress(path.largest * shares, desc="specialisation"):
        rest = _checked(path.at(s, rest.x, rest.jacobian))
        x, alpha = path.place(rest.x, s)
        points.append((x, path.alike(x, alpha), alpha))
        rows.append((s, alpha, path.lead(*points[-1], path.levels)))
        if s > path.largest / 2 and alpha > rows[-2][1] and rows[-1][2] > 0:
            break
    table = np.transpose(rows)
    found = np.array(_thresholds(*table))
    error = sum(gaps.values()) + abs(
        _thresholds(*table[:, sorted({*range(0, len(rows), 2), len(rows) - 1})])[0] / found[0] - 1
    )
    if found[2] < found[1] * (1 + error):  # a fold this slight cannot be told from none
        return np.full(3, found[0]), error
    slope = (rows[-1][2] - rows[-2][2]) / math.log(rows[-1][1] / rows[-2][1])
    finer = [path.levels.finer(name) for name in gaps if gaps[name] > max(gaps.values()) / 30]
    moved = sum(abs(path.lead(*points[-1], levels) - rows[-1][2]) for levels in finer)
    return found, error + min(2 * moved / abs(slope), found[2] / found[1] - 1)


def specialisation_points(
    net: Network, teacher: Teacher, noise: float, *, estimate: str = MEAN
) -> Specialisation:
    """For the square loss. ``noise`` is the likelihood's variance."""
    net.layers.require_gaussian("The replica theory")
    if reason := why_not(net, teacher, choice("estimate", estimate, (MEAN, MINIMUM))):
        raise ValueError(f"net has no specialisation of a few units: {reason}.")
    net.require_numbers()
    pair = equations.pair_of(net, teacher)
    model = Model(pair, float(positive("noise", noise)), estimate)
    with np.errstate(all="ignore"):
        found, error = _followed(_Path(model))
    n, spinodal, unstable = map(float, found * model.fan_in)
    if error > _DOUBTFUL:
        warnings.warn(
            f"The transition at n = {n:.4g} is known only to {error:.0%}. A larger noise makes its "
            "integrals smoother.",
            ApproximationWarning,
            stacklevel=3,
        )
    return Specialisation(n, spinodal, unstable, float(error))
