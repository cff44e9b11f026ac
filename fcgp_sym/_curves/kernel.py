"""The learning curve of regression with the network's kernel, from that kernel's spectrum.

On a teacher, a network that reads its input through filters has spherical harmonics times functions
of the radius as its modes, at the true dimension and for any n. That needs windows that neither
overlap nor interact, and a link of up to five directions. Any other spectrum is that of the kernel
on pools of points. A network as the teacher gives the mean over all its draws.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .._base.checks import choice, fits_in_memory, integer, positive
from .._base.errors import TooLargeError
from .._base.progress import progress, repeats
from .._codegen.scalar import lambdify
from .._formulas.activations import z
from .._kernels.kernel import KINDS, Sampled, Source, source_of
from .._kernels.modes import NOT_FINITE, Harmonics, Modes, has_harmonics
from .._networks.network import Network
from .._networks.teacher import Teacher, out_of_reach, require_mean_square
from .._numerics.gaussian import expectation
from .._numerics.gaussian_pair import TOLERANCE
from .._posterior.posterior import SECONDS
from .._posterior.task import MSE
from ..derive._large_data import spectrum as theory
from ..ek._spectrum import Spectrum, averages, fraction, on_modes
from .curve import Curve
from .question import MEAN, DataSet, Learning, Theory
from .work import PRODUCTS, require_time

_LEVELS, _SETTLED, _DOUBTFUL = 5, 1e-3, 0.05
_NO_NOISE = 1e-100  # of the largest eigenvalue; the formulas square it
_POOL, _MOST_POINTS = 2000, 6000
_POOLS, _MOST_POOLS, _AIM = 4, 64, 0.02  # they go on to this relative standard error
# A sampled kernel has the rank of its draws, which moves the error by about n over their number.
_FEWEST_DRAWS, _DRAWS_A_POINT = 4096, 50


class Result(NamedTuple):
    """The test and the training errors in two rows, and what is known of the modes."""

    errors: np.ndarray
    modes: dict[str, np.ndarray]


def why_not(question: Learning) -> str | None:
    net, data = question.net, question.data
    if question.loss != MSE:
        return f"the loss is {question.loss}, and a spectrum gives the curve of the square loss"
    if question.estimate != MEAN and net.layers.degree > 1:
        return "it gives the posterior mean, and net is not linear in its weights"
    for own in (net, getattr(data, "net", None)):
        if own is not None and math.prod(own.output_shape) > 1 and not own.layers.own_readouts:
            return "the outputs share their weights, and each needs a readout of its own"
    if isinstance(data, Teacher) and data.net is None and math.prod(net.output_shape) > 1:
        return "net has several outputs, and a link gives one label"
    return None


@cache
def _formulas() -> dict[str, Callable[..., np.ndarray]]:
    law, t = theory.learning_curve(), theory
    on_subsets = t.subset_sums()
    return {
        "missed": lambdify([t.lam, t.g, t.s], law.sums[t.B]),
        "subset_sums": lambdify([t.lam, t.g, t.s], list(on_subsets.values())),
        "subset_errors": lambdify([*on_subsets, t.s, t.n, t.P, t.noise], law.on_subsets.expr),
    }


def _from_modes(modes: Modes, question: Learning, label_noise: float) -> Result:
    lam, g = modes.eigenvalues, np.sqrt(modes.powers)
    kernel, formulas = Spectrum(lam, modes.multiplicities, modes.unlearned), _formulas()
    noise = question.noise if question.noise > _NO_NOISE * lam[0] else 0
    errors, learned = [], []
    for n in question.n:
        s = kernel.effective(n, noise)
        B = formulas["missed"](lam, g, on_modes(lam, s)).sum()
        found = averages(kernel, 0, B, s, n, noise, True, label_noise)
        errors.append((found.mse, found.on_labels))
        learned.append(fraction(lam, s))
    described = modes._asdict() | {"learned": np.array(learned)}
    return Result(np.array(errors, float).T, described)


def _on_harmonics(question: Learning, teacher: Teacher, kind: str) -> tuple[Result, np.ndarray]:
    """The rules are refined until the curve settles. The error is its last change."""
    source = source_of(question.net, kind)
    of_teacher = None if teacher.net is None else source_of(teacher.net)
    results: list[Result] = []
    for level in progress(range(_LEVELS), desc="kernel's modes"):
        harmonics = Harmonics(question.net, teacher, question.n.max(), level)
        if not harmonics.affordable:
            break
        modes = harmonics.modes(source, of_teacher)
        results.append(_from_modes(modes, question, float(teacher.noise)))
        if level:
            with np.errstate(invalid="ignore"):
                error = _relative(results[-1].errors - results[-2].errors, results[-1].errors)
            if error.max() < _SETTLED:
                break
    return results[-1], error


def _relative(gap: np.ndarray, errors: np.ndarray) -> np.ndarray:
    known = (errors > 0) & np.isfinite(errors)
    return np.divide(abs(gap), errors, out=np.zeros(gap.shape), where=known)


def _on_pool(question: Learning, source: Source, size: int, rng: np.random.Generator) -> Result:
    """Random subsets of a pool of points, which is drawn from the teacher or from the data."""
    net, data = question.net, question.data
    if isinstance(data, DataSet):
        chosen = rng.permutation(len(data.X))[:size] if size < len(data.X) else slice(None)
        X, y = data.X[chosen], data.y[chosen]
    else:
        X = rng.standard_normal((size, *net.input_shape))
        with np.errstate(all="ignore"):
            y = data.target(net, rng)(X)
        if not np.isfinite(y).all():
            raise ValueError(NOT_FINITE)
    points = source.blocks(X)
    lam, vectors = np.linalg.eigh(source.matrix(points) / size)
    lam, vectors = np.where(lam > TOLERANCE * lam[-1], lam, 0)[::-1], vectors[:, ::-1]

    spread = np.zeros(size)
    if isinstance(data, Teacher) and data.net is not None:  # the mean over all its draws
        own = source_of(data.net, "nngp", _FEWEST_DRAWS, int(rng.integers(2**32)))
        theirs = own.blocks(X)
        y, K = own.mean(theirs), own.matrix(theirs)
        spread = np.maximum(np.sum(vectors * (K @ vectors), axis=0), 0)
    excess = y.reshape(size, -1) - source.mean(points)
    powers = (np.mean((vectors.T @ excess) ** 2, axis=1) + spread) / size
    powers[powers < (size * np.finfo(float).eps) ** 2 * powers.sum()] = 0
    label_noise = float(data.noise) if isinstance(data, Teacher) else 0.0
    errors, learned = _on_subsets(lam, powers + label_noise / size, question)
    errors[0] = np.maximum(errors[0] - label_noise, 0)
    return Result(errors, {"eigenvalues": lam, "powers": powers, "learned": learned})


def _on_subsets(
    lam: np.ndarray, powers: np.ndarray, question: Learning
) -> tuple[np.ndarray, np.ndarray]:
    """The errors, and each mode's share. No noise is the limit from above."""
    size, rank, formulas = len(lam), np.count_nonzero(lam), _formulas()
    noise = max(question.noise, size * TOLERANCE**2 * (lam[0] or 1))
    kernel = Spectrum(lam + noise / size, np.ones(size))
    errors, learned = [], []
    for n in question.n:
        s = kernel.effective(n, 0)
        sums = np.sum(formulas["subset_sums"](kernel.lam, np.sqrt(powers), s), axis=1)
        test, train = formulas["subset_errors"](*sums, s, n, size, noise)
        if not question.noise and n <= rank:
            test, train = math.inf if n == rank and powers[rank:].any() else test, 0
        errors.append((test, train))
        learned.append(fraction(kernel.lam, s) * lam / kernel.lam)
    return np.array(errors, float).T, np.array(learned)


def _pool_size(question: Learning, points: int | None) -> int:
    most = math.ceil(question.n.max())
    held = len(question.data.X) if isinstance(question.data, DataSet) else math.inf
    if points is not None:
        size = int(min(held, integer("points", points, minimum=most + 1)))
    else:
        size = int(held if held <= 2 * max(_POOL, most) else max(_POOL, 2 * most))
        if size > _MOST_POINTS:
            raise TooLargeError(
                f"At n={most:,}, the spectrum must come from the kernel on {size:,} points, and "
                f"the limit is {_MOST_POINTS:,}; lower n, or pass points={size}."
            )
    if most >= size:
        raise ValueError(f"n must leave some of the {size} points out, and it is {most}.")
    fits_in_memory(f"The modes of {size:,} points", 5 * size**2, "lower n or points")
    return size


def _on_pools(
    question: Learning, kind: str, points: int | None, seconds: float
) -> tuple[Result, np.ndarray]:
    """The mean over independent pools, and its standard error. A whole data set is one pool."""
    size, data = _pool_size(question, points), question.data
    results, draws = [], max(_FEWEST_DRAWS, math.ceil(_DRAWS_A_POINT * question.n.max()))
    for pool in repeats(_MOST_POOLS, seconds, "kernel's modes"):
        seed = _MOST_POOLS * question.seed + pool
        source = source_of(question.net, kind, draws, seed)
        work = size**2 * (size + draws * isinstance(source, Sampled))
        require_time("The kernel's modes", work / PRODUCTS, seconds, "lower n or points")
        results.append(_on_pool(question, source, size, np.random.default_rng(seed)))
        if isinstance(data, DataSet) and size == len(data.X) and not isinstance(source, Sampled):
            return results[0], np.zeros(results[0].errors.shape)
        errors = np.array([result.errors for result in results])
        with np.errstate(invalid="ignore"):
            spread = _relative(errors.std(axis=0) / math.sqrt(max(pool, 1)), errors.mean(axis=0))
        if len(results) >= _POOLS and spread.max() <= _AIM:
            break
    modes = {key: np.mean([r.modes[key] for r in results], axis=0) for key in results[0].modes}
    return Result(errors.mean(axis=0), modes), spread


def _check(teacher: Teacher, net: Network) -> None:
    """Refuse a teacher that does not fit the network, or whose labels have no mean square."""
    teacher.target(net, np.random.default_rng(0))
    if teacher.link is not None:
        require_mean_square(teacher.link, teacher.nu)
    if len(teacher.nu) == 1:
        try:
            expectation(teacher.link.subs(teacher.nu[0], z) ** 2)
        except ValueError:
            raise out_of_reach(teacher.link) from None


def curve(
    question: Learning, *, kind: str = "nngp", points: int | None = None, seconds: float = SECONDS
) -> Curve:
    """``kind`` is as in ``fc.kernel``. ``points`` takes the spectrum from a pool of that many.

    After ``seconds`` no further pool is begun.
    """
    limit = float(positive("seconds", seconds))
    net, data, kind = question.net, question.data, choice("kind", kind, KINDS)
    if isinstance(data, Teacher):
        _check(data, net)
    if isinstance(data, Teacher) and points is None and has_harmonics(net, data, kind):
        found, error = _on_harmonics(question, data, kind)
    else:
        found, error = _on_pools(question, kind, points, limit)
    if np.isnan(found.errors).any():
        raise ValueError("The curve overflows; rescale the data, the variances and the noise.")
    doubts = []
    if error[0].max() > _DOUBTFUL:
        doubts.append(
            f"At n={question.n[error[0].argmax()]:g}, the kernel's spectrum fixes the test error "
            f"only to {error[0].max():.0%}; lower n, raise noise, or pass more points."
        )
    info = {"method": "kernel", "kind": kind, "warnings": doubts, "modes": found.modes}
    info["error"] = {"test": error[0], "train": error[1]}
    return Curve(found.errors[0], found.errors[1], n=question.n, info=info)


THEORY = Theory("kernel", why_not, curve, options=("kind", "points", "seconds"))
