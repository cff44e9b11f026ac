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

warnings.simplefilter("ignore", fc.ApproximationWarning)  # the narrow ones; see classification.md
nets = {f"C = {C}": fc.LinearCNN(8, 8, C, outputs=10) for C in (2, 16, 128, 10**6)}
fits = {
    name: fc.solve(net, X[train], y[train], loss="cross-entropy", method="saddle")
    for name, net in nets.items()
}
# The default penalty is a prior of variance one, so the inputs carry the 1 / (N S).
regression = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=1000)
logistic = make_pipeline(FunctionTransformer(lambda X: X / 8), regression)
fits["scikit-learn"] = logistic.fit(X[train], y[train])
for name, fit in fits.items():
    right, loss = fit.predict(X[test]) == y[test], log_loss(y[test], fit.predict_proba(X[test]))
    print(f"{name:<13} held-out accuracy {np.mean(right):.3f}, log loss {loss:.4f}")
