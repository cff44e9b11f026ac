"""A printed claim and a measurement of it, as data: a paper states it, and the audit judges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict


@dataclass(frozen=True)
class Measurement:
    """A number found by ``method``, such as sampling, where the symbols have the values ``at``.

    ``value`` and its standard ``error`` are lists if the claim has several parts. A formula fits
    if it is within four standard errors plus ``rtol`` times the value. So ``rtol`` is for what the
    formulas leave out, such as higher orders in 1/C.
    """

    method: str
    value: Any
    error: Any = 0
    at: Mapping[Any, Any] = field(default_factory=dict)
    rtol: float = 1e-9


class Claim(TypedDict, total=False):
    """The arguments of ``audit.check``, but for the label."""

    printed: Any
    derived: Any
    about: str
    names: Sequence[str]
    rtol: float
    arbiter: Measurement
    note: str
