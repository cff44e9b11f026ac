"""The package's exceptions and its warning."""


class ConvergenceError(RuntimeError):
    """An iteration found no answer that it can vouch for."""


class NoRootError(ConvergenceError, ValueError):
    """An equation has no physical root for these arguments."""


class TooLargeError(ValueError):
    """Some work would not fit in memory."""


class ApproximationWarning(UserWarning):
    """A result comes from an approximation that is outside its range."""
