"""The root of the closed equations of a channel of degree two, to any precision."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import sympy as sp

from .._base.errors import ConvergenceError
from .._base.precision import mp
from .._codegen import printers
from .._formulas.structure import ChannelSum
from .._numerics.newton import NewtonProblem, newton
from .._numerics.roots import bracketed_root
from ..derive._large_data import spectrum as theory
from ..derive._large_data.gaussian import GaussianChannel, Mode, gaussian_channel
from ._spectrum import effective_bracket, on_labels

_STRIDE, _MOST_STRIDES = 30, 400  # s is followed down by this factor at a time
Eigenvalues = list[tuple[Any, int]]  # each with its count
ADVICE = "Rescale n and noise."


@cache
def curve_formulas(finite_n: bool) -> dict[str, Callable[..., Any]]:
    law, t = theory.learning_curve(finite_n=finite_n), theory
    sums = [t.V, t.D, t.R, t.B, t.s, t.n, t.noise, t.label_noise]
    return {
        "by_mode": printers.compiled([t.lam, t.s], [law.sums[t.V], law.sums[t.D]], "mpmath"),
        "side": printers.compiled([t.V, t.n, t.noise], [law.fixed_point.rhs], "mpmath"),
        "results": printers.compiled(sums, [*law.expr[:3], on_labels(finite_n)], "mpmath"),
    }


class Compiled:
    """A law's formulas in mpmath. They take the width, and then the source's coefficients."""

    def __init__(self, law: GaussianChannel) -> None:
        self.law, size = law, len(law.active)
        self.blocks = [block for block in law.blocks if block.copies != 0]
        given = [
            law.net.C if law.net.C.is_Symbol else sp.Dummy(),
            *(mode.source for mode in law.active),
        ]
        entries = [entry for block in law.blocks for entry in (*block.covariance, *block.mean)]
        self.moments = list(dict.fromkeys(entry for entry in entries if entry.is_Symbol))

        def of_moments(formulas: list[sp.Expr]) -> Callable[..., list[Any]]:
            return printers.compiled([*given, *self.moments], formulas, "mpmath")

        self._of_moments = of_moments
        self.roots = [sp.sqrt(mode.norm(law.across)) for mode in law.active]
        fixed = sum(
            root**2 * mode.source * (law.offset(mode) + law.beside(mode.degree) * mode.source / 2)
            for root, mode in zip(self.roots, law.active, strict=True)
        )
        matrices = [entry for block in self.blocks for entry in (*block.precision, *block.pull)]
        self.tilt = printers.compiled(
            given, [law.net.C * law.constant + fixed, *matrices], "mpmath"
        )
        self.outputs = of_moments(list(law.outputs.values()))
        self.hessian = of_moments(list(law.on_source[:size, :size]))

    @cached_property
    def kernel(self) -> Callable[..., list[Any]]:
        return self._of_moments([entry for block in self.law.kernel for entry in block.matrix])

    @cached_property
    def overlaps(self) -> Callable[..., list[Any]]:
        """For each filter: its overlaps' means and mean products, and its variance across them."""
        law, rows = self.law, []
        for along, across in zip(law.overlaps, law.perpendicular, strict=True):
            rows += [*map(law.mean, along), *(law.mean(a * b) for a in along for b in along)]
            rows.append(law.mean(across**2) if law.across else sp.S.One)
        return self._of_moments(rows)


@lru_cache(maxsize=256)
def compiled(net: ChannelSum, k: int, driven: frozenset[Mode]) -> Compiled:
    return Compiled(gaussian_channel(net, k, driven))


class Source(NamedTuple):
    """The coefficients u on modes of unit norm, the formulas' ``arguments`` there, and F."""

    u: Any
    arguments: list[Any]
    terms: list[Any]
    f: Any


class Gaussian(NewtonProblem):
    """The convex functional at one width. Use it inside ``working``."""

    advice = ADVICE

    def __init__(self, formulas: Compiled, C: Any, y: Mapping[Mode, Any]) -> None:
        self.formulas, self.C, active = formulas, C, formulas.law.active
        self.roots = [mp.sqrt(int(root**2)) for root in formulas.roots]
        self.y = mp.matrix(
            [y.get(mode, 0) * root for mode, root in zip(active, self.roots, strict=True)]
        )
        self.prior = self.last = self.at(mp.zeros(len(active), 1))
        self.s = mp.inf

    def at(self, u: Any) -> Any:
        """A ``Source``, or None past a pole."""
        formulas, arguments = (
            self.formulas,
            [self.C, *(c / root for c, root in zip(u, self.roots, strict=True))],
        )
        entries = iter(formulas.tilt(*arguments))
        terms, moments = [next(entries)], dict.fromkeys(formulas.moments, mp.zero)
        for block in formulas.blocks:
            size = len(block.variables)
            precision = mp.matrix([[*islice(entries, size)] for _ in range(size)])
            pull = mp.matrix([*islice(entries, size)])
            try:
                factor = mp.cholesky(precision, tol=0)
                covariance = mp.inverse(precision)
            except (ValueError, ZeroDivisionError):
                return None
            mean = covariance * pull
            moments |= dict(
                zip([*block.covariance, *block.mean], [*covariance, *mean], strict=True)
            )
            logs = mp.log(mp.fprod(factor[i, i] for i in range(size)))
            terms.append(self.C * int(block.copies) * (mp.fdot(pull, mean) / 2 - logs))
        arguments += [moments[symbol] for symbol in formulas.moments]
        f = mp.matrix(
            [c * root for c, root in zip(formulas.outputs(*arguments), self.roots, strict=True)]
        )
        return Source(u, arguments, terms, f)

    def hessian(self, point: Source) -> Any:
        entries = iter(self.formulas.hessian(*point.arguments))
        return mp.matrix([[*islice(entries, len(self.y))] for _ in self.y])

    def residual(self, point: Source, t: float) -> tuple[Any, Any]:
        """Its size is that of the step that it asks for, relative to the source."""
        residual = self.y - point.f - self.s * point.u
        step = mp.lu_solve(self.hessian(point) + self.s * mp.eye(len(self.y)), residual)
        size = mp.norm(step) / (mp.norm(point.u) + mp.norm(step) or 1)
        return step, max(size, mp.norm(residual) / (mp.norm(self.y) + mp.norm(self.prior.f)))

    def step(self, point: Source, t: float, residual: Any, rtol: float) -> Any:
        return residual

    def moved(self, point: Source, step: Any, fraction: float) -> Any:
        return self.at(point.u + fraction * step)

    def merit(self, point: Source, t: float) -> list[Any]:
        return [*point.terms, self.s * mp.fdot(point.u, point.u) / 2, -mp.fdot(point.u, self.y)]

    def incline(self, point: Source, t: float, step: Any) -> Any:
        return mp.fdot(point.f + self.s * point.u - self.y, step)

    def solve(self, s: Any) -> Source:
        """The root lies next to a pole at a small s, so it is followed there from a larger one."""
        here = self.s if self.s < mp.inf else max(mp.mnorm(self.hessian(self.prior), 1), s)
        for _ in range(_MOST_STRIDES):
            self.s = here = max(s, here / _STRIDE)
            self.tolerance = mp.eps**0.6 if here == s else 0.01
            self.last = newton(self, self.last).point
            if here == s:
                self.last = self.at(self.last.u + self.residual(self.last, 1)[0]) or self.last
                return self.last
        raise ConvergenceError(f"The source has no root at so small a noise / n. {ADVICE}")

    def spectrum(self, point: Source) -> Eigenvalues:
        """The learned kernel's."""
        entries, found = iter(self.formulas.kernel(*point.arguments)), []
        for copies, matrix in self.formulas.law.kernel:
            block = mp.matrix([[*islice(entries, matrix.rows)] for _ in range(matrix.rows)])
            values = mp.eigsy(block, eigvals_only=True) if matrix.rows > 1 else block
            found += [
                (value, int(copies)) for value in values if value > mp.eps**0.8 * mp.mnorm(block, 1)
            ]
        return found


def sums(spectrum: Eigenvalues, s: Any) -> list[Any]:
    """The posterior variance V, and the number D of modes that are fitted."""
    each = [(curve_formulas(False)["by_mode"](lam, s), count) for lam, count in spectrum]
    return [mp.fsum(own[which] * count for own, count in each) for which in (0, 1)]


def effective(spectrum: Callable[[Any], Eigenvalues], n: Any, noise: Any, guess: Any) -> Any:
    """The s of finite n, for a kernel that depends on s. It is near the ``guess``."""

    @cache
    def excess(log_s: Any) -> Any:
        V = sums(spectrum(s := mp.exp(log_s)), s)[0]
        gap = log_s - mp.log(curve_formulas(True)["side"](V, n, noise)[0])
        return gap * (abs(gap) > mp.eps**0.8)

    return mp.exp(bracketed_root(excess, *sorted(effective_bracket(excess, mp.log(guess)))))
