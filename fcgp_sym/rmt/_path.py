"""The Stieltjes transform ``s(z) = tr (expr - z)^-1 / size``, followed along paths in z.

Near the real axis, s and the unknowns follow power laws in the distance to the nearest edge or
atom. So each step is predicted by the power law that has their first two derivatives, and is kept
only if Newton's method ends well within the distance to the next root.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import ConvergenceError
from .._base.precision import mp, working
from ._condensed import condensed
from ._layout import Dense, solve
from ._newton import FixedPoint
from ._physical import NumericPencil, physical_start

_SHORTEST_STEP = 1 / 40
_FEW_BLOCKS = 8  # with no more than these, a batch of points costs little more than one
ACCURACY = 1e-9
DIGITS = 60

to_mpmath = np.frompyfunc(mp.convert, 1, 1)


def imag(x: np.ndarray) -> np.ndarray:
    """The imaginary part, which NumPy does not take of objects."""
    return np.frompyfunc(lambda z: z.imag, 1, 1)(x) if x.dtype == object else x.imag


def lost() -> ConvergenceError:
    return ConvergenceError(
        "The spectrum has details that floats cannot resolve, such as a narrow band far from the "
        "others. Take a multiple of the identity off expr, or bring its scales closer together."
    )


class PathPoints(NamedTuple):
    """Solutions at some z. A row of v holds the unknowns and then s; dv and ddv are derivatives.

    ``unit`` is the natural size of each entry, and ``noise`` the rounding error in s. A ``sharp``
    point took mpmath to solve.
    """

    z: np.ndarray
    v: np.ndarray
    dv: np.ndarray
    ddv: np.ndarray
    unit: np.ndarray
    noise: np.ndarray
    sharp: np.ndarray

    @classmethod
    def joined(cls, parts: list["PathPoints"]) -> "PathPoints":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: np.ndarray | list[int]) -> "PathPoints":
        return PathPoints._make(field[which] for field in self)

    def put(self, which: np.ndarray | list[int], points: "PathPoints") -> None:
        for field, values in zip(self, points, strict=True):
            field[which] = values

    @property
    def s(self) -> np.ndarray:
        return self.v[:, -1]

    @property
    def in_band(self) -> np.ndarray:
        """For points on the real axis."""
        return self.s.imag > 100 * self.noise + 1e-40 * abs(self.s)

    def norm(self, v: np.ndarray) -> np.ndarray:
        return (abs(v) / self.unit).max(axis=-1)

    @property
    def reach(self) -> np.ndarray:
        """About the distance to the nearest singularity."""
        return self.norm(self.dv) / self.norm(self.ddv)

    @property
    def blur(self) -> np.ndarray:
        """The change in z that moves s as much as its rounding does."""
        return self.noise / (abs(self.dv[:, -1]) + self.z.imag * abs(self.ddv[:, -1]) / 10)

    @property
    def delicate(self) -> bool:
        """Whether Newton's method may fail for want of digits, and not for too long a step."""
        usual = 1e-11 * (abs(self.s) + abs(self.z * self.dv[:, -1]) / 1e4)
        return bool((self.sharp | (self.noise > usual)).any())


@dataclass
class Work:
    """The steps that a search may take, and has taken. One in mpmath counts as many."""

    most: float
    done: float = 0

    def add(self, steps: float) -> None:
        self.done += steps
        if self.done > self.most:
            raise ConvergenceError(
                f"The spectrum is not resolved within max_work={self.most:g} steps: it has details "
                "on very different scales, such as edges that nearly meet. Bring the scales closer "
                "together, raise max_work, or use rmt.density at single points."
            )


class Stieltjes:
    """The pencil of an inverse, with the ``shares`` that its first blocks have of the size.

    Where floats leave too few digits, the same in mpmath, ``sharper()``, takes over.
    """

    sharper: Callable[[], "Stieltjes"] | None = None
    of_density = False  # whether the digits that count are those of the imaginary part
    upper = True  # whether s must stay in the upper half plane, as it does on the physical sheet
    work: "Work | None" = None

    def __init__(self, pencil: NumericPencil, shares: dict[int, Any]) -> None:
        self.pencil, self.top, self.shares = (
            pencil,
            np.array([*shares]),
            np.array([*shares.values()]),
        )
        self.diagonal = np.diag(np.isin(range(pencil.order), self.top) * 1)
        self.corner = pencil.layout.expand(self.diagonal)
        self.point, self.dense = pencil.fixed_point(), isinstance(pencil.layout, Dense)
        self.has_cavity = bool(pencil.energy.ports)
        self.is_small = not self.dense and pencil.order <= _FEW_BLOCKS
        self.precise = pencil.Z.dtype == object
        self.eps = mp.eps * 1 if self.precise else np.finfo(float).eps

    @cached_property
    def _quick(self) -> FixedPoint:
        return self.point if self.precise else condensed(self.point, self.top)

    @cached_property
    def _phases(self) -> np.ndarray:
        return np.exp(2j * np.pi * np.random.default_rng(0).random(self._quick.Z.shape[-2:]))

    @cached_property
    def in_floats(self) -> "Stieltjes":
        """The same without the help of mpmath."""
        if not self.sharper:
            return self
        path = copy.copy(self)
        path.sharper = None
        return path

    def suited(self, here: PathPoints) -> "Stieltjes":
        """Without mpmath, unless these points need it. A way that fails then fails quickly."""
        return self if here.delicate else self.in_floats

    def on_any_sheet(self) -> "Stieltjes":
        """For the analytic continuation of s through the real axis."""
        path = copy.copy(self)
        path.upper = False
        return path

    def at(self, z: np.ndarray, point: FixedPoint | None = None) -> FixedPoint:
        point = copy.copy(point or self.point)
        point.Z = point.Z - z[:, None, None, None] * point.layout.expand(self.diagonal)
        return point

    def start(self, z: complex, patient: bool = True) -> PathPoints:
        """The physical solution at one z that is far from the spectrum."""
        high = replace(self.pencil, Z=self.pencil.Z - z * self.corner)
        guess = self.point.unknowns(physical_start(high, patient))
        if found := self.solve(np.array([z]), guess[None], 40):
            return found
        raise lost()

    def solve(self, z: np.ndarray, guess: np.ndarray, iterations: int = 7) -> PathPoints | None:
        if self.work:
            self.work.add(1)
        point = self.at(z, self._quick)
        if (u := point.newton(guess, iterations + 6 * self.precise, floor=self.eps**0.35)) is None:
            return None
        try:
            with np.errstate(all="raise", under="ignore"):
                return self._points(point, z, u)
        except (np.linalg.LinAlgError, FloatingPointError, ZeroDivisionError):
            return None

    def _points(self, point: FixedPoint, z: np.ndarray, u: np.ndarray) -> PathPoints:
        g, layout = point.resolvent(u), point.layout
        image = point.image(u, g)

        def with_s(unknowns: np.ndarray, G: np.ndarray) -> np.ndarray:
            return np.column_stack([unknowns, G[:, self.top, self.top] @ self.shares])

        unit = with_s(image.error(spread := point.spread(u, g)), spread)
        unit = np.where(unit == 0, 1, unit)
        # The equation for u, with s as one more unknown that nothing reads.
        count = unit.shape[1]
        slopes = np.zeros((len(z), count, count), dtype=g.dtype)
        slopes[:, :-1, :-1] = image.slope(point.jacobian(g))
        slopes[:, -1, :-1] = self.shares @ point.jacobian(g, g, (self.top, self.top))
        identity = np.broadcast_to(np.eye(count, dtype=int), slopes.shape)
        inverse = solve((identity - slopes) * unit[:, None] / unit[..., None], identity)

        def response(direct: np.ndarray) -> np.ndarray:
            return (inverse @ (direct / unit)[..., None])[..., 0] * unit

        def through(left: np.ndarray, bend: np.ndarray | int = 0) -> np.ndarray:
            dG = layout.mean_of_product(left, g)
            return response(with_s(image.change(dG) + bend, dG))

        v = with_s(image.value, image.G)
        known = np.column_stack([u, v[:, -1]])
        last = response(v - known)  # one more of Newton's steps
        dv = through(layout.times(g, self.diagonal))
        slope = self.diagonal + point.energy.scalars(dv[:, :-1])
        once = layout.times(g, slope)
        bend = image.bend(lambda: layout.mean_of_product(once, g), dv[:, :-1])
        ddv = through(2 * layout.times(layout.product(once, g), slope), bend)
        # The response to a rounding of each entry of the pencil, and of z.
        rounding = abs(through(layout.product(g, point.magnitude(u) * self._phases)))
        rounding += abs(z[:, None] * dv)
        noise = self.eps * (rounding + abs(v))[:, -1] + abs(last[:, -1]) / 10
        return PathPoints(z, known + last, dv, ddv, unit, noise, np.zeros(len(z), dtype=bool))

    def _in_mpmath(self, z: np.ndarray, guess: np.ndarray) -> PathPoints | None:
        assert self.sharper
        if self.work:
            self.work.add(len(z) * (5 + self.pencil.Z.size))
        with working(DIGITS):
            if (found := self.sharper().solve(to_mpmath(z), to_mpmath(guess))) is None:
                return None
        v, dv, ddv = (x.astype(complex) for x in found[1:4])
        noise = found.noise.astype(float) + self.eps * abs(
            v[:, -1].imag if self.of_density else v[:, -1]
        )
        return PathPoints(
            z, v, dv, ddv, abs(v) + self.eps * found.unit.astype(float), noise, ~found.sharp
        )

    def _solve_near(self, here: PathPoints, z: np.ndarray, guess: np.ndarray) -> PathPoints | None:
        """Solve in floats, but for the points that were sharp or that come out too noisy."""
        new, sharp = here.take(np.arange(len(z))), here.sharp.copy()
        if not sharp.all():
            if found := self.solve(z[~sharp], guess[~sharp]):
                new.put(~sharp, found)
            elif self.sharper and here.delicate:
                sharp[:] = True
            else:
                return None
        if self.sharper:
            size, band = abs(new.s), self.of_density & (new.s.imag > 30 * new.noise)
            sharp |= new.noise > ACCURACY * np.where(band, new.s.imag, size)
        if sharp.any():
            if (found := self._in_mpmath(z[sharp], guess[sharp])) is None:
                return None
            new.put(sharp, found)
        return new

    def step(
        self, here: PathPoints, z: np.ndarray, centre: np.ndarray | float
    ) -> PathPoints | None:
        """One step to z, with power laws in the distance from ``centre``."""
        move, arm = (z - here.z)[:, None], (here.z - centre)[:, None]
        guess = here.v + move * (here.dv + move * here.ddv / 2)
        if (z != centre).all():
            power = 1 + arm * here.ddv / np.where(here.dv == 0, 1, here.dv)
            lawful = (abs(power) < 4) & (abs(power) > 1e-6)
            power = np.where(lawful, power, 1)
            ratio = (z - centre)[:, None] / arm
            guess = np.where(lawful, here.v + here.dv * arm * (ratio**power - 1) / power, guess)
        if (new := self._solve_near(here, z, guess[:, :-1])) is None:
            return None
        miss = ((abs(new.v - guess) / new.unit)[:, :-1]).max(axis=-1, initial=0)
        # Where all slopes vanish at once, the next root is no nearer for that.
        clear = np.minimum(abs(imag(z)), abs(move[:, 0])) * self.upper
        room = new.norm(new.dv) * new.reach / 2 + new.norm(new.ddv) * clear**2 / 10
        near = miss <= room + 1e3 * self.eps
        upper = imag(new.s) >= -100 * new.noise - self.eps * abs(new.s)
        return new if (near & (upper | (not self.upper))).all() else None

    def walk(
        self,
        here: PathPoints,
        z: np.ndarray | complex,
        centre: np.ndarray | float,
        shortest: float = _SHORTEST_STEP,
    ) -> PathPoints | None:
        """Go to z on a spiral around ``centre``, in as many steps as it takes."""
        z = np.broadcast_to(np.asarray(z, dtype=here.z.dtype), here.z.shape)
        arm, ratio, done, share = here.z - centre, (z - centre) / (here.z - centre), 0.0, 1.0
        while done < 1:
            ahead = min(1, done + share)
            if new := self.step(here, z if ahead == 1 else centre + arm * ratio**ahead, centre):
                here, done, share = new, ahead, 1.5 * share
            elif (share := (ahead - done) / 2) < shortest:
                return None
        return here

    def land(self, here: PathPoints, lowest: np.ndarray | float) -> PathPoints:
        """Come straight down to the real axis. A point stops above it where it is singular.

        That is at the height ``lowest``, or where rounding blurs the height.
        """
        here, falling = here.take(np.arange(len(here.z))), np.ones(len(here.z), dtype=bool)

        def move(which: np.ndarray, share: float) -> np.ndarray:
            """Lower the points to a share of their height; return those that failed."""
            if not len(which):
                return which
            part = here.take(which)
            x = part.z.real
            z = x + 1j * share * part.z.imag
            if new := self.walk(part, z, x) if share else self.step(part, z, x):
                here.put(which, new)
                return which[:0]
            if len(which) == 1:
                return which
            return np.concatenate([move(half, share) for half in np.array_split(which, 2)])

        while falling.any():
            move(np.flatnonzero(falling & (here.z.imag < here.reach / 30)), 0)
            y = here.z.imag
            falling &= (y > lowest) & (here.blur < 1e-4 * y)
            falling[move(np.flatnonzero(falling), 1 / 16)] = False
        return here

    def physical(self, here: PathPoints) -> bool:
        """Whether fluctuations do not grow, which proves the root and that z is no eigenvalue.

        The test is made in floats, so it leaves out the points that floats do not resolve.
        """
        here = here.take(~here.sharp & (here.noise < 1e-12 * abs(here.s)))
        g = self.at(here.z).resolvent(u := here.v[:, :-1])
        return bool((self.pencil.contraction(g, self.point.image(u, g)) < 1 + 1e-4).all())
