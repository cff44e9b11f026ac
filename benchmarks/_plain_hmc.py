"""The sampler that a theorist would write for one network: one chain, of 30 leapfrog steps.

The readout is integrated out and averaged. The gradient is as quick as one written by hand: the
operations of one pass over the tape are written down, and from then on run as plain lines of NumPy.
"""

from collections.abc import Callable

import numpy as np
from _families import Limit
from _problems import Problem
from _reference import Target
from _tape import Traced, run_backwards
from scipy.linalg.lapack import dposv
from scipy.special import expit

STEPS, WARMUP, DRAWS = 30, 250, 1000
SIGNS = {np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.matmul: "@"}


class Script:
    """Lines of NumPy, and the constants that they read."""

    def __init__(self) -> None:
        self.lines, self.names = [], {}

    def name(self, value) -> str:
        if isinstance(value, Written):
            return value.name
        self.names[name := f"c{len(self.names)}"] = value
        return name

    def write(self, template: str, *arguments) -> "Written":
        values = [a.example if isinstance(a, Written) else a for a in arguments]
        example = eval(template.format(*(f"v[{k}]" for k in range(len(values)))), {"v": values})
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {template.format(*map(self.name, arguments))}")
        return Written(self, name, example)

    def function(self, result: str) -> Callable:
        exec("\n    ".join(["def run(q):", *self.lines, f"return {result}"]), self.names)
        return self.names["run"]


class Written(np.lib.mixins.NDArrayOperatorsMixin):
    """An array whose every operation adds a line to a script."""

    def __init__(self, script: Script, name: str, example: np.ndarray) -> None:
        self.script, self.name, self.example = script, name, example
        self.shape, self.ndim, self.dtype = example.shape, example.ndim, example.dtype

    def __array_ufunc__(self, ufunc, method, *arguments):
        if any(isinstance(argument, Traced) for argument in arguments):
            return NotImplemented
        if ufunc in SIGNS:
            return self.script.write(f"{{}} {SIGNS[ufunc]} {{}}", *arguments)
        return self.script.write(f"{{}}({'{}, ' * len(arguments)})", ufunc, *arguments)

    def __getitem__(self, at) -> "Written":
        return self.script.write("{}[{}]", self, at)

    @property
    def mT(self) -> "Written":
        return self.script.write("{}.mT", self)

    def reshape(self, *shape) -> "Written":
        if self.example.reshape(*shape).shape == self.shape:
            return self
        return self.script.write(f"{{}}.reshape{shape}", self)

    def sum(self, axis) -> "Written":
        return self.script.write(f"{{}}.sum({axis})", self)

    def max(self, axis, keepdims) -> "Written":
        return self.script.write(f"{{}}.max({axis}, keepdims={keepdims})", self)


def collapsed(target: Target) -> Callable:
    """From the features and the rest: the energy, its slopes in those two, and the readout."""
    y, noise, outputs = target.y, target.noise, target.y.shape[1]

    def energy(F, rest):
        F, r = F[0], y if rest is None else y - rest[0]
        tall = len(F) > F.shape[1]
        gram = F.T @ F if tall else F @ F.T
        gram.flat[:: len(gram) + 1] += noise
        factor, gain, failed = dposv(gram, F.T if tall else F)
        if failed:
            raise np.linalg.LinAlgError
        gain = gain.T if tall else gain
        a = gain.T @ r
        u = (r - F @ a) / noise
        value = np.vdot(r, u) / 2 + outputs * np.log(factor.diagonal()).sum()
        return value, ((gain if outputs == 1 else outputs * gain) - u @ a.T)[None], -u[None], a

    return energy


def uncollapsed(target: Target) -> Callable:
    y, noise = target.y, target.noise

    def energy(_, f):
        if not target.classify:
            slope = (f - y) / noise
            return noise * np.vdot(slope, slope) / 2, None, slope, None
        if f.shape[2] == 1:
            value = np.logaddexp(0, f).sum() - np.vdot(f, y[:, 1])
            return value / noise, None, (expit(f) - y[:, 1:]) / noise, None
        p = np.exp(f - f.max(2, keepdims=True))
        p /= p.sum(2, keepdims=True)
        return -np.vdot(y, np.log(p)) / noise, None, (p - y) / noise, None

    return energy


def compiled(target: Target, x: np.ndarray, gradient: bool) -> Callable:
    """From q: the features and the rest; or the energy, its gradient and the readout."""
    script, tape = Script(), []
    q = Written(script, "q", np.random.default_rng(0).normal(size=target.size))
    weights = {}
    for name, start, end in zip(target.sampled, [0, *target.ends], target.ends, strict=False):
        w = target.scale(name) * q[start:end].reshape(1, *target.model.priors[name][0])
        weights[name] = Traced(w, tape)
    features, rest = target.terms(weights, x)
    parts = [getattr(part, "value", part) for part in features]
    F = parts[0] if len(parts) == 1 else None
    if len(parts) > 1:
        F = script.write(f"{{}}(({'{}, ' * len(parts)}), 2)", np.concatenate, *parts)
    f = rest.value if isinstance(rest, Traced) else None
    if not gradient:
        return script.function(f"{script.name(F)}, {script.name(f)}")
    energy = (collapsed if features else uncollapsed)(target)
    found = energy(*(getattr(each, "example", None) for each in (F, f)))
    script.lines.append(
        f"value, dF, df, a = {script.name(energy)}({script.name(F)}, {script.name(f)})"
    )
    ends = np.cumsum([part.shape[2] for part in features])
    for part, start, end in zip(features, [0, *ends], ends, strict=False):
        if isinstance(part, Traced):
            slope = Written(script, "dF", found[1])
            part.add_gradient(slope if len(features) == 1 else slope[:, :, start:end])
    if f is not None:
        rest.add_gradient(Written(script, "df", found[2]))
    run_backwards(tape)
    slopes = [(target.scale(name) * w.gradient).reshape(-1) for name, w in weights.items()]
    if len(slopes) > 1:
        slopes = [script.write(f"{{}}(({'{}, ' * len(slopes)}))", np.concatenate, *slopes)]
    return script.function(f"value, q + {slopes[0].name}, a")


class PlainHMC:
    """Making it is the writing of the code, and is not part of its cost."""

    def __init__(self, p: Problem) -> None:
        self.target = target = Target(p)
        self.energy = compiled(target, target.points[: target.n], gradient=True)
        self.test = compiled(target, target.points[target.n :], gradient=False)
        if isinstance(p.model, Limit):  # its features are looked up by the number of points
            whole = compiled(target, target.points, gradient=False)
            self.test = lambda q: (None, whole(q)[1][:, target.n :])

    @np.errstate(all="ignore")  # a trajectory that overflows is rejected
    def run(self, rng: np.random.Generator) -> np.ndarray:
        """The test means given each draw. The warm-up tunes the step to accept 80%."""
        energy, z, step, means = self.energy, rng.normal(size=self.target.size), 0.05, []
        here = energy(z)
        for index in range(-WARMUP, DRAWS):
            p, h = rng.normal(size=len(z)), step * rng.uniform(0.7, 1.3)
            before = here[0] + (z @ z + p @ p) / 2
            q, p = z, p - h / 2 * here[1]
            try:
                for _ in range(STEPS):
                    q = q + h * p
                    there = energy(q)
                    p -= h * there[1]
                p += h / 2 * there[1]
                chance = np.nan_to_num(
                    np.exp(np.minimum(0, before - there[0] - (q @ q + p @ p) / 2))
                )
            except np.linalg.LinAlgError:
                chance = 0
            if rng.random() < chance:
                z, here = q, there
            if index < 0:
                step *= np.exp(0.15 * (chance - 0.8))
            else:
                F, rest = self.test(z)
                means.append(
                    (0 if F is None else F[0] @ here[2]) + (0 if rest is None else rest[0])
                )
        return np.reshape(means, (DRAWS, -1))
