"""When to stop, and the Monte Carlo error that is left."""

import math

import numpy as np

from ..._posterior.posterior import LIMIT
from .plan import Plan
from .population import Population, Snapshot
from .result import Cavity, rms


def _thirds(run: Population, snapshots: list[Snapshot]) -> list[np.ndarray]:
    """The mean on the probes for each third of the snapshots."""
    return [part.mean(0) for part in np.array_split(run.means(snapshots), 3)]


def _standard_error(thirds: np.ndarray) -> float:
    batches = thirds.reshape(-1, thirds.shape[-1])
    return math.sqrt(np.mean(batches.var(0, ddof=1)) / len(batches))


class Record:
    """The populations from the step ``start`` on, judged by the channels' mean on the probes.

    ``size`` is that mean, ``noise`` its standard error, and ``drift`` its change from the first
    third to the last, beyond what noise explains. ``apart`` is the standard error from whole
    populations, which is the larger where each stays in a mode of its own. All are root mean
    squares.
    """

    def __init__(self, runs: list[Population], start: float) -> None:
        self.snapshots, self.steps = [run.settled(start) for run in runs], runs[0].steps
        thirds = np.array([*map(_thirds, runs, self.snapshots)])
        self.size, self.noise = rms(thirds.mean((0, 1))), _standard_error(thirds)
        self.apart = _standard_error(thirds.mean(1))
        late = [[kept for kept in run.snapshots if kept.step >= start] for run in runs]
        every = np.array([*map(_thirds, runs, late)])
        self._avoidable = _standard_error(every)
        # Noise alone would make the squared change twice this variance.
        between = np.mean(every.var(0, ddof=1)) / len(runs)
        change = np.mean((every[:, 2] - every[:, 0]).mean(0) ** 2)
        self.drift = math.sqrt(max(change - 4 * between, 0))

    def doubt(self) -> float:
        return math.hypot(self.noise, self.drift / 2)

    def suffices(self, plan: Plan) -> bool:
        """The tolerance rises from 0.75% to 1.2% with the steps spent. A result holds only so many
        particles, and more steps cannot lower the noise that comes from that."""
        scale = max(self.size, 0.2 * math.sqrt(np.mean(plan.y**2) + plan.noise))
        tolerance = min(0.006 + self.steps / 2e5, 0.012) * scale
        crowded = self.noise > 1.6 * self._avoidable and self.drift < 2 * tolerance
        return self.doubt() <= tolerance or crowded


def _too_steep(plan: Plan) -> bool:
    """Whether a channel's gradient misses most of its change over a small step.

    On large inputs a saturating unit is a step, and particles that follow gradients ignore it.
    """
    rng, count = np.random.default_rng(0), int(np.clip(2**20 // (plan.rows * plan.size), 8, 512))
    features, (x, step) = plan.bind(count), rng.standard_normal((2, count, plan.size))
    step, change, mismatch = 0.03 * step, np.zeros(count), np.zeros(count)
    for sign, at in (-1, x), (1, x + step):
        h, pullback = features(at)
        force = np.random.default_rng(1).standard_normal(h.shape)
        change += sign * np.sum(force * h, axis=(1, 2))
        mismatch += np.sum(pullback(force) * step, axis=1) / 2
    return bool(rms(mismatch - change) > 0.7 * rms(change))


def judge(result: Cavity, plan: Plan, record: Record) -> None:
    """Set the result's Monte Carlo errors, as relative 2-norms on the probes, and its warnings.

    The std's error comes from the two halves of the particles.
    """
    halves = [result._estimate(plan.probes, "diagonal", (half,)) for half in (0, 1)]
    means, variances = zip(*halves, strict=True)
    stds = np.sqrt(np.maximum(variances, 0))
    size, spread = rms(np.mean(means, axis=0)), rms(stds)
    # A mean that is zero by symmetry has no relative error; the spread stands in for it.
    informed = plan.y.any() and plan.points.any()
    scale = (size if informed or record.size > 5 * record.noise else spread) or 1
    left = 1.0
    if control := result._solution.control:
        left = control.left(np.concatenate([b.shares * b.a for b in result._batches["bulk"]]))
    of_mean, drift = left * max(record.noise, record.apart), left * record.drift
    noise = {"mean": of_mean / scale, "std": rms(stds[0] - stds[1]) / 2 / (spread or 1)}
    result.info["monte_carlo"] = noise
    if (unsettled := max(math.hypot(of_mean, drift) / scale, noise["std"])) > LIMIT:
        result.info["warnings"].append(
            f"The particles have not settled: their noise and drift come to {unsettled:.0%}. "
            "Standardise X and y, or use method='auto'."
        )
    with np.errstate(all="ignore"):
        if _too_steep(plan):
            result.info["warnings"].append(
                "On these inputs a unit is a step, which the particles do not feel. Standardise X, "
                "or use method='auto'."
            )
