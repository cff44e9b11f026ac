"""Networks as scikit-learn estimators, from the ``estimators`` extra."""

from .._base.extras import require

require("sklearn", "estimators")

from ._estimators import NetworkClassifier, NetworkRegressor  # noqa: E402

__all__ = ["NetworkClassifier", "NetworkRegressor"]
