"""The training and test errors of ridge regression along gradient flow, beside a sampled run.

There are n points in d dimensions, all standard normal, a teacher of unit norm in a random
direction, and labels with noise of the variance ``noise``. The weights start at zero and descend
``|y - X'w|^2 / 2n + gamma |w|^2 / 2``. Along an eigenvector of ``S = X X' / n`` with the eigenvalue
z, the flow is one linear equation, so each error is the mean of a function over the spectrum of S.
"""

import numpy as np
import sympy as sp

from fcgp_sym import rmt

d, n, gamma, noise, z, t = sp.symbols("d n gamma noise z t", positive=True)
X = rmt.gaussian("X", d, n)

# Along that eigenvector: the teacher's component, and the noise's on the matching direction in
# the space of points. The labels have sqrt(n) * label there, and the weights give sqrt(n z) * w.
teacher, error, w = sp.Symbol("teacher"), sp.Symbol("error"), sp.Function("w")
label = sp.sqrt(z) * teacher + error
loss = (label - sp.sqrt(z) * w(t)) ** 2 / 2 + gamma * w(t) ** 2 / 2
flow = sp.dsolve(w(t).diff(t) + loss.diff(w(t)), ics={w(0): 0}).rhs
decay = sp.Symbol("decay")  # exp(-t (z + gamma)), kept whole so that nothing overflows
flow = sp.cancel(sp.expand(flow).subs(sp.exp(t * z), sp.exp(-gamma * t) / decay))


def mean_square(linear):
    """Of a sum over the d eigenvectors: the teacher has the variance 1/d, the error noise/n."""
    parts = (sp.factor(linear.diff(x)) ** 2 for x in (teacher, error))
    return (next(parts) + d / n * noise * next(parts)).subs(decay, sp.exp(-t * (z + gamma)))


test = mean_square(flow - teacher)
# The noise has n directions; those beyond the d eigenvectors are never fitted.
train = mean_square(label - sp.sqrt(z) * flow) + (1 - d / n) * noise
print("The test error is the mean over the spectrum of\n")
sp.pprint(test)

times = np.array([0.1, 1, 3, 10, 30, 100, 1000])
values = {d: 400, n: 300, gamma: 0.01, noise: 0.25, t: times}
law = rmt.spectrum(X * X.T / n, values)
theory = [rmt.average(f, law, values) for f in (train, test)]

# One set of points, with many teachers.
rng = np.random.default_rng(0)
x, teachers = rng.normal(size=(400, 300)), rng.normal(size=(400, 200)) / 20
y = x.T @ teachers + 0.5 * rng.normal(size=(300, 200))
rates, vectors = np.linalg.eigh(x @ x.T / 300 + 0.01 * np.eye(400))
drive = vectors.T @ x @ y / 300

print("\n     t    train  sampled     test  sampled")
for time, *errors in zip(times, *theory, strict=True):
    weights = vectors @ (drive * (-np.expm1(-time * rates) / rates)[:, None])
    sampled = np.mean((y - x.T @ weights) ** 2), np.sum((weights - teachers) ** 2) / 200
    print(f"{time:6g} {errors[0]:8.4f} {sampled[0]:8.4f} {errors[1]:8.4f} {sampled[1]:8.4f}")
