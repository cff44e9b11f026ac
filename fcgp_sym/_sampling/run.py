"""A run: groups of chains that draw for as long as they are told to, here or on an executor."""

import math
import pickle
import time
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
from tqdm import tqdm

from .._base.checks import choice, fits_in_memory
from .._base.futures import gather
from .._codegen.network import Tensors, compiled, require_finite
from .._networks.network import Network
from .._posterior.task import MSE, Task
from .diagnostics import complaints, diagnose
from .draws import Draws, draws_of
from .gibbs import Gibbs
from .group import STAND_INS, WATCHED, Group, advanced, kept_shapes, packed
from .hamiltonian import Hamiltonian, Tempered
from .langevin import Langevin
from .likelihood import Likelihood, likelihood
from .sampler import OVERHEAD, Sampler
from .target import Target, part, without

SAMPLERS = ("gibbs", "nuts", "kinetic", "langevin")
FEWEST_CHAINS, _MOST_TOGETHER = 4, 32


@dataclass(frozen=True)
class Setting:
    """How to sample. ``thin`` and ``step_size`` are as in ``sample``.

    ``hasty`` starts with short trajectories, for a run that will lengthen them if it must.
    """

    method: str
    chains: int
    warmup: int
    thin: int | None = None
    step_size: float | None = None
    tempered: bool = False
    hasty: bool = False


def sampler_for(net: Network, method: object, loss: str) -> str:
    """The sampler's name, with "auto" settled."""
    method, model = choice("method", method, ["auto", *SAMPLERS]), compiled(net)
    nonlinear = [name for name in model.shapes if name not in model.linear]
    if method == "gibbs" and loss != MSE:
        raise ValueError('method="gibbs" needs loss="mse"; pass method="nuts" or "langevin".')
    if method == "gibbs" and nonlinear:
        raise ValueError(
            'method="gibbs" needs a formula that is linear in each weight tensor, and this one is '
            f'not linear in {", ".join(nonlinear)}; pass method="nuts" or "langevin".'
        )
    if method == "auto":
        return "nuts" if nonlinear or loss != MSE else "gibbs"
    return method


def target_for(task: Task, net: Network, method: str) -> Likelihood:
    """What a sampler runs on. This refuses, before anything is allocated, what cannot fit."""
    net.layers.require_gaussian("Sampling the posterior")
    model = compiled(net)
    if not any(model.scales.values()):
        raise ValueError("net has nothing to sample; give some weights a positive variance.")
    # Gibbs compresses a tensor to what the data see, and then checks the size of that.
    floats = 8 * model.size
    if method != "gibbs":
        floats = 80 * model.size + 8 * len(task.points) * model.program.width
    fits_in_memory("Sampling net on X", floats, "use a smaller network or fewer points")
    require_finite(model.outputs(model.prior(np.random.default_rng(task.seed)), task.points))
    return likelihood(task, net) if method in ("nuts", "kinetic") else Likelihood(task, net)


def together(target: Target, method: str) -> int:
    """How many chains to move in one array operation: enough to outweigh Python's overhead."""
    count = int(8 * OVERHEAD / target.work)
    return (
        int(np.clip(count, FEWEST_CHAINS, _MOST_TOGETHER)) if method == "nuts" and count > 1 else 1
    )


def _sampler(target: Target, setting: Setting, count: int, rng: np.random.Generator) -> Sampler:
    if setting.method == "nuts":
        kind = Tempered if setting.tempered else Hamiltonian
        return kind(target, rng, setting.warmup, count, setting.hasty)
    assert isinstance(target, Likelihood)
    if setting.method == "gibbs":
        return Gibbs(target, rng, setting.warmup)
    return Langevin(target, rng, setting.warmup, setting.thin, setting.step_size)


def floats_kept(target: Target, method: str) -> int:
    """For one draw, with its conditional means and the series that are watched."""
    own = sum(map(math.prod, kept_shapes(target, method).values())) * (1 + (method == "gibbs"))
    return own + 4 * (WATCHED + STAND_INS) * math.prod(target.task.net.output_shape)


class Run:
    """The chains, in groups that know nothing of each other, and their draws so far."""

    def __init__(self, target: Target, setting: Setting, executor: Executor | None) -> None:
        self.target, self.setting, self._executor = target, setting, executor
        groups = math.ceil(setting.chains / together(target, setting.method))
        groups = max(groups, 1 + setting.tempered)  # a group's ladders share their start
        counts = [len(some) for some in np.array_split(range(setting.chains), groups) if len(some)]
        seeds = np.random.SeedSequence([target.task.seed, setting.tempered]).spawn(len(counts))
        self._groups = [
            Group(partial(_sampler, target, setting, count, np.random.default_rng(seed)))
            for count, seed in zip(counts, seeds, strict=True)
        ]
        self._pieces: list[list[Tensors]] = [[] for _ in counts]
        self._stride, self._warmup = 1, setting.warmup

    @property
    def hurried(self) -> bool:
        """Whether the clock ended a warm-up."""
        return any(group.hurried for group in self._groups)

    @property
    def work(self) -> float:
        return sum(group.sampler.work for group in self._groups)

    def _lengths(self) -> list[int]:
        return [sum(piece["watch/means"].shape[1] for piece in own) for own in self._pieces]

    def warm_again(self, warmup: int) -> None:
        """Count all moves so far as warm-up, and add some more."""
        self._warmup += min(self._lengths()) * self._stride + warmup
        self._pieces = [[] for _ in self._groups]
        for group in self._groups:
            group.sampler.warm_again(warmup)
            group.forget()

    def lengthen(self) -> bool:
        """Make each move go twice as far, if the sampler can; returns whether it did."""
        return all([group.sampler.lengthen() for group in self._groups])  # noqa: C419

    def extend(
        self, moves: int, bar: tqdm, deadline: float = math.inf, most: float = math.inf
    ) -> bool:
        """Go on until each chain has made so many draws; returns whether there was the time.

        Past ``most`` draws, only every other one is kept. A warm-up gets half of the time left.
        """
        while moves // self._stride > most:
            self._stride *= 2
            self._pieces = [[_halved(_joined(own))] if own else [] for own in self._pieces]
        draws, warm_by = moves // self._stride, (time.monotonic() + deadline) / 2
        floats = 3 * self.setting.chains * draws * floats_kept(self.target, self.setting.method)
        fits_in_memory("Keeping these draws", floats, "lower draws, raise thin")
        thin = self._stride * (1 if self.setting.method == "langevin" else self.setting.thin or 1)
        bar.total = self.setting.chains * draws
        while behind := {at: draws - n for at, n in enumerate(self._lengths()) if n < draws}:
            if time.monotonic() > deadline and min(self._lengths()):
                return False
            # Only the draws that all chains have made count, so the one that lags goes first.
            if self._executor is None:
                at = min(behind, key=lambda at: (-behind[at], self._groups[at].sampler.work))
                behind = {at: behind[at]}
            self._advance(behind, thin, warm_by, deadline)
            bar.update(self.setting.chains * min(self._lengths()) - bar.n)
        return not self.hurried

    def _advance(self, behind: dict[int, int], thin: int, warm_by: float, deadline: float) -> None:
        now = time.monotonic()
        limits = (thin, warm_by - now, deadline - now)
        if self._executor is None:
            found = [self._groups[at].advance(draws, *limits) for at, draws in behind.items()]
        else:
            futures = [
                self._executor.submit(advanced, packed(self._groups[at]), draws, *limits)
                for at, draws in behind.items()
            ]
            found, replies = [], gather(futures, desc="chains", unit="group")
            for at, (group, piece) in zip(behind, replies, strict=True):
                self._groups[at] = pickle.loads(group)
                found.append(piece)
        for at, piece in zip(behind, found, strict=True):
            self._pieces[at] += [piece] if piece else []

    def _gathered(self, draws: int) -> Tensors:
        """So many draws of all chains. The pieces become views of these, one array at a time."""
        kept, ends = {}, np.cumsum([group.sampler.count for group in self._groups])
        for key in list(self._pieces[0][0]):
            own = [np.hstack([piece.pop(key) for piece in pieces]) for pieces in self._pieces]
            # One layout wherever the pieces were made, since the layout sets the order of sums.
            kept[key] = np.ascontiguousarray(np.concatenate([array[:, :draws] for array in own]))
        rows = map(slice, [0, *ends], ends)
        self._pieces = [[{key: array[some] for key, array in kept.items()}] for some in rows]
        return kept

    def result(self) -> Draws:
        """The draws so far, with their diagnostics. No warning is issued."""
        target, draws = self.target, min(self._lengths())
        kept = self._gathered(draws)
        found = without(kept, "watch")
        hidden = [group.totals(draws) for group in self._groups]
        for name in hidden[0]:
            found[f"hidden/{name}"] = _stacked(name, [own[name] for own in hidden])
        result = draws_of(target, self.setting.method, found)
        task, info = target.task, result.info
        info |= {"chains": self.setting.chains, "draws": draws, "warmup": self._warmup}
        info["seed"] = task.seed
        with np.errstate(all="ignore"):
            info |= diagnose(part(kept, "watch"), target.temperature, task.centred)
        reports = [group.sampler.report() for group in self._groups]
        for key, value in reports[0].items():
            each = [report[key] for report in reports]
            info[key] = value if isinstance(value, dict) else float(np.mean(each))
        info["warnings"] = complaints(info)
        return result


def _joined(pieces: list[Tensors]) -> Tensors:
    return {key: np.concatenate([piece[key] for piece in pieces], axis=1) for key in pieces[0]}


def _halved(kept: Tensors) -> Tensors:
    return {key: array[:, ::2] for key, array in kept.items()}


def _stacked(name: str, arrays: list[np.ndarray]) -> np.ndarray:
    """The chains' totals of the hidden layer. The clock may have left them of unequal length."""
    if name == "spectra" or name.startswith("weights/"):
        return np.array([own[: min(map(len, arrays))] for own in arrays])
    if name == "sum":
        return np.array(np.broadcast_arrays(*arrays))
    widest = max(own.shape[1] for own in arrays)
    return np.array([np.pad(own, [(0, 0), (0, widest - own.shape[1])]) for own in arrays])
