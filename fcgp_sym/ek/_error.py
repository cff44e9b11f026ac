"""How far a large-data result is from the network's posterior, averaged over data sets."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import scipy.optimize

from .._base.errors import ApproximationWarning
from .._codegen.printers import compiled
from ..derive._large_data import fluctuating as theory

LIMIT = 0.1
_SMALL_ALPHA = 0.1  # a smaller discrepancy is judged against this
_NAMES = {"mean": "the mean output", "mse": "the test error"}


def warn_past_limit(errors: Mapping[str, Any], n: Any, *, stacklevel: int) -> None:
    """Warn of the largest of these relative errors, which are arrays like n, if it passes 10%."""
    name = max(errors, key=lambda key: np.max(errors[key]))
    if (worst := np.max(errors[name])) > LIMIT:
        at = float(np.ravel(n)[np.reshape(errors[name], (np.size(n), -1)).max(axis=1).argmax()])
        size = f"about {worst:.0%}" if worst < 1 else "over 100%"
        warnings.warn(
            f"At n={at:g} the large-data equations may be off by {size} in "
            f"{_NAMES.get(name, name)}; info['error'] has the estimates. They improve with more "
            "points, channels or noise; otherwise use fc.solve(method='auto') on a data set.",
            ApproximationWarning,
            stacklevel=stacklevel + 1,
        )


def judged(result: Any) -> dict[str, Any]:
    """The errors that count. That of a discrepancy does not, if it is under 1% of the target."""
    errors = dict(result.info["error"])
    for name in errors.keys() & {"alpha_train", "alpha_test"}:
        alpha = np.asarray(getattr(result, name), float)
        errors[name] = errors[name] * np.minimum(alpha * (1 + errors[name]) / _SMALL_ALPHA, 1)
    return errors


@cache
def _compiled() -> list[Callable[..., Any]]:
    law, (threshold, spike), t = theory.fluctuating(), theory.spike(), theory
    given = [t.N, t.S, t.C, t.n, t.noise, t.lam, t.g, t.beside]
    arguments = [t.y, t.left, t.right, t.bulk, *law.unknowns, *given]
    return [
        compiled([t.e, *given], [threshold], "numpy"),
        compiled([t.power, t.e, *given], list(spike), "numpy"),
        *(compiled(arguments, list(formulas), "numpy") for formulas in (law.ratios, law.results)),
    ]


def with_fluctuations(
    values: Mapping[str, Any], norm: Any, gain: Any, beside: float = 0
) -> tuple[float, float, float, float]:
    """The two alphas, Q and the test error of ``derive.fluctuating``; infinite if it has no root.

    ``gain`` is a guess at Q over its prior value.
    """
    N, S, C, n, noise, var_a, var_w = (
        float(values[name]) for name in ("N", "S", "C", "n", "noise", "var_a", "var_w")
    )
    (threshold, spike, ratios, results), prior = _compiled(), var_a * var_w
    given = N, S, C, n, noise, prior / (N * S), float(norm), beside

    def arguments(logs: np.ndarray) -> tuple[Any, ...]:
        *_, e = unknowns = np.exp(logs)
        power = max(given[6] ** 2, *threshold(e, *given))
        return *np.maximum(spike(power, e, *given), 0), *unknowns, *given

    def residual(logs: np.ndarray) -> np.ndarray:
        return np.log(np.abs(ratios(*arguments(logs))))

    with np.errstate(all="ignore"):
        # From the prior's variance and the target's size, these fall to their largest root.
        logs = np.log([1, 1, 1, 1, float(gain), (noise + prior) / n, (given[6] ** 2 + beside) / n])
        for _ in range(8):
            for _ in range(20):
                logs += 0.4 * np.clip(residual(logs), -8, 2)
            root = scipy.optimize.root(residual, logs, options={"xtol": 1e-6, "maxfev": 100})
            train, test, gain, mse = map(float, results(*arguments(root.x)))
            if np.abs(root.fun[:-1]).max() < 1e-4 and (abs(root.fun[-1]) < 1e-3 or test < 1e-5):
                return train, test, var_w * gain, mse
    return math.inf, math.inf, math.inf, math.inf


def of_test_error(
    values: Mapping[str, Any], norm: float, beside: float, mse: float, gain: float, modes: float
) -> float:
    """The relative error of a linear CNN's test error. Few spare points make that fluctuate."""
    better = with_fluctuations(values, norm, gain, beside)[3]
    # The check itself rounds away a test error below about 1e-11 of the target's power.
    return (
        abs(mse - better) / max(better, 1e-10 * norm**2) + 4 / max(values["n"] - modes, 1)
        if better < math.inf
        else 1
    )


def of_eq_16(values: Mapping[str, Any], norms: Any, found: Any) -> dict[str, np.ndarray]:
    """The relative errors of each channel's ``(alpha_train, alpha_test, Q)``, and of its mean."""
    got, norms = np.array(found, float), np.array(norms, float)
    gains, missed = got[:, 2] / float(values["var_w"]), (got[:, 1] * norms) ** 2
    better = np.array(
        [
            with_fluctuations(values, *channel)[:3]
            for channel in zip(norms, gains, missed.sum() - missed, strict=True)
        ]
    )
    got, better = (np.c_[1 - both[:, 1], both] for both in (got, better))
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(abs(got - better) / np.maximum(abs(better), 1e-6), nan=1)
    # Two margins for what the check leaves out, set by comparison with sampling. It is a limit of
    # many points, and it sees one feature, while each other takes a channel and N + S points.
    N, S, C, n = (float(values[name]) for name in ("N", "S", "C", "n"))
    strength = 1 - 1 / gains
    others = (strength**2).sum() - strength**2
    errors[:, 2] += 2 * strength / max(n, 1)
    errors += others[:, None] * (1 / C + (N + S) / max(n, 1)) / 2
    return dict(zip(("mean", "alpha_train", "alpha_test", "Q"), errors.T, strict=True))
