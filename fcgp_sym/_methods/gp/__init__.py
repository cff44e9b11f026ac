"""The Gaussian process with the network's prior mean and kernel."""
