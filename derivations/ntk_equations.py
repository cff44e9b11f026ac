"""The NTK's Gaussian equivalent, its pencil, and the two polynomial equations for its traces."""

from fcgp_sym import derive

print(derive.ntk("equations"))
