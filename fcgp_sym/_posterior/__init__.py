"""The task, the likelihoods, the linear-Gaussian solver, and the one kind of result."""
