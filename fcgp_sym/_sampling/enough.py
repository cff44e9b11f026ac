"""A run that chooses its own length: until it has mixed and meets an aim, or its time is spent."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._base.checks import fits_in_memory
from .._base.errors import TooLargeError
from .._base.progress import progress
from .._base.resources import free_memory
from .._posterior.task import Task
from .diagnostics import MOST_RANKED, complaints
from .draws import Draws
from .likelihood import Likelihood
from .run import FEWEST_CHAINS, Run, Setting, floats_kept, target_for, together
from .target import Target

# These set the cost of a run, and not what it converges to.
WARMUP = {"gibbs": 40, "nuts": 80, "langevin": 40}
_FEWEST_MOVES, _MOST_MOVES = 50, 2**24
_MOST_FLOATS, _FEWEST_KEPT = 10**8, 25  # numbers that the draws may hold, and draws of each chain
_MOST_THINNING = 4
_CHEAP = 10**10  # numbers handled
_NEARLY_MIXED, _APART = 1.2, 1.5  # R-hat
_WALKING = 0.15  # effective draws for each move
_PATIENCE, _LADDERS = 400, 8
_FEWEST_CLIMBERS = 16  # a target that allows fewer is too large to temper


@dataclass(frozen=True)
class Aim:
    """The largest errors, as in ``info["error"]``, and the least effective sample size and draws.

    For classes, the probabilities come first. The mean logits, which can be small beside their
    spread, are held to twice their aim, and to the aim itself where that is cheap.
    """

    mean: float = math.inf
    std: float = math.inf
    probability: float = math.inf
    ess: float = 400
    draws: int = 400

    def excess(self, info: dict) -> float:
        """The largest of a result's errors over its aim."""
        error = info["error"]
        first = error["mean"] / self.mean
        if "probability_error" in info:
            first = max(first / 2, info["probability_error"] / self.probability)
        return max(first, error["std"] / self.std)

    def times(self, factor: float) -> "Aim":
        """With errors that much larger, and as much shorter a run."""
        errors = {name: factor * getattr(self, name) for name in ("mean", "std", "probability")}
        fewer = max(factor, 1) ** 2
        return Aim(**errors, ess=self.ess / fewer, draws=math.ceil(self.draws / fewer))


def default_setting(target: Target, method: str) -> Setting:
    """Errors come from the scatter between chains, so there are several.

    Chains that move together are tuned on each other's moves too, and need half as many.
    """
    if (count := together(target, method)) > 1:
        return Setting(method, count, WARMUP[method] // 2, hasty=True)
    return Setting(method, FEWEST_CHAINS, WARMUP[method], hasty=True)


def enough(
    task: Task, target: Target, setting: Setting, aim: Aim, deadline: float, *, free: bool = True
) -> Draws:
    """Lengthen the run by what its errors ask for. ``deadline`` is on the monotonic clock.

    Chains that are far from mixed are still warming up, and their draws are dropped. If three times
    the length brings them no nearer, they are stuck in separate modes: a ``free`` run then turns
    from Gibbs to Hamiltonian chains, and from those to tempered ones if the target is small.
    """
    fewest = 3 * _FEWEST_KEPT * setting.chains * floats_kept(target, setting.method)
    fits_in_memory("The draws of a run", fewest, "use a smaller network")
    run = Run(target, setting, task.executor)
    moves, before = _first_length(setting, aim), math.inf
    dropped: list[Draws] = []
    room = min(_MOST_FLOATS, free_memory() // 32)
    with progress(desc="sampling", unit="draw") as bar:
        while True:
            each = run.setting.chains * floats_kept(run.target, run.setting.method)
            most = max(room // each, _FEWEST_KEPT)
            in_time = run.extend(moves, bar, deadline, most)
            result = run.result()
            info = result.info
            lacking = _lacking(info, aim, run.work)
            if info["mixed"] and lacking <= 1 and in_time:
                return result
            # Once the draws that fit in memory are far apart, a longer run gains little.
            full = info["mixed"] and moves > _MOST_THINNING * most
            if not in_time or full or moves > _MOST_MOVES:
                return _best([result, *dropped], aim, run.hurried, "memory" if full else "time")
            apart = info["rhat"] ** 2 - 1
            gain = 2 if _walks(run, info, moves) and run.lengthen() else 1
            if info["mixed"]:
                moves, before = math.ceil(moves * np.clip(1.15 * lacking / gain, 1.25, 6)), math.inf
                continue
            stuck = apart > before / 2 and (moves >= _PATIENCE or info["rhat"] > _NEARLY_MIXED)
            if stuck and (other := _stronger(task, run, free)):
                dropped, run = [result], other
                moves, before = _first_length(run.setting, aim), math.inf
                continue
            if info["rhat"] > _NEARLY_MIXED or stuck:
                dropped = [min([result, *dropped], key=lambda each: each.info["rhat"])]
                run.warm_again(min(moves // 2, _PATIENCE))
            moves, before = 3 * moves, apart


def _lacking(info: dict, aim: Aim, work: float) -> float:
    """How many times as long as this one a run must be to meet the aim."""
    needed = max(aim.excess(info) ** 2, aim.ess / info["ess"])
    for_mean = (info["error"]["mean"] / aim.mean) ** 2
    return max(needed, for_mean) if for_mean * work < _CHEAP else needed


def _walks(run: Run, info: dict, moves: int) -> bool:
    """Whether the chains walk at random, and so gain twice as much a step from longer moves."""
    slow = info["ess"] < _WALKING * min(info["chains"] * moves, MOST_RANKED)
    return slow and info["rhat"] < _APART and not run.setting.tempered


def _first_length(setting: Setting, aim: Aim) -> int:
    return max(math.ceil(aim.draws / setting.chains), _FEWEST_MOVES)


def _stronger(task: Task, run: Run, free: bool) -> Run | None:
    target, setting = run.target, run.setting
    if setting.method == "gibbs" and free:
        assert isinstance(target, Likelihood)
        try:
            target = target_for(task, target.net, "nuts")
        except TooLargeError:
            return None
        return Run(target, default_setting(target, "nuts"), task.executor)
    worth_tempering = not target.convex and target.climbers >= _FEWEST_CLIMBERS
    if setting.method == "nuts" and not setting.tempered and worth_tempering:
        chains = min(setting.chains, _LADDERS) if free else setting.chains
        return Run(target, replace(setting, chains=chains, tempered=True), task.executor)
    return None


def _best(results: list[Draws], aim: Aim, hurried: bool, limit: str) -> Draws:
    """The nearest to mixed, with a warning if it has not met the aim."""
    best = min(results, key=lambda each: (not each.info["mixed"], each.info["rhat"]))
    info = best.info
    info["out_of_time"] = limit == "time"
    if hurried and not info["mixed"] and len(results) == 1:
        # Chains that are still on their way from the prior agree, and tell nothing of the error.
        info["error"] = dict.fromkeys(info["error"], math.inf)
    info["warnings"] = complaints(info)
    if info["mixed"] and aim.excess(info) > 1:
        info["warnings"].append(shortfall(info, limit))
    return best


def shortfall(info: dict, limit: str = "time") -> str:
    """The warning of a result that has missed its aim."""
    mean, std = (100 * info["error"][name] for name in ("mean", "std"))
    way_out = "Raise seconds." if limit == "time" else "Average several seeds."
    if math.isinf(mean):
        return f"The run ran out of {limit} too early to measure its error. {way_out}"
    return (
        f"The run ran out of {limit} with errors of up to {mean:.2g}% in the mean and {std:.2g}% "
        f"in the standard deviation. {way_out}"
    )
