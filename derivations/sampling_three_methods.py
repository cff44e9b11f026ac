"""Gibbs, HMC and the paper's noisy gradient descent (Eq. 1) sample one and the same posterior."""

import numpy as np

import fcgp_sym as fc

net = fc.LinearCNN(N=2, S=2, C=8)
X = np.random.default_rng(0).normal(size=(3, 2, 2))
y = 2 * X[:, 0, 0]
unit = y / (y @ y)

for method in ("gibbs", "nuts", "langevin"):
    draws = fc.sample(net, X, y, method=method, draws=180, chains=1)
    alpha, error = 1 - unit @ draws.predict(X), draws.standard_error(X, coefficients=unit)
    print(f"{method:<9} alpha_train = {alpha:.3f} +- {error:.3f}")
print("Langevin's weight decay, from the prior:", draws.info["weight_decay"])
