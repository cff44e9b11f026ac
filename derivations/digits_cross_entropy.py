"""Ten-class cross-entropy (App. C) on Alpaydin and Kaynak's digits, from scikit-learn.

As C grows, the network becomes logistic regression with the prior variance 1 / (N S).
"""

import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fcgp_sym as fc

X, y = load_digits(return_X_y=True)
X, train, test = X / 8, slice(500), slice(1000, None)


def report(name, fit, *args, **options):
    with warnings.catch_warnings(record=True, action="always") as seen:
        found = fit(*args, X[train], y[train], **options)
        right = np.mean(found.predict(X[test]) == y[test])
        loss = log_loss(y[test], found.predict_proba(X[test]))
    note = "; it warns, see docs/methods.md" if seen else ""
    print(f"{name:<13} held-out accuracy {right:.3f}, log loss {loss:.4f}{note}")


for C in (2, 16, 128, 10**6):
    net = fc.LinearCNN(8, 8, C, outputs=10)
    report(f"C = {C}", fc.solve, net, loss="cross-entropy", method="saddle")

# The default penalty is a prior of variance one, so the inputs carry the 1 / (N S).
regression = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=1000)
logistic = make_pipeline(FunctionTransformer(lambda X: X / 8), regression)
report("scikit-learn", logistic.fit)
