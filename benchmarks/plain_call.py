"""The plain call ``fc.solve(net, X, y, noise=...)`` against an independent sampler.

    python benchmarks/plain_call.py references --seed 1 --count 200
    python benchmarks/plain_call.py solve --seed 1 --count 200
    python benchmarks/plain_call.py report --seed 1
    python benchmarks/plain_call.py evidence --seed 1

Each problem's results are kept in ``build/plain_call``, so a command that is run again goes on
where it stopped. A check of accuracy takes a seed that nothing was tuned on.
"""

import argparse
import json
import os
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from _families import FAMILIES
from _problems import GROUPS, Problem, problem
from _reference import log_evidence, reference
from threadpoolctl import threadpool_limits

import fcgp_sym as fc

FOLDER = Path(__file__).parents[1] / "build" / "plain_call"
AIMS = {"mean": 0.02, "std": 0.04, "probability": 0.01}
EVIDENCE_AIM = 0.1


def file_of(options: argparse.Namespace, kind: str, index: int | str) -> Path:
    return options.folder / str(options.seed) / f"{kind}-{index}.json"


def store(file: Path, record: dict) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(record, default=lambda array: array.tolist()))
    draft.replace(file)


def load(file: Path) -> dict:
    return json.loads(file.read_text())


def to_do(options: argparse.Namespace, kind: str) -> Iterator[int]:
    """This part's share of the chosen problems, or else of those that have no result yet."""
    part, parts = map(int, options.part.split("/"))
    for index in (options.chosen or range(options.count))[part::parts]:
        if options.chosen or not file_of(options, kind, index).exists():
            yield index


def cpu_time() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system


@contextmanager
def stopped_after(seconds: float) -> Iterator[None]:
    """Keeps one call that ignores its time limit from holding up all the others."""

    def stop(*_) -> None:
        raise TimeoutError(f"Stopped after {seconds:g} CPU seconds.")

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def described(p: Problem) -> str:
    weights = sum(int(np.prod(w.shape)) for w in p.model.net.weights)
    loss = ", cross-entropy" if p.classify else ""
    return f"{p.family}, {weights} weights, {p.data}, n = {len(p.X)}, noise {p.noise:.2g}{loss}"


def references(options: argparse.Namespace) -> None:
    for index in to_do(options, "reference"):
        start, file = cpu_time(), file_of(options, "reference", index)
        effort = 4 * load(file)["effort"] if file.exists() else 4 if options.chosen else 1
        p = problem(options.seed, index)
        found = reference(p, effort, seed=[options.seed, index, effort])
        seconds = cpu_time() - start
        about = {"group": p.group, "family": p.family, "problem": described(p)}
        store(file, found._asdict() | about | {"effort": effort, "seconds": seconds})
        errors = " ".join(f"{found.relative_error(name):.2%}" for name in ("mean", "std"))
        mixed = "" if found.mixed else ", NOT MIXED"
        print(f"{index} {described(p)}: {errors}, {found.how}{mixed}, {seconds:.1f} s", flush=True)


def plain_call(p: Problem, options: argparse.Namespace) -> fc.Posterior:
    given = {"seconds": options.seconds, "method": options.method}
    given["loss"] = "cross-entropy" if p.classify else None
    given = {name: value for name, value in given.items() if value is not None}
    return fc.solve(p.model.net, p.X, p.y, noise=p.noise, **given)


def solved(p: Problem, options: argparse.Namespace) -> dict:
    """Only a warning from the call itself, and not from its predictions, counts as one."""
    with warnings.catch_warnings(record=True, action="always") as seen:
        post = plain_call(p, options)
        warned = any(issubclass(w.category, fc.ApproximationWarning) for w in seen)
        predict = post.decision_function if p.classify else post.predict
        values = dict(zip(("mean", "std"), predict(p.X_test, return_std=True), strict=True))
        if p.classify:
            values["probability"] = post.predict_proba(p.X_test)
        estimates = dict(post.info["error"], probability=post.info.get("probability_error"))
    if not all(np.isfinite(value).all() for value in values.values()):
        raise ArithmeticError("The predictions are not finite.")
    return {
        "values": values,
        "error": estimates,
        "method": post.info["method"],
        "why": post.info.get("why", ""),
        "warned": warned,
        "warnings": [f"{w.category.__name__}: {w.message}" for w in seen],
    }


def solve(options: argparse.Namespace) -> None:
    for index in to_do(options, "solve"):
        p = problem(options.seed, index)
        start = cpu_time()
        try:
            with stopped_after(options.stop):
                record = solved(p, options)
        except Exception as error:  # a result, which the report lists
            record = {"method": "raised", "why": repr(error), "warned": False, "warnings": []}
        record["seconds"] = cpu_time() - start
        store(file_of(options, "solve", index), record)
        print(f"{index} {described(p)}: {record['method']}, {record['seconds']:.1f} s", flush=True)


class Score(NamedTuple):
    """The ``gap`` to the reference, that one's ``own`` standard error, and the call's estimate."""

    gap: float
    own: float
    estimate: float | None

    @property
    def error(self) -> float:
        return max(0, self.gap**2 - self.own**2) ** 0.5

    def clearly_over(self, limit: float) -> bool:
        """Whether the error passes the limit even if the reference is off by three of its own."""
        return self.gap**2 - (3 * self.own) ** 2 > limit**2


def score(name: str, truth: dict, result: dict) -> Score:
    """Relative 2-norms over the test points; for probabilities, the mean absolute value."""
    want, own = np.ravel(truth["values"][name]), np.ravel(truth["errors"][name])
    gap, estimate = np.ravel(result["values"][name]) - want, result["error"].get(name)
    if name == "probability":
        return Score(np.abs(gap).mean(), own.mean() * (2 / np.pi) ** 0.5, estimate)
    return Score(*(np.linalg.norm(part) / np.linalg.norm(want) for part in (gap, own)), estimate)


class Outcome:
    """One problem's reference and result, and how they compare."""

    def __init__(self, index: int, truth: dict, result: dict) -> None:
        self.index, self.truth, self.result = index, truth, result
        self.raised = "values" not in result
        self.scores = {name: score(name, truth, result) for name in result.get("values", ())}
        scores = self.scores.items()
        silent = [] if result["warned"] else scores
        self.missed = any(s.error > AIMS[name] for name, s in silent)
        self.clearly_missed = any(s.clearly_over(AIMS[name]) for name, s in silent)
        # Within three of the reference's errors, a gap cannot be told from none at all.
        estimated = [s for _, s in scores if s.estimate is not None and s.clearly_over(0)]
        self.understated = any(s.error > 3 * s.estimate for s in estimated)
        self.clearly_understated = any(s.clearly_over(3 * s.estimate) for s in estimated)

    def line(self) -> list:
        cells = dict.fromkeys(AIMS, "")
        for name, s in self.scores.items():
            estimate = "none" if s.estimate is None else f"{s.estimate:.2%}"
            cells[name] = f"{s.error:.2%} / {estimate} / {s.own:.2%}"
        truth, result = self.truth, self.result
        how = truth["how"] + ("" if truth["mixed"] else ", not mixed")
        said = " ".join([result["why"], *result["warnings"]])
        call = [result["method"], f"{result['seconds']:.1f}", said]
        return [self.index, truth["problem"], *cells.values(), how, *call]


def table(title: str, header: list[str], rows: list[list]) -> None:
    print(f"\n## {title}\n")
    for cells in [header, ["---"] * len(header), *rows] if rows else []:
        print("|", " | ".join(" ".join(str(c).replace("|", "/").split()) for c in cells), "|")
    if not rows:
        print("None.")


def median_and_worst(values: list[float], style: str) -> str:
    return f"{np.median(values):{style}} / {max(values):{style}}" if values else ""


def summary(name: str, outcomes: list[Outcome]) -> list:
    def count(attribute: str) -> int:
        return sum(getattr(o, attribute) for o in outcomes)

    errors = [[o.scores[k].error for o in outcomes if k in o.scores] for k in AIMS]
    return [
        name,
        len(outcomes),
        *(median_and_worst(values, ".2%") for values in errors),
        f"{count('missed')} ({count('clearly_missed')})",
        sum(o.result["warned"] for o in outcomes),
        count("raised"),
        f"{count('understated')} ({count('clearly_understated')})",
        median_and_worst([o.result["seconds"] for o in outcomes], ".1f"),
        sum(not o.truth["mixed"] for o in outcomes),
    ]


def report(options: argparse.Namespace) -> None:
    files = [[file_of(options, k, i) for k in ("reference", "solve")] for i in range(options.count)]
    outcomes = [
        Outcome(index, *map(load, pair))
        for index, pair in enumerate(files)
        if all(file.exists() for file in pair)
    ]
    print(
        f"# The plain call on {len(outcomes)} of {options.count} problems of seed {options.seed}\n"
    )
    print(
        "Errors are relative 2-norms over the test points, and mean absolute gaps for the class "
        "probabilities, with the reference's own error taken out in quadrature. Pairs are the "
        "median and the worst. A miss is past 2% in the mean, 4% in the std or 0.01 in the "
        "probabilities, without a warning. An understated error is over three times its estimate, "
        "where the gap is over three of the reference's standard errors. Counts in brackets "
        "remain when three of those are taken out."
    )
    header = [
        "",
        "problems",
        *AIMS,
        "missed",
        "warned",
        "raised",
        "understated",
        "CPU s",
        "not mixed",
    ]
    methods = sorted({o.result["method"] for o in outcomes})
    overall = {"all": outcomes} | {
        g: [o for o in outcomes if o.truth["group"] == g] for g in GROUPS
    }
    overall["no warning, and the reference mixed"] = [
        o for o in outcomes if o.truth["mixed"] and not o.result["warned"]
    ]
    overall["cross-entropy"] = [o for o in outcomes if "probability" in o.truth["values"]]
    for title, sets in {
        "Overall": overall,
        "By family": {f: [o for o in outcomes if o.truth["family"] == f] for f in FAMILIES},
        "By method": {m: [o for o in outcomes if o.result["method"] == m] for m in methods},
    }.items():
        table(title, header, [summary(name, some) for name, some in sets.items() if some])
    header = ["index", "problem", *(f"{name}: error / estimate / reference's" for name in AIMS)]
    header += ["reference", "method", "CPU s", "why, and warnings"]
    for title, some in {
        "Missed without a warning": [o for o in outcomes if o.missed],
        "Understated errors": [o for o in outcomes if o.understated],
        "Raised": [o for o in outcomes if o.raised],
        "Warned": [o for o in outcomes if o.result["warned"]],
        "References that did not mix": [o for o in outcomes if not o.truth["mixed"]],
    }.items():
        table(title, header, [o.line() for o in some])
    own = ([o.scores[k].own for o in outcomes if o.scores] for k in ("mean", "std"))
    mean, std = (median_and_worst(errors, ".2%") for errors in own)
    print(f"\nThe references' standard errors are {mean} in the mean and {std} in the std.")
    print(f"They took {sum(o.truth['seconds'] for o in outcomes):.0f} CPU seconds,", end=" ")
    print(f"and the calls {sum(o.result['seconds'] for o in outcomes):.0f}.")
    doubtful = [
        o.index
        for o in outcomes
        if not o.truth["mixed"]
        or o.missed > o.clearly_missed
        or o.understated > o.clearly_understated
    ]
    if doubtful:
        print("\nLonger references may settle these: `--longer", *doubtful, end="`.\n")


def evidence(options: argparse.Namespace) -> None:
    """The log evidence of the dozen problems with the fewest targets."""
    problems = {index: problem(options.seed, index) for index in range(options.count)}
    rows = []
    for index in sorted(problems, key=lambda index: problems[index].y.size)[:12]:
        p, file = problems[index], file_of(options, "evidence", index)
        if not file.exists():
            store(file, dict(zip(("value", "error"), log_evidence(p), strict=True)))
        want, own = load(file).values()
        row = [index, described(p), f"{want:.3f} ± {own:.3f}"]
        try:
            with stopped_after(options.stop):
                post = plain_call(p, options)
                got, stated = post.log_evidence, post.info.get("log_evidence_error") or 0
        except Exception as error:  # a result, which the table shows
            rows.append([*row, repr(error), "raised", "NO"])
            continue
        within = Score(abs(got - want), own, stated).error <= max(EVIDENCE_AIM, 3 * stated)
        rows.append(
            [*row, f"{got:.3f} ± {stated:.3f}", post.info["method"], "yes" if within else "NO"]
        )
    header = ["index", "problem", "reference", "log_evidence", "method", "within 0.1 or 3 errors"]
    table(f"The log evidence, on the smallest problems of seed {options.seed}", header, rows)


def main(arguments: list[str] | None = None) -> None:
    commands = {work.__name__: work for work in (references, solve, report, evidence)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--part", default="0/1", help="0/2 and 1/2 share the work between two runs")
    parser.add_argument(
        "--longer",
        "--again",
        dest="chosen",
        type=int,
        nargs="+",
        metavar="INDEX",
        help="do just these again; a reference then gets four times its last effort",
    )
    parser.add_argument("--seconds", type=float, help="passed to fc.solve")
    parser.add_argument("--stop", type=float, default=300, help="CPU seconds that end one call")
    parser.add_argument("--method", help="passed to fc.solve, to test a method by name")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where the results are kept")
    options = parser.parse_args(arguments)
    with threadpool_limits(1):
        commands[options.command](options)


if __name__ == "__main__":
    main()
