"""The evidence: each kind of site is annealed from its prior, in the fields that a fit found.

It is the evidence of expectation propagation. The bulk's normaliser enters once for each channel,
so the Monte Carlo error grows with the width and with the strength of feature learning.
"""

import math
import time
from functools import cache

import numpy as np
from scipy.special import expit

from ..._base.blocks import blocks
from ..._base.threads import one_blas_thread
from ..._numerics.annealing import log_mean
from ..._posterior.posterior import SECONDS
from .channel import Pullback
from .equations import equations
from .plan import Plan
from .sites import Sites

# The annealing stops at this standard error for each kind of site, or where it is as good as this
# many independent draws of each particle. These set its cost; the error is measured.
_ERROR, _DRAWS = 0.05, 400
_NEAR_PRIOR = 0.3  # log weights that deviate less need no annealing: draws of the prior serve


def _log_mean(
    plan: Plan, name: str, b: np.ndarray, D: np.ndarray, odds: np.ndarray, seed: int
) -> tuple[float, float]:
    """The log of the prior mean of a site's weight, and its standard error."""
    kind, label, bind = plan.kinds[name], plan.label(name, odds), cache(plan.bind)

    def sites_at(z: np.ndarray) -> tuple[Sites, Pullback]:
        h, pullback = bind(len(z) * kind.channels)(z.reshape(-1, plan.size))
        return Sites(plan.channel, h, kind.channels, D).feel(b), pullback

    def on_some(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sites, pullback = sites_at(z)
        return -sites.log_weight(label), -pullback(sites.force(label)).reshape(z.shape)

    def potential(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [on_some(z[rows]) for rows in blocks(len(z), 1, kind.copies)]
        loss, gradient = map(np.concatenate, zip(*parts, strict=True))
        return loss, gradient

    rng, size = np.random.default_rng([seed, len(name)]), kind.channels * plan.size
    drawn = (
        sites_at(rng.standard_normal((kind.copies, size)))[0].log_weight(label)
        for _ in range(4 * _DRAWS)
    )
    if (spread := next(drawn).std()) < _NEAR_PRIOR:
        weights = np.exp((logs := np.concatenate([*drawn])) - logs.max())
        mean = weights.mean()
        return math.log(mean) + logs.max(), weights.std() / mean / math.sqrt(len(weights))
    error = max(_ERROR / kind.repeats, min(spread, 1) / math.sqrt(_DRAWS * kind.copies))
    deadline = time.monotonic() + SECONDS
    return log_mean(potential, size, kind.copies, kind.copies, rng, error=error, deadline=deadline)


def _count(plan: Plan, kept: dict[str, np.ndarray]) -> float:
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
    plan: Plan, kept: dict[str, np.ndarray], known: dict[str, np.ndarray], seed: int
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
            value, error = _log_mean(plan, name, b, D, kept["odds"], seed)
            total, variance = total + kind.repeats * value, variance + (kind.repeats * error) ** 2
        total += _count(plan, kept) if len(plan.kinds) > 1 else 0
    return float(total), math.sqrt(variance)
