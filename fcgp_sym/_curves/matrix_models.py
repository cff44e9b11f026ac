"""The replica curves of the linear CNN and the quadratic FCN, on a teacher from their own prior.

Each is linear in a matrix of its weights. The points act as one noisy look at the teacher's matrix,
and the pencil engine gives that look's spectrum (Erba et al., arXiv 2410.18858; Maillard et al.,
arXiv 2408.03733). Without noise, the error vanishes once the points outnumber the matrix's degrees
of freedom.
"""

import math

import numpy as np
import scipy.optimize
import scipy.special
import sympy as sp

from .._base.errors import ConvergenceError
from .._base.progress import progress
from .._codegen.scalar import lambdify
from .._networks.teacher import Teacher
from .._posterior.task import MSE
from ..derive._matrices.denoising import MatrixModel, e, g, look, matrix_model, rho, v, x
from .curve import Curve
from .question import MEAN, Learning, Theory
from .work import timed

# The tanh-sinh rule on (0, 1). It resolves a band's edges, and any scale beside them.
_T = np.linspace(-3.2, 3.2, 161)
_NODES = scipy.special.expit(np.pi * np.sinh(_T))
_WEIGHTS = (_T[1] - _T[0]) * np.pi * np.cosh(_T) * _NODES * _NODES[::-1]
_SHARPEST = 1e-9  # e over the variance of B's entries. Below it, the error is in proportion to e.
_SPLIT = 1e-6  # rounding splits a double root by less
_LEAST_ACCURACY = 1e-3


def why_not(question: Learning) -> str | None:
    if not isinstance(question.data, Teacher):
        return "it needs a Teacher, and these are real data"
    if isinstance(model := matrix_model(question.net, question.data), str):
        return model
    if (question.estimate, question.loss) != (MEAN, MSE):
        return "a large matrix of weights has a theory only for the square loss's posterior mean"
    if not math.isclose(question.noise, question.data.noise):
        return (
            f"noise={question.noise:g} differs from the teacher's {float(question.data.noise):g}, "
            "and a large matrix of weights has a theory only where they agree"
        )
    return None


class Denoiser:
    """One model's formulas, in units in which v is one.

    ``rmt.spectrum`` finds the same laws, but takes a second for each, and a curve needs hundreds.
    """

    def __init__(self, model: MatrixModel) -> None:
        law, sizes, density = look(model.symmetric), model.values | {v: sp.S.One}, sp.Dummy()
        polynomial = sp.Poly(law.curve.xreplace(sizes), g)
        discriminant = sp.Poly(polynomial.discriminant(), x)
        integrands = [f.subs(rho(x), density) for f in law.integrands.values()]
        self._coefficients = lambdify([x, e], polynomial.all_coeffs())
        self._discriminant = lambdify([e], discriminant.all_coeffs())
        self._integrands = lambdify([x, density], [density, *integrands])
        self._mse = lambdify([e, *law.integrands], law.expr[2].rhs.xreplace(sizes))
        self.train = lambdify(sorted(law.train.free_symbols, key=str), law.train)
        self._lowest = -math.inf if model.symmetric else 0
        self.prior, self._sharpest = float(law.prior.xreplace(sizes)), _SHARPEST * float(model.C)

    def density(self, at: np.ndarray, blur: float) -> np.ndarray:
        """That of the look's eigenvalues. ``blur`` is the look's noise e."""
        first, *rest = self._coefficients(at, blur)
        companion = np.eye(len(rest), k=-1) + np.zeros((*at.shape, 1, 1))
        companion[..., 0, :] = -np.stack(rest, axis=-1) / first[..., None]
        roots = np.linalg.eigvals(companion)
        return np.max(roots.imag * (roots.imag > _SPLIT * abs(roots)), axis=-1) / np.pi

    def mse(self, blur: float) -> tuple[float, float]:
        """The error after one look, and the quadrature's absolute error in that."""
        # A real root is an edge, and a complex one marks where two bands have just merged.
        cuts = np.unique(np.maximum(np.roots(self._discriminant(blur)).real, self._lowest))
        filled = self.density((cuts[1:] + cuts[:-1]) / 2, blur) > 0
        low, width = cuts[:-1][filled, None], np.diff(cuts)[filled, None]
        at = low + width * _NODES
        terms = np.sum(self._integrands(at, self.density(at, blur)) * width, axis=1)
        mass, *integrals = terms @ _WEIGHTS
        found = float(self._mse(blur, *integrals))
        coarse = self._mse(blur, *(terms[1:, ::2] @ (2 * _WEIGHTS[::2])))
        plain = float(self._mse(blur, *np.zeros(len(integrals))))  # of the look itself
        error = abs(coarse - found) + (abs(mass - 1) + np.finfo(float).eps) * abs(plain - found)
        # After a very noisy look the formula cancels, and the best linear estimate is as good.
        linear = 1 / (1 / self.prior + 1 / plain)
        return (found, error) if error < self.prior - linear else (linear, self.prior - linear)

    def points(self, blur: float, noise: float) -> float:
        """The n that gives this look."""
        resolved = max(blur, self._sharpest)
        return noise / blur + self.mse(resolved)[0] / resolved

    def solve(self, n: float, noise: float) -> tuple[float, float]:
        """The test error, and its relative error."""
        if not noise and n >= self.points(self._sharpest, 0):
            return 0.0, 0.0

        def excess(log_blur: float) -> float:
            return math.log(self.points(math.exp(log_blur), noise) / n)

        low, high = noise / n or self._sharpest, (noise + self.prior) / n
        blur = math.exp(scipy.optimize.brentq(excess, math.log(low) - 1, math.log(high) + 1))
        resolved = max(blur, self._sharpest)
        mse, error = self.mse(resolved)
        if not error < _LEAST_ACCURACY * mse:
            raise ConvergenceError(
                f"At n={n:g} the spectrum's bands are too narrow to resolve in floats; use "
                "method='simulation'."
            )
        return mse * blur / resolved, error / mse


def curve(question: Learning, *, seconds: float | None = None) -> Curve:
    assert isinstance(question.data, Teacher)
    model = matrix_model(question.net, question.data)
    assert isinstance(model, MatrixModel)
    denoiser, unit, noise = Denoiser(model), float(model.v**2), question.noise
    points = (denoiser.solve(n, noise / unit) for n in progress(question.n, desc="n"))
    solved = np.array(timed("The replica equations", points, len(question.n), seconds))
    test, error = unit * solved[:, 0], solved[:, 1]
    train = denoiser.train(mse=test, noise=noise) if noise else 0 * test
    info = {"method": "replica", "error": {"test": error, "train": error}, "warnings": []}
    return Curve(test, train, n=question.n, info=info)


THEORY = Theory("replica", why_not, curve, ("seconds",))
