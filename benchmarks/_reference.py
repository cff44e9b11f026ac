"""The true posterior of a problem of ``_problems.py``, sharing no code with the package.

Hamiltonian Monte Carlo moves many chains at once, with a linear readout integrated out. Where the
chains disagree, they may sit in modes of unequal mass. Then independent populations are annealed
from the prior with importance weights, and each counts by its estimate of the evidence. A network
of a million units is taken at infinite width, where one integral over its shared weight is left.
"""

import math
from time import process_time
from typing import NamedTuple

import numpy as np
from _families import ACTIVATIONS, MILLION, REST, Limit, Model
from _problems import Problem
from _tape import Traced, run_backwards, value_of
from scipy.special import log_softmax, logsumexp, softmax

POPULATIONS = 16  # independent of each other; their scatter gives the standard errors
MOST_STEPS = 40  # of one trajectory
AGREED = 1.05  # the largest R-hat of chains that have mixed
PRECISION = 0.005  # the standard error at which a run of effort 1 stops
SECONDS = 9  # of CPU time, for a run of effort 1 that never gets there; annealing takes twice that


class Reference(NamedTuple):
    """The outputs' ``mean`` and ``std`` on the test points, and the classes' ``probability``.

    ``errors`` has the standard error of each entry of those ``values``.
    """

    values: dict[str, np.ndarray]
    errors: dict[str, np.ndarray]
    mixed: bool
    how: str

    def relative_error(self, name: str) -> float:
        return float(np.linalg.norm(self.errors[name]) / np.linalg.norm(self.values[name]))


class Target:
    """Minus the log likelihood, at standard normal weights ``q``, by (chain, entry)."""

    def __init__(self, p: Problem) -> None:
        self.n, self.noise = len(p.X), p.noise
        self.points = np.vstack([p.X, p.X_test]).reshape(self.n + len(p.X_test), -1)
        self.model = p.model if isinstance(p.model, Model) else gaussian_model(p.model, self.points)
        self.classify = p.classify
        self.y = np.eye(max(self.model.outputs, 2))[p.y] if p.classify else p.y.reshape(self.n, -1)
        self.integrated = () if p.classify else self.model.readout
        self.sampled = [name for name in self.model.priors if name not in self.integrated]
        self.ends = np.cumsum([math.prod(self.model.priors[name][0]) for name in self.sampled])
        self.size = int(self.ends[-1])

    def scale(self, name: str) -> float:
        return math.sqrt(self.model.priors[name][1])

    def weights(self, q: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(self.sampled, np.split(q, self.ends[:-1], axis=1), strict=True)
        return {
            name: self.scale(name) * part.reshape(len(q), *self.model.priors[name][0])
            for name, part in parts
        }

    def terms(self, weights: dict, x: np.ndarray) -> tuple[list, np.ndarray | Traced | int]:
        """The features of each tensor that is integrated out, and the rest of the output."""
        found = self.model.forward(weights, x)
        rest = found.get(REST, 0)
        if self.classify:
            for name in self.model.readout:
                readout = weights[name].reshape(weights[name].shape[0], self.model.outputs, -1)
                rest = rest + found[name] @ readout.mT
        return [found[name] * self.scale(name) for name in self.integrated], rest

    def logits(self, f: np.ndarray) -> np.ndarray:
        return f if f.shape[2] > 1 else np.dstack([np.zeros_like(f), f])

    def gram(self, F: np.ndarray) -> tuple[np.ndarray, bool]:
        """The smaller of ``F' F + noise`` and ``F F' + noise``, and whether it is the first."""
        tall = F.shape[1] > F.shape[2]
        return (F.mT @ F if tall else F @ F.mT) + self.noise * np.eye(min(F.shape[1:])), tall

    def energy(self, q: np.ndarray) -> np.ndarray:
        features, rest = self.terms(self.weights(q.astype(float)), self.points[: self.n])
        if self.classify:
            return -np.sum(self.y * log_softmax(self.logits(rest), axis=2), (1, 2)) / self.noise
        r, outputs = self.y - rest, self.y.shape[1]
        constant = self.y.size * math.log(2 * math.pi * self.noise)
        if not features:
            return (np.sum(r * r, axis=(1, 2)) / self.noise + constant) / 2
        F = side_by_side(features, len(q))
        gram, tall = self.gram(F)
        r = np.broadcast_to(r, (len(q), *self.y.shape))
        u = (
            (r - F @ np.linalg.solve(gram, F.mT @ r)) / self.noise
            if tall
            else np.linalg.solve(gram, r)
        )
        volume = outputs * np.linalg.slogdet(gram / self.noise)[1]
        return (np.sum(r * u, axis=(1, 2)) + volume + constant) / 2

    def force(self, q: np.ndarray) -> np.ndarray:
        """Minus the energy's gradient, in the precision of q. Its rounding biases no chain."""
        tape = []
        weights = {name: Traced(w, tape) for name, w in self.weights(q).items()}
        features, rest = self.terms(weights, self.points[: self.n].astype(q.dtype))
        y, f = self.y.astype(q.dtype), value_of(rest)
        if self.classify:
            u = (y - softmax(self.logits(f), axis=2))[..., -f.shape[2] :] / self.noise
        elif not features:
            u = (y - f) / self.noise
        else:
            F = side_by_side(features, len(q))
            gram, tall = self.gram(F)
            inverse = np.linalg.inv(gram).astype(q.dtype)
            G = F @ inverse if tall else inverse @ F
            readout = G.mT @ (y - f)
            u = (y - f - F @ readout) / self.noise if tall else inverse @ (y - f)
            pull = (u * readout.mT if y.shape[1] == 1 else u @ readout.mT) - y.shape[1] * G
            ends = np.cumsum([part.shape[2] for part in features])
            for part, g in zip(features, np.split(pull, ends[:-1], axis=2), strict=True):
                if isinstance(part, Traced):
                    part.add_gradient(g)
        if isinstance(rest, Traced):
            rest.add_gradient(u)
        run_backwards(tape)
        return np.hstack(
            [self.scale(k) * w.gradient.reshape(len(q), -1) for k, w in weights.items()]
        )

    def moments(self, q: np.ndarray) -> dict[str, np.ndarray]:
        """Given each chain's weights: the mean of f and of f^2 on the test points, and so on."""
        features, rest = self.terms(self.weights(q.astype(float)), self.points)
        rest = np.broadcast_to(rest, (len(q), len(self.points), self.model.outputs))
        mean, variance = rest[:, self.n :], 0
        if features:
            F, new = np.split(side_by_side(features, len(q)), [self.n], axis=1)
            gram, tall = self.gram(F)
            r = self.y - rest[:, : self.n]
            cross = new if tall else new @ F.mT
            solved = cross @ np.linalg.inv(gram)
            mean = mean + solved @ (F.mT @ r if tall else r)
            form = np.sum(solved * cross, axis=2, keepdims=True)
            variance = self.noise * form if tall else np.sum(new**2, axis=2, keepdims=True) - form
        found = {"mean": mean, "square": mean**2 + variance, "mean squared": mean**2}
        if self.classify:
            found["probability"] = softmax(self.logits(mean), axis=2)
        return found


def side_by_side(features: list, chains: int) -> np.ndarray:
    parts = [np.broadcast_to(value_of(part), (chains, *part.shape[1:])) for part in features]
    return parts[0] if len(parts) == 1 else np.dstack(parts)


class Chains:
    """``POPULATIONS`` times ``size`` chains, which start as draws from the prior."""

    def __init__(self, target: Target, size: int, rng: np.random.Generator) -> None:
        self.target, self.size, self.rng = target, size, rng
        self.q = rng.standard_normal((POPULATIONS * size, target.size), np.float32)
        self.energy, self.force = target.energy(self.q), target.force(self.q)
        self.log_weights = np.zeros((POPULATIONS, size))
        self.step = 0.5
        self.sums, self.draws = {}, 0

    @np.errstate(all="ignore")  # a trajectory that overflows is rejected
    def move(self, beta: float = 1, most_steps: int = MOST_STEPS, adapt: float = 0) -> None:
        """One trajectory under the likelihood to the power beta. The prior's part is exact."""
        rng, target = self.rng, self.target
        steps = min(most_steps, math.ceil(1.7 / self.step))
        jitter = rng.uniform(0.5, 1.3, (len(self.q), 1))
        jitter[rng.random(len(jitter)) < 0.1] /= 4  # frees a chain from a narrow place
        angle = (min(self.step, 1.9 / steps) * jitter).astype(np.float32)
        cos, sin, kick = np.cos(angle), np.sin(angle), float(beta) * angle
        q, v, force = self.q, rng.standard_normal(self.q.shape, np.float32), self.force
        before = beta * self.energy + np.sum(q * q + v * v, axis=1, dtype=float) / 2
        for step in range(steps):
            v += (kick if step else kick / 2) * force
            q, v = np.clip(cos * q + sin * v, -100, 100), cos * v - sin * q
            force = np.nan_to_num(target.force(q), copy=False)
        v += kick / 2 * force
        energy = target.energy(q)
        after = beta * energy + np.sum(q * q + v * v, axis=1, dtype=float) / 2
        chance = np.nan_to_num(np.exp(np.minimum(0, before - after)))
        moved = rng.random(len(q)) < chance
        self.q[moved], self.force[moved], self.energy[moved] = q[moved], force[moved], energy[moved]
        self.step = min(1.9, self.step * math.exp(adapt * (chance.mean() - 0.75)))

    @property
    def log_evidence(self) -> np.ndarray:
        """Each population's estimate."""
        return logsumexp(self.log_weights, axis=1) - math.log(self.size)

    def reweigh(self, change: float) -> None:
        """Raise beta by ``change``, and resample the populations whose weights are uneven."""
        self.log_weights -= change * self.energy.reshape(POPULATIONS, -1)
        weights = softmax(self.log_weights, axis=1)
        kept = np.arange(len(self.q)).reshape(weights.shape)
        for k in np.flatnonzero(self.size * np.sum(weights**2, axis=1) > 1.5):
            comb = (np.arange(self.size) + self.rng.random()) / self.size
            kept[k] = kept[k, np.searchsorted(weights[k].cumsum(), comb)]
            self.log_weights[k] = logsumexp(self.log_weights[k]) - math.log(self.size)
        kept = kept.ravel()
        self.q, self.force, self.energy = self.q[kept], self.force[kept], self.energy[kept]

    def anneal(self, spacing: float, most_steps: int) -> float:
        """Go from the prior to the posterior, in stages whose log weights spread by ``spacing``.

        Returns the sum of those spreads, which is the length of the path.
        """
        beta, length = 0.0, 0.0
        while beta < 1:
            spread = np.subtract(*np.percentile(self.energy, [84, 16])) / 2 + 1e-9
            change = min(1 - beta, spacing / spread)
            beta, length = min(1.0, beta + change + 1e-12), length + change * spread
            self.reweigh(change)
            self.move(beta, most_steps, adapt=1)
        return length

    def sample(self, seconds: float, draws: int = 4) -> None:
        """Add to the sums of the moments for this long, and until they hold that many draws."""
        end = process_time() + seconds
        while process_time() < end or self.draws < draws:
            self.move()
            for name, value in self.target.moments(self.q).items():
                self.sums[name] = self.sums.get(name, 0) + value
            self.draws += 1

    def r_hat(self) -> float:
        """Of the test points' means given the weights, pooled over the points."""
        means = self.sums["mean"] / self.draws
        within = np.mean(self.sums["mean squared"] / self.draws - means**2, axis=0).sum()
        return math.sqrt(1 + means.var(axis=0, ddof=1).sum() / max(within, 1e-300))

    def estimate(self, weighted: bool) -> Reference:
        """The mean over the populations, with the jackknife's standard errors."""
        left_out = np.eye(POPULATIONS + 1, POPULATIONS).repeat(self.size, axis=1)
        log_weights = self.log_weights.ravel() if weighted else 0
        weights = softmax(np.where(left_out, -np.inf, log_weights), axis=1) / self.draws
        found = {name: np.tensordot(weights, total, 1) for name, total in self.sums.items()}
        del found["mean squared"]
        found["std"] = np.sqrt(found.pop("square") - found["mean"] ** 2)
        values = {name: value[-1] for name, value in found.items()}
        errors = {k: v[:-1].std(axis=0) * math.sqrt(POPULATIONS - 1) for k, v in found.items()}
        if not weighted:
            return Reference(values, errors, self.r_hat() < AGREED, f"R-hat {self.r_hat():.3f}")
        effective = 1 / np.sum(softmax(self.log_evidence) ** 2)
        how = f"annealed, {effective:.1f} of {POPULATIONS} populations"
        return Reference(values, errors, bool(effective >= POPULATIONS / 2), how)


def annealed(target: Target, length: float, seconds: float, rng: np.random.Generator) -> Chains:
    """The stages that the path's ``length`` calls for, with the chains that ``seconds`` allow."""
    steps, spacing = 10, min(0.3, 3 / length)
    trial, start = Chains(target, 8, rng), process_time()
    trial.step = 1e-3
    trial.move(most_steps=steps)
    size = trial.size * seconds / ((process_time() - start) * (length / spacing + 1))
    if size < 8:
        size, spacing = 8, min(0.5, spacing * 8 / size)
    elif size > 32:  # share the rest of the time between chains and stages
        size, spacing = (32 * size) ** 0.5, spacing * (32 / size) ** 0.5
    chains = Chains(target, int(size), rng)
    chains.anneal(spacing, steps)
    return chains


def warmed_up(target: Target, rng: np.random.Generator, effort: float = 1) -> tuple[Chains, float]:
    """Two chains a population, and the length of their path from the prior."""
    chains = Chains(target, 2, rng)
    length = chains.anneal(0.6 / max(1, effort) ** 0.5, 8)
    for _ in range(round(12 * max(1, effort) ** 0.5)):
        chains.move(adapt=0.5)
    return chains, length


def sampled(p: Problem, effort: float, rng: np.random.Generator) -> Reference:
    def is_precise(found: Reference) -> bool:
        error = max(found.relative_error("mean"), found.relative_error("std") / 2)
        return found.mixed and error < PRECISION / effort**0.5

    seconds, target = SECONDS * effort, Target(p)
    chains, length = warmed_up(target, rng, effort)
    for part in range(1, 11):
        chains.sample(seconds / 10)
        found = chains.estimate(weighted=False)
        if is_precise(found):
            break
        if part >= 2 and chains.r_hat() ** 2 - 1 > (AGREED**2 - 1) * 10 / part:  # too slow to mix
            chains = annealed(target, length, 1.7 * seconds, rng)
            chains.sample(0.3 * seconds)
            return chains.estimate(weighted=True)
    return found


# Infinite width


def limit_kernel(model: Limit, x: np.ndarray, b: float = 0, terms: int = 200) -> np.ndarray:
    """The kernel given the shared weight, by Mehler's expansion in Hermite polynomials."""
    z, dz = np.linspace(-12, 12, 2401, retstep=True)
    density = np.exp(-z * z / 2) * dz / math.sqrt(2 * math.pi)
    hermite = [density, z * density]
    for k in range(1, terms - 1):
        hermite.append((z * hermite[k] - math.sqrt(k) * hermite[k - 1]) / math.sqrt(k + 1))
    gain, shift = model.shared(b) if model.shared else (1, 0)
    K = x @ x.T / x.shape[1]
    for _ in range(model.depth):
        size = np.sqrt(np.diag(K)) + 1e-150
        h = ACTIVATIONS[model.activation][0](gain * np.outer(size, z) + shift)
        correlation, K = K / np.outer(size, size), 0
        for coefficients in (np.array(hermite) @ h.T)[::-1]:
            K = K * correlation + np.outer(coefficients, coefficients)
        np.fill_diagonal(K, h**2 @ density)
    return K


def gaussian_model(model: Limit, points: np.ndarray) -> Model:
    """The limit without a shared weight, as a readout of fixed features on these points."""
    root = np.linalg.cholesky(limit_kernel(model, points) + 1e-9 * np.eye(len(points)))
    return Model(
        model.net,
        {"a": ((model.outputs, len(points)), 1)},
        lambda w, x: {"a": root[: len(x)].astype(x.dtype)},
        outputs=model.outputs,
    )


def mixture(
    kernels: np.ndarray, prior: np.ndarray, y: np.ndarray, noise: float
) -> tuple[dict, float]:
    """The mean and std of a mixture of Gaussian processes, and its log evidence."""
    n = len(y)
    gram, cross = kernels[:, :n, :n] + noise * np.eye(n), kernels[:, n:, :n]
    inverse = np.linalg.inv(gram)
    logs = (
        np.log(prior / prior.sum()) - (inverse @ y @ y + np.linalg.slogdet(2 * np.pi * gram)[1]) / 2
    )
    means = cross @ inverse @ y
    variances = np.einsum("kii->ki", kernels[:, n:, n:] - cross @ inverse @ cross.mT)
    mean, square = softmax(logs) @ means, softmax(logs) @ (variances + means**2)
    return {"mean": mean[:, None], "std": np.sqrt(square - mean**2)[:, None]}, float(
        logsumexp(logs)
    )


def integrated(p: Problem, nodes: int = 141, terms: int = 200) -> tuple[dict, float]:
    b = np.linspace(-7, 7, nodes) if p.model.shared else np.zeros(1)
    points = np.vstack([p.X, p.X_test])
    kernels = np.array([limit_kernel(p.model, points, value, terms) for value in b])
    return mixture(kernels, np.exp(-b * b / 2), p.y, p.noise)


def at_infinite_width(p: Problem) -> Reference:
    """The error is the gap to a coarser rule, plus the order of the finite width's effect."""
    fine, coarse = integrated(p)[0], integrated(p, nodes=94, terms=100)[0]
    errors = {k: abs(v - coarse[k]) + abs(v) * len(p.y) / MILLION for k, v in fine.items()}
    return Reference(fine, errors, True, "integral")


def reference(p: Problem, effort: float = 1, seed=0) -> Reference:
    """The posterior on the test points. ``effort`` multiplies the time that it may take."""
    if isinstance(p.model, Limit) and not p.classify:
        return at_infinite_width(p)
    return sampled(p, effort, np.random.default_rng(seed))


def log_evidence(p: Problem, seconds: float = 1, seed=0) -> tuple[float, float]:
    """The log evidence and its standard error: over the prior, or else by annealing."""
    if isinstance(p.model, Limit) and not p.classify:
        fine = integrated(p)[1]
        return fine, abs(fine - integrated(p, nodes=94, terms=100)[1])

    def pooled(logs: np.ndarray) -> tuple[float, float]:
        error = softmax(logs).std(ddof=1) * math.sqrt(len(logs))
        return float(logsumexp(logs) - math.log(len(logs))), float(error)

    rng, target = np.random.default_rng(seed), Target(p)
    logs, end = [], process_time() + seconds
    while process_time() < end:
        logs.append(-target.energy(rng.standard_normal((256, target.size))))
    value, error = pooled(np.concatenate(logs))
    if error < 0.02:
        return value, error
    length = warmed_up(target, rng)[1]
    return pooled(annealed(target, length, 4 * seconds, rng).log_evidence)
