"""The plain call on MNIST, beside a plain NumPy sampler: ``python benchmarks/mnist.py [part ...]``.

The parts are "wide", "deep", "bias", "modes", "leader" and "many", of 4 to 15 minutes each. The
references in ``mnist.npz`` are runs of the plain sampler at a short step; ``--remake`` runs
them again. It needs the ``mnist`` extra.
"""

import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from _harness import by_the_clock, report
from _mnist import mnist, plain_langevin
from threadpoolctl import threadpool_limits

import fcgp_sym as fc

STORED = Path(__file__).with_suffix(".npz")
# The widths, var_a and the noise.
CASES = {
    "var_a = 0.1": ((1000,), 0.1, 0.01),
    "var_a = 1": ((1000,), 1, 0.1),
    "two layers": ((500, 500), 1, 0.1),
}
# Chains, steps and step. At var_a = 0.1 a chain keeps its leading units, so one is too few.
REFERENCES = {
    "var_a = 0.1": (6, 600, 0.3),
    "var_a = 1": (1, 3200, 0.3),
    "two layers": (4, 650, 0.25),
}
X, y, X_TEST, _ = mnist(1000, 500)


def network(widths: tuple[int, ...], var_a: float) -> fc.Network:
    return fc.MLP(784, widths, activation="relu", var_w=2, var_a=var_a)


def gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """In percent."""
    return float(100 * np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def halves(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The mean and the standard deviation from each half of the draws."""
    parts = zip(np.array_split(means, 2), np.array_split(variances, 2), strict=True)
    spread = [((m - means.mean(0)) ** 2 + v).mean(0) ** 0.5 for m, v in parts]
    return np.array([[m.mean(0) for m in np.array_split(means, 2)], spread], np.float32)


def reference_for(name: str) -> np.ndarray:
    (widths, var_a, noise), (chains, steps, step) = CASES[name], REFERENCES[name]
    options = {"noise": noise, "var_a": var_a, "steps": steps, "step": step}
    runs = (plain_langevin(X, y, X_TEST, widths, seed=seed, **options) for seed in range(chains))
    draws = np.concatenate([list(run)[round(7 / step) :] for run in runs])
    return halves(*draws.swapaxes(0, 1))


def remake() -> None:
    np.savez(STORED, **{name: reference_for(name) for name in CASES})


def against(ours: np.ndarray, reference: np.ndarray) -> float:
    """The gap to a reference, less the noise that the gap between its halves shows."""
    noise = gap(*reference) / 2
    return max(gap(ours, reference.mean(axis=0)) ** 2 - noise**2, 0) ** 0.5


def plain_call(*names: str) -> None:
    options = {"noise": 0.01, "var_a": 0.1, "steps": 50}
    times = []
    for threads in (1, None):
        with threadpool_limits(threads):
            times.append(
                by_the_clock(lambda: list(plain_langevin(X, y, X_TEST, (1000,), **options)))
            )
        report(f"1,000 steps of the plain sampler, threads={threads}", 20 * times[-1], "s")
    plain = 20 * min(times)
    for name in names:
        (widths, var_a, noise), reference = CASES[name], np.load(STORED)[name]
        start = time.perf_counter()
        post = fc.solve(network(widths, var_a), X, y, noise=noise)
        mean, std = post.predict(X_TEST, return_std=True)
        taken = time.perf_counter() - start
        report(f"{name}: fit and predict, over the quicker", taken / plain, "x")
        report("  error of the mean", against(mean, reference[0]), "%")
        report("  error of the standard deviation", against(std, reference[1]), "%")
        for quantity, error in post.info["error"].items():
            report(f"  stated error of the {quantity}", 100 * error, "%")
        gp = fc.solve(post.net, X, y, noise=noise, method="gp").predict(X_TEST)
        report("  error of the GP's mean", against(gp, reference[0]), "%")
        with tempfile.TemporaryDirectory() as folder:
            fc.save(post, path := Path(folder) / "fit.fcgp")
            report("  saved file", path.stat().st_size / 1e6, "MB")


def bias() -> None:
    """What a run measures of its own step, beside its gap to the reference."""
    name = "var_a = 0.1"
    (widths, var_a, noise), reference = CASES[name], np.load(STORED)[name]
    for step in (0.5, 0.8):
        post = fc.sample(
            network(widths, var_a), X, y, noise=noise, method="kinetic", step_size=step
        )
        report(f"step {step}: measured bias of the mean", 100 * post.info["bias"]["mean"], "%")
        report("  stated error", 100 * post.info["error"]["mean"], "%")
        report("  gap to the reference", against(post.predict(X_TEST), reference[0]), "%")


def two_seeds(title: str, net: fc.Network, n: int, **options: float) -> None:
    """The test digits are shifted by a pixel, since 5,000 are all that there are."""
    X, y, *_ = mnist(n, 0)
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        posts = [fc.solve(net, X, y, seed=seed, **options) for seed in (0, 1)]
        moments = [post.predict(np.roll(X_TEST, 1, axis=1), return_std=True) for post in posts]
    for at, quantity in enumerate(("mean", "std")):
        stated = 100 * float(np.hypot(*(post.info["error"][quantity] for post in posts)))
        apart = gap(moments[0][at], moments[1][at])
        report(f"{title}: stated error of the {quantity}", stated / 2**0.5, "%")
        report(f"{title}: gap of two seeds in the {quantity}", apart, "%")


def modes() -> None:
    two_seeds("mean-field scaling", network((1000,), 1e-3), 1000, noise=1e-4)


def leader() -> None:
    """One unit of the second layer slowly takes over, in the plain sampler too. No reference
    reaches that state, so this has none."""
    two_seeds("two layers, var_a = 0.1", network((500, 500), 0.1), 1000, noise=0.01, seconds=300)


def many() -> None:
    two_seeds("5,000 digits", network((1000,), 0.1), 5000, noise=0.01, seconds=450)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    report("  peak memory", peak, "GB")


PARTS = {
    "wide": lambda: plain_call("var_a = 0.1", "var_a = 1"),
    "deep": lambda: plain_call("two layers"),
    "bias": bias,
    "modes": modes,
    "leader": leader,
    "many": many,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        (PARTS | {"--remake": remake})[part]()
