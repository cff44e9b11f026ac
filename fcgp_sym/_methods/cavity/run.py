"""Running the populations until they agree, and the error that is left."""

from typing import Any

import numpy as np

from ..._base.checks import fits_in_memory, integer
from ..._base.futures import gather
from ..._base.progress import progress
from ..._base.threads import one_blas_thread
from ..method import Task
from .plan import Plan, felt_directions
from .population import Population
from .result import Cavity

KEPT = 4_200_000  # how many weights a result holds, at two bytes each
LEGS = (300, 400, 550, 750, 1000, 1400, 2000, 3000)  # the steps after which a run may stop


def _monte_carlo(populations: list[Population]) -> tuple[float, float]:
    """The mean's standard error on the probes, and its size, both as root mean squares.

    The error comes from three stretches of each run, so it takes in any drift that is left.
    """
    runs = [np.array([kept.mean for kept in each.settled()]) for each in populations]
    batches = np.array([part.mean(0) for run in runs for part in np.array_split(run, 3)])
    error = np.sqrt(np.mean(batches.var(0, ddof=1)) / len(batches))
    return float(error), float(np.sqrt(np.mean(batches.mean(0) ** 2)))


def _advanced(populations: list[Population], steps: int, task: Task, bar: Any) -> list[Population]:
    if task.executor is None:
        return [each.run(steps, bar.update) for each in populations]
    futures = [task.executor.submit(each.run, steps) for each in populations]
    return gather(futures, desc="cavity", unit="population")


def fit(task: Task, populations: int = 2) -> Cavity:
    count = integer("populations", populations, minimum=2)
    fits_in_memory("The cavity method", 40 * count * task.rows**2, "use fewer points")
    with one_blas_thread():
        plan = Plan(task, felt_directions(task))
    kinds, units = plan.kinds.values(), plan.channel.units
    each = sum(k.copies * k.channels * max(plan.size, k.channels * units**2 / 4) for k in kinds)
    room = KEPT - (0 if plan.basis is None else min(4 * plan.basis.size, KEPT // 2))
    capacity = max(int(room / each / count), 3)
    seeds = np.random.SeedSequence(task.seed).spawn(count)
    runs = [Population(plan, seed, capacity) for seed in seeds]
    scale, before = 0.2 * float(np.sqrt(np.mean(plan.y**2) + plan.noise)), np.inf
    with progress(total=0, desc="cavity", unit="step") as bar:
        for steps in LEGS:
            bar.total = count * steps
            runs = _advanced(runs, steps - runs[0].steps, task, bar)
            error, size = _monte_carlo(runs)
            full = len(runs[0].settled()) == capacity
            if error <= min(0.006 + steps / 2e5, 0.012) * max(size, scale) or (
                full and error > 0.9 * before
            ):
                break
            before = error if full else np.inf
    found: dict[str, Any] = {"theta": float(np.mean([run.theta for run in runs]))}
    for name in plan.kinds:
        found[name] = np.vstack([kept.particles[name] for run in runs for kept in run.settled()])
        found[f"{name}_D"] = np.mean([run.D[name] for run in runs], axis=0)
        found[f"{name}_b"] = np.mean([run.b[name] for run in runs], axis=0)
    with one_blas_thread():
        result = Cavity(task, plan, found | {"basis": plan.basis})
    noise = error / size if task.targets.any() and size else 0.0
    result.info |= {
        "steps": steps,
        "step_size": {name: some.step for name, some in runs[0].particles.items()},
        "monte_carlo": {"mean": noise},
        "error": {"mean": 0.01 + 2 * noise, "std": 0.02 + 4 * noise},
    }
    rs = np.array([[p.mean(0) for p in np.array_split(np.array([kept.mean for kept in each.settled()]), 3)] for each in runs]); rms = lambda v: float(np.sqrt(np.mean(v**2)))
    result._diag = f"drift {100*rms((rs[:,2]-rs[:,0]).mean(0))/size:.1f} between {50*rms(rs[0].mean(0)-rs[1].mean(0))/size:.1f}"
    return result


def restore(task: Task, found: dict[str, Any], populations: int = 2) -> Cavity:
    return Cavity(task, Plan(task, found["basis"]), found)


def seconds(task: Task) -> float:
    return 5 + 150 * (task.rows / 1000) ** 2.5
