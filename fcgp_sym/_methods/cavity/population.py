"""One run: particles for the leaders and for the bulk, and the fields that they set."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.special import expit

from ..._base.errors import ConvergenceError
from ..._base.threads import one_blas_thread
from .dynamics import Particles
from .equations import equations
from .plan import Plan
from .sites import Sites
from .steering import Steering

EVERY = 4  # steps between snapshots, which is about what a particle takes to forget
_ROUND = 15  # the cost of a round of the equations, in products of two matrices of the points' size


class Snapshot(NamedTuple):
    """The particles at one step, with the bulk's shares in a mean.

    ``mean`` is what they give on the plan's probes, and ``misfit`` what they leave of the targets.
    """

    step: int
    particles: dict[str, np.ndarray]
    shares: np.ndarray
    mean: np.ndarray
    misfit: np.ndarray


def _symmetric(vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
    root = vectors * np.sqrt(values)
    return root @ root.T


class Population:
    """The leaders' copies move on their own. The bulk's particles share one b, which is steered.

    ``D`` and ``b`` hold each kind's fields, and b is an average over time.
    """

    def __init__(self, plan: Plan, seed: np.random.SeedSequence, capacity: int) -> None:
        self.plan, self._rng, self._capacity = plan, np.random.default_rng(seed), capacity
        self.particles = {
            name: Particles(self._prior(kind.copies * kind.channels), self._rng)
            for name, kind in plan.kinds.items()
        }
        zero = np.zeros_like(plan.N)
        self.D = dict.fromkeys(plan.kinds, zero)
        self._rounded_D = dict(self.D)  # to the particles' precision
        self.b, self._m = (dict.fromkeys(plan.kinds, 0 * plan.y) for _ in range(2))
        self._Sigma = {name: zero.copy() for name in plan.kinds}
        self._K, self._steering, self._due = zero, Steering(plan), 0
        self.odds, self.steps, self._stride = np.array([1.0, 0.0]), 0, EVERY
        self.snapshots: list[Snapshot] = []

    def run(self, steps: int, tick: Callable[[int], object] = int) -> "Population":
        """Go on for some steps. The result does not depend on where this is called."""
        plan = self.plan
        with one_blas_thread(), np.errstate(all="ignore"):
            self._on = {name: plan.bind(len(some.x)) for name, some in self.particles.items()}
            try:
                if not self.steps:
                    self._start()
                for _ in range(steps):
                    self._step()
                    tick(1)
            except np.linalg.LinAlgError as error:
                raise _diverged() from error
            finally:
                del self._on
        return self

    def _sites(self, name: str, h: np.ndarray) -> Sites:
        plan, D = self.plan, self._rounded_D[name]
        return Sites(plan.channel, h, plan.kinds[name].channels, D, tilted=plan.tilted)

    def _prior(self, count: int) -> np.ndarray:
        return self._rng.standard_normal((count, self.plan.size), self.plan.dtype)

    def _start(self) -> None:
        """The bulk's moments under the prior give the first fields."""
        plan, count = self.plan, self.plan.kinds["bulk"].copies
        looks = max(4, math.ceil(4 * plan.rows / count / plan.channel.units))
        for _ in range(looks):
            h = self._on["bulk"](self._prior(count))[0]
            sites = self._sites("bulk", h).feel(self.b["bulk"])
            self._Sigma["bulk"] += sites.covariance(h) / looks
            self._m["bulk"] = self._m["bulk"] + sites.mean() / looks
        self._steering.start(self._Sigma["bulk"])
        self._set_fields()

    def _step(self) -> None:
        plan, sites, pullbacks = self.plan, {}, {}
        for name, particles in self.particles.items():
            h, pullbacks[name] = self._on[name](particles.x)
            sites[name] = self._sites(name, h)
        rate = 7 / (100 + min(self.steps, 900))  # of the averages over time
        lead = sites["leaders"].feel(self.b["leaders"]).mean() if "leaders" in sites else 0
        bulk = sites["bulk"]
        b = self._steering.field(bulk, lead, self.particles["bulk"].step)
        self.b["bulk"] = self.b["bulk"] + rate * (b - self.b["bulk"])
        self._m["bulk"] = self._m["bulk"] + rate * (bulk.feel(b).mean() - self._m["bulk"])
        # Between looks at the covariances. Many points need all the particles that there are.
        pause = EVERY if self.steps < 32 * EVERY or plan.rows > bulk.count else 2 * EVERY
        looks, keeps = self.steps % pause == 0, self.steps % self._stride == 0
        if looks or keeps:
            on_probes = {name: self._on_probes(some.x) for name, some in self.particles.items()}
        if looks:
            self._look(sites, pause * rate)
            self._steering.look(bulk, on_probes["bulk"], pause * rate)
        if keeps:
            self._keep(sites, on_probes, self._steering.misfit(bulk, lead))
        for name, particles in self.particles.items():
            pull = pullbacks[name](sites[name].force(plan.label(name, self.odds)))
            if not np.isfinite(np.vdot(pull, pull)):
                raise _diverged()
            particles.move(pull)
        self.steps += 1
        if self.steps >= self._due:
            self._set_fields()
            # A round has cubic cost. On many points it waits until the steps have cost more.
            cost = _ROUND * len(plan.kinds) * plan.rows**3 // (plan.particles * plan.work)
            self._due = self.steps + max(3 * pause, min(self.steps // 2, 5 * cost))

    def _on_probes(self, x: np.ndarray) -> np.ndarray:
        plan = self.plan
        features = plan.channel.bind(plan.probes, len(x), gradient=False)
        return features(plan.whole(x, self._rng))[0].astype(x.dtype)

    def _look(self, sites: dict[str, Sites], rate: float) -> None:
        """Update the covariances, and set the odds so that the labels give k leaders on average."""
        for name, some in sites.items():
            self._Sigma[name] *= 1 - rate
            self._Sigma[name] += rate * some.covariance(some.h)
        if (label := self.plan.label("bulk", self.odds)) is None:
            return
        sizes = {name: some.sizes() for name, some in sites.items()}
        q = np.concatenate([part.ravel() for part in sizes.values()])
        shares = [
            np.full(part.size, self.plan.kinds[name].repeats / len(part))
            for name, part in sizes.items()
        ]
        eq, share, rate = equations(), np.concatenate(shares), min(1, 5 * rate) if self.steps else 1
        theta = eq.theta(q_0=share @ q / share.sum() + 1e-100, **label)
        theta = self.odds[0] * (theta / self.odds[0]) ** rate
        odds = eq.odds(q=q, theta=theta, nu=0)
        if not np.isfinite(odds).all():
            raise _diverged()
        # Sizes can differ by hundreds of orders, and then the search needs as many halvings.
        ends = -2 * odds.max() - 10, 10
        nu = scipy.optimize.brentq(
            lambda nu: share @ expit(odds + nu) - label["k"], *ends, xtol=1e-2, maxiter=4000
        )
        self.odds = np.array([theta, self.odds[1] + rate * (nu - self.odds[1])])

    def _set_fields(self) -> None:
        """One round of the equations between the sites. Each is scalar in its own basis."""
        plan, eq = self.plan, equations()
        C, seen = plan.kinds["bulk"].repeats, plan.N
        if "leaders" in self.D:
            around = plan.N + self._K
            sigma, V = scipy.linalg.eigh(self._Sigma["leaders"], around)
            # Where the leaders spread as far as their cavity, they have no Gaussian stand-in.
            seen = seen + _symmetric(around @ V, eq.site(sigma=np.clip(sigma, 0, 0.95), d=1))
        sigma, V = scipy.linalg.eigh(self._Sigma["bulk"], seen)
        sigma = np.maximum(sigma, 0)
        d = eq.cavity(C=C, sigma=sigma)
        u = eq.source(b=self.b["bulk"], D=self.D["bulk"], m=self._m["bulk"])
        D = _symmetric(V, d)
        moved = (D - self.D["bulk"]) @ self._m["bulk"]  # so that u stays as it is
        self.D["bulk"], self.b["bulk"] = D, self.b["bulk"] + moved
        self._steering.centre += moved
        self._steering.tune(self.steps)
        if "leaders" in self.D:
            S = _symmetric(seen @ V, eq.site(sigma=sigma, d=d))
            mu, self._K = eq.centre(m=self._m["bulk"], S=S, u=u), C * S
            D_L = eq.lead_precision(K=self._K, N=plan.N)
            self.D["leaders"] = D_L = (D_L + D_L.T) / 2
            self.b["leaders"] = eq.lead_field(C=C, D_L=D_L, mu=mu, y=plan.y)
        self._rounded_D = {name: D.astype(plan.dtype, copy=False) for name, D in self.D.items()}

    def _keep(
        self, sites: dict[str, Sites], on_probes: dict[str, np.ndarray], misfit: np.ndarray
    ) -> None:
        """Add a snapshot. Well past what a result can hold, drop every other."""
        kinds = self.plan.kinds
        mean = sum(kinds[name].repeats * sites[name].mean(h) for name, h in on_probes.items())
        particles = {name: some.x.astype(np.float16) for name, some in self.particles.items()}
        if not all(np.isfinite(part).all() for part in (mean, *particles.values())):
            raise _diverged()
        shares = sites["bulk"].shares.ravel()
        self.snapshots.append(
            Snapshot(self.steps, particles, shares, np.ravel(mean), misfit.ravel())
        )
        if len(self.snapshots) > 4 * self._capacity:
            self._stride *= 2
            self.snapshots = [kept for kept in self.snapshots if kept.step % self._stride == 0]

    def means(self, snapshots: list[Snapshot]) -> np.ndarray:
        """Each one's mean on the probes, once the readouts have made up its misfit."""
        misfits = np.array([kept.misfit for kept in snapshots])
        return np.array([kept.mean for kept in snapshots]) + self._steering.on_probes(misfits)

    def settled(self, start: float) -> list[Snapshot]:
        """Evenly spaced snapshots from this step on, and no more than a result can hold."""
        late = [kept for kept in self.snapshots if kept.step >= start]
        places = np.linspace(len(late) - 1, 0, min(len(late), self._capacity))
        return [late[round(place)] for place in places[::-1]]


def _diverged() -> ConvergenceError:
    return ConvergenceError(
        "The cavity's particles reached weights at which the network is not finite. Standardise X "
        "and y, or use fc.sample."
    )
