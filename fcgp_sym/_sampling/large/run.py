"""A run of a large network that chooses its own length, and measures the bias of its step.

Chains start from the prior, and warm up until the loss stops changing. Some draws are then made
with half the step and half the rounding, from which ``verdict`` measures the bias. A clear bias
halves the step, and a clear drift drops the first half of the run. The error is two standard errors
from the scatter between the chains, with the bias and the drift added in quadrature.
"""

import math
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from ..._base.progress import progress
from ..._base.resources import cpu_count
from ..._codegen.network import Tensors
from ..diagnostics import SIGMAS, complaints
from ..draws import Draws, draws_of
from ..enough import Aim, shortfall
from ..likelihood import Likelihood
from ..rounded.target import CODES, Rounded, bytes_kept
from ..target import Target, part, without
from .chains import Chains, some_of
from .verdict import Bias, Verdict, judge, memory

# These set the cost of a run, and not what it converges to.
_LARGE = 2**37  # the number of weights times the work of a gradient
ROUGH = Aim(mean=0.06, std=0.08, probability=0.025)  # what a run settles for, once it has spent:
_WORK, _BYTES = 4e10, 40e6  # so many numbers handled, or so much room for its draws
_CHAINS = 4  # the fewest
_FIRST, _FEWEST = 18, 6  # draws of each chain, in the first stage and in any
_DEAR = 2**27  # numbers handled in one gradient
_STRIDES, _MEMORY = (4, 96), 0.3  # steps from one draw to the next, and their correlation
_MOST_HALVINGS, _MOST_FILES = 4, 10


def is_large(target: Target) -> bool:
    """Whether an accept step would cost too much, and whole draws would take too much room."""
    return target.size * target.work >= _LARGE


def large_run(
    likelihood: Likelihood,
    aim: Aim,
    deadline: float,
    executor: Executor | None,
    chains: int | None = None,
    step_size: float | None = None,
) -> Draws:
    """Sample until the errors meet the aim, or meet a rougher one where that would cost too much.

    Without an executor the chains share the processors, on threads.
    """
    if chains is None:
        # A chain can keep its leading units for long, so more are better while warm-ups are cheap.
        chains = 2 * _CHAINS if likelihood.work < _DEAR else _CHAINS
    if chains < _CHAINS:
        raise ValueError(
            f"chains must be at least {_CHAINS} here, as errors come from their scatter."
        )
    if not likelihood.size:
        raise ValueError('net is linear in its weights, so no chain need move; pass method="auto".')
    target = Rounded.of(likelihood)
    threads = ThreadPoolExecutor(min(chains, cpu_count()))
    with threads, progress(desc="sampling", unit="step") as bar:
        run = _Run(Chains(target, chains, step_size, executor or threads), aim, deadline, bar)
        return run.finished(refines=step_size is None)


class _Run:
    """It grows in stages. A sixth of each stage's draws are made with half the step."""

    def __init__(self, chains: Chains, aim: Aim, deadline: float, bar: tqdm) -> None:
        self._chains, self._aim, self._deadline, self._bar = chains, aim, deadline, bar
        names = ("mean", "std", "probability")
        self._rough = replace(aim, **{q: max(getattr(aim, q), getattr(ROUGH, q)) for q in names})
        self._stride, self._halvings, self._stages = _STRIDES[0], 0, 0
        self._warmed = chains.warm(bar, (time.monotonic() + deadline) / 2)
        self._warmup = chains.steps // len(chains.chains)

    def _judged(self, kept: Tensors, moving: bool = False) -> Verdict:
        target = self._chains.target
        return judge(part(kept, "watch"), target.temperature, target.task.centred, moving)

    def _stage(self, draws: int) -> None:
        """The short steps of two stages come together, since a bias takes some steps to go.

        They also come first if all were dropped, so that the clock does not leave a run without.
        """
        steps = self._chains.kept.get("watch/steps")
        none_short = steps is not None and steps.min() == 0.5**self._halvings
        parts = [(draws - draws // 6, self._halvings), (draws // 6, self._halvings + 1)]
        for count, halvings in parts[:: -1 if self._stages % 2 or none_short else 1]:
            self._chains.extend(count, self._stride, halvings, self._bar, self._deadline)
        self._stages += 1
        if _FIRST <= draws <= len(self._chains):
            found = memory(self._chains.kept["watch/means"][:, -draws:].astype(float))
            longer = math.log(_MEMORY) / math.log(np.clip(found, _MEMORY, 0.75))
            self._stride = min(round(self._stride * longer), _STRIDES[1])

    def _lacking(self, verdict: Verdict) -> float:
        """How many times as long as this one the run must be."""
        chains, noise = self._chains, verdict.noise
        if not noise["mixed"]:
            return 2
        spent = max(
            chains.steps * chains.target.work / _WORK,
            bytes_kept(without(chains.kept, "watch")) / _BYTES,
        )
        return max(self._rough.excess(noise) ** 2, min(self._aim.excess(noise) ** 2, 1 / spent))

    def _too_large(self, biases: dict[str, Bias], verdict: Verdict, share: float) -> bool:
        """Whether a bias is clearly over that share of the error that the run will end with."""
        for name, error in verdict.noise["error"].items():
            final = np.clip(error, getattr(self._aim, name), getattr(self._rough, name))
            if biases[name].exceeds(share * final):
                return True
        return False

    def finished(self, refines: bool) -> Draws:
        """Draws with a clear bias are dropped, unless the time runs out before better ones come."""
        chains, draws = self._chains, _FIRST
        dropped: list[Draws] = []
        while True:
            self._stage(draws)
            verdict, count = self._judged(chains.kept), len(chains)
            if time.monotonic() > self._deadline:
                results = [self._result(chains.kept, settled=False), *dropped]
                return min(results, key=lambda result: self._rough.excess(result.info))
            lacking, places = self._lacking(verdict), np.arange(count)
            refines = refines and self._halvings < _MOST_HALVINGS
            if aged := chains.aged():
                places = places[count // 2 :]
            elif refines and self._too_large(verdict.step, verdict, 1 / SIGMAS):
                self._halvings += 1
                places = np.flatnonzero(chains.kept["watch/steps"][0] <= 0.5**self._halvings)
            elif self._too_large(verdict.drift, verdict, 1):
                places = places[count // 2 :]
            elif lacking <= 1:
                return self._result(chains.kept, settled=True)
            elif bytes_kept(chains.kept) > _MOST_FILES * _BYTES:
                places, self._stride = places[::2], 2 * self._stride
            if len(places) < count:
                dropped = [] if aged else [self._result(chains.kept, settled=False)]
                chains.kept = some_of(chains.kept, places)
                draws = max(count - len(places), _FIRST)
            else:
                draws = max(math.ceil(count * min(1.03 * lacking - 1, 1.5)), _FEWEST)

    def _thinned(self, kept: Tensors) -> Tensors:
        """As few draws as fit in the room for them, or as many more as the errors need."""
        count = kept[CODES].shape[1]
        allowed = max(1, 1.1 * self._rough.excess(self._judged(kept).noise))
        fewer = max(int(count * _BYTES / bytes_kept(without(kept, "watch"))), _FEWEST)
        while fewer < count:
            some = some_of(kept, np.linspace(0, count - 1, fewer).round().astype(int))
            if self._rough.excess(self._judged(some).noise) <= allowed:
                return some
            fewer = math.ceil(1.1 * fewer)
        return kept

    def _result(self, kept: Tensors, settled: bool) -> Draws:
        chains, some = self._chains, self._thinned(kept)
        noise = self._judged(some, moving=chains.aged()).noise
        verdict = self._judged(kept)._replace(noise=noise)
        result = draws_of(chains.target, "kinetic", without(some, "watch"))
        info, (count, draws) = result.info, some[CODES].shape
        info |= verdict.info | {"chains": count, "draws": draws, "warmup": self._warmup}
        info["seed"], info["gradients"] = chains.target.task.seed, chains.steps
        longest = float(kept["watch/steps"].max())
        info["step_size"] = longest * float(np.mean([chain.step for chain in chains.chains]))
        if not settled:
            info["out_of_time"] = True
        if kept["watch/steps"].min() == longest or not (self._warmed or self._stages > 1):
            # Nothing tells the bias of one step size, or the drift of chains that just set out.
            info["error"], info["mixed"] = dict.fromkeys(info["error"], math.inf), False
        info["warnings"] = complaints(info)
        if chains.aged():
            info["warnings"].append("Their loss is still changing.")
        info["settled"] = settled or (info["mixed"] and self._rough.excess(info) <= 1)
        if info["mixed"] and not info["settled"]:
            info["warnings"].append(shortfall(info))
        return result
