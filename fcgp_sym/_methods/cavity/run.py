"""Running the populations until they agree.

Each kind of site is represented by particles. A step's cost is quadratic in the points times the
outputs. The field D has cubic cost, and is set only now and then. A run lasts from 300 to 3,000
steps, and ends early once ``stopping`` is content or the work in ``plan.moves`` is spent. Where the
data pull hard on a channel, the approach can be too slow to show as drift.
"""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from ..._base.checks import fits_in_memory, integer
from ..._base.futures import gather
from ..._base.progress import progress
from ..._base.resources import cpu_count
from ..._base.threads import one_blas_thread
from ..._posterior.task import Task
from .channel import compiled
from .plan import Plan, felt_directions, kinds, moves
from .population import Population
from .result import Cavity
from .stopping import Record, judge

# How many weights a result holds, at two bytes each: for each point, and at least and at most.
KEPT, KEPT_RANGE = 40_000, (4_200_000, 19_000_000)
LEGS = (300, 400, 550, 750, 1000, 1400, 2000, 3000)  # the steps after which a run may stop


def _legs(plan: Plan) -> list[int]:
    most = max(moves(plan.work) // plan.particles, LEGS[0])
    return sorted({min(steps, most) for steps in LEGS})


def _capacity(plan: Plan, populations: int) -> int:
    """How many snapshots of each population a result holds.

    Many points make a particle as costly to predict with as many weights do.
    """
    kept = int(np.clip(KEPT * plan.rows, *KEPT_RANGE))
    room = kept - (0 if plan.basis is None else min(4 * plan.basis.size, kept // 2))
    size, units = max(plan.size, plan.rows / 2 if plan.large else 0), plan.channel.units
    sites = plan.kinds.values()
    each = sum(k.copies * k.channels * max(size, k.channels * units**2 / 4) for k in sites)
    return max(int(room / each / populations), 3)


def _advanced(populations: list[Population], steps: int, task: Task, bar: tqdm) -> list[Population]:
    """Without an executor, large populations share the processors, on threads."""
    if task.executor is not None:
        futures = [task.executor.submit(each.run, steps) for each in populations]
        return gather(futures, desc="cavity", unit="population")
    if not populations[0].plan.large:
        return [each.run(steps, bar.update) for each in populations]
    ended = threading.Event()

    def tick(count: int) -> None:
        if ended.is_set():
            raise CancelledError
        bar.update(count)

    with ThreadPoolExecutor(cpu_count()) as threads:
        try:
            return list(threads.map(lambda each: each.run(steps, tick), populations))
        finally:
            ended.set()


def fit(task: Task, populations: int = 2) -> Cavity:
    count = integer("populations", populations, minimum=2)
    channel = compiled(task.net)
    sites, units = kinds(channel, task.rows).values(), channel.units
    features = sum(k.copies * k.channels for k in sites) * (10 * units + 2 * channel.width)
    floats = count * task.rows * (24 * task.rows + features)
    fits_in_memory("The cavity method", floats, "use fewer points, or fc.sample")
    with one_blas_thread():
        plan = Plan(task, felt_directions(task))
    seeds = np.random.SeedSequence(task.seed).spawn(count)
    runs = [Population(plan, seed, _capacity(plan, count)) for seed in seeds]
    with progress(total=0, desc="cavity", unit="step") as bar:
        for steps in _legs(plan):
            bar.total = count * steps
            runs = _advanced(runs, steps - runs[0].steps, task, bar)
            record = min((Record(runs, share * steps) for share in (0.35, 0.6)), key=Record.doubt)
            if record.suffices(plan):
                break
    found: dict[str, Any] = {"odds": np.mean([run.odds for run in runs], axis=0)}
    for name in plan.kinds:
        found[name] = np.vstack([kept.particles[name] for run in record.snapshots for kept in run])
        found[f"{name}_D"] = np.mean([run.D[name] for run in runs], axis=0).astype(plan.dtype)
        found[f"{name}_b"] = np.mean([run.b[name] for run in runs], axis=0)
    if plan.tilted:
        found["shares"] = np.concatenate([kept.shares for run in record.snapshots for kept in run])
    with one_blas_thread():
        result = Cavity(task, plan, found | {"basis": plan.basis})
        judge(result, plan, record)
    result.info |= {
        "leaders": plan.kinds["leaders"].channels if "leaders" in plan.kinds else 0,
        "steps": steps,
        "step_size": {name: float(some.step) for name, some in runs[0].particles.items()},
        "particles": {name: len(found[name]) for name in plan.kinds},
    }
    return result


def restore(task: Task, found: dict[str, Any], populations: int = 2) -> Cavity:
    """The result with these particles and fields."""
    basis, rows = found.get("basis"), task.rows
    plan = Plan(task, basis)
    shapes: dict[str, tuple[int, ...]] = {"odds": (2,)}
    if basis is not None:
        shapes["basis"] = (len(basis), plan.channel.size)
    for name, kind in plan.kinds.items():
        sites = max(len(found.get(name, ())) // kind.channels, 2)
        shapes |= {name: (sites * kind.channels, plan.size)}
        shapes |= {f"{name}_D": (rows, rows), f"{name}_b": (rows, 1)}
    if "shares" in found:
        shapes["shares"] = (len(found.get("bulk", ())),)
    for name, shape in shapes.items():
        if np.shape(found.get(name, ())) != shape:
            raise ValueError(f"The cavity's {name!r} must have the shape {shape}; fit it again.")
    # It predicts in the precision that it was fitted in.
    single = "bulk" in plan.kinds and found["bulk_D"].dtype == np.float32
    plan.dtype = np.dtype("float32" if single else "float64")
    with one_blas_thread():
        return Cavity(task, plan, found)
