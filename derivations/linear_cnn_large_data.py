"""The linear CNN on many points: Eq. 16, the weights' covariance, and the transition."""

import fcgp_sym as fc
from fcgp_sym import derive

net = fc.LinearCNN()
print(derive.ek_equations(net), end="\n\n")
print(derive.weight_covariance(net).leading, end="\n\n")
print(derive.critical_channels(net))
