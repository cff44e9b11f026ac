"""Each method, and its warnings, against sampling on the problems of ``problems.py``.

An error is a relative 2-norm over 24 test points, less what the reference's own error explains.
Prints the tables of docs/accuracy.md.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from _harness import report
from numpy.linalg import norm
from problems import FAMILIES, Problem, Reference, problems, references

import fcgp_sym as fc
from fcgp_sym._fitting.table import METHODS, SERIES, applicable

SECONDS = 10  # the limit of "auto", which keeps its sampling short
TARGETS = {  # of "auto", in percent, for the mean and the std
    "linear CNN": (1, 5),
    **dict.fromkeys(["wide", "standard", "mean-field"], (2, 7)),
    "narrow": (6, 15),
}


class Row(NamedTuple):
    """``mean`` and ``std`` are the true errors, and ``claimed`` is ``info["error"]``."""

    name: str
    family: str
    method: str
    chosen: str
    mean: float
    std: float
    claimed: tuple[float, float]
    warned: bool


def error(found: np.ndarray, sampled: np.ndarray, standard_error: np.ndarray) -> float:
    return max(0, norm(found - sampled) ** 2 - norm(standard_error) ** 2) ** 0.5 / norm(sampled)


def measure(p: Problem, truth: Reference, method: str) -> Row | None:
    """None if the method does not apply, or raises that it has no solution."""
    order = 4 if method in SERIES and p.net.layers.degree > 2 else None
    if applicable(p.net, order=order).get(method):
        return None
    options = {"seconds": SECONDS} if method == "auto" else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fc.ApproximationWarning)
        try:
            post = fc.solve(p.net, p.X, p.y, noise=p.noise, method=method, order=order, **options)
            mean, std = post.predict(p.X_test, return_std=True)
        except fc.ConvergenceError:
            return None
    chosen = post.info["method"] if post.info["method"] in METHODS else "sampling"
    errors = error(mean, truth.mean, truth.mean_error), error(std, truth.std, truth.std_error)
    claimed = post.info["error"]["mean"], post.info["error"]["std"]
    warned = any(message.category is fc.ApproximationWarning for message in caught)
    return Row(p.name, p.family, method, chosen, *errors, claimed, warned)


def rows(some: Iterable[Problem], methods: Iterable[str]) -> Iterator[Row]:
    stored = references()
    for p in some:
        yield from filter(None, (measure(p, stored[p.name], method) for method in methods))


def line(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


def percent(values: Iterable[float], *levels: float) -> str:
    values = list(values)
    return " / ".join(f"{100 * v:.1f}" for v in np.percentile(values, levels)) if values else "-"


def show_warnings(found: list[Row]) -> None:
    """The GP is left out: it is asked for by name, and never warns."""
    line("method", "results", "silent", "their largest errors", "within 3%", "of those, warn")
    line(*["---"] * 6)
    judged = [row for row in found if row.method != "gp"]
    for method in dict.fromkeys(row.method for row in judged):
        own = [row for row in judged if row.method == method]
        silent = [row for row in own if not row.warned]
        good = [row.warned for row in own if max(row.mean, row.std) <= 0.03]
        worst = ", ".join(percent((row[k] for row in silent), 100) for k in (4, 5))
        line(method, len(own), len(silent), worst, len(good), sum(good))
    print()
    missed = [row for row in judged if not row.warned and max(row.mean, row.std) > 0.15]
    report("results that are over 15% off and silent", len(missed), "", at_most=0)
    good = [row.warned for row in judged if max(row.mean, row.std) <= 0.03]
    report("results within 3% that warn", 100 * np.mean(good), "%", at_most=20)


def show_errors(found: list[Row], quantity: str) -> None:
    methods = [name for name in METHODS if any(row.method == name for row in found)]
    print(f"\nError of the {quantity}, in percent: median / 90th percentile\n")
    line("family", *methods)
    line(*["---"] * (1 + len(methods)))
    for family in dict.fromkeys(row.family for row in found):
        own = [row for row in found if row.family == family]
        errors = ([getattr(r, quantity) for r in own if r.method == name] for name in methods)
        line(family, *(percent(values, 50, 90) for values in errors))


def show_auto(found: list[Row]) -> None:
    print('\nErrors of "auto", in percent: median / largest\n')
    line("family", "problems", "mean", "std", "past the target", "chosen")
    line(*["---"] * 6)
    gp = {row.name: row.mean for row in found if row.method == "gp"}
    found = [row for row in found if row.method == "auto"]
    for family in dict.fromkeys(row.family for row in found):
        own, past = [row for row in found if row.family == family], "-"
        if family in TARGETS:
            mean, std = np.divide(TARGETS[family], 100)
            excused = [row for row in own if family == "narrow" and row.warned]
            past = sum(row.mean > mean or row.std > std for row in own if row not in excused)
        elif family == "deep" and gp:
            past = sum(row.mean > gp[row.name] / 3 for row in own)
        chosen = Counter(row.chosen for row in own).most_common()
        errors = (percent((row[k] for row in own), 50, 100) for k in (4, 5))
        line(family, len(own), *errors, past, ", ".join(f"{name} {k}" for name, k in chosen))


def show(found: list[Row]) -> None:
    show_warnings(found)
    show_errors(found, "mean")
    show_errors(found, "std")
    show_auto(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES)
    parser.add_argument("--methods", nargs="+", default=[*METHODS, "auto"])
    parser.add_argument("--every", type=int, default=1, help="take one problem in this many")
    options = parser.parse_args()
    show(list(rows(problems(options.families, options.every), options.methods)))


if __name__ == "__main__":
    main()
