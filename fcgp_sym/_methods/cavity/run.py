"""Running the populations until they agree, and the error that is left."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._base.checks import fits_in_memory, integer
from ..._base.futures import gather
from ..._base.progress import progress
from ..._base.threads import one_blas_thread
from ..method import Task
from .plan import Plan, felt_directions
from .population import Population
from .result import Cavity, rms

KEPT = 4_200_000  # how many weights a result holds, at two bytes each
LEGS = (300, 400, 550, 750, 1000, 1400, 2000, 3000)  # the steps after which a run may stop


class _Progress(NamedTuple):
    """Root mean squares over the probes: of the channels' mean, of its standard error, and of its
    change from the first third of the runs to the last, beyond what that error explains."""

    size: float
    noise: float
    drift: float


def _progress(populations: list[Population]) -> _Progress:
    runs = [np.array([kept.mean for kept in each.settled()]) for each in populations]
    thirds = np.array([[part.mean(0) for part in np.array_split(run, 3)] for run in runs])
    batches = thirds.reshape(-1, thirds.shape[-1])
    noise = math.sqrt(np.mean(batches.var(0, ddof=1)) / len(batches))
    change = thirds[:, 2] - thirds[:, 0]
    drift = np.mean(change.mean(0) ** 2 - change.var(0, ddof=1) / len(runs))
    return _Progress(rms(batches.mean(0)), noise, math.sqrt(max(drift, 0)))


def _judge(result: Cavity, plan: Plan, last: _Progress) -> None:
    """Set the errors. The std's Monte Carlo error comes from the two halves of the particles."""
    halves = [result._estimate(plan.probes, "diagonal", half) for half in (0, 1)]
    mean, first = (np.mean(part, axis=0) for part in zip(*halves, strict=True))
    size, spread = rms(mean), rms(np.sqrt(first.clip(0)))
    gap = rms(np.diff([np.sqrt(variance.clip(0)) for _, variance in halves], axis=0)) / 2
    scale = size if plan.y.any() or last.size > 5 * last.noise else spread
    noise = {"mean": last.noise / (scale or 1), "std": gap / (spread or 1)}
    drift = last.drift / (scale or 1)
    result._kept["scales"] = np.array([size, spread])
    reaction = 0.0
    if "bulk" in plan.kinds:
        reaction = float(np.vdot(result._kept["bulk_D"], result._training["bulk"]))
    theory = 0.004 + 0.006 * min(reaction, 1)
    result.info["monte_carlo"] = noise
    result.info["error"] = {
        "mean": math.hypot(theory, 1.3 * noise["mean"], drift),
        "std": math.hypot(2 * theory, 1.3 * noise["std"], 2 * drift),
    }
    result._diag = f"drift {100 * drift:.1f} stdmc {100 * noise['std']:.1f} react {reaction:.2f} s/m {spread / (size or 1):.2f}"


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
            last = _progress(runs)
            error, size = last.noise, last.size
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
        _judge(result, plan, last)
    result.info |= {
        "leaders": plan.kinds["leaders"].channels if "leaders" in plan.kinds else 0,
        "steps": steps,
        "step_size": {name: some.step for name, some in runs[0].particles.items()},
        "particles": {name: len(found[name]) for name in plan.kinds},
    }
    return result


def restore(task: Task, found: dict[str, Any], populations: int = 2) -> Cavity:
    return Cavity(task, Plan(task, found["basis"]), found)


def seconds(task: Task) -> float:
    return 5 + 150 * (task.rows / 1000) ** 2.5
