"""Timing and reporting shared by the benchmarks."""

import time
from collections.abc import Callable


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
