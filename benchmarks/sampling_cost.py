"""The cost of `fc.sample` beside a plain NumPy HMC and beside NumPyro's NUTS, if that is installed.

Cost is CPU seconds times the squared standard error of the test mean, so it does not depend on the
length of a run. Warm-up and prediction count; imports and JAX's compilation do not.

    python benchmarks/sampling_cost.py [two-layer] [deep] [attention]
"""

import importlib.util
import sys
import time
from functools import partial

import numpy as np
import scipy.linalg
from _harness import report
from threadpoolctl import threadpool_limits

import fcgp_sym as fc
from fcgp_sym._sampling.diagnostics import standard_error

NOISE, N_TRAIN, DRAWS, WARMUP = 0.1, 96, 1000, 250


def dense(weights, X, xp=np):
    """The last layer of a tanh network, and the gradient for a cotangent. Weights are N(0, 1)."""
    layers = [X]
    for W in weights:
        layers.append(xp.tanh(layers[-1] @ (W / len(W) ** 0.5)))

    def back(g):
        found = []
        for depth in reversed(range(len(weights))):
            g = g * (1 - layers[depth + 1] ** 2) / len(weights[depth]) ** 0.5
            found.append(layers[depth].T @ g)
            g = g @ weights[depth].T if depth else None
        return found[::-1]

    return layers[-1], back


def attention(weights, X, xp=np):
    """The same for softmax attention, averaged over the tokens."""
    (n, T, d), (_, H, r) = X.shape, weights[0].shape
    flat = X.reshape(-1, d) / d**0.5
    Q, K, V = ((flat @ W.reshape(d, -1)).reshape(n, T, H, r).swapaxes(1, 2) for W in weights)
    scores = Q @ K.swapaxes(2, 3) / r**0.5
    p = xp.exp(scores - scores.max(-1, keepdims=True))
    p = p / p.sum(-1, keepdims=True)
    share = p.mean(2, keepdims=True)

    def back(g):
        g = g.reshape(n, H, 1, r)
        slope = g @ V.swapaxes(2, 3) / (T * r**0.5)
        slope = p * (slope - p @ slope.swapaxes(2, 3))
        parts = slope @ K, slope.swapaxes(2, 3) @ Q, share.swapaxes(2, 3) * g
        return [flat.T @ part.swapaxes(1, 2).reshape(n * T, -1) for part in parts]

    return (share @ V).reshape(n, -1), back


CASES = {
    "two-layer": (fc.FCN(16, 16, activation="tanh"), dense, [(16, 16)]),
    "deep": (fc.MLP(16, (32, 32), activation="tanh"), dense, [(16, 32), (32, 32)]),
    "attention": (fc.Attention(6, 4, 2, size=4), attention, [(4, 2, 4)] * 3),
}


def data(net):
    """A cubic of the first entry; for tokens, of the mean of their first entries."""
    X = np.random.default_rng(0).normal(size=(N_TRAIN + 200, *net.input_shape))
    z = X[:, 0] if X.ndim == 2 else X[:, :, 0].sum(1) / X.shape[1] ** 0.5
    return X[:N_TRAIN], (z + (z**3 - 3 * z) / (2 * 6**0.5))[:N_TRAIN], X[N_TRAIN:]


def plain(features, shapes, X, y, X_test):
    """30 leapfrog steps, tuned to accept 80%, with the readout integrated out and averaged."""
    rng, ends = np.random.default_rng(0), np.cumsum([0, *map(np.prod, shapes)])

    def split(z):
        return [z[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False)]

    def energy(z):
        h, back = features(split(z), X)
        C = h.shape[1]
        factor = scipy.linalg.cho_factor(h.T @ h + NOISE * C * np.eye(C), check_finite=False)
        gain = scipy.linalg.cho_solve(factor, h.T, check_finite=False)
        a = gain @ y
        u = (y - h @ a) / NOISE
        force = np.concatenate([g.ravel() for g in back(gain.T - np.outer(u, a))])
        return (z @ z + y @ u) / 2 + np.log(factor[0].diagonal()).sum(), z + force, a

    z, step, means = rng.normal(size=ends[-1]), 0.05, []
    here = energy(z)
    for index in range(-WARMUP, DRAWS):
        p, h = rng.normal(size=len(z)), step * rng.uniform(0.7, 1.3)
        q, there, before = z, here, here[0] + p @ p / 2
        for _ in range(30):
            p = p - h / 2 * there[1]
            q = q + h * p
            there = energy(q)
            p = p - h / 2 * there[1]
        chance = np.exp(min(0, before - there[0] - p @ p / 2))
        if rng.random() < chance:
            z, here = q, there
        if index < 0:
            step *= np.exp(0.15 * (chance - 0.8))
        else:
            means.append(features(split(z), X_test)[0] @ here[2])
    return np.mean(means, 0), lambda: standard_error(np.array([means]))


def numpyro_nuts(features, shapes, X, y, X_test, collapsed):
    """A function that runs NUTS, compiled at its first call."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions as dist

    numpyro.enable_x64()

    def readout(h):
        factor = jnp.linalg.cholesky(h.T @ h + NOISE * h.shape[1] * jnp.eye(h.shape[1]))
        return jax.scipy.linalg.cho_solve((factor, True), h.T @ y), factor

    def model():
        weights = [numpyro.sample(f"w{k}", dist.Normal().expand(s)) for k, s in enumerate(shapes)]
        h = features(weights, jnp.asarray(X), jnp)[0]
        if collapsed:
            a, factor = readout(h)
            numpyro.factor("y", -y @ (y - h @ a) / (2 * NOISE) - jnp.log(jnp.diag(factor)).sum())
        else:
            a = numpyro.sample("a", dist.Normal().expand(h.shape[1:])) / h.shape[1] ** 0.5
            numpyro.sample("y", dist.Normal(h @ a, NOISE**0.5), obs=y)

    def predict(state):
        weights = [state[f"w{k}"] for k in range(len(shapes))]
        h = features(weights, jnp.asarray(X_test), jnp)[0]
        if collapsed:
            return h @ readout(features(weights, jnp.asarray(X), jnp)[0])[0]
        return h @ state["a"] / h.shape[1] ** 0.5

    kernel = numpyro.infer.NUTS(model)
    start = jax.jit(lambda key: kernel.init(key, WARMUP, model_kwargs={}))(jax.random.key(0))

    def transition(state, _):
        state = kernel.sample(state, (), {})
        return state, predict(state.z)

    chain = jax.jit(lambda state: jax.lax.scan(transition, state, length=WARMUP + DRAWS)[1])
    chain = chain.lower(start).compile()

    def run():
        f = np.asarray(chain(start))[WARMUP:]
        return f.mean(0), lambda: standard_error(f[None])

    return run


def ours(net, X, y, X_test):
    draws = fc.sample(net, X, y, noise=NOISE, draws=DRAWS, warmup=WARMUP, chains=1)
    return draws.predict(X_test), partial(draws.standard_error, X_test)


def measure(run):
    start = time.process_time()
    mean, error = run()
    seconds = time.process_time() - start
    return mean, np.mean(error() ** 2), seconds


def main():
    for name in sys.argv[1:] or CASES:
        net, features, shapes = CASES[name]
        problem = data(net)
        mean, variance, seconds = measure(partial(ours, net, *problem))
        report(f"{name}: fc.sample, {DRAWS} draws", seconds, "CPU s")
        report("  its relative standard error", 100 * (variance / np.mean(mean**2)) ** 0.5, "%")
        peers = [("plain NumPy HMC", partial(plain, features, shapes, *problem))]
        if importlib.util.find_spec("numpyro"):
            nuts = partial(numpyro_nuts, features, shapes, *problem)
            peers += [
                ("NumPyro", nuts(False)),
                ("NumPyro, readout integrated", nuts(True)),
            ]
        for peer, run in peers:
            other, doubt, took = measure(run)
            cost = seconds * variance / (took * doubt)
            report(f"  cost over that of {peer} ({took:.1f} s)", cost, "times")
            gap = (np.mean((mean - other) ** 2) / (variance + doubt)) ** 0.5
            report("    distance between the means", gap, "errors")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
