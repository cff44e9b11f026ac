"""The large-data saddle point of any sum over channels.

The source minimises a convex functional, in which a channel enters through its order parameters:
its filters' overlaps with the teacher, their Gram matrix across it, and its other weights.

The source is solved on a cloud of nodes, and the solution then says what is wrong with them: a peak
that they miss, modes or a rule that are too coarse, or too few nodes. Each is mended in turn, until
there is nothing left or the work reaches its limit. What is left counts as an error.
"""

import math

import numpy as np

from .._base.errors import ConvergenceError
from .._base.progress import progress
from .._formulas.structure.layers import NO_SADDLE
from ._cloud import FIRST_NODES, Cloud, drawn, first_cloud
from ._features import Expansion, Resolution, expansion
from ._mixture import LEAST, QUARTERS, Mixture, widening
from ._on_cloud import FINER, Goal, Saddle, on_cloud
from ._peaks import apart
from ._student import MOST_DEGREE, Student
from ._tilted import ADVICE

_ROUNDS = 60
_PATIENCE = 3  # the rounds at one size that may fill in around heavy nodes
_ROUGH = 0.02
_MOST_NODES = 2**16
_MOST_HELD = 2**25  # the numbers that are kept for all nodes
_WORK = 2**30  # operations. Past this the aim is loosened, past twice this nothing is refined.
_HEAVY = 8  # a node with so many times an even share of the mass has too few neighbours


def _aim(parameters: int) -> float:
    """The relative error to refine to. Past four order parameters its measure is less cautious."""
    return 1e-4 if parameters <= 2 else 2e-3 if parameters <= 4 else 1e-3


def _affordable(expand: Expansion) -> int:
    return min(_MOST_NODES, _MOST_HELD // expand.held, _WORK // expand.work)


class _Mending:
    """What one solution asks for, if its error is to be under ``aim``."""

    def __init__(self, solved: Saddle, aim: float) -> None:
        self.solved = solved
        # Nothing is refined far below what the highest degree leaves.
        stuck = solved.expansion.resolution.degree == MOST_DEGREE[solved.goal.student.k]
        self.aim = max(aim, stuck * min(solved.truncation[0] / 10, _ROUGH))
        self.heavy = max(_HEAVY / len(solved.theta), self.aim)

    def _would_weigh(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logarithms of the mass's density at some places, and of a node's mass there."""
        solved, found = self.solved, self.solved.found
        fourth = np.sum(theta[:, solved.expansion.coordinates.overlaps] ** 2, axis=1) ** 2
        boost = 1 + fourth / (found.weight @ np.sum(solved.overlaps**2, axis=1) ** 2)
        logs = solved.landscape(theta) + solved.landscape.level + np.log(boost / 2)
        logs -= found.log_total + solved.cloud.log_norm
        return logs, logs - solved.cloud.mixture.log_density(theta)

    def _uncovered(self, theta: np.ndarray, mixture: Mixture) -> Mixture:
        """Gaussians at those places that carry weight, and that no Gaussian fits as well."""
        added = mixture[:0]
        theta = theta[np.unique(theta.round(), axis=0, return_index=True)[1]]
        logs, as_node = self._would_weigh(theta) if len(theta) else np.zeros((2, 0))
        order = np.argsort(-logs)
        if not len(order := order[as_node[order] > math.log(self.heavy)]):
            return added
        roots = self.solved.landscape.roots(theta[order]) * widening(theta.shape[1])
        new = Mixture(theta[order], roots, np.full(len(order), 2 * LEAST))
        masses = logs[order] - new.heights
        # The scatter sees a peak that has a few nodes, and then says whether those are enough.
        seen = (masses - as_node[order] > math.log(QUARTERS)) & (self.solved.scatter <= self.aim)
        for number in np.flatnonzero((masses > math.log(self.aim / 100)) & ~seen):
            one = new[number : number + 1]
            if (mixture + added).log_each(one.means).max() < one.heights[0] - 1.5:
                # A peak that is far too high will move as the source gives way.
                reach = math.sqrt(max(masses[number], 0)) / 2
                added += one.stretched(min(reach, np.linalg.norm(one.means) / 4))
        return added

    def missed_peaks(self, *, anywhere: bool, or_heavy: bool) -> Mixture:
        """Gaussians for the peaks that the nodes miss, or else for their heaviest nodes."""
        solved, mixture, landscape = self.solved, self.solved.cloud.mixture, self.solved.landscape
        order = np.argsort(-solved.mass)[: np.sum(solved.mass > self.heavy)]
        heavy = apart(solved.theta[order], 4)
        starts = np.vstack([landscape.promising(), heavy]) if anywhere else heavy
        if len(added := self._uncovered(landscape.climb(starts), mixture)):
            images = np.vstack([landscape.images(peak) for peak in added.means[:2]])
            return added + self._uncovered(images, mixture + added)
        return self._uncovered(heavy, mixture) if or_heavy and solved.scatter > self.aim else added

    def finer(self) -> Expansion:
        """The modes and the rule in the fields that it needs, within the limits."""
        solved, expand, k = self.solved, self.solved.expansion, self.solved.goal.student.k
        limit, (in_all, across_teacher) = max(self.aim / 2, solved.scatter / 4), solved.truncation
        degree, across, step = expand.resolution
        if in_all > limit:
            degree = min(degree * (4 if in_all > 50 * limit else 3) // 2, MOST_DEGREE[k])
        if across_teacher > limit:
            across = min(across + across // 4 * 2, degree)
        step = min(step, math.pi / (math.sqrt(degree) + 1.5))  # for the highest Hermite polynomial
        if solved.coarseness > limit and step > 0.01:
            step /= FINER
        finer = expansion(expand.channel, k, Resolution(degree, across, step))
        cheap = finer.work <= max(_WORK / (16 * FIRST_NODES), expand.work)
        return finer if cheap and _affordable(finer) >= 4 * FIRST_NODES else expand

    def redrawn(self, expand: Expansion, size: int) -> Cloud:
        """New nodes, where the mass is. The prior keeps a share, for the Gaussian process."""
        solved, cloud = self.solved, self.solved.cloud
        shares = cloud.mixture.shares(solved.theta, 0.85 * solved.mass + 0.15 * cloud.nodes.weight)
        kept = (shares > self.aim / 10) | (np.arange(len(shares)) < cloud.fixed)
        shares = shares ** (2 / 3)  # a rare peak's relative error counts too
        wanted = min(size, _affordable(expand)) * shares / shares.sum()
        return drawn(expand, cloud.mixture.with_counts(wanted)[kept], cloud.fixed)


class _Refinement:
    """The cloud that is solved on next, and how it came about."""

    def __init__(self, cloud: Cloud, aim: float, *, fresh: bool) -> None:
        self.cloud, self.aim = cloud, aim
        self.size = max(FIRST_NODES, 2 ** round(math.log2(len(cloud))))
        self.fresh = fresh  # whether its nodes were drawn for the whole mixture at once
        self.searched = False  # whether the last search, on these modes, found no peak
        self.patience = _PATIENCE
        self.spent = 0.0

    def is_done(self, solved: Saddle, number: int) -> bool:
        """If not, mend the cloud."""
        mending, expand = _Mending(solved, self.aim), solved.expansion
        # On modes or a rule that are far too coarse, the source makes up peaks of its own.
        crude = number > 1 and solved.truncation.sum() + solved.coarseness > 2 * _ROUGH
        may_refine = self.spent < 2 * _WORK
        if not (crude and may_refine and mending.finer() is not expand):
            added = mending.missed_peaks(anywhere=not self.searched, or_heavy=self.patience > 0)
            if len(added):
                # Peaks are followed on few nodes, less those of peaks that have moved on.
                if len(self.cloud) > 3 * FIRST_NODES:
                    self.cloud = mending.redrawn(expand, FIRST_NODES)
                self.cloud += added
                self.fresh = self.searched = False
                self.patience -= 1
                return False
        if (finer := mending.finer() if may_refine else expand) is expand:
            may_grow = may_refine and 1.5 * self.size <= _affordable(expand)
            if self.fresh and (solved.scatter <= mending.aim or not may_grow):
                return True
            # The scatter falls about as the nodes grow.
            needed = solved.scatter / mending.aim * min(len(self.cloud), self.size)
            if self.fresh or needed > self.size:
                self.size *= 4 if needed > 2 * self.size else 2
                self.patience = _PATIENCE
        self.searched, self.fresh = finer is expand and self.fresh, True
        self.cloud = mending.redrawn(finer, self.size)
        return False


def saddle(
    student: Student,
    n: float,
    noise: float,
    finite_n: bool,
    start: Saddle | None = None,
    *,
    rough: bool = False,
) -> Saddle:
    """Solve for n points. A ``start`` lends its nodes and its source."""
    cloud = first_cloud(student) if start is None else start.cloud
    expand = expansion(student.channel, student.k, cloud.nodes.expansion.resolution)
    aim = _ROUGH if rough else _aim(expand.coordinates.size)
    size = FIRST_NODES if rough else len(cloud)
    if start is not None and (expand.channel != start.expansion.channel or len(cloud) > 2 * size):
        cloud = _Mending(start, _aim(expand.coordinates.size)).redrawn(expand, size)
    goal, state = Goal(student, n, noise, finite_n), _Refinement(cloud, aim, fresh=bool(start))
    for number in progress(range(_ROUNDS), desc="large data", unit=" rounds", total=math.inf):
        if max(3 * number / _ROUNDS, state.spent / _WORK) > 1:
            state.aim = min(2 * state.aim, 10 * _ROUGH)
        tolerance = max(state.aim / 4, 0 if state.fresh else 0.3 * 0.6**number)
        start = on_cloud(state.cloud, goal, start, tolerance)
        if state.is_done(start, number):
            return start
        state.spent += len(start.theta) * start.expansion.work + start.found.setting.work
        if state.spent > 24 * _WORK:
            break
    raise ConvergenceError(
        "The channels' peaks do not settle, as when a small part of one channel carries the "
        f"target. {ADVICE} {NO_SADDLE}"
    )
