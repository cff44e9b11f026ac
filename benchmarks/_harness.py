"""Timing, reporting, and the baseline that the benchmarks share."""

import gc
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits


def seconds(work: Callable[[], object], repeat: int = 3) -> float:
    """The least CPU time of ``repeat`` runs on one BLAS thread, which other jobs disturb little."""
    times = []
    with threadpool_limits(1):
        gc.collect()  # what earlier work left is not this one's
        for _ in range(repeat):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return min(times)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result of one run, and its CPU time."""
    results = []
    spent = seconds(lambda: results.append(work()), 1)
    return results[0], spent


def by_the_clock(work: Callable[[], object]) -> float:
    """The seconds of one run that has threads or processes of its own."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(what: str, value: float, unit: str) -> None:
    print(f"{what:<66} {value:>9.3g} {unit}".rstrip(), flush=True)


def report_gap(what: str, theory: float, real: float, standard_error: float) -> None:
    """Print a theory's gap to a sampled value, and that one's error, both as shares of it."""
    print(f"{what:<66} {theory / real - 1:>+9.1%} ± {abs(standard_error / real):.1%}", flush=True)


def percent(found: np.ndarray, reference: np.ndarray, standard_error: np.ndarray) -> float:
    """The relative 2-norm of the difference, less what the reference's own error explains."""
    excess = np.sum((found - reference) ** 2) - np.sum(standard_error**2)
    return 100 * max(excess, 0) ** 0.5 / np.linalg.norm(reference)


def cnn_data(S: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian inputs and a one-channel teacher of norm 3."""
    rng = np.random.default_rng(0)
    teacher = np.outer(rng.normal(size=S), rng.normal(size=S))
    X = rng.normal(size=(n, S, S))
    return X, 3 * np.tensordot(X, teacher / np.linalg.norm(teacher), 2)


def dense_gp(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Form the kernel, factor it and solve."""
    flat = X.reshape(len(X), -1)
    kernel = flat @ flat.T / flat.shape[1]
    kernel[np.diag_indices_from(kernel)] += 1
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(kernel.T, overwrite_a=True), y)
