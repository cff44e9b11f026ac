"""The posterior that stored particles and their fields stand for."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._base.blocks import CACHED, blocks
from ..._base.checks import integer
from ..._base.progress import progress
from ..._base.threads import one_blas_thread
from ..._codegen.matrices import times
from ..._codegen.network import Tensors
from ..._kernels.hidden import mean_kernel
from ..._posterior.posterior import Posterior
from ..._posterior.sigma_w import SigmaW
from ..._posterior.task import Task
from .control import Control, has_kernel
from .equations import equations
from .evidence import log_evidence
from .networks import networks
from .plan import Plan
from .stored import Stored

BOTH = (0, 1)  # the halves of the particles, which come from different populations


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


class Batch(NamedTuple):
    """Some of one kind's sites: their rows of particles, their shares, and their readouts."""

    rows: slice
    shares: np.ndarray
    a: np.ndarray
    Q: np.ndarray


class Solution(NamedTuple):
    """Each kind's batches and its mean on the training points, and the source u."""

    batches: dict[str, list[Batch]]
    means: dict[str, np.ndarray]
    u: np.ndarray
    control: Control | None


class SiteMoments(NamedTuple):
    """A site's mean on some points, its covariance with the training points, and among them."""

    mean: np.ndarray
    side: Any
    corner: Any


class Sums(NamedTuple):
    """Sums that give ``SiteMoments``, for a ``share`` of the sites; ``centre`` is in training."""

    share: float
    mean: Any
    control: Any
    centre: Any
    side: Any
    corner: Any


def _moments(parts: list[Sums], spread: str | None) -> SiteMoments:
    totals: list[Any] = [sum(column) for column in zip(*parts, strict=True)]
    m, control, centre, side, corner = (total / totals[0] for total in totals[1:])
    if not spread:
        return SiteMoments(m - control, None, None)
    side = side - m @ centre.T
    if spread == "diagonal":
        return SiteMoments(m - control, side[:, None], corner - m[..., None] ** 2)
    return SiteMoments(m - control, side, corner - m @ m.T if spread == "full" else None)


class Cavity(Posterior):
    """The result of ``method="cavity"``. Beside ``Posterior``'s members it has ``channels``.

    ``info`` also has the Monte Carlo part of the error in ``"monte_carlo"``, the number of
    ``"leaders"``, and the ``"steps"``, ``"step_size"`` and ``"particles"`` that were chosen.
    """

    _advice = "Use fc.sample."

    def __init__(self, task: Task, plan: Plan, found: dict[str, Any]) -> None:
        super().__init__(task, "cavity")
        self._plan, self._kept, self._stored = plan, found, Stored(plan, found, task.seed)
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
            if "shares" in self._kept:
                chosen = rng.permutation(self._stored.evenly(name, count, rng))
            else:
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

    def _weights(self, count: int, rng: np.random.Generator) -> Tensors:
        plan, found = self._plan, []
        sites = {
            name: rng.permutation(self._stored.evenly(name, count * kind.repeats, rng)).reshape(
                count, -1
            )
            for name, kind in plan.kinds.items()
        }
        each = plan.channel.count * (plan.rows * plan.channel.units + plan.size)
        for some in progress(list(blocks(count, each, CACHED * 8)), desc="weights"):
            parts = []
            for name, kind in plan.kinds.items():
                stored = self._kept[name].reshape(-1, kind.channels, plan.size)
                parts.append(
                    stored[sites[name][some]].reshape(some.stop - some.start, -1, plan.size)
                )
            x = np.hstack(parts)
            places = rng.random(x.shape[:2]).argsort(axis=1)  # no channel leads by its place
            x = np.take_along_axis(x, places[..., None], axis=1)
            with one_blas_thread():
                found.append(networks(plan, x.reshape(-1, plan.size), rng))
        return {name: np.concatenate([part[name] for part in found]) for name in found[0]}

    def _kernel(self, points: np.ndarray, layer: int) -> np.ndarray:
        kernels = (
            share * mean_kernel(self.net, layer, weights, points, one_channel=True)
            for share, weights in self._stored.channel_blocks()
        )
        return sum(kernels, start=np.zeros(()))

    def _as_stored(self, name: str) -> tuple[list[Batch], np.ndarray]:
        """One kind's batches and its mean, in its stored fields."""
        batches, mean = [], 0 * self._plan.y
        for rows, sites in self._stored.sites(name, self._kept[f"{name}_b"]):
            batches.append(Batch(rows, sites.shares, sites.a, sites.Q))
            mean += sites.mean()
        return batches, mean

    def _solved_again(
        self, lead: np.ndarray
    ) -> tuple[list[Batch], np.ndarray, np.ndarray, Control | None]:
        """The bulk's batches, its mean, its b and its control, with all particles together."""
        plan, eq, channel, b = self._plan, equations(), self._plan.channel, self._kept["bulk_b"]
        A, taus, seen = np.zeros_like(plan.N), [], []
        for rows, sites in self._stored.sites("bulk", b):
            A += sites.response(sites.h)
            taus.append((rows, sites.shares, sites.tau))
            seen.append((sites.log_weight(None), sites.a, times(sites.H, sites.b)))
        control, m_0 = None, 0 * b
        if "shares" in self._kept and has_kernel(plan):
            L, a, Hb = (np.concatenate(column).astype(float) for column in zip(*seen, strict=True))
            control = Control.best(self._stored.shares("bulk"), L, a, Hb)
        if control:
            m_0 = control.known(plan, self._train, b)
            for rows, *_ in taus:
                h = self._stored.features("bulk", rows, self._train)
                m_0 -= channel.gram(h, control.readouts[rows].astype(h.dtype))
        R = eq.of_mean(C=self._repeats, N=plan.N, D=self._kept["bulk_D"])
        b, batches = eq.bulk_field(R=R, A=A, N=plan.N, m_0=m_0, l=lead, y=plan.y), []
        for rows, shares, tau in taus:
            H = channel.dense(self._stored.features("bulk", rows, self._train), len(tau))
            a = eq.a(tau=tau, H=H, b=b).astype(H.dtype)
            batches.append(Batch(rows, shares, a, eq.Q(a=a, tau=tau)))
        return batches, m_0 + A @ b, b, control

    @cached_property
    def _solution(self) -> Solution:
        plan, batches, control = self._plan, {}, None
        means = {"leaders": 0 * plan.y, "bulk": 0 * plan.y}
        for name in sorted(plan.kinds, reverse=True):
            b = self._kept[f"{name}_b"]
            if name == "bulk" and plan.channel.integrated:
                batches[name], means[name], b, control = self._solved_again(means["leaders"])
            else:
                batches[name], means[name] = self._as_stored(name)
            u = equations().source(b=b, D=self._kept[f"{name}_D"], m=means[name])
        return Solution(batches, means, u, control)

    @property
    def _batches(self) -> dict[str, list[Batch]]:
        return self._solution.batches

    def _sums(self, name: str, half: int, points: np.ndarray, spread: str | None) -> Sums:
        """``spread`` is None, "side", "diagonal" or "full"; the last two include the side."""
        channel, batches = self._plan.channel, self._batches[name]
        batches = batches[len(batches) // 2 :] if half else batches[: len(batches) // 2]
        mean = lost = side = corner = centre = np.float64(0)
        for rows, shares, a, Q in batches:
            h, a, Q = self._stored.features(name, rows, points), shares * a, shares * Q
            mean = mean + channel.gram(h, a)
            if control := self._solution.control:
                lost = lost + channel.gram(h, control.readouts[rows].astype(h.dtype))
            if spread:
                H = channel.dense(h, len(a))
                QH = times(Q, H)
                train = (
                    h if points is self._train else self._stored.features(name, rows, self._train)
                )
                side, centre = side + channel.gram(train, QH).T, centre + channel.gram(train, a)
            if spread == "diagonal":
                corner = corner + np.einsum("sup,sup->p", H, QH)[:, None, None]
            elif spread == "full":
                corner = corner + channel.gram(h, QH)
        share = sum(batch.shares.sum(dtype=float) for batch in batches)
        return Sums(share, mean, lost, centre, side, corner)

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
        (_, means, u, control), channel = self._solution, plan.channel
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
        if control:
            mean = mean + C * control.known(plan, points, self._kept["bulk_b"])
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
        sigma, channel = SigmaW(self.net), self._plan.channel
        if sigma.name not in channel.shapes:
            raise self._lacks(
                f"covariance of {sigma.name}, which is in no channel", "use fc.sample"
            )
        without = channel.axes.get(sigma.name, ())
        if sigma.name in channel.integrated:
            return sigma.mean(self.channels(20_000)[sigma.name], without=without)
        total = np.zeros((sigma.size, sigma.size))
        for share, weights in self._stored.channel_blocks():
            total += share * sigma.mean(weights[sigma.name], without=without)
        return total

    def _log_evidence(self) -> float:
        _, means, u, _ = self._solution
        known = self._training | {"m": means["bulk"], "u": u}
        value, self.info["log_evidence_error"] = log_evidence(
            self._plan, self._kept, known, self._task.seed
        )
        return value

    def _found(self) -> dict[str, Any]:
        return self._kept
