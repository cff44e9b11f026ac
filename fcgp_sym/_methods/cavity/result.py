"""The posterior that stored particles and their fields stand for."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._base.blocks import CACHED, blocks
from ..._base.checks import integer
from ..._codegen.matrices import times
from ..._posterior.posterior import Posterior
from ..._posterior.sigma_w import SigmaW
from ..._posterior.task import Task
from .equations import equations
from .evidence import log_evidence
from .plan import Plan
from .sites import Sites

_GROUP = 2**17  # features in one batch; a stored result's draws are seeded by batch
BOTH = (0, 1)  # the halves of the particles, which come from different populations


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


class Batch(NamedTuple):
    """Some of one kind's sites: their rows of particles, and their readouts' a and Q."""

    rows: slice
    a: np.ndarray
    Q: np.ndarray


class SiteMoments(NamedTuple):
    """A site's mean on some points, its covariance with the training points, and among them."""

    mean: np.ndarray
    side: Any
    corner: Any


class Sums(NamedTuple):
    """Sums over some ``sites`` that give ``SiteMoments``; ``centre`` is the mean in training."""

    sites: int
    mean: Any
    centre: Any
    side: Any
    corner: Any


def _moments(parts: list[Sums], spread: str | None) -> SiteMoments:
    totals: list[Any] = [sum(column) for column in zip(*parts, strict=True)]
    m, centre, side, corner = (total / totals[0] for total in totals[1:])
    if not spread:
        return SiteMoments(m, None, None)
    side = side - m @ centre.T
    if spread == "diagonal":
        return SiteMoments(m, side[:, None], corner - m[..., None] ** 2)
    return SiteMoments(m, side, corner - m @ m.T if spread == "full" else None)


class Cavity(Posterior):
    """The result of ``method="cavity"``. Beside ``Posterior``'s members it has ``channels``.

    ``info`` also has the Monte Carlo part of the error in ``"monte_carlo"``, the number of
    ``"leaders"``, and the ``"steps"``, ``"step_size"`` and ``"particles"`` that were chosen.
    """

    _advice = "Use fc.sample."

    def __init__(self, task: Task, plan: Plan, found: dict[str, Any]) -> None:
        super().__init__(task, "cavity")
        self._plan, self._kept = plan, found
        mean = self._moments_at(self._train, False)[0]
        self.discrepancy = task.targets - mean.reshape(task.targets.shape)

    def channels(self, draws: int = 1000, *, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws of one channel's weights from the posterior, by the tensors' names.

        Each array has an axis of draws, and then its tensor's axes less the channel's. Channels
        that share lower layers come together, as whole tensors.
        """
        draws, seed = integer("draws", draws), integer("seed", seed, minimum=0)
        rng = np.random.default_rng(seed)
        plan, names = self._plan, list(self._plan.kinds)
        shares = [kind.repeats * kind.channels / plan.channel.count for kind in plan.kinds.values()]
        parts = []
        for name, count in zip(names, rng.multinomial(draws, shares), strict=True):
            x, batches = self._kept[name], self._batches[name]
            chosen = rng.choice(len(x), count, replace=count > len(x))
            site, place = np.divmod(chosen, plan.kinds[name].channels)
            units = place[:, None] * plan.channel.units + np.arange(plan.channel.units)
            a = np.concatenate([batch.a for batch in batches])[site[:, None], units]
            Q = np.concatenate([batch.Q for batch in batches])
            values, vectors = np.linalg.eigh(
                Q[site[:, None, None], units[:, :, None], units[:, None]] - a * a.mT
            )
            a = a + vectors @ (np.sqrt(values.clip(0))[..., None] * rng.standard_normal(a.shape))
            weights = plan.channel.weights(plan.whole(x[chosen], rng))
            parts.append(weights | plan.channel.readout(a[..., 0]))
        order, whole = rng.permutation(draws), {w.name: w.shape for w in self.net.weights}
        found = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        scalars = [
            name
            for name, axes in plan.channel.axes.items()
            if name in found and len(axes) == len(whole[name])
        ]
        return dict(sorted((found | {name: found[name][:, 0] for name in scalars}).items()))

    def _slices(self, name: str) -> Iterator[slice]:
        """Whole sites, in blocks of one size as far as possible: code is generated for each."""
        plan, channels = self._plan, self._plan.kinds[name].channels
        each = channels * max(plan.rows * plan.channel.units, plan.channel.width * plan.rows // 8)
        count = len(self._kept[name])
        step = channels * min(max(_GROUP // each, 16), count // channels // 2)
        return blocks(count, 1, step)

    def _features(self, name: str, rows: slice, points: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([self._task.seed, len(name), rows.start])
        x = self._plan.whole(self._kept[name][rows], rng)
        with np.errstate(all="ignore"):
            return self._plan.channel.bind(points, len(x), gradient=False)(x)[0]

    @cached_property
    def _solution(self) -> tuple[dict[str, list[Batch]], dict[str, np.ndarray], np.ndarray]:
        """The batches, each kind's mean on the training points, and the source u.

        The bulk's b is solved for once more, with all of its particles together.
        """
        plan, eq, kept, channel = self._plan, equations(), self._kept, self._plan.channel
        batches, means = {}, {"leaders": 0 * plan.y, "bulk": 0 * plan.y}
        for name in sorted(plan.kinds, reverse=True):
            D, b, channels = kept[f"{name}_D"], kept[f"{name}_b"], plan.kinds[name].channels
            found, A, again = [], 0, name == "bulk" and channel.integrated
            for rows in self._slices(name):
                sites = Sites(channel, self._features(name, rows, self._train), channels, D).feel(b)
                share = sites.count * channels / len(kept[name])
                means[name] = means[name] + share * sites.mean()
                A = A + (share * sites.response() if again else 0)
                found.append((Batch(rows, sites.a, sites.Q), sites.tau if again else None))
            batches[name] = [batch for batch, _ in found]
            if again:
                R = eq.of_mean(C=plan.kinds[name].repeats, N=plan.N, D=D)
                b = eq.bulk_field(R=R, A=A, N=plan.N, m_0=0 * b, l=means["leaders"], y=plan.y)
                batches[name], means[name] = [], A @ b
                for (rows, old, _), tau in found:
                    H = channel.dense(self._features(name, rows, self._train), len(old))
                    a = eq.a(tau=tau, H=H, b=b)
                    batches[name].append(Batch(rows, a, eq.Q(a=a, tau=tau)))
            u = eq.source(b=b, D=D, m=means[name])
        return batches, means, u

    @property
    def _batches(self) -> dict[str, list[Batch]]:
        return self._solution[0]

    def _sums(self, name: str, half: int, points: np.ndarray, spread: str | None) -> Sums:
        """``spread`` is None, "side", "diagonal" or "full"; the last two include the side."""
        channel, batches = self._plan.channel, self._batches[name]
        batches = batches[len(batches) // 2 :] if half else batches[: len(batches) // 2]
        mean = side = corner = centre = 0
        for rows, a, Q in batches:
            h = self._features(name, rows, points)
            mean = mean + channel.gram(h, a)
            if spread:
                H = channel.dense(h, len(a))
                QH = times(Q, H)
                train = h if points is self._train else self._features(name, rows, self._train)
                side, centre = side + channel.gram(train, QH).T, centre + channel.gram(train, a)
            if spread == "diagonal":
                corner = corner + np.einsum("sup,sup->p", H, QH)[:, None, None]
            elif spread == "full":
                corner = corner + channel.gram(h, QH)
        return Sums(sum(len(batch.a) for batch in batches), mean, centre, side, corner)

    @cached_property
    def _training_sums(self) -> dict[str, list[Sums]]:
        kinds = self._plan.kinds
        return {name: [self._sums(name, i, self._train, "side") for i in BOTH] for name in kinds}

    def _covariances(self, halves: tuple[int, ...]) -> dict[str, np.ndarray]:
        """On the training points: each kind's Sigma, the bulk's S, and D_L."""
        plan, eq = self._plan, equations()
        found = dict.fromkeys(["leaders", "bulk", "S"], np.zeros_like(plan.N))
        for name, sums in self._training_sums.items():
            Sigma = _moments([sums[half] for half in halves], "side").side
            found[name] = (Sigma + Sigma.T) / 2
        if "bulk" in plan.kinds:
            found["S"] = eq.S_x(Sigma_x=found["bulk"], Sigma=found["bulk"], D=self._kept["bulk_D"])
        return found | {"D_L": eq.lead_precision(K=self._repeats * found["S"], N=plan.N)}

    @cached_property
    def _training(self) -> dict[str, np.ndarray]:
        return self._covariances(BOTH)

    @property
    def _repeats(self) -> int:
        return self._plan.kinds["bulk"].repeats if "bulk" in self._plan.kinds else 0

    def _estimate(
        self, points: np.ndarray, spread: str | None, halves: tuple[int, ...] = BOTH
    ) -> tuple[np.ndarray, Any]:
        """The mean and the ``spread``. A diagonal is a stack of 1 x 1 covariances."""
        plan, eq, C = self._plan, equations(), self._repeats
        (_, means, u), channel = self._solution, plan.channel
        (offset, F_x), F = channel.beside(points), channel.beside(self._train)[1]
        # With a linear readout the stored particles meet the equation for u exactly.
        corrected = "bulk" in plan.kinds and not channel.integrated
        wanted = spread or ("side" if corrected else None)
        sites = {
            name: _moments([self._sums(name, half, points, wanted) for half in halves], wanted)
            for name in plan.kinds
        }
        mean = offset + F_x @ (F.T @ u)
        mean = mean + sum(plan.kinds[name].repeats * site.mean for name, site in sites.items())
        if not wanted:
            return mean.ravel(), None
        known = self._training if halves == BOTH else self._covariances(halves)
        F_x = F_x[:, None] if spread == "diagonal" else F_x
        K_x, K_xx = F_x @ F.T, F_x @ F_x.mT if spread else 0
        if bulk := sites.get("bulk"):
            values = {"Sigma_x": bulk.side, "Sigma": known["bulk"], "D": self._kept["bulk_D"]}
            S_x = eq.S_x(**values)
            K_x = K_x + C * S_x
            K_xx = K_xx + C * eq.S_xx(S_x=S_x, Sigma_xx=bulk.corner, **values) if spread else 0
        beta = eq.beta(K_x=K_x, K=C * known["S"], N=plan.N)
        if corrected:
            values = {"l": means["leaders"], "m": means["bulk"], "y": plan.y, "N": plan.N, "u": u}
            mean = eq.mean(beta=beta.reshape(len(mean), -1), m_x=mean, C=C, **values)
        if not spread:
            return mean.ravel(), None
        _, L_x, L_xx = sites.get("leaders", (0, 0 * K_x, 0))
        values = {"L_x": L_x, "L_xx": L_xx, "Sigma_L": known["leaders"], "K_x": K_x, "K_xx": K_xx}
        covariance = eq.covariance(beta=beta, **values)
        return mean.ravel(), covariance.ravel() if spread == "diagonal" else covariance

    def _moments_at(
        self, points: np.ndarray, with_variance: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        spread = "diagonal" if with_variance else None
        some = blocks(len(points), 64 * self._plan.channel.outputs, CACHED)
        parts = [self._estimate(points[part], spread) for part in some]
        means, variances = zip(*parts, strict=True)
        return np.concatenate(means), np.concatenate(variances) if with_variance else None

    def _mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._estimate(points, "full")

    def _weight_covariance(self) -> np.ndarray:
        sigma, plan = SigmaW(self.net), self._plan
        channel, rng = plan.channel, np.random.default_rng(self._task.seed)
        if sigma.name not in channel.shapes:
            raise self._lacks(
                f"covariance of {sigma.name}, which is in no channel", "use fc.sample"
            )
        without = channel.axes.get(sigma.name, ())
        if sigma.name in channel.integrated:
            return sigma.mean(self.channels(20_000)[sigma.name], without=without)
        total = np.zeros((sigma.size, sigma.size))
        for name, kind in plan.kinds.items():
            x = self._kept[name]
            for rows in self._slices(name):
                W = channel.weights(plan.whole(x[rows], rng))[sigma.name]
                share = kind.repeats * kind.channels / channel.count * len(W) / len(x)
                total += share * sigma.mean(W, without=without)
        return total

    def _log_evidence(self) -> float:
        _, means, u = self._solution
        known = self._training | {"m": means["bulk"], "u": u}
        value, self.info["log_evidence_error"] = log_evidence(
            self._plan, self._kept, known, self._task.seed
        )
        return value

    def _found(self) -> dict[str, Any]:
        return self._kept
