"""Each named theory against the independent sampler, on the random problems of ``plain_call.py``.

    python benchmarks/plain_call.py references --seed 4417 --count 120
    python benchmarks/theories.py --seed 4417 --count 120

It takes the regressions whose reference mixed, but for those of a million units, and gives each
theory all that it accepts. A series that cannot be summed is cut at order 4. A result is silent if
neither ``solve`` nor ``predict`` warns. Only the two series state an error without running the
network, so only theirs is checked.
"""

import argparse
import warnings
from pathlib import Path

from _families import Limit
from _problems import Problem, problem
from plain_call import FOLDER, Outcome, described, file_of, load, median_and_worst, store, table
from threadpoolctl import threadpool_limits

import fcgp_sym as fc

SERIES = ("saddle", "one-loop")
METHODS = ("gp", *SERIES, "self-consistent", "renormalised", "cavity")
QUANTITIES = ("mean", "std")


def solved(p: Problem, method: str) -> dict | None:
    """None if the theory does not take this network, and no values if it finds no solution."""
    order = 4 if method in SERIES and p.model.net.layers.degree > 2 else None
    if p.model.net.layers.why_not(method, order):
        return None
    with warnings.catch_warnings(record=True, action="always") as seen:
        try:
            post = fc.solve(p.model.net, p.X, p.y, noise=p.noise, method=method, order=order)
            values = dict(zip(QUANTITIES, post.predict(p.X_test, return_std=True), strict=True))
        except (fc.ConvergenceError, ValueError) as error:
            return {"warned": True, "why": repr(error)}
    if post.info["method"] != method:  # with few channels, the cavity hands over to the sampler
        return None
    stated = dict(post.info["error"]) if method in SERIES else {}
    return {"values": values, "error": stated, "warned": bool(seen)}


def summary(method: str, outcomes: list[Outcome]) -> list:
    silent = [o for o in outcomes if not o.result["warned"]]
    cells = [method, len(outcomes), sum(o.raised for o in outcomes)]
    for some in outcomes, silent:
        errors = [[o.scores[k].error for o in some if not o.raised] for k in QUANTITIES]
        cells += [median_and_worst(values, ".1%") for values in errors]
    understated = sum(o.understated for o in outcomes) if method in SERIES else ""
    return [*cells[:5], len(silent), *cells[5:], understated]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where the results are kept")
    options = parser.parse_args()
    outcomes: dict[str, list[Outcome]] = {method: [] for method in METHODS}
    for index in range(options.count):
        p, truth = problem(options.seed, index), load(file_of(options, "reference", index))
        if p.classify or isinstance(p.model, Limit) or not truth["mixed"]:
            continue
        if not (file := file_of(options, "theories", index)).exists():
            store(file, {method: solved(p, method) for method in METHODS})
        print(index, described(p))
        for method, result in load(file).items():
            if result:
                outcomes[method].append(found := Outcome(index, truth, result))
                errors = ", ".join(f"{s.error:.1%}" for s in found.scores.values())
                said = "; warned" * result["warned"] + "; understated" * found.understated
                print(f"    {method}: {errors + said if errors else result['why']}", flush=True)
    header = ["method", "problems", "raised", *QUANTITIES, "silent", *QUANTITIES, "understated"]
    rows = [summary(method, some) for method, some in outcomes.items()]
    table("The median and the worst error, of all results and of the silent ones", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
