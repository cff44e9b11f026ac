"""One run: particles for the leaders and for the bulk, and the fields that they set."""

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

EVERY = 4  # steps between snapshots, which is about what a particle takes to forget


class Snapshot(NamedTuple):
    """The particles at one step, and the mean that they give on the plan's probes."""

    step: int
    particles: dict[str, np.ndarray]
    mean: np.ndarray


def _symmetric(vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
    return vectors * values @ vectors.T


class Population:
    """The leaders' copies move on their own. The bulk's particles share one b, which is solved for
    at each step: in a fixed b, the channels of an unbounded activation can grow without limit.

    ``D`` and ``b`` hold each kind's fields, and b is an average over time.
    """

    def __init__(self, plan: Plan, seed: np.random.SeedSequence, capacity: int) -> None:
        self.plan, self._rng, self._capacity = plan, np.random.default_rng(seed), capacity
        self.particles = {
            name: Particles(kind.copies * kind.channels, plan.size, self._rng)
            for name, kind in plan.kinds.items()
        }
        zero = np.zeros_like(plan.N)
        self.D = dict.fromkeys(plan.kinds, zero)
        self.b, self._m = (dict.fromkeys(plan.kinds, 0 * plan.y) for _ in range(2))
        self._Sigma, self._K, self._R = dict(self.D), zero, zero
        self._mu = self._steering = 0 * plan.y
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
        return Sites(self.plan.channel, h, self.plan.kinds[name].channels, self.D[name])

    def _start(self) -> None:
        """The bulk's moments under the prior give the first fields."""
        shape, looks = self.particles["bulk"].x.shape, 4
        for _ in range(looks):
            h = self._on["bulk"](self._rng.standard_normal(shape))[0]
            sites = self._sites("bulk", h).feel(self.b["bulk"])
            self._Sigma["bulk"] = self._Sigma["bulk"] + sites.covariance() / looks
            self._m["bulk"] = self._m["bulk"] + sites.mean() / looks
        self._set_fields()

    def _step(self) -> None:
        plan, eq, sites, pullbacks = self.plan, equations(), {}, {}
        for name, particles in self.particles.items():
            h, pullbacks[name] = self._on[name](particles.x)
            sites[name] = self._sites(name, h)
        rate = 7 / (100 + min(self.steps, 900))  # of the averages over time
        lead = sites["leaders"].feel(self.b["leaders"]).mean() if "leaders" in sites else 0
        bulk = sites["bulk"]
        if plan.channel.integrated:
            A, m_0 = bulk.response(), 0 * plan.y
        else:
            A = self._Sigma["bulk"] / 2
            m_0 = bulk.feel(self._steering).mean() - A @ self._steering
        b = eq.bulk_field(R=self._R, A=A, N=plan.N, m_0=m_0, l=lead, y=plan.y)
        self._steering = self._steering + self.particles["bulk"].step / 10 * (b - self._steering)
        self.b["bulk"] = self.b["bulk"] + rate * (b - self.b["bulk"])
        self._m["bulk"] = self._m["bulk"] + rate * (bulk.feel(b).mean() - self._m["bulk"])
        pause = EVERY if self.steps < 32 * EVERY else 2 * EVERY  # between looks at the covariances
        if self.steps % pause == 0:
            self._look(sites, pause * rate)
        if self.steps % self._stride == 0:
            self._keep(sites)
        for name, particles in self.particles.items():
            pull = pullbacks[name](sites[name].force(plan.label(name, self.odds)))
            if not np.isfinite(np.vdot(pull, pull)):
                raise _diverged()
            particles.move(pull)
        self.steps += 1
        if self.steps % (3 * pause) == 0:
            self._set_fields()

    def _look(self, sites: dict[str, Sites], rate: float) -> None:
        """Update the covariances, and set the odds so that the labels give k leaders on average."""
        for name in sites:
            self._Sigma[name] = (1 - rate) * self._Sigma[name] + rate * sites[name].covariance()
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
        S = _symmetric(seen @ V, eq.site(sigma=sigma, d=d))
        self._mu, self._K = eq.centre(m=self._m["bulk"], S=S, u=u), C * S
        self.b["bulk"] = self.b["bulk"] + (_symmetric(V, d) - self.D["bulk"]) @ self._m["bulk"]
        self.D["bulk"] = _symmetric(V, d)
        self._R = eq.of_mean(C=C, N=plan.N, D=self.D["bulk"])
        if "leaders" in self.D:
            D_L = eq.lead_precision(K=self._K, N=plan.N)
            self.D["leaders"] = D_L = (D_L + D_L.T) / 2
            self.b["leaders"] = eq.lead_field(C=C, D_L=D_L, mu=self._mu, y=plan.y)

    def _keep(self, sites: dict[str, Sites]) -> None:
        """Add a snapshot. Well past what a result can hold, drop every other."""
        plan, channel, mean = self.plan, self.plan.channel, 0
        for name, some in sites.items():
            x = plan.whole(self.particles[name].x, self._rng)
            h = channel.bind(plan.probes, len(x), gradient=False)(x)[0]
            mean = mean + plan.kinds[name].repeats * channel.gram(h, some.a) / some.count
        particles = {name: some.x.astype(np.float16) for name, some in self.particles.items()}
        if not all(np.isfinite(part).all() for part in (mean, *particles.values())):
            raise _diverged()
        self.snapshots.append(Snapshot(self.steps, particles, np.ravel(mean)))
        if len(self.snapshots) > 4 * self._capacity:
            self._stride *= 2
            self.snapshots = [kept for kept in self.snapshots if kept.step % self._stride == 0]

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
