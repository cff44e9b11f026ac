"""The particles that a result keeps, as batches of features and as draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._base.blocks import blocks
from ..._codegen.network import Tensors
from .plan import Plan
from .sites import Sites

_GROUP = 2**17  # features in one group; a stored result's draws are seeded by group


class Stored:
    """``kept`` has each kind's particles and fields, and the bulk's ``shares`` if they differ."""

    def __init__(self, plan: Plan, kept: dict[str, Any], seed: int) -> None:
        self._plan, self._kept, self._seed = plan, kept, seed

    def shares(self, name: str) -> np.ndarray:
        """The weight of each stored site in a mean."""
        sites = len(self._kept[name]) // self._plan.kinds[name].channels
        shares = self._kept.get("shares", np.ones(sites)).astype(float)
        return shares / shares.sum()

    def evenly(self, name: str, count: int, rng: np.random.Generator) -> np.ndarray:
        """Some stored sites, each as nearly as often as its share asks (systematic resampling)."""
        ends = np.cumsum(self.shares(name)[:-1])
        return np.searchsorted(ends, (np.arange(count) + rng.random()) / max(count, 1))

    def channel_blocks(self) -> Iterator[tuple[float, Tensors]]:
        """Blocks of draws of one channel's nonlinear weights, with their shares in a mean."""
        plan, rng = self._plan, np.random.default_rng(self._seed)
        for name, kind in plan.kinds.items():
            x = self._kept[name]
            x = x[self.evenly(name, len(x), rng)] if "shares" in self._kept else x
            share = kind.repeats * kind.channels / plan.channel.count / len(x)
            for rows in self.slices(name):
                yield share * len(x[rows]), plan.channel.weights(plan.whole(x[rows], rng))

    def _group(self, name: str) -> int:
        """How many particles, in whole sites, draw their other directions from one seed."""
        plan, channels = self._plan, self._plan.kinds[name].channels
        each = channels * max(plan.rows * plan.channel.units, plan.channel.width * plan.rows // 8)
        return channels * min(max(_GROUP // each, 16), len(self._kept[name]) // channels // 2)

    def slices(self, name: str) -> Iterator[slice]:
        """Whole groups, in blocks of one size as far as possible: code is generated for each.

        A block adds to matrices of the points' size, so it grows with them.
        """
        count, group = len(self._kept[name]), self._group(name)
        groups = min(self._plan.rows // group // self._plan.channel.units, count // group // 8)
        return blocks(count, 1, group * max(groups, 1))

    def _whole(self, name: str, rows: slice) -> np.ndarray:
        x, group, parts = self._kept[name], self._group(name), []
        for start in range(rows.start, rows.stop, group):
            rng = np.random.default_rng([self._seed, len(name), start])
            parts.append(self._plan.whole(x[start : start + group], rng))
        return np.vstack(parts)

    def features(self, name: str, rows: slice, points: np.ndarray) -> np.ndarray:
        """On the training points they have the fit's precision, and on others double."""
        x = self._whole(name, rows)
        single = points is self._plan.points and self._plan.dtype == np.float32
        with np.errstate(all="ignore"):
            return self._plan.channel.bind(points, len(x), gradient=False, single=single)(x)[0]

    def sites(self, name: str, b: np.ndarray) -> Iterator[tuple[slice, Sites]]:
        """One kind's stored sites on the training points, in batches, with their shares."""
        plan, channels = self._plan, self._plan.kinds[name].channels
        D, shares = (a.astype(plan.dtype) for a in (self._kept[f"{name}_D"], self.shares(name)))
        for rows in self.slices(name):
            sites = Sites(plan.channel, self.features(name, rows, self._plan.points), channels, D)
            sites.shares = shares[rows.start // channels : rows.stop // channels, None, None]
            yield rows, sites.feel(b)
