"""The linear CNN's posterior, averaged over data sets by Gibbs sampling of all of them at once."""

import numpy as np


def problems(count, seed):
    """Rows of (N, S, C, n, noise, teacher_norm), over the range that users bring."""
    rng = np.random.default_rng(seed)
    rows = []
    while len(rows) < count:
        N, S, C = np.round(np.exp(rng.uniform(np.log([1, 3, 2]), np.log([24, 24, 256]))))
        n = np.round(N * S * np.exp(rng.uniform(np.log(0.15), np.log(8))))
        noise, norm = np.exp(rng.uniform(np.log([0.01, 0.5]), np.log([3, 4])))
        if n >= 12 and min(n, N * S) <= 100 and n <= 1000:
            rows.append([N, S, C, n, round(noise, 3), round(norm, 2)])
    return np.array(rows)


def _layer(X, y, other, noise, rng):
    """Draw one layer given the other, and give the mean of their product.

    ``X`` is (sets, rows, P, R), ``other`` is (sets, R, C), and the layer has unit variances.
    """
    sets, rows, P, _ = X.shape
    basis, triangle = np.linalg.qr(other.mT)  # only the span of the other layer meets the data
    H = (X.reshape(sets, rows * P, -1) @ triangle.mT).reshape(sets, rows, -1)
    prior = rng.normal(size=(sets, P, other.shape[2]))
    start = (prior @ basis).reshape(sets, -1, 1)
    sides = np.concatenate([y, y - H @ start - noise**0.5 * rng.normal(size=y.shape)], axis=2)
    if rows < H.shape[2]:
        both = H.mT @ np.linalg.solve(H @ H.mT + noise * np.eye(rows), sides)
    else:
        both = np.linalg.solve(H.mT @ H + noise * np.eye(H.shape[2]), H.mT @ sides)
    mean, move = (both[..., k].reshape(sets, P, -1) for k in (0, 1))
    return prior + move @ basis.mT, mean @ triangle


def _balance(a, w, rng):
    """Move along the symmetries of the product, which Gibbs sampling crosses slowly."""
    (sets, N, C), S = a.shape, w.shape[1]
    if C <= 32:
        turn = np.linalg.qr(rng.normal(size=(C, C)))[0]
        a, w = a @ turn, w @ turn
    A, W, t = (a**2).sum(1), (w**2).sum(1), np.zeros((sets, C))
    for _ in range(4):
        new = t + rng.normal(size=t.shape) * 1.5 / (2 * np.sqrt(A * W) + N + S) ** 0.5
        old, proposed = (
            (N - S) * v - (A * np.exp(2 * v) + W / np.exp(2 * v)) / 2 for v in (t, new)
        )
        t = np.where(np.log(rng.random(t.shape)) < proposed - old, new, t)
    return a * np.exp(t)[:, None], w / np.exp(t)[:, None]


def sampled(N, S, C, n, noise, norm, *, others=(), spectrum=None, filter_=None, points=4000):
    """Means over data sets of (alpha_train, alpha_test, Q, mse), and their standard errors.

    ``others`` are the norms of further channels of the teacher, which only mse counts.
    """
    N, S, C, n = map(int, (N, S, C, n))
    rng, sets = np.random.default_rng([N, S, C, n]), max(6, points // n)
    sweeps = 120 if C <= 4 else 40 if C <= 32 else 24
    scales = np.ones(S) if spectrum is None else np.sqrt(spectrum)
    filter_ = np.eye(S)[0] if filter_ is None else filter_ / np.linalg.norm(filter_)
    teacher = norm * np.outer(np.eye(N)[0], filter_) / np.linalg.norm(filter_ * scales)
    whole = teacher.copy()
    for k, other in enumerate(others, start=1):
        whole[k, k] = other
    X = rng.normal(size=(sets, n, N * S))
    if n > N * S:  # the likelihood sees only X'X
        X = np.linalg.qr(X, mode="r")
    X = X.reshape(sets, -1, N, S) * scales
    y, unit = np.tensordot(X, whole, 2)[..., None], (N * S * C) ** -0.5
    by_window, by_entry = unit * X, np.ascontiguousarray(unit * X.mT)
    w, halves, Q, kept = (
        rng.normal(size=(sets, S, C)),
        np.zeros((2, sets, N, S)),
        0,
        sweeps * 3 // 4,
    )
    for sweep in range(sweeps):
        a, first = _layer(by_window, y, w, noise, rng)
        w, second = _layer(by_entry, y, a, noise, rng)
        a, w = _balance(a, w, rng)
        if (done := sweep - (sweeps - kept)) >= 0:
            halves[2 * done // kept] += unit * (first + second.mT) / kept
            Q += ((filter_ @ w) ** 2).mean(1) / kept
    missed = whole - halves.mean(0)
    values = [
        np.einsum("mr,mris,mis->m", np.tensordot(X, teacher, 2), X, missed) / (n * norm**2),
        np.tensordot(missed, teacher * scales**2, 2) / norm**2,
        Q,
        ((whole - halves).prod(0) * scales**2).sum((1, 2)),  # free of the chain's own noise
    ]
    return np.mean(values, axis=1), np.std(values, axis=1, ddof=1) / sets**0.5
