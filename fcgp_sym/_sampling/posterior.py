"""``sample``: check the request, choose a sampler, and run its chains."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from .._base.checks import choice, fits_in_memory, integer, positive
from .._base.futures import gather
from .._base.progress import progress
from .._base.threads import one_blas_thread
from .._networks.network import Network, require_network
from .chain import SAMPLERS, Chain, floats_per_draw, run_chain
from .diagnostics import diagnose
from .draws import Draws
from .model import Model, Problem, compiled, require_finite

_LEAST_WARMUP = {"gibbs": 5, "langevin": 20, "nuts": 150}


def sample(
    net: Network,
    X: Any,
    y: Any,
    *,
    noise: float = 1.0,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 2,
    seed: int = 0,
    executor: Executor | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    step_size: float | None = None,
) -> Draws:
    """Draw networks from the posterior ``prior(weights) exp(-|f(X) - y|^2 / (2 noise))``.

    - ``method``: ``"gibbs"`` draws one tensor at a time, exactly, and needs a formula that is
      linear in each. ``"nuts"`` takes any formula. ``"auto"`` is the first of these that applies.
      ``"langevin"`` is noisy gradient descent with weight decay (Naveh & Ringel, Eq. 1).
    - ``draws``: kept from each of the ``chains``, after ``warmup`` more (by default a quarter as
      many) are discarded.
    - ``thin``: sweeps, trajectories or gradient steps from one draw to the next. The default is
      1, or for Langevin half of the slowest weight-decay time, up to 200 steps.
    - ``step_size``: Langevin's learning rate; by default 0.1 over the largest curvature.
    - ``executor``: any ``concurrent.futures.Executor``, to run the chains on. The result depends
      on ``seed`` and not on the executor.

    Warns with ``ApproximationWarning`` if the chains have not mixed, and raises
    ``ConvergenceError`` if Langevin dynamics diverge.
    """
    X = require_network(net).points(X)
    y = net.targets(y, len(X))
    model = compiled(net)
    method = _method(model, method)
    draws, chains = integer("draws", draws, minimum=4), integer("chains", chains)
    seed = integer("seed", seed, minimum=0)
    if step_size is not None and method != "langevin":
        raise ValueError('step_size is Langevin\'s; pass method="langevin", or leave it out.')
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor or None, not {executor!r}; for a "
            "Dask client, pass client.get_executor()."
        )
    if warmup is None:
        warmup = max(draws // 4, _LEAST_WARMUP[method])
    problem = Problem(
        net,
        X,
        y,
        noise=float(positive("noise", noise)),
        draws=draws,
        warmup=integer("warmup", warmup),
        thin=None if thin is None else integer("thin", thin),
        step_size=None if step_size is None else float(positive("step_size", step_size)),
    )
    if not any(model.scales.values()):
        raise ValueError("net has nothing to sample; give some weights a positive variance.")
    fits_in_memory(
        "Keeping these draws",
        2 * chains * draws * floats_per_draw(model),
        "lower draws, raise thin",
    )
    require_finite(model.outputs(model.prior(np.random.default_rng(seed)), X))

    finished = _run(problem, method, np.random.SeedSequence(seed).spawn(chains), executor)
    settings = {"method": method, "chains": chains, "draws": draws, "warmup": problem.warmup}
    with one_blas_thread():
        result = Draws(net, finished, settings | {"seed": seed} | diagnose(problem, finished))
    result._warn(stacklevel=3)
    return result


def _method(model: Model, method: Any) -> str:
    method = choice("method", method, ["auto", *SAMPLERS])
    nonlinear = [name for name in model.shapes if name not in model.linear]
    if method == "gibbs" and nonlinear:
        raise ValueError(
            'method="gibbs" needs a formula that is linear in each weight tensor, and this one is '
            f'not linear in {", ".join(nonlinear)}; pass method="nuts" or "langevin".'
        )
    if method == "auto":
        return "nuts" if nonlinear else "gibbs"
    return method


def _run(
    problem: Problem, method: str, seeds: list[np.random.SeedSequence], executor: Executor | None
) -> list[Chain]:
    if executor is None:
        total = len(seeds) * (problem.warmup + problem.draws)
        with progress(total=total, desc=method, unit="draw") as bar:
            return [run_chain(problem, method, seed, bar.update) for seed in seeds]
    futures = [executor.submit(run_chain, problem, method, seed) for seed in seeds]
    return gather(futures, desc=method, unit="chain")
