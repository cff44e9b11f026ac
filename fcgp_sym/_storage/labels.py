"""Class labels that are not JSON's own values, as a kind and a list of parts."""

import datetime
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from .._base.extras import require


def _pandas(name: str) -> Any:
    return getattr(require("pandas", "data"), name)


def _timestamp(text: str, zone: str | None) -> Any:
    moment = _pandas("Timestamp")(text)
    return moment if zone is None else moment.tz_convert(zone)


Kind = tuple[Callable[[Any], list], Callable[..., Any]]  # to parts, and back
_AS_TEXT: dict[str, Callable[[str], Any]] = {
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "UUID": uuid.UUID,
    "datetime64": np.datetime64,
    "Timedelta": lambda text: _pandas("Timedelta")(text),
}
_KINDS: dict[str, Kind] = {name: (lambda x: [str(x)], read) for name, read in _AS_TEXT.items()} | {
    "bytes": (lambda x: [x.hex()], bytes.fromhex),
    "timedelta": (lambda x: [x.days, x.seconds, x.microseconds], datetime.timedelta),
    "Timestamp": (lambda x: [x.isoformat(), x.tz and str(x.tz)], _timestamp),
    "Period": (lambda x: [str(x), x.freqstr], lambda *parts: _pandas("Period")(*parts)),
    "Interval": (
        lambda x: [written(x.left), written(x.right), x.closed],
        lambda left, right, closed: _pandas("Interval")(read(left), read(right), closed),
    ),
}


def written(label: Any) -> Any:
    """A label as plain values. One of a type of the user's own is kept as its text."""
    name = type(label).__name__
    if name in _KINDS:
        return [name, *_KINDS[name][0](label)]
    if isinstance(label, tuple):
        return tuple(map(written, label))
    return label if isinstance(label, str | int | float | np.number | np.bool_) else str(label)


def read(saved: Any) -> Any:
    if isinstance(saved, tuple):
        return tuple(map(read, saved))
    return _KINDS[saved[0]][1](*saved[1:]) if isinstance(saved, list) else saved
