"""A sum over channels on a teacher: the results at a saddle point, and how far they hold."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import sympy as sp

from .._formulas.structure import ChannelSum
from .._formulas.structure.channel_sum import Skip
from ._density import Integrated, Normal
from ._kernel import LearnedKernel
from ._on_cloud import Saddle
from ._one_loop import one_loop
from ._saddle import saddle
from ._solution import Laws, Solution
from ._spectrum import Averages, Spectrum, averages, few_points
from ._student import Student
from ._tilted import Setting, Tilted

_FAINT = 1e-5  # a smaller coefficient, relative to the target, is no mode of the teacher
_LISTED = 16


def kurtosis(found: Saddle) -> float:
    """The largest excess kurtosis of an overlap."""
    weight, overlaps = found.found.weight, found.overlaps
    squares = (overlaps - weight @ overlaps) ** 2
    return float(np.max(weight @ squares**2 / (weight @ squares) ** 2)) - 3


def spike(found: Saddle) -> float:
    """The largest mean square of an overlap along any direction, over the variance across."""
    at = found.expansion.coordinates
    along, across = np.split(np.moveaxis(at.filters(found.theta), 0, -1), [at.k], axis=1)
    bulk = found.mean(np.sum(across**2, axis=1) / (at.S - at.k), 1) if at.width else 1
    products = found.mean(along[:, :, None] * along[:, None], np.eye(at.k))
    return float(np.max(np.linalg.eigvalsh(products)[:, -1] / bulk))


def label_noise(student: Student, finite_n: bool) -> float:
    """The plain equivalent kernel averages it away."""
    return float(student.teacher.noise) * finite_n


def left_out(kernel: LearnedKernel, n: float, B: float, at_n: Averages) -> float:
    """The test error's relative error at finite n: the sum of the sizes of what is left out.

    Those are the next term in 1/C, the term in the fitted modes over the points, and the next term
    in 1/n, which is that of an inverse Wishart matrix.
    """
    scatter = at_n.mse + label_noise(kernel.found.student, True)
    # The term in modes over points is that of Gaussian features. These are not, so it counts whole.
    features = at_n.modes / n * (scatter / at_n.mse if at_n.mse else 1)
    return (
        math.expm1(min(abs(one_loop(kernel, n, B, scatter)), 10))
        + features
        + float(few_points(at_n.modes, n)[1])
    )


def errors(mse_error: float, mse: float, output: float) -> dict[str, float]:
    """``output`` is the mean output's mean square."""
    return {"mean": mse_error * math.sqrt(mse / max(output, mse, 1e-300)) / 2, "mse": mse_error}


def gaussian_process(setting: Setting, s: float, n: float, noise: float, finite_n: bool) -> float:
    """The test error with the prior's mean and kernel. ``s`` is a guess."""
    u, spectrum = np.zeros(len(setting.y)), Spectrum(np.zeros(1), np.ones(1))
    prior = Tilted(setting, s, u)
    if finite_n:
        spectrum = LearnedKernel(prior).spectrum
        prior = Tilted(setting, s := spectrum.effective(n, noise), u)
    setting.stiff = None
    for _ in range(4):
        u = u + prior.response(setting.y - setting.prior_mean - s * u - prior.kernel_times(u))
    scatter = label_noise(setting.student, finite_n)
    return averages(spectrum, *setting.missed(s * u), s, n, noise, finite_n, scatter).mse


def _shift(net: ChannelSum, skip: Skip) -> sp.Expr:
    """A skip's filter stays Gaussian, and the source's linear part moves it by this factor."""
    return skip.gain * sp.sqrt(skip.variance / net.S * (1 / net.N if skip.per_window else net.N))


def overlaps_by_tensor(
    net: ChannelSum,
    squares: Iterable[np.ndarray],
    linear: np.ndarray,
    number: Callable[[sp.Expr], Any] = float,
) -> dict[str, np.ndarray]:
    """Q, from each filter's ``squares`` in its prior's units, and the source's linear part."""
    rows = defaultdict(list)
    for variable, own in zip(net.filters, squares, strict=True):
        rows[variable.tensor].append(own * number(variable.variance))
    for skip in net.skips:
        rows[skip.tensor].append(
            (1 + (linear * number(_shift(net, skip))) ** 2) * number(skip.variance)
        )
    return {name: np.sum(own, axis=0) / len(own) for name, own in rows.items()}


def laws_by_tensor(net: ChannelSum, marginals: list[list[Any]], linear: np.ndarray) -> Laws:
    laws = defaultdict(list)
    for variable, own in zip(net.filters, marginals, strict=True):
        laws[variable.tensor].append((float(variable.variance), own))
    for skip in net.skips:
        means = float(_shift(net, skip)) * linear.astype(float)
        laws[skip.tensor].append((float(skip.variance), [Normal(mean, 1) for mean in means]))
    return dict(laws)


def modes_of_link(student: Student) -> dict[Any, tuple[int, ...]]:
    """The link's Hermite modes, under their keys in ``learned``."""
    table, power = student.link
    degrees = (tuple(map(int, a)) for a in np.argwhere(abs(table) > _FAINT * math.sqrt(power)))
    return {a if len(a) > 1 else a[0]: a for a in sorted(degrees, key=sum) if sum(a) <= _LISTED}


def _averages(found: Saddle) -> Averages:
    tilted, scatter = found.found, label_noise(found.found.student, found.goal.finite_n)
    return averages(
        found.kernel.spectrum,
        *tilted.missed,
        tilted.s,
        found.goal.n,
        found.goal.noise,
        found.goal.finite_n,
        scatter,
    )


def estimate(found: Saddle) -> float:
    """The relative error of the test error. The plain equation is held against that of finite n."""
    at_n = _averages(found)
    if not found.goal.finite_n:
        exact = saddle(found.found.student, found.goal.n, found.goal.noise, True, found, rough=True)
        return abs(at_n.mse / _averages(exact).mse - 1) + estimate(exact)
    # The numerics' error is a share of the result, and may be a larger one of the truth.
    numerical = found.error / max(1 - found.error, 0.1)
    return left_out(found.kernel, found.goal.n, found.found.missed[1], at_n) + numerical


def solution(found: Saddle, hidden: str) -> Solution:
    tilted, cloud, n = found.found, found.cloud, found.goal.n
    student, setting, k = tilted.student, tilted.setting, tilted.student.k

    def marginal(axis: int) -> Integrated:
        reach = abs(found.overlaps[tilted.weight > 1e-9 / len(cloud), axis]).max()
        law = student, found.expansion.resolution, cloud.mixture, tilted.u
        return Integrated(*law, tilted.log_total + cloud.log_norm, axis, reach)

    net, linear = student.net, tilted.u[1 : 1 + k]
    marginals = [[marginal(j * k + i) for i in range(k)] for j in range(len(net.filters))]
    Q = overlaps_by_tensor(net, found.squares.reshape(-1, k), linear)
    f, places = np.append(setting.y - tilted.s * tilted.u, 0), setting.modes.places
    learned = {
        key: f[places.get((a, 0), -1)] / student.link[0][a]
        for key, a in modes_of_link(student).items()
    }
    at_n, power = _averages(found), student.link[1]
    return Solution(
        n=n,
        mse=at_n.mse,
        gp_mse=gaussian_process(setting, tilted.s, n, found.goal.noise, found.goal.finite_n),
        train_mse=at_n.on_labels + float(student.teacher.noise) * (not found.goal.finite_n),
        alpha_train=at_n.train / power,
        alpha_test=at_n.test / power,
        Q=Q[hidden][0],
        s=tilted.s,
        overlaps=Q,
        learned=learned,
        info={"hidden": hidden, "error": errors(estimate(found), at_n.mse, f @ f)},
        kurtosis=kurtosis(found),
        _laws=(laws_by_tensor(net, marginals, linear),),
    )


def saddles(
    student: Student, points: Iterable[float], noise: float, finite_n: bool
) -> Iterator[Saddle]:
    """Each starts from the last."""
    found = None
    for n in points:
        yield (found := saddle(student, float(n), noise, finite_n, found))
