"""``fc.solve`` against one dense Gaussian-process fit, and against the paper's own method."""

import statistics
import tracemalloc
import warnings
from functools import partial

import numpy as np
import scipy.optimize
from _harness import cnn_data, dense_gp, report, seconds
from sklearn.datasets import load_digits

import fcgp_sym as fc

saddle = partial(fc.solve, method="saddle")


def against_the_gp() -> None:
    for S, n in [(60, 650), (100, 2000), (120, 6500)]:
        (X, y), repeat = cnn_data(S, n), 2 if n > 2000 else 5
        gp = seconds(partial(dense_gp, X, y), repeat)
        for C in (8, 128):
            solve, name = partial(saddle, fc.LinearCNN(S, S, C), X, y), f"N=S={S}, n={n}, C={C}"
            report(f"solve, {name}", seconds(solve, repeat) / gp, "GP fits")
            if n == 650:
                cost = seconds(partial(solve, method="one-loop")) / gp
                report(f"one loop, {name}", cost, "GP fits")
    tracemalloc.start()
    solve()
    peak = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    report(f"peak memory with the data, {name}", peak, "x data")


def many_points() -> None:
    net = fc.LinearCNN(8, 8, 8)
    small, large = (seconds(partial(saddle, net, *cnn_data(8, n))) for n in (25_000, 100_000))
    report("solve, N=S=8, n=100,000", large, "s")
    report("the same over n=25,000 (4 if linear, 16 if quadratic)", large / small, "x")


def annealed_newton_krylov(X: np.ndarray, y: np.ndarray, M: int, noise: float) -> np.ndarray | None:
    """Naveh & Ringel's method for Fig. 5: 30 steps down from unit noise."""

    def residual(discrepancy: np.ndarray, variance: float) -> np.ndarray:
        gap = np.eye(X.shape[1]) - 2 / M * (X.T * discrepancy / variance) @ X
        return discrepancy + np.einsum("ni,in->n", X, np.linalg.solve(gap, X.T)) - 1 - y

    u = np.zeros(len(y))
    for variance in np.geomspace(1, noise, 30):
        try:
            function = partial(residual, variance=variance)
            u = scipy.optimize.newton_krylov(function, variance * u, maxiter=100) / variance
        except (scipy.optimize.NoConvergence, ValueError):
            return None
    return noise * u


def figure_5(d: int = 20, M: int = 80, noise: float = 2.76e-6) -> None:
    net, rng, ours, ratios, right = fc.QuadraticFCN(d, M), np.random.default_rng(0), [], [], []
    for n in (20, 30, 40, 50, 60, 80, 100):
        for repeat in range(60):
            X = rng.normal(size=(n, d))
            X /= np.linalg.norm(X, axis=1, keepdims=True)
            y = (X @ rng.normal(size=d)) ** 2 - 1
            ours.append(seconds(partial(saddle, net, X, y, noise=noise)))
            if repeat < 6:
                annealed = partial(annealed_newton_krylov, X, y, M, noise)
                ratios.append(seconds(annealed) / ours[-1])
                theirs, exact = (
                    annealed(),
                    fc.solve(net, X, y, noise=noise, method="saddle").discrepancy,
                )
                right.append(
                    theirs is not None
                    and np.linalg.norm(theirs - exact) < 0.01 * np.linalg.norm(exact)
                )
    report("Fig. 5: data sets that converge", len(ours), "of 420")
    report("Fig. 5: median time", 1000 * statistics.median(ours), "ms")
    report("Fig. 5: median speed-up over newton_krylov", statistics.median(ratios), "x")
    report("Fig. 5: newton_krylov finds the physical root", sum(right), f"of {len(right)}")


def first_calls() -> None:
    """The first call on each network includes its derivation."""
    rng = np.random.default_rng(0)
    for name, net, n in [
        ("three linear layers, d=100", fc.DeepLinearFCN(100, (256, 256)), 1000),
        ("quadratic CNN, N=S=10", fc.CNN(10, 10, 256, activation="quadratic"), 300),
    ]:
        X = rng.normal(size=(n, *net.input_shape))
        y = X.reshape(n, -1)[:, 0] ** (1 if n == 1000 else 2)
        for loop in (False, True):
            took = seconds(partial(fc.solve, net, X, y, order=4, one_loop=loop), 1)
            report(f"order 4{' with one loop' * loop}, {name}, n={n}", took, "s")
    X, y = load_digits(return_X_y=True)
    for C in (2, 16, 1024):
        net = fc.LinearCNN(8, 8, C, outputs=10)
        took = seconds(partial(saddle, net, X[:1500], y[:1500], loss="cross-entropy"), 1)
        report(f"cross-entropy, 1,500 digits, C={C}", took, "s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fc.ApproximationWarning)  # only the cost is measured here
    first_calls()
    figure_5()
    many_points()
    against_the_gp()
