"""``method="auto"``: a theory where it is exact or confirmed, and else the real network."""

import math
import time
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import numpy as np

from .._base.errors import ConvergenceError, TooLargeError
from .confirm import Verdict, confirm, to_check
from .curve import Curve
from .question import Learning, Question, Theory, Training
from .real.simulation import AIM, FINE, Simulation
from .smaller import smaller_copies
from .table import applicable

_FOR_THEORY = 1 / 3  # of the time that is left


class _Held(NamedTuple):
    """A theory's curve, with what the runs say of it. ``on`` names the copy, if any."""

    curve: Curve
    verdict: Verdict
    simulation: Curve | None = None
    on: str = ""

    def result(self) -> Curve:
        """The verdict replaces the theory's own errors and doubts, which are kept beside it."""
        own, most = self.curve.info, self.verdict.most
        info: dict[str, Any] = own | {"error": self.verdict.errors, "numerical_error": own["error"]}
        info |= {"notes": own.get("warnings", []), "warnings": []}
        info |= {} if self.simulation is None else {"simulation": self.simulation}
        curve = replace(self.curve, info=info)
        if most <= AIM:
            return _told(curve, f"Runs of the real network{self.on} confirm it.")
        how_far = f"only to within {most:.1%}" if most < 1 else "not at all"
        info["warnings"] += [
            *info["notes"],
            f"In the time and memory allowed, the real network confirms {own['method']!r} "
            f"{how_far}. Raise seconds, pass an executor, or name the method.",
        ]
        return _told(curve, "It is the best that the time allowed.")


def auto(question: Question, executor: Executor | None, seconds: float) -> Curve:
    """The first of these that applies.

    1. A theory that is exact for the question.
    2. A theory that the real network confirms, in fewer dimensions or as it is.
    3. The simulation, which goes on from the runs that were made to confirm.
    4. If the time is too short for these, the one with the smallest error, and a warning.

    The clock only ends a run, so a seed fixes the result unless the time runs out.
    """
    search = _Search(question, executor, time.monotonic() + seconds)
    tried: list[_Held] = []
    for theory in sorted(applicable(question), key=lambda row: not row.exact(question)):
        if (tried and search.left < 0) or (curve := search.solved(theory, question)) is None:
            continue
        if _is_exact(theory, curve, question):
            return _told(curve, "It is exact for this question.")
        tried.append(search.held(theory, curve))
        if tried[-1].verdict.most <= AIM:
            return tried[-1].result()

    best = min(tried, key=lambda held: held.verdict.most, default=None)
    try:
        real = search.simulation(question)
        real.refine(FINE)
    except TooLargeError:
        if best is None:
            raise
        return best.result()
    if best is not None and (not real.started or _is_better(best.verdict, real)):
        return best.result()
    if search.refusal and not real.started:
        raise search.refusal
    simulated = real.curve()
    if simulated.info["warnings"]:
        return _told(simulated, "It is the best that the time allowed.")
    if names := " or ".join(repr(held.curve.info["method"]) for held in tried):
        return _told(simulated, f"It does not confirm {names}.")
    return _told(simulated, "No theory fits in the time." if search.late else "No theory serves.")


def _is_exact(theory: Theory[Question], curve: Curve, question: Question) -> bool:
    return theory.exact(question) and np.max([*curve.info["error"].values()]) <= AIM


def _is_better(verdict: Verdict, real: Simulation) -> bool:
    """Whether a theory is the safer guess: the runs are short of their aim, and agree with it."""
    return real.reached.max() > AIM and (verdict.least <= 0 or verdict.most < real.reached.max())


class _Search(Generic[Question]):
    """The clock, and the runs of the real network so far."""

    def __init__(self, question: Question, executor: Executor | None, deadline: float) -> None:
        self._question: Question = question
        self._executor, self._deadline = executor, deadline
        self._made: dict = {}
        self.refusal: Exception | None = None  # the first that a theory raised
        self.late = False  # whether a theory was passed over for its cost

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def solved(self, theory: Theory[Question], question: Question) -> Curve | None:
        """A theory may refuse what a run takes."""
        timed = "seconds" in theory.options
        options = {"seconds": max(_FOR_THEORY * self.left, 1)} if timed else {}
        try:
            return question.labelled(theory.curve(question, **options))
        except TooLargeError:  # for its share of the time
            self.late = True
            return None
        except (ValueError, ConvergenceError) as error:
            self.refusal = self.refusal or error
            return None

    def simulation(self, question: Learning | Training) -> Simulation:
        """At these points of the curve, with any runs that were made there."""
        return Simulation(question, self._executor, self.left, self._made)

    def held(self, theory: Theory[Question], curve: Curve) -> _Held:
        """Against copies in fewer dimensions, where the theory is further off; then as it is."""
        found = _Held(curve, Verdict.unknown(curve))
        # A theory's doubts, such as a hard phase or a slow escape, may grow with the dimension.
        scales = theory.in_high_dimensions and not curve.info.get("warnings")
        for fan_in, copy in smaller_copies(self._question) if scales else ():
            if self.left < 0 or theory.why_not(copy) or (own := self.solved(theory, copy)) is None:
                continue
            try:
                verdict = confirm(own, Simulation(to_check(copy, own), self._executor, self.left))
            except ConvergenceError:  # its steps are longer, and may diverge
                continue
            found = _Held(curve, verdict, on=f", with filters of {fan_in} entries,")
            if verdict.most <= AIM:
                return found
        try:
            real = self.simulation(to_check(self._question, curve))
            verdict = confirm(curve, real)
        except TooLargeError:
            return found
        if not real.started or (verdict.least <= 0 and found.verdict.most < verdict.most):
            return found
        return _Held(curve, verdict, real.curve(math.inf))


def _told(curve: Curve, reason: str) -> Curve:
    curve.info["why"] = f"Chose {curve.info['method']!r}. {reason}"
    return curve
