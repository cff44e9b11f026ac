"""The printed results of Naveh & Ringel, each with what the package derives for it."""

from . import cumulants, edgeworth, general, linear_cnn, quadratic_fcn

_PARTS = (general, edgeworth, cumulants, linear_cnn, quadratic_fcn)
# By equation, the function that states the claim.
CLAIMS = {equation: claim for part in _PARTS for equation, claim in part.CLAIMS.items()}
MAIN_RESULTS = ("7", "8", "14", "16", "19", "20")
