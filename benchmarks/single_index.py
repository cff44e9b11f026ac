"""A two-layer network's posterior on a single-index teacher, averaged over drawn data sets.

Hamiltonian Monte Carlo on the filters, with the readout integrated out. It shares no code with the
package, and works in single precision for speed.
"""

import numpy as np
import sympy as sp

z = sp.Symbol("z", real=True)
ACTIVATIONS = {
    "tanh": lambda z: (h := np.tanh(z), 1 - h * h),
    "relu": lambda z: (np.maximum(z, 0), z > 0),
}
LINKS = {
    "cubic": z + (z**3 - 3 * z) / (2 * sp.sqrt(6)),
    "mixed": z + (z**2 - 1) / 2,
    "soft": sp.tanh(2 * z),
    "abs": sp.Abs(z),
}


def problems(count, seed):
    """Rows of (N, S, C, n, activation, link, noise, var_a); two in three are mean-field."""
    rng, rows = np.random.default_rng(seed), []
    pairs = [("tanh", "cubic"), ("tanh", "soft"), ("relu", "mixed"), ("relu", "abs")]
    while len(rows) < count:
        choices = [1, 1, 3], [6, 10, 20], [8, 16, 32, 64], [150, 300, 600]
        N, S, C, n = (int(rng.choice(values)) for values in choices)
        scale = 1 if len(rows) % 3 == 2 else 1 / C
        noise = round(np.exp(rng.uniform(np.log(0.2), np.log(8))) / (8 if scale == 1 else 1), 2)
        if N * C <= 64 and N * C * n <= 20_000:
            rows.append((N, S, C, n, *pairs[len(rows) % 4], float(noise) * scale, scale))
    return rows


def data(N, S, n, link, rng):
    X = rng.standard_normal((n, N, S), np.float32)
    return X, np.float32(sp.lambdify(z, LINKS[link])(X[:, :, 0]).sum(axis=1) / N**0.5)


def _chain(X, y, X_test, C, activation, noise, var_a, draws, rng):
    """The mean output on the test points from each half of the chain, and Q."""
    (n, N, S), phi = X.shape, ACTIVATIONS[activation]
    X, X_test = (np.reshape(x, (-1, S)) / np.float32(S**0.5) for x in (X, X_test))
    ridge = noise * C * N / var_a * np.eye(N * C)

    def energy(w):
        h, slope = phi(X @ w)
        h = h.reshape(n, -1)
        A = h.T @ h + ridge
        inverse = np.linalg.inv(A)
        a = (inverse @ (y @ h)).astype(np.float32)
        missed = y - h @ a
        back = h @ inverse.astype(np.float32) - np.outer(missed / np.float32(noise), a)
        value = (missed @ missed + a @ ridge @ a) / noise + np.vdot(w, w)
        return value / 2, A, w + X.T @ (back.reshape(-1, C) * slope), a

    def total(state, momentum):
        return state[0] + (np.linalg.slogdet(state[1])[1] + np.vdot(momentum, momentum)) / 2

    w, step, warmup = rng.standard_normal((S, C), np.float32), 0.03, draws // 2
    state, halves, Q = energy(w), np.zeros((2, len(X_test) // N)), 0
    for draw in range(-warmup, draws):
        size, momentum = np.float32(step * rng.uniform(0.7, 1.3)), rng.standard_normal(w.shape, "f")
        before, new, moved = total(state, momentum), state, w
        for _ in range(min(round(1.5 / step), 30)):
            momentum = momentum - size / 2 * new[2]
            new = energy(moved := moved + size * momentum)
            momentum = momentum - size / 2 * new[2]
        chance = np.exp(min(before - total(new, momentum), 0))
        if rng.random() < chance:
            w, state = moved, new
        if draw < 0:
            step *= np.exp((chance - 0.75) * (0.6 if draw < -warmup // 2 else 0.15))
        else:
            f = phi(X_test @ w)[0].reshape(-1, N * C) @ state[3]
            halves[2 * draw // draws] += 2 * f / draws
            Q += np.mean(w[0] ** 2) / draws
    return halves, Q


def sampled(N, S, C, n, activation, link, noise, var_a, *, draws=40, sets=None):
    """Means over data sets of (mse, alpha_test, Q), and their standard errors."""
    rng, values = np.random.default_rng([N, S, C, n]), []
    for _ in range(sets := sets or min(max(100_000 // (N * C * n), 6), 16)):
        (X, y), (X_test, y_test) = data(N, S, n, link, rng), data(N, S, 8000 // N, link, rng)
        halves, Q = _chain(X, y, X_test, C, activation, noise, var_a, draws, rng)
        missed = y_test - halves  # the halves' product is free of the chain's own noise
        values.append([missed.prod(0).mean(), missed.mean(0) @ y_test / (y_test @ y_test), Q])
    return np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / sets**0.5
