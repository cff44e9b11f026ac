"""A student and its teacher, each as a formula in a few Gaussian fields."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from ..._codegen.poles import require_moments
from ..._formulas.structure.few import FewFilters, few_filters
from ..._formulas.structure.fields import NORM
from ..._networks.network import Network
from ..._networks.teacher import Teacher


@dataclass(frozen=True)
class Side:
    """The ``outputs`` are formulas in ``fields[window][filter]`` and in the ``scalars``.

    ``variances`` are the filters' mean squared norms. ``few`` and ``net`` are None for a link.
    """

    outputs: tuple[sp.Expr, ...]
    fields: tuple[tuple[sp.Symbol, ...], ...]
    variances: tuple[sp.Expr, ...]
    scalars: tuple[sp.Symbol, ...] = ()
    scalar_variances: tuple[sp.Expr, ...] = ()
    few: FewFilters | None = None
    net: Network | None = None

    @property
    def output(self) -> sp.Expr:
        """The only one."""
        (only,) = self.outputs
        return only

    @property
    def count(self) -> int:
        """The number of filters."""
        return len(self.variances)

    @cached_property
    def flat(self) -> tuple[sp.Symbol, ...]:
        """The fields, window by window."""
        return tuple(field for window in self.fields for field in window)

    @cached_property
    def linear(self) -> bool:
        """Whether the output is linear in the fields."""
        polynomial = self.output.as_poly(*self.flat)
        return polynomial is not None and polynomial.total_degree() <= 1


@dataclass(frozen=True)
class Pair:
    """``label_noise`` is a variance."""

    student: Side
    teacher: Side
    fan_in: sp.Expr
    label_noise: sp.Expr

    @property
    def windows(self) -> int:
        return len(self.student.fields)

    @cached_property
    def own_prior(self) -> bool:
        """Whether the teacher is a draw from the student's prior, and that has only filters."""
        student, teacher = self.student, self.teacher
        if student.scalars or student.variances != teacher.variances:
            return False
        same = dict(zip(teacher.flat, student.flat, strict=True))
        return teacher.output.xreplace(same) == student.output


def _nu(count: int, windows: int) -> tuple[tuple[sp.Symbol, ...], ...]:
    ends = [f"_{i + 1}" for i in range(windows)] if windows > 1 else [""]
    return tuple(
        tuple(sp.Symbol(f"nu_{k + 1}{end}", real=True) for k in range(count)) for end in ends
    )


def _network(net: Network, most: int) -> Side | str:
    if isinstance(few := net.layers.not_gaussian or few_filters(net.layers.fields, most), str):
        return few
    require_moments(net.layers, 2)
    exprs = [few.fields.expr.xreplace({NORM: sp.Mul(*net.input.shape)})]  # |x|^2 is at its mean
    if net.output is not None:
        index, first, last = net.output
        if not last.is_number:
            return "the number of its outputs is symbolic"
        exprs = [exprs[0].subs(index, k) for k in range(first, last + 1)]
    outputs, fields = tuple(map(few.written, exprs)), tuple(zip(*few.lam, strict=True))
    return Side(outputs, fields, few.filter_variances, few.a, few.scalar_variances, few, net)


def read_teacher(teacher: Teacher, most: int, windows: int = 1) -> Side | str:
    """Or a clause that says why it is none. A link is summed over the ``windows``."""
    if (link := teacher.link) is not None:
        nu = _nu(len(teacher.nu), windows)
        terms = (link.xreplace(dict(zip(teacher.nu, own, strict=True))) for own in nu)
        return Side((sp.Add(*terms) / sp.sqrt(windows),), nu, (sp.S.One,) * len(teacher.nu))
    assert teacher.net is not None
    if isinstance(own := _network(teacher.net, most), str):
        return f"the teacher is outside the theory, as {own}"
    nu = _nu(own.count, len(own.fields))
    scalars = tuple(sp.Symbol(f"{a.name}_star", real=True) for a in own.scalars)
    names = dict(zip((*own.flat, *own.scalars), (*sum(nu, ()), *scalars), strict=True))
    outputs = tuple(output.xreplace(names) for output in own.outputs)
    return replace(own, outputs=outputs, fields=nu, scalars=scalars)


def _same_windows(net: Network, other: Network) -> bool:
    first, second, shape = net.layers.fields, other.layers.fields, net.input.shape
    assert not isinstance(first, str)
    assert not isinstance(second, str)
    if (first.N, first.S, shape) != (second.N, second.S, other.input.shape):
        return False
    return bool(shape.free_symbols) or np.array_equal(first.places, second.places)


@lru_cache(maxsize=64)
def read_pair(net: Network, teacher: Teacher, most: int) -> Pair | str:
    """Or a clause that names the piece in the way. ``most`` bounds each network's fields."""
    if isinstance(student := _network(net, most), str):
        return student
    assert student.few is not None
    if isinstance(side := read_teacher(teacher, most, student.few.N), str):
        return side
    fan_in = student.few.fields.S
    if len(student.outputs) != len(side.outputs):
        return f"it has {len(student.outputs)} outputs, and the teacher {len(side.outputs)}"
    if side.net is None and (fan_in - side.count).is_negative:
        return f"the teacher has {side.count} directions, and a filter {fan_in} entries"
    if side.net is not None and not _same_windows(net, side.net):
        return "its filters and the teacher's read different windows of the input"
    return Pair(student, side, fan_in, teacher.noise)
