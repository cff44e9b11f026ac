"""What a method provides."""

from collections.abc import Callable
from dataclasses import dataclass

from .._posterior.posterior import Posterior
from .._posterior.task import MSE


@dataclass(frozen=True)
class Method:
    """One row of the table of methods. ``net.layers.why_not(name)`` says whether it applies.

    - ``fit(task, **options)`` returns the result, with its doubts in ``info["warnings"]``, and with
      ``info["error"]`` if it has a next term.
      It issues no warning itself. ``options`` are its keywords.
    - ``restore(task, found, **options)`` rebuilds a result from what its ``_found()`` gave. Without
      it, a saved result is fitted again.
    """

    name: str
    fit: Callable[..., Posterior]
    options: tuple[str, ...] = ()
    losses: tuple[str, ...] = (MSE,)
    zero_noise: bool = False
    restore: Callable[..., Posterior] | None = None
