"""The package's exception and warning."""


class ConvergenceError(RuntimeError):
    """An iteration found no answer that it can vouch for."""


class ApproximationWarning(UserWarning):
    """A result comes from an approximation that is outside its range."""
