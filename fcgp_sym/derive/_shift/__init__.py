"""The target shift, and the weights' covariance on data."""
