"""``fc.sample``: check the request, and run the chains."""

import time
from concurrent.futures import Executor
from dataclasses import replace

from numpy.typing import ArrayLike

from .._base.checks import integer, positive
from .._base.progress import progress
from .._networks.network import Network
from .._posterior.posterior import SECONDS
from .._posterior.task import MSE, Task
from .draws import Draws
from .enough import Aim, default_setting, enough
from .large.run import ROUGH, is_large, large_run
from .run import Run, Setting, sampler_for, target_for

_LEAST_WARMUP = {"gibbs": 5, "langevin": 20, "nuts": 150}
_MIXED = Aim(ess=400, draws=2000)


def sample(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    noise: ArrayLike = 1.0,
    method: str = "auto",
    draws: int | None = None,
    chains: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    step_size: float | None = None,
    loss: str = MSE,
) -> Draws:
    """Draw networks from the posterior ``prior(weights) exp(-|f(X) - y|^2 / (2 noise))``.

    - ``net``: any network with Gaussian weights, and sizes that are numbers.
    - ``X``, ``y``: the training points and their targets.
    - ``noise``: a positive variance, or for ``loss="mse"`` one for each point.
    - ``method``: the sampler. "auto" is Gibbs where that applies and mixes, and else "nuts"; on a
      large network it is "kinetic", unless you pass ``draws``, ``warmup`` or ``thin``.
      - "gibbs" draws one tensor at a time, exactly. It needs the squared loss, and a formula that
        is linear in each tensor.
      - "nuts" is Hamiltonian Monte Carlo, with a linear readout integrated out.
      - "kinetic" is Langevin dynamics with momentum. It chooses its own length, and measures the
        bias of its step.
      - "langevin" is noisy gradient descent with weight decay (Naveh & Ringel, Eq. 1). It is the
        slowest, and its default step adds about 5% of variance along the stiffest direction.
    - ``draws``: how many to keep from each chain, however long that takes. Without it, the chains
      run until they have mixed, with 2,000 draws and an effective sample size of 400 in all;
      "kinetic" runs to errors of 6% in the mean and 8% in the standard deviation. The other
      samplers thin such a run to 800 MB of draws, or to a quarter of the free memory if less.
    - ``chains``: 2 with ``draws``, and else 4 to 32.
    - ``seconds``: the limit on the time of a run without ``draws`` (120).
    - ``seed``: fixes the result, unless the time runs out.
    - ``executor``: any ``concurrent.futures.Executor``, to run the chains on. The result does not
      depend on it. An error in a chain is raised in the caller.
    - ``warmup``: the moves that tune a chain, from its start at a draw of the prior, and are not
      kept. With ``draws`` it is a quarter as many, and at least 5 for Gibbs, 150 for "nuts" and 20
      for Langevin. Without, it starts at 40 or 80 and grows as needed.
    - ``thin``: sweeps, trajectories or gradient steps from one draw to the next. The default is 1,
      or for Langevin half of the slowest weight-decay time, up to 200 steps.
    - ``step_size``: Langevin's learning rate; by default 0.1 over the largest curvature. For
      "kinetic" it is the step of a weight that the data do not see, in units of its deviation.
    - ``loss``: "mse", or "cross-entropy" with class labels in ``y``, as in ``solve``. The result is
      then a ``Classifier`` too, and ``predict_proba(X, return_error=True)`` adds standard errors.

    Returns ``Draws``. Warns with ``ApproximationWarning`` if the chains have not mixed, and raises
    ``ConvergenceError`` if Langevin dynamics diverge.

    >>> X = np.random.default_rng(0).normal(size=(30, 4))
    >>> draws = fc.sample(fc.FCN(4, 16, activation="tanh"), X, np.tanh(2 * X[:, 0]), noise=0.05)
    >>> print(draws.info["method"], draws.info["mixed"], draws.predict([[1, 0, 0, 0]]).round(2))
    nuts True [0.98]
    """
    start = time.monotonic()
    task = Task.checked(net, X, y, noise=noise, loss=loss, seed=seed, executor=executor)
    name = sampler_for(task.net, method, task.loss)
    if step_size is not None and name not in ("langevin", "kinetic"):
        raise ValueError(
            'step_size is Langevin\'s; pass method="langevin" or "kinetic", or leave it out.'
        )
    self_sized = draws is None and warmup is None and thin is None
    if name == "kinetic" and not self_sized:
        raise ValueError('method="kinetic" chooses draws, warmup and thin itself; pass seconds.')
    if draws is not None and seconds is not None:
        raise ValueError("seconds limits a run that chooses its length; pass it or draws.")
    given = {"chains": chains, "warmup": warmup, "thin": thin}
    chosen: dict = {key: integer(key, value) for key, value in given.items() if value is not None}
    if step_size is not None:
        chosen["step_size"] = float(positive("step_size", step_size))
    limit = SECONDS if seconds is None else float(positive("seconds", seconds))
    draws = None if draws is None else integer("draws", draws, minimum=4)

    target = target_for(task, task.net, name)
    suits = (method, name) == ("auto", "nuts") and self_sized and is_large(target)
    if name == "kinetic" or suits:
        result = large_run(target, ROUGH, start + limit, task.executor, **chosen)
    elif draws is None:
        setting = replace(default_setting(target, name), **chosen)
        free = method == "auto" and not chosen
        result = enough(task, target, setting, _MIXED, start + limit, free=free)
    else:
        setting = replace(Setting(name, 2, max(draws // 4, _LEAST_WARMUP[name])), **chosen)
        run = Run(target, setting, task.executor)
        with progress(desc=name, unit="draw") as bar:
            run.extend(draws, bar)
        result = run.result()
    result._announce()
    return result
