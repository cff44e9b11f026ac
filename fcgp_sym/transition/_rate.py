"""The largest rate at which online SGD stays at a student that equals its teacher."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import scipy.optimize
import sympy as sp

from .._base.errors import ConvergenceError, NoRootError, TooLargeError
from .._base.precision import mp, to_mpf
from .._codegen.scalar import lambdify
from .._formulas.activations import ActivationLike
from .._formulas.functions import derivative
from .._networks.network import Network
from .._networks.teacher import Teacher, as_teacher
from .._numerics.gaussian import precise
from .._numerics.gaussian_table import Orthant, closed_mean
from .._numerics.gaussian_terms import separated
from .._numerics.gaussian_vector import lattice, scrambled
from .._numerics.roots import to_digits
from ..derive._dynamics.model import MSE, Model, require
from ..derive._dynamics.orders import entries
from ..derive._dynamics.stability import linearised

_MOST_FIELDS = 16  # the noise has the fourth power of so many means
_RANDOM_STARTS = 12
_FLAT = 1e-5  # a direction that changes the output this much less than another is a symmetry
_EQUAL = 1e-10  # the relative distance at which two functions count as one


class _Student:
    """The overlaps M and the scalars at which the output equals the teacher's.

    Here the teacher's fields ``nu`` have unit variance.
    """

    def __init__(self, model: Model) -> None:
        M, nu = entries("M", model.student.K, len(model.nu)), sp.Matrix(model.nu)
        stds = sp.diag(
            *map(sp.sqrt, model.prior.filter_variances if model.prior else [1] * nu.rows)
        )
        self.nu, self._filters, self._unknowns = list(nu), M.shape, [*M, *model.student.a]
        self._fields = dict(zip(model.variables, [*stds * nu, *M * stds * nu], strict=True))
        pairs = zip(model.outputs, model.targets, strict=True)
        self._targets = [target.xreplace(self._fields) for target in model.targets]
        self._misses = [(F - target).xreplace(self._fields) for F, target in pairs]
        count = 40 + 8 * len(self._unknowns)
        self._points = np.random.default_rng(0).standard_normal((len(nu), count))
        slopes = [derivative(miss, x) for x in self._unknowns for miss in self._misses]
        self._miss, self._slopes = map(self._on_points, (self._misses, slopes))
        self._values = self._fitted()

    def _on_points(self, formulas: list[sp.Expr]) -> Callable[[np.ndarray], np.ndarray]:
        function = lambdify([*self._unknowns, *self.nu], formulas)
        return lambda values: np.concatenate(function(*values, *self._points))

    def _jacobian(self, values: np.ndarray) -> np.ndarray:
        return self._slopes(values).reshape(len(values), -1).T

    def _starts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each with the unknowns that may move. The first has the teacher's own filters."""
        (K, k), rng = self._filters, np.random.default_rng(0)
        start = np.ones(len(self._unknowns))
        start[: K * k] = np.eye(k)[np.arange(K) % k].ravel()
        scalars, every = np.arange(len(start)) >= K * k, np.ones(len(start), bool)
        yield from ((start, free) for free in (scalars, ~scalars, every) if free.any())
        yield from ((rng.standard_normal(len(start)), every) for _ in range(_RANDOM_STARTS))

    def _descended(self, start: np.ndarray, free: np.ndarray) -> np.ndarray:
        def whole(part: np.ndarray) -> np.ndarray:
            np.place(values := start.copy(), free, part)
            return values

        found = scipy.optimize.least_squares(
            lambda part: self._miss(whole(part)),
            start[free],
            lambda part: self._jacobian(whole(part))[:, free],
            ftol=1e-15,
            xtol=1e-15,
            gtol=1e-15,
            max_nfev=200,
        )
        return whole(found.x)

    def _nearest(self, values: np.ndarray, start: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Among a continuum of such students, the one nearest to the start."""
        values = values.copy()
        for _ in range(100):
            slopes, away = self._jacobian(values)[:, free], (values - start)[free]
            if not np.isfinite(slopes).all():
                break
            inverse = np.linalg.pinv(slopes, _FLAT)
            values[free] -= inverse @ self._miss(values) + (away - inverse @ (slopes @ away)) / 2
        return values

    @np.errstate(all="ignore")
    def _fitted(self) -> np.ndarray:
        size = np.linalg.norm(self._on_points(self._targets)(np.zeros(len(self._unknowns))))
        for start, free in self._starts():
            if np.isfinite(self._miss(start)).all():
                values = self._descended(start, free)
                for found in self._nearest(values, start, free), values:
                    if np.linalg.norm(self._miss(found)) <= _EQUAL * size:
                        return found
        raise NoRootError(
            "No weights were found at which net equals this teacher, so there is no such fixed "
            "point to be stable. Pass a teacher that net can express."
        )

    def rule(self) -> dict[sp.Symbol, sp.Expr]:
        """For the fields and the scalars, at the working precision. Simple fractions are exact."""
        exact = [sp.Rational(value).limit_denominator(64) for value in self._values]
        free = np.flatnonzero(abs(np.array(exact, float) - self._values) > _EQUAL)
        values = [mp.mpf(self._values[i]) if i in free else to_mpf(x) for i, x in enumerate(exact)]
        inverse = np.linalg.pinv(self._jacobian(self._values)[:, free], _FLAT)
        miss = lambdify([*self._unknowns, *self.nu], self._misses, "mpmath")
        for _ in range(mp.dps // 6 if len(free) else 0):  # each step gains the digits of a float
            misses = np.transpose([miss(*values, *point) for point in self._points.T])
            for i, step in zip(free, inverse @ misses.ravel(), strict=True):
                values[i] -= step
                exact[i] = sp.Rational(mp.nstr(values[i], mp.dps))
        rule = dict(zip(self._unknowns, exact, strict=True))
        return rule | {u: field.xreplace(rule) for u, field in self._fields.items()}


def _averages(student: _Student, floats: bool) -> Callable[[tuple[sp.Expr, ...]], Any]:
    """The mean of a product at that student: by direction, from the table, or else in floats."""
    rule, nu = student.rule(), student.nu
    along = cache(lambda f: precise([f])[0])

    @cache
    def on_nodes(factor: sp.Expr) -> np.ndarray:
        return lambdify(nu, factor.xreplace(rule))(*nodes()[0].T)

    @cache
    def nodes() -> tuple[np.ndarray, np.ndarray]:
        return lattice(len(nu), 0.125, 1e-16) if len(nu) <= 3 else scrambled(len(nu), 2**18, 0)

    @cache
    def mean(factors: tuple[sp.Expr, ...]) -> Any:
        expr = sp.Mul(*factors).xreplace(rule)
        if (products := separated(expr, nu)) is not None:
            return mp.fsum(to_mpf(c) * mp.fprod(map(along, fs.values())) for c, fs in products)
        closed = closed_mean(expr, nu, sp.eye(len(nu)))
        if closed is not None and not closed.has(Orthant):
            return lambdify([], closed, "mpmath")()
        if not floats:
            raise ValueError("net's slopes mix the teacher's directions; leave dps out.")
        return mp.mpf(nodes()[1] @ np.prod([*map(on_nodes, factors)], axis=0))

    return mean


def _largest_growth(J: Any, noise: Any) -> Any:
    """The largest ratio of the noise to the decay, among the overlaps that the loss feels."""
    values, vectors = (np.array(part.tolist()) for part in mp.eigsy(J))
    felt = np.flatnonzero(values[:, 0] > 1e-12 * values.max())
    if not len(felt):
        raise ConvergenceError("The filters have no gradient at the teacher; no rate is unstable.")
    modes = []
    for i, j in itertools.combinations_with_replacement(felt, 2):
        mode = np.outer(vectors[:, i], vectors[:, j])
        decay = values[i, 0] + values[j, 0]
        modes.append((mode + mode.T).ravel() / mp.sqrt(decay * (4 if i == j else 2)))
    basis = mp.matrix(np.array(modes).tolist())
    return max(mp.eigsy(basis * noise * basis.T, eigvals_only=True))


def critical_rate(
    net: Network, teacher: Teacher | ActivationLike | Network, *, dps: int | None = None
) -> Any:
    """The largest ``rate`` at which online SGD is stable, at a student that equals its teacher.

    - ``net``: a formula with a few filters. It trains on the square loss, one point a step. The
      result falls as one over the fan-in, and is the same whether or not the scalars train.
    - ``teacher``: a link that net can express, or a network that has only filters. Label noise
      raises the error's floor, and is left out.
    - ``dps``: give so many digits, as an mpmath number; by default a float. It is refused if a mean
      with no closed form mixes the teacher's directions.

    Where several students equal the teacher, it takes the teacher's own filters if it can, and
    else the student nearest to those filters and to scalars of one.

    >>> z = sp.Symbol("z")
    >>> round(100 * fc.transition.critical_rate(fc.FCN(100, 1, activation="relu"), sp.Max(z, 0)), 9)
    2.0
    """
    model = require("critical rate", net, as_teacher(teacher), MSE)
    own = net.free_symbols | (model.teacher.net.free_symbols if model.teacher.net else set())
    if symbols := sorted(map(str, own)):
        raise ValueError(f"A critical rate needs numbers; give {symbols[0]} a value with subs.")
    if model.a_star:
        raise ValueError(
            "The critical rate depends on the teacher's draw of its weights beside the filters; "
            "pass a link, with numbers in their place."
        )
    if (fields := model.student.K * model.student.N) > _MOST_FIELDS:
        raise TooLargeError(f"net has {fields} fields, and critical_rate takes {_MOST_FIELDS}.")
    student = _Student(model)

    def compute() -> list[Any]:
        J, noise = linearised(model, _averages(student, floats=dps is None))
        return [1 / (_largest_growth(J, noise) * int(model.student.fields.S))]

    return to_digits(compute, dps)[0]
