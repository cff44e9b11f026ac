"""The cost of a Gibbs sweep in dense GP fits, and the memory that a draw takes."""

import pickle
import tracemalloc
import warnings
from functools import partial

import numpy as np
from _harness import cnn_data, dense_gp, report, seconds

import fcgp_sym as fc

S, n = 60, 650


def main() -> None:
    X, y = cnn_data(S, n)
    warnings.simplefilter("ignore", fc.ApproximationWarning)  # these runs are too short to mix

    fit = seconds(partial(dense_gp, X, y), repeat=10)
    report(f"dense GP fit, N=S={S}, n={n}", 1e3 * fit, "ms")
    for C in 8, 512:
        run = partial(fc.sample, fc.LinearCNN(S, S, C), X, y, method="gibbs", chains=1, warmup=1)
        sweep = (seconds(partial(run, draws=14)) - seconds(partial(run, draws=4))) / 10
        report(f"Gibbs sweep, C={C}", sweep / fit, "GP fits")

    net, weights = fc.LinearCNN(10, 10, 2000), 8 * 2 * 10 * 2000
    sizes = []
    for draws in (500, 1000):
        tracemalloc.start()
        result = fc.sample(net, X[:20, :10, :10], y[:20], draws=draws, chains=1, warmup=1)
        sizes.append((tracemalloc.get_traced_memory()[1], len(pickle.dumps(result))))
        tracemalloc.stop()
    peak, kept = np.diff(sizes, axis=0)[0] / 500 / weights
    report("peak memory for each further draw, N=S=10, C=2000", 100 * peak, "% of net")
    report("size of the result for each further draw", 100 * kept, "% of net")


if __name__ == "__main__":
    main()
