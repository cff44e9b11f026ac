"""Arithmetic at many digits that is safe in threads, and leaves ``mpmath.mp`` alone.

All threads share ``mpmath.mp``, so the package computes in a context of its own, ``mp``, and only
inside ``working``, which admits one thread at a time. That costs no speed: mpmath holds the
interpreter's lock anyway. An operation rounds to the precision of its left operand's context, so
numbers are converted on the way in (``to_mpf``) and on the way out (``handed_back``).
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import mpmath
import numpy as np

from .checks import exact

mp = mpmath.MPContext()

_turn = threading.RLock()
_inside = ContextVar("inside", default=False)


@contextmanager
def working(dps: int | None = None) -> Iterator[None]:
    """Compute in ``mp`` at ``dps`` digits. Do not wait for another thread in here.

    The default is the caller's precision: that of an enclosing ``working``, or of ``mpmath.mp``.
    """
    with _turn:
        callers = mp.prec if _inside.get() else mpmath.mp.prec
        token = _inside.set(True)
        try:
            with mp.workprec(callers) if dps is None else mp.workdps(dps):
                yield
        finally:
            _inside.reset(token)


def to_mpf(value: Any) -> Any:
    """Convert a number to ``mp`` at the working precision; ``exact`` reads a float."""
    if hasattr(value, "_mpc_") or isinstance(value, complex):
        return mp.make_mpc((to_mpf(value.real)._mpf_, to_mpf(value.imag)._mpf_))
    if isinstance(value, mp.mpf | mpmath.mpf):
        return mp.make_mpf(value._mpf_)
    with working():
        number = exact("each argument", value)._to_mpmath(mp.prec, allow_ints=False)
    return mp.make_mpf(number._mpf_)


def handed_back(value: Any) -> Any:
    """A result with all its digits, as the caller needs it. Call this after ``working`` ends.

    A user gets mpmath's ordinary numbers, which pickle; an enclosing ``working`` gets ``mp``'s.
    Lists, tuples, arrays and matrices are converted entry by entry.
    """
    context = mp if _inside.get() else mpmath.mp
    if isinstance(value, mp.mpf | mpmath.mpf):
        return context.make_mpf(value._mpf_)
    if isinstance(value, mp.mpc | mpmath.mpc):
        return context.make_mpc(value._mpc_)
    if isinstance(value, mp.matrix):
        return context.matrix(handed_back(value.tolist()))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.frompyfunc(handed_back, 1, 1)(value)
    return type(value)(map(handed_back, value)) if type(value) in (list, tuple) else value
