"""Measurements that use neither a printed formula nor the derivation that it is held against."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import TypeVar

import numpy as np
import scipy.special
import scipy.stats
from numpy.typing import ArrayLike

from ..._base.claim import Measurement
from ..._fitting.table import fit
from ..._networks.builtin import LinearCNN, QuadraticFCN
from ..._posterior.task import Task
from ..._sampling.prior import sample_prior

_BATCHES = 16
Batch = TypeVar("Batch")


def _by_batch(
    statistic: Callable[[Batch], ArrayLike], batches: Iterable[Batch]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a statistic over independent batches, and its standard error."""
    values = np.array([statistic(batch) for batch in batches])
    return values.mean(axis=0), scipy.stats.sem(values, axis=0)


def _gauss_hermite(nodes: int, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and probabilities that average polynomials of standard normals exactly.

    This is not the package's quadrature, since an arbiter shares no code with what it judges.
    """
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.array(list(itertools.product(range(nodes), repeat=dimension)))
    return points[grid], np.prod(weights[grid] / weights.sum(), axis=1)


def weight_decay() -> Measurement:
    """The variance of a weight is inversely proportional to its decay, so one run finds both."""
    M, noise, var_w, decay, rate = 8, 0.5, 2.0, 1.0, 0.01
    rng, theta = np.random.default_rng(0), np.zeros((_BATCHES, 400))
    for _ in range(600):
        theta += -rate * decay * theta + 2 * math.sqrt(noise * rate) * rng.normal(size=theta.shape)
    value, error = _by_batch(lambda batch: decay * np.mean(batch**2) / (var_w / M), theta)
    method = "Eq. 1 run without data, with the decay scaled to give the variance var_w / M"
    return Measurement(method, value, error, {"M": M, "noise": noise, "var_w": var_w}, 0.01)


def test_variance() -> Measurement:
    C, noise, y, X = 100, 0.5, 1.0, [[[1.0]], [[0.8]]]
    f = sample_prior(LinearCNN(1, 1, C), X, draws=_BATCHES * 2000).reshape(_BATCHES, -1, 2)

    def variance(batch: np.ndarray) -> float:
        likelihood = np.exp(-((batch[:, 0] - y) ** 2) / (2 * noise))
        return float(np.cov(batch[:, 1], aweights=likelihood))

    (K, K_cross), (_, K_test) = np.cov(f.reshape(-1, 2).T)
    at = {"K": K, "K_cross": K_cross, "K_test": K_test, "noise": noise}
    method = f"prior draws of a linear CNN with C = {C}, weighted by one point's likelihood"
    return Measurement(method, *_by_batch(variance, f), at, 0.03)


def cross_entropy_source() -> Measurement:
    """A Gaussian process has the mean ``K u``, which gives u with its sign."""
    net, x = LinearCNN(1, 1, 50, outputs=2), 0.5
    f = sample_prior(net, [[[x]]], draws=_BATCHES * 2000).reshape(_BATCHES, -1, 2)

    def mean(batch: np.ndarray) -> np.ndarray:
        return np.average(batch, axis=0, weights=scipy.special.softmax(batch, axis=1)[:, 0])

    value, error = _by_batch(mean, f)
    method = "the mean over K, in prior draws of a linear CNN weighted by one label's likelihood"
    at = {"f_0": value[0], "f_1": value[1]}
    return Measurement(method, value / f.var(), error / f.var(), at, 0.05)


def sum_of_exponentials() -> Measurement:
    """A sum of N unit exponentials has a gamma density, and each has ``kappa_r = (r - 1)!``."""
    N, y = 50, 1.5
    density = math.sqrt(N) * scipy.stats.gamma.pdf(N + math.sqrt(N) * y, N)
    at = {f"kappa_{r}": math.factorial(r - 1) / N ** (r / 2 - 1) for r in range(3, 7)} | {"y": y}
    method = f"the exact density of the normalised sum of {N} exponentials"
    return Measurement(method, density / scipy.stats.norm.pdf(y), at=at, rtol=1e-3)


def gaussian_density() -> Measurement:
    at = {"a": 2, "b": 1, "y1": 0.5, "y2": -1}
    density = scipy.stats.multivariate_normal.pdf([0.5, -1], cov=[[3, 1], [1, 3]])
    return Measurement("SciPy's multivariate normal", density, at=at)


def eighth_cumulant() -> Measurement:
    T = np.array([[1.0, 0.5], [0.0, 2.0]])
    weights, probabilities = _gauss_hermite(5, 4)
    f = np.einsum("pi,is,ps->p", weights[:, :2], T, weights[:, 2:]) / math.sqrt(T.size)
    moments, cumulants = [probabilities @ f**r for r in range(9)], [0.0]
    for r in range(1, 9):
        lower = sum(math.comb(r - 1, k - 1) * cumulants[k] * moments[r - k] for k in range(1, r))
        cumulants.append(moments[r] - lower)
    method = "brute force, by exact quadrature over all the weights"
    return Measurement(method, cumulants[8], at={"N": 2, "S": 2, "C": 1, "T": T})


def gp_discrepancy() -> Measurement:
    """The noise is large, so that the terms beyond the second order in 1/noise are negligible."""
    S, n, noise, rng = 10, 1000, 10.0, np.random.default_rng(0)

    def alpha(X: np.ndarray) -> float:
        """Ridge regression, averaged over the teacher's direction."""
        values = np.linalg.eigvalsh(X.T @ X)
        return float(np.mean(values / n * noise / (noise + values / S**2)))

    value, error = _by_batch(alpha, rng.normal(size=(_BATCHES, n, S**2)))
    method = f"GP regression on {_BATCHES} data sets with N = S = {S} and n = {n}"
    at = {"alpha_EK": 1 / (1 + n / noise / S**2), "noise": noise}
    return Measurement(method, value, error, at, 0.002)


def _weight_covariance(S: int, C: float, s: float, rng: np.random.Generator) -> np.ndarray:
    """``Sigma_W`` across and along a unit teacher's filter, for N = S and the unit vectors as data.

    On these inputs a sum over the data is exactly the average of the EK limit. Given W, the
    windows' targets are independent Gaussians, so W's likelihood is known and weights its draws.
    """
    # Bartlett's factor of a Wishart matrix costs the same for any C.
    draws = 4000
    factor = np.tril(rng.normal(size=(draws, S, S)), -1)
    factor[:, range(S), range(S)] = np.sqrt(rng.chisquare(C - np.arange(S), size=(draws, S)))
    sigma = factor @ factor.mT / C
    # The teacher's filter is the last axis, where the Cholesky factor's corner gives the fit.
    root = np.linalg.cholesky(sigma / S**2 + s * np.eye(S)).diagonal(axis1=1, axis2=2)
    likelihood = scipy.special.softmax(-S * np.log(root).sum(axis=1) - 0.5 / root[:, -1] ** 2)
    variances = likelihood @ sigma.diagonal(axis1=1, axis2=2)
    return np.array([variances[:-1].mean(), variances[-1]])


_ON_UNIT_VECTORS = "prior draws of W, weighted by their likelihood on the unit vectors as inputs"


@cache
def weight_covariance() -> Measurement:
    """The diagonal and the spike."""
    S, C, s, rng = 4, 200, 0.05, np.random.default_rng(0)
    batches = (_weight_covariance(S, C, s, rng) for _ in range(2 * _BATCHES))
    value, error = _by_batch(lambda pair: (pair[0], pair[1] - pair[0]), batches)
    at = {"N": S, "S": S, "C": C, "lambda": 1 / S**2, "s": s}
    return Measurement(_ON_UNIT_VECTORS, value, error, at, 0.001)


def critical_channels() -> Measurement:
    """Where the spike, relative to the bulk, meets ``sqrt(S / C)``."""
    S, s, rng = 8, 0.002, np.random.default_rng(0)
    widths = np.geomspace(100, 1600, 4)

    def crossing(_: int) -> float:
        across, along = np.transpose([_weight_covariance(S, C, s, rng) for C in widths])
        excess = np.log(np.sqrt(S / widths) / (along / across - 1))
        return math.exp(np.polyval(np.polyfit(excess, np.log(widths), 1), 0))

    method = f"the C at which the spike is sqrt(S/C), in {_ON_UNIT_VECTORS}"
    return Measurement(method, *_by_batch(crossing, range(_BATCHES)), {"S": S, "s": s}, 0.2)


def _saddle(X: np.ndarray, M: int, noise: float) -> dict[str, float]:
    """Solve the quadratic FCN on data; fit alpha and beta, and read off the gaps."""
    d, lengths = X.shape[1], np.sum(X**2, axis=1)
    g = d * X[:, 0] ** 2 - lengths
    # It is the saddle point itself that is wanted, so its distance from the network is no matter.
    discrepancy = fit("saddle", Task.checked(QuadraticFCN(d, M), X, g, noise=noise)).discrepancy
    alpha, beta = np.linalg.lstsq(np.transpose([g, lengths]), discrepancy)[0]
    gaps = 1 - 2 / M * (discrepancy / noise) @ X**2
    return {"alpha": alpha, "beta": beta, "e_0": gaps[1:].mean(), "e_1": gaps[0]}


def _on_data(
    method: str, found: dict[str, float], names: tuple[str, ...], rtol: float
) -> Measurement:
    at = {name: value for name, value in found.items() if not name.startswith("e_")}
    return Measurement(f"fc.solve {method}", [found[name] for name in names], 0, at, rtol)


def quadratic_saddle(*names: str) -> Measurement:
    """Scaling a point weights it, so the nodes of a quadrature rule give the EK limit exactly."""
    d, M, s = 4, 8, 0.01
    points, probabilities = _gauss_hermite(3, d)
    found = _saddle(points * probabilities[:, None] ** 0.25 / math.sqrt(d), M, s)
    method = "on quadrature nodes, whose sums are exact Gaussian averages"
    return _on_data(method, {"d": d, "M": M, "s": s} | found, names, 1e-6)


@cache
def _wide_saddle() -> dict[str, float]:
    d, M, n, s = 30, 120, 4000, 1e-7
    X = np.random.default_rng(0).normal(size=(n, d)) / math.sqrt(d)
    # The kernel is the covariance of f, so lambda_0 is its Rayleigh quotient on |x|^2.
    lengths = np.sum(X**2, axis=1)
    lambda_0 = 2 / M * np.sum((X.T * lengths @ X) ** 2) / (n * lengths @ lengths)
    return {"d": d, "M": M, "n": n, "s": s, "lambda_0": lambda_0} | _saddle(X, M, s * n)


def quadratic_limit(*names: str) -> Measurement:
    """Many dimensions and small s; the tolerance is for the terms of order 1/d."""
    return _on_data("on Gaussian inputs", _wide_saddle(), names, 0.15)
