"""One BLAS thread while a chain runs, because rounding depends on the number of threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_held = ExitStack()
_users = 0


@cache
def _blas() -> ThreadpoolController:
    """NumPy's library and SciPy's. Finding them takes far longer than setting a limit."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


def _keep(blas: ThreadpoolController, ready: threading.Event, done: threading.Event) -> None:
    try:
        with blas.limit(limits=1):
            ready.set()
            done.wait()
    finally:
        ready.set()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Safe to enter from several threads that overlap in time.

    A limit may hold for the whole process, and only the thread that set it can lift it. So a thread
    of its own keeps that one until the last user leaves. It is a plain thread, because an executor
    takes no work once the main thread has ended.
    """
    global _users
    blas = _blas()
    with _lock:
        if _users == 0:
            ready, done = threading.Event(), threading.Event()
            keeper = threading.Thread(target=_keep, args=(blas, ready, done), daemon=True)
            keeper.start()
            _held.callback(keeper.join)
            _held.callback(done.set)
            ready.wait()
        _users += 1
    try:
        with blas.limit(limits=1):  # where limits are kept for each thread
            yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _held.close()
