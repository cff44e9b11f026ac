"""The search for a pencil in which the cavities of the Haar matrices are finite."""

from collections.abc import Callable
from typing import TypeVar

from .._algebra.pencil import Pencil, Place, places_at, rewritten
from ._evaluation import CompiledPencil, Solution
from ._physical import PoleError

T = TypeVar("T")
_MOST_PENCILS = 60


def in_a_chart(problem: CompiledPencil, attempt: Callable[[CompiledPencil, bool], T]) -> T:
    """``attempt(problem, patient)``, with the steps at which K is large rewritten one by one.

    Where that does not help, the pencil as it was has a patient attempt.
    """
    waiting: list[tuple[Pencil, frozenset[Place]]] = [(problem.pencil, frozenset())]
    seen = set()
    for _ in range(_MOST_PENCILS):
        if not waiting:
            break
        pencil, done = waiting.pop()
        try:
            return attempt(CompiledPencil(pencil, problem.by) if done else problem, False)
        except PoleError as pole:
            places = [x for port in pole.ports for x in places_at(pencil, *port)]
        for place in reversed(places):
            new = place in problem.pencil.random and done | {place} not in seen
            if new and (other := rewritten(pencil, place)):
                seen.add(done | {place})
                waiting.append((other, done | {place}))
    return attempt(problem, True)


def solved(problem: CompiledPencil, make: Callable[[CompiledPencil], Solution]) -> Solution:
    """The solution that ``make`` gives, for a pencil in which its start is finite."""

    def attempt(problem: CompiledPencil, patient: bool) -> Solution:
        solution = make(problem)
        solution.patient = patient
        if problem.system.inverted and problem.system.self_energy.ports:
            _ = solution.start
        return solution

    return in_a_chart(problem, attempt)
