"""Derive the equations of self-consistent channels, and solve them for a CNN with two channels."""

import warnings

import numpy as np

import fcgp_sym as fc

print(fc.derive.self_consistent_equations(fc.LinearCNN()), end="\n\n")

X, X_test = np.random.default_rng(0).normal(size=(2, 40, 5, 5))
warnings.simplefilter("ignore", fc.ApproximationWarning)  # the last column repeats them
for method in ("saddle", "self-consistent"):
    post = fc.solve(fc.LinearCNN(5, 5, 2), X, 2 * X[:, 0, 0], method=method)
    std = post.predict(X_test, return_std=True)[1].mean()
    print(
        f"{method:<16} mean std {std:.3f}, log evidence {post.log_evidence:.2f}, "
        f"estimated error of the std {post.info['error']['std']:.0%}"
    )
