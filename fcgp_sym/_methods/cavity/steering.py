"""The bulk's field b at each step, at a cost that is quadratic in the number of points."""

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg

from .equations import equations
from .plan import Plan
from .sites import Sites

# These set how quickly and how smoothly b reaches the solution, and not where that lies.
_TOLERANCE, _MOST_ITERATIONS = 0.05, 30  # what one step leaves undone, the next ones make up
_RATE = 0.1  # of the recent average, in a unit of time: well below the particles' friction
_DAMPING = 4  # B over A, for each point that one readout weight of the particles has to fit


class Steering:
    """b is its recent average, the ``centre``, plus a change that lessens the misfit left there.

    In a fixed b, the channels of an unbounded activation can grow without limit. A b that fits the
    targets with the particles of one step follows their noise, and biases them. So the mean is
    taken to respond to b by ``A + B``, where B is a multiple of the average of A over many steps.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._C, self.centre = plan, plan.kinds["bulk"].repeats, 0 * plan.y
        self._side = np.zeros((len(plan.probes) * plan.channel.outputs, plan.rows))

    def start(self, Sigma: np.ndarray) -> None:
        """Under the prior, A is the covariance."""
        self._A = Sigma.copy()

    def look(self, bulk: Sites, on_probes: np.ndarray, rate: float) -> None:
        """Update the averages of A on the training points, and between the probes and those."""
        for average, h in (self._A, bulk.h), (self._side, on_probes):
            average *= 1 - rate
            if self._plan.channel.integrated:
                average += rate * bulk.response(h)
            else:
                average += rate / 2 * bulk.covariance(h)

    def tune(self, steps: int) -> None:
        """Set B. It is small at first, while b has far to go."""
        plan = self._plan
        crowding = plan.rows / (plan.kinds["bulk"].copies * plan.channel.units)
        multiple = max(1, min(_DAMPING * crowding, steps / 10))
        M = equations().steering(N=plan.N, C=self._C, B=multiple * self._A, A=0)
        M[np.diag_indices_from(M)] += np.finfo(plan.dtype).eps * M.trace()  # A has been rounded
        whiten = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(M), lower=True)[0]
        self._gain = self._C * multiple * self._side @ whiten.T @ whiten
        self._whiten = whiten.astype(plan.dtype)

    def on_probes(self, misfits: np.ndarray) -> np.ndarray:
        """How the mean changes there when the readouts make up each of these misfits."""
        return misfits @ self._gain.T

    def misfit(self, bulk: Sites, lead: np.ndarray | float) -> np.ndarray:
        """In the b that the bulk feels. ``lead`` is the leaders' mean."""
        eq, m = equations(), bulk.mean()
        u = eq.source(b=bulk.b, D=bulk.D, m=m)
        return eq.misfit(C=self._C, N=self._plan.N, l=lead, m=m, u=u, y=self._plan.y)

    def field(self, bulk: Sites, lead: np.ndarray | float, step: float) -> np.ndarray:
        """b for a step of this length. Conjugate gradients solve where ``N + C B`` is one."""
        whiten = self._whiten
        change = whiten @ self.misfit(bulk.feel(self.centre), lead).astype(whiten.dtype)
        if self._plan.channel.integrated:

            def times(z: np.ndarray) -> np.ndarray:
                return z + self._C * (whiten @ bulk.responds(whiten.T @ z[:, None]))[:, 0]

            M = LinearOperator(whiten.shape, times, dtype=whiten.dtype)
            change = cg(M, change, rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS)[0][:, None]
        b = self.centre + whiten.T @ change
        self.centre += _RATE * step * (b - self.centre)
        return b
