"""The one result of the large-data equations."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import choice, integer, real_array
from ._density import Marginal

Laws = dict[
    str, list[tuple[float, list[Marginal]]]
]  # by tensor: each filter's variance, and its overlaps


@dataclass(frozen=True)
class Solution:
    """What ``ek.solve`` returns. Each number has the shape of ``n``.

    - ``mse``: the mean of ``(f - y)^2`` on test points, for the posterior mean f and the labels y
      without their noise. ``gp_mse`` is that of the Gaussian process with the network's kernel, and
      ``train_mse`` is on the training points and their labels.
    - ``alpha_train``, ``alpha_test``: ``1 - <f y> / <y y>``.
    - ``overlaps``: for each tensor of filters, the mean square of a filter's overlap
      ``sqrt(S) w.w*``, with one more axis for the teacher's directions. Under the prior it is S
      times the tensor's variance. ``Q`` is the hidden tensor's, along the first direction.
    - ``kurtosis``: the largest excess kurtosis of an overlap. It is zero while the channels are
      Gaussian, and large once some have specialised.
    - ``learned``: the share of each of the link's Hermite modes that f has, by its degree, or its
      degrees in several directions. For a deep linear network or a covariance it is an array, with
      one more axis for the eigenvectors.
    - ``s``: the effective ``noise / n``.
    - ``info["hidden"]`` names the hidden tensor, and ``info["error"]`` estimates the relative
      errors of the ``"mean"`` output and of ``"mse"``.

    The other fields are None unless their equations print them:

    - ``source``: for a channel of degree two, the source's coefficients ``mu``, by name.
    - ``q_train``, ``q_test``: the factors of Eq. 16. Its ``info["error"]`` also has the alphas and
      Q by name. These are gaps to the finer theory in the derivation's ``fluctuations``, and 1
      where that has no root. An alpha's error warns only if it is also over 1% of the target. With
      the default q, ``mse`` is the finer theory's own. For a teacher with several channels, the
      alphas and Q have one more axis.
    - ``alpha``, ``beta``: a sum of squares has the discrepancy ``alpha g + beta var_w |x|^2``.
    - ``scale``, ``scale_across``: the data multiply a linear network's kernel by these, in the
      teacher's combination of the windows and in the others. They print as ``c`` and ``c_across``.
    """

    n: Any
    mse: Any
    gp_mse: Any
    train_mse: Any
    alpha_train: Any
    alpha_test: Any
    Q: Any
    s: Any
    overlaps: dict[str, np.ndarray] = field(compare=False)
    learned: Any = field(compare=False)
    info: dict[str, Any] = field(compare=False)
    kurtosis: Any = 0.0
    source: dict[str, Any] | None = None
    q_train: Any = None
    q_test: Any = None
    alpha: Any = None
    beta: Any = None
    scale: Any = None
    scale_across: Any = None
    _laws: tuple[Laws, ...] = field(default=(), compare=False, repr=False)

    def _marginals(self, tensor: str | None, direction: int) -> list[list[tuple[float, Marginal]]]:
        """At each n, the deviation under the prior and the law, for each filter of a tensor."""
        name = choice("tensor", self.info["hidden"] if tensor is None else tensor, self.overlaps)
        count = np.shape(self.overlaps[name])[-1]
        if integer("direction", direction, minimum=0) >= count:
            raise ValueError(
                f"direction counts from 0, and the teacher has {count}, not {direction + 1}."
            )
        return [[(math.sqrt(v), laws[direction]) for v, laws in own[name]] for own in self._laws]

    def grid(self, *, tensor: str | None = None, direction: int = 0) -> np.ndarray:
        """Values of an overlap that cover its density."""
        reaches = (
            unit * law.reach for own in self._marginals(tensor, direction) for unit, law in own
        )
        return np.linspace(-1, 1, 401) * max(reaches)

    def density(
        self, overlap: ArrayLike, *, tensor: str | None = None, direction: int = 0
    ) -> np.ndarray:
        """The density of a filter's overlap ``sqrt(S) w.w*``. The axes of ``n`` come first.

        ``tensor`` is by default the hidden one, and ``direction`` counts the teacher's from 0.
        """
        at = real_array("overlap", overlap)
        found = [
            np.mean([law.density(at / unit) / unit for unit, law in own], axis=0)
            for own in self._marginals(tensor, direction)
        ]
        return np.reshape(found, (*np.shape(self.n), *at.shape))[()]


def stacked(results: list[Solution], shape: tuple[int, ...]) -> Solution:
    """One result whose numbers have the shape of n."""

    def stack(values: list[Any]) -> Any:
        if isinstance(first := values[0], dict):
            return {key: stack([value[key] for value in values]) for key in first}
        if isinstance(first, tuple):
            return sum(values, ())
        return (
            first if isinstance(first, str | None) else np.reshape(values, shape + np.shape(first))
        )

    if not shape:
        return results[0]
    return Solution(*(stack([getattr(r, own.name) for r in results]) for own in fields(Solution)))
