"""A network that is too wide to run, held against narrower copies of itself.

A copy has the same kernel, and the effects of its finite width are larger by the ratio of the
widths, or by its root if the channels' outputs have a mean. That is assumed to hold where they are
small: where the copy has more units than the data have points, and the fit does not strain its
weights. A copy serves in one of two ways:

- ``against_copy`` confirms the GP. That is the wide limit only if every weight below the readout
  belongs to a wide layer's own units: a shared weight, or a narrow layer, never averages out.
- ``as_copy`` stands for the network, with copies that grow fourfold until two agree.

Channels of unequal size have no copy, nor have those that two indices count. A very wide network of
those runs out of time. So does one under mean-field scaling whose copy cannot be heated (see
``_temperature``), because it has shared weights, classes, or no linear readout.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._base.errors import TooLargeError
from .._codegen.network import compiled
from .._formulas.structure.narrower import Narrower, narrower
from .._kernels.hidden import affordable
from .._kernels.kernel import source_of
from .._networks.network import Network
from .._posterior.posterior import Posterior
from .._posterior.task import MSE, Task
from .._sampling.draws import EVIDENCE_ERROR, Draws, annealed
from .._sampling.enough import Aim, default_setting, enough
from .._sampling.group import STAND_INS
from .._sampling.latent import Latent
from .._sampling.run import target_for
from .real import AIM, gaps, sampled
from .table import fit

_NARROWEST, _STEP = 64, 4  # the first copy's width, and the ratio of one width to the next
_MOST_STRAIN = 0.5
_ROUGHEST = 20  # a copy's run need be no rougher than this many times the aim
_MOST_WORK = 2**21  # numbers handled in one gradient, for a network that is run as it is
_LITTLE_WORK = 2**17  # and for one whose run takes seconds
_TIMED_FROM = 512


class Copy(NamedTuple):
    net: Network
    width: int
    about: Narrower

    @property
    def ratio(self) -> float:
        return min(self.about.ratios)

    @property
    def power(self) -> float:
        """Of 1/width, in its first effects: terms with a mean of their own have odd cumulants."""
        return 1 if self.about.centred else 0.5


@lru_cache(maxsize=32)
def copy_of(net: Network, width: int) -> Copy | None:
    if (found := narrower(net.layers, width, _STEP)) is None:
        return None
    hidden = net.layers.hidden and net.layers.hidden.weights.name
    copy = Network(found.formula, output=net.output, hidden=hidden, where=found.where)
    return Copy(copy, width, found)


def _width_for(count: float) -> int:
    """The first power of two that has so many units."""
    return max(_NARROWEST, 2 ** math.ceil(math.log2(max(count, 1))))


def _work(task: Task) -> int:
    model = compiled(task.net)
    return len(task.points) * model.program.width + 4 * model.size


def in_time(solve: Callable[[Task], object], task: Task, deadline: float) -> bool:
    """Whether a solve of cubic cost would end in time, as timed on ever more of the points."""
    count = _TIMED_FROM
    while count < len(task.points):
        start = time.monotonic()
        solve(task.first(count))
        now, growth = time.monotonic(), min(len(task.points) / count, 2) ** 3
        if now + growth * (now - start) > deadline:
            return False
        count *= 2
    return True


def wide_limit(task: Task, aim: Aim, deadline: float) -> Posterior:
    """The posterior at infinite width: the GP's, which for classes has to be sampled."""
    if task.loss == MSE:
        return fit("gp", task)
    target = Latent(task)
    post = enough(task, target, default_setting(target, "nuts"), aim, deadline)
    post.info["width"] = math.inf
    return post


def _prior_mean(net: Network, task: Task) -> np.ndarray:
    source = source_of(net)
    mean = source.mean(source.blocks(task.points))
    shape = (len(task.points), task.rows // len(task.points))
    return np.broadcast_to(mean, shape).reshape(-1, *net.output_shape)


def _load(limit: Posterior) -> float:
    """``u'Ku``: the squared length that the fit asks of weights of variance one."""
    task = limit._task
    fitted = limit._moments_at(task.points, False)[0].ravel() - _prior_mean(task.net, task).ravel()
    if isinstance(limit, Draws):
        return abs(float(limit._kept["draws/u"].mean(axis=(0, 1)).ravel() @ fitted))
    return abs(float(task.whitened(limit.discrepancy.ravel()) @ task.whitened(fitted))) / task.noise


def _has_limit(task: Task) -> bool:
    """Whether the network is wide, and tends to a Gaussian process whose kernel is at hand."""
    copy = copy_of(task.net, _width_for(len(task.points)))
    if copy is None or not (copy.about.centred or task.loss == MSE):
        return False
    return copy.about.self_averaging and not isinstance(task.net.layers.wide(), str)


def unstrained_width(limit: Posterior) -> int:
    """That of a copy whose effects are small, given the wide limit on the same data."""
    return _width_for(max(len(limit._task.points), _load(limit) / _MOST_STRAIN))


def near_limit(task: Task, aim: Aim, deadline: float) -> bool:
    """Whether the network is wide, with a limit of mean zero, and the data do not strain it."""
    copy = copy_of(task.net, _NARROWEST // _STEP)
    if copy is None or not (copy.about.centred and copy.about.self_averaging):
        return False
    if isinstance(task.net.layers.wide(), str) or not in_time(_modes, task, deadline):
        return False
    return _load(wide_limit(task, aim, deadline)) <= _MOST_STRAIN * copy.width * copy.ratio


def against_copy(task: Task, deadline: float) -> Posterior | None:
    """The wide limit, with the errors that a copy's gap to its own limit gives; or None.

    Large targets would strain the copy. For the quadratic loss they are scaled down, which lessens
    the copy's effects by the square of that factor. For classes the copy is made wider.
    """
    if not _has_limit(task) or not in_time(_modes, task, deadline):
        return None
    # A copy that confirms nothing was run in vain, so it must be far cheaper than a small network.
    least = 2 * _STEP if _work(task) <= _LITTLE_WORK else _STEP
    if (first := copy_of(task.net, _width_for(len(task.points)))) is None or first.ratio < least:
        return None
    limit = wide_limit(task, AIM.times(0.9), deadline)
    needed, width = _load(limit) / _MOST_STRAIN, _width_for(len(task.points))
    if task.loss != MSE:
        width = max(width, _width_for(needed))
    if (copy := copy_of(task.net, width)) is None:
        return None
    lessened = max(needed / width, 1)
    shrinks = (copy.ratio / lessened) ** copy.power
    if shrinks < least:
        return None
    own, own_limit, units = replace(task, net=copy.net), limit, 1.0
    if task.loss == MSE:
        excess = (task.targets - _prior_mean(task.net, task)) / math.sqrt(lessened)
        own = replace(own, targets=excess + _prior_mean(copy.net, task))
        own_limit = fit("gp", own)
        # The copy may have another prior mean, and an error is relative to the network's own mean.
        sizes = _size_of_mean(own_limit) * math.sqrt(lessened), _size_of_mean(limit)
        units = sizes[0] / sizes[1] if all(sizes) else 1
    aim = AIM.times(min(shrinks / 3, _ROUGHEST))
    run = sampled(own, copy.net, replace(aim, mean=aim.mean / units), deadline)
    found, errors = gaps(own_limit, run), _errors(run)
    found["mean"], errors["mean"] = units * found["mean"], units * errors["mean"]
    errors = {name: (found[name] + error) / shrinks for name, error in errors.items()}
    if task.loss == MSE:
        limit.info["error"] = errors
    else:
        _add(limit, errors)
    limit.info["copy"] = {"width": width, "gap": found["mean"], "factor": shrinks}
    return limit


def _size_of_mean(post: Posterior) -> float:
    mean = post._task.on_stand_ins(lambda points: post._moments_at(points, False)[0], STAND_INS)[1]
    return float(np.linalg.norm(mean))


def _modes(task: Task) -> object:
    return fit("gp", task) if task.loss == MSE else Latent(task)


def _errors(post: Posterior) -> dict[str, float]:
    own = (
        {"probability": post.info["probability_error"]} if "probability_error" in post.info else {}
    )
    return dict(post.info["error"]) | own


def _add(post: Posterior, errors: dict[str, float]) -> None:
    """Add errors from another cause to a result's own."""
    total = {name: math.hypot(own, errors[name]) for name, own in _errors(post).items()}
    if "probability" in total:
        post.info["probability_error"] = total.pop("probability")
    post.info["error"] = total


def _strain(run: Draws, copy: Copy) -> float:
    """The most that the data change a tensor's squared length, over its variance and the width."""
    rows = np.arange(0, run._count, math.ceil(run._count / affordable(copy.net, 0)))
    scales, draws = compiled(copy.net).scales, run._tensors(rows)
    moved = [
        abs(np.vdot(w, w) / len(w) / scales[name] ** 2 - w[0].size)
        for name, w in draws.items()
        if scales.get(name) and copy.width in w.shape[1:]
    ]
    return max(moved, default=0) / copy.width


def _temperature(copy: Copy, task: Task) -> float:
    """What a copy's loss is divided by.

    Under mean-field scaling the data strain a network of any width, and a copy far more. If all
    weights but the readout belong to narrowed units, dividing by the ratio of the widths makes each
    unit feel what one of the network's does. The copy's mean then fluctuates more by that ratio.
    """
    alike = len(set(copy.about.ratios)) == 1 and copy.about.self_averaging
    return copy.ratio if alike and task.loss == MSE and task.net.layers.has_readout else 1


def as_copy(task: Task, deadline: float) -> Draws | None:
    """The run of a copy so wide that the one before it agrees; None if the network can be run.

    Where the time or the memory runs out, this is the copy with the smallest error.
    """
    n = len(task.points)
    if _work(task) <= _MOST_WORK:
        return None
    if copy_of(task.net, _STEP * _width_for(n / _STEP)) is None:
        return None
    width, before, best = _NARROWEST, None, None
    while (copy := copy_of(task.net, width)) and copy.about.centred:
        aim = AIM.times(2 if before is None or _STEP * width < n else 0.8)
        try:
            run = sampled(task, copy.net, aim, deadline, heat := _temperature(copy, task))
        except TooLargeError:
            return best
        run.info |= {"width": width}
        run.info.pop("settled", None)  # that was for the copy alone
        found = dict.fromkeys(_errors(run), math.inf)
        if before is not None and width >= n and (heat > 1 or _strain(run, copy) <= _MOST_STRAIN):
            # What is left of a term in 1/width is a third of its change over the last step.
            found = {name: gap / (_STEP - 1) for name, gap in gaps(before, run).items()}
        _add(run, found)
        if best is None or AIM.excess(run.info) <= AIM.excess(best.info):
            best = run
        if time.monotonic() > deadline or AIM.excess(best.info) <= 1:
            return best
        before, width = run, _STEP * width
    return None


class _Evidence(NamedTuple):
    """A log evidence with its error, at the value ``x`` of the small parameter."""

    x: float
    value: float
    error: float


def _annealed_copy(post: Posterior, copy: Copy, deadline: float, error: float) -> _Evidence:
    task = post._task
    if not copy.about.centred:
        shift = _prior_mean(copy.net, task) - _prior_mean(task.net, task)
        task = replace(task, targets=task.targets + shift)
    target = target_for(task, copy.net, "nuts")
    if isinstance(post, Draws) and post._target.temperature > 1:
        target.temperature = _temperature(copy, task)
    return _Evidence(copy.width**-copy.power, *annealed(target, deadline, error))


def evidence(post: Posterior, deadline: float) -> tuple[float, float]:
    """The log evidence of ever wider copies, continued to the network's width; and its error.

    The line goes through the wide limit if there is one, and else through the copy before. The
    error has the last change of the result, beside the Monte Carlo error.
    """
    task, anchor = post._task, None
    width, value, error = _width_for(len(task.points)), math.nan, math.inf
    if "copy" in post.info:
        width = unstrained_width(post)
        own = (
            annealed(post._target, deadline)
            if isinstance(post, Draws)
            else (post._log_evidence(), 0)
        )
        anchor, value = _Evidence(0, *own), own[0]
    try:
        while copy := copy_of(task.net, width):
            x, wanted = width**-copy.power, (width * copy.ratio) ** -copy.power
            share = 1.0 if anchor is None else (wanted - anchor.x) / (x - anchor.x)
            found = _annealed_copy(post, copy, deadline, EVIDENCE_ERROR / (2 * abs(share)))
            if anchor is None:
                value = found.value
            elif math.isfinite(found.error):
                value, before = share * found.value + (1 - share) * anchor.value, value
                error = math.hypot(share * found.error, (1 - share) * anchor.error, value - before)
            if error <= 2 * EVIDENCE_ERROR or time.monotonic() > deadline:
                return value, error
            if anchor is None or anchor.x:
                anchor = found
            width *= _STEP
        whole = annealed(target_for(task, task.net, "nuts"), deadline)
    except TooLargeError:
        if math.isnan(value):
            raise
        return value, error
    return whole if whole[1] <= error else (value, error)
