"""The cost of the plain call beside a plain NumPy HMC, on random problems of 20 to 70 points.

    python benchmarks/small_problems.py [--seed 1] [--count 36] [--runs 3]

Cost is CPU seconds times the squared error of the test mean. The call's time has the reading of the
formula, its generated code, the warm-up, the diagnostics and the prediction. Its error is its
standard error over all its chains. The HMC's is the scatter between independent runs, since one
chain does not see the modes that it misses. The distance between the two means checks both errors:
it should be near one. Past three, one side has missed a mode, and both are held against the
reference of ``_reference.py``. A result that is exact is left out of the summary.
"""

import argparse
import time
import warnings

import numpy as np
from _families import Limit
from _harness import report
from _plain_hmc import PlainHMC
from _problems import Problem, problem
from _reference import reference
from plain_call import described
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import fcgp_sym as fc

SIZES = (20, 30, 40, 50, 60, 70)


def plain_call(p: Problem) -> tuple[fc.Posterior, np.ndarray, float]:
    """The result, its test mean, and the seconds that both took."""
    start = time.process_time()
    loss = "cross-entropy" if p.classify else "mse"
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        post = fc.solve(p.model.net, p.X, p.y, noise=p.noise, loss=loss)
        mean = (post.decision_function if p.classify else post.predict)(p.X_test)
    return post, mean.ravel(), time.process_time() - start


def plain_hmc(p: Problem, runs: int) -> tuple[np.ndarray, float]:
    """Each run's test mean, and the seconds of one."""
    sampler, start = PlainHMC(p), time.process_time()
    means = [sampler.run(np.random.default_rng(seed)).mean(axis=0) for seed in range(runs)]
    return np.array(means), (time.process_time() - start) / runs


def compare(index: int, p: Problem, runs: int) -> tuple[float, float] | None:
    """The call's cost over the HMC's, and its seconds."""
    post, mean, seconds = plain_call(p)
    print(f"{index} {described(p)}\n    {post.info['method']}: {seconds:.2f} s", end="")
    if "chains" not in post.info:
        print(f", {post.info['error']['mean']:.2%}", flush=True)
        return None
    means, took = plain_hmc(p, runs)
    ours, theirs = np.sum(post.standard_error(p.X_test) ** 2), means.var(axis=0, ddof=1).sum()
    distance = np.linalg.norm(mean - means.mean(axis=0)) / np.sqrt(ours + theirs / runs)
    if distance > 3:
        truth = reference(p, effort=2)
        own, gaps = np.sum(truth.errors["mean"] ** 2), [mean, *means] - truth.values["mean"].ravel()
        squares = np.sum(gaps**2, axis=1) - own
        ours, theirs = max(ours, squares[0]), max(theirs, squares[1:].mean())
        print(f"; against a reference good to {truth.relative_error('mean'):.2%}", end="")
    errors = np.sqrt([ours, theirs]) / np.linalg.norm(mean)
    cost = seconds * ours / (took * theirs)
    print(
        f", {errors[0]:.2%}{' (warned)' if post.info['warnings'] else ''}; HMC: {took:.2f} s, "
        f"{errors[1]:.2%}; distance {distance:.1f}; cost {cost:.2g}",
        flush=True,
    )
    return cost, seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=36)
    parser.add_argument("--first", type=int, default=0, help="the index of the first problem")
    parser.add_argument("--runs", type=int, default=3, help="of the HMC, on each problem")
    options = parser.parse_args()
    found: dict[str, list] = {"all": [], "regression": [], "classes": [], "real data": []}
    for index in range(options.first, options.first + options.count):
        p = problem(options.seed, index, SIZES)
        # At infinite width, only classes need a sampler.
        if isinstance(p.model, Limit) and not p.classify:
            continue
        if row := compare(index, p, options.runs):
            for name in found.keys() & {"all", "classes" if p.classify else "regression", p.group}:
                found[name].append(row)
    for name, rows in found.items():
        if rows:
            costs, times = np.transpose(rows)
            print(f"\n{name}: {len(rows)} sampled problems")
            report("  cost over the plain HMC's: geometric mean", gmean(costs), "times")
            report("  the worst", costs.max(), "times")
            report("  CPU time: median", np.median(times), "s")
            report("  the worst", times.max(), "s")


if __name__ == "__main__":
    with threadpool_limits(1):
        fc.solve(fc.FCN(2, 2, activation="tanh"), np.eye(2), [1, 2])  # loads the package
        main()
