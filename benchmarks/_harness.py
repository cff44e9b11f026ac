"""Timing, reporting, and the baseline that the benchmarks share."""

import time
from collections.abc import Callable

import numpy as np
import scipy.linalg


def seconds(work: Callable[[], object], repeat: int = 3) -> float:
    """The shortest of ``repeat`` runs."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def report(
    what: str,
    value: float,
    unit: str,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
) -> None:
    """Print one measurement beside its target, if it has one."""
    verdict = ""
    if at_most is not None:
        verdict = f"target <= {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        verdict = f"target >= {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    print(f"{what:<66} {value:>9.3g} {unit:<10} {verdict}".rstrip(), flush=True)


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
