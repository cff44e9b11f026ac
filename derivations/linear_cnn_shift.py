"""The linear CNN's generating function, summed to all orders, and its target shift (Eq. 7)."""

import fcgp_sym as fc
from fcgp_sym import derive

print(derive.target_shift(fc.LinearCNN()))
