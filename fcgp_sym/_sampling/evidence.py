"""The evidence, by annealing from the prior to the posterior.

With ``Z(beta) = E_prior exp(-beta loss)``, each ratio ``Z(beta + d) / Z(beta)`` is the mean of
``exp(-d loss)`` over a chain at ``beta`` (stepping stones). The logs of the ratios add up.
"""

import math

import numpy as np

from .._base.checks import fits_in_memory
from .._base.errors import ConvergenceError
from .._base.progress import progress
from .._base.threads import one_blas_thread
from .._codegen.network import compiled, require_finite
from .diagnostics import standard_error
from .hamiltonian import Hamiltonian
from .likelihood import likelihood, working_floats
from .setting import Problem

_SPREAD = 0.7  # the deviation of d * loss that sets each step d
_SETTLING, _MOST_STONES = 24, 2000


def annealed(problem: Problem, chains: int, seed: int) -> tuple[float, float]:
    """The log evidence and its standard error, from half of ``problem.draws`` moves a stone."""
    count, total, variance, beta = max(problem.draws // 2, 50), 0.0, 0.0, 0.0
    streams = np.random.SeedSequence([seed, 1]).spawn(max(chains, 2))
    model = compiled(problem.net)
    floats = len(streams) * working_floats(problem, model, True)
    fits_in_memory("The annealing for log_evidence", floats, "take the evidence from fc.solve")
    with one_blas_thread(), np.errstate(all="ignore"), progress(desc="evidence", total=1) as bar:
        loss = likelihood(problem, model)
        runs = [Hamiltonian(loss, np.random.default_rng(stream)) for stream in streams]
        for _ in range(_MOST_STONES):
            # The step is chosen from the moves that tune the chains, and not from those averaged.
            trial, losses = [], np.empty((len(runs), count))
            for run, row in zip(runs, losses, strict=True):
                run.beta = beta
                settling = (run.learning(_SETTLING), run.tuning(_SETTLING))
                trial += [run.point.loss for stage in settling for _ in stage][_SETTLING // 2 :]
                for index in range(count):
                    run.move()
                    row[index] = run.point.loss
            step = _step(require_finite(np.array(trial)), 1 - beta)
            weights = np.exp(-step * (require_finite(losses) - losses.min()))
            total += math.log(weights.mean()) - step * losses.min()
            variance += float(standard_error(weights) / weights.mean()) ** 2
            bar.update(step)
            if step == 1 - beta:
                return total - loss.constant, math.sqrt(variance)
            beta += step
    raise ConvergenceError(
        f"The annealing has not reached the posterior in {_MOST_STONES} steps; rescale X and y to "
        "order one, or raise noise."
    )


def _step(losses: np.ndarray, most: float) -> float:
    """The longest step whose weights vary little. A few huge losses only get the weight zero."""
    excess, step = losses - losses.min(), most
    while (weights := np.exp(-step * excess)).std() > _SPREAD * weights.mean():
        step *= 0.8
    return step
