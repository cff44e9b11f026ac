"""What a method provides."""

from collections.abc import Callable
from dataclasses import dataclass

from .._networks.network import Network
from .._posterior.posterior import Posterior
from .._posterior.task import MSE, Task


@dataclass(frozen=True)
class Method:
    """One row of the table of methods.

    - ``why_not(net, order)`` reads ``net.layers``, and returns None or a clause that names the
      piece of the formula in the way. It is quick, and takes symbolic sizes.
    - ``seconds(task)`` guesses the time on one core, to within a factor of a few.
    - ``fit(task, **options)`` returns the result with ``info["error"]`` set, and with its doubts in
      ``info["warnings"]``. It issues no warning itself. ``options`` are its keywords.
    - ``restore(task, found, **options)`` rebuilds a result from what its ``_found()`` gave. Without
      it, a saved result is fitted again.
    - ``serves``, ``cost`` and ``error`` are phrases for the manual.
    """

    name: str
    why_not: Callable[[Network, int | None], str | None]
    seconds: Callable[[Task], float]
    fit: Callable[..., Posterior]
    serves: str
    cost: str
    error: str
    options: tuple[str, ...] = ()
    losses: tuple[str, ...] = (MSE,)
    zero_noise: bool = False
    restore: Callable[..., Posterior] | None = None
