"""Independent chains, side by side on threads or on an executor, and their draws so far."""

import math
import time
from concurrent.futures import Executor

import numpy as np
from tqdm import tqdm

from ..._base.futures import gather
from ..._codegen.network import Tensors, require_finite
from ..rounded.target import CODES, Rounded
from .chain import COOLING, Chain, advanced

_PROBES = 128
_PIECE = 10**9  # numbers that a chain handles between two looks at the run: about a second
_FEWEST_STEPS = 4


class Chains:
    """``kept`` holds the draws by (chain, draw, ...), with the series that are watched."""

    def __init__(self, target: Rounded, count: int, step: float | None, executor: Executor) -> None:
        model, frame = target.exact.model, target.frame
        weights = model.prior(np.random.default_rng(0))
        points = target.task.on_stand_ins(
            lambda X: require_finite(model.outputs(weights, frame.points(X))), _PROBES
        )[0]
        seeds = np.random.SeedSequence([target.task.seed, 3]).spawn(count)
        self.target, self._executor = target, executor
        probes = frame.points(points)
        self.chains = [Chain(target, probes, seed, step) for seed in seeds]
        self._piece = max(int(_PIECE / target.work), _FEWEST_STEPS)
        self.kept: Tensors = {}

    def __len__(self) -> int:
        """The number of draws of each chain."""
        return self.kept[CODES].shape[1] if self.kept else 0

    @property
    def steps(self) -> int:
        return sum(chain.steps for chain in self.chains)

    def _advance(self, method: str, deadline: float, *arguments: int) -> list[Tensors]:
        until = time.time() + deadline - time.monotonic()  # a clock that all workers share
        futures = [
            self._executor.submit(advanced, chain, method, until, *arguments)
            for chain in self.chains
        ]
        replies = gather(futures, desc="chains", unit="chain")
        self.chains = [chain for chain, _ in replies]
        return [found for _, found in replies]

    def warm(self, bar: tqdm, deadline: float) -> bool:
        """Go on until the loss has stopped changing; returns whether there was the time."""
        settled = False
        while not settled:
            self._advance("warm", deadline, min(self._piece, COOLING // 2))
            bar.update(self.steps - bar.n)
            settled = self._settled()
            if time.monotonic() > deadline:
                break
        for chain in self.chains:
            chain.follow(self.chains)
        return settled

    def _settled(self) -> bool:
        """Whether the loss was steady over the last third of the steps."""
        done = min(len(chain.losses) for chain in self.chains)
        if done < 2 * COOLING:
            return False
        last = np.array([chain.losses[done - done // 6 * 2 : done] for chain in self.chains])
        return steady(*np.hsplit(last, 2))

    def aged(self) -> bool:
        """Whether the loss has moved on since the warm-up, as it does when a unit comes to lead."""
        steps = self.kept["watch/steps"][0]
        losses = self.kept["watch/loss"][:, steps == steps.max()]
        third = losses.shape[1] // 3
        return third > 1 and not steady(losses[:, :third], losses[:, -third:])

    def extend(self, draws: int, stride: int, halvings: int, bar: tqdm, deadline: float) -> None:
        """So many more draws of each chain, as far as the time allows, and at least one in all."""
        each = math.ceil(self._piece / (stride * 2**halvings))
        while draws > 0 and (time.monotonic() < deadline or not self.kept):
            found = self._advance("draw", deadline, min(each, draws), stride, halvings)
            made = min(len(own[CODES]) for own in found)
            new = {key: np.stack([own[key][:made] for own in found]) for key in found[0]}
            new["watch/steps"] = np.full((len(found), made), 0.5**halvings)
            old = self.kept or {key: array[:, :0] for key, array in new.items()}
            self.kept = {key: np.concatenate([old[key], new[key]], axis=1) for key in new}
            draws -= made
            bar.update(self.steps - bar.n)


def steady(before: np.ndarray, now: np.ndarray) -> bool:
    """Whether the chains' mean loss has changed by less than one chain's loss fluctuates."""
    return bool(abs(now.mean() - before.mean()) <= np.sqrt(now.var(axis=1, ddof=1).mean()))


def some_of(kept: Tensors, draws: np.ndarray) -> Tensors:
    """Those draws of each chain."""
    return {key: np.ascontiguousarray(array[:, draws]) for key, array in kept.items()}
