"""``ek.solve`` and its warning, against sampling over many data sets, on random problems.

    python benchmarks/large_data_errors.py [--seed 1] [linear] [single-index]

The samplers share no code with the package. The tests store the problems of seed 0, which were at
hand when the terms of the error's estimate were chosen.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import linear_teacher
import numpy as np
import single_index
from threadpoolctl import threadpool_limits

import fcgp_sym as fc


class Outcome(NamedTuple):
    """The relative ``error``, and the reference's ``own`` standard error."""

    problem: tuple
    error: float
    own: float
    warned: bool


def solved(net: fc.Network, **options) -> tuple:
    """The solution, and whether it came with a warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return fc.ek.solve(net, **options), bool(caught)


def linear(seed: int) -> Iterator[Outcome]:
    """The largest error among the mean output, Q, and the alphas, which count as at least 0.1."""
    for row in linear_teacher.problems(300, seed).tolist():
        N, S, C, n, noise, norm = row
        net = fc.LinearCNN(*map(int, (N, S, C)))
        found, warned = solved(net, n=n, noise=noise, teacher_norm=norm)
        exact, own = (values[[0, 1, 2, 1]] for values in linear_teacher.sampled(*row))
        sizes = np.array([*np.maximum(exact[:2], 0.1), exact[2], 1 - exact[1]])
        gaps = abs([found.alpha_train, found.alpha_test, found.Q, found.alpha_test] - exact) / sizes
        yield Outcome(tuple(row), gaps.max(), (own / sizes)[gaps.argmax()], warned)


def nonlinear(seed: int) -> Iterator[Outcome]:
    """The error of the test error."""
    for row in single_index.problems(36, seed):
        N, S, C, n, activation, link, noise, var_a = row
        net = fc.CNN(N, S, C, activation=activation, var_a=var_a)
        found, warned = solved(net, n=n, noise=noise, teacher=single_index.LINKS[link])
        (exact, *_), (own, *_) = single_index.sampled(*row)
        yield Outcome(row, abs(found.mse / exact - 1), own / exact, warned)


def summarise(outcomes: list[Outcome]) -> None:
    for title, warned in ("no warning", False), ("a warning", True):
        some = [o for o in outcomes if o.warned == warned]
        if not some:
            continue
        errors, worst = np.array([o.error for o in some]), max(some, key=lambda o: o.error)
        print(
            f"  {len(some)} with {title}: median {np.median(errors):.1%}, "
            f"{np.sum(errors < 0.05)} within 5%, {np.sum(errors > 0.15)} over 15%, "
            f"worst {worst.error:.1%} ± {worst.own:.1%} on {worst.problem}"
        )
    print(f"  The references' median standard error is {np.median([o.own for o in outcomes]):.1%}.")


def main() -> None:
    kinds = {"linear": linear, "single-index": nonlinear}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kinds", nargs="*", help=f"some of: {', '.join(kinds)}")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(kinds):
        parser.error(f"no such kinds: {', '.join(unknown)}")
    for name in options.kinds or kinds:
        print(name, flush=True)
        with threadpool_limits(1):
            summarise(list(kinds[name](options.seed)))


if __name__ == "__main__":
    main()
