"""The derived fourth cumulant of the linear CNN is that of networks drawn from the prior."""

import numpy as np
import scipy.stats

import fcgp_sym as fc

net = fc.LinearCNN(N=3, S=3, C=4)
x = np.random.default_rng(0).normal(size=(3, 3))

batches = fc.sample_prior(net, [x], draws=400_000).reshape(40, -1)
estimates = scipy.stats.kstat(batches, 4, axis=1)
print(f"derived  kappa_4(x, x, x, x) = {float(fc.derive.cumulant(net, 4)(x, x, x, x)):.4f}")
print(f"sampled  kappa_4(x, x, x, x) = {estimates.mean():.4f} +- {scipy.stats.sem(estimates):.4f}")
