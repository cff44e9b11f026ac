"""``solve``: check the request, and hand it to the equations that the network has."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import plain, positive
from .._base.progress import progress
from .._formulas.activations import ActivationLike
from .._formulas.structure import ChannelSum, LinearGraph
from .._networks.network import Network, require_network
from .._networks.teacher import Teacher
from ..derive._large_data.equations import (
    default_teacher,
    in_the_paper,
    require_channels,
    residual_equations,
)
from ..derive._large_data.opening import reading, windows, with_link
from ._channels import errors, saddles, solution
from ._closed import Closed, Request, solve_closed
from ._covariance import linear_problem, polished, solve_linear
from ._error import judged, warn_past_limit
from ._fluctuating import of_test_error
from ._linear import solve_eq_16
from ._solution import Solution, stacked
from ._spectrum import checked_noise, checked_points, is_finite_n
from ._squares import solve_squares
from ._student import Student
from ._white import teacher_norms


def solve(
    net: Network,
    *,
    n: ArrayLike,
    noise: Any = 1,
    teacher: Teacher | ActivationLike | None = None,
    teacher_norm: Any = 1,
    spectrum: ArrayLike | None = None,
    alignment: ArrayLike | None = None,
    q: Any = "exact",
    dps: int | None = None,
) -> Solution:
    """Solve ``derive.ek_equations``: a wide network's errors and overlaps on n Gaussian points.

    - ``net``: a sum over channels with up to three filters each, or a linear network of any depth.
      ``print(net.layers)`` says whether it is one. With skips or biases, each tensor of a linear
      network may stand in one layer only. A linear CNN that is one flat sum can be read with either
      tensor as its filters, which changes Q; ``Network(..., hidden=w)`` chooses.
    - ``n``: the number of points, or an array of them for a learning curve.
    - ``noise``: the variance that the likelihood assumes. It may be zero with the default q, while
      there are fewer points than modes. Past that, a linear network of two layers with a link needs
      a ``spectrum`` too. A sum of squares needs a teacher for zero noise.
    - ``teacher``: a ``Teacher`` or its link, in up to three directions. Without it, a linear
      network learns a line, and a sum of squares one of its own units on inputs ``N(0, I/d)``. A
      linear network learns a link's linear part, and the rest acts as noise.
    - ``teacher_norm``: multiplies the link or the line. A sequence gives a linear CNN's teacher
      several channels, by its singular values. For a sum of squares, it is the teacher's squared
      norm over that of all the student's units under the prior.
    - ``spectrum``, ``alignment``: for a linear network, the eigenvalues of each window's
      covariance, and the teacher's filter on its eigenvectors (by default equal on all). A CNN then
      needs far fewer windows than channels.
    - ``q``: the correction for finite n. "exact" adds the learned kernel's posterior variance to
      the noise, and lets the labels' noise count; 1 is the plain equivalent kernel. A linear CNN
      without a teacher has the factors of Naveh & Ringel's Eq. 16 instead: "exact" takes them from
      Marchenko-Pastur, "series" takes q_train from their E.9, and a number or a pair
      ``(q_train, q_test)`` is used as given. A sum of squares without a teacher has no correction.
    - ``dps``: for equations in closed form, return mpmath numbers right to this many digits. A
      linear network needs white inputs and one direction for that.

    Returns a ``Solution``. Where a deep linear network has several roots, it is that of least
    action. Warns with ``ApproximationWarning`` if an estimate in ``info["error"]`` passes 10%, and
    raises ``ConvergenceError`` if the peaks of the channels' density never settle.

    >>> net = fc.FCN(12, 48, activation="erf", var_a=1 / 48)
    >>> r = fc.ek.solve(net, n=200, noise=3 / 48, teacher=sp.sin(sp.Symbol("z")))
    >>> print(f"{r.mse:.3f} {r.gp_mse:.3f}")
    0.033 0.092
    """
    require_network(net).require_numbers()
    n = plain(n)
    coloured = spectrum is not None or alignment is not None
    read, (norms, several) = reading(net, covariance=coloured), teacher_norms(teacher_norm)
    if teacher is None and not coloured and in_the_paper(net):
        found = [_of_the_paper(net, at, noise, teacher_norm, q, dps) for at in _each(n)]
    else:
        if several:
            raise ValueError(
                "A sequence for teacher_norm needs Eq. 16: a linear net with two layers, and no "
                "teacher or spectrum."
            )
        given = with_link(default_teacher(net) if teacher is None else teacher, read.S, norms[0])
        found = list(
            on_teacher(net, read, given, n, noise, is_finite_n(q), dps, spectrum, alignment)
        )
    result = replace(stacked(found, np.shape(n)), n=checked_points(n)[()])
    warn_past_limit(judged(result), n, stacklevel=2)
    return result


def _of_the_paper(net: Network, n: Any, noise: Any, norm: Any, q: Any, dps: int | None) -> Solution:
    if (shape := windows(net)).linear:
        return solve_eq_16(shape, n, noise, norm, q, dps)
    require_channels(shape, len(norms := teacher_norms(norm)[0]))
    if not (np.ndim(q) == 0 and q in ("exact", 1)):
        raise ValueError(f"The equations of this net have no factor q; leave q={q!r} out.")
    return solve_squares(net, positive("n", n), checked_noise(noise, False), norms[0], dps)


def hidden_name(net: Network, read: ChannelSum) -> str:
    """The tensor whose overlap is ``Q``. Where none stands out, one named w does."""
    names, hidden = [variable.tensor for variable in read.filters], net.layers.hidden
    if hidden and hidden.weights.name in names:
        return hidden.weights.name
    return min(names, key=lambda name: not name.startswith("w"))


def on_teacher(
    net: Network,
    read: ChannelSum | LinearGraph,
    teacher: Teacher,
    n: ArrayLike,
    noise: Any,
    finite_n: bool,
    dps: int | None = None,
    spectrum: ArrayLike | None = None,
    alignment: ArrayLike | None = None,
) -> Iterator[Solution]:
    """The result at each n, without a warning. ``read`` may have another width than ``net``."""
    points, noise = checked_points(n).ravel(), checked_noise(noise, finite_n)
    if teacher.noise.free_symbols:
        raise ValueError(f"teacher's noise must be a number here, not {teacher.noise}.")
    if isinstance(read, LinearGraph):
        if dps is not None and (spectrum is not None or alignment is not None):
            raise ValueError("dps needs white inputs; leave out spectrum and alignment.")
        problem = linear_problem(read, teacher, float(noise), finite_n, spectrum, alignment)
        hidden = net.layers.hidden.weights.name if net.layers.hidden else None
        for at in _each(n):
            found = solve_linear(problem, float(at), hidden)
            if dps is None:
                yield found[0]
            else:
                equations = residual_equations(net, read, False, finite_n, True, teacher.noise != 0)
                yield polished(equations, read, teacher, (positive("n", at), noise), found, dps)
    elif read.quadratic:
        for at in _each(n):
            result = solve_closed(
                Closed(read, teacher),
                Request(read.C, positive("n", at), noise, finite_n, dps),
                hidden_name(net, read),
            )
            yield _against_the_finer_theory(net, Student(read, teacher), result, float(noise))
    elif dps is not None:
        raise ValueError("dps needs equations in closed form, and net has a degree over two.")
    else:
        each = progress(points, desc="learning curve", unit="point")
        for one in saddles(Student(read, teacher), each, float(noise), finite_n):
            yield solution(one, hidden_name(net, read))


def _against_the_finer_theory(
    net: Network, student: Student, found: Solution, noise: float
) -> Solution:
    """A plain linear CNN has one, and the gap to it is a closer estimate than the next terms."""
    if (shape := net.layers.windows) is None or not shape.linear or student.teacher.noise:
        return found
    (table, power), mse = student.link, float(found.mse)
    norm = float(np.linalg.norm(table[*np.eye(student.k, dtype=int)]))
    values = shape.values | {"C": student.C, "n": found.n, "noise": noise}
    gain = max(map(float, found.overlaps[shape.hidden])) / float(shape.var_w)
    error = of_test_error(values, norm, power - norm**2, mse, gain)
    output = sum(float(share) ** 2 * table[a] ** 2 for a, share in found.learned.items())
    return replace(found, info=found.info | {"error": errors(error, mse, output)})


def _each(n: ArrayLike) -> Iterable[Any]:
    """The numbers in n, with all their digits."""
    if not np.ndim(n):
        return [n]
    checked_points(n)
    return progress(np.asarray(n, dtype=object).ravel())
