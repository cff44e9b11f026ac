"""Running the populations until they agree."""

from typing import Any

import numpy as np
from tqdm import tqdm

from ..._base.checks import fits_in_memory, integer
from ..._base.futures import gather
from ..._base.progress import progress
from ..._base.threads import one_blas_thread
from ..._posterior.task import Task
from .channel import compiled
from .plan import Plan, felt_directions, kinds
from .population import Population
from .result import Cavity
from .stopping import Record, judge

KEPT = 4_200_000  # how many weights a result holds, at two bytes each
LEGS = (300, 400, 550, 750, 1000, 1400, 2000, 3000)  # the steps after which a run may stop


def _advanced(populations: list[Population], steps: int, task: Task, bar: tqdm) -> list[Population]:
    if task.executor is None:
        return [each.run(steps, bar.update) for each in populations]
    futures = [task.executor.submit(each.run, steps) for each in populations]
    return gather(futures, desc="cavity", unit="population")


def fit(task: Task, populations: int = 2) -> Cavity:
    count = integer("populations", populations, minimum=2)
    channel = compiled(task.net)
    sites, units = kinds(channel, task.rows).values(), channel.units
    features = sum(k.copies * k.channels for k in sites) * (10 * units + 2 * channel.width)
    floats = count * task.rows * (20 * task.rows + features)
    fits_in_memory("The cavity method", floats, "use fewer points, or fc.sample")
    with one_blas_thread():
        plan = Plan(task, felt_directions(task))
    each = sum(k.copies * k.channels * max(plan.size, k.channels * units**2 / 4) for k in sites)
    room = KEPT - (0 if plan.basis is None else min(4 * plan.basis.size, KEPT // 2))
    capacity = max(int(room / each / count), 3)
    seeds = np.random.SeedSequence(task.seed).spawn(count)
    runs = [Population(plan, seed, capacity) for seed in seeds]
    with progress(total=0, desc="cavity", unit="step") as bar:
        for steps in LEGS:
            bar.total = count * steps
            runs = _advanced(runs, steps - runs[0].steps, task, bar)
            record = min((Record(runs, share * steps) for share in (0.35, 0.6)), key=Record.doubt)
            if record.suffices(plan):
                break
    found: dict[str, Any] = {"odds": np.mean([run.odds for run in runs], axis=0)}
    for name in plan.kinds:
        found[name] = np.vstack([kept.particles[name] for run in record.snapshots for kept in run])
        found[f"{name}_D"] = np.mean([run.D[name] for run in runs], axis=0)
        found[f"{name}_b"] = np.mean([run.b[name] for run in runs], axis=0)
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
    for name, shape in shapes.items():
        if np.shape(found.get(name, ())) != shape:
            raise ValueError(f"The cavity's {name!r} must have the shape {shape}; fit it again.")
    with one_blas_thread():
        return Cavity(task, plan, found)
