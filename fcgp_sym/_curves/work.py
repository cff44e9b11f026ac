"""How a theory keeps to its ``seconds``: its work is counted before it starts, or timed."""

import math
import time
from collections.abc import Iterable
from typing import TypeVar

from .._base.checks import positive
from .._base.errors import TooLargeError

Point = TypeVar("Point")

PRODUCTS = 1e10  # in a second, within a product of matrices or an eigendecomposition


def require_time(what: str, needed: float, seconds: float, way_out: str) -> None:
    if needed > seconds:
        raise TooLargeError(
            f"{what} would take {needed:,.0f} s or more, and seconds is {seconds:.3g}. Raise "
            f"seconds, or {way_out}."
        )


def timed(what: str, points: Iterable[Point], count: int, seconds: float | None) -> list[Point]:
    """All ``count`` points of a curve, as they are solved. None is begun after ``seconds``."""
    limit = math.inf if seconds is None else float(positive("seconds", seconds))
    deadline, found = time.monotonic() + limit, []
    for point in points:
        found.append(point)
        if len(found) < count and time.monotonic() > deadline:
            raise TooLargeError(f"{what} ran out of time. Raise seconds, or ask for fewer n.")
    return found
