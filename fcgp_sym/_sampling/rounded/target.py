"""A likelihood in the principal frame, whose draws are kept as codes."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._base.blocks import LARGE, blocks
from ..._base.progress import progress
from ..._base.threads import one_blas_thread
from ..._codegen.network import Tensors
from ..._networks.network import Network
from ..._posterior.task import Task
from ..likelihood import Collapsed, Likelihood, likelihood
from ..target import Given, Target, part
from .codes import decoded
from .principal import Frame, View, principal_frame

CODES = "codes/weights"
EVERY = 8  # the readout's variance is dear and varies little, so one draw in so many gives it
_SAME_GRADIENT = 0.01


class Rounded(Target):
    """A draw is the code of the moving weights, and the readout that is fitted to those.

    So a stored draw is a network like any other, and it fits the data. ``single`` says whether it
    is evaluated in single precision. Predictions take one BLAS thread: they alternate between
    NumPy's library and SciPy's, whose idle threads would fight for the processors.
    """

    net: Network

    def __init__(
        self, task: Task, net: Network, basis: np.ndarray, views: dict[str, View], single: bool
    ) -> None:
        super().__init__(task)
        moving = likelihood(task, net).moving
        self.net, self.frame, self.single = net, Frame(moving, basis, views), single
        self.exact = likelihood(replace(task, points=self.frame.points(task.points)), net)
        self.size, self.work, self.constant = moving.size, self.exact.work, self.exact.constant
        self.shapes = {CODES: ()} | {
            key: shape
            for key, shape in self.exact.shapes.items()
            if key.removeprefix("draws/") not in moving.spans
        }

    @classmethod
    def of(cls, target: Likelihood) -> "Rounded":
        """In single precision, if that gives the same gradient at a draw of the prior."""
        frame = principal_frame(target.model, target.moving, target.task.points)
        self = cls(target.task, target.net, frame.basis, frame.views, single=True)
        self.temperature = target.temperature
        z = np.random.default_rng(0).standard_normal((1, self.size))
        with np.errstate(all="ignore"):
            exact, rough = self(z)[1], self.quick()(z)[1]
        self.single = bool(np.linalg.norm(rough - exact) < _SAME_GRADIENT * np.linalg.norm(exact))
        return self

    def quick(self) -> Likelihood:
        """The likelihood in the working precision, as an object of the caller's own."""
        return self.exact.in_single_precision() if self.single else copy.copy(self.exact)

    def _evaluated(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.exact(z)

    def _each(self, kept: Tensors, stride: int = 1) -> Iterator[Tensors]:
        """One draw at a time, as the likelihood keeps it."""
        for at in progress(range(0, len(kept[CODES]), stride), desc="draws"):
            weights = self.exact.weights(decoded(kept[CODES][at], self.frame.cuts)[None])
            rest = {key: kept[key][at : at + 1] for key in kept if key != CODES}
            yield rest | {f"draws/{name}": w for name, w in weights.items()}

    def tensors(self, kept: Tensors) -> Tensors:
        each = [self.frame.original(part(one, "draws")) for one in self._each(kept)]
        return {name: np.concatenate([one[name] for one in each], dtype=float) for name in each[0]}

    @one_blas_thread()
    def _at(self, kept: Tensors, points: np.ndarray, kinds: tuple[str, ...]) -> np.ndarray:
        model, points = self.exact.model, self.frame.points(points)
        f = np.empty((len(kept[CODES]), len(points), *self.net.output_shape))
        for some in blocks(len(points), model.program.width, LARGE):
            arrays, draws = model.arrays({}, points[some]), dict.fromkeys(model.shapes, 1)
            run = model.program.bind(arrays, draws, gradient=False, single=self.single)
            for at, one in enumerate(self._each(kept)):
                weights = {name: w for kind in kinds for name, w in part(one, kind).items()}
                f[at, some] = run(*[weights[name] for name in draws])[0][0][0]
        return f

    def outputs(self, kept: Tensors, points: np.ndarray, *, jointly: bool = True) -> np.ndarray:
        return self._at(kept, points, ("draws",))

    def means(self, kept: Tensors, points: np.ndarray) -> np.ndarray:
        return self._at(kept, points, ("draws", "means"))

    @one_blas_thread()
    def given(self, kept: Tensors, points: np.ndarray) -> Given:
        means, own = self.means(kept, points), self.quick()
        if not isinstance(own, Collapsed):
            return Given(means, means, 0.0)
        points = self.frame.points(points)
        some = [own.variances(part(one, "draws"), points) for one in self._each(kept, EVERY)]
        return Given(means, means, np.concatenate(some).repeat(EVERY, axis=0)[: len(means)])

    @one_blas_thread()
    def covariance(self, kept: Tensors, points: np.ndarray) -> np.ndarray | float:
        own, points, count = self.quick(), self.frame.points(points), len(kept[CODES])
        shares = (min(EVERY, count - at) / count for at in range(0, count, EVERY))
        pairs = zip(shares, self._each(kept, EVERY), strict=True)
        return sum((share * own.covariance(one, points) for share, one in pairs), start=0.0)


def bytes_kept(kept: Tensors) -> int:
    """What some draws take in a file."""
    codes = sum(map(len, kept[CODES].flat))
    return codes + sum(math.prod(a.shape) * a.itemsize for a in kept.values())
