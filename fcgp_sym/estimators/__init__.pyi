from ._estimators import NetworkClassifier as NetworkClassifier
from ._estimators import NetworkRegressor as NetworkRegressor
