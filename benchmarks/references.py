"""Sample the problems of ``problems.py`` again, into ``problems.npz``.

Networks that are a stack of layers under a linear readout go to a Hamiltonian Monte Carlo sampler
that shares no code with the package, and moves many small chains at once. The rest go to
``fc.sample``.
"""

import argparse
import warnings

import numpy as np
from problems import FAMILIES, FILE, Problem, Reference, Stack, problem, references
from scipy.special import erf

import fcgp_sym as fc

CHAINS, WARMUP, MOST_STEPS, STEPS_IN_ALL = 12, 50, 32, 1000
ACTIVATIONS = {  # the function, and its slope from the argument and the value
    "linear": (lambda z: z, lambda z, h: 1),
    "polynomial": (lambda z: z + z * z / 4, lambda z, h: 1 + z / 2),
    "tanh": (np.tanh, lambda z, h: 1 - h * h),
    "erf": (erf, lambda z, h: 2 / np.pi**0.5 * np.exp(-z * z)),
    "relu": (lambda z: np.maximum(z, 0), lambda z, h: z > 0),
}


class Chains:
    """The hidden weights, at variance one, of all chains; the readout is integrated out."""

    def __init__(self, stack: Stack, points: np.ndarray, y: np.ndarray) -> None:
        self.stack, self.y = stack, y
        S = stack.window
        flat = points.reshape(len(points), -1)
        windows = np.lib.stride_tricks.sliding_window_view(flat, S, 1)[:, :: stack.stride or S]
        windows = windows * (stack.var_w / S) ** 0.5
        if stack.var_b:
            windows = np.dstack([windows, np.full(windows.shape[:2], stack.var_b**0.5)])
        self.patches, self.windows = windows.shape[1], windows.reshape(-1, windows.shape[2])
        self.shapes = list(zip((windows.shape[2], *stack.widths), stack.widths, strict=False))
        self.ends = np.cumsum([a * b for a, b in self.shapes])
        self.gain = (stack.var_a / stack.widths[-1] / self.patches ** (1 + stack.pooling)) ** 0.5

    def features(self, q: np.ndarray, n: int | None = None):
        """What the readout sees on the first n points, and the pullback of a gradient in that."""
        stack, (phi, slope) = self.stack, ACTIVATIONS[self.stack.activation]
        parts = zip(np.split(q, self.ends[:-1], 1), self.shapes, strict=True)
        Ws = [part.reshape(-1, *shape) for part, shape in parts]
        scales = [1, *((stack.var_w / width) ** 0.5 for width in stack.widths[:-1])]
        # A linear layer acts only through W W', so a square root of that can stand in for it.
        wide = Ws[0] if stack.activation == "linear" and len(Ws) == 1 else None
        if wide is not None and wide.shape[2] > wide.shape[1]:
            Ws = [np.linalg.cholesky(wide @ wide.mT)]
        h, tape = self.windows[: n and n * self.patches], []
        for W, scale in zip(Ws, scales, strict=True):
            below, z = h, h @ (W * scale)
            tape.append((below, z, h := phi(z), W, scale))
        h = h.reshape(len(q), -1, self.patches, h.shape[-1])
        out = self.gain * (h.sum(axis=2) if stack.pooling else h.reshape(*h.shape[:2], -1))
        size = out.shape[2]
        if stack.var_b:
            out = np.dstack([out, np.full(out.shape[:2], stack.var_b**0.5)])

        def pullback(back: np.ndarray) -> np.ndarray:
            back = self.gain * back[..., :size].reshape(*h.shape[:2], -1, h.shape[-1])
            back, found = np.broadcast_to(back, h.shape).reshape(tape[-1][1].shape), []
            for below, z, value, W, scale in reversed(tape):
                back = back * slope(z, value)
                found.insert(0, below.mT @ back * scale)
                back = back @ W.mT * scale if below.ndim == 3 else None
            if wide is not None and Ws[0] is not wide:
                found = [found[0] @ np.linalg.inv(Ws[0]) @ wide]
            return np.hstack([g.reshape(len(q), -1) for g in found])

        return out, pullback

    def given(self, F: np.ndarray, noise: float):
        """``(F F' + noise)^-1 F``, the readout's mean, and the smaller of the two Gram matrices."""
        tall = F.shape[1] > F.shape[2]
        gram = (F.mT @ F if tall else F @ F.mT) + noise * np.eye(min(F.shape[1:]))
        G = F @ np.linalg.inv(gram) if tall else np.linalg.inv(gram) @ F
        return G, self.y @ G, gram

    def force(self, q: np.ndarray, noise: float, with_energy: bool):
        F, pullback = self.features(q, len(self.y))
        G, a, gram = self.given(F, noise)
        u = (self.y - (F @ a[..., None])[..., 0]) / noise
        energy = (u @ self.y + np.linalg.slogdet(gram)[1]) / 2 if with_energy else None
        return pullback(u[:, :, None] * a[:, None] - G), energy

    def moments(self, q: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance on the test points, given the hidden weights."""
        F, new = np.split(self.features(q)[0], [len(self.y)], axis=1)
        G, a, _ = self.given(F, noise)
        explained = np.sum((new @ F.mT) * (new @ G.mT), axis=2)
        return (new @ a[..., None])[..., 0], np.sum(new**2, axis=2) - explained


def hamiltonian(
    chains: Chains, final_noise: float, effort: float = 1, count: int = CHAINS
) -> np.ndarray:
    """The conditional means and variances, each by (draw, chain, test point).

    Each step turns the prior's oscillator exactly. The warm-up cools from a higher noise.
    """
    rng = np.random.default_rng(0)
    q, step = rng.normal(size=(count, chains.ends[-1])), np.full((count, 1), 0.3)
    warmup, kept, spent, draw = round(WARMUP * effort**0.5), [], 0, 0
    while len(kept) < 80 * effort or (spent < STEPS_IN_ALL * effort and len(kept) < 250 * effort):
        noise = final_noise * 30 ** max(0, 1 - 2.5 * draw / warmup)
        if draw <= warmup:
            force, energy = chains.force(q, noise, True)
        steps = min(MOST_STEPS, int(np.ceil(1.6 / np.median(step))))
        angle = np.minimum(step, 1.6 / steps) * rng.uniform(0.7, 1.2, step.shape)
        x, v, f = q, rng.normal(size=q.shape), force
        before = energy + np.sum(x * x + v * v, axis=1) / 2
        cos, sin = np.cos(angle), np.sin(angle)
        for k in range(steps):
            v = v + (angle if k else angle / 2) * f
            x, v = np.clip(cos * x + sin * v, -1e3, 1e3), cos * v - sin * x
            f, end = chains.force(x, noise, k == steps - 1)
        v = v + angle / 2 * f
        chance = np.exp(np.minimum(0, before - end - np.sum(x * x + v * v, axis=1) / 2))[:, None]
        moved = rng.random(chance.shape) < chance
        q, force = np.where(moved, x, q), np.where(moved, f, force)
        energy, draw = np.where(moved[:, 0], end, energy), draw + 1
        if draw <= warmup:
            rate = 1.2 if draw < warmup / 2 else 0.3
            step = np.minimum(step * np.exp(rate * (chance - 0.75)), 1.6)
        else:
            kept.append(chains.moments(q, noise))
            spent += steps
    return np.transpose(kept, (1, 0, 2, 3))


def by_layers(p: Problem, effort: float = 1) -> Reference:
    chains = Chains(p.stack, np.vstack([p.X, p.X_test]), p.y)
    means, variances = hamiltonian(chains, p.noise, effort)
    mean = means.mean(axis=(0, 1))
    variances = np.mean(variances + (means - mean) ** 2, axis=0)
    std = variances.mean(axis=0) ** 0.5
    errors = (part.std(axis=0, ddof=1) / CHAINS**0.5 for part in (means.mean(axis=0), variances))
    return Reference(mean, std, next(errors), next(errors) / (2 * std))


def by_the_package(p: Problem, effort: float = 1) -> Reference:
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        draws = fc.sample(p.net, p.X, p.y, noise=p.noise, draws=round(800 * effort), warmup=100)
        errors = (draws.standard_error(p.X_test, of=of) for of in ("mean", "std"))
        return Reference(*draws.predict(p.X_test, return_std=True), *errors)


def reference(p: Problem, effort: float = 1) -> Reference:
    return (by_layers if p.stack else by_the_package)(p, effort)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES)
    parser.add_argument("--effort", type=float, default=1, help="a factor on the number of draws")
    parser.add_argument("--missing", action="store_true", help="keep those that are stored")
    options = parser.parse_args()
    found = references() if FILE.exists() else {}
    for number in range(max(FAMILIES.values())):
        for family in options.families:
            name = f"{family} {number}"
            if number < FAMILIES[family] and not (options.missing and name in found):
                found[name] = reference(problem(family, number), options.effort)
        np.savez_compressed(FILE, names=list(found), values=np.float32(list(found.values())))


if __name__ == "__main__":
    main()
