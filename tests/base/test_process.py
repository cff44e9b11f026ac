"""Precision, threads, memory and progress bars: the process is left as it was found."""

import io
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import mpmath
import psutil
import pytest
import sympy as sp
from threadpoolctl import threadpool_info, threadpool_limits

import fcgp_sym as fc
from fcgp_sym._base import resources
from fcgp_sym._base.checks import exact, fits_in_memory
from fcgp_sym._base.precision import mp
from fcgp_sym._base.progress import progress
from fcgp_sym._base.threads import one_blas_thread
from fcgp_sym._numerics.roots import bracketed_root, to_digits

linux = pytest.mark.skipif(not psutil.LINUX, reason="these limits are Linux's")


def test_arguments_keep_their_digits():
    with mpmath.workdps(60):
        third, tiny = mpmath.mpf(1) / 3, mpmath.mpf(2) ** -70
    assert abs(exact("x", third) - sp.Rational(1, 3)) < 1e-60
    assert exact("x", tiny) == sp.Rational(1, 2**70)
    assert exact("x", Decimal("0." + "3" * 55)) == sp.Rational(10**55 // 3, 10**55)
    assert exact("x", Fraction(1, 3)) == sp.Rational(1, 3)
    for bad in (Decimal("nan"), mpmath.inf, mpmath.mpc(1, 1)):
        with pytest.raises(ValueError, match="x must be a finite real number"):
            exact("x", bad)


def test_other_threads_never_see_the_precision_change():
    def compute():
        with ThreadPoolExecutor(1) as other:
            seen.append(other.submit(lambda: mpmath.mp.dps).result())
        return [bracketed_root(lambda t: t * t - 2, 1, 2), mp.mpc(0, 1) / 3]

    seen = []
    root, third = to_digits(compute, 50)
    assert set(seen) == {15}
    assert (type(root), type(third)) == (mpmath.mpf, mpmath.mpc)
    with mpmath.workdps(70):
        assert abs(pickle.loads(pickle.dumps(root)) - mpmath.sqrt(2)) < 1e-40
        assert abs(3 * third - 1j) < 1e-40


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_threads_give_the_serial_results():
    def solve(n, dps):
        return fc.ek.solve(fc.LinearCNN(30, 30, 64), n=n, dps=dps).Q

    jobs = range(1000, 1006), [50, 20, None] * 2
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(solve, *jobs)) == list(map(solve, *jobs))
    finally:
        sys.setswitchinterval(interval)
    assert mpmath.mp.dps == 15


def test_blas_threads_come_back_after_overlapping_limits():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    entered, left = threading.Event(), threading.Event()

    def second():
        with one_blas_thread():
            entered.set()
            left.wait()
            return counts()

    def elsewhere(work):
        """The thread that sets a limit keeps the others from changing it, as long as it lives."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    two = elsewhere(lambda: threadpool_limits(2, "blas"))
    try:
        before = counts()
        with ThreadPoolExecutor(1) as pool:
            with one_blas_thread():
                inside = pool.submit(second)
                entered.wait()
            left.set()
        assert (inside.result(), counts()) == ({1}, before)
    finally:
        elsewhere(two.restore_original_limits)


AFTER_MAIN = """
import threading
import numpy as np
import fcgp_sym as fc

def work():
    threading.main_thread().join()
    X = np.eye(4)
    fc.solve(fc.FCN(4, 50, activation="tanh"), X, X[0], method="saddle", order=4, nodes=2**16)
    print(fc.sample(fc.LinearCNN(2, 2, 4), X, X[0], draws=200).predict(X).shape)

fc.sample
threading.Thread(target=work).start()
"""


def test_sampling_in_a_thread_that_outlives_the_main_one():
    run = subprocess.run([sys.executable, "-c", AFTER_MAIN], capture_output=True, text=True)
    assert run.stdout == "(4,)\n", run.stderr


@linux
def test_processors_are_counted_by_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert resources.cpu_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@linux
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_memory_limit_of_the_process(kind, used):
    process, kind = psutil.Process(), getattr(psutil, kind)
    soft, hard = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), used) + 4 * 10**8, hard))
    try:
        fits_in_memory("The table", 1e7, "use less")
        with pytest.raises(ValueError, match=r"0\.8 GB of memory, and 0\.4 GB is free; use less"):
            fits_in_memory("The table", 1e8, "use less")
    finally:
        process.rlimit(kind, (soft, hard))


def test_the_memory_limit_can_be_set(monkeypatch):
    monkeypatch.setenv("FCGP_MEMORY_GB", "0.5")
    with pytest.raises(ValueError, match=r"0\.8 GB of memory, and 0\.5 GB is free"):
        fits_in_memory("The table", 1e8, "use less")
    monkeypatch.setenv("FCGP_MEMORY_GB", "inf")
    fits_in_memory("The table", 1e18, "use less")
    for bad in ("8G", "0", "nan"):
        monkeypatch.setenv("FCGP_MEMORY_GB", bad)
        with pytest.raises(ValueError, match="FCGP_MEMORY_GB must be a positive number"):
            fits_in_memory("The table", 1e8, "use less")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "switch", "shows"),
    [
        (Terminal, "", True),
        (Terminal, "1", False),
        (io.StringIO, "", False),
        (io.StringIO, "0", True),
        (lambda: None, "0", False),
    ],
)
def test_progress_shows_on_terminals_only(stream, switch, shows, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setenv("TQDM_DISABLE", switch)
    with progress(range(3), desc="work") as bar:
        bar.refresh()
        assert list(bar) == [0, 1, 2]
    assert (sys.stderr is not None and "work" in sys.stderr.getvalue()) == shows
