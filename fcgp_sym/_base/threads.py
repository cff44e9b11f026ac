"""One BLAS thread while a chain runs, because rounding depends on the number of threads."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_lock, _held, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Safe to enter from several threads that overlap in time.

    A limit may hold for the whole process, and only the thread that set it can lift it. So a thread
    of its own keeps that one until the last user leaves.
    """
    global _users
    with _lock:
        if _users == 0:
            keeper = _held.enter_context(ThreadPoolExecutor(1))
            limit = ExitStack()
            keeper.submit(lambda: limit.enter_context(threadpool_limits(1, "blas"))).result()
            _held.callback(keeper.submit, limit.close)
        _users += 1
    try:
        with threadpool_limits(1, "blas"):  # where limits are kept for each thread
            yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _held.close()
