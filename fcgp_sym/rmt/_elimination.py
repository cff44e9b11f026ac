"""Polynomial equations in chosen traces, under a time limit."""

import pickle
import random
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sympy as sp

from .._algebra import pencil as _pencil
from .._base.checks import positive, symbolic
from .._base.errors import ConvergenceError
from .._base.precision import working
from ..derive._core.derivation import Derivation, Step, equation
from ._evaluation import CompiledPencil, Solution
from ._trace import Trace, matrix_expression

_DIGITS = 80
_TRIES = 30
# The standard library comes before the caller's path, so that no file of the user's shadows it.
_PROGRAM = f"import sys; sys.path += sys.argv[1:]; from {__name__} import _work; _work()"


def eliminate(
    traces: Mapping[Any, Any], *, time_limit: float = 30, at: Mapping[Any, Any] | None = None
) -> Derivation:
    """Derive polynomial equations that involve only the chosen traces.

    ``traces`` maps a symbol or a name to a ``Trace`` or a matrix expression. The result's ``expr``
    is a tuple of equations. Factors that do not vanish on the physical solution are dropped. That
    is decided at random positive values, or at ``at``, which should be values of no special kind.
    The work runs in a second process, and raises ``TimeoutError`` after ``time_limit`` seconds.

    The cost grows quickly with the unknowns and the symbols. To lower it, keep more traces, or put
    numbers in place of symbols. Fixed matrices are refused; write them as a ``covariance``.

    >>> X = fc.rmt.gaussian("X", 100, 100)
    >>> fc.rmt.eliminate({"tau": (X * X.T / 100 + sp.Identity(100)).inv()}).expr
    (Eq(tau**2 + tau - 1, 0),)
    """
    seconds = float(positive("time_limit", time_limit))
    if not isinstance(traces, Mapping) or not traces:
        raise ValueError("traces must be a dict that names each trace, such as {'tau': t}.")
    names = [key if isinstance(key, sp.Symbol) else sp.Symbol(str(key)) for key in traces]
    matrices = [_matrix(value) for value in traces.values()]
    pencil = _pencil.linearize(*matrices)
    problem = CompiledPencil(pencil)
    if pencil.fixed:
        raise ValueError(
            "traces has a fixed matrix, whose traces obey no polynomial equation; give its "
            "eigenvalues to rmt.covariance, or print rmt.trace for the equations."
        )
    if taken := {name.name for name in names} & {p.name for p in problem.parameters}:
        raise ValueError(f"traces uses the name of a parameter, {taken.pop()}; choose another.")
    system = _pencil.scalarize(problem.system)

    task = _task(problem, system, names, _witness(problem, at))
    try:
        run = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, *sys.path, Path(__file__).parents[2]],
            input=pickle.dumps(task),
            stdout=subprocess.PIPE,
            timeout=seconds,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(
            f"Eliminating {len(task[1])} unknowns took more than time_limit={seconds:g} seconds. "
            "Raise it, keep more traces, or put numbers in place of some symbols; evaluate needs "
            "no elimination."
        ) from None
    polynomials = pickle.loads(run.stdout)
    if len(polynomials) < len(names):
        raise ConvergenceError("The elimination lost an equation; choose other traces to keep.")
    equations = sp.Tuple(*(equation(sp.collect(p, names, sp.factor), 0) for p in polynomials))
    steps = [
        Step(f"Let {', '.join(map(str, names))} be the normalised traces of", tuple(matrices)),
        Step("The fixed point of their joint pencil is", system.equations),
        Step("in which", tuple(map(equation, names, system.values))),
        Step("Eliminate G, and keep the factors that vanish on the physical solution:", equations),
    ]
    return Derivation("Polynomial equations for traces", equations, steps)


def _matrix(value: Any) -> sp.MatrixExpr:
    if isinstance(value, Trace) and value._by:
        raise ValueError(
            "traces holds a derivative; eliminate for the trace itself, and differentiate its "
            "polynomial."
        )
    return value.matrix if isinstance(value, Trace) else matrix_expression(value)


def _witness(problem: CompiledPencil, at: Any) -> Solution:
    """The solution at ``at``, or at random values where the expressions are not singular."""
    if at is not None:
        return problem.at(at)
    generator = random.Random(0)
    for _ in range(_TRIES):
        try:
            solution = Solution(
                problem, [generator.lognormvariate(0, 2) for _ in problem.parameters]
            )
            with working(_DIGITS):
                solution.in_mpmath()
        except ValueError:
            continue
        return solution
    raise ValueError(
        "The traces are singular at each of the random values tried; pass at={symbol: number} "
        "with values where they are not."
    )


def _task(
    problem: CompiledPencil, system: _pencil.System, names: list[Any], solution: Solution
) -> Any:
    """The equations with their averages written out, and the value of every symbol in them."""
    eigenvalues = [covariance.eigenvalue for covariance in problem.pencil.covariances]
    with working(_DIGITS):
        G, g, terms, _ = solution.in_mpmath()
        point = solution.values | dict(zip(names, map(sum, terms), strict=True))
    point |= {symbol: G[entry] for symbol, entry in system.unknowns.items()}

    # The eigenvalues stay symbols until the end, so that their square roots are independent.
    numbers: dict[sp.Symbol, sp.Expr] = {}
    drop, copies = list(system.unknowns), []
    for resolvent, (_, spectrum) in zip(g, problem.spectrum, strict=True):
        copy = {symbol: sp.Dummy(positive=True) for symbol in [*eigenvalues, *system.pointwise]}
        numbers |= {
            copy[symbol]: value for symbol, value in zip(eigenvalues, spectrum, strict=True)
        }
        point |= {copy[symbol]: resolvent[entry] for symbol, entry in system.pointwise.items()}
        drop += [copy[symbol] for symbol in system.pointwise]
        copies.append(copy)

    def average(f: sp.Expr) -> sp.Expr:
        pairs = zip(problem.spectrum, copies, strict=True)
        return sp.Add(*(weight * f.xreplace(copy) for (weight, _), copy in pairs))

    residuals = [r.replace(_pencil.Average, average) for r in system.residuals]
    residuals = list(dict.fromkeys(r.xreplace(copy) for r in residuals for copy in copies))
    residuals += [name - value for name, value in zip(names, system.values, strict=True)]
    return residuals, drop, names, numbers, {x: symbolic(x.name, at) for x, at in point.items()}


def _work() -> None:
    """Do a task in the second process, which can be stopped in the middle of any algorithm."""
    residuals, drop, keep, numbers, point = pickle.load(sys.stdin.buffer)
    point = {symbol: value.n(_DIGITS) for symbol, value in point.items()} | numbers

    def vanishes(polynomial: sp.Expr) -> bool:
        terms = [t.xreplace(point).n(_DIGITS) for t in sp.Add.make_args(polynomial)]
        return bool(abs(sum(terms)) <= sum(map(abs, terms)) / 10 ** (_DIGITS // 2))

    polynomials = _pencil.eliminate(residuals, drop, keep, vanishes)
    if numbers:
        polynomials = _pencil.eliminate(
            [p.xreplace(numbers) for p in polynomials], [], keep, vanishes
        )
    pickle.dump(list(filter(vanishes, polynomials)), sys.stdout.buffer)
