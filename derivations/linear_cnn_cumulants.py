"""The linear CNN's pairings (F.22, F.28), its cumulants (Eq. 14), and a check of their pattern."""

import fcgp_sym as fc
from fcgp_sym import derive

net = fc.LinearCNN()
print("Order 4:", *derive.pairings(net, 4), sep="\n    ")
print("Order 6 has", len(list(derive.pairings(net, 6))), "terms.\n")
print(derive.cumulant(net, 8), end="\n\n")

coefficient = "factorial(2*m - 1) / ((N*S)**m * C**(m - 1))"
print("Eq. 14", derive.check_pattern(net, count="factorial(2*m - 1)", coefficient=coefficient))
