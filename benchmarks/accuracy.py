"""Each approximation against exact sampling, for a linear CNN that learns a one-channel teacher.

Prints the tables of docs/accuracy.md.
"""

import argparse
import warnings

import numpy as np
from _harness import report

import fcgp_sym as fc

# (N = S, n, the teacher's norm, draws a chain): the channel counts
ROWS = {(15, 62, 1, 8000): (2, 8, 128), (30, 200, 3, 2000): (2, 8, 32), (60, 650, 3, 500): (8, 32)}
THEORIES = ("GP", "saddle", "one loop", "self-consistent")
METHODS = ("gp", "saddle", "one-loop", "self-consistent")
Row = tuple[str, int, fc.Comparison]


def measure(S: int, n: int, norm: float, draws: int, C: int, seed: int) -> fc.Comparison:
    rng = np.random.default_rng(seed)
    a, w = rng.normal(size=S), rng.normal(size=S)
    teacher = np.outer(a, w) / np.linalg.norm(a) / np.linalg.norm(w)
    X = rng.normal(size=(n, S, S))
    y = norm * np.tensordot(X, teacher, 2)
    # The mean output is linear, so alpha at the teacher itself is alpha over all Gaussian inputs.
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        return fc.compare(
            fc.LinearCNN(S, S, C), X, y, [teacher], [norm], draws=draws, methods=METHODS
        )


def show(rows: list[Row], column: str) -> None:
    print(f"\n{column}\n\n| S, n, norm | C | {' | '.join(THEORIES)} | sampling |")
    print("|---" * (len(THEORIES) + 3) + "|")
    for label, C, result in rows:
        cells = [label, str(C)]
        cells += [f"{result.table[name][column].value:.4f}" for name in THEORIES]
        print(f"| {' | '.join(cells)} | {result.table['sampling'][column]} |")
    print()


def worst(rows: list[Row], name: str, column: str) -> float:
    """The largest error, in percent of the sampled value."""
    tables = [result.table for _, _, result in rows]
    return max(100 * abs(t[name][column].value / t["sampling"][column].value - 1) for t in tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the data")
    parser.add_argument("--largest", type=int, default=60, help="leave out rows with a larger S")
    options = parser.parse_args()
    rows = [
        (f"{S}, {n}, {norm}", C, measure(S, n, norm, draws, C, options.seed))
        for (S, n, norm, draws), channels in ROWS.items()
        for C in channels
        if options.largest >= S
    ]
    for column in ("alpha_train", "alpha_test"):
        show(rows, column)
    wide = [row for row in rows if row[1] >= 32]
    for name, column, among, where, target in [
        ("saddle", "alpha_train", rows, "all rows", None),
        ("saddle", "alpha_test", rows, "all rows", None),
        ("one loop", "alpha_train", rows, "all rows", 3),
        ("one loop", "alpha_test", wide, "C >= 32", 2.5),
        ("one loop", "alpha_test", rows, "all rows", None),
        ("self-consistent", "alpha_train", rows, "all rows", 3),
        ("self-consistent", "alpha_test", rows, "all rows", 3),
    ]:
        error = worst(among, name, column)
        report(f"{name}: largest error in {column}, {where}", error, "%", at_most=target)


if __name__ == "__main__":
    main()
