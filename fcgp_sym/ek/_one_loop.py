"""The next term in 1/C of the test error, at a saddle point of a two-layer network.

The source varies around its saddle point, with the data set and within the posterior. Each channel
then feels a field that varies, which moves the filters' density, the mean output and the kernel.
That is the part of one loop in which a channel meets itself, and which grows with the number of
modes. The part in which two channels meet is left out.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from .._codegen.scalar import lambdify
from ..derive._large_data import spectrum as theory
from ._filters import formulas
from ._saddle import Tilted

OfEigenvalue = Callable[[np.ndarray], np.ndarray]


@cache
def _by_mode() -> list[Callable[..., np.ndarray]]:
    """A mode's source variance; its response; the slopes of V and D in lambda; that of D in s."""
    t, law = theory, theory.learning_curve()
    V, D = law.sums[t.V], law.sums[t.D]
    each = t.source_variance(), V / (t.lam * t.s), V.diff(t.lam), D.diff(t.lam), D.diff(t.s)
    return [lambdify([t.s, t.e, t.lam], formula.factor()) for formula in each]


class _LearnedKernel:
    """Functions h of the learned kernel K. It counts as zero on the modes that no block has."""

    def __init__(self, found: Tilted) -> None:
        self.found = found
        self.eigen = [
            [(block, *np.linalg.eigh(block.kernel)) for block in sector.blocks]
            for sector in found.sectors
        ]

    @staticmethod
    def _excess(h: OfEigenvalue, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return vectors * (h(np.maximum(values, 0)) - h(np.zeros(1))) @ vectors.T

    def on_filters(self, h: OfEigenvalue) -> list[np.ndarray]:
        """``phi' h(K) phi`` for the features phi of each filter, in each sector."""
        forms = []
        for sector, blocks in zip(self.found.sectors, self.eigen, strict=True):
            matrix = np.zeros((len(sector.rows),) * 2)
            for block, values, vectors in blocks:
                excess = self._excess(h, values, vectors * block.scale[:, None])
                matrix[np.ix_(block.own, block.own)] += block.harmonics * excess
            form = self.found.nodes.quadratic_form(matrix, sector.rows, sector.p)
            forms.append(form + h(np.zeros(1)) * sector.square[:, None])
        return forms

    def times(self, h: OfEigenvalue, vector: np.ndarray) -> np.ndarray:
        """``h(K) vector``, on the symmetric modes."""
        sector, present = self.found.sectors[0], self.found.nodes.present
        places = np.cumsum(present).reshape(present.shape) - 1
        result = h(np.zeros(1)) * vector
        for block, values, vectors in self.eigen[0]:
            if block.degree == 0:
                own = places[sector.rows[block.own], sector.p[block.own] // 2]
                result[own] += self._excess(h, values, vectors) @ vector[own]
        return result


def one_loop(found: Tilted, n: float, mse: float) -> float:
    """The change in the logarithm of the test error ``B / (1 - D/n)``, to first order."""
    net, nodes, s, u, f = found.student, found.nodes, found.s, found.u, found.f
    variance, response, *slopes, D_by_s = (partial(h, s, mse / n) for h in _by_mode())
    kernel, spectrum = _LearnedKernel(found), found.spectrum
    forms = [kernel.on_filters(slope) for slope in slopes]

    def moved(du: np.ndarray, varying: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The changes of the mean output, and of V and D, at a fixed s."""
        exponent, mean, *weights = formulas()["changes"](
            found.J, nodes.field(du), varying[0], varying[-1], net.N, net.C, net.var_a
        )
        exponent -= np.vdot(found.weight, exponent)
        df = nodes.means(found.weight * (mean + net.of_field("mean", found.J) * exponent))
        sums = np.array([-2 * df @ kernel.times(slope, f) / net.C for slope in slopes])
        for k, sector in enumerate(found.sectors):
            change = found.weight * weights[k] + sector.weights * exponent
            sums += [sector.copies * np.vdot(change, form[k]) for form in forms]
        return df, sums

    # The field varies about a channel's mean output, f / C, and not about zero.
    varying, centre = kernel.on_filters(variance), -kernel.times(variance, f) / net.C
    du = -kernel.times(response, moved(centre, varying)[0])
    dV, dD = moved(centre + du, varying)[1]

    # s takes up the change in V, and that moves the source and the kernel in turn.
    u_by_s = -kernel.times(response, u)
    V_through_u, D_through_u = moved(u_by_s, [np.zeros(1)])[1]
    D = spectrum.sums(s)[1]
    ds = dV / (n - D - V_through_u)
    dD += (D_through_u + spectrum.counts @ D_by_s(spectrum.lam)) * ds
    dB = 2 * s * u @ (s * du + (u + s * u_by_s) * ds)
    return float(dB / found.missed[1] + dD / (n - D))
