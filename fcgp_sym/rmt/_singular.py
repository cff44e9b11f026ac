"""Edges, atoms and divergences of a spectrum, each with the series of s around it.

The Stieltjes transform s is algebraic, so around any point x it is a series in a root of
``z - x``. Close to x the fixed point may be too ill-conditioned to solve, as it is wherever the
density diverges. So x is only aimed at from above. The series comes from a ring around it, on which
s is followed until it returns to its value: the number of turns is the order of the root, and
the values on the way give the coefficients.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from .._base.precision import mp, working
from ._path import ACCURACY, PathPoints, Stieltjes, lost, to_mpmath

_STOPS = 4  # in each turn of a ring, where the walk pauses
_PER_TURN = 24  # nodes
_ROW = 12  # points
_SHRINK = 4  # of the radius, after a ring fails


class Singular(NamedTuple):
    """Within ``radius`` of x, s is ``sum(coefficients * t**powers)``.

    There ``t**order = (z - x) / radius``. ``error`` is that of x and ``noise`` that of a
    coefficient; smaller ones are left out. ``trail`` has solutions from the ring's top down.
    """

    x: float
    error: float
    radius: float
    order: int
    powers: np.ndarray
    coefficients: np.ndarray
    noise: float
    trail: PathPoints

    @property
    def mass(self) -> float:
        """Of the atom at x."""
        return float(-self.radius * self.coefficients[self.powers == -self.order].real.sum())

    def along(self, side: float) -> np.ndarray:
        """The coefficients of ``abs(t)`` on one side of x. In a gap they are real."""
        turned = self.coefficients * np.exp(1j * np.pi * (side < 0) * self.powers / self.order)
        band = (abs(turned.imag) > self.noise) & (self.powers > -self.order)
        return np.where(band, turned, turned.real)

    def at(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """s and its error at ``x + offsets``: above the real axis, or on one side of x on it."""
        t, coefficients = offsets / self.radius, self.coefficients
        if np.isrealobj(offsets):
            t, coefficients = abs(t), self.along(offsets[0])
        terms = t[:, None] ** (self.powers / self.order)
        return terms @ coefficients, self.noise * abs(terms).max(axis=1, initial=1)

    def leading(self, height: float = 0) -> int | None:
        """The power that is singular and, at a height above x, changes s most; by default at x."""
        singular = (self.powers < 0) | (self.powers % self.order != 0)
        singular &= self.powers >= -self.order
        powers, sizes = self.powers[singular], abs(self.coefficients[singular])
        if not (height and powers.size):
            return min(powers.tolist(), default=None)
        slopes = np.log(abs(powers) * sizes) + powers / self.order * np.log(height / self.radius)
        return int(powers[slopes.argmax()])


class _Aim(NamedTuple):
    """A solution above the real axis, and the ``target`` below it: within ``error``, a singularity.

    The ``entry`` of the solution that shows it best goes as a power of the distance.
    """

    here: PathPoints
    target: complex
    error: float
    entry: int

    @property
    def height(self) -> float:
        return self.here.z[0].imag

    @property
    def doubt(self) -> float:
        """By how much the aim may miss, as a share of the height."""
        return (self.error + abs(self.target.imag)) / self.height


def _ratio(here: PathPoints) -> np.ndarray:
    """If an entry goes as ``(z - x)^-alpha``, this is ``(x - z) / (alpha + 1)``."""
    return here.dv[0] / here.ddv[0]


def _sharpest(here: PathPoints) -> int:
    return int(np.nan_to_num(abs(_ratio(here)), nan=np.inf).argmin())


def _leader(here: PathPoints) -> int:
    """The entry to follow: s, unless another sees something far nearer, such as a cavity's pole."""
    sizes, entry = abs(_ratio(here)), _sharpest(here)
    return entry if sizes[-1] > 10 * max(sizes[entry], here.z[0].imag / 2) else -1


def _square_roots(before: PathPoints, here: PathPoints) -> np.ndarray:
    """For each entry, the x at which it is a multiple of ``sqrt(z - x)`` plus a straight line."""
    moment = here.z * here.ddv + here.dv / 2 - before.z * before.ddv - before.dv / 2
    return (moment / (here.ddv - before.ddv))[0]


def _lower(path: Stieltjes, aim: _Aim) -> _Aim | None:
    """One step down, the longer the surer the aim."""
    z, target = aim.here.z[0], aim.target
    y = z.imag * np.clip(3 * aim.doubt, 1 / 10 if aim.here.delicate else 1 / 300, 1 / 3)
    x = z.real + np.clip(target.real - z.real, -2 * z.imag, 2 * z.imag)
    if (here := path.walk(aim.here, x + 1j * y, x)) is None:
        return None
    alphas = (z - here.z[0]) / (_ratio(here) - _ratio(aim.here)) - 1
    entry, alpha = -1, alphas[-1].real
    lawful = -0.8 < alpha < 1.1 and abs(alphas[-1].imag) < 0.2
    if not lawful or _leader(here) != -1:  # a smooth part hides the law
        entry = _sharpest(here)
        alpha = np.clip(np.nan_to_num(alphas[entry].real), -0.5, 2)
    found = here.z[0] + (alpha + 1) * _ratio(here)[entry]
    if abs(found.imag) + abs(found.real - x) / 10 > y / 10:
        roots = _square_roots(aim.here, here)
        misses = np.nan_to_num(abs(roots.imag) + abs(roots.real - x) / 10, nan=np.inf)
        if misses.min() < min(abs(found.imag) + abs(found.real - x) / 10, y):
            found = roots[entry := int(misses.argmin())]
    return _Aim(here, found, abs(found - target), entry)


@np.errstate(all="ignore")
def hunt(
    path: Stieltjes, hover: PathPoints, low: float, high: float, known: Collection[Singular]
) -> Singular | None:
    """The singularity that a point above an interval leads down to. It may be a known one.

    The trail goes as deep as floats allow, since one point from afar may be several from near.
    """
    entry = _leader(hover)
    trail = [_Aim(hover, hover.z[0] + 1.5 * _ratio(hover)[entry], hover.z[0].imag, entry)]
    widest = np.inf
    for walker in dict.fromkeys([path.suited(hover), path]):  # mpmath only if floats do not do
        deepest = False
        while len(trail) < 200 and (aim := _lower(walker, trail[-1])):
            here, z, y = aim.here, aim.here.z[0], aim.height
            blur = here.blur[0]
            ill = blur > max(1e-9 * y, 1e3 * np.spacing(abs(z)))
            if blur > 1e-3 * y or (ill and trail[-1].doubt < min(aim.doubt, 0.1)):
                break
            if not (abs(aim.target - z) < 20 * y and low - 3 * y < z.real < high + 3 * y):
                return None
            for other in known:
                near = y < (high - low) / 30 and abs(aim.target - other.x) < y / 4
                if near or abs(z - other.x) < other.radius:
                    return other
            trail.append(aim._replace(error=aim.error + blur))
            deepest = y < max(1e-24 * (high - low), 1e-11 * abs(z.real))
            if deepest or blur > 1e-6 * y or (here.sharp[0] and aim.doubt < 0.02):
                break
        last = trail[-1]
        if abs(last.target.imag) < last.height / 5:
            apart = (abs(last.target - other.x) / 4 for other in known)
            radius = min(widest, _widest(trail), *apart)
            while radius > last.height:
                if found := _expand(path, trail, radius):
                    return found
                # A smaller ring is surer, but where the equation is ill-conditioned it is noisier.
                small = next((aim for aim in trail if aim.height < radius / _SHRINK**2), last).here
                clean = small.noise[0] < 1e-13 * abs(small.s[0]) and not small.sharp[0]
                widest = radius = radius / _SHRINK ** (2 if clean else 1)
        if deepest:
            break
    return None


@np.errstate(all="ignore")
def zoom(
    path: Stieltjes, hover: PathPoints, low: float, high: float, known: Collection[Singular]
) -> PathPoints | None:
    """A point low above the roughest spot of an interval, for a singularity too weak to aim at.

    Along a row of points, the roughness is the error of Hermite's rule for the integral of s'.
    """
    path = path.suited(hover)
    for _ in range(4):
        x, h = np.linspace(low, high, _ROW, retstep=True)
        if (row := path.walk(hover.take([0] * _ROW), x + 1j * h, x, shortest=0.2)) is None:
            return None
        slope, bend = row.dv[:, -1], row.ddv[:, -1]
        rough = abs(np.diff(row.s) - h * (slope[1:] + slope[:-1]) / 2 + h * h * np.diff(bend) / 12)
        k = int(rough.argmax())
        hover = row.take([k + int(row.reach[k + 1] < row.reach[k])])
        if any(abs(other.x - x[k]) < 5 * h for other in known):
            return None
        if abs(_ratio(hover)[-1]) < 3 * h:
            return hover
        low, high = x[k] - h, x[k + 1] + h
    return None


def _widest(trail: list[_Aim]) -> float:
    """The height from which the power law at the end of a trail holds, or rounding sets in."""
    last = trail[-1]
    laws = [_ratio(aim.here)[last.entry] / (last.target - aim.here.z[0]) for aim in trail]
    lawless = [aim for aim, law in zip(trail, laws, strict=True) if abs(law / laws[-1] - 1) > 0.3]
    robust = [aim for aim in trail if not aim.here.delicate]
    return max(aims[-1].height for aims in (lawless or trail[:1], robust or [last])) / 3


def _ring(path: Stieltjes, top: PathPoints, x: float, per_turn: int) -> PathPoints | None:
    """Follow s anticlockwise around x, over as many sheets as it takes to return."""
    path, radius, stops = path.on_any_sheet(), top.z[0].imag, [top]
    for k in range(1, 4 * path.pencil.order * _STOPS + 1):
        z = x + 1j * radius * np.exp(2j * np.pi * (k % _STOPS) / _STOPS)
        if (here := path.walk(stops[-1], z, x, shortest=0.2)) is None:
            return None
        if k % _STOPS == 0 and abs(here.s - top.s) < 100 * (here.noise + top.noise):
            turns = np.arange(k // _STOPS * per_turn) / per_turn
            nearest = PathPoints.joined(stops).take(np.rint(turns * _STOPS).astype(int) % k)
            return path.walk(nearest, x + 1j * radius * np.exp(2j * np.pi * turns), x, shortest=0.2)
        stops.append(here)
    return None


def _moved(t: np.ndarray, order: int, offset: Any) -> np.ndarray:
    """The variable t on a ring of unit radius, for the series around a point off its centre."""
    one = 0 * offset + 1  # at the offset's precision
    return t * (1 - t**-order * offset) ** (one / order)


def _centre(s: np.ndarray, t: np.ndarray, order: int, power: int, steps: int) -> tuple[Any, Any]:
    """The singularity's offset from the centre of a ring, and the leading coefficient there.

    A wrong centre adds the derivative of the leading term to the series, so Newton's method finds
    where that vanishes.
    """
    offset = 0 * t[0].real
    for _ in range(steps):
        moved = _moved(t, order, offset)
        integrand = s * (t / moved) ** order / moved**power  # of Cauchy's integral
        leading, added = integrand.mean(), (integrand * moved**order).mean()
        offset -= (added / leading).real * order / power
    return offset, leading


def _series(ring: PathPoints, x: float, offset: float = 0) -> Singular:
    order, radius = len(ring.z) // _PER_TURN, ring.z[0].imag
    powers = np.arange(len(ring.z)) - 4 * order
    t = _moved(_roots(order, _PER_TURN), order, offset)
    coefficients = np.linalg.solve(t[:, None] ** powers, ring.s)
    rounding = ring.noise + np.spacing(abs(ring.z)) * abs(ring.dv[:, -1])
    noise = 5 * rounding.mean() + 1e-14 * abs(ring.s).max()
    kept, x = abs(coefficients) > noise, x + offset * radius
    return Singular(x, 0, radius, order, powers[kept], coefficients[kept], noise, ring.take([0]))


def _roots(order: int, per_turn: int, library: Any = np) -> np.ndarray:
    """The variable t at the nodes of a ring, which starts at its top."""
    step = 2j * library.pi / (4 * order * per_turn)
    return np.array([library.exp(step * (4 * k + per_turn)) for k in range(order * per_turn)])


def _expand(path: Stieltjes, trail: list[_Aim], radius: float) -> Singular | None:
    """The series from a ring around the end of a trail, if nothing else is singular near it."""
    x = _rounded(trail[-1].target.real, trail[-1].error)
    above = min(trail, key=lambda aim: abs(np.log(aim.height / radius))).here
    if not (top := path.walk(above, x + 1j * radius, x)):
        return None
    # Floats are quick to show that a ring is too wide, even where they leave few digits.
    rough = top._replace(sharp=np.array([False]))
    if ring := _ring(path.in_floats, rough, x, _PER_TURN):
        found = _fitted(ring, x, trail)
        if found is None or ring.noise.mean() < ACCURACY * abs(ring.s).max():
            return found
    elif not top.delicate:
        return None
    ring = _ring(path, top, x, _PER_TURN) if path.sharper else ring
    return ring and _fitted(ring, x, trail)


def _fitted(ring: PathPoints, x: float, trail: list[_Aim]) -> Singular | None:
    """The series on a ring around x, if it converges there and gives the trail within."""
    last, error, radius = trail[-1], trail[-1].error, ring.z[0].imag
    found = _series(ring, x)
    if (power := found.leading(last.height)) is not None:
        offset, leading = _centre(ring.s, _roots(found.order, _PER_TURN), found.order, power, 4)
        if not abs(offset) < 0.2:
            return None
        if (own := radius * found.noise * found.order / abs(power * leading)) < 10 * error:
            error = min(error, own)
            found = _series(ring, x, offset)._replace(x=_rounded(x + offset * radius, error))
    else:
        error = 0  # s is smooth here, so any centre is as good as another
    if found.powers.max(initial=0) >= (_PER_TURN - 5) * found.order:
        return None
    inside = PathPoints.joined([found.trail, *(aim.here for aim in trail if aim.height < radius)])
    found = found._replace(error=error, trail=inside)
    s, noise = found.at(inside.z - found.x)
    allowed = 10 * (noise + inside.noise + (error + np.spacing(abs(x))) * abs(inside.dv[:, -1]))
    # No term is more singular than an atom's.
    lawful = found.powers.min(initial=0) >= -found.order and found.mass >= 0
    return found if lawful and (abs(s - inside.s) < allowed).all() else None


def _rounded(x: float, error: float) -> float:
    """Settle the last digits on a short decimal, if one is within the error."""
    for short, within in ((0.0, error), (f"{x:.6g}", error), (f"{x:.12g}", 0)):
        if abs(float(short) - x) <= within + 4e-15 * abs(x):
            return float(short)
    return float(x)


def refined(
    path: Stieltjes, precise: Callable[[], Stieltjes], point: Singular, digits: int
) -> tuple[Any, Any]:
    """The position to many digits, and the mass there, from a ring in mpmath.

    ``precise`` gives the path at the working precision.
    """
    order, power, heights = point.order, point.leading(), point.trail.z.imag
    assert power is not None
    # The smaller the ring, the fewer nodes it needs. Floats must still find the way round it.
    clear = np.flatnonzero(heights > 1e6 * point.error).tolist()
    k = max((k for k in clear if not point.trail.take([k]).delicate), default=0)
    radius = min(heights[k], point.radius / 10)
    weakness = abs(point.coefficients).max() / abs(point.coefficients[point.powers == power][0])
    digits += int(np.log10(weakness * max(1, radius / (abs(point.x) or radius)))) + 1
    per_turn = int(digits / np.log10(2 * point.radius / radius)) + 3
    top = path.walk(point.trail.take([k]), point.x + 1j * radius, point.x)
    if not (top and (ring := _ring(path.suited(top), top, point.x, per_turn))):
        raise lost()
    with working(digits + 30):
        t = _roots(order, per_turn, mp)
        sharp = precise().solve(point.x + radius * t**order, to_mpmath(ring.v[:, :-1]))
        if sharp is None or sharp.noise.max() > abs(sharp.s).max() / mp.mpf(10) ** digits:
            raise lost()
        offset, leading = _centre(sharp.s, t, order, power, digits.bit_length())
        x = point.x + radius * offset
        zero = not point.x and abs(offset) < mp.mpf(10) ** -digits
        return 0 * x if zero else x, -radius * leading.real * (power == -order)
