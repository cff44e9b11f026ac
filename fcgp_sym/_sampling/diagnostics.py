"""Have the chains mixed, and how precise are their averages?"""

from typing import Any

import numpy as np

from .chain import Chain

_WATCHED = 12  # outputs on training points, and as many on other points
_RHAT, _ESS, _DIVERGENT, _STEP_BIAS = 1.05, 50, 0.01, 0.15


def _statistic(name: str, series: np.ndarray, constant: float) -> np.ndarray:
    """An ArviZ statistic of each series, scaled to a range of one, in (chains, draws, series)."""
    from arviz_stats.base import array_stats  # takes a second to load

    spread = np.ptp(series, axis=(0, 1))
    varies = spread > 1e-13 * np.abs(series).max(axis=(0, 1))
    values = np.full(len(spread), float(constant))
    if varies.any():
        scaled = (series - series[0, 0])[..., varies] / spread[varies]
        with np.errstate(all="ignore"):
            values[varies] = getattr(array_stats, name)(scaled, chain_axis=0, draw_axis=1)
    return values


def standard_error(series: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the mean over (chains, draws), allowing for autocorrelation."""
    flat = series.reshape(*series.shape[:2], -1)
    return (_statistic("mcse", flat, 0) * np.ptp(flat, axis=(0, 1))).reshape(series.shape[2:])


def averages(*series: np.ndarray) -> list[np.ndarray]:
    """Each one's mean, and its error from the scatter of eight parts of each chain.

    That is rougher than ``standard_error``, and quick enough for every prediction.
    """
    found = []
    for each in series:
        parts = np.array_split(each, min(8, each.shape[1]), axis=1)
        means = np.concatenate([part.mean(axis=1) for part in parts])
        found += [each.mean(axis=(0, 1)), means.std(axis=0, ddof=1) / np.sqrt(len(means))]
    return found


def watched(X: np.ndarray, chains: list[Chain]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some outputs of each draw, the same at the conditional means, and which are at new points.

    The data pin the training outputs even in a chain that is stuck. So new points are made, by
    shuffling each entry among the training points.
    """
    rng = np.random.default_rng(0)
    some = X[rng.permutation(len(X))[:_WATCHED]]
    points = np.concatenate([some, rng.permuted(some, axis=0)])
    both = np.array([[c.outputs(points, averaged=a) for c in chains] for a in (False, True)])
    both = both.reshape(*both.shape[:3], -1)
    finite = np.isfinite(both).all(axis=(0, 1, 2))
    new = (np.arange(len(finite)) >= len(finite) // 2)[finite]
    return both[0][..., finite], both[1][..., finite], new if new.any() else ~new


def diagnose(f: np.ndarray, averaged: np.ndarray, chains: list[Chain]) -> dict[str, Any]:
    """The worst R-hat, effective sample size and standard error, and the samplers' own reports.

    The size of each tensor is watched beside the outputs.
    """
    series = np.concatenate([f, [chain.norms for chain in chains]], axis=-1)
    # R-hat compares the halves of all chains, but ArviZ asks for two chains all the same.
    rhat = _statistic("rhat", series if len(chains) > 1 else np.tile(series, (2, 1, 1)), 1)
    info: dict[str, Any] = {
        "rhat": float(np.nan_to_num(rhat, nan=np.inf, posinf=np.inf).max()),
        "ess": float(_statistic("ess", series, f.shape[0] * f.shape[1]).min()),
        "standard_error": float(standard_error(averaged).max()),
    }
    info["mixed"] = info["rhat"] <= _RHAT and info["ess"] >= _ESS
    for key, value in chains[0].report.items():
        each = [chain.report[key] for chain in chains]
        info[key] = value if isinstance(value, dict) else float(np.mean(each))
    return info


def complaints(info: dict[str, Any]) -> list[str]:
    """Each reason not to trust a run, with the way out."""
    found = []
    if not info["mixed"]:
        found.append(
            f"The chains have not mixed: R-hat is {info['rhat']:.3f} (at most {_RHAT} is wanted) "
            f"and the effective sample size {info['ess']:.0f} (at least {_ESS}). Raise draws, "
            "thin or warmup, or try another method."
        )
    if info.get("divergent", 0) > _DIVERGENT:
        found.append(
            f"{info['divergent']:.1%} of the NUTS trajectories diverged, so the draws may miss "
            "part of the posterior. Raise warmup or noise, or try another method."
        )
    if info.get("step_bias", 0) > _STEP_BIAS:
        found.append(
            f"The step size {info['step_size']:.3g} widens the posterior by up to "
            f"{info['step_bias']:.0%} in variance. Pass a smaller step_size."
        )
    return found
