"""The evidence: each kind of site is annealed from its prior, in the fields that a fit found."""

import math
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp

from ..._base.progress import progress
from ..._base.threads import one_blas_thread
from .dynamics import Metric
from .equations import equations
from .plan import Plan
from .sites import Sites

WORK = 4000  # evaluations of one population's particles, for each kind of site
RUNS = 4  # the fewest independent annealings
LEAPS = 3
SPREAD = 0.3  # the standard deviation of the log weights of one stage


class _Annealing:
    """Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006) with Hamiltonian moves.

    At the strength t, the fields are t b and t D, and the labels' log probability is times t. A
    first run chooses the stages and their moves. Only later runs count, and those are unbiased.
    """

    def __init__(self, plan: Plan, name: str, fields: tuple[Any, Any, Any], seed: int) -> None:
        self._plan, self._kind = plan, plan.kinds[name]
        self._b, self._D, self._label = fields
        self._shape = self._kind.copies * self._kind.channels, plan.size
        self._features = plan.bind(self._shape[0])
        self._rng = np.random.default_rng([seed, len(name)])
        self._stages: list[tuple[float, Metric, float]] = []

    def _by_site(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self._kind.copies, -1)

    def _sites(self, h: np.ndarray, t: float) -> Sites:
        return Sites(self._plan.channel, h, self._kind.channels, t * self._D).feel(t * self._b)

    def _weigh(self, h: np.ndarray, t: float) -> np.ndarray:
        return self._sites(h, t).log_weight(self._label, t)

    def _pulled(self, x: np.ndarray, t: float) -> tuple[Sites, np.ndarray]:
        h, pullback = self._features(x)
        sites = self._sites(h, t)
        return sites, pullback(sites.force(self._label, t)) - x

    def _moved(self, x: np.ndarray, t: float, metric: Metric, step: float) -> tuple[Any, ...]:
        """One Metropolis move of each site: the new x, the mean chance of it, and the force."""

        def energy(x: np.ndarray, momentum: np.ndarray, sites: Sites) -> np.ndarray:
            return self._by_site(x**2 + momentum**2).sum(1) / 2 - sites.log_weight(self._label, t)

        channels, (sites, start) = self._kind.channels, self._pulled(x, t)
        steps = step * self._rng.uniform(0.5, 1.3, self._kind.copies).repeat(channels)[:, None]
        new, momentum, force = x, self._rng.standard_normal(x.shape), metric(start)
        before = energy(x, momentum, sites)
        for _ in range(LEAPS):
            momentum = momentum + steps / 2 * force
            new = new + steps * metric(momentum)
            sites, raw = self._pulled(new, t)
            force = metric(raw)
            momentum = momentum + steps / 2 * force
        chance = np.nan_to_num(np.exp(np.minimum(before - energy(new, momentum, sites), 0)))
        taken = (self._rng.random(len(chance)) < chance).repeat(channels)
        return np.where(taken[:, None], new, x), chance.mean(), start

    def _resampled(self, x: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        edges = np.cumsum(np.exp(log_weights - logsumexp(log_weights)))
        marks = (np.arange(len(edges)) + self._rng.random()) / len(edges)
        return self._by_site(x)[np.searchsorted(edges[:-1], marks)].reshape(x.shape)

    def _choose_stages(self) -> None:
        x, t, jump = self._rng.standard_normal(self._shape), 0.0, 1.0
        metric, step = Metric(x.shape[1]), 0.5
        while t < 1:
            h = self._features(x)[0]
            here, jump = self._weigh(h, t), min(2 * jump, 1 - t)
            # Past the work that is allowed, the stages grow, and the reported error with them.
            allowed = SPREAD * 2 ** (len(self._stages) * (LEAPS + 2) * RUNS / WORK)
            while np.std(gain := self._weigh(h, t + jump) - here) > allowed:
                jump /= 2
            t = 1.0 if jump == 1 - t else t + jump
            self._stages.append((t, metric, step))
            x, chance, force = self._moved(self._resampled(x, gain), t, metric, step)
            metric, step = metric.learned(force, 0.2), min(step * math.exp(chance - 0.7), 0.7)

    def _run(self) -> float:
        x, before = self._rng.standard_normal(self._shape), 0.0
        total, log_weights = 0.0, np.zeros(self._kind.copies)
        for t, metric, step in self._stages:
            h = self._features(x)[0]
            log_weights += self._weigh(h, t) - (self._weigh(h, before) if before else 0)
            if t == 1 or log_weights.std() > 0.7:
                total += logsumexp(log_weights) - math.log(len(log_weights))
                x, log_weights = self._resampled(x, log_weights), 0 * log_weights
            x, before = self._moved(x, t, metric, step)[0] if t < 1 else x, t
        return total

    def log_mean(self) -> tuple[float, float]:
        """The log of the prior mean of the site's weight, and its standard error."""
        self._choose_stages()
        runs = max(RUNS, WORK // (3 + (len(self._stages) - 1) * (LEAPS + 2)))
        logs = np.array([self._run() for _ in progress(range(runs), desc="evidence", unit="run")])
        return logsumexp(logs) - math.log(runs), logs.std(ddof=1) / math.sqrt(runs)


def _count(plan: Plan, kept: dict[str, Any]) -> float:
    """G_k, from one population's worth of the stored particles."""
    eq, noise, spread = equations(), 0.0, 0.0
    for name, kind in plan.kinds.items():
        label, x = plan.label(name, kept["odds"]) or {}, kept[name]
        sites = x.reshape(-1, kind.channels, plan.size)
        x = sites[:: max(len(x) // 4096, 1)].reshape(-1, plan.size).astype(float)
        some = Sites(plan.channel, plan.bind(len(x))(x)[0], kind.channels, kept[f"{name}_D"])
        p = expit(eq.odds(q=some.feel(kept[f"{name}_b"]).sizes(), **label))
        noise += kind.repeats * np.mean(np.sum(p * (1 - p), axis=1))
        spread += kind.repeats * np.var(p.sum(1))
    return eq.G_k(V_0=noise, V_1=min(spread, 0.9 * noise), **label)


def log_evidence(
    plan: Plan, kept: dict[str, Any], known: dict[str, Any], seed: int
) -> tuple[float, float]:
    """The log evidence and its Monte Carlo error. ``known`` has the bulk's m, u and S, and D_L."""
    eq, C = equations(), plan.kinds["bulk"].repeats if "bulk" in plan.kinds else 0
    values = known | {"C": C, "y": plan.y, "n": plan.rows, "mu": eq.centre(**known)}
    total, variance = eq.G_0(**values), 0.0
    with one_blas_thread(), np.errstate(all="ignore"):
        for name, kind in plan.kinds.items():
            b, D = kept[f"{name}_b"], kept[f"{name}_D"]
            if name == "leaders":
                b, D = eq.lead_field(**values), known["D_L"]
            else:
                total -= C * eq.G(b=b, D=D, **values)
            annealing = _Annealing(plan, name, (b, D, plan.label(name, kept["odds"])), seed)
            value, error = annealing.log_mean()
            total, variance = total + kind.repeats * value, variance + (kind.repeats * error) ** 2
        total += _count(plan, kept) if len(plan.kinds) > 1 else 0
    return float(total), math.sqrt(variance)
