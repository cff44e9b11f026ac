"""fc.train beside the same loop in plain NumPy, as a ratio of times."""

import numpy as np
from _harness import report, seconds

import fcgp_sym as fc

# inputs, units, points, batch, steps, momentum
CASES = [
    (10, 2, 1000, 1, 20_000, 0),
    (1000, 5, 1000, 1, 10_000, 0),
    (20, 32, 1000, 32, 3000, 0.9),
    (5, 4, 20, None, 10_000, 0),
    (100, 200, 500, None, 50, 0.9),
]
RATE = 1e-4


def by_hand(X, y, start, batch, steps, momentum):
    """Two layers of tanh. Batches are slices, so it does not even shuffle."""
    w, a = start["w"].copy(), start["a"].copy()
    v_w, v_a, size = np.zeros_like(w), np.zeros_like(a), batch or len(X)
    for step in range(steps):
        first = step * size % (len(X) - size + 1)
        x = X[first : first + size]
        h = np.tanh(x @ w.T)
        residual = (h @ a - y[first : first + size]) / size
        g_w, g_a = (residual[:, None] * a * (1 - h * h)).T @ x, residual @ h
        if momentum:
            g_w = v_w = momentum * v_w + g_w
            g_a = v_a = momentum * v_a + g_a
        w -= RATE * g_w
        a -= RATE * g_a


def ratio(d, C, n, batch, steps, momentum):
    rng, net = np.random.default_rng(0), fc.FCN(d, C, activation="tanh")
    X, y = rng.normal(size=(n, d)), rng.normal(size=n)
    start = fc.train(net, X, y, rate=RATE, steps=0).weights
    options = {"batch": batch, "steps": steps, "momentum": momentum}
    ours = seconds(lambda: fc.train(net, X, y, rate=RATE, start=start, **options), repeat=5)
    return ours / seconds(lambda: by_hand(X, y, start, **options), repeat=5)


for case in CASES:
    d, C, n, batch, *_ = case
    what = f"fc.train over NumPy: {d} inputs, {C} units, batches of {batch or n}"
    report(what, ratio(*case), "times")
