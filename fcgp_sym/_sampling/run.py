"""``sample``: check the request, choose a sampler, and run its chains."""

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from .._base.checks import choice, fits_in_memory, integer, positive
from .._base.futures import gather
from .._base.progress import progress
from .._base.threads import one_blas_thread
from .._codegen.network import CompiledNetwork, compiled, require_finite
from .._networks.network import Network
from .._posterior.task import MSE, Task
from .chain import SAMPLERS, Chain, kept_shapes, run_chain
from .diagnostics import averages, complaints, diagnose, watched
from .draws import ClassDraws, Draws
from .likelihood import working_floats
from .setting import Problem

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
    loss: str = MSE,
) -> Draws:
    """Draw networks from the posterior ``prior(weights) exp(-|f(X) - y|^2 / (2 noise))``.

    - ``method``: ``"gibbs"`` draws one tensor at a time, exactly, and needs a formula that is
      linear in each. ``"nuts"`` takes any formula, and integrates out a linear readout. ``"auto"``
      is the first of these that applies. ``"langevin"`` is noisy gradient descent with weight
      decay (Naveh & Ringel, Eq. 1).
    - ``draws``: kept from each of the ``chains``, after ``warmup`` more (by default a quarter as
      many, and for NUTS at least 150) have tuned the sampler and are discarded.
    - ``thin``: sweeps, trajectories or gradient steps from one draw to the next. The default is
      1, or for Langevin half of the slowest weight-decay time, up to 200 steps.
    - ``step_size``: Langevin's learning rate; by default 0.1 over the largest curvature.
    - ``executor``: any ``concurrent.futures.Executor``, to run the chains on. The result depends
      on ``seed`` and not on the executor.
    - ``loss``: ``"cross-entropy"`` reads ``y`` as class labels, as ``solve`` does, and adds
      ``predict_proba`` and ``decision_function`` to the result.

    Warns with ``ApproximationWarning`` if the chains have not mixed, and raises
    ``ConvergenceError`` if Langevin dynamics diverge.
    """
    task = Task.checked(net, X, y, noise=noise, loss=loss, seed=seed, executor=executor)
    result = run(task, method, draws, chains, warmup=warmup, thin=thin, step_size=step_size)
    result._announce()
    return result


def run(
    task: Task,
    method: str,
    draws: int,
    chains: int,
    *,
    warmup: int | None = None,
    thin: int | None = None,
    step_size: float | None = None,
    own_length: bool = False,
) -> Draws:
    """``sample`` for a checked task, with no warning issued. ``own_length``: no user chose it."""
    model, executor = compiled(task.net), task.executor
    method = sampler_for(model, method, task.loss)
    draws, chains = integer("draws", draws, minimum=4), integer("chains", chains)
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
        task.net,
        task.points,
        task.targets,
        task.noise,
        draws=draws,
        warmup=integer("warmup", warmup),
        thin=None if thin is None else integer("thin", thin),
        step_size=None if step_size is None else float(positive("step_size", step_size)),
        loss=task.loss,
    )
    if not any(model.scales.values()):
        raise ValueError("net has nothing to sample; give some weights a positive variance.")
    _require_memory(problem, model, method, chains)
    require_finite(model.outputs(model.prior(np.random.default_rng(task.seed)), task.points))

    finished = _chains(problem, method, np.random.SeedSequence(task.seed).spawn(chains), executor)
    result = _result(task, method, finished)
    result._own_length = own_length
    result.info |= {"chains": chains, "draws": draws, "warmup": problem.warmup, "seed": task.seed}
    with one_blas_thread():
        f, averaged, new = watched(task.points, finished)
        result.info |= diagnose(f, averaged, finished)
    # The deviation's error is a bound here, as it leaves out the gain from conditional variances.
    squares = (f - f.mean(axis=(0, 1))) ** 2
    errors = result._errors(*averages(averaged[..., new], squares[..., new]))
    doubt = result._doubt(result._worth_a_warning(errors))
    result.info["error"] = {"mean": errors["mean"], "std": errors["std"]}
    result.info["warnings"] = complaints(result.info) + ([doubt] if doubt else [])
    return result


def restore(task: Task, found: dict[str, Any], **options: Any) -> Draws:
    """A result from what its ``_found`` gave."""
    model = compiled(task.net)
    method = choice("the saved sampler", found.get("sampler"), SAMPLERS)
    shapes = kept_shapes(model, method)
    parts: dict[str, dict[str, np.ndarray]] = {"draws": {}, "means": {}, "hidden": {}}
    for key, array in found.items():
        kind, _, name = key.partition("/")
        if kind in parts:
            parts[kind][name] = np.asarray(array, dtype=float)
    first = next(iter(parts["draws"].values()), np.empty((0, 0))).shape[:2]
    kept = [*parts["draws"].items(), *parts["means"].items()]
    if (
        set(parts["draws"]) != set(shapes)
        or any(name not in shapes or a.shape != (*first, *shapes[name]) for name, a in kept)
        or any(a.shape[:1] != first[:1] for a in parts["hidden"].values())
        or 0 in first
    ):
        raise ValueError("The saved draws do not have the shapes of the network's weights.")
    chains = []
    for c in range(first[0]):
        draws, means, hidden = ({name: a[c] for name, a in part.items()} for part in parts.values())
        chains.append(Chain(task.net, draws, means, hidden))
    result = _result(task, method, chains)
    result._own_length = bool(found.get("own_length"))
    if "evidence" in found:
        value, error = map(float, found["evidence"])
        result._evidence = value, error
    return result


def sampler_for(model: CompiledNetwork, method: Any, loss: str) -> str:
    """The sampler's name, with "auto" settled."""
    method = choice("method", method, ["auto", *SAMPLERS])
    nonlinear = [name for name in model.shapes if name not in model.linear]
    if method == "gibbs" and loss != MSE:
        raise ValueError('method="gibbs" needs loss="mse"; pass method="nuts" or "langevin".')
    if method == "gibbs" and nonlinear:
        raise ValueError(
            'method="gibbs" needs a formula that is linear in each weight tensor, and this one is '
            f'not linear in {", ".join(nonlinear)}; pass method="nuts" or "langevin".'
        )
    if method == "auto":
        return "nuts" if nonlinear or loss != MSE else "gibbs"
    return method


def _require_memory(problem: Problem, model: CompiledNetwork, method: str, chains: int) -> None:
    """Refuse, before anything is allocated, a run that cannot fit."""
    # Gibbs compresses a tensor to what the data see, and then checks the size of that.
    working = (
        8 * model.size if method == "gibbs" else working_floats(problem, model, method == "nuts")
    )
    fits_in_memory("Sampling net on X", working, "use a smaller network or fewer points")
    each = sum(map(math.prod, kept_shapes(model, method).values())) + len(model.shapes)
    fits_in_memory(
        "Keeping these draws",
        working + 2 * chains * problem.draws * each,
        "lower draws, raise thin",
    )


def _result(task: Task, method: str, chains: list[Chain]) -> Draws:
    return (Draws if task.loss == MSE else ClassDraws)(task, method, chains)


def _chains(
    problem: Problem, method: str, seeds: list[np.random.SeedSequence], executor: Executor | None
) -> list[Chain]:
    if executor is None:
        total = len(seeds) * (problem.warmup + problem.draws)
        with progress(total=total, desc=method, unit="draw") as bar:
            return [run_chain(problem, method, seed, bar.update) for seed in seeds]
    futures = [executor.submit(run_chain, problem, method, seed) for seed in seeds]
    return gather(futures, desc=method, unit="chain")
