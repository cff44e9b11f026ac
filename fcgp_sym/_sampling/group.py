"""Chains that move together, a short piece of work at a time.

Between pieces a run shows its progress, looks at the clock and can be interrupted. A piece ends on
a count of work, so the draws depend neither on the clock nor on where they are made.
"""

import math
import pickle
import time
from collections.abc import Callable

import numpy as np

from .._base.blocks import FLOATS
from .._base.errors import ConvergenceError
from .._base.threads import one_blas_thread
from .._codegen.network import Tensors
from .._posterior.sigma_w import SigmaW
from .._posterior.softmax import probabilities
from .hidden import HiddenTotal, SomeDraws
from .likelihood import MAP, Likelihood
from .sampler import Sampler
from .target import Target, part, without

_PIECE = 5e7  # numbers handled in one piece of work: a fraction of a second
WATCHED, STAND_INS = 8, 32  # training points whose outputs are watched, and new ones


def kept_shapes(target: Target, method: str) -> dict[str, tuple[int, ...]]:
    """What is stored of a draw: the weights, or the map from input to output if it is smaller.

    Hamiltonian chains keep the weights, from which the readout's variance is worked out.
    """
    if method != "nuts" and isinstance(target, Likelihood) and target.model.linear_in_input:
        shape = (*target.net.output_shape, 1 + math.prod(target.net.input_shape))
        if math.prod(shape) < target.model.size:
            return {f"draws/{MAP}": shape}
    return target.shapes


class Group:
    """A sampler, and what is watched and kept of its draws."""

    def __init__(self, make: Callable[[], Sampler]) -> None:
        with one_blas_thread(), np.errstate(all="ignore"):
            self.sampler = make()
        target, task = self.sampler.target, self.sampler.target.task
        self._as_map = kept_shapes(target, self.sampler.name) is not target.shapes
        some = np.random.default_rng(0).permutation(len(task.points))[:WATCHED]
        self._probes = np.concatenate([task.stand_ins(STAND_INS), task.points[some]])
        self.hurried = False
        self.forget()

    def forget(self) -> None:
        """Start the totals afresh."""
        net = self.sampler.target.task.net
        self.hidden = HiddenTotal(SigmaW(net)) if self._as_map and net.layers.hidden else None
        self.whole = SomeDraws(self.sampler.target.size) if self._as_map else None

    def totals(self, draws: int) -> Tensors:
        """What is kept beside maps, for a run of so many draws."""
        found = self.whole.kept() if self.whole else {}
        return found | (self.hidden.kept(draws) if self.hidden else {})

    def advance(self, draws: int, thin: int | None, to_warm: float, to_end: float) -> Tensors:
        """Warm up, then make up to so many draws; returns them by (chain, draw, ...).

        The warm-up must end in ``to_warm`` seconds. At ``to_end`` it stops, with at least one draw.
        """
        sampler, now = self.sampler, time.monotonic()
        states: list[Tensors] = []
        end = sampler.work + _PIECE
        most = min(draws, max(4 * FLOATS // (sampler.count * (sampler.target.size + 1)), 1))
        # Overflow is how a step fails; the samplers and `_kept` look at the values.
        with one_blas_thread(), np.errstate(all="ignore"):
            while not sampler.ready and (sampler.work < end or to_warm <= 0):
                if time.monotonic() > now + to_warm:
                    self.hurried = True
                    sampler.hurry()
                else:
                    sampler.warm(now + to_warm)
            while sampler.ready and len(states) < most:
                if states and (sampler.work > end or time.monotonic() > now + to_end):
                    break
                states.append(sampler.draw(thin, now + to_end))
            if not states:
                return {}
            rows = {key: np.concatenate([state[key] for state in states]) for key in states[0]}
            kept = self._kept(sampler.kept(rows, self._probes))
        shape = (len(states), sampler.count)
        return {key: a.reshape(*shape, *a.shape[1:]).swapaxes(0, 1) for key, a in kept.items()}

    def _kept(self, kept: Tensors) -> Tensors:
        """The draws as they are stored, and the series by which the run is judged."""
        target, draws = self.sampler.target, part(kept, "draws")
        flat = [tensor.reshape(len(tensor), -1) for tensor in draws.values()]
        watched = part(kept, "watch") | {"squares": np.transpose([np.vecdot(w, w) for w in flat])}
        if not np.isfinite(watched["squares"]).all():
            raise ConvergenceError("The weights overflowed; rescale X and y to order one.")
        kept = without(kept, "watch")
        if self._as_map:
            kept = self._maps(kept)
        if "means" not in watched:
            watched |= target.given(kept, self._probes)._asdict()
        watched["variances"] = np.broadcast_to(watched["variances"], watched["means"].shape)
        if target.task.classes is not None:
            f = watched["centres"][:, :STAND_INS]
            if watched["variances"].any():
                f = target.outputs(kept, self._probes[:STAND_INS], jointly=False)
            watched["probabilities"] = probabilities(f.reshape(*f.shape[:2], -1))
        return kept | {f"watch/{name}": series for name, series in watched.items()}

    def _maps(self, kept: Tensors) -> Tensors:
        assert isinstance(self.sampler.target, Likelihood)
        model, draws, means = self.sampler.target.model, part(kept, "draws"), part(kept, "means")
        if self.whole is not None:
            self.whole.add(draws)
        if self.hidden is not None:
            self.hidden.add(draws[self.hidden.sigma.name])

        def maps(weights: Tensors) -> np.ndarray:
            each = zip(*(tensor[:, None] for tensor in weights.values()), strict=True)
            return np.array([model.coefficients(dict(zip(weights, w, strict=True))) for w in each])

        averaged = {f"means/{MAP}": maps(draws | means)} if means else {}
        return {f"draws/{MAP}": maps(draws)} | averaged


def packed(group: Group) -> bytes:
    """Arrays that come over a network may be unaligned, and NumPy then rounds differently. Under
    this protocol they are copied."""
    return pickle.dumps(group, protocol=4)


def advanced(group: bytes, *arguments: float | None) -> tuple[bytes, Tensors]:
    """``Group.advance``, as a task for an executor."""
    own = pickle.loads(group)
    kept = own.advance(*arguments)
    return packed(own), kept
