"""The cavity method's equations for a convolutional network with biases, at symbolic sizes."""

import fcgp_sym as fc

print(fc.derive.cavity_equations(fc.CNN(activation="tanh", var_b=1)))
